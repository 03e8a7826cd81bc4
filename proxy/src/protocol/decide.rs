//! Decides a connection as a whole, by the policy or by asking a person.

use netpolicy::{Policy, Reach};
use tokio::time::timeout;

use super::connection::{Connection, ConnectionVerdict};
use super::destination::Destination;
use super::detect::{MAX_DETECTION_BYTES, WEB_PORTS, first_bytes_timeout};
use super::interface::Unserved;
use crate::client::{Client, DetectedProtocol};
use crate::error::{ConnectionRefusal, Refusal};

/// Replaces a stand-in address by its name, and sets the connection's `verdict` and `must_inspect`.
pub(super) async fn decide(mut connection: Box<Connection>) -> Unserved {
    let Connection { client, destination, slot, .. } = &mut *connection;
    let Some(host) = destination.context.dns.host_behind(&destination.target.host) else {
        connection.verdict = ConnectionVerdict::Refused(ConnectionRefusal::UnknownStandIn.into());
        return Some(connection);
    };
    destination.target.host = host;
    let (policy, target) = (destination.policy(), &destination.target);
    let decision = if target.host.is_internal() {
        Ok(Reach::ListedRequestsOnly)
    } else {
        policy.decide_connection(target).map_err(Refusal::from)
    };
    match decision {
        Err(refusal) if destination.context.approvals.can_ask_approval(policy, target) => {
            // `Box::pin` keeps this large future from enlarging every connection's task.
            let asking = Box::pin(ask_approval(client, destination, &refusal));
            match slot.account.unless_evicted(MAX_DETECTION_BYTES, asking).await {
                Ok(Ok(Reach::ListedRequestsOnly)) => {
                    connection.verdict = ConnectionVerdict::AskPerRequest(refusal)
                }
                Ok(decision) => apply(&mut connection, decision),
                Err(eviction) => return connection.abort(eviction),
            }
        }
        decision => apply(&mut connection, decision),
    }
    Some(connection)
}

fn apply(connection: &mut Connection, decision: Result<Reach, Refusal>) {
    let destination = &connection.destination;
    connection.must_inspect = !matches!(decision, Ok(Reach::All(_)))
        || destination.vault_must_inspect()
        || destination.policy().inspects(&destination.target);
    connection.verdict = match decision {
        Ok(Reach::All(grant) | Reach::AllButDeniedRequests(grant)) => {
            ConnectionVerdict::Allowed(grant)
        }
        Ok(Reach::ListedRequestsOnly) => ConnectionVerdict::PerRequest,
        Err(refusal) => ConnectionVerdict::Refused(refusal),
    };
}

/// Asks a person about a connection that the policy refuses. Returns [`Reach::ListedRequestsOnly`] to put
/// the question off until a request comes.
///
/// Many clients give up on a handshake after ten seconds, but wait much longer for a response. So a
/// client that seems to speak HTTP is held request by request, and any other is held here.
async fn ask_approval(
    client: &mut Client,
    destination: &Destination,
    refusal: &Refusal,
) -> Result<Reach, Refusal> {
    let (approvals, target) = (&destination.context.approvals, &destination.target);
    let detected = match timeout(first_bytes_timeout(destination, true), client.first_bytes()).await
    {
        Ok(()) => Some(client.detect_protocol(target.port).await),
        Err(_) => None,
    };
    let protocol = match detected {
        Some(DetectedProtocol::Nothing | DetectedProtocol::MalformedTls) => {
            return Err(refusal.clone());
        }
        Some(DetectedProtocol::Http { .. }) => return Ok(Reach::ListedRequestsOnly),
        None if WEB_PORTS.contains(&target.port) => return Ok(Reach::ListedRequestsOnly),
        Some(DetectedProtocol::Tls { offers_http, .. })
            if (offers_http || target.port == 443) && approvals.may_intercept(target) =>
        {
            return Ok(Reach::ListedRequestsOnly);
        }
        Some(DetectedProtocol::Tls { .. }) => "tls",
        _ => "tcp",
    };
    let judge = |policy: &Policy| match policy.decide_connection(target)? {
        // A request rule does not let a whole connection through.
        Reach::ListedRequestsOnly => Err(refusal.clone()),
        reach => Ok(reach),
    };
    approvals.decide(target, &destination.event(protocol), None, judge).await
}
