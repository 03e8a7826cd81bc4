//! `sandbox lens --web`: the page, and what it asks for.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use axum::extract::{self, Query};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use common::guard;
use http::StatusCode;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use lens::page::Page;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use super::allow::{self, Offers, Order};
use super::approvals;
use super::feed::{Feed, unreadable};
use crate::commands::runs;
use crate::message::say;
use crate::state::{KnownRun, State};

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
}

type Shared = extract::State<Arc<Server>>;

#[derive(Deserialize)]
struct Place {
    run: String,
    offset: u64,
}

pub fn serve(state: State, first: Option<KnownRun>, port: Option<u16>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let _context = runtime.enter();
    let wanted = port.unwrap_or(0);
    let (listener, _claim) = proxy::listen_reserved(wanted).with_context(|| {
        format!("cannot listen on port {wanted}; choose another from 1024 up, or leave --port out")
    })?;
    let run = first.as_ref().map(|run| utf8_percent_encode(&run.id, NON_ALPHANUMERIC));
    let fragment = run.map(|id| format!("#run={id}")).unwrap_or_default();

    let Page { html, policy } = Page::served();
    let server = Server { state, first, feeds: Mutex::default(), editing: Mutex::default() };
    let routes = Router::new()
        .route("/", get(([(CONTENT_SECURITY_POLICY, policy)], Html(html))))
        .route("/api/runs", get(|server| answer(server, Server::runs)))
        .route("/api/events", get(|server, Query(at)| answer(server, |server| server.events(at))))
        .route("/api/approvals", get(|server| answer(server, |it| approvals::waiting(&it.state))))
        .route("/api/approve", post(|server, Json(it)| answer(server, |server| server.approve(it))))
        .route("/api/allowed", post(|server, Json(it)| answer(server, |server| server.allowed(it))))
        .route("/api/allow", post(|server, Json(it)| answer(server, |server| server.allow(it))));
    let (routes, token) = guard::protect(routes.with_state(Arc::new(server)))?;

    // No browser is started, as the token would be in its arguments, for every user to read.
    let port = listener.local_addr()?.port();
    writeln!(io::stdout(), "http://127.0.0.1:{port}/?token={token}{fragment}")?;
    say(format!(
        "open that link, and keep it to yourself: it can change your policies; Ctrl-C stops\n\
         from another machine, first run: ssh -N -L {port}:127.0.0.1:{port} THIS-HOST"
    ));
    Ok(runtime.block_on(axum::serve(listener, routes).into_future())?)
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
        let known = self.state.runs()?;
        let other = self.first.iter().filter(|first| known.iter().all(|run| run.id != first.id));
        let latest = other.chain(known.iter().rev().take(MOST_RUNS));
        let runs: Vec<_> = latest.filter_map(|run| runs::summarise(run).ok()).collect();
        Ok(json!({ "runs": runs, "older": known.len().saturating_sub(MOST_RUNS) }).to_string())
    }

    fn events(&self, Place { run, offset }: Place) -> Result<String> {
        let (run, editable) = self.find(&run)?;
        let feeds = || crate::lock(&self.feeds);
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
        let messages = allow::carry_out(&self.state, &run, order)?;
        messages.iter().for_each(say);
        Ok(json!(messages).to_string())
    }

    fn allowed(&self, offers: Offers) -> Result<String> {
        let (run, editable) = self.find(&offers.run)?;
        let rules = editable.then(|| allow::in_force(&self.state, &run, offers));
        Ok(json!(rules.unwrap_or_default()).to_string())
    }

    fn approve(&self, reply: approvals::Reply) -> Result<String> {
        let _alone = self.editing.lock();
        approvals::answer(&self.state, reply)
    }

    /// Also says whether the state knows it. A log from elsewhere could name any file as its policy.
    fn find(&self, id: &str) -> Result<(KnownRun, bool)> {
        let known = self.state.runs()?.into_iter().rfind(|run| run.id == id);
        match self.first.as_ref().filter(|first| first.id == id) {
            Some(first) if known.as_ref().is_none_or(|run| run.log != first.log) => {
                Ok((first.clone(), false))
            }
            _ => Ok((known.with_context(|| format!("no run is called {id}"))?, true)),
        }
    }
}
