//! `sandbox lens --web`: the page, and what it asks for.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use axum::extract::{self, Query};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use common::state::State;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use lens::runs::{self, KnownRun};
use page_server::guard::Token;
use page_server::{Access, PageServer};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use super::allow::{self, Offers, Order};
use super::approvals;
use super::feed::{Feed, unreadable};
use crate::pages;

const MOST_RUNS: usize = 200;
const BATCH: u64 = 10_000;
const MOST_FEEDS: usize = 16;

struct Server {
    state: State,
    /// The run that the link opens. With `--log`, the state may not know it.
    first: Option<KnownRun>,
    /// Where pages have left off, so that a log is not read from its start each time.
    feeds: Mutex<VecDeque<Feed>>,
    /// Two edits of a policy at once would lose one.
    editing: Mutex<()>,
    on_change: fn(&str),
}

type Shared = extract::State<Arc<Server>>;

#[derive(Deserialize)]
struct Place {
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
    /// `on_change` hears of each change that the page makes, such as a new rule.
    pub fn listen(
        state: State,
        first: Option<KnownRun>,
        port: Option<u16>,
        on_change: fn(&str),
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let wanted = port.unwrap_or(0);
        let listener = runtime.block_on(async { PageServer::listen(wanted) }).with_context(|| {
            format!("cannot listen on port {wanted}; choose another from 1024 up, or leave --port out")
        })?;
        let (token, text) = Token::new()?;
        let run = first.as_ref().map(|run| utf8_percent_encode(&run.id, NON_ALPHANUMERIC));
        let fragment = run.map(|id| format!("#run={id}")).unwrap_or_default();
        let link = format!("{}?token={text}{fragment}", listener.url());
        let server =
            Server { state, first, feeds: Mutex::default(), editing: Mutex::default(), on_change };
        Ok(Self { runtime, listener, server, token, link })
    }

    /// The link with its token. Do not pass it to a browser as an argument, which every user can read.
    pub fn link(&self) -> &str {
        &self.link
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.listener.port()
    }

    /// Serves until the process ends.
    pub fn serve(self) -> io::Result<()> {
        let api = Router::new()
            .route("/api/runs", get(|server| answer(server, Server::runs)))
            .route(
                "/api/events",
                get(|server, Query(at)| answer(server, |server| server.events(at))),
            )
            .route(
                "/api/approvals",
                get(|server| answer(server, |it| approvals::waiting(&it.state))),
            )
            .route(
                "/api/approve",
                post(|server, Json(it)| answer(server, |server| server.approve(it))),
            )
            .route(
                "/api/allowed",
                post(|server, Json(it)| answer(server, |server| server.allowed(it))),
            )
            .route("/api/allow", post(|server, Json(it)| answer(server, |server| server.allow(it))))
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

/// The JSON that `work` returns, or its error as text.
async fn answer(
    extract::State(server): Shared,
    work: impl FnOnce(&Server) -> Result<String> + Send + 'static,
) -> Response {
    let done = tokio::task::spawn_blocking(move || work(&server)).await;
    match done.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(json) => ([(CONTENT_TYPE, "application/json")], json).into_response(),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")).into_response(),
    }
}

impl Server {
    fn runs(&self) -> Result<String> {
        let known = runs::list(&self.state)?;
        let other = self.first.iter().filter(|first| known.iter().all(|run| run.id != first.id));
        let latest = other.chain(known.iter().rev().take(MOST_RUNS));
        let runs: Vec<_> = latest.filter_map(|run| runs::summarise(run).ok()).collect();
        Ok(json!({ "runs": runs, "older": known.len().saturating_sub(MOST_RUNS) }).to_string())
    }

    fn events(&self, Place { run, offset }: Place) -> Result<String> {
        let (run, editable) = self.find(&run)?;
        let feeds = || common::lock(&self.feeds);
        let read = || -> Result<_> {
            // This notices when a later run has taken the file over.
            runs::open(&run)?;
            let is_there = |feed: &Feed| feed.run == run.id && feed.offset == offset;
            let kept = Some(feeds()).and_then(|mut feeds| {
                feeds.iter().position(is_there).and_then(|index| feeds.remove(index))
            });
            let mut feed = kept.map_or_else(|| Feed::open(&run), Ok)?;
            feed.batch(offset, editable)?;
            let batch = feed.batch(offset.saturating_add(BATCH), editable)?;
            let mut feeds = feeds();
            feeds.push_front(feed);
            feeds.truncate(MOST_FEEDS);
            Ok(batch)
        };
        read().with_context(|| unreadable(&run))
    }

    fn allow(&self, order: Order) -> Result<String> {
        let (run, editable) = self.find(&order.run)?;
        ensure!(editable, "this log is not of a run of yours: use `sandbox allow`");
        let _alone = self.editing.lock();
        Ok(self.announce(allow::carry_out(&self.state, &run, order)?))
    }

    fn allowed(&self, offers: Offers) -> Result<String> {
        let (run, editable) = self.find(&offers.run)?;
        let rules = editable.then(|| allow::in_force(&self.state, &run, offers));
        Ok(json!(rules.unwrap_or_default()).to_string())
    }

    fn approve(&self, reply: approvals::Reply) -> Result<String> {
        let _alone = self.editing.lock();
        Ok(self.announce(approvals::answer(&self.state, reply)?))
    }

    /// Reports what a change has done, and returns the same for the page.
    fn announce(&self, messages: Vec<String>) -> String {
        messages.iter().for_each(|message| (self.on_change)(message));
        json!(messages).to_string()
    }

    /// Also says whether the state knows it. A log from elsewhere could name any file as its policy.
    fn find(&self, id: &str) -> Result<(KnownRun, bool)> {
        let known = runs::list(&self.state)?.into_iter().rfind(|run| run.id == id);
        match self.first.as_ref().filter(|first| first.id == id) {
            Some(first) if known.as_ref().is_none_or(|run| run.log != first.log) => {
                Ok((first.clone(), false))
            }
            _ => Ok((known.with_context(|| format!("no run is called {id}"))?, true)),
        }
    }
}
