//! `sandbox lens --web`, which serves the runs to a browser, and `--html`, which writes a report.

use std::io::{IsTerminal, Write, stdout};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use common::state::State;
use common::text::{escape, escape_path};
use lens::runs::{self, KnownRun};
use web::LensServer;

use crate::cli::lens::LensOptions;
use crate::output::say;

pub fn page(options: &LensOptions) -> Result<u8> {
    let (state, wanted) = (State::locate()?, options.run.as_deref());
    ensure!(wanted.is_none() || options.log.is_none(), "give one of RUN and --log");
    let run = || {
        runs::from_log_file(
            &state,
            options.log.clone().map_or_else(|| runs::find_log(&state, wanted), Ok)?,
        )
    };
    if let Some(file) = &options.page.html {
        ensure!(wanted != Some("runs"), "--html shows one run: sandbox lens RUN --html FILE");
        let is_run = |file: &&Path| {
            runs::list(&state).is_ok_and(|runs| runs.iter().any(|run| file.as_os_str() == &*run.id))
        };
        if let Some(id) = file.as_deref().filter(is_run).map(escape_path) {
            bail!("{id} is a run, and --html takes a file: sandbox lens {id} --html report.html");
        }
        report(&run()?, file.as_deref())?;
    } else {
        let has_no_runs =
            wanted.is_none() && options.log.is_none() && runs::list(&state)?.is_empty();
        let first = (wanted != Some("runs") && !has_no_runs).then(run).transpose()?;
        serve(LensServer::listen(state, first, options.page.port, |message| say(message))?)?;
    }
    Ok(0)
}

fn report(run: &KnownRun, file: Option<&Path>) -> Result<()> {
    match file.filter(|file| !["-", "/dev/stdout"].map(Path::new).contains(file)) {
        Some(file) => {
            web::save_report(run, file)?;
            say(format!("wrote the report of run {} to {}", escape(&run.id), escape_path(file)));
        }
        None if stdout().is_terminal() => {
            bail!(
                "a report is for a browser, not a terminal; name a file: sandbox lens --html report.html"
            )
        }
        None => stdout().write_all(web::report_html(run)?.as_bytes())?,
    }
    Ok(())
}

fn serve(server: LensServer) -> Result<()> {
    writeln!(stdout(), "{}", server.link())?;
    let port = server.port();
    say(format!(
        "open that link, and keep it to yourself: it can read and undo what runs wrote, and change your policies\n\
         from another machine, first run: ssh -N -L {port}:127.0.0.1:{port} THIS-HOST\n\
         Ctrl-C stops"
    ));
    Ok(server.serve()?)
}
