//! Tells from a client's first bytes what it speaks.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

/// For the rest of a ClientHello, or a whole handshake.
pub(crate) const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(30);
/// For the rest of what may be a request line, or may be all that another protocol has to say.
const LINE_PATIENCE: Duration = Duration::from_millis(250);
const LONGEST_LINE: usize = 16 << 10;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

#[derive(Debug, PartialEq)]
pub enum DetectedProtocol {
    Tls {
        sni: Option<String>,
        offers_http: bool,
    },
    MalformedTls,
    Http {
        http2: bool,
    },
    Ssh,
    Other,
    /// The client has sent nothing, and will not.
    Nothing,
}

/// Follows the first bytes of one connection.
pub(crate) struct Reader {
    port: u16,
    hello: Option<Acceptor>,
    /// How many bytes `hello` has had.
    fed: usize,
}

pub(crate) enum Reading {
    Sure(DetectedProtocol),
    /// How long more may take to come, from the first byte on, and what holds if none does.
    Unsure(Duration, DetectedProtocol),
}

/// A client's connection, which gives the bytes already looked at to its next reader.
pub(crate) struct Client {
    pub stream: TcpStream,
    pub seen: BytesMut,
}

impl Client {
    /// Waits until there is something to look at. Safe to cancel.
    pub async fn spoke(&mut self) {
        if self.seen.is_empty() {
            self.read_more().await;
        }
    }

    pub async fn opening(&mut self, port: u16) -> DetectedProtocol {
        let (started, mut reader) = (Instant::now(), Reader::new(port));
        loop {
            let (patience, otherwise) = match reader.read(&self.seen) {
                Reading::Sure(opening) => return opening,
                Reading::Unsure(patience, otherwise) => (patience, otherwise),
            };
            if timeout_at(started + patience, self.read_more()).await != Ok(true) {
                return otherwise;
            }
        }
    }

    /// Closes with a reset, so that the client sees an error and not an empty answer.
    pub fn reset(self) {
        let _ = self.stream.set_zero_linger();
    }

    pub async fn read_more(&mut self) -> bool {
        self.seen.reserve(4096);
        matches!(self.stream.read_buf(&mut self.seen).await, Ok(1..))
    }
}

impl Reader {
    pub fn new(port: u16) -> Self {
        Self { port, hello: None, fed: 0 }
    }

    /// Takes all that has come so far. On port 80, all that is not TLS counts as HTTP.
    pub fn read(&mut self, seen: &[u8]) -> Reading {
        let otherwise = if self.port == 80 {
            DetectedProtocol::Http { http2: false }
        } else {
            DetectedProtocol::Other
        };
        match seen {
            [] => Reading::Sure(DetectedProtocol::Nothing),
            // Any kind of record: some servers would skip an alert to get to the hello. Some
            // ignore its version too, but on other ports these two bytes may well be a length.
            [20..=24, rest @ ..] if self.port == 443 || matches!(rest, [] | [3, ..]) => {
                let fed = std::mem::replace(&mut self.fed, seen.len());
                read_hello(self.hello.get_or_insert_default(), &seen[fed..]).map_or(
                    Reading::Unsure(HANDSHAKE_PATIENCE, DetectedProtocol::MalformedTls),
                    Reading::Sure,
                )
            }
            text => match read_line(text) {
                Some(DetectedProtocol::Other | DetectedProtocol::Ssh) if self.port == 80 => {
                    Reading::Sure(otherwise)
                }
                Some(opening) => Reading::Sure(opening),
                None => Reading::Unsure(LINE_PATIENCE, otherwise),
            },
        }
    }
}

/// `None` while the hello is incomplete.
fn read_hello(acceptor: &mut Acceptor, mut bytes: &[u8]) -> Option<DetectedProtocol> {
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).map(|_| acceptor.accept()) {
            Ok(Ok(None)) => {}
            Ok(Ok(Some(accepted))) => {
                let hello = accepted.client_hello();
                let is_http = |name: &[u8]| matches!(name, b"h2" | b"http/1.1");
                let offers_http = hello.alpn().into_iter().flatten().any(is_http);
                return Some(DetectedProtocol::Tls {
                    sni: hello.server_name().map(Into::into),
                    offers_http,
                });
            }
            _ => return Some(DetectedProtocol::MalformedTls),
        }
    }
    None
}

/// `None` while more bytes could make it a request line. No later byte changes a verdict, so it does
/// not depend on the pieces that the line comes in.
fn read_line(bytes: &[u8]) -> Option<DetectedProtocol> {
    // All that a server may take for a space (RFC 9112, section 3).
    let is_gap = |byte: &u8| b" \t\x0b\x0c\r".contains(byte);
    let bytes = &bytes[..bytes.len().min(LONGEST_LINE)];
    let text = bytes.trim_ascii_start();
    let end = text.iter().position(|byte| matches!(byte, b'\n' | 0));
    let line = &text[..end.unwrap_or(text.len())];
    let starts_with_word = line.first().is_none_or(u8::is_ascii_alphabetic)
        && line.iter().find(|byte| !byte.is_ascii_graphic()).is_none_or(is_gap);
    let after_method = &line[line.iter().take_while(|byte| byte.is_ascii_uppercase()).count()..];
    if !starts_with_word {
        Some(DetectedProtocol::Other)
    } else if bytes.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(bytes) {
        None
    } else if after_method.starts_with(b" /")
        || line.windows(6).any(|part| is_gap(&part[0]) && part.ends_with(b"HTTP/"))
    {
        Some(DetectedProtocol::Http { http2: bytes.starts_with(HTTP2_PREFACE) })
    } else if bytes.starts_with(b"SSH-2.0-") && end.is_some_and(|end| text[end] == b'\n') {
        Some(DetectedProtocol::Ssh)
    } else {
        (end.is_some() || bytes.len() == LONGEST_LINE).then_some(DetectedProtocol::Other)
    }
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.seen.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buffer);
        }
        let length = self.seen.len().min(buffer.remaining());
        buffer.put_slice(&self.seen[..length]);
        self.seen.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Client {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_line_is_http_if_a_lenient_server_could_take_it_so() {
        let http = || Some(DetectedProtocol::Http { http2: false });
        let cases = [
            ("GET /", http()),
            ("\r\nGET /a HTTP/1.1\r\n", http()),
            ("get http://a/ HTTP/1.1\r\n", http()),
            ("SSH-2.0-x /admin HTTP/1.1\r\n", http()),
            ("PRI * HTTP/2.0\r\n", Some(DetectedProtocol::Http { http2: true })),
            ("PRI * HTTP/", None),
            ("OPTIONS *", None),
            ("SSH-2.0-OpenSSH_9\r\n", Some(DetectedProtocol::Ssh)),
            ("GET key\r\n", Some(DetectedProtocol::Other)),
            ("SSH-2.0-x\t/admin\tHTTP/1.1\r\n", http()),
            ("SSH-2.0-x\0 /admin HTTP/1.1\r\n", Some(DetectedProtocol::Other)),
            ("ge", None),
            ("GET http://a/é", None),
            ("Aé", Some(DetectedProtocol::Other)),
            ("\0 HTTP/", Some(DetectedProtocol::Other)),
            ("\0\0\0\x08", Some(DetectedProtocol::Other)),
        ];
        for (bytes, expected) in cases {
            assert_eq!(read_line(bytes.as_bytes()), expected, "{bytes:?}");
        }
    }
}
