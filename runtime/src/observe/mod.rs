//! Makes events of what the observer sees.
//!
//! One thread lets each call go on as soon as it has been read. Another judges, redacts and writes,
//! so that the command does not wait for that.

mod delayed;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use common::lock;
use launcher::Sandbox;
use launcher::observe::{
    Exec, Notification, ObserveOptions, ObservedPath, ObservedProcess, Observer, Op, Operation,
};
use launcher::stage::Networked;
use lens::{Action, Actor, Body, FileEvent, FillLevel, Journal, Need, Process, Review};
use policy::Policy;
use proxy::CallerLookup;
use workspace::review::Candidates;
use workspace::verdict::{Judge, Verdict, fails_outside_too};
use workspace::{Masks, View};

use crate::request::RunRequest;
use delayed::Delayed;

/// How long sightings gather before they are written.
const BATCH: Duration = Duration::from_millis(8);
/// With about this much unwritten, in bytes, the command waits.
const MOST_WAITING: u64 = 128 << 10;
/// How long a command has to make a missing directory, before its first try counts as blocked.
const RETRY_WINDOW: Duration = Duration::from_millis(500);
const MARKS_KEPT: usize = 1 << 14;
const MOST_TALLIED: usize = 1000;

pub struct Recorder {
    journal: Arc<Journal>,
    watch: ObserveOptions,
    /// What may be waiting must fit into what a full log keeps free.
    most_waiting: u64,
    queue: Mutex<Queue>,
    notes: Mutex<Notes>,
    scribe: OnceLock<Thread>,
    failure: OnceLock<String>,
}

#[derive(Default)]
struct Queue {
    items: Vec<Item>,
    bytes: u64,
}

enum Item {
    Seen(Notification),
    Covered(Masks),
}

struct Notes {
    judge: Judge,
    marks: VecDeque<(u32, ObservedProcess)>,
    servers: HashMap<u16, ObservedProcess>,
    candidates: Candidates,
    findings: Findings,
    delayed: Delayed,
}

/// For the summary at the end of a run.
#[derive(Default)]
pub struct Findings {
    pub review: Vec<Review>,
    /// Whether there were too many files to keep track of.
    pub review_is_partial: bool,
    /// By path: what was tried first, why it was blocked, and the grant that would allow it.
    pub blocked: BTreeMap<String, (&'static str, String, Option<Need>)>,
    pub unreadable: u64,
}

/// What the policy wants watched, or nothing where that cannot be.
pub fn watch(
    sandbox: &Sandbox<Networked>,
    policy: &Policy,
    request: &RunRequest<'_>,
) -> Result<ObserveOptions> {
    match policy.lens.watch().is_on().then(|| sandbox.can_be_watched()) {
        Some(Err(error)) => do_without(policy, &error, request).map(|()| ObserveOptions::default()),
        _ => Ok(policy.lens.watch()),
    }
}

/// Watching confines nothing, so a run goes on without it, unless its policy asks for it.
pub fn do_without(
    policy: &Policy,
    error: &launcher::Error,
    request: &RunRequest<'_>,
) -> Result<()> {
    let remedy = "set files = \"off\" and processes = false under [lens]";
    if policy.lens.insists_on_watching() {
        bail!("{error}\nto run with only network calls in the log, {remedy}");
    }
    request.warn([format!(
        "{error}\nonly network calls are logged; to hear no more of this, {remedy}"
    )]);
    Ok(())
}

impl Recorder {
    pub fn new(
        journal: Arc<Journal>,
        view: &View,
        watch: ObserveOptions,
        max_size: u64,
    ) -> Arc<Self> {
        let (marks, servers, candidates, findings, delayed) = Default::default();
        let notes =
            Notes { judge: Judge::new(view), marks, servers, candidates, findings, delayed }.into();
        let most_waiting = MOST_WAITING.min(max_size / 256);
        Arc::new(Self {
            journal,
            watch,
            most_waiting,
            queue: Mutex::default(),
            notes,
            scribe: OnceLock::new(),
            failure: OnceLock::new(),
        })
    }

    /// Takes note of paths that are about to be covered. It must not wait for the log.
    pub fn cover(&self, found: &Masks) {
        lock(&self.queue).items.extend(self.watch.is_on().then(|| Item::Covered(found.clone())));
    }

