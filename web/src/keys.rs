//! Serves one form for keys, until the user has answered it.
//!
//! The link has its token after the `#`, so the token reaches no server's log and no link preview. The
//! page exchanges it at `/api/open` for a session token, which every other route requires.
//!
//! The server remembers what has been filled in, so that the page can be reloaded or opened again. It
//! gives typed values back only to the session that sent them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use approvals::keys::{Draft, Form, FormAnswer, FormPage, Review, ServeError, import};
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

/// How long a form's `launch_link` works.
const LAUNCH_LINK_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_REASON_LEN: usize = 1000;
/// A typed value that is shorter than this could occur in a reason by chance.
const MIN_KEY_BYTES: usize = 8;
const MAX_SESSIONS: usize = 100;

/// A browser that has opened the link. It is an index into [`Tokens::sessions`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Session(usize);

struct Tokens {
    /// The token of the link that the user is shown.
    link: Token,
    /// The token of the launch link, and when it was made. It is removed by its first use.
    launch: Option<(Token, Instant)>,
    sessions: Vec<Token>,
}

struct Server {
    form: Arc<Form>,
    started: Moment,
    expires: Timestamp,
    /// The latest choices, from any session. The values are taken out of it.
    draft: Mutex<Option<Draft>>,
    /// The values that each session has typed. No session is shown another's.
    values: Mutex<BTreeMap<Session, BTreeMap<String, String>>>,
    port: u16,
    tokens: Mutex<Tokens>,
    verdict: Mutex<Option<oneshot::Sender<FormAnswer>>>,
    ending: watch::Sender<Option<Value>>,
}

type Shared = State<Arc<Server>>;
type ApiResult<T> = Result<Json<T>, (StatusCode, String)>;

/// Starts to serve a form on a free port. Its links stop working at `expires`, and the server stops at
/// [`FormPage::end`]. Call it within a Tokio runtime.
pub fn serve_key_form(form: Arc<Form>, expires: Timestamp) -> Result<FormPage, ServeError> {
    serve(form, expires, Instant::now())
}

/// The launch link's time counts from `launched`, which a test can put in the past.
fn serve(form: Arc<Form>, expires: Timestamp, launched: Instant) -> Result<FormPage, ServeError> {
    let listener = PageServer::listen(0).map_err(ServeError::Listen)?;
    let new_link = || {
        Token::new()
            .map(|(token, text)| (token, format!("{}#{text}", listener.url())))
            .map_err(ServeError::Token)
    };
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
    let api = routes(server.clone());
    let ended = async move { drop(server.ended().await) };
    let task = tokio::spawn(listener.serve(pages::key_form(), api, Access::CheckedByRoutes, ended));
    Ok(FormPage { link, launch_link, verdict, ending, task })
}

fn routes(server: Arc<Server>) -> Router {
    Router::new()
        .route("/api/form", get(show))
        .route("/api/check", post(check))
        .route("/api/import/{name}", post(import_file))
        .route("/api/approve", post(approve))
        .route("/api/decline", post(decline))
        .route(
            "/api/ending",
            get(|State(server): Shared| async move { Json(server.ended().await) }),
        )
        // This guards only the routes above it.
        .route_layer(middleware::from_fn_with_state(server.clone(), require_session))
        .route("/api/open", post(open_session))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .with_state(server)
}

impl Server {
    fn has_expired(&self) -> bool {
        self.now() >= self.expires
    }

    /// The time, even if the clock was set back. Unlike a timer, it counts time spent in suspend.
    fn now(&self) -> Timestamp {
        self.started.time_at(Moment::now())
    }

    /// Waits for the form's end, and returns the JSON that describes it.
    async fn ended(&self) -> Option<Value> {
        self.ending.subscribe().wait_for(Option::is_some).await.ok()?.clone()
    }

    /// Passes the user's verdict on, and waits for the form's end. Only the first verdict counts, so a
    /// later caller gets the result of the first.
    async fn decide(&self, verdict: FormAnswer) -> ApiResult<Option<Value>> {
        if let Some(sender) = lock(&self.verdict).take() {
            let _ = sender.send(verdict);
        }
        Ok(Json(self.ended().await))
    }
}

/// Exchanges the token of a link for the token of a new session.
async fn open_session(
    State(server): Shared,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    headers: HeaderMap,
) -> ApiResult<String> {
    let (given, tokens) = (guard::bearer(&headers), &mut *lock(&server.tokens));
    // Other users can read the launch link in the process list, so it works only for this user.
    let is_launch = |(token, made): &mut (Token, Instant)| {
        token.is(given)
            && made.elapsed() < LAUNCH_LINK_TIMEOUT
            && is_same_user(peer.port(), server.port)
    };
    if server.has_expired() || tokens.sessions.len() >= MAX_SESSIONS {
        return Err(invalid_link());
    }
    if !tokens.link.is(given) && tokens.launch.take_if(is_launch).is_none() {
        return Err(invalid_link());
    }
    let (session, text) = Token::new().map_err(unprocessable)?;
    tokens.sessions.push(session);
    Ok(Json(text))
}

