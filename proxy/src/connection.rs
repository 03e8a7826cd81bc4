//! One captured connection: decides whether it is tunnelled, read as HTTP, or refused.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::BytesMut;
use common::lock;
use lens::Network;
use netpolicy::{Capture, Grant, Host, Policy, Reach, Refusal, Target};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::admission::Slot;
use crate::delivery::Stage;
use crate::opening::{Client, DetectedProtocol, HANDSHAKE_PATIENCE};
use crate::permit::call;
use crate::rules::Standing;
use crate::session::{LONGEST_HEAD, Mode, Session};
use crate::tunnel::Tunnel;
use crate::{Proxy, asking, explicit};

/// FTP, SSH, Telnet, SMTP, POP3, IMAP, submission and MySQL.
const GREETING_PORTS: [u16; 8] = [21, 22, 23, 25, 110, 143, 587, 3306];
const MOST_GREETERS: usize = 1024;
/// The most bytes that it takes to wait for the rest of a client's first message.
const OPENING_SIZE: usize = 192 << 10;

/// The targets that have spoken first in this run.
#[derive(Default)]
pub(crate) struct Greeters(Mutex<HashSet<Target>>);

enum Route {
    Tunnel(Grant),
    Requests,
    Refuse(Refusal),
}

impl Greeters {
    fn add(&self, target: &Target) {
        let mut targets = lock(&self.0);
        if targets.len() >= MOST_GREETERS {
            targets.clear();
        }
        targets.insert(target.clone());
    }
}

pub(crate) fn describe(proxy: &Proxy, stream: &std::net::TcpStream) -> io::Result<Network> {
    let dialled = stream.local_addr()?;
    let host = proxy.names.host(dialled.ip()).unwrap_or(dialled.ip().into());
    proxy.lookups.dialled(&host);
    Ok(call("tcp", &Target { host, port: dialled.port() }, &proxy.callers.of_stream(stream)))
}

pub(crate) async fn serve(proxy: Arc<Proxy>, stream: TcpStream, slot: Slot) {
    let Ok(dialled) = stream.local_addr() else { return };
    let _ = stream.set_nodelay(true);
    let caller = proxy.callers.of_stream(&stream);
    let mut client = Client { stream, seen: BytesMut::new() };
    let mut target = Target { host: dialled.ip().into(), port: dialled.port() };
    let is_explicit = proxy.rules.now().explicit_proxy && dialled.port() == Capture::EXPLICIT_PORT;
    let account = &slot.account;
    if is_explicit {
        match account.during(2 * LONGEST_HEAD, explicit::target(&mut client)).await.flatten() {
            Ok(named) => target = named,
            Err(refusal) => {
                proxy.journal.block(call("tcp", &target, &caller), &refusal);
                return client.reset();
            }
        }
    }
    let host = match &target.host {
        Host::Address(address) => proxy.names.host(*address),
        named => Some(named.clone()),
    };
    target.host = host.clone().unwrap_or(target.host);
    proxy.lookups.dialled(&target.host);
    let cut = |client: Client, refusal| {
        proxy.journal.block(call("tcp", &target, &caller), &refusal);
        client.reset();
    };
    let standing = proxy.rules.standing(target.clone(), caller.clone());
    let mut reach = match &host {
        Some(host) if host.is_internal() => Ok(Reach::OnlyRequests),
        Some(_) => standing.policy.decide_connection(&target),
        None => Err(Refusal::new("this stand-in address belongs to no name in this run")),
    };
    let mut unasked = None;
    if let (Some(_), Err(refusal)) = (host, &reach)
        && proxy.asking.has_hope(&standing.policy, &target)
    {
        unasked = Some(refusal.clone());
        let ask = Box::pin(ask(&proxy, &mut client, &standing, refusal.clone()));
        reach = match account.during(OPENING_SIZE, ask).await {
            Ok(reach) => reach,
            Err(refusal) => return cut(client, refusal),
        };
        unasked.take_if(|_| !matches!(reach, Ok(Reach::OnlyRequests)));
    }
    let opened = !matches!(reach, Ok(Reach::Whole(_)))
        || proxy.vault.concerns(&target)
        || standing.policy.inspects(&target);

    // A client that stays silent may be waiting for the server, so a tunnel is dialled for it.
    // What it sends later is looked at all the same.
    let mut early = None;
    if timeout(grace(&proxy, &target, opened), client.spoke()).await.is_err() {
        match &reach {
            Ok(Reach::Whole(grant) | Reach::ExceptRequests(grant)) => {
                let open = Box::pin(Tunnel::open(&proxy, "tcp", grant.clone(), &caller));
                let Ok(tunnel) = open.await else {
                    return client.reset();
                };
                match tunnel.until_client_speaks(&mut client, standing.withdrawn()).await {
                    Ok(true) => proxy.greeters.add(&target),
                    Ok(false) => {}
                    Err(()) => return client.reset(),
                }
                early = Some(tunnel);
            }
            Ok(Reach::OnlyRequests) => drop(timeout(HANDSHAKE_PATIENCE, client.spoke()).await),
            Err(_) => {}
        }
    }

    let opening = match account.during(OPENING_SIZE, Box::pin(client.opening(target.port))).await {
        Ok(opening) => opening,
        Err(refusal) => return cut(client, refusal),
    };
    let protocol =
        if matches!(opening, DetectedProtocol::Tls { .. } | DetectedProtocol::MalformedTls) {
            "tls"
        } else {
            "tcp"
        };
    let mode = match route(reach, opened, &target, &opening) {
        Route::Tunnel(grant) => {
            let _seen = account.hold(client.seen.len());
            let tunnel = match early.take() {
                Some(tunnel) => Ok(Ok(tunnel)),
                None => {
                    // A client of TLS sends nothing of its own before the host has answered.
                    let has_data = protocol == "tcp" && !client.seen.is_empty();
                    let _delivery =
                        has_data.then(|| proxy.deliveries.begin(&target, Stage::Dialling));
                    account
                        .during(0, Box::pin(Tunnel::open(&proxy, protocol, grant, &caller)))
                        .await
                }
            };
            let withdrawn =
                async { account.during(0, standing.withdrawn()).await.unwrap_or_else(|cut| cut) };
            match tunnel {
                Ok(Ok(tunnel)) => return tunnel.carry(&proxy, withdrawn, client).await,
                Err(refusal) => return cut(client, refusal),
                Ok(Err(failure)) => Mode::Explain(failure),
            }
        }
        Route::Requests => unasked.map_or(Mode::Forward, Mode::Ask),
        Route::Refuse(refusal) => Mode::Refuse(refusal),
    };
    drop(early);
    // Here and above, a box keeps a large step out of the task of each idle tunnel.
    match opening {
        DetectedProtocol::Http { http2 } => {
            Box::pin(Session::new(proxy, standing, false, mode, slot).serve_plain(client, http2))
                .await
        }
        DetectedProtocol::Tls { sni, .. } => {
            let name = sni.and_then(|sni| sni.parse().ok()).unwrap_or(target.host.clone());
            Box::pin(Session::new(proxy, standing, true, mode, slot).serve_tls(client, &name))
                .await;
        }
        _ => {
            if let Mode::Refuse(refusal) = mode {
                proxy.journal.block(call(protocol, &target, &caller), &refusal);
            }
            client.reset();
        }
    }
}

