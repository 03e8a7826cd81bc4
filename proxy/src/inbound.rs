//! Carries a connection from a published port of the host's loopback to the server inside.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use bytes::BytesMut;
use lens::Network;
use netpolicy::{Host, Target};
use tokio::net::{TcpSocket, TcpStream};

use crate::admission::Slot;
use crate::opening::Client;
use crate::permit::call;
use crate::tunnel::Tunnel;
use crate::{Proxy, descriptors};

/// Makes a socket of the sandbox's network, for the family of an address. It may block.
pub type InsideSockets = Arc<dyn Fn(IpAddr) -> io::Result<std::net::TcpStream> + Send + Sync>;

pub(crate) fn describe(proxy: &Proxy, outside: &std::net::TcpStream) -> io::Result<Network> {
    Ok(event(proxy, outside.local_addr()?.port()))
}

pub(crate) async fn serve(
    proxy: Arc<Proxy>,
    sockets: InsideSockets,
    outside: TcpStream,
    _slot: Slot,
) {
    let Ok(address) = outside.local_addr() else { return };
    let event = event(&proxy, address.port());
    let grant = proxy.rules.now().decide_inbound(address.port());
    let grant = grant.inspect_err(|refusal| proxy.journal.block(event.clone(), refusal));
    if let Ok(permit) =
        grant.and_then(|grant| crate::permit::Permit::issue(&proxy.journal, event, grant))
    {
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

fn event(proxy: &Proxy, port: u16) -> Network {
    call("inbound", &Target { host: Host::Localhost, port }, &proxy.callers.at_port(port))
}

async fn connect(sockets: &InsideSockets, address: IpAddr, port: u16) -> io::Result<TcpStream> {
    let sockets = sockets.clone();
    let socket = tokio::task::spawn_blocking(move || sockets(address)).await??;
    descriptors::check(&socket)?;
    TcpSocket::from_std_stream(socket).connect((address, port).into()).await
}
