//! Receives the redirect with which the user's browser ends a login.
//!
//! The browser only ever gets a fixed text from here. So a program inside can neither show it a page
//! nor read its cookies for `localhost`.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use bytes::Bytes;
use common::reserved::{self, Claim};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;

const CONNECTION_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_CONNECTIONS: usize = 32;

/// A port on the host's loopback that waits for requests for one path.
pub struct CallbackListener {
    port: u16,
    visits: mpsc::Receiver<Visit>,
    _accepting: JoinSet<()>,
    /// Keeps every sandbox away from the port.
    _claim: Claim,
}

/// One request from the browser, which waits for [`Visit::answer`].
pub struct Visit {
    /// Its path and query.
    pub uri: Uri,
    reply: oneshot::Sender<Result<String, String>>,
    /// Closes when the browser has its answer.
    sent: mpsc::Receiver<Infallible>,
}

impl CallbackListener {
    /// Listens on `port`, or on a free one if it is 0. Call it within a Tokio runtime.
    pub async fn bind(port: u16, path: &str) -> io::Result<Self> {
        let first = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let port = first.local_addr()?.port();
        let second = match TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await {
            // A browser that opens `localhost` would reach that other server.
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
            bound => bound.ok(),
        };
        let (claim, (sender, visits), mut accepting) =
            (reserved::claim(port)?, mpsc::channel(1), JoinSet::new());
        for listener in [first].into_iter().chain(second) {
            accepting.spawn(accept(listener, path.to_owned(), sender.clone()));
        }
        Ok(Self { port, visits, _accepting: accepting, _claim: claim })
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Waits for the next request.
    pub async fn next(&mut self) -> Option<Visit> {
        self.visits.recv().await
    }
}

impl Visit {
    /// Shows the user a line of text, which says that the login has worked or why it has not.
    pub async fn answer(mut self, text: Result<String, String>) {
        let _ = self.reply.send(text);
        self.sent.recv().await;
    }
}

async fn accept(listener: TcpListener, path: String, visits: mpsc::Sender<Visit>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS {
            connections
                .spawn(timeout(CONNECTION_TIMEOUT, serve(stream, path.clone(), visits.clone())));
        }
    }
}

async fn serve(stream: TcpStream, path: String, visits: mpsc::Sender<Visit>) {
    let (_while_serving, sent) = mpsc::channel(1);
    let sent = std::sync::Mutex::new(Some(sent));
    let answer = |request: Request<Incoming>| {
        let is_wanted = request.method() == Method::GET && request.uri().path() == path;
        let (sent, visits) = (common::lock(&sent).take().filter(|_| is_wanted), &visits);
        async move {
            let (reply, answer) = oneshot::channel();
            if let Some(sent) = sent {
                let _ = visits.send(Visit { uri: request.uri().clone(), reply, sent }).await;
            } else {
                drop(reply);
            }
            Ok::<_, Infallible>(match answer.await {
                Ok(Ok(text)) => page(StatusCode::OK, &text),
                Ok(Err(text)) => page(StatusCode::BAD_REQUEST, &text),
                Err(_) => {
                    page(StatusCode::NOT_FOUND, "This address is only for the end of a login.")
                }
            })
        }
    };
    let mut server = hyper::server::conn::http1::Builder::new();
    let _ = server
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer))
        .await;
}

fn page(status: StatusCode, text: &str) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(format!("sandbox: {text}\n")));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert("x-content-type-options", HeaderValue::from_static("nosniff"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}
