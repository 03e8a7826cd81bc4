//! `sandbox secret list` and `show`: describes stored secrets, without their values.

use anyhow::Result;
use lens::table::{BAD, DIM, GOOD};
use policy::Project;
use policy::store::Selection;
use policy::store::describe::{self, hosts, limits, listed_projects, local_time, state};
use policy::store::query::{self, History};
use secrets::store::{Attempt, Entry, Projects};
use secrets::{Name, UsageLimits};
use serde_json::json;

use crate::output::{Format, say, warn};

pub fn list(project: &Project, format: Format) -> Result<String> {
    let all = query::list(project, warn)?.into_iter();
    if format == Format::Json {
        return Ok(all.map(|(name, history)| format!("{}\n", as_json(&name, &history))).collect());
    }
    let row = |(name, history): (Name, History)| {
        let History { projects, entry, .. } = &history;
        [
            entry
                .account
                .as_ref()
                .map_or(name.to_string(), |account| format!("{name} ({account})")),
            state(entry).to_string(),
            hosts(entry),
            listed_projects(projects),
            history.last_used().map_or("never".into(), local_time),
            limits(&entry.limits).join(", "),
        ]
    };
    let rows: Vec<_> = all.map(row).collect();
    if rows.is_empty() {
        say("nothing is stored; to store a secret: sandbox secret set NAME --host HOST");
        return Ok(String::new());
    }
    Ok(table(["NAME", "STATE", "HOSTS", "PROJECTS", "LAST USED", "LIMITS"], rows))
}

pub fn show(
    project: &Project,
    name: &Name,
    selection: &Selection,
    format: Format,
) -> Result<String> {
    let history = query::history(project, name, selection)?;
    let History { projects, entry, attempts } = &history;
    let action = |attempt: &Attempt| if attempt.reason.is_some() { "Blocked" } else { "Allowed" };
    if format == Format::Json {
        let attempt_json = |attempt: &Attempt| {
            json!({
                "time": attempt.time, "run": attempt.run, "request": attempt.request,
                "action": action(attempt), "reason": attempt.reason,
            })
        };
        let mut object = as_json(name, &history);
        object["attempts"] = attempts.iter().map(attempt_json).collect();
        return Ok(format!("{object}\n"));
    }
    let row = |attempt: &Attempt| {
        let reason =
            attempt.reason.as_ref().map(|reason| format!("  ({reason})")).unwrap_or_default();
        [
            local_time(attempt.time),
            attempt.run.clone(),
            action(attempt).into(),
            format!("{}{reason}", attempt.request),
        ]
    };
    let attempts = match attempts.is_empty() {
        true => "no attempts yet\n".into(),
        false => table(["TIME", "RUN", "OUTCOME", "REQUEST"], attempts.iter().map(row).collect()),
    };
    Ok(format!("{name}\n{}\n{attempts}", details(projects, entry)))
}

fn as_json(name: &Name, history @ History { projects, entry, .. }: &History) -> serde_json::Value {
    let UsageLimits { expires, max_uses, uses, rate, .. } = &entry.limits;
    let projects = match projects {
        Projects::All => json!("all"),
        Projects::Only(paths) => paths.iter().map(|path| path.to_string_lossy()).collect(),
    };
    let stored = json!(entry);
    json!({
        "name": name.as_str(), "state": state(entry).to_string(), "set": entry.set, "revoked": entry.revoked,
        "hosts": stored["hosts"], "plaintext": stored["plaintext"],
        "requests": stored["requests"], "in": stored["in"], "projects": projects,
        "expires": expires, "max_uses": max_uses, "uses": uses, "rate": rate.map(|rate| rate.to_string()),
        "account": entry.account, "last_used": history.last_used(),
    })
}

/// Lays out a table, and colours the cells that name a state or an outcome.
fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> String {
    let rows: Vec<_> =
        rows.into_iter().map(|row| row.map(|cell| common::text::escape(&cell))).collect();
    let width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).fold(headings[column].len(), usize::max)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |cells: [&str; N]| {
        let cells = cells.iter().zip(widths).map(|(&cell, width)| match cell {
            "Allowed" | "active" => format!("{GOOD}{cell:width$}{GOOD:#}"),
            "Blocked" | "revoked" | "expired" | "spent" => format!("{BAD}{cell:width$}{BAD:#}"),
            _ => format!("{cell:width$}"),
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    let body = rows.iter().map(|row| line(row.each_ref().map(String::as_str)) + "\n");
    format!("{DIM}{}{DIM:#}\n{}", line(headings), body.collect::<String>())
}

/// The lines that describe a secret's scope and limits.
pub fn details(projects: &Projects, entry: &Entry) -> String {
    let line =
        |(label, text): (&str, String)| format!("  {label:9} {}\n", common::text::escape(&text));
    let account = entry.account.clone().map(|account| ("account", account));
    describe::details(projects, entry).into_iter().chain(account).map(line).collect()
}
