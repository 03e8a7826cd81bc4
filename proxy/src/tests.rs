//! Tests of the proxy's timeouts. They run on tokio's paused clock, so they take no real time, and
//! they use only in-memory streams and loopback sockets of their own.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::RecordType;
use lens::{Actor, Journal, Log, Network};
use netpolicy::{Capture, Effect, Host, Policy, Request, Rule, Target};
use secrets::Vault;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, sleep};

use crate::client::{CallerLookup, Client, DetectedProtocol};
use crate::context::{Config, Context};
use crate::decision::{Permit, network_event};
use crate::delivery::DeliveryStage;
use crate::error::{Failure, Refusal};
use crate::protocol::http::{Scheme, Session, serve_http1};
use crate::protocol::{self, Connection, ConnectionVerdict, Destination};
use crate::tls::CertificateAuthority;

const GET: Request<'_> = Request { method: "GET", path: "/" };

struct NoCallers;

impl CallerLookup for NoCallers {
    fn of_mark(&self, _: u32) -> Actor {
        Actor::default()
    }

    fn at_port(&self, _: u16) -> Actor {
        Actor::default()
    }
}

fn context(policy: Policy) -> Arc<Context> {
    let vault = Arc::new(Vault::new(Vec::new(), None).unwrap());
    let log = Log::new(tempfile::tempfile().unwrap(), "test".into()).unwrap();
    Context::new(Config {
        policy,
        journal: Journal::new(log, vault.clone()),
        vault,
        callers: Arc::new(NoCallers),
        authority: CertificateAuthority::new("test").unwrap(),
        ca_bundle: Default::default(),
        client_certificates: Vec::new(),
        refresh_helper: || std::process::Command::new("false"),
        resolver_helper: || std::process::Command::new("false"),
        upstream_proxy: Default::default(),
        unsent_bytes: |_| 0,
        allow_command: "sandbox allow".into(),
    })
}

fn rule(text: &str) -> Rule {
    Rule::parse(text, Effect::Allow).unwrap()
}

fn allowing(text: &str) -> Policy {
    Policy { allow: vec![rule(text)], ..Policy::default() }
}

fn target(text: &str) -> Target {
    let (host, port) = Host::with_optional_port(text).unwrap();
    Target { host, port: port.unwrap() }
}

fn destination(context: &Arc<Context>, text: &str) -> Destination {
    Destination::new(context.clone(), target(text), Actor::default())
}

fn blocked_reasons(context: &Context) -> Vec<String> {
    context.journal.tally().calls.into_keys().map(|call| call.reason).collect()
}

/// A client that has sent `bytes`, and the other end of its socket, which stays open and silent.
fn stalled_client(bytes: &[u8]) -> (Client, std::net::TcpStream) {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let sandbox_end = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (accepted, _) = listener.accept().unwrap();
    accepted.set_nonblocking(true).unwrap();
    (Client { stream: TcpStream::from_std(accepted).unwrap(), peeked: bytes.into() }, sandbox_end)
}

/// Serves a client that stalls after `bytes`, and returns how long the proxy kept the connection.
async fn time_to_close(context: &Arc<Context>, dialled: &str, bytes: &[u8]) -> Duration {
    let ((client, _sandbox_end), started) = (stalled_client(bytes), Instant::now());
    let slot = context.slots.connection().unwrap();
    protocol::serve(Connection::new(client, destination(context, dialled), slot)).await;
    started.elapsed()
}

/// The client's end of an in-memory HTTP/1.1 connection.
fn http_client(context: &Arc<Context>, verdict: ConnectionVerdict) -> DuplexStream {
    let slot = context.slots.connection().unwrap();
    let session = Session::new(destination(context, "a.test:80"), Scheme::Http, verdict, slot);
    let (client_end, proxy_end) = tokio::io::duplex(4096);
    tokio::spawn(serve_http1(session, proxy_end));
    client_end
}

#[tokio::test(start_paused = true)]
async fn a_silent_client_of_a_refused_host_is_blocked_after_a_second() {
    let context = context(Policy::default());
    assert_eq!(time_to_close(&context, "a.test:443", b"").await, Duration::from_secs(1));
    assert_eq!(blocked_reasons(&context), ["no rule allows it"]);
}

