//! What an origin answers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use hyper::body::Incoming;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{aws, model};

/// From RFC 6455.
const WEBSOCKET_ID: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

pub type Body = Channel<Bytes, std::io::Error>;
pub type Received = Arc<Mutex<Vec<Bytes>>>;

/// The first segment of the path picks the behaviour.
pub async fn respond(mut request: Request<Incoming>, received: Received) -> Response<Body> {
    let (mut sender, body) = Body::new(4);
    let mut response = Response::new(body);
    let credentials =
        request.headers().get("authorization").cloned().unwrap_or(HeaderValue::from_static(""));
    let route = request.uri().path().split('/').nth(1).unwrap_or_default().to_owned();
    let headers = response.headers_mut();
    if let Some(answer) = model::api(request.uri().path()) {
        let body = request.into_body().collect().await.unwrap_or_default().to_bytes();
        let (kind, pieces) = answer(&String::from_utf8_lossy(&body));
        received.lock().unwrap().push(body);
        headers.insert("content-type", HeaderValue::from_static(kind));
        tokio::spawn(async move {
            for piece in pieces {
                sender.send_data(piece.into()).await.ok()?;
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            Some(())
        });
        return response;
    }
    match route.as_str() {
        "reflect" => {
            headers.insert("x-reflected", credentials.clone());
            headers.insert(
                "content-length",
                (credentials.len() + request.uri().to_string().len()).into(),
            );
        }
        "drip" | "duplex" => drop(headers.insert("trailer", HeaderValue::from_static("x-last"))),
        // The query gives the response's headers, its `status`, and the size of each `piece`.
        "served" => {
            for (name, value) in parameters(request.uri()) {
                match name {
                    "status" => *response.status_mut() = value.parse().unwrap(),
                    _ => drop(response.headers_mut().append(
                        name.parse::<HeaderName>().unwrap(),
                        value.replace('+', " ").parse().unwrap(),
                    )),
                }
            }
        }
        "keep" | "examplebucket" | "bucket" | "2015-03-31" => {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map(|body| body.to_bytes());
            let answer = match (body, matches!(&*route, "keep" | "examplebucket")) {
                (Err(_), _) => Err(Bytes::new()),
                (Ok(body), true) => Ok((body.clone(), body)),
                (Ok(body), false) => {
                    aws::serve(&head, &body, &received).map(|answer| (body, answer))
                }
            };
            let answer =
                answer.map(|(body, answer)| (received.lock().unwrap().push(body), answer).1);
            headers.insert(
                "content-length",
                answer.as_ref().unwrap_or_else(|error| error).len().into(),
            );
            headers.insert("etag", HeaderValue::from_static("\"any\""));
            headers
                .insert("last-modified", HeaderValue::from_static("Mon, 05 Jan 2026 10:00:00 GMT"));
            *response.status_mut() =
                if answer.is_ok() { StatusCode::OK } else { StatusCode::FORBIDDEN };
            let _ = sender.send_data(answer.unwrap_or_else(|error| error)).await;
            return response;
        }
        "git" => return super::git::serve(request, response, sender).await,
        "talk" => {
            let key = [request.headers()["sec-websocket-key"].as_bytes(), WEBSOCKET_ID].concat();
            let accept = BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &key));
            headers.insert("sec-websocket-accept", accept.parse().unwrap());
            tokio::spawn(talk(hyper::upgrade::on(&mut request), received));
            return switched(response);
        }
        "socket" => {
            tokio::spawn(websocket(hyper::upgrade::on(&mut request), credentials));
            return switched(response);
        }
        "files" if !std::path::Path::new(&file_of(&request)).is_file() => {
            *response.status_mut() = StatusCode::NOT_FOUND
        }
        "files" if request.uri().path().ends_with('/') => {
            drop(headers.insert("content-type", HeaderValue::from_static("text/html")))
        }
        _ => {}
    }
    tokio::spawn(async move { fill(&route, request, credentials, sender).await });
    response
}

async fn fill(
    route: &str,
    request: Request<Incoming>,
    credentials: HeaderValue,
    mut out: Sender<Bytes, std::io::Error>,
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
        // Each piece of the request comes back at once, and then its trailer.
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

fn switched(mut response: Response<Body>) -> Response<Body> {
    response.headers_mut().insert("connection", HeaderValue::from_static("upgrade"));
    response.headers_mut().insert("upgrade", HeaderValue::from_static("websocket"));
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    response
}

fn file_of(request: &Request<Incoming>) -> String {
    let path = request.uri().path();
    format!("{}{path}{}", super::HOME, if path.ends_with('/') { "index.html" } else { "" })
}

/// Sends the credentials as one message in two fragments, and then repeats one short message.
async fn websocket(upgrade: hyper::upgrade::OnUpgrade, credentials: HeaderValue) -> Option<()> {
    let mut stream = TokioIo::new(upgrade.await.ok()?);
    let (front, back) = credentials.as_bytes().split_at(credentials.len() / 2);
    let frame = |first: u8, payload: &[u8]| [&[first, payload.len() as u8], payload].concat();
    stream.write_all(&[frame(0x01, front), frame(0x80, back)].concat()).await.ok()?;
    let mut head = [0; 6];
    stream.read_exact(&mut head).await.ok()?;
    let mut payload = vec![0; usize::from(head[1] & 0x7f)];
    stream.read_exact(&mut payload).await.ok()?;
    payload.iter_mut().zip(head[2..].iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
    stream.write_all(&frame(0x81, &payload)).await.ok()?;
    stream.shutdown().await.ok()
}

/// Sends each short frame back, and keeps each message.
async fn talk(upgrade: hyper::upgrade::OnUpgrade, received: Received) -> Option<()> {
    let (mut stream, mut message) = (TokioIo::new(upgrade.await.ok()?), Vec::new());
    loop {
        let mut head = [0; 6];
        stream.read_exact(&mut head).await.ok()?;
        let mut payload = vec![0; usize::from(head[1] & 0x7f)];
        stream.read_exact(&mut payload).await.ok()?;
        payload.iter_mut().zip(head[2..].iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        message.extend(&payload);
        if (0x80..0x88).contains(&head[0]) {
            received.lock().unwrap().push(std::mem::take(&mut message).into());
        }
        stream.write_all(&[&[head[0], head[1] & 0x7f], &payload[..]].concat()).await.ok()?;
        (head[0] != 0x88).then_some(())?;
    }
}
