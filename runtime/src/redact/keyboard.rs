//! Passes what the user types on to the command's pseudo-terminal.
//!
//! To *take* the user's terminal is to put it in raw mode, so that the command's terminal does all
//! the line editing and sends the signals. A run that shares the terminal with the rest of a
//! pipeline takes it only once the command needs keys.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::termios::{
    LocalFlags, SetArg, SpecialCharacterIndices, Termios, cfmakeraw, tcgetattr, tcsetattr,
};
use nix::unistd::{getpgrp, tcgetpgrp};

use super::pump::{ScreenState, is_readable, is_transient};
use crate::paste;

/// How often the terminals are checked. No signal tells a running job that it has come to the
/// foreground, or that a terminal's modes have changed.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long the start of a paste is held back for its end.
const PASTE_TIMEOUT: Duration = Duration::from_secs(1);

/// Which of the command's standard streams are its terminal.
#[derive(Clone, Copy)]
pub struct TerminalStreams {
    pub input: bool,
    pub output: bool,
}

/// Reads the user's terminal, and manages its modes.
pub struct Keyboard {
    /// The user's terminal.
    terminal: File,
    screen: Arc<ScreenState>,
    /// Whether the command's input and output are both the terminal.
    is_interactive: bool,
    /// Whether the command's output goes to a pipe or a file. A later program in the pipeline may
    /// then write to the user's terminal.
    feeds_pipe: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The modes to restore. Set while the terminal is taken.
    saved_modes: Option<Termios>,
    /// Whether the command needs keys, so that the terminal should be taken.
    is_wanted: bool,
    is_suspended: bool,
    saw_ctrl_c: bool,
}

impl Keyboard {
    pub fn new(terminal: File, screen: Arc<ScreenState>, streams: TerminalStreams) -> Self {
        let is_interactive = streams.input && streams.output;
        let state = Mutex::new(State { is_wanted: is_interactive, ..State::default() });
        Self { terminal, screen, is_interactive, feeds_pipe: !streams.output, state }
    }

    /// The modes for the command's terminal to start with. `None` if the user's terminal may be in
    /// the temporary modes of a shell or a pager.
    pub fn modes(&self) -> Option<Termios> {
        tcgetattr(&self.terminal)
            .ok()
            .filter(|modes| self.is_foreground() && (self.is_interactive || is_line_mode(modes)))
    }

    /// Forwards keys to `master` until the user's terminal is gone. `initial_modes` are the modes
    /// that the command's terminal started with.
    pub fn serve(&self, master: &File, initial_modes: &Termios) {
        loop {
            let is_taken = self.state().saved_modes.is_some();
            let has_input = is_readable(
                &self.terminal,
                if is_taken { 10 * POLL_INTERVAL } else { Duration::ZERO },
            );
            if !is_taken || !self.is_foreground() {
                std::thread::sleep(POLL_INTERVAL);
            }
            let Ok(modes) = tcgetattr(&self.terminal) else { return };
            let mut state = self.state();
            if state.is_suspended || !self.is_foreground() {
                continue;
            } else if state.saved_modes.is_none() {
                // The command needs keys if no other program has read a typed line during the
                // sleep above, or if the command has changed its terminal's modes.
                let has_unread_line = has_input
                    && is_line_mode(&modes)
                    && is_readable(&self.terminal, Duration::ZERO);
                state.is_wanted |= has_unread_line
                    || tcgetattr(master)
                        .is_ok_and(|current| current.local_flags != initial_modes.local_flags);
                self.take(&mut state, master);
            } else if is_readable(&self.terminal, Duration::ZERO) {
                drop(state);
                self.forward_keys(master);
            }
        }
    }

    /// Takes the terminal if the command needs it. Call it at the start, and whenever the run is
    /// continued.
    pub fn resume(&self, master: &File) {
        let mut state = self.state();
        state.is_suspended = false;
        match self.is_foreground() {
            true => self.take(&mut state, master),
            false => state.saved_modes = None,
        }
    }

    /// Restores the terminal's modes, and stops forwarding keys. Returns whether the terminal was
    /// taken.
    pub fn suspend(&self) -> bool {
        let mut state = self.state();
        state.is_suspended = true;
        let modes = state.saved_modes.take().filter(|_| self.is_foreground());
        modes.is_some_and(|modes| tcsetattr(&self.terminal, SetArg::TCSANOW, &modes).is_ok())
    }

