//! Serves one form, until it has one answer.
//!
//! A link holds its token after the `#`, where no server's log and no preview of the link gets it.
//! The page trades it for a session's token. The server remembers what has been filled in, so that
//! the page can be reloaded or opened again. It gives values back only to the session that sent them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use approvals::keys::{Draft, Form, FormPage, Review, Verdict, import};
use axum::body::Bytes;
use axum::extract::{ConnectInfo, DefaultBodyLimit, Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use common::lock;
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use nix::unistd::Uid;
use page_server::guard::{self, Token};
use page_server::{Access, PageServer};
use secrets::Moment;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};

use crate::pages;

/// How long the link for a browser's arguments works.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(60);
const LARGEST_BODY: usize = 1 << 20;
const LONGEST_REASON: usize = 1000;
const MAX_SESSIONS: usize = 100;

/// A browser that has opened the link. It is an index into [`Tokens::sessions`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Session(usize);

struct Tokens {
    link: Token,
    launch: Option<(Token, Instant)>,
    sessions: Vec<Token>,
}

struct Server {
    form: Arc<Form>,
    started: Moment,
    expires: Timestamp,
    /// The choices that were last made, in any browser. It has no values.
    draft: Mutex<Option<Draft>>,
    /// What each browser has typed. No other is shown that.
    values: Mutex<BTreeMap<Session, BTreeMap<String, String>>>,
    port: u16,
    tokens: Mutex<Tokens>,
    verdict: Mutex<Option<oneshot::Sender<Verdict>>>,
    ending: watch::Sender<Option<Value>>,
}

type Shared = State<Arc<Server>>;
type Answer<T> = Result<Json<T>, (StatusCode, String)>;

/// Serves a form on a free port, until it has an answer or `expires` has passed.
pub fn serve_form(form: Arc<Form>, expires: Timestamp) -> Result<FormPage> {
    serve(form, expires, Instant::now())
}

/// `launched` is when the link for a browser's arguments was made.
fn serve(form: Arc<Form>, expires: Timestamp, launched: Instant) -> Result<FormPage> {
    let listener = PageServer::listen(0).context("cannot listen on 127.0.0.1")?;
    let new_link =
        || Token::new().map(|(token, text)| (token, format!("{}#{text}", listener.url())));
    let ((token, link), (launch, launch_link)) = (new_link()?, new_link()?);
    let ((sender, verdict), ending) = (oneshot::channel(), watch::Sender::new(None));
    let server = Arc::new(Server {
        form,
        started: Moment::now(),
        expires,
        draft: Mutex::default(),
        values: Mutex::default(),
        port: listener.port(),
        tokens: Mutex::new(Tokens {
            link: token,
            launch: Some((launch, launched)),
            sessions: Vec::new(),
        }),
        verdict: Mutex::new(Some(sender)),
        ending: ending.clone(),
    });
    let api = Router::new()
        .route("/api/form", get(show))
        .route("/api/check", post(check))
        .route("/api/import/{name}", post(read_file))
        .route("/api/approve", post(approve))
        .route("/api/decline", post(decline))
        .route(
            "/api/ending",
            get(|State(server): Shared| async move { Json(server.ended().await) }),
        )
        .route_layer(middleware::from_fn_with_state(server.clone(), admit))
        .route("/api/open", post(open))
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
        .with_state(server.clone());
    let ended = async move { drop(server.ended().await) };
    let task = tokio::spawn(listener.serve(pages::key_form(), api, Access::CheckedByRoutes, ended));
    Ok(FormPage { link, launch_link, verdict, ending, task })
}

impl Server {
    /// A timer would not count the time that the machine has slept.
    fn has_expired(&self) -> bool {
        self.now() >= self.expires
    }

    fn now(&self) -> Timestamp {
        self.started.time_at(Moment::now())
    }

    async fn ended(&self) -> Option<Value> {
        self.ending.subscribe().wait_for(Option::is_some).await.ok()?.clone()
    }

    /// Only the first verdict counts, and each page hears what has become of that.
    async fn decide(&self, verdict: Verdict) -> Answer<Option<Value>> {
        let sender = lock(&self.verdict).take();
        sender.map(|sender| sender.send(verdict));
        Ok(Json(self.ended().await))
    }
}