    /// The threads end with the process.
    pub fn start(self: &Arc<Self>, observer: Observer) -> Result<()> {
        let recorder = self.clone();
        let scribe = thread::Builder::new().spawn(move || {
            loop {
                thread::park();
                thread::sleep(BATCH);
                drop(recorder.catch_up());
            }
        });
        let (recorder, scribe) = (self.clone(), scribe.context("cannot start the observer")?);
        self.scribe.get_or_init(|| scribe.thread().clone());
        let listen = move || {
            if let Err(error) = recorder.listen(observer, scribe.thread()) {
                let _ = recorder.failure.set(error.to_string());
            }
        };
        thread::Builder::new().spawn(listen).map(drop).context("cannot start the observer")
    }

    /// For the supervisor's tick.
    pub fn check(&self) -> Result<()> {
        // It must not wait for the log.
        if self.notes.try_lock().is_ok_and(|notes| !notes.delayed.is_empty()) {
            self.scribe.get().inspect(|scribe| scribe.unpark());
        }
        self.failure.get().map_or(Ok(()), |error| bail!("the observer has failed: {error}"))
    }

    /// For when no process is left.
    pub fn finish(&self) -> Findings {
        let notes = &mut *self.catch_up();
        self.journal.record_all(self.confirm(notes, Duration::ZERO));
        let (mut review, review_is_partial) = std::mem::take(&mut notes.candidates).confirmed();
        review.iter_mut().for_each(|file| self.journal.redact(&mut file.path));
        Findings { review, review_is_partial, ..std::mem::take(&mut notes.findings) }
    }

    fn listen(&self, mut observer: Observer, scribe: &Thread) -> std::io::Result<()> {
        while let Some(call) = observer.next_call()? {
            // The supervisor is about to end the run. What never goes on needs no event.
            while self.journal.fill() == FillLevel::Critical {
                thread::park();
            }
            // Held meanwhile, so that whoever learns of the call's effect finds it in the queue.
            let mut queue = lock(&self.queue);
            let Some(sighting) = call.proceed() else { continue };
            let is_first = queue.bytes == 0;
            queue.bytes += size(&sighting) as u64;
            queue.items.push(Item::Seen(sighting));
            let is_long = queue.bytes >= self.most_waiting;
            drop(queue);
            if is_long || self.journal.fill() > FillLevel::Normal {
                drop(self.catch_up());
            } else if is_first {
                scribe.unpark();
            }
        }
        Ok(())
    }

    fn catch_up(&self) -> MutexGuard<'_, Notes> {
        let mut notes = lock(&self.notes);
        let Queue { items, .. } = std::mem::take(&mut *lock(&self.queue));
        for item in items {
            let sighting = match item {
                Item::Seen(sighting) => sighting,
                Item::Covered(found) => {
                    notes.judge.cover(&found);
                    continue;
                }
            };
            match sighting {
                Notification::Unreadable => notes.findings.unreadable += 1,
                Notification::Seen(doer, Operation::Exec(exec)) => {
                    self.journal.record_all(self.confirm(&mut notes, Duration::ZERO));
                    self.exec(&mut notes, &doer, exec);
                }
                Notification::Seen(doer, Operation::File { op, place, from }) => {
                    self.file(&mut notes, &doer, op, &place, from.as_ref());
                }
                Notification::Seen(doer, Operation::Marked(mark)) => {
                    notes.marks.push_front((mark, doer));
                    notes.marks.truncate(MARKS_KEPT);
                }
                Notification::Seen(doer, Operation::Bound { port }) => {
                    drop(notes.servers.insert(port, doer))
                }
            }
        }
        self.journal.record_all(self.confirm(&mut notes, RETRY_WINDOW));
        notes
    }

    /// Takes the file events that need wait no longer, and counts them for the summary.
    fn confirm(&self, notes: &mut Notes, patience: Duration) -> Vec<Body> {
        let mut events = Vec::new();
        while let Some((event, verb, verdict)) = notes.delayed.take(patience, self.most_waiting) {
            self.tally(notes, verb, event.path.as_ref(), &verdict);
            events.push(Body::File(event));
        }
        events
    }

