//! Carries a connection from a published port of the host's loopback to the server inside.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use bytes::BytesMut;
use netpolicy::{Host, Refusal, Target};
use tokio::net::{TcpSocket, TcpStream};

use crate::journal::call;
use crate::opening::Client;
use crate::tunnel::Tunnel;
use crate::{MOST_CONNECTIONS, Proxy, Slot};

/// Makes a socket of the sandbox's network, for the family of an address. It may block.
pub type InsideSockets = Arc<dyn Fn(IpAddr) -> io::Result<std::net::TcpStream> + Send + Sync>;

pub(crate) async fn serve(
    proxy: Arc<Proxy>,
    sockets: InsideSockets,
    outside: TcpStream,
    slot: Option<Slot>,
) {
    let Ok(address) = outside.local_addr() else { return };
    let target = Target { host: Host::Localhost, port: address.port() };
    let event = call("inbound", &target, &proxy.callers.at_port(target.port));
    let full = Refusal::new(format!("{MOST_CONNECTIONS} connections are open already"));
    let grant =
        slot.as_ref().ok_or(full).and_then(|_| proxy.rules.now().decide_inbound(address.port()));
    let grant = grant.inspect_err(|refusal| proxy.journal.block(event.clone(), refusal));
    if let Ok(permit) = grant.and_then(|grant| proxy.journal.allow(event, grant)) {
        // A server that is told to listen on "localhost" picks either family.
        let inside = match connect(&sockets, Ipv4Addr::LOCALHOST.into(), address.port()).await {
            Err(error) => {
                connect(&sockets, Ipv6Addr::LOCALHOST.into(), address.port()).await.or(Err(error))
            }
            connected => connected,
        };
        match inside {
            Ok(stream) => {
                let _ = (stream.set_nodelay(true), outside.set_nodelay(true));
                return Tunnel::to(outside, permit)
                    .carry(&proxy, std::future::pending(), Client { stream, seen: BytesMut::new() })
                    .await;
            }
            Err(error) => permit.fail(format!("no server inside takes the connection: {error}")),
        }
    }
    let _ = outside.set_zero_linger();
}

async fn connect(sockets: &InsideSockets, address: IpAddr, port: u16) -> io::Result<TcpStream> {
    let sockets = sockets.clone();
    let socket = tokio::task::spawn_blocking(move || sockets(address)).await??;
    TcpSocket::from_std_stream(socket).connect((address, port).into()).await
}
