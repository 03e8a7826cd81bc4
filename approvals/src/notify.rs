//! Notifies the user that a question waits, without drawing on the agent's screen.

use std::env;
use std::fs::OpenOptions;
use std::io::Write;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use common::lock;
use nix::sys::signal::{SigSet, Signal};
use policy::host_command;

use crate::context::RunContext;

/// A notification that comes sooner than this after the previous one is dropped.
const MIN_INTERVAL: Duration = Duration::from_secs(3);
/// Notifications are dropped while this many threads are still busy with earlier ones.
const MAX_THREADS: usize = 8;
const MAX_SUBJECT_LEN: usize = 300;
const TITLE: &str = "sandbox";

/// Sends notifications to the terminal and the desktop, at a limited rate.
#[derive(Default)]
pub(crate) struct Notifier {
    last_sent: Mutex<Option<Instant>>,
    /// Counts the busy threads, as each holds a clone. A thread can block for long, for example while
    /// the terminal is stopped with Ctrl-S.
    thread_counter: Arc<()>,
}

impl Notifier {
    /// Sends "An agent wants to `subject`" in the background. Failures are ignored.
    pub fn notify(&self, context: &Arc<RunContext>, subject: &str) {
        let mut last_sent = lock(&self.last_sent);
        let busy_threads = Arc::strong_count(&self.thread_counter) - 1;
        if last_sent.is_some_and(|time| time.elapsed() < MIN_INTERVAL)
            || busy_threads >= MAX_THREADS
        {
            return;
        }
        *last_sent = Some(Instant::now());
        // A terminal obeys control characters, and a desktop reads other characters as markup.
        let sanitise =
            |c: char| if c.is_ascii_alphanumeric() || " .,:-_*/[]".contains(c) { c } else { '?' };
        let subject: String = subject.chars().take(MAX_SUBJECT_LEN).map(sanitise).collect();
        let text = format!("An agent wants to {subject}. To answer: sandbox approve");
        for send in [notify_terminal, notify_desktop] {
            let (context, text) = (context.clone(), text.clone());
            let counter = self.thread_counter.clone();
            let _ = std::thread::Builder::new().spawn(move || {
                send(&context, &text);
                drop(counter);
            });
        }
    }
}

/// Rings the terminal's bell, after the OSC notification sequence that this terminal understands.
fn notify_terminal(_: &RunContext, text: &str) -> Option<()> {
    // The command may be the terminal's foreground job. A write could then stop us with SIGTTOU.
    SigSet::from(Signal::SIGTTOU).thread_block().ok()?;
    let term = env::var("TERM").unwrap_or_default();
    let is_one_of = |prefixes: &[&str]| prefixes.iter().any(|prefix| term.starts_with(prefix));
    let sequence = if is_one_of(&["dumb", "linux", "vt"]) {
        // These terminals would print the sequence as text.
        String::new()
    } else if is_one_of(&["foot", "rxvt"]) || env::var_os("VTE_VERSION").is_some() {
        format!("\x1b]777;notify;{TITLE};{text}\x07")
    } else {
        format!("\x1b]9;{text}\x07")
    };
    let mut terminal = OpenOptions::new().write(true).open("/dev/tty").ok()?;
    terminal.write_all(format!("{sequence}\x07").as_bytes()).ok()
}

/// Runs `notify-send`, if there is a desktop.
fn notify_desktop(RunContext { project, writable, .. }: &RunContext, text: &str) -> Option<()> {
    ["DBUS_SESSION_BUS_ADDRESS", "WAYLAND_DISPLAY", "DISPLAY"].iter().find_map(env::var_os)?;
    let mut command = host_command::command(project, writable, "notify-send".as_ref(), &[]).ok()?;
    launcher::detach(&mut command);
    command.args(["--app-name", TITLE, "--", TITLE, text]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().ok().map(drop)
}
