//! One request and its response: check, swap, log, send, scrub.

use std::io;
use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Uri, Version};
use hyper::body::{Body, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use lens::Network;
use netpolicy::{Grant, Refusal};
use secrets::{FrameScrubber, Scrubber, Swapped};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::body::{Payload, Upload};
use crate::failure::Failure;
use crate::headers;
use crate::journal::Permit;
use crate::pool::{Outgoing, Transport};
use crate::session::Session;

/// Whatever it returns is in the log.
pub(crate) async fn forward(
    session: &Arc<Session>,
    event: Network,
    request: Request<Upload>,
) -> Result<Response<Payload>, Failure> {
    let proxy = &session.proxy;
    let (mut head, body) = request.into_parts();
    let upgrade =
        headers::asks_for_websocket(&head).then(|| head.extensions.remove::<OnUpgrade>()).flatten();
    let transport = match (session.tls, upgrade.is_some(), head.version) {
        (true, false, _) => Transport::Tls,
        (true, true, _) => Transport::TlsHttp1,
        // Without ALPN, only the client can know that the server speaks HTTP/2.
        (false, _, Version::HTTP_2) => Transport::PlainHttp2,
        (false, ..) => Transport::Plain,
    };
    let (authority, grant, Swapped { swapped, unswapped, scrubber }) = prepare(session, &mut head)
        .inspect_err(|refusal| proxy.journal.block(event.clone(), refusal))?;
    if upgrade.is_some() {
        headers::ask_for_websocket(&mut head.headers);
    }
    if scrubber.is_some() {
        // What is compressed cannot be searched.
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    }
    let permit =
        Arc::new(proxy.journal.allow(Network { secrets: swapped, unswapped, ..event }, grant)?);

    let outgoing =
        Outgoing { transport, authority, head, body: Payload::request(body, permit.clone()) };
    // This stands if the task is dropped while it waits.
    permit.outcome().error = Some("the client left before the response came".into());
    let response = proxy.pool.send(proxy, &permit, outgoing).await;
    permit.outcome().error = None;
    let response =
        response.and_then(|response| respond(session, &permit, response, upgrade, scrubber));
    if let Err(Failure::Upstream(cause)) = &response {
        permit.fail(cause);
    }
    response
}

/// Decides on the request, and makes its head the one that the origin will get.
fn prepare(session: &Session, head: &mut Parts) -> Result<(String, Grant, Swapped), Refusal> {
    let (proxy, target) = (&session.proxy, &session.target);
    if head.method == Method::CONNECT {
        return Err(Refusal::new("CONNECT would open a tunnel to a host that no rule has checked"));
    }
    if headers::has_other_token(&head.headers, "transfer-encoding", "chunked") {
        return Err(Refusal::new("the only transfer coding understood is chunked"));
    }
    let authority = headers::authority(head, target)?.unwrap_or_else(|| session.authority());
    let (methods, path) = (headers::methods(head), head.uri.path().to_owned());
    let calls: Vec<_> =
        methods.iter().map(|method| netpolicy::Request { method, path: &path }).collect();
    let grant = proxy.policy.decide_request(target, calls[0])?;
    calls[1..].iter().try_for_each(|&call| proxy.policy.decide_request(target, call).map(drop))?;

    let takes_trailers = headers::has_token(&head.headers, "te", "trailers");
    headers::strip_hop_by_hop(&mut head.headers);
    if takes_trailers {
        head.headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    // hyper tells the client to continue as soon as the body is wanted.
    head.headers.remove(header::EXPECT);
    head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    Ok((authority, grant, proxy.vault.swap(target, session.tls, &calls, head)?))
}

fn respond(
    session: &Arc<Session>,
    permit: &Arc<Permit>,
    response: Response<Incoming>,
    upgrade: Option<OnUpgrade>,
    mut scrubber: Option<Scrubber>,
) -> Result<Response<Payload>, Failure> {
    let (mut head, body) = response.into_parts();
    permit.outcome().status = Some(head.status.as_u16());
    let encoded = headers::has_other_token(&head.headers, "content-encoding", "identity");
    if headers::has_other_token(&head.headers, "transfer-encoding", "chunked") {
        return Err(Failure::Upstream(
            "the response has a transfer coding other than chunked".into(),
        ));
    }
    let is_websocket = headers::has_token(&head.headers, "upgrade", "websocket");
    headers::strip_hop_by_hop(&mut head.headers);
    head.version = Version::default();
    if let Some(scrubber) = &mut scrubber {
        scrubber.headers(&mut head.headers);
        head.extensions.remove::<ReasonPhrase>();
        if !body.is_end_stream() {
            if encoded {
                let cause = "the response is compressed against our request, and cannot be checked for secrets";
                return Err(Failure::Upstream(cause.into()));
            }
            head.headers.remove(header::CONTENT_LENGTH);
        }
    }
    if head.status == StatusCode::SWITCHING_PROTOCOLS {
        let (Some(client), Some(server), true) = (upgrade, head.extensions.remove(), is_websocket)
        else {
            return Err(Failure::Upstream(
                "the server switched to a protocol that was not asked for".into(),
            ));
        };
        headers::ask_for_websocket(&mut head.headers);
        tokio::spawn(carry_websocket(session.clone(), permit.clone(), client, server, scrubber));
        return Ok(Response::from_parts(head, Payload::text(String::new())));
    }
    Ok(Response::from_parts(head, Payload::response(body, permit.clone(), scrubber)))
}

async fn carry_websocket(
    session: Arc<Session>,
    permit: Arc<Permit>,
    client: OnUpgrade,
    server: OnUpgrade,
    scrubber: Option<Scrubber>,
) {
    let mut frames = scrubber.map(FrameScrubber::new);
    let carry = async {
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        let (from_client, to_client) = tokio::io::split(TokioIo::new(client));
        let (from_server, to_server) = tokio::io::split(TokioIo::new(server));
        let up = relay(from_client, to_server, |bytes| {
            permit.outcome().bytes_sent += bytes.len() as u64;
            Ok(bytes.to_vec())
        });
        let down = relay(from_server, to_client, |bytes| {
            permit.outcome().bytes_received += bytes.len() as u64;
            let Some(frames) = &mut frames else { return Ok(bytes.to_vec()) };
            frames.push(bytes).inspect(|_| {
                permit.outcome().scrubbed = Some(frames.count()).filter(|&count| count > 0)
            })
        });
        // WebSocket has its own closing handshake, and no use for half a connection.
        tokio::select! { result = up => result, result = down => result }
    };
    match carry.await {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => permit.fail(error),
        _ => {}
    }
    drop((permit, session));
}

async fn relay(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut filter: impl FnMut(&[u8]) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    let mut buffer = vec![0; 32 << 10];
    while let length @ 1.. = from.read(&mut buffer).await? {
        to.write_all(&filter(&buffer[..length])?).await?;
        to.flush().await?;
    }
    to.shutdown().await
}