async fn open(
    State(server): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> Answer<String> {
    let (given, tokens) = (guard::bearer(&headers), &mut *lock(&server.tokens));
    let is_launch = |(token, made): &mut (Token, Instant)| {
        token.is(given) && made.elapsed() < LAUNCH_PATIENCE && is_ours(peer.port(), server.port)
    };
    if server.has_expired()
        || tokens.sessions.len() >= MAX_SESSIONS
        || !tokens.link.is(given) && tokens.launch.take_if(is_launch).is_none()
    {
        return Err(spent());
    }
    let (session, text) = Token::new().map_err(unusable)?;
    tokens.sessions.push(session);
    Ok(Json(text))
}

async fn admit(
    State(server): Shared,
    mut request: Request,
    next: Next,
) -> Result<Response, (StatusCode, String)> {
    let given = guard::bearer(request.headers());
    let session = lock(&server.tokens).sessions.iter().position(|token| token.is(given));
    let session = session.filter(|_| !server.has_expired()).ok_or_else(spent)?;
    request.extensions_mut().insert(Session(session));
    Ok(next.run(request).await)
}

async fn show(State(server): Shared, Extension(session): Extension<Session>) -> Json<Value> {
    let mut shown = server.form.shown();
    shown["left"] = json!(server.expires.duration_since(server.now()).as_secs());
    if let Some(mut draft) = lock(&server.draft).clone() {
        draft.values = lock(&server.values).get(&session).cloned().unwrap_or_default();
        shown["draft"] = json!(draft);
    }
    Json(shown)
}

async fn check(
    State(server): Shared,
    Extension(session): Extension<Session>,
    Json(mut draft): Json<Draft>,
) -> Json<Review> {
    let review = draft.review(&server.form).0;
    lock(&server.values).insert(session, std::mem::take(&mut draft.values));
    *lock(&server.draft) = Some(draft);
    Json(review)
}

async fn read_file(State(server): Shared, Path(name): Path<String>, file: Bytes) -> Answer<Value> {
    let names = &server.form.names;
    let wanted = names.iter().find(|own| own.as_str() == name).context("no such key is asked for");
    let values = wanted.and_then(|wanted| import(&file, wanted, names));
    Ok(Json(json!(values.context("Nothing was imported").map_err(unusable)?)))
}

async fn approve(State(server): Shared, Json(draft): Json<Draft>) -> Answer<Option<Value>> {
    match draft.review(&server.form) {
        (_, Some(submission)) => server.decide(Verdict::Approved(Box::new(submission))).await,
        (review, None) => Err(unusable(review.missing.unwrap_or_default())),
    }
}

async fn decline(State(server): Shared, Json(draft): Json<Draft>) -> Answer<Option<Value>> {
    let reason = draft.reason.trim();
    let mut typed = draft.values.values().map(|value| value.trim());
    if typed.any(|value| value.len() >= 8 && reason.contains(value)) {
        return Err(unusable("The reason holds a key, and the agent would read it."));
    } else if reason.chars().count() > LONGEST_REASON {
        return Err(unusable(format!("A reason has at most {LONGEST_REASON} characters.")));
    }
    server.decide(Verdict::Declined(reason.into())).await
}

/// Whether this user owns the socket that has connected from one port of 127.0.0.1 to another.
fn is_ours(from: u16, to: u16) -> bool {
    let loopback = u32::from_ne_bytes([127, 0, 0, 1]);
    let [from, to] = [from, to].map(|port| format!("{loopback:08X}:{port:04X}"));
    let (user, table) = (Uid::effective().to_string(), std::fs::read_to_string("/proc/net/tcp"));
    table.unwrap_or_default().lines().any(|line| {
        matches!(Vec::from_iter(line.split_whitespace())[..],
            [_, local, remote, "01", _, _, _, owner, ..] if local == from && remote == to && owner == user)
    })
}

fn spent() -> (StatusCode, String) {
    (StatusCode::UNAUTHORIZED, "This link is no longer valid.".into())
}

fn unusable(error: impl std::fmt::Display) -> (StatusCode, String) {
    (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}"))
}

#[cfg(test)]
mod tests {
    use secrets::store::Projects;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use approvals::keys::Destination;
    use policy::Project;

    async fn opens(link: &str) -> bool {
        let (origin, token) = link.split_once("/#").unwrap();
        let host = origin.trim_start_matches("http://");
        let mut stream = tokio::net::TcpStream::connect(host).await.unwrap();
        let head = format!("host: {host}\r\norigin: {origin}\r\nauthorization: Bearer {token}");
        let request = format!("POST /api/open HTTP/1.1\r\n{head}\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).await.unwrap();
        start.ends_with(b"200")
    }

    #[tokio::test]
    async fn a_link_expires_with_its_question_and_the_browsers_sooner() {
        let project =
            Project::with_workspace(common::state::State::locate().unwrap(), None).unwrap();
        let destination = Destination::Store(Projects::All, Box::default());
        let form = Arc::new(Form { project, names: Vec::new(), destination, asker: None });
        for (expires, age, expected) in [
            (Timestamp::MAX, Duration::ZERO, [true, true]),
            (Timestamp::MAX, LAUNCH_PATIENCE, [true, false]),
            (Timestamp::now(), Duration::ZERO, [false, false]),
        ] {
            let page = serve(form.clone(), expires, Instant::now() - age).unwrap();
            assert_eq!([opens(&page.link).await, opens(&page.launch_link).await], expected);
        }
    }
}
