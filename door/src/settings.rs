//! `sandbox-door settings`: serves the local page that edits the rules file. The browser's side is
//! in `page/`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use page_server::guard::Token;
use page_server::{Access, Page, PageServer, Parts};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::console::say;
use crate::rules::{Draft, RulesFile};
use crate::verdict::Verdict;

/// What the page posts to `/api/try` and `/api/save`.
#[derive(Deserialize)]
struct EditRequest {
    /// The [`version_of`] the file that the page was loaded from.
    version: String,
    draft: Draft,
    /// The `ROOT/PATH` to try.
    #[serde(default)]
    path: String,
}

type RulesPath = State<Arc<PathBuf>>;

pub async fn serve(rules_file: RulesFile, port: u16) -> Result<()> {
    rules_file.parse()?;
    let server = PageServer::listen(port).with_context(|| {
        format!("cannot listen on port {port}; choose another, or leave --port out")
    })?;
    let page = Page::new(Parts {
        html: include_str!("../page/settings.html"),
        styles: &[include_str!("../../web/page/collect.css"), include_str!("../page/settings.css")],
        modules: &[include_str!("../page/settings.js")],
        has_server: true,
    });
    // Two edits cannot overlap, because the runtime has one thread and no handler awaits anything.
    let routes = Router::new()
        .route("/api/rules", get(async |file: RulesPath| respond(current_rules(&file))))
        .route(
            "/api/try",
            post(async |file: RulesPath, Json(edit)| respond(try_path(&file, &edit))),
        )
        .route("/api/save", post(async |file: RulesPath, Json(edit)| respond(save(&file, &edit))))
        .with_state(Arc::new(rules_file.path));
    let (token, token_text) = Token::new()?;
    // No browser is started: the token would be among its arguments, which every user can read.
    writeln!(io::stdout(), "{}?token={token_text}", server.url())?;
    say("open that link, and keep it to yourself: it can change the rules; Ctrl-C stops");
    Ok(server.serve(page, routes, Access::Token(token.into()), std::future::pending()).await?)
}

fn respond(result: Result<Value>) -> Response {
    match result {
        Ok(value) => Json(value).into_response(),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")).into_response(),
    }
}

/// The `Rules` of `page/settings.js`.
fn current_rules(file: &Path) -> Result<Value> {
    let rules_file = read(file)?;
    let rules = rules_file.parse()?;
    let roots = rules.roots.iter().map(|(name, root)| {
        json!({"name": name, "location": root.location_text, "enabled": root.enabled})
    });
    Ok(json!({
        "file": file.to_string_lossy(),
        "version": version_of(&rules_file),
        "roots": Vec::from_iter(roots),
        "deny": Vec::from_iter(rules.deny.iter().map(|pattern| &pattern.text)),
        "defaults": Vec::from_iter(rules.default_deny.iter().map(|pattern| &pattern.text)),
        "hide_columns": rules.hidden_columns.names,
    }))
}

/// Judges a path by the page's draft, which need not have been saved.
fn try_path(file: &Path, edit: &EditRequest) -> Result<Value> {
    let verdict = Verdict::for_path(&edited(file, edit)?.parse()?, &edit.path);
    Ok(json!({"allowed": matches!(verdict, Verdict::Allowed { .. }), "why": verdict.to_string()}))
}

fn save(file: &Path, edit: &EditRequest) -> Result<Value> {
    let rules_file = edited(file, edit)?;
    rules_file.parse()?;
    replace(file, &rules_file.text).with_context(|| format!("cannot write {}", file.display()))?;
    say(format!("saved {}", file.display()));
    current_rules(file)
}

/// Replaces a file's contents atomically, and keeps its permissions.
fn replace(file: &Path, text: &str) -> io::Result<()> {
    let mut new_file = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    new_file.write_all(text.as_bytes())?;
    new_file.as_file().set_permissions(file.metadata()?.permissions())?;
    new_file.as_file().sync_all()?;
    new_file.persist(file)?;
    Ok(())
}

fn edited(file: &Path, edit: &EditRequest) -> Result<RulesFile> {
    let rules_file = read(file)?;
    ensure!(
        version_of(&rules_file) == edit.version,
        "The file has changed since this page was loaded. Reload the page to see how."
    );
    Ok(edit.draft.apply_to(&rules_file)?)
}

/// Reads the file again, and refuses a symbolic link. An agent that can write the file's folder
/// could have put one there, to make the page show or change another file.
fn read(file: &Path) -> Result<RulesFile> {
    let rules_file = RulesFile::read(file)?;
    ensure!(rules_file.path == file, "{} has been replaced by a link", file.display());
    Ok(rules_file)
}

/// A hash of the text, by which the page cannot overwrite a change that the user has not seen.
fn version_of(rules_file: &RulesFile) -> String {
    hex::encode(digest(&SHA256, rules_file.text.as_bytes()))
}
