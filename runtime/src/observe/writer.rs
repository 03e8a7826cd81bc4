//! Judges each notification, logs its event, and keeps what the summary and the proxy will ask for.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use launcher::observe::{
    Exec, FileOp, Notification, ObserveOptions, ObservedPath, ObservedProcess, Operation,
};
use lens::{Action, Actor, Body, FileEvent, Journal, Process};
use workspace::review::Candidates;
use workspace::verdict::{Judge, Verdict};
use workspace::{View, fails_outside_too};

use super::delayed::DelayedEvents;
use super::findings::{BlockedPath, Findings, Verb};

/// For how many of the latest sockets the connecting process is remembered.
const MAX_MARKS: usize = 1 << 14;
/// How many blocked paths are kept for the summary.
const MAX_BLOCKED_PATHS: usize = 1000;

/// What is needed to turn notifications into events. The thread that holds its lock does the
/// writing.
pub struct Writer {
    journal: Arc<Journal>,
    options: ObserveOptions,
    max_queued_bytes: u64,
    pub judge: Judge,
    /// Each socket's `SO_MARK` and the process that connected it, newest first.
    pub marks: VecDeque<(u32, ObservedProcess)>,
    /// The process that has bound each port.
    pub servers: HashMap<u16, ObservedProcess>,
    /// The ports that were bound lately, and when.
    pub new_ports: BTreeMap<u16, Instant>,
    /// The changed files that may need a review.
    pub candidates: Candidates,
    pub findings: Findings,
    pub delayed: DelayedEvents,
}

impl Writer {
    pub fn new(
        journal: Arc<Journal>,
        view: &View,
        options: ObserveOptions,
        max_queued_bytes: u64,
    ) -> Self {
        let (marks, servers, new_ports, candidates, findings, delayed) = Default::default();
        let judge = Judge::new(view);
        Self {
            journal,
            options,
            max_queued_bytes,
            judge,
            marks,
            servers,
            new_ports,
            candidates,
            findings,
            delayed,
        }
    }

    /// `verdict` is the mediator's, if it has given one.
    pub fn handle(&mut self, notification: Notification, verdict: Option<Verdict>) {
        match notification {
            Notification::Unreadable => self.findings.unreadable += 1,
            Notification::Seen(process, Operation::Exec(exec)) => {
                self.log_due_events(Duration::ZERO);
                self.log_exec(&process, exec);
            }
            Notification::Seen(process, Operation::File { op, target, from }) => {
                let verdict = verdict.or_else(|| self.judge.file(op, &target, from.as_ref()));
                if let Some(verdict) = verdict {
                    self.queue_file_event(&process, op, &target, from.as_ref(), verdict);
                }
            }
            Notification::Seen(process, Operation::Marked(mark)) => {
                self.marks.push_front((mark, process));
                self.marks.truncate(MAX_MARKS);
            }
            Notification::Seen(process, Operation::Bound { port }) => {
                self.servers.insert(port, process);
                self.new_ports.insert(port, Instant::now());
            }
        }
    }

    /// Logs the file events that need not be held back any longer, and counts them for the
    /// summary.
    pub fn log_due_events(&mut self, retry_window: Duration) {
        let mut events = Vec::new();
        while let Some((event, verb, verdict)) =
            self.delayed.take(retry_window, self.max_queued_bytes)
        {
            self.tally(verb, event.path.as_ref(), &verdict);
            events.push(Body::File(event));
        }
        self.journal.record_all(events);
    }

    fn log_exec(&mut self, process: &ObservedProcess, exec: Exec) {
        self.findings.partly_shown.extend(self.judge.partly_shown(&exec.target));
        let verdict = self.judge.exec(&exec.target).filter(|_| self.options.processes);
        let Some(verdict) = verdict else { return };
        self.tally(Verb::Run, &exec.target.path, &verdict);
        let event = Process {
            action: verdict.action(),
            path: text(&exec.target.path),
            command: exec.arguments.iter().map(|word| word.to_string_lossy().into()).collect(),
            truncated: exec.truncated,
            cwd: text(&exec.directory),
            parent: exec.parent,
            reason: (verdict.action() == Action::Blocked).then(|| verdict.to_string()),
            needs: verdict.needs(),
            count: None,
            actor: Actor { process: Some(exec.started.name.clone()), ..actor(process) },
        };
        let _ =
            self.journal.record(Body::Process(event)).map(|seq| exec.started.event_seq.set(seq));
    }

    fn queue_file_event(
        &mut self,
        process: &ObservedProcess,
        op: FileOp,
        target: &ObservedPath,
        from: Option<&ObservedPath>,
        verdict: Verdict,
    ) {
        let (name, verb) = match op {
            FileOp::Read => ("read", Verb::Read),
            FileOp::Write => ("write", Verb::Write),
            FileOp::Create => ("create", Verb::Create),
            FileOp::Mkdir => ("mkdir", Verb::Create),
            FileOp::Link => ("link", Verb::Create),
            FileOp::Symlink => ("symlink", Verb::Create),
            FileOp::Rename => ("rename", Verb::Replace),
            FileOp::Remove => ("remove", Verb::Remove),
        };
        let is_allowed = verdict.action() == Action::Allowed;
        if is_allowed && op != FileOp::Read && verdict != Verdict::AllowedPrivately {
            let from =
                from.filter(|_| op != FileOp::Symlink).and_then(|from| self.judge.on_host(from));
            if let Some(host_path) = self.judge.on_host(target) {
                self.candidates.note(op, &host_path, from.as_deref());
            }
        }
        let why = Some(verdict.to_string());
        let (rule, reason) = if is_allowed { (why, None) } else { (None, why) };
        let event = FileEvent {
            action: verdict.action(),
            op: name.into(),
            path: text(&target.path),
            from: from.map(|from| text(&from.path)),
            rule,
            reason,
            needs: verdict.needs(),
            count: None,
            actor: actor(process),
        };
        self.delayed.add(event, verb, verdict);
    }

    /// Keeps the list of blocked paths for the summary up to date.
    fn tally(&mut self, verb: Verb, path: &Path, verdict: &Verdict) {
        // Python tries to write a cache beside each module that it loads, and works well without
        // one.
        let is_cache = || path.iter().any(|name| name == "__pycache__");
        let is_routine =
            || is_cache() || matches!(verb, Verb::Write | Verb::Create) && fails_outside_too(path);
        let blocked = &mut self.findings.blocked;
        if verdict.action() == Action::Blocked && blocked.len() < MAX_BLOCKED_PATHS && !is_routine()
        {
            let mut path = text(path);
            self.journal.redact(&mut path);
            blocked.entry(path).or_insert(BlockedPath {
                verb,
                reason: verdict.to_string(),
                needs: verdict.needs(),
            });
        } else if verdict.action() == Action::Allowed && verb == Verb::Create && !blocked.is_empty()
        {
            // A recursive mkdir tries the deepest directory first, and again once its parent is there.
            blocked.remove(&text(path));
        }
    }
}

pub fn actor(ObservedProcess { pid, program }: &ObservedProcess) -> Actor {
    Actor {
        pid: Some(*pid),
        process: Some(program.name.clone()),
        by: program.event_seq.get().copied(),
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}
