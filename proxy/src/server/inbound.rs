//! Carries a connection from a published port of the host's loopback to its server in the sandbox.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use http::header::HOST;
use http::response::Parts;
use lens::Network;
use netpolicy::{Host, Target};
use tokio::net::{TcpSocket, TcpStream};

use super::accept::Handler;
use crate::client::Client;
use crate::context::Context;
use crate::decision::{Permit, network_event};
use crate::direct;
use crate::limits::{ConnectionSlot, descriptors};
use crate::relay::Tunnel;

const MAX_PAGE_BYTES: usize = 1 << 20;

/// Makes an unconnected socket in the sandbox's network, of the family of an address. It may block.
pub type InsideSockets = Arc<dyn Fn(IpAddr) -> io::Result<std::net::TcpStream> + Send + Sync>;

pub(super) struct Published {
    pub sockets: InsideSockets,
    /// The server's port inside, which need not be the port on the host.
    pub port: u16,
}

impl Handler for Published {
    fn event(&self, context: &Context, _: &std::net::TcpStream) -> io::Result<Network> {
        Ok(event(context, self.port))
    }

    fn serve(
        &self,
        context: Arc<Context>,
        outside: TcpStream,
        slot: ConnectionSlot,
    ) -> impl Future<Output = ()> + Send + 'static {
        serve(context, self.sockets.clone(), self.port, outside, slot)
    }
}

async fn serve(
    context: Arc<Context>,
    sockets: InsideSockets,
    port: u16,
    outside: TcpStream,
    _slot: ConnectionSlot,
) {
    let Some((permit, inside)) = open(&context, &sockets, port).await else {
        let _ = outside.set_zero_linger();
        return;
    };
    let _ = (inside.set_nodelay(true), outside.set_nodelay(true));
    // To a tunnel, the "client" is always the sandbox's end, whichever end has connected.
    let (tunnel, inside) = (Tunnel::new(outside, permit), Client::new(inside));
    tunnel.relay(&inside, &context.deliveries, &context.shutdown, std::future::pending()).await;
}

/// Decides, logs and connects. After a refusal or a failure, which is logged too, it returns
/// `None`.
async fn open(
    context: &Context,
    sockets: &InsideSockets,
    port: u16,
) -> Option<(Permit, TcpStream)> {
    let (journal, event) = (&context.journal, event(context, port));
    let decision = context.policy.current().decide_inbound(port);
    let grant = decision.inspect_err(|refusal| journal.block(event.clone(), refusal)).ok()?;
    let permit = Permit::issue(journal, event, grant).ok()?;
    match connect_to_localhost(sockets, port).await {
        Ok(inside) => Some((permit, inside)),
        Err(error) => {
            permit.fail(format_args!("no server inside takes the connection: {error}"));
            None
        }
    }
}

fn event(context: &Context, port: u16) -> Network {
    let target = Target { host: Host::Localhost, port };
    network_event("inbound", &target, &context.callers.at_port(port))
}

/// Sends a `GET` to a server on the sandbox's own loopback, and returns the response's head.
pub async fn get_inside(
    sockets: &InsideSockets,
    authority: &str,
    port: u16,
    target: &str,
) -> io::Result<Parts> {
    let request = Request::get(target)
        .header(HOST, authority)
        .body(Bytes::new())
        .map_err(io::Error::other)?;
    let response =
        direct::exchange(connect_to_localhost(sockets, port).await?, None, request, MAX_PAGE_BYTES)
            .await?;
    Ok(response.into_parts().0)
}

/// A server that is told to listen on "localhost" may pick either family.
async fn connect_to_localhost(sockets: &InsideSockets, port: u16) -> io::Result<TcpStream> {
    match connect(sockets, Ipv4Addr::LOCALHOST.into(), port).await {
        Err(error) => connect(sockets, Ipv6Addr::LOCALHOST.into(), port).await.or(Err(error)),
        connected => connected,
    }
}

async fn connect(sockets: &InsideSockets, address: IpAddr, port: u16) -> io::Result<TcpStream> {
    let sockets = sockets.clone();
    let socket = tokio::task::spawn_blocking(move || sockets(address)).await??;
    descriptors::check_needed(&socket)?;
    TcpSocket::from_std_stream(socket).connect((address, port).into()).await
}
