//! Takes a connection from the accept loop to the protocol that serves it.

use super::connection::{Connection, ConnectionVerdict};
use super::interface::{Stage, Unserved};
use super::list::PROTOCOLS;
use super::{decide, detect};
use crate::client::DetectedProtocol;
use crate::error::ConnectionRefusal;

/// Serves one connection from the sandbox, to its end.
pub(crate) async fn serve(connection: Box<Connection>) {
    if let Some(connection) = run_stages(connection).await {
        close_unclaimed(connection);
    }
}

/// Learns more about the connection step by step, and offers it to the protocols after each step.
async fn run_stages(mut connection: Box<Connection>) -> Unserved {
    connection = offer(connection, Stage::Accepted).await?;
    connection = decide::decide(connection).await?;
    connection = offer(connection, Stage::Decided).await?;
    connection = detect::detect(connection).await?;
    offer(connection, Stage::Detected).await
}

/// Lets each protocol of this stage that claims the connection serve it, until one keeps it.
async fn offer(mut connection: Box<Connection>, stage: Stage) -> Unserved {
    for protocol in PROTOCOLS {
        if protocol.stage() == stage && protocol.claims(&connection) {
            connection = protocol.serve(connection).await?;
        }
    }
    Some(connection)
}

/// Resets a connection that no protocol serves. Its client cannot be told why, so only the log is.
fn close_unclaimed(mut connection: Box<Connection>) {
    connection.tunnel = None;
    connection.client.reset_on_close();
    let refusal = match (&connection.verdict, &connection.detected) {
        (ConnectionVerdict::Refused(refusal), _) => refusal.clone(),
        (ConnectionVerdict::Failed(_), _) => return,
        // A spare connection that its client never used is not a call.
        (_, Some(DetectedProtocol::Nothing)) => return,
        _ if connection.destination.admits_other_protocols() => {
            ConnectionRefusal::MayBeDeniedRequest.into()
        }
        _ => ConnectionRefusal::NotHttp.into(),
    };
    connection.destination.block(connection.protocol_name(), &refusal);
}
