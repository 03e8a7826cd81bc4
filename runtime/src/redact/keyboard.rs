//! Passes what the user types on to the command's own terminal.
//!
//! To *take* the user's terminal is to make it raw, so that the command's does all the editing and
//! signalling. A run that shares it with the rest of a pipeline takes it only once it is needed.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::termios::{
    LocalFlags, SetArg, SpecialCharacterIndices, Termios, cfmakeraw, tcgetattr, tcsetattr,
};
use nix::unistd::{getpgrp, tcgetpgrp};

use super::pump::{Screen, is_passing, is_ready};

/// No signal tells a running job that it has come to the foreground, or that modes have changed.
const TICK: Duration = Duration::from_millis(50);

pub struct Keyboard {
    real: File,
    screen: Arc<Screen>,
    /// Whether the command's input and output are both the terminal.
    is_whole: bool,
    /// Whether others write to the terminal what the command has printed.
    feeds_pipe: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The modes to give back, while it is taken.
    taken_from: Option<Termios>,
    is_wanted: bool,
    is_suspended: bool,
    saw_ctrl_c: bool,
}

impl Keyboard {
    pub fn new(real: File, screen: Arc<Screen>, is_input: bool, is_output: bool) -> Self {
        let is_whole = is_input && is_output;
        let state = Mutex::new(State { is_wanted: is_whole, ..State::default() });
        Self { real, screen, is_whole, feeds_pipe: !is_output, state }
    }

    /// The modes for the command to start with, unless they are a shell's or a pager's for now.
    pub fn modes(&self) -> Option<Termios> {
        tcgetattr(&self.real)
            .ok()
            .filter(|modes| self.is_in_front() && (self.is_whole || has_lines(modes)))
    }

    /// Until the user's terminal is gone. `first` are the modes that the command started with.
    pub fn serve(&self, master: &File, first: &Termios) {
        loop {
            let is_taken = self.state().taken_from.is_some();
            let has_input = is_ready(&self.real, if is_taken { 10 * TICK } else { Duration::ZERO });
            if !is_taken || !self.is_in_front() {
                std::thread::sleep(TICK);
            }
            let Ok(modes) = tcgetattr(&self.real) else { return };
            let mut state = self.state();
            if state.is_suspended || !self.is_in_front() {
                continue;
            } else if state.taken_from.is_none() {
                // A line that nobody else has read is for the command.
                state.is_wanted |=
                    has_input && has_lines(&modes) && is_ready(&self.real, Duration::ZERO)
                        || tcgetattr(master).is_ok_and(|own| own.local_flags != first.local_flags);
                self.take(&mut state, master);
            } else if is_ready(&self.real, Duration::ZERO) {
                drop(state);
                self.pass_on(master);
            }
        }
    }

    /// At the start, and whenever the run is continued.
    pub fn resume(&self, master: &File) {
        let mut state = self.state();
        state.is_suspended = false;
        match self.is_in_front() {
            true => self.take(&mut state, master),
            false => state.taken_from = None,
        }
    }

    /// Gives the modes back, and tells whether the terminal was taken.
    pub fn suspend(&self) -> bool {
        let mut state = self.state();
        state.is_suspended = true;
        let modes = state.taken_from.take().filter(|_| self.is_in_front());
        modes.is_some_and(|modes| tcsetattr(&self.real, SetArg::TCSANOW, &modes).is_ok())
    }

    pub fn saw_ctrl_c(&self) -> bool {
        self.state().saw_ctrl_c
    }

    /// The command has died of a Ctrl-C, which a script around us has not heard of. Any earlier,
    /// it might have been for a job of a shell inside.
    pub fn interrupt_job(&self) {
        if self.saw_ctrl_c() && !self.feeds_pipe {
            let _ = killpg(getpgrp(), Signal::SIGINT);
        }
    }

    fn take(&self, state: &mut State, mut master: &File) {
        let modes = state.taken_from.clone().or_else(|| tcgetattr(&self.real).ok());
        let Some(modes) = modes.filter(|_| state.is_wanted) else { return };
        let _ = launcher::copy_window_size(&self.real, master);
        // An end of input that was typed ahead would turn into a NUL. Nobody may be reading yet, so
        // no more is passed on than a terminal has room for.
        let (mut lines, mut length) = ([0; 4096], 0);
        while length < lines.len() && has_lines(&modes) && is_ready(&self.real, Duration::ZERO) {
            lines[length] = modes.control_chars[SpecialCharacterIndices::VEOF as usize];
            let Ok(count) = (&self.real).read(&mut lines[length..]) else { break };
            length += count.max(1);
        }
        let _ = master.write_all(&lines[..length]);
        let mut raw = modes.clone();
        cfmakeraw(&mut raw);
        raw.control_flags = modes.control_flags;
        if self.feeds_pipe {
            raw.output_flags = modes.output_flags;
        }
        state.taken_from = tcsetattr(&self.real, SetArg::TCSANOW, &raw).ok().map(|()| modes);
    }

    fn pass_on(&self, mut master: &File) {
        let mut keys = [0; 4096];
        let keys = match (&self.real).read(&mut keys) {
            Ok(length) => &keys[..length],
            Err(error) if is_passing(&error) => return,
            Err(_) => return std::thread::sleep(TICK),
        };
        let is_ctrl_c = tcgetattr(master).is_ok_and(|own| {
            own.local_flags.contains(LocalFlags::ISIG)
                && keys.contains(&own.control_chars[SpecialCharacterIndices::VINTR as usize])
        });
        self.state().saw_ctrl_c = is_ctrl_c;
        // The pipe's reader must hear of it before it sees the end.
        if is_ctrl_c && self.feeds_pipe {
            let _ = killpg(getpgrp(), Signal::SIGINT);
        }
        if let Ok(mut typed) = self.screen.typed.lock() {
            *typed = Some(Instant::now());
        }
        let _ = master.write_all(keys);
    }

    /// A terminal that is not our controlling one has no background.
    fn is_in_front(&self) -> bool {
        tcgetpgrp(&self.real)
            .map_or_else(|errno| errno == Errno::ENOTTY, |group| group == getpgrp())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        common::lock(&self.state)
    }
}

fn has_lines(modes: &Termios) -> bool {
    modes.local_flags.contains(LocalFlags::ICANON)
}
