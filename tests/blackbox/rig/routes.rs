//! What an origin answers. The first segment of the path picks the route.
//!
//! | Path | Response |
//! |---|---|
//! | `/reflect` | The `Authorization` header and the URI in the body, and the header again in `x-reflected` |
//! | `/drip` | The `Authorization` header a byte at a time, and again in the trailer `x-last` |
//! | `/duplex` | Each piece of the request's body as it arrives, and then its trailers |
//! | `/count` | The length of the request's body |
//! | `/megabytes/N` | N MiB of zeros |
//! | `/abort` | The start of a body, which is then broken off |
//! | `/files/PATH` | The file `~/files/PATH`, or 404 |
//! | `/served/PATH?QUERY` | The file `~/served/PATH`. The query sets the `status`, the size of each `piece`, and any header. |
//! | `/keep`, `/examplebucket` | The request's body, which is also recorded for `Origin::received` |
//! | `/bucket`, `/2015-03-31` | S3 and Lambda: see `aws.rs` |
//! | `/git` | Repositories: see `git.rs` |
//! | `/socket`, `/talk` | WebSockets: see `websocket.rs` |
//! | A model's API, such as `/v1/messages` | See `model/mod.rs` |
//! | Any other | `hello` |

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use hyper::body::Incoming;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode, Uri};

use super::{aws, git, model, websocket};

/// A response's body, which a task fills through a [`BodySender`].
pub type Body = Channel<Bytes, std::io::Error>;
type BodySender = Sender<Bytes, std::io::Error>;
/// The request bodies and WebSocket messages that an origin has recorded.
pub type Received = Arc<Mutex<Vec<Bytes>>>;

pub async fn respond(mut request: Request<Incoming>, received: Received) -> Response<Body> {
    let (sender, body) = Body::new(4);
    let mut response = Response::new(body);
    let credentials =
        request.headers().get("authorization").cloned().unwrap_or(HeaderValue::from_static(""));
    let route = request.uri().path().split('/').nth(1).unwrap_or_default().to_owned();
    let headers = response.headers_mut();
    if let Some(answer) = model::api(request.uri().path()) {
        let body = request.into_body().collect().await.unwrap_or_default().to_bytes();
        let (content_type, pieces) = answer(&String::from_utf8_lossy(&body));
        received.lock().unwrap().push(body);
        headers.insert("content-type", HeaderValue::from_static(content_type));
        tokio::spawn(send_slowly(pieces, sender));
        return response;
    }
    match route.as_str() {
        "reflect" => {
            let length = credentials.len() + request.uri().to_string().len();
            headers.insert("x-reflected", credentials.clone());
            headers.insert("content-length", length.into());
        }
        "drip" | "duplex" => drop(headers.insert("trailer", HeaderValue::from_static("x-last"))),
        "served" => set_head_from_query(&mut response, request.uri()),
        "keep" | "examplebucket" | "bucket" | "2015-03-31" => {
            let answer = record_body(&route, request, &received).await;
            return respond_as_s3(answer, response, sender).await;
        }
        "git" => return git::serve(request, response, sender).await,
        "talk" => {
            let accept = websocket::accept_value(&request.headers()["sec-websocket-key"]);
            headers.insert("sec-websocket-accept", accept);
            tokio::spawn(websocket::echo(hyper::upgrade::on(&mut request), received));
            return websocket::switch_protocols(response);
        }
        "socket" => {
            let upgrade = hyper::upgrade::on(&mut request);
            tokio::spawn(websocket::reflect_credentials(upgrade, credentials));
            return websocket::switch_protocols(response);
        }
        "files" if !Path::new(&file_of(&request)).is_file() => {
            *response.status_mut() = StatusCode::NOT_FOUND
        }
        "files" if request.uri().path().ends_with('/') => {
            drop(headers.insert("content-type", HeaderValue::from_static("text/html")))
        }
        _ => {}
    }
    tokio::spawn(async move { send_body(&route, request, credentials, sender).await });
    response
}