    fn exec(&self, notes: &mut Notes, doer: &ObservedProcess, exec: Exec) {
        let verdict = notes.judge.exec(&exec.place).filter(|_| self.watch.processes);
        let Some(verdict) = verdict else { return };
        self.tally(notes, "run", &exec.place.path, &verdict);
        let event = Process {
            action: verdict.action,
            path: text(&exec.place.path),
            command: exec.arguments.iter().map(|word| word.to_string_lossy().into()).collect(),
            truncated: exec.truncated,
            cwd: text(&exec.directory),
            parent: exec.parent,
            reason: (verdict.action == Action::Blocked).then_some(verdict.why),
            needs: verdict.needs,
            count: None,
            actor: Actor { process: Some(exec.started.name.clone()), ..actor(doer) },
        };
        let _ = self.journal.record(Body::Process(event)).map(|seq| exec.started.record.set(seq));
    }

    fn file(
        &self,
        notes: &mut Notes,
        doer: &ObservedProcess,
        op: Op,
        place: &ObservedPath,
        from: Option<&ObservedPath>,
    ) -> Option<()> {
        let verdict = notes.judge.file(op, place, from)?;
        let (name, verb) = match op {
            Op::Read => ("read", "read"),
            Op::Write => ("write", "write"),
            Op::Create => ("create", "create"),
            Op::Mkdir => ("mkdir", "create"),
            Op::Link => ("link", "create"),
            Op::Symlink => ("symlink", "create"),
            Op::Rename => ("rename", "replace"),
            Op::Remove => ("remove", "remove"),
        };
        let is_allowed = verdict.action == Action::Allowed;
        if is_allowed && op != Op::Read {
            let from = from.filter(|_| op != Op::Symlink).and_then(|own| notes.judge.on_host(own));
            let host_path = notes.judge.on_host(place);
            host_path.inspect(|path| notes.candidates.note(op, path, from.as_deref()));
        }
        let why = Some(verdict.why.clone());
        let (rule, reason) = if is_allowed { (why, None) } else { (None, why) };
        let event = FileEvent {
            action: verdict.action,
            op: name.into(),
            path: text(&place.path),
            from: from.map(|from| text(&from.path)),
            rule,
            reason,
            needs: verdict.needs,
            count: None,
            actor: actor(doer),
        };
        notes.delayed.add(event, verb, verdict);
        Some(())
    }

    fn tally(&self, notes: &mut Notes, verb: &'static str, path: &Path, verdict: &Verdict) {
        // Python tries this beside each module that it loads, and gets on well without.
        let is_cache = || path.iter().any(|name| name == "__pycache__");
        let is_routine =
            || is_cache() || ["write", "create"].contains(&verb) && fails_outside_too(path);
        let blocked = &mut notes.findings.blocked;
        if verdict.action == Action::Blocked && blocked.len() < MOST_TALLIED && !is_routine() {
            let mut path = text(path);
            self.journal.redact(&mut path);
            blocked.entry(path).or_insert((verb, verdict.why.clone(), verdict.needs));
        } else if verdict.action == Action::Allowed && verb == "create" && !blocked.is_empty() {
            // A recursive mkdir tries the deepest directory first, and again once its parent is there.
            blocked.remove(&text(path));
        }
    }
}

/// Each first writes what is waiting, so that a call stands after the start of its program.
impl CallerLookup for Recorder {
    fn of_mark(&self, mark: u32) -> Actor {
        let notes = self.catch_up();
        let found = (mark != 0).then(|| notes.marks.iter().find(|(own, _)| *own == mark));
        found.flatten().map(|(_, doer)| actor(doer)).unwrap_or_default()
    }

    fn at_port(&self, port: u16) -> Actor {
        self.catch_up().servers.get(&port).map(actor).unwrap_or_default()
    }
}

/// Roughly that of its event.
fn size(sighting: &Notification) -> usize {
    let of = |place: &ObservedPath| place.path.as_os_str().len();
    256 + match sighting {
        Notification::Seen(_, Operation::File { place, from, .. }) => {
            of(place) + from.as_ref().map_or(0, of)
        }
        Notification::Seen(_, Operation::Exec(exec)) => {
            let words = exec.arguments.iter().map(|word| word.len());
            of(&exec.place) + exec.directory.as_os_str().len() + words.sum::<usize>()
        }
        _ => 0,
    }
}

fn actor(ObservedProcess { pid, program }: &ObservedProcess) -> Actor {
    Actor {
        pid: Some(*pid),
        process: Some(program.name.clone()),
        by: program.record.get().copied(),
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into()
}
