//! `sandbox lens --web`: serves the lens page and its API.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use ::approvals::AnswerError;
use ::approvals::queue::{self, QueueError};
use axum::extract::{self, Query};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use common::state::{State, StateError};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use lens::runs::{self, KnownRun, LogError};
use page_server::guard::Token;
use page_server::{Access, PageServer};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use super::allow::{self, AllowError, AllowRequest, OfferedRules};
use super::approvals;
use super::changes::{
    self, ChangesError, ChangesQuery, Confirmation, DiffQuery, PlanRequest, RecordedRun,
};
use super::feed::{Feed, UnreadableLog};
use crate::pages;

const MAX_RUNS: usize = 200;
const EVENTS_PER_BATCH: u64 = 10_000;
const MAX_FEEDS: usize = 16;

/// Why the lens page cannot be served.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ListenError {
    #[error(
        "cannot listen on port {port}; choose another from 1024 up, or leave --port out: {cause}"
    )]
    Port { port: u16, cause: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a request of the page has failed.
#[derive(Debug, thiserror::Error)]
enum ApiError {
    #[error("no run is called {0}")]
    NoSuchRun(String),
    #[error("this log is not of a run of yours: use `sandbox allow`")]
    ForeignLog,
    #[error(transparent)]
    Allow(#[from] AllowError),
    #[error(transparent)]
    Answer(#[from] AnswerError),
    #[error(transparent)]
    Changes(#[from] ChangesError),
    #[error(transparent)]
    Queue(#[from] QueueError),
    #[error(transparent)]
    Log(#[from] UnreadableLog),
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Panic(#[from] tokio::task::JoinError),
}

struct Server {
    state: State,
    /// The run that the link opens. With `--log`, it may be unknown to the state directory.
    first: Option<KnownRun>,
    /// Cursors where pages have left off, latest first, so that a log is not read from its start for
    /// each batch.
    feeds: Mutex<VecDeque<Feed>>,
    /// Held during each edit of a policy, since two edits at once would lose one of them.
    editing: Mutex<()>,
    /// Held during each undo and redo, so that a second one is planned on what the first has left.
    rewriting: Mutex<()>,
    on_change: fn(&str),
}

type Shared = extract::State<Arc<Server>>;

/// The query of `/api/events`: which run, and how many of its events the page has already.
#[derive(Deserialize)]
struct EventsQuery {
    run: String,
    offset: u64,
}

/// The lens page's server, listening and not yet serving.
pub struct LensServer {
    runtime: tokio::runtime::Runtime,
    listener: PageServer,
    server: Server,
    token: Token,
    link: String,
}

impl LensServer {
    /// Listens on `port`, or on a free one. The link opens the run `first`, or else the list of runs.
    /// `on_change` is called with a message for each change that the page makes, such as a new rule
    /// or an undo.
    pub fn listen(
        state: State,
        first: Option<KnownRun>,
        port: Option<u16>,
        on_change: fn(&str),
    ) -> Result<Self, ListenError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let port = port.unwrap_or(0);
        let listener = runtime
            .block_on(async { PageServer::listen(port) })
            .map_err(|cause| ListenError::Port { port, cause })?;
        let (token, text) = Token::new()?;
        let run = first.as_ref().map(|run| utf8_percent_encode(&run.id, NON_ALPHANUMERIC));
        let fragment = run.map(|id| format!("#run={id}")).unwrap_or_default();
        let link = format!("{}?token={text}{fragment}", listener.url());
        let (feeds, editing, rewriting) = Default::default();
        let server = Server { state, first, feeds, editing, rewriting, on_change };
        Ok(Self { runtime, listener, server, token, link })
    }

    /// The link with its token. Do not pass it to a browser as an argument, which every user can read.
    pub fn link(&self) -> &str {
        &self.link
    }

    /// The port that the server listens on.
    pub fn port(&self) -> u16 {
        self.listener.port()
    }

    /// Serves until the process ends.
    pub fn serve(self) -> io::Result<()> {
        let api = Router::new()
            .route("/api/runs", get(|server| respond(server, Server::runs)))
            .route(
                "/api/events",
                get(|server, Query(query)| respond(server, |server| server.events(query))),
            )
            .route("/api/approvals", get(|server| respond(server, Server::questions)))
            .route(
                "/api/approve",
                post(|server, Json(reply)| respond(server, |server| server.approve(reply))),
            )
            .route(
                "/api/allowed",
                post(|server, Json(rules)| respond(server, |server| server.allowed(rules))),
            )
            .route(
                "/api/allow",
                post(|server, Json(request)| respond(server, |server| server.allow(request))),
            )
            .route(
                "/api/changes",
                get(|server, Query(query)| respond(server, move |server| server.changes(&query))),
            )
            .route(
                "/api/diff",
                get(|server, Query(query)| respond(server, move |server| server.diff(&query))),
            )
            .route(
                "/api/plan",
                post(|server, Json(request)| respond(server, move |server| server.plan(&request))),
            )
            .route(
                "/api/carry-out",
                post(|server, Json(consent)| {
                    respond(server, move |server| server.carry_out(&consent))
                }),
            )
            .with_state(Arc::new(self.server));
        let access = Access::Token(self.token.into());
        self.runtime.block_on(self.listener.serve(
            pages::lens(),
            api,
            access,
            std::future::pending(),
        ))
    }
}

/// Runs `work` on a thread that may block. Responds with the JSON that it returns, or with its error
/// as text.
async fn respond(
    extract::State(server): Shared,
    work: impl FnOnce(&Server) -> Result<String, ApiError> + Send + 'static,
) -> Response {
    let done = tokio::task::spawn_blocking(move || work(&server)).await;
    match done.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(json) => ([(CONTENT_TYPE, "application/json")], json).into_response(),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()).into_response(),
    }
}

impl Server {
    fn runs(&self) -> Result<String, ApiError> {
        let known = runs::list(&self.state)?;
        let other = self.first.iter().filter(|first| known.iter().all(|run| run.id != first.id));
        let latest = other.chain(known.iter().rev().take(MAX_RUNS));
        let runs: Vec<_> = latest.filter_map(|run| runs::summarise(run).ok()).collect();
        Ok(json!({ "runs": runs, "older": known.len().saturating_sub(MAX_RUNS) }).to_string())
    }

    fn events(&self, EventsQuery { run, offset }: EventsQuery) -> Result<String, ApiError> {
        let (run, editable) = self.find(&run)?;
        let read = || -> Result<_, LogError> {
            // This fails if a later run has replaced the log, which a cached feed would not notice.
            runs::open(&run)?;
            let mut feed = self.take_feed(&run, offset).map_or_else(|| Feed::open(&run), Ok)?;
            // A new feed must first skip the events that the page has already.
            feed.batch(offset, editable)?;
            let batch = feed.batch(offset.saturating_add(EVENTS_PER_BATCH), editable)?;
            let mut feeds = common::lock(&self.feeds);
            feeds.push_front(feed);
            feeds.truncate(MAX_FEEDS);
            Ok(batch)
        };
        Ok(read().map_err(|cause| UnreadableLog::new(&run, cause))?)
    }

    /// Takes a cached feed that stands at `offset` in the run's log, if there is one.
    fn take_feed(&self, run: &KnownRun, offset: u64) -> Option<Feed> {
        let mut feeds = common::lock(&self.feeds);
        let index = feeds.iter().position(|feed| feed.run == run.id && feed.offset == offset)?;
        feeds.remove(index)
    }

    fn allow(&self, request: AllowRequest) -> Result<String, ApiError> {
        let (run, editable) = self.find(&request.run)?;
        if !editable {
            return Err(ApiError::ForeignLog);
        }
        let _editing = self.editing.lock();
        Ok(self.announce(allow::add_rule(&self.state, &run, request)?))
    }

    fn allowed(&self, offered: OfferedRules) -> Result<String, ApiError> {
        let (run, editable) = self.find(&offered.run)?;
        let rules = editable.then(|| allow::covered_rules(&self.state, &run, offered));
        Ok(json!(rules.unwrap_or_default()).to_string())
    }

    /// That a run has no checkpoints is an answer and no failure, so that the page can tell it from a
    /// server that has stopped.
    fn changes(&self, query: &ChangesQuery) -> Result<String, ApiError> {
        let listed = self.recorded(&query.run).and_then(|run| Ok(changes::list(&run, query)?));
        Ok(listed.unwrap_or_else(|why| json!({ "unavailable": why.to_string() })).to_string())
    }

    fn diff(&self, query: &DiffQuery) -> Result<String, ApiError> {
        Ok(changes::diff(&self.recorded(&query.run)?, query)?.to_string())
    }

    fn plan(&self, request: &PlanRequest) -> Result<String, ApiError> {
        Ok(changes::show_plan(&self.recorded(&request.run)?, request)?.to_string())
    }

    fn carry_out(&self, confirmation: &Confirmation) -> Result<String, ApiError> {
        let _rewriting = self.rewriting.lock();
        let run = self.recorded(&confirmation.request.run)?;
        Ok(self.announce(changes::carry_out(&run, confirmation)?))
    }

    fn recorded(&self, id: &str) -> Result<RecordedRun, ApiError> {
        match self.find(id)? {
            (run, true) => Ok(RecordedRun::open(&self.state, &run)?),
            (_, false) => Err(ChangesError::ForeignLog.into()),
        }
    }

    fn questions(&self) -> Result<String, ApiError> {
        Ok(approvals::to_json(queue::waiting(&self.state)?)?)
    }

    fn approve(&self, reply: approvals::Reply) -> Result<String, ApiError> {
        let _editing = self.editing.lock();
        Ok(self.announce(approvals::answer(&self.state, reply)?))
    }

    /// Passes the messages about a change to `on_change`, and returns them as JSON for the page.
    fn announce(&self, messages: Vec<String>) -> String {
        messages.iter().for_each(|message| (self.on_change)(message));
        json!(messages).to_string()
    }

    /// Finds a run, and says whether the page may edit its policy and use its checkpoints. That is so
    /// only for runs that the state directory knows, because a log from elsewhere could name any file as
    /// its policy, and any workspace.
    fn find(&self, id: &str) -> Result<(KnownRun, bool), ApiError> {
        let known = runs::list(&self.state)?.into_iter().rfind(|run| run.id == id);
        match self.first.as_ref().filter(|first| first.id == id) {
            Some(first) if known.as_ref().is_none_or(|run| run.log != first.log) => {
                Ok((first.clone(), false))
            }
            _ => Ok((known.ok_or_else(|| ApiError::NoSuchRun(id.into()))?, true)),
        }
    }
}