    /// Whether the last keys that were forwarded included Ctrl-C.
    pub fn saw_ctrl_c(&self) -> bool {
        self.state().saw_ctrl_c
    }

    /// Sends SIGINT to the supervisor's job, after Ctrl-C has killed the command. In raw mode the
    /// terminal sent no signal, so a script around the run would otherwise go on.
    ///
    /// The signal cannot be sent at the key press, which may be meant for a job of a shell inside.
    pub fn interrupt_job(&self) {
        if self.saw_ctrl_c() && !self.feeds_pipe {
            let _ = killpg(getpgrp(), Signal::SIGINT);
        }
    }

    /// Puts the user's terminal in raw mode, if the command needs keys.
    fn take(&self, state: &mut State, mut master: &File) {
        let modes = state.saved_modes.clone().or_else(|| tcgetattr(&self.terminal).ok());
        let Some(modes) = modes.filter(|_| state.is_wanted) else { return };
        let _ = launcher::copy_window_size(&self.terminal, master);
        // First forward the lines that were typed ahead, because raw mode would turn a Ctrl-D among
        // them into a NUL. In line mode a Ctrl-D reads as 0 bytes, which leaves the EOF character
        // in the buffer. The command may not be reading yet, so forward no more than its terminal
        // can hold.
        let (mut lines, mut length) = ([0; 4096], 0);
        while length < lines.len()
            && is_line_mode(&modes)
            && is_readable(&self.terminal, Duration::ZERO)
        {
            lines[length] = modes.control_chars[SpecialCharacterIndices::VEOF as usize];
            let Ok(count) = (&self.terminal).read(&mut lines[length..]) else { break };
            length += count.max(1);
        }
        let _ = master.write_all(&lines[..length]);
        let mut raw = modes.clone();
        cfmakeraw(&mut raw);
        raw.control_flags = modes.control_flags;
        if self.feeds_pipe {
            raw.output_flags = modes.output_flags;
        }
        state.saved_modes = tcsetattr(&self.terminal, SetArg::TCSANOW, &raw).ok().map(|()| modes);
    }

    fn forward_keys(&self, mut master: &File) {
        // The wait for the rest of a paste must not count as the silence that ends a terminal's reply.
        let (mut keys, arrival) = ([0; 4096], Instant::now());
        let keys = match self.read_keys(&mut keys, arrival + PASTE_TIMEOUT) {
            Ok(length) => &keys[..length],
            Err(error) if is_transient(&error) => return,
            Err(_) => return std::thread::sleep(POLL_INTERVAL),
        };
        let is_ctrl_c = tcgetattr(master).is_ok_and(|modes| {
            modes.local_flags.contains(LocalFlags::ISIG)
                && keys.contains(&modes.control_chars[SpecialCharacterIndices::VINTR as usize])
        });
        self.state().saw_ctrl_c = is_ctrl_c;
        // The pipe's reader must get SIGINT before it sees the end of its input.
        if is_ctrl_c && self.feeds_pipe {
            let _ = killpg(getpgrp(), Signal::SIGINT);
        }
        if let Ok(mut last_key) = self.screen.last_key.lock() {
            *last_key = Some(Instant::now());
        }
        let _ = match self.screen.paste.get() {
            Some(paste) => paste.forward(keys, arrival, master),
            None => master.write_all(keys),
        };
    }

    /// A dropped file's path may come in pieces, as over ssh, and is recognised only as a whole.
    fn read_keys(&self, keys: &mut [u8], deadline: Instant) -> io::Result<usize> {
        let mut length = (&self.terminal).read(keys)?;
        while self.screen.paste.get().is_some()
            && length < keys.len()
            && paste::ends_within_paste(&keys[..length])
            && is_readable(&self.terminal, deadline.saturating_duration_since(Instant::now()))
            && let Ok(more @ 1..) = (&self.terminal).read(&mut keys[length..])
        {
            length += more;
        }
        Ok(length)
    }

    /// Whether the supervisor may read the terminal. Only a controlling terminal has a background,
    /// so for any other this is true.
    fn is_foreground(&self) -> bool {
        tcgetpgrp(&self.terminal)
            .map_or_else(|errno| errno == Errno::ENOTTY, |group| group == getpgrp())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        common::lock(&self.state)
    }
}

fn is_line_mode(modes: &Termios) -> bool {
    modes.local_flags.contains(LocalFlags::ICANON)
}