/// Many clients give up on a handshake after ten seconds, and wait much longer for a response. So
/// HTTP is read, and held request by request. Any other connection is held whole.
async fn ask(
    proxy: &Proxy,
    client: &mut Client,
    Standing { target, caller, .. }: &Standing,
    refusal: Refusal,
) -> Result<Reach, Refusal> {
    let opening = match timeout(grace(proxy, target, true), client.spoke()).await {
        Ok(()) => Some(client.opening(target.port).await),
        Err(_) => None,
    };
    let protocol = match opening {
        Some(DetectedProtocol::Nothing | DetectedProtocol::MalformedTls) => return Err(refusal),
        Some(DetectedProtocol::Http { .. }) => return Ok(Reach::OnlyRequests),
        None if [80, 443].contains(&target.port) => return Ok(Reach::OnlyRequests),
        Some(DetectedProtocol::Tls { offers_http, .. })
            if (offers_http || target.port == 443) && proxy.asking.may_open(target) =>
        {
            return Ok(Reach::OnlyRequests);
        }
        Some(DetectedProtocol::Tls { .. }) => "tls",
        _ => "tcp",
    };
    let judge = |policy: &Policy| match policy.decide_connection(target)? {
        Reach::OnlyRequests => Err(refusal.clone()),
        reach => Ok(reach),
    };
    asking::decide(proxy, target, &call(protocol, target, caller), None, judge).await
}

/// How long the client has to speak first. Hearing it first spares a connection that a refusal or
/// an opened TLS session would not use.
fn grace(proxy: &Proxy, target: &Target, opened: bool) -> Duration {
    if GREETING_PORTS.contains(&target.port) || lock(&proxy.greeters.0).contains(target) {
        Duration::ZERO
    } else if opened || [80, 443].contains(&target.port) {
        Duration::from_secs(1)
    } else {
        Duration::from_millis(100)
    }
}

fn route(
    reach: Result<Reach, Refusal>,
    opened: bool,
    target: &Target,
    opening: &DetectedProtocol,
) -> Route {
    let refuse = |reason: &str| Route::Refuse(Refusal::new(reason));
    let grant = match reach {
        Ok(Reach::Whole(grant) | Reach::ExceptRequests(grant)) => Some(grant),
        Ok(Reach::OnlyRequests) => None,
        Err(refusal) => return Route::Refuse(refusal),
    };
    match (opening, grant) {
        (DetectedProtocol::MalformedTls, _) => refuse("malformed TLS"),
        (DetectedProtocol::Tls { sni: None, .. }, _) if matches!(target.host, Host::Name(_)) => {
            refuse("the TLS hello names no server")
        }
        (DetectedProtocol::Tls { sni: Some(sni), .. }, _)
            if sni.parse().as_ref() != Ok(&target.host) =>
        {
            refuse(&format!("the TLS server name {sni} is not the host that was dialled"))
        }
        (DetectedProtocol::Tls { .. } | DetectedProtocol::Other, Some(grant)) if !opened => {
            Route::Tunnel(grant)
        }
        (DetectedProtocol::Tls { .. } | DetectedProtocol::Http { .. }, _) => Route::Requests,
        // No HTTP server takes either of these for a request.
        (DetectedProtocol::Ssh | DetectedProtocol::Nothing, Some(grant)) => Route::Tunnel(grant),
        // A spare connection that was never used is no call.
        (DetectedProtocol::Nothing, None) => Route::Requests,
        _ => refuse(
            "this host has a secret, a request rule or inspect, so only HTTP may be sent to it",
        ),
    }
}
