//! Hands the sandbox's TCP connections to the protocols.

use std::io;
use std::sync::Arc;

use lens::Network;
use netpolicy::Target;
use tokio::net::TcpStream;

use super::accept::Handler;
use crate::client::Client;
use crate::context::Context;
use crate::decision::network_event;
use crate::limits::ConnectionSlot;
use crate::protocol::{self, Connection, Destination};

/// With tproxy, the local address of an accepted socket is the address that the client dialled.
pub(super) struct Captured;

impl Handler for Captured {
    fn event(&self, context: &Context, stream: &std::net::TcpStream) -> io::Result<Network> {
        let dialled = stream.local_addr()?;
        let target = Target { host: context.dns.host_to_log(dialled.ip()), port: dialled.port() };
        Ok(network_event("tcp", &target, &context.callers.of_stream(stream)))
    }

    fn serve(
        &self,
        context: Arc<Context>,
        stream: TcpStream,
        slot: ConnectionSlot,
    ) -> impl Future<Output = ()> + Send + 'static {
        serve(context, stream, slot)
    }
}

async fn serve(context: Arc<Context>, stream: TcpStream, slot: ConnectionSlot) {
    let Ok(dialled) = stream.local_addr() else { return };
    let _ = stream.set_nodelay(true);
    let target = Target { host: dialled.ip().into(), port: dialled.port() };
    let caller = context.callers.of_stream(&stream);
    let connection =
        Connection::new(Client::new(stream), Destination::new(context, target, caller), slot);
    protocol::serve(connection).await;
}