async fn send_slowly(pieces: Vec<String>, mut sender: BodySender) -> Option<()> {
    for piece in pieces {
        sender.send_data(piece.into()).await.ok()?;
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    Some(())
}

fn set_head_from_query(response: &mut Response<Body>, uri: &Uri) {
    for (name, value) in parameters(uri) {
        if name == "status" {
            *response.status_mut() = value.parse().unwrap();
        } else {
            let value = value.replace('+', " ").parse().unwrap();
            response.headers_mut().append(name.parse::<HeaderName>().unwrap(), value);
        }
    }
}

/// Records the request's body, unless it is incomplete or the AWS mock refuses it. Returns the
/// response's body, or that of an error.
async fn record_body(
    route: &str,
    request: Request<Incoming>,
    received: &Received,
) -> Result<Bytes, Bytes> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(|_| Bytes::new())?.to_bytes();
    let answer = match route {
        "keep" | "examplebucket" => body.clone(),
        _ => aws::serve(&head, &body, received)?,
    };
    received.lock().unwrap().push(body);
    Ok(answer)
}

/// Sends the answer with the headers that an S3 client expects. An error gets the status 403.
async fn respond_as_s3(
    answer: Result<Bytes, Bytes>,
    mut response: Response<Body>,
    mut sender: BodySender,
) -> Response<Body> {
    *response.status_mut() = if answer.is_ok() { StatusCode::OK } else { StatusCode::FORBIDDEN };
    let (Ok(body) | Err(body)) = answer;
    let headers = response.headers_mut();
    headers.insert("content-length", body.len().into());
    headers.insert("etag", HeaderValue::from_static("\"any\""));
    headers.insert("last-modified", HeaderValue::from_static("Mon, 05 Jan 2026 10:00:00 GMT"));
    let _ = sender.send_data(body).await;
    response
}

/// Sends the body of the routes that stream it. Stops early if the client has gone.
async fn send_body(
    route: &str,
    request: Request<Incoming>,
    credentials: HeaderValue,
    mut out: BodySender,
) -> Option<()> {
    let (uri, file) = (request.uri().to_string(), file_of(&request));
    let piece = parameters(request.uri())
        .find(|(name, _)| *name == "piece")
        .map(|(_, size)| size.parse().unwrap());
    let mut body = request.into_body();
    let last = |value| HeaderMap::from_iter([("x-last".parse().unwrap(), value)]);
    match route {
        "reflect" => {
            out.send_data([credentials.as_bytes(), uri.as_bytes()].concat().into()).await.ok()
        }
        "drip" => {
            for byte in credentials.as_bytes() {
                out.send_data(vec![*byte].into()).await.ok()?;
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            out.send_trailers(last(credentials)).await.ok()
        }
        "duplex" => {
            while let Some(frame) = body.frame().await {
                out.send(frame.ok()?).await.ok()?;
            }
            Some(())
        }
        "count" => {
            let mut length = 0;
            while let Some(frame) = body.frame().await {
                length += frame.ok()?.data_ref().map_or(0, Bytes::len);
            }
            out.send_data(length.to_string().into()).await.ok()
        }
        "megabytes" => {
            let megabyte = Bytes::from(vec![0; 1 << 20]);
            for _ in 0..uri.rsplit('/').next()?.parse().ok()? {
                out.send_data(megabyte.clone()).await.ok()?;
            }
            Some(())
        }
        "abort" => {
            out.send_data("start".into()).await.ok()?;
            tokio::time::sleep(Duration::from_millis(50)).await;
            out.abort(std::io::Error::other("on purpose"));
            None
        }
        "served" => {
            let bytes = Bytes::from(std::fs::read(file).ok()?);
            for piece in bytes.chunks(piece.unwrap_or(usize::MAX)) {
                out.send_data(bytes.slice_ref(piece)).await.ok()?;
                tokio::task::yield_now().await;
            }
            Some(())
        }
        "files" => out.send_data(std::fs::read(file).ok()?.into()).await.ok(),
        _ => {
            // curl 7.88 hangs if an HTTP/2 response is complete before it has sent its request's body.
            while let Some(Ok(_)) = body.frame().await {}
            out.send_data("hello".into()).await.ok()
        }
    }
}

fn parameters(uri: &Uri) -> impl Iterator<Item = (&str, &str)> {
    uri.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='))
}

fn file_of(request: &Request<Incoming>) -> String {
    let path = request.uri().path();
    format!("{}{path}{}", super::HOME, if path.ends_with('/') { "index.html" } else { "" })
}