/// Refuses a request without a session's token, and tells the handler which session it is.
async fn require_session(
    State(server): Shared,
    mut request: Request,
    next: Next,
) -> Result<Response, (StatusCode, String)> {
    let given = guard::bearer(request.headers());
    let session = lock(&server.tokens).sessions.iter().position(|token| token.is(given));
    let session = session.filter(|_| !server.has_expired()).ok_or_else(invalid_link)?;
    request.extensions_mut().insert(Session(session));
    Ok(next.run(request).await)
}

/// Returns the form, with the seconds that are left and what has been filled in.
async fn show(State(server): Shared, Extension(session): Extension<Session>) -> Json<Value> {
    let mut shown = server.form.to_json();
    shown["left"] = json!(server.expires.duration_since(server.now()).as_secs());
    if let Some(mut draft) = lock(&server.draft).clone() {
        draft.values = lock(&server.values).get(&session).cloned().unwrap_or_default();
        shown["draft"] = json!(draft);
    }
    Json(shown)
}

/// Reviews a draft as the user types, and remembers it.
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

/// Extracts the value of `name`, and of the form's other keys, from an uploaded file.
async fn import_file(
    State(server): Shared,
    Path(name): Path<String>,
    file: Bytes,
) -> ApiResult<Value> {
    let names = &server.form.names;
    let failed = |cause: &dyn Display| unprocessable(format!("Nothing was imported: {cause}"));
    let wanted = names.iter().find(|asked| asked.as_str() == name);
    let wanted = wanted.ok_or_else(|| failed(&"no such key is asked for"))?;
    Ok(Json(json!(import(&file, wanted, names).map_err(|cause| failed(&cause))?)))
}

async fn approve(State(server): Shared, Json(draft): Json<Draft>) -> ApiResult<Option<Value>> {
    match draft.review(&server.form) {
        (_, Some(submission)) => server.decide(FormAnswer::Approved(Box::new(submission))).await,
        (review, None) => Err(unprocessable(review.missing.unwrap_or_default())),
    }
}

async fn decline(State(server): Shared, Json(draft): Json<Draft>) -> ApiResult<Option<Value>> {
    let reason = draft.reason.trim();
    let mut typed = draft.values.values().map(|value| value.trim());
    if typed.any(|value| value.len() >= MIN_KEY_BYTES && reason.contains(value)) {
        return Err(unprocessable("The reason holds a key, and the agent would read it."));
    }
    if reason.chars().count() > MAX_REASON_LEN {
        return Err(unprocessable(format!("A reason has at most {MAX_REASON_LEN} characters.")));
    }
    server.decide(FormAnswer::Declined(reason.into())).await
}

/// Whether our own user owns the socket that has connected from port `from` of 127.0.0.1 to port `to`.
fn is_same_user(from: u16, to: u16) -> bool {
    let loopback = u32::from_ne_bytes([127, 0, 0, 1]);
    let [from, to] = [from, to].map(|port| format!("{loopback:08X}:{port:04X}"));
    let (user, table) = (Uid::effective().to_string(), std::fs::read_to_string("/proc/net/tcp"));
    // The state "01" is ESTABLISHED.
    table.unwrap_or_default().lines().any(|line| {
        matches!(Vec::from_iter(line.split_whitespace())[..],
            [_, local, remote, "01", _, _, _, owner, ..] if local == from && remote == to && owner == user)
    })
}

fn invalid_link() -> (StatusCode, String) {
    (StatusCode::UNAUTHORIZED, "This link is no longer valid.".into())
}

fn unprocessable(error: impl Display) -> (StatusCode, String) {
    (StatusCode::UNPROCESSABLE_ENTITY, error.to_string())
}

#[cfg(test)]
mod tests {
    use approvals::keys::Destination;
    use policy::Project;
    use secrets::store::Projects;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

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
    async fn a_link_expires_with_its_question_and_the_launch_link_sooner() {
        let project =
            Project::with_workspace(common::state::State::locate().unwrap(), None).unwrap();
        let destination = Destination::Store(Projects::All, Box::default());
        let form = Arc::new(Form { project, names: Vec::new(), destination, asker: None });
        for (expires, age, expected) in [
            (Timestamp::MAX, Duration::ZERO, [true, true]),
            (Timestamp::MAX, LAUNCH_LINK_TIMEOUT, [true, false]),
            (Timestamp::now(), Duration::ZERO, [false, false]),
        ] {
            let page = serve(form.clone(), expires, Instant::now() - age).unwrap();
            assert_eq!([opens(&page.link).await, opens(&page.launch_link).await], expected);
        }
    }
}