#[tokio::test(start_paused = true)]
async fn a_client_is_not_waited_for_on_a_port_where_the_server_speaks_first() {
    let context = context(Policy::default());
    assert_eq!(time_to_close(&context, "a.test:22", b"").await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_spare_connection_is_closed_after_31_seconds_and_is_not_a_call() {
    let context = context(allowing("GET a.test/only"));
    assert_eq!(time_to_close(&context, "a.test:443", b"").await, Duration::from_secs(31));
    assert_eq!(context.journal.tally().total, 0);
}

#[tokio::test(start_paused = true)]
async fn half_a_tls_hello_is_refused_after_30_seconds() {
    let context = context(allowing("GET a.test/only"));
    let elapsed = time_to_close(&context, "a.test:443", &[22, 3, 1, 2, 0, 1]).await;
    assert_eq!(elapsed, Duration::from_secs(30));
    assert_eq!(blocked_reasons(&context), ["malformed TLS"]);
}

#[tokio::test(start_paused = true)]
async fn half_a_connect_request_is_refused_after_30_seconds() {
    let context = context(Policy { explicit_proxy: true, ..Policy::default() });
    let dialled = format!("localhost:{}", Capture::EXPLICIT_PORT);
    assert_eq!(time_to_close(&context, &dialled, b"CONNECT a.te").await, Duration::from_secs(30));
    assert!(blocked_reasons(&context)[0].starts_with("the proxy takes CONNECT"));
}

#[tokio::test(start_paused = true)]
async fn half_a_line_is_another_protocol_after_250_milliseconds() {
    let ((mut client, _sandbox_end), started) = (stalled_client(b"PING"), Instant::now());
    assert_eq!(client.detect_protocol(6379).await, DetectedProtocol::Other);
    assert_eq!(started.elapsed(), Duration::from_millis(250));
}

#[tokio::test(start_paused = true)]
async fn a_head_has_15_minutes_however_steadily_it_trickles() {
    let context = context(Policy::default());
    let (mut client, started) =
        (http_client(&context, ConnectionVerdict::PerRequest), Instant::now());
    client.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
    for _ in 0..14 {
        sleep(Duration::from_secs(60)).await;
        client.write_all(b"x-slow: 1\r\n").await.unwrap();
    }
    client.read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(started.elapsed(), Duration::from_secs(900));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_logged_after_30_seconds_if_no_request_comes() {
    let context = context(Policy::default());
    let refusal = context.policy.current().decide_connection(&target("a.test:80")).unwrap_err();
    let (mut client, started) =
        (http_client(&context, ConnectionVerdict::Refused(refusal.into())), Instant::now());
    client.read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(started.elapsed(), Duration::from_secs(30));
    assert_eq!(blocked_reasons(&context), ["no rule allows it"]);
}

#[tokio::test(start_paused = true)]
async fn a_dial_that_gets_no_answer_fails_after_30_seconds() {
    // The kernel ignores a connection attempt while a listener's queue is full. The address is not
    // 127.0.0.1, for which the proxy would also try ::1.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::from(([127, 0, 0, 2], 0))).unwrap();
    let listener = socket.listen(0).unwrap();
    let address = listener.local_addr().unwrap();
    let _fills_queue = std::net::TcpStream::connect(address).unwrap();
    let mut queued = [nix::poll::PollFd::new(listener.as_fd(), nix::poll::PollFlags::POLLIN)];
    nix::poll::poll(&mut queued, 10_000_u16).unwrap();

    let (context, target) = (context(allowing(&address.to_string())), target(&address.to_string()));
    let grant = context.policy.current().decide_request(&target, GET).unwrap();
    let event = network_event("tcp", &target, &Actor::default());
    let (permit, started) =
        (Permit::issue(&context.journal, event, grant).unwrap(), Instant::now());
    let Err(Failure::Upstream(error)) = context.dialler.dial(&permit).await else {
        panic!("the dial has not failed");
    };
    assert_eq!(started.elapsed(), Duration::from_secs(30));
    assert_eq!(error.to_string(), "cannot connect: timed out");
}

#[tokio::test(start_paused = true)]
async fn a_pass_lets_one_call_through_within_ten_minutes() {
    let (context, target) = (context(Policy::default()), target("a.test:443"));
    let is_allowed = async || {
        let judge = |policy: &Policy| policy.decide_request(&target, GET).map_err(Refusal::from);
        context.approvals.decide(&target, &Network::default(), None, judge).await.is_ok()
    };
    context.approvals.add_pass(rule("a.test"), Vec::new());
    sleep(Duration::from_secs(599)).await;
    assert!(is_allowed().await);
    assert!(!is_allowed().await);

    context.approvals.add_pass(rule("a.test"), Vec::new());
    assert!(context.approvals.can_ask_approval(&Policy::default(), &target));
    sleep(Duration::from_secs(600)).await;
    assert!(!context.approvals.can_ask_approval(&Policy::default(), &target));
    assert!(!is_allowed().await);
}

#[tokio::test(start_paused = true)]
async fn a_refused_lookup_is_logged_after_two_seconds_unless_its_name_is_dialled() {
    let context = context(Policy::default());
    for name in ["dialled.test.", "unused.test."] {
        let mut query = Message::query();
        query.queries.push(Query::query(name.parse().unwrap(), RecordType::A));
        let answer = context.dns.answer(
            &query.to_vec().unwrap(),
            crate::dns::Transport::Udp,
            &Actor::default(),
        );
        assert!(matches!(answer, crate::dns::Answer::Now(Some(_))));
    }
    context.dns.host_behind(&target("dialled.test:443").host);
    sleep(Duration::from_millis(1999)).await;
    assert_eq!(context.journal.tally().total, 0);
    sleep(Duration::from_millis(2)).await;
    let calls = context.journal.tally().calls.into_keys();
    assert_eq!(Vec::from_iter(calls.map(|call| call.destination)), ["unused.test"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_waits_a_minute_for_a_stalled_upload_and_two_seconds_for_a_dial() {
    for (stage, seconds) in [(DeliveryStage::Writing, 60), (DeliveryStage::Dialling, 2)] {
        let (context, target) = (context(Policy::default()), target("a.test:443"));
        let (_delivery, started) = (context.deliveries.begin(&target, stage), Instant::now());
        context.deliveries.note_end();
        assert_eq!(context.deliveries.finish().await, [target].into());
        assert_eq!(started.elapsed().as_secs(), seconds);
    }
}
