//! `sandbox secret list --web`: a page that lists the stored keys and logins, and revokes them.

use std::cell::RefCell;
use std::io;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use page_server::guard::Token;
use page_server::{Access, PageServer};
use policy::Project;
use policy::store::describe::{self, local_time, named_projects};
use policy::store::manage;
use policy::store::query::{self, History};
use secrets::Name;
use secrets::store::Attempt;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::pages;

const MAX_ATTEMPTS_SHOWN: usize = 10;

type Failure = (StatusCode, String);

/// Picks one of the secrets that the page has listed.
#[derive(Deserialize)]
struct Choice {
    name: String,
    projects: String,
}

/// Serves the page until the process ends. `show_link` is called with its link.
pub fn serve_stored_secrets(
    project: &Project,
    show_link: impl FnOnce(&str) -> io::Result<()>,
) -> io::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (server, (token, text)) = (PageServer::listen(0)?, Token::new()?);
        show_link(&format!("{}?token={text}", server.url()))?;
        let api = Router::new().route("/api/secrets", get(list)).route("/api/revoke", post(revoke));
        server
            .serve(
                pages::stored(),
                api.with_state(project.clone()),
                Access::Token(token.into()),
                std::future::pending(),
            )
            .await
    })
}

async fn list(State(project): State<Project>) -> Result<Json<Value>, Failure> {
    let warnings = RefCell::new(Vec::new());
    let all = query::list(&project, |warning| warnings.borrow_mut().push(warning.to_string()))
        .map_err(failure)?;
    Ok(Json(
        json!({ "secrets": Vec::from_iter(all.iter().map(describe)), "warnings": warnings.into_inner() }),
    ))
}

async fn revoke(
    State(project): State<Project>,
    Json(choice): Json<Choice>,
) -> Result<Json<Value>, Failure> {
    let is_chosen = |(name, history): &(Name, History)| {
        name.as_str() == choice.name && named_projects(&history.projects) == choice.projects
    };
    let found = query::list(&project, drop).map_err(failure)?.into_iter().find(is_chosen);
    let (name, History { projects, .. }) = found
        .ok_or((StatusCode::NOT_FOUND, "It is no longer stored for those projects.".into()))?;
    manage::revoke(&project, &name, &projects).map_err(failure)?;
    list(State(project)).await
}

fn describe((name, history @ History { projects, entry, attempts }): &(Name, History)) -> Value {
    let attempt = |attempt: &Attempt| json!({ "time": local_time(attempt.time), "run": attempt.run, "request": attempt.request, "reason": attempt.reason });
    json!({
        "name": name.as_str(),
        "kind": if name.is_of_login() { "login" } else if name.is_issued() { "token" } else { "key" },
        "account": entry.account,
        "state": describe::state(entry).to_string(),
        "projects": named_projects(projects),
        "hosts": describe::hosts(entry),
        "requests": Vec::from_iter(entry.requests.iter().map(ToString::to_string)),
        "limits": describe::limits(&entry.limits),
        "set": local_time(entry.set),
        "last_used": history.last_used().map(local_time),
        "attempts": Vec::from_iter(attempts.iter().rev().take(MAX_ATTEMPTS_SHOWN).map(attempt)),
    })
}

fn failure(error: impl ToString) -> Failure {
    (StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}
