//! `sandbox-door settings`: a page that edits the rules file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{ensure, Context, Result};
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use page_server::guard::Token;
use page_server::{Access, Page, PageServer, Parts};
use ring::digest::{digest, SHA256};
use serde::Deserialize;
use serde_json::{json, Value};

use crate::rules::Source;
use crate::rules::edit::Draft;
use crate::{say, verdict};

#[derive(Deserialize)]
struct Order {
    /// Of the file as the page was shown it.
    version: String,
    draft: Draft,
    #[serde(default)]
    path: String,
}

type File = State<Arc<PathBuf>>;

pub async fn serve(source: Source, port: u16) -> Result<()> {
    source.rules()?;
    let server = PageServer::listen(port).with_context(|| {
        format!("cannot listen on port {port}; choose another, or leave --port out")
    })?;
    let page = Page::new(Parts {
        html: include_str!("../page/settings.html"),
        styles: &[include_str!("../../web/page/collect.css"), include_str!("../page/settings.css")],
        modules: &[include_str!("../page/settings.js")],
        has_server: true,
    });
    // No handler waits, and there is one thread, so no two edits overlap.
    let routes = Router::new()
        .route("/api/rules", get(async |file: File| reply(show(&file))))
        .route("/api/try", post(async |file: File, Json(order)| reply(try_path(&file, &order))))
        .route("/api/save", post(async |file: File, Json(order)| reply(save(&file, &order))));
    let (token, text) = Token::new()?;
    // No browser is started, as the token would be in its arguments, for every user to read.
    writeln!(io::stdout(), "{}?token={text}", server.url())?;
    say("open that link, and keep it to yourself: it can change the rules; Ctrl-C stops");
    let routes = routes.with_state(Arc::new(source.path));
    Ok(server.serve(page, routes, Access::Token(token.into()), std::future::pending()).await?)
}

fn reply(answer: Result<Value>) -> Response {
    match answer {
        Ok(value) => Json(value).into_response(),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}")).into_response(),
    }
}

fn show(file: &Path) -> Result<Value> {
    let source = read(file)?;
    let rules = source.rules()?;
    let roots = rules.roots.iter();
    let roots = roots
        .map(|(name, own)| json!({"name": name, "place": own.written, "enabled": own.enabled}));
    let patterns = |is_default| {
        Vec::from_iter(
            rules.deny.iter().filter(|own| own.is_default == is_default).map(|own| &own.text),
        )
    };
    Ok(json!({
        "file": file.to_string_lossy(),
        "version": version_of(&source),
        "roots": Vec::from_iter(roots),
        "deny": patterns(false),
        "defaults": patterns(true),
        "hide_columns": rules.hidden.names,
    }))
}

fn try_path(file: &Path, order: &Order) -> Result<Value> {
    let (is_allowed, why) = verdict(&edited(file, order)?.rules()?, &order.path);
    Ok(json!({"allowed": is_allowed, "why": why}))
}

fn save(file: &Path, order: &Order) -> Result<Value> {
    let source = edited(file, order)?;
    source.rules()?;
    let replace = || -> io::Result<_> {
        let mut new = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
        new.write_all(source.text.as_bytes())?;
        new.as_file().set_permissions(file.metadata()?.permissions())?;
        new.as_file().sync_all()?;
        Ok(new.persist(file)?)
    };
    replace().with_context(|| format!("cannot write {}", file.display()))?;
    say(format!("saved {}", file.display()));
    show(file)
}

fn edited(file: &Path, order: &Order) -> Result<Source> {
    let source = read(file)?;
    let words = "The file has changed since this page was loaded. Reload the page to see how.";
    ensure!(version_of(&source) == order.version, words);
    order.draft.applied_to(&source)
}

/// An agent may be able to write its folder.
fn read(file: &Path) -> Result<Source> {
    let source = Source::read(file)?;
    ensure!(source.path == file, "{} has been replaced by a link", file.display());
    Ok(source)
}

fn version_of(source: &Source) -> String {
    hex::encode(digest(&SHA256, source.text.as_bytes()))
}
