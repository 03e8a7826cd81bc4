//! Tells from a client's first bytes which protocol it speaks. Nothing here does I/O.

use std::time::Duration;

use rustls::server::Acceptor;

use crate::limits::HANDSHAKE_TIMEOUT;

/// How long to wait for the rest of a line. It is short, because what looks like the start of a
/// request line may be all that another protocol sends before it waits for an answer.
const LINE_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_LINE_LEN: usize = 16 << 10;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

/// What a client's first bytes are.
#[derive(Debug, PartialEq)]
pub enum DetectedProtocol {
    /// A whole TLS ClientHello.
    Tls {
        /// The server name that the hello asks for.
        sni: Option<String>,
        /// True if its ALPN list has HTTP/1.1 or HTTP/2.
        offers_http: bool,
    },
    /// The start of a TLS record, but no valid ClientHello.
    MalformedTls,
    /// Something that a lenient server could take for an HTTP request line.
    Http {
        /// True for the connection preface of HTTP/2.
        http2: bool,
    },
    /// An SSH identification line.
    Ssh,
    /// None of the above.
    Other,
    /// The client has sent nothing, and is not waited for any longer.
    Nothing,
}

/// Follows the first bytes of one connection as they come.
pub(crate) struct Detector {
    port: u16,
    hello_parser: Option<Acceptor>,
    /// How many bytes `hello_parser` has been given.
    parsed_len: usize,
}

pub(crate) enum Detection {
    Certain(DetectedProtocol),
    NeedsMore {
        /// How long more bytes may take to come, counted from the first byte.
        within: Duration,
        /// The result if they do not come.
        otherwise: DetectedProtocol,
    },
}

impl Detector {
    pub fn new(port: u16) -> Self {
        Self { port, hello_parser: None, parsed_len: 0 }
    }

    /// Looks at all the bytes that have come so far.
    pub fn detect(&mut self, bytes: &[u8]) -> Detection {
        match bytes {
            [] => Detection::Certain(DetectedProtocol::Nothing),
            // Any type of TLS record counts, since some servers skip an alert to get to the hello.
            // Some also ignore the record's version, so port 443 does too. On other ports the
            // version must be 3, because these two bytes may well be another protocol's length.
            [20..=24, rest @ ..] if self.port == 443 || matches!(rest, [] | [3, ..]) => {
                self.detect_tls(bytes)
            }
            _ => self.detect_text(bytes),
        }
    }

    fn detect_tls(&mut self, bytes: &[u8]) -> Detection {
        let new_bytes = &bytes[std::mem::replace(&mut self.parsed_len, bytes.len())..];
        match read_hello(self.hello_parser.get_or_insert_default(), new_bytes) {
            Some(protocol) => Detection::Certain(protocol),
            None => Detection::NeedsMore {
                within: HANDSHAKE_TIMEOUT,
                otherwise: DetectedProtocol::MalformedTls,
            },
        }
    }

    /// On port 80, all that is not TLS counts as HTTP.
    fn detect_text(&self, bytes: &[u8]) -> Detection {
        let otherwise = match self.port {
            80 => DetectedProtocol::Http { http2: false },
            _ => DetectedProtocol::Other,
        };
        match read_line(bytes) {
            Some(DetectedProtocol::Other | DetectedProtocol::Ssh) if self.port == 80 => {
                Detection::Certain(otherwise)
            }
            Some(protocol) => Detection::Certain(protocol),
            None => Detection::NeedsMore { within: LINE_TIMEOUT, otherwise },
        }
    }
}

/// The standard ports of SQL Server, Oracle, MQTT, AMQP, PostgreSQL, PgBouncer, Bolt, Cassandra, Kafka and MongoDB.
const BINARY_PORTS: [u16; 10] = [1433, 1521, 1883, 5672, 5432, 6432, 7687, 9042, 9092, 27017];

/// True if a connection to `port` that starts with these bytes cannot carry an HTTP request.
///
/// [`DetectedProtocol::Other`] does not say that much. It also covers a request line that comes slowly
/// or has an odd method, after which a server would go on to the next request. Some servers do that even
/// after a binary protocol's first bytes, so those count only on that protocol's own port.
pub(crate) fn rules_out_http(port: u16, bytes: &[u8]) -> bool {
    // Binary protocols start with a length or a version, which has a zero byte. The PROXY protocol's
    // header has one too, but HTTP may follow it.
    let start = &bytes[..bytes.len().min(8)];
    let is_binary = start.iter().take_while(|byte| **byte != b'/').any(|byte| *byte == 0)
        && !start.starts_with(b"\r\n\r\n");
    let is_redis = bytes.strip_prefix(b"*").is_some_and(|rest| {
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        digits > 0 && rest[digits..].starts_with(b"\r\n$")
    });
    is_binary && BINARY_PORTS.contains(&port) || is_redis
}

/// Gives more bytes to the parser. Returns `None` while the hello is incomplete.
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

/// Classifies a first line. Returns `None` while more bytes could still make it a request line.
///
/// No later byte changes a result, so a client cannot change it by sending the line in pieces.
fn read_line(bytes: &[u8]) -> Option<DetectedProtocol> {
    // All that a server may take for a space (RFC 9112, section 3).
    let is_space = |byte: &u8| b" \t\x0b\x0c\r".contains(byte);
    let bytes = &bytes[..bytes.len().min(MAX_LINE_LEN)];
    let text = bytes.trim_ascii_start();
    let end = text.iter().position(|byte| matches!(byte, b'\n' | 0));
    let line = &text[..end.unwrap_or(text.len())];
    let starts_with_word = line.first().is_none_or(u8::is_ascii_alphabetic)
        && line.iter().find(|byte| !byte.is_ascii_graphic()).is_none_or(is_space);
    let after_method = &line[line.iter().take_while(|byte| byte.is_ascii_uppercase()).count()..];
    if !starts_with_word {
        Some(DetectedProtocol::Other)
    } else if bytes.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(bytes) {
        None
    } else if after_method.starts_with(b" /")
        || line.windows(6).any(|part| is_space(&part[0]) && part.ends_with(b"HTTP/"))
    {
        Some(DetectedProtocol::Http { http2: bytes.starts_with(HTTP2_PREFACE) })
    } else if bytes.starts_with(b"SSH-2.0-") && end.is_some_and(|end| text[end] == b'\n') {
        Some(DetectedProtocol::Ssh)
    } else {
        (end.is_some() || bytes.len() == MAX_LINE_LEN).then_some(DetectedProtocol::Other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_no_http_server_reads_on_from_rules_out_http() {
        let postgres = b"\0\0\0\x08\x04\xd2\x16\x2f";
        for bytes in [&postgres[..], b" \x01\0\0", b"AMQP\0\0\x09\x01", b"*1\r\n$4\r\nPING\r\n"] {
            assert!(rules_out_http(5432, bytes), "{bytes:?}");
            assert_eq!(rules_out_http(8080, bytes), bytes.starts_with(b"*"), "{bytes:?}");
        }
        for bytes in [
            "",
            "DEL",
            "*1",
            "*1 / HTTP/1.1\r\n",
            "a /\0",
            "OPTIONS *\r\n",
            "PROXY UNKNOWN\r\n",
            "\r\n\r\n\0\r\nQUIT\n",
        ] {
            assert!(!rules_out_http(5432, bytes.as_bytes()), "{bytes:?}");
        }
    }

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
