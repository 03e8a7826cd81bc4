//! Sends long output through the user's pager, if standard output is a terminal.

use std::env;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::process::{Child, Command, Stdio};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Result, ensure};
use nix::sys::signal::{SigSet, Signal};

/// Lets `print` write to the pager or to standard output. It is told whether to use colours.
pub fn page(print: impl FnOnce(&mut dyn Write, bool) -> Result<()>) -> Result<()> {
    let has_colours = AutoStream::choice(&io::stdout()) != ColorChoice::Never;
    let print_to = |out: &mut dyn Write| {
        let mut out = BufWriter::new(out);
        print(&mut out, has_colours).and_then(|()| Ok(out.flush()?))
    };
    let Some(mut pager) = io::stdout().is_terminal().then(start).flatten() else {
        return print_to(&mut io::stdout().lock());
    };
    // Ctrl-C is for the pager, which must not be left alone with the terminal.
    SigSet::from(Signal::SIGINT).thread_block()?;
    let printed = pager.stdin.take().map_or(Ok(()), |mut input| print_to(&mut input));
    // The shell gives these for a program that it cannot run.
    ensure!(
        !matches!(pager.wait()?.code(), Some(126 | 127)),
        "cannot run your pager: correct or unset PAGER"
    );
    let has_quit = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
    };
    printed.or_else(|error| if has_quit(&error) { Ok(()) } else { Err(error) })
}

fn start() -> Option<Child> {
    let mut command = match env::var_os("PAGER") {
        Some(line) if line.is_empty() => return None,
        Some(line) => {
            let mut shell = Command::new("/bin/sh");
            shell.arg("-c").arg(line);
            shell
        }
        None => Command::new("less"),
    };
    // As for git: quit if all fits on the screen, pass colours on, and leave the screen as it is.
    let options = env::var("LESS").map_or("FRX".into(), |own| own + " -R");
    command.env("LESS", options);
    command.stdin(Stdio::piped()).spawn().ok()
}
