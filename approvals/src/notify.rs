//! Tells the person that a question waits, and draws nothing on the agent's screen.

use std::env;
use std::fs::OpenOptions;
use std::io::Write;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use common::lock;
use nix::sys::signal::{SigSet, Signal};
use policy::host_command;

use crate::RunContext;

/// The least time between two.
const PAUSE: Duration = Duration::from_secs(3);
const TITLE: &str = "sandbox";

#[derive(Default)]
pub struct Notifier {
    last: Mutex<Option<Instant>>,
    /// Each thread has a clone. One waits as long as a terminal is stopped with Ctrl-S.
    threads: Arc<()>,
}

impl Notifier {
    /// `wish` follows "wants to".
    pub fn tell(&self, context: &Arc<RunContext>, wish: &str) {
        let mut last = lock(&self.last);
        if last.is_some_and(|last| last.elapsed() < PAUSE) || Arc::strong_count(&self.threads) > 8 {
            return;
        }
        *last = Some(Instant::now());
        // A terminal obeys some characters, and a desktop reads others as markup.
        let plain =
            |c: char| if c.is_ascii_alphanumeric() || " .,:-_*/[]".contains(c) { c } else { '?' };
        let wish: String = wish.chars().take(300).map(plain).collect();
        let text = format!("An agent wants to {wish}. To answer: sandbox approve");
        for tell in [on_the_terminal, on_the_desktop] {
            let (context, text, counted) = (context.clone(), text.clone(), self.threads.clone());
            let _ = std::thread::Builder::new().spawn(move || (tell(&context, &text), counted));
        }
    }
}

fn on_the_terminal(_: &RunContext, text: &str) -> Option<()> {
    // The command may have the foreground.
    SigSet::from(Signal::SIGTTOU).thread_block().ok()?;
    let kind = env::var("TERM").unwrap_or_default();
    let is_one_of = |kinds: &[&str]| kinds.iter().any(|own| kind.starts_with(own));
    let sequence = if is_one_of(&["dumb", "linux", "vt"]) {
        // These would print it.
        String::new()
    } else if is_one_of(&["foot", "rxvt"]) || env::var_os("VTE_VERSION").is_some() {
        format!("\x1b]777;notify;{TITLE};{text}\x07")
    } else {
        format!("\x1b]9;{text}\x07")
    };
    let mut terminal = OpenOptions::new().write(true).open("/dev/tty").ok()?;
    terminal.write_all(format!("{sequence}\x07").as_bytes()).ok()
}

fn on_the_desktop(RunContext { project, writable, .. }: &RunContext, text: &str) -> Option<()> {
    ["DBUS_SESSION_BUS_ADDRESS", "WAYLAND_DISPLAY", "DISPLAY"].iter().find_map(env::var_os)?;
    let mut command = host_command::command(project, writable, "notify-send".as_ref(), &[]).ok()?;
    launcher::detach(&mut command);
    command.args(["--app-name", TITLE, "--", TITLE, text]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().ok().map(drop)
}
