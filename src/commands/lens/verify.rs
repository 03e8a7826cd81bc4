//! `sandbox lens verify`: checks that logs have not changed since they were written.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use common::state::State;
use common::text::{escape, escape_path, plural};
use lens::query::verify::{Proof, Records, Selection, Verdict};
use lens::table::{BAD, GOOD};

use crate::cli::lens::LensOptions;

/// Prints a line for each log, and exits with 1 if any is in doubt.
pub fn verify(run: Option<&str>, options: &LensOptions) -> Result<u8> {
    let selection = match (run, &options.log, options.all) {
        (run, None, false) => Selection::Run(run),
        (None, Some(log), false) => Selection::File(log),
        (None, None, true) => Selection::All,
        _ => bail!("give one of RUN, --log and --all"),
    };
    let is_hash =
        |hash: &String| hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(
        options.hash.iter().all(is_hash),
        "--hash takes the 64 digits that `sandbox trail --runs` prints"
    );
    let records = Records::read(State::locate()?)?;
    let logs = records.logs(selection)?;
    ensure!(!logs.is_empty(), "there are no runs to verify");
    let (mut out, mut status) = (anstream::stdout().lock(), 0);
    for (id, log) in logs {
        let (style, word, why) =
            match records.examine(id.as_deref(), &log, options.hash.as_deref())? {
                Verdict::Intact(proof) => (GOOD, "Intact", describe(proof, id.as_deref())),
                Verdict::InDoubt(doubt) => {
                    status = 1;
                    (BAD, "In doubt", doubt.to_string())
                }
            };
        let name = id.unwrap_or_else(|| escape_path(&log));
        writeln!(out, "{style}{word}{style:#}  {}", escape(&format!("{name}: {why}")))?;
    }
    Ok(status)
}

/// Says why a log is intact. It names the log's run, unless the caller already knows the ID.
fn describe(Proof { run, events, source, lost }: Proof, known_id: Option<&str>) -> String {
    let run =
        run.filter(|_| known_id.is_none()).map(|run| format!("run {run}, ")).unwrap_or_default();
    let events = plural(events, "event");
    let lost =
        lost.map(|lost| format!("; the run itself failed to log {lost}")).unwrap_or_default();
    match source {
        Some(source) => format!("{run}{events}, and the last hash is that of {source}{lost}"),
        None => format!("{run}{events} so far; the run is still going"),
    }
}
