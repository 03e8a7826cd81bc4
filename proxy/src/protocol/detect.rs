//! Waits for a client's first bytes, finds out what it speaks, and checks its TLS hello.

use std::time::Duration;

use netpolicy::Host;
use tokio::time::timeout;

use super::connection::{Connection, ConnectionVerdict};
use super::destination::Destination;
use super::interface::Unserved;
use crate::client::DetectedProtocol;
use crate::error::ConnectionRefusal;
use crate::limits::HANDSHAKE_TIMEOUT;
use crate::relay::Greeting;

pub(super) const WEB_PORTS: [u16; 2] = [80, 443];
/// The ports on which the server speaks first: FTP, SSH, Telnet, SMTP, POP3, IMAP, mail submission
/// and MySQL.
const SERVER_FIRST_PORTS: [u16; 8] = [21, 22, 23, 25, 110, 143, 587, 3306];
/// The most memory that it takes to wait for the rest of a client's first message.
pub(super) const MAX_DETECTION_BYTES: usize = 192 << 10;

/// Sets the connection's `detected`, and refuses a TLS hello that is not for the target.
pub(super) async fn detect(mut connection: Box<Connection>) -> Unserved {
    let wait = first_bytes_timeout(&connection.destination, connection.must_inspect);
    if timeout(wait, connection.client.first_bytes()).await.is_err() {
        connection = wait_for_silent_client(connection).await?;
    }
    let Connection { client, destination, slot, .. } = &mut *connection;
    // Each `Box::pin` in this file keeps a large future from enlarging every connection's task.
    let detecting = Box::pin(client.detect_protocol(destination.target.port));
    let detected = match slot.account.unless_evicted(MAX_DETECTION_BYTES, detecting).await {
        Ok(detected) => detected,
        Err(eviction) => return connection.abort(eviction),
    };
    if connection.verdict.admits_requests()
        && let Err(refusal) = check_tls_hello(&detected, &connection.destination)
    {
        connection.verdict = ConnectionVerdict::Refused(refusal.into());
    }
    connection.detected = Some(detected);
    Some(connection)
}

/// How long the client has to speak, before the proxy assumes that it waits for the server.
///
/// Waiting spares a dial that a refusal or TLS interception would not use, but it delays a protocol
/// in which the server speaks first.
pub(super) fn first_bytes_timeout(destination: &Destination, must_inspect: bool) -> Duration {
    let target = &destination.target;
    if SERVER_FIRST_PORTS.contains(&target.port)
        || destination.context.server_first_targets.contains(target)
    {
        Duration::ZERO
    } else if must_inspect || WEB_PORTS.contains(&target.port) {
        Duration::from_secs(1)
    } else {
        Duration::from_millis(100)
    }
}

/// A silent client may be waiting for the server's greeting, so an allowed target is dialled for
/// it. What the client sends after the greeting is still checked before any of it is passed on.
async fn wait_for_silent_client(mut connection: Box<Connection>) -> Unserved {
    let Connection { client, destination, verdict, tunnel, .. } = &mut *connection;
    let grant = match verdict {
        ConnectionVerdict::Allowed(grant) => grant.clone(),
        ConnectionVerdict::PerRequest | ConnectionVerdict::AskPerRequest(_) => {
            let _ = timeout(HANDSHAKE_TIMEOUT, client.first_bytes()).await;
            return Some(connection);
        }
        ConnectionVerdict::Refused(_) | ConnectionVerdict::Failed(_) => return Some(connection),
    };
    let Ok(dialled) = Box::pin(destination.dial("tcp", grant)).await else {
        client.reset_on_close();
        return None;
    };
    let tunnel = tunnel.insert(dialled);
    match Box::pin(tunnel.relay_greeting(client, destination.wait_until_disallowed())).await {
        Greeting::Received => {
            destination.context.server_first_targets.insert(destination.target.clone());
        }
        Greeting::Absent => {}
        Greeting::Aborted => {
            client.reset_on_close();
            return None;
        }
    }
    Some(connection)
}

/// A TLS hello must name the host that was dialled. A server that hosts many sites picks the site
/// by that name, so any other name would reach a site that no rule has allowed.
fn check_tls_hello(
    detected: &DetectedProtocol,
    destination: &Destination,
) -> Result<(), ConnectionRefusal> {
    match detected {
        DetectedProtocol::MalformedTls => Err(ConnectionRefusal::MalformedTls),
        DetectedProtocol::Tls { sni: None, .. }
            if matches!(destination.target.host, Host::Name(_)) =>
        {
            Err(ConnectionRefusal::NoServerName)
        }
        DetectedProtocol::Tls { sni: Some(sni), .. }
            if !sni.parse().is_ok_and(|name| destination.is_named_by(&name)) =>
        {
            Err(ConnectionRefusal::WrongServerName(sni.clone()))
        }
        _ => Ok(()),
    }
}
