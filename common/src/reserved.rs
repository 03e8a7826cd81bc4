//! Ports of the host's loopback that no sandbox may reach, whatever its policy says.
//!
//! A claim is an abstract Unix socket that is named after the port. Like the loopback it belongs to
//! the network namespace, so it holds for every user and state directory, and it ends with its
//! process.

use std::io::{self, ErrorKind};
use std::net::Ipv4Addr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use tokio::net::{TcpListener, TcpSocket};

/// Keeps sandboxes from a port until it is dropped.
pub struct Claim {
    _socket: UnixDatagram,
}

/// Listens on 127.0.0.1, at a free port if `port` is 0. The claim is there before any client can be.
pub fn listen(port: u16) -> io::Result<(TcpListener, Claim)> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let claim = Claim { _socket: UnixDatagram::bind_addr(&name(socket.local_addr()?.port())?)? };
    Ok((socket.listen(128)?, claim))
}

pub fn is_claimed(port: u16) -> io::Result<bool> {
    match UnixDatagram::unbound()?.connect_addr(&name(port)?) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(false),
        answer => answer.map(|()| true),
    }
}

fn name(port: u16) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("sandbox/reserved-port/{port}"))
}
