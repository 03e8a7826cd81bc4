//! `sandbox lens`: finds the logs, and picks the view.

mod overview;
mod page;
mod runs;
mod timeline;
mod tree;
mod verify;

use std::io::{BufWriter, Write, stdout};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use common::state::State;
use common::text::plural;
use lens::otlp::Endpoint;
use lens::query::{self, Filter};
use policy::Project;
use runtime::export::SendError;

use crate::cli::lens::LensOptions;
use crate::output::{Format, say};

pub use page::page;

pub fn dispatch(options: &LensOptions) -> Result<u8> {
    let filter = Filter::new(&(&options.filters).into())?;
    let format = Format::from_json_flag(options.json);
    let has_view_flag = options.follow || options.summary || options.tree || options.otlp.is_some();
    match (options.run.as_deref(), options.run_to_verify.as_deref()) {
        (Some("verify"), run) => {
            let is_plain = !(has_view_flag || options.json) && filter.is_empty();
            ensure!(
                is_plain,
                "verify checks whole logs, and takes only RUN, --log, --all and --hash"
            );
            return verify::verify(run, options);
        }
        (_, Some(_)) => bail!("name one run, or take them all with --all"),
        _ if options.hash.is_some() => bail!("--hash belongs to: sandbox lens verify"),
        (Some("runs"), _) => {
            ensure!(
                !has_view_flag && options.log.is_none(),
                "that shows one run: sandbox lens RUN, with the same flags"
            );
            return styled(|out| runs::list(&State::locate()?, format, &filter, out));
        }
        (Some(_), _) => {
            ensure!(!options.all && options.log.is_none(), "give one of RUN, --log and --all")
        }
        _ => {}
    }
    let logs = match &options.log {
        Some(log) => vec![log.clone()],
        None if options.all => query::logs_of_all_runs(&State::locate()?, &filter)?,
        None => vec![lens::runs::find_log(&State::locate()?, options.run.as_deref())?],
    };
    if let Some(endpoint) = &options.otlp {
        ensure!(filter.is_empty(), "--otlp sends whole runs, and takes no filter");
        export(&logs, endpoint)
    } else if options.summary {
        styled(|out| overview::print(&logs, &filter, format, out))
    } else if options.tree {
        styled(|out| tree::print(&logs, &filter, out))
    } else {
        let mut out = BufWriter::with_capacity(64 << 10, stdout().lock());
        timeline::print(&logs, &filter, options, &mut out).map(|()| 0)
    }
}

/// Calls `print` with a standard output that drops colours, unless it is a terminal that wants
/// them.
fn styled(print: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<u8> {
    let mut out = BufWriter::new(anstream::stdout().lock());
    print(&mut out)?;
    Ok(out.flush().map(|()| 0)?)
}

fn export(logs: &[PathBuf], endpoint: &Endpoint) -> Result<u8> {
    let on_retry = |problem: &SendError, after: std::time::Duration| {
        say(format!("{problem}; trying again in {} s, as it asks", after.as_secs()))
    };
    let sent = runtime::export::send_logs(&Project::find()?, logs, endpoint, on_retry)?;
    say(format!("sent {} to {endpoint}", plural(sent, "event")));
    Ok(0)
}
