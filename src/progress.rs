//! Shows long work on standard error: as a line that updates itself on a terminal, and else as one message.

use std::io::{IsTerminal, stderr};
use std::sync::Mutex;

use common::text::plural;
use indicatif::{ProgressBar, ProgressStyle};
use lens::table::size;
use workspace::checkpoints::{Task, Work};

use crate::output::say;

static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// `None` ends the display.
pub fn show(work: Option<Work>) {
    let mut shown = common::lock(&SHOWN);
    let Some(Work { task, files, bytes, total_bytes }) = work else {
        return shown.take().iter().for_each(ProgressBar::finish_and_clear);
    };
    let doing = match task {
        Task::Saving => "making a checkpoint",
        Task::Copying => "making the copy",
        Task::Restoring => "writing files",
    };
    let bar = shown.get_or_insert_with(|| {
        if !stderr().is_terminal() {
            say(format!("{doing} ..."));
        }
        let style = ProgressStyle::with_template("sandbox: {wide_msg}");
        ProgressBar::no_length()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
    });
    let total =
        total_bytes.map(|total| format!(" of {}", size(total.max(bytes)))).unwrap_or_default();
    bar.set_message(format!("{doing}: {}, {}{total}", plural(files, "file"), size(bytes)));
}
