//! Serves the DNS stub over UDP and TCP.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use lens::Network;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::accept::{Handler, repeat_while_readable};
use crate::client::receive_with_mark;
use crate::context::Context;
use crate::dns::{Answer, Transport, lookup_event};
use crate::limits::ConnectionSlot;

const MAX_QUERY_BYTES: usize = 4096;
/// For each read of a question over TCP, and each write of an answer.
const TCP_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct DnsOverTcp;

impl Handler for DnsOverTcp {
    fn event(&self, context: &Context, client: &std::net::TcpStream) -> io::Result<Network> {
        Ok(lookup_event(None, &context.callers.of_stream(client)))
    }

    fn serve(
        &self,
        context: Arc<Context>,
        client: TcpStream,
        slot: ConnectionSlot,
    ) -> impl Future<Output = ()> + Send + 'static {
        serve_tcp(context, client, slot)
    }
}

pub(super) async fn serve_udp(context: Arc<Context>, socket: UdpSocket) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let socket = Arc::new(socket);
    repeat_while_readable(&socket, &context.shutdown, || answer_datagram(&context, &socket)).await
}

fn answer_datagram(context: &Context, socket: &Arc<UdpSocket>) -> io::Result<()> {
    let mut query = [0; MAX_QUERY_BYTES];
    let (length, client, mark) = receive_with_mark(socket, &mut query)?;
    let (socket, shutdown) = (socket.clone(), context.shutdown.clone());
    let send = move |answer: Option<Vec<u8>>| {
        if let Some((answer, client)) = answer.zip(client) {
            // A client that is gone needs no answer.
            let _ = socket.send_to(&answer, SocketAddr::from(client));
        }
    };
    match context.dns.answer(&query[..length], Transport::Udp, &context.callers.of_mark(mark)) {
        Answer::Now(answer) => send(answer),
        Answer::Later(lookup) => drop(tokio::spawn(async move {
            tokio::select! {
                answer = lookup => send(answer),
                () = shutdown.begun() => {}
            }
        })),
    }
    Ok(())
}

/// Over TCP, each message follows its length in two bytes.
async fn serve_tcp(context: Arc<Context>, mut client: TcpStream, _slot: ConnectionSlot) {
    let caller = context.callers.of_stream(&client);
    while let Ok(Ok(length)) = timeout(TCP_TIMEOUT, client.read_u16()).await {
        let mut query = Vec::new();
        // A query that is too long or is cut short does not parse, and is logged as malformed.
        if usize::from(length) <= MAX_QUERY_BYTES {
            let mut message = (&mut client).take(length.into());
            let _ = timeout(TCP_TIMEOUT, message.read_to_end(&mut query)).await;
        }
        let answer = match context.dns.answer(&query, Transport::Tcp, &caller) {
            Answer::Now(answer) => answer,
            Answer::Later(lookup) => tokio::select! {
                answer = lookup => answer,
                () = context.shutdown.begun() => None,
            },
        };
        let Some(answer) = answer else { return };
        let framed = [&(answer.len() as u16).to_be_bytes(), &answer[..]].concat();
        let Ok(Ok(())) = timeout(TCP_TIMEOUT, client.write_all(&framed)).await else { return };
    }
}
