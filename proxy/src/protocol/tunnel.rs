//! The opaque tunnel: TCP or TLS that is passed on unread, in both directions.

use futures_util::future::BoxFuture;

use super::connection::{Connection, ConnectionVerdict};
use super::interface::{Protocol, Unserved};
use crate::client::{DetectedProtocol, rules_out_http};
use crate::delivery::DeliveryStage;
use crate::relay::Tunnel;

/// Serves an allowed connection whose content the proxy does not need to see.
pub(super) struct OpaqueTunnel;

impl Protocol for OpaqueTunnel {
    fn claims(&self, connection: &Connection) -> bool {
        let may_pass_unread = match connection.detected {
            Some(DetectedProtocol::Tls { offers_http, .. }) => {
                let Connection { destination, tunnel, must_inspect, .. } = connection;
                let is_https = tunnel.is_none() && (offers_http || destination.target.port == 443);
                !(*must_inspect || is_https && destination.expects_masked_key())
            }
            Some(DetectedProtocol::Other) => {
                !connection.must_inspect
                    || connection.destination.admits_other_protocols()
                        && rules_out_http(
                            connection.destination.target.port,
                            &connection.client.peeked,
                        )
            }
            // No HTTP server takes either of these for a request, so no request rule is bypassed.
            Some(DetectedProtocol::Ssh | DetectedProtocol::Nothing) => true,
            Some(DetectedProtocol::Http { .. } | DetectedProtocol::MalformedTls) | None => false,
        };
        may_pass_unread && matches!(connection.verdict, ConnectionVerdict::Allowed(_))
    }

    fn serve(&self, connection: Box<Connection>) -> BoxFuture<'static, Unserved> {
        Box::pin(serve(connection))
    }
}

async fn serve(mut connection: Box<Connection>) -> Unserved {
    let _peeked_share = connection.slot.account.hold(connection.client.peeked.len());
    if connection.tunnel.is_none() {
        connection = dial(connection).await?;
    }
    let Some(tunnel) = &connection.tunnel else { return Some(connection) };
    if let Some(DetectedProtocol::Tls { .. }) = connection.detected {
        let destination = &connection.destination;
        destination.context.vault.masked().note_unread(&destination.target);
    }
    if let Some(DetectedProtocol::Ssh) = connection.detected {
        connection.destination.context.ssh_targets.insert(connection.destination.target.clone());
    }
    relay(&connection, tunnel).await;
    None
}

/// Sets the connection's tunnel. If the dial fails, it sets the verdict to that failure instead.
async fn dial(mut connection: Box<Connection>) -> Unserved {
    let Connection {
        client, destination, verdict: ConnectionVerdict::Allowed(grant), slot, ..
    } = &*connection
    else {
        return Some(connection);
    };
    let protocol = connection.protocol_name();
    // The end of the run waits for data that the client has sent already. A TLS client sends none
    // before the server has answered.
    let has_data = protocol == "tcp" && !client.peeked.is_empty();
    let deliveries = &destination.context.deliveries;
    let _delivery =
        has_data.then(|| deliveries.begin(&destination.target, DeliveryStage::Dialling));
    // `Box::pin` keeps this large future from enlarging every tunnel's task.
    let dialling = Box::pin(destination.dial(protocol, grant.clone()));
    match slot.account.unless_evicted(0, dialling).await {
        Ok(Ok(tunnel)) => connection.tunnel = Some(tunnel),
        Ok(Err(failure)) => connection.verdict = ConnectionVerdict::Failed(failure),
        Err(eviction) => return connection.abort(eviction),
    }
    Some(connection)
}

async fn relay(
    Connection { client, destination, slot, detected, .. }: &Connection,
    tunnel: &Tunnel,
) {
    let is_tls = matches!(detected, Some(DetectedProtocol::Tls { .. }));
    let outdated = async {
        tokio::select! {
            refusal = destination.wait_until_disallowed() => refusal,
            refusal = destination.wait_until_token_host(), if is_tls => refusal,
        }
    };
    let withdrawn =
        async { slot.account.unless_evicted(0, outdated).await.unwrap_or_else(Into::into) };
    let context = &destination.context;
    tunnel.relay(client, &context.deliveries, &context.shutdown, withdrawn).await;
}
