//! A project's recorded runs: finding one, and reading its steps and its changes.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;
use lens::runs::{self, FindError, KnownRun};
use policy::{CheckpointSettings, Project};

use super::checkouts::Checkouts;
use super::entry::{Author, Change, LeftOut};
use super::error::{CheckpointError, Result};
use super::git_paths::repository_above;
use super::live::recover_killed_runs;
use super::paths::{Places, shown};
use super::progress::{OnProgress, Progress, Task};
use super::review::{self, Changes, FileChange, KeyNames, NetChanges, Patch};
use super::store::{Kind, Record, Segment, Store, StoreLock, use_reserve_if_full};
use crate::git::worktree::git_directory;
use crate::key_files::known;

/// The checkpoints of one project. Nothing is pruned from them while this exists.
pub struct History {
    pub(super) project: Project,
    pub(super) workspace: PathBuf,
    pub(super) store: Store,
    pub(super) progress: Progress,
    _shared: StoreLock,
}

/// A run, or an undo, a redo or an apply, which are recorded in the same way.
pub struct Run {
    /// Whether it is a run that is under way.
    pub is_live: bool,
    pub(super) record: Record,
    pub(super) segments: Vec<Segment>,
    /// The spells of writing in which the command has changed something. Each is a step.
    spells: Vec<u64>,
}

/// A time in which the command changed files with no long pause.
pub struct Step {
    /// Steps count from 1.
    pub number: usize,
    /// When it began.
    pub time: Timestamp,
    /// The programs that wrote, each after those that started it.
    pub commands: Vec<String>,
    /// Whether it has been undone, alone or with the whole run.
    pub is_undone: bool,
    /// What it changed.
    pub changes: Changes,
}

/// A part of a run's changes.
#[derive(Clone, Default)]
pub struct Selection {
    /// Only this step.
    pub step: Option<usize>,
    /// Only what is at or under these paths, which are relative to the workspace.
    pub paths: Vec<PathBuf>,
    /// Also what was changed from outside during the run.
    pub all: bool,
}

impl History {
    /// Opens the checkpoints of a project, and finishes the record of any run that was killed. If the project
    /// has none, the error says where the run that is `wanted` belongs.
    pub fn open(project: Project, wanted: Option<&str>, on_progress: OnProgress) -> Result<Self> {
        let workspace = workspace_with_runs(&project).map_err(|error| {
            let run = wanted.and_then(|prefix| runs::find(&project.state, Some(prefix)).ok());
            let elsewhere = run.and_then(|run| {
                let workspace = runs::summarise(&run).ok()?.workspace?;
                Some(CheckpointError::OtherWorkspace { id: run.id, workspace })
            });
            elsewhere.unwrap_or(error)
        })?;
        use_reserve_if_full(&project.state);
        let (store, _shared) = Store::open(&project.state, &workspace)?;
        let history =
            Self { project, workspace, store, progress: Progress::new(on_progress), _shared };
        let waiting = history.progress.wait_for(Task::Saving);
        recover_killed_runs(
            &history.store,
            (&history.project.state, &history.workspace),
            |killed| Some(history.places_of(killed)),
            &history.progress,
        )?;
        drop(waiting);
        Ok(history)
    }

    /// The real path of the workspace.
    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// Whether an undo of `run` leaves its commits, because they are in a repository that checkpoints do not cover.
    pub fn leaves_repository(&self, run: &Run) -> bool {
        let is_outside = |directory: PathBuf| !directory.starts_with(&self.workspace);
        matches!(run.record.kind, Kind::Run(_))
            && run.record.repository.is_none()
            && git_directory(&self.workspace).is_some_and(is_outside)
    }

    /// Turns a path that the user has typed into one from the top of the workspace. No link is followed.
    pub fn relative(&self, path: &Path) -> Result<PathBuf> {
        let mut absolute = PathBuf::new();
        for part in self.project.directory.join(path).components() {
            match part {
                Component::ParentDir => _ = absolute.pop(),
                part => absolute.push(part),
            }
        }
        let relative = absolute.strip_prefix(&self.workspace).map(Path::to_owned);
        relative.map_err(|_| CheckpointError::OutsideWorkspace(path.into()))
    }

    /// Finds the run whose ID starts with `prefix`. Without one, it finds the latest run or apply.
    pub fn find(&self, prefix: Option<&str>) -> Result<Run> {
        let mut records = self.store.records()?;
        let Some(prefix) = prefix else { return self.latest(records) };
        records.retain(|record| record.id.starts_with(prefix));
        match (records.pop(), records.is_empty()) {
            (Some(record), true) => self.load(record),
            (Some(_), false) => Err(CheckpointError::Ambiguous(prefix.into())),
            (None, _) => match runs::find(&self.project.state, Some(prefix)) {
                Ok(logged) => self.without_record(&logged),
                Err(FindError::Ambiguous(_)) => Err(CheckpointError::Ambiguous(prefix.into())),
                Err(_) => Err(CheckpointError::NoSuchRun(prefix.into())),
            },
        }
    }

    /// The ID of the latest run or apply before `run` that has changes which are not undone.
    pub fn earlier_with_changes(&self, run: &Run) -> Result<Option<String>> {
        for record in self
            .store
            .records()?
            .into_iter()
            .rev()
            .filter(|record| is_run_or_apply(record) && !record.is_undone)
        {
            if record.time < run.record.time && record.copy == run.record.copy {
                let (undone, earlier) = (self.undone_steps(&record)?, self.load(record)?);
                let stands = (1..=earlier.spells.len()).any(|step| !undone.contains(&step));
                if stands && !self.changes(&earlier, &Selection::default())?.is_empty() {
                    return Ok(Some(earlier.record.id));
                }
            }
        }
        Ok(None)
    }

    /// The steps of a run, in order.
    pub fn steps(&self, run: &Run) -> Result<Vec<Step>> {
        let (key_names, undone) = (self.key_names(run)?, self.undone_steps(&run.record)?);
        let mut by_spell = BTreeMap::<u64, Vec<&Segment>>::new();
        run.segments
            .iter()
            .for_each(|segment| by_spell.entry(segment.spell).or_default().push(segment));
        let step = |(spell, number): (&u64, usize)| {
            let segments = &by_spell[spell];
            let net = review::net(
                &self.store,
                segments.iter().flat_map(|segment| &segment.changes),
                |_| false,
            )?;
            let mut commands = Vec::new();
            for line in segments.iter().flat_map(|segment| &segment.commands) {
                commands.extend((!commands.contains(line)).then(|| line.clone()));
            }
            let time =
                Timestamp::from_nanosecond(segments[0].time.into()).unwrap_or(run.record.time);
            Ok(Step {
                number,
                time,
                commands,
                is_undone: run.is_undone() || undone.contains(&number),
                changes: key_names.mark(review::describe(&self.store, &net, false)?),
            })
        };
        run.spells.iter().zip(1..).map(step).collect()
    }

    /// What a run, or a part of it, has changed.
    pub fn changes(&self, run: &Run, selection: &Selection) -> Result<Changes> {
        let changes = self.net(run, selection)?;
        let changes = self.with_renames(selection, &changes)?.narrow(changes);
        Ok(self.key_names(run)?.mark(review::describe(
            &self.store,
            &changes,
            selection.names_git_files(),
        )?))
    }

    /// How one file's content has changed. Keys are masked.
    pub fn patch(&self, file: &FileChange) -> Result<Patch> {
        review::patch(&self.store, file)
    }

    /// The changes of the selected step or of all steps, at every path.
    pub(super) fn net(&self, run: &Run, selection: &Selection) -> Result<NetChanges> {
        let spell = run.spell_of(selection.step)?;
        let mut checkouts = self.checkouts(&run.record);
        // An edit from outside belongs to no step, since it may be older than the step that found it. In a
        // shared repository, it may be another checkout's work.
        review::net(
            &self.store,
            run.changes_in(|other| spell.is_none_or(|spell| other == spell)),
            |path| selection.all && spell.is_none() && !checkouts.is_shared(path),
        )
    }

    /// Adds the other name of each selected file that was renamed, so that no rename is shown or undone by half.
    pub(super) fn with_renames(
        &self,
        selection: &Selection,
        changes: &NetChanges,
    ) -> Result<Selection> {
        let mut whole = selection.clone();
        if !selection.paths.is_empty() {
            for file in review::describe(&self.store, changes, false)?.files {
                let names = file.renamed_from.map(|(from, _)| [from, file.path]);
                whole.paths.extend(
                    names
                        .filter(|[from, to]| selection.has(from) != selection.has(to))
                        .into_iter()
                        .flatten(),
                );
            }
        }
        Ok(whole)
    }

    /// The undos of a run, or of parts of it, that no redo has taken back.
    pub(super) fn standing_undos(&self, run: &Record) -> Result<Vec<Record>> {
        let mut records = self.store.records()?;
        records.retain(|record| {
            matches!(&record.kind, Kind::Undo(id) if *id == run.id) && !record.is_undone
        });
        Ok(records)
    }

    /// The directory with the list of masked files of the workspace or of a copy.
    pub(super) fn private_files_of(&self, copy: Option<&str>) -> PathBuf {
        let state = &self.project.state;
        copy.map_or(state.private_files(&self.workspace), |name| {
            state.copy(&self.workspace, name).join("private")
        })
    }

    pub(super) fn key_names_in(&self, copy: Option<&str>) -> KeyNames<'_> {
        KeyNames::new(&self.workspace, known::read(&self.private_files_of(copy)))
    }

    fn undone_steps(&self, run: &Record) -> Result<Vec<usize>> {
        let parts = self.standing_undos(run)?.into_iter().map(|undo| undo.part);
        Ok(parts
            .filter(|part| !part.has_paths && !part.has_conflicts)
            .filter_map(|part| part.step)
            .collect())
    }

    fn key_names(&self, run: &Run) -> Result<KeyNames<'_>> {
        let mut names = self.key_names_in(run.copy());
        for of_spell in run.segments.chunk_by(|a, b| a.spell == b.spell) {
            let changes = || of_spell.iter().flat_map(|segment| &segment.changes);
            if changes().any(|change| change.new.is_none()) {
                names.follow(&self.store, &review::net(&self.store, changes(), |_| true)?)?;
            }
        }
        Ok(names)
    }

    /// Where the files are that a record has changed.
    pub(super) fn places_of(&self, Record { copy, repository, .. }: &Record) -> Places {
        match copy {
            Some(name) => Places::of_copy(&self.project.state.copy(&self.workspace, name)),
            None => Places { files: self.workspace.clone(), repository: repository.clone() },
        }
    }

    pub(super) fn checkouts(&self, record: &Record) -> Checkouts {
        Checkouts::new(self.places_of(record), &self.workspace)
    }

    pub(super) fn load(&self, record: Record) -> Result<Run> {
        let segments = self.store.segments(&record.id)?;
        let mut spells = Vec::new();
        for of_spell in segments.chunk_by(|a, b| a.spell == b.spell) {
            let net = review::net(
                &self.store,
                of_spell.iter().flat_map(|segment| &segment.changes),
                |_| false,
            )?;
            let is_worth_a_step = net.keys().any(|path| !path.ends_with("__pycache__"));
            spells.extend(is_worth_a_step.then_some(of_spell[0].spell));
        }
        Ok(Run { is_live: self.store.is_live(&record), record, segments, spells })
    }

    /// A run that changed nothing has only its log. It still counts as the latest, so that `undo` after
    /// such a run never takes back the run before.
    fn latest(&self, records: Vec<Record>) -> Result<Run> {
        let logged = runs::latest_in(&self.project.state, Some(&self.workspace))?;
        let logged = logged.filter(|run| records.iter().all(|record| record.id != run.id));
        let recorded = records
            .iter()
            .filter(|record| !matches!(record.kind, Kind::Undo(_)))
            .max_by_key(|record| record.time);
        // A redo makes its run the latest again.
        let by_id = |id: &String| records.iter().find(|record| record.id == *id);
        let subject = |record| match record {
            &Record { kind: Kind::Undo(ref id) | Kind::Redo(ref id), .. } => by_id(id),
            _ => None,
        };
        let recorded = recorded.and_then(|latest| {
            Some((
                latest.time,
                std::iter::successors(Some(latest), |record| subject(*record)).last()?.clone(),
            ))
        });
        let start_of =
            |run: &KnownRun| runs::open(run).ok().and_then(|(_, first)| Some(first?.time));
        match (logged, recorded) {
            (Some(logged), Some((time, record)))
                if start_of(&logged).is_none_or(|start| start < time) =>
            {
                self.load(record)
            }
            (Some(logged), _) => self.without_record(&logged),
            (None, Some((_, record))) => self.load(record),
            (None, None) => Err(CheckpointError::NoRuns),
        }
    }

    fn without_record(&self, logged: &KnownRun) -> Result<Run> {
        let id = logged.id.clone();
        let Ok((log, Some(lens::Event { time, body: lens::Body::Run(start), .. }))) =
            runs::open(logged)
        else {
            return Err(CheckpointError::Expired(id));
        };
        match (start.workspace, log.end_event().map(|end| end.changed)) {
            (Some(workspace), _) if workspace != self.workspace.to_string_lossy() => {
                Err(CheckpointError::OtherWorkspace { id, workspace })
            }
            _ if !start.checkpoints => Err(CheckpointError::NotRecorded(id)),
            (_, Some(None)) => Err(CheckpointError::NotRecorded(id)),
            (_, None)
                if time + CheckpointSettings::DEFAULT_KEEP < Timestamp::now()
                    && !runs::is_under_way(logged) =>
            {
                Err(CheckpointError::Expired(id))
            }
            (_, Some(Some(1..))) => Err(CheckpointError::Expired(id)),
            (_, _) => {
                let record = Record {
                    time,
                    ..Record::new(id, Kind::Run(common::text::shell_words(&start.command)), None)
                };
                Ok(Run {
                    is_live: log.is_live().unwrap_or(false),
                    record,
                    segments: Vec::new(),
                    spells: Vec::new(),
                })
            }
        }
    }
}

impl Run {
    /// Its ID.
    pub fn id(&self) -> &str {
        &self.record.id
    }

    /// The command line of a run, or the `sandbox` command that anything else stands for.
    pub fn title(&self) -> String {
        match &self.record.kind {
            Kind::Run(command) => command.clone(),
            Kind::Undo(id) => {
                let step =
                    self.record.part.step.map(|step| format!(" --step {step}")).unwrap_or_default();
                format!(
                    "sandbox undo {id}{step}{}",
                    if self.record.part.has_paths { " -- ..." } else { "" }
                )
            }
            Kind::Redo(_) => "sandbox redo".into(),
            Kind::Apply(name) => format!("sandbox apply {name}"),
        }
    }

    /// The private copy that it has changed in place of the workspace.
    pub fn copy(&self) -> Option<&str> {
        self.record.copy.as_deref()
    }

    /// Whether it is an undo of `other`, or of a part of that.
    pub fn is_undo_of(&self, other: &Self) -> bool {
        self.record.kind == Kind::Undo(other.id().into())
    }

    /// Whether it is the apply of a copy.
    pub fn is_apply(&self) -> bool {
        matches!(self.record.kind, Kind::Apply(_))
    }

    /// Whether all of it has been undone.
    pub fn is_undone(&self) -> bool {
        self.record.is_undone
    }

    /// The first hundred paths that its first checkpoint left out.
    pub fn left_out(&self) -> &[(String, LeftOut)] {
        &self.record.left_out
    }

    /// The selected files that were changed from outside during the run.
    pub fn changed_outside(&self, selection: &Selection) -> Vec<PathBuf> {
        let changes = self.changes_in(|_| selection.step.is_none());
        review::changed_outside(changes.filter(|change| selection.has(&change.path)))
    }

    pub(super) fn spell_of(&self, step: Option<usize>) -> Result<Option<u64>> {
        let find =
            |step: usize| step.checked_sub(1).and_then(|index| self.spells.get(index)).copied();
        step.map(|step| {
            find(step).ok_or_else(|| CheckpointError::NoSuchStep { id: self.id().into(), step })
        })
        .transpose()
    }

    /// The changes that were found in the spells for which `is_wanted` holds. Those that mean nothing are among them.
    pub(super) fn changes_in(
        &self,
        is_wanted: impl Fn(u64) -> bool,
    ) -> impl Iterator<Item = &Change> {
        self.segments
            .iter()
            .filter(move |segment| is_wanted(segment.spell))
            .flat_map(|segment| &segment.changes)
    }

    pub(super) fn commands_changes_in(
        &self,
        is_wanted: impl Fn(u64) -> bool,
    ) -> impl Iterator<Item = &Change> {
        self.changes_in(is_wanted).filter(|change| change.author == Author::Command)
    }
}

impl Selection {
    pub(super) fn has(&self, path: &Path) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|selected| shown(path).starts_with(selected))
    }

    pub(super) fn narrow(&self, mut changes: NetChanges) -> NetChanges {
        changes.retain(|path, _| self.has(path));
        changes
    }

    /// Whether the user has asked for files in a repository's own directory by name.
    pub(super) fn names_git_files(&self) -> bool {
        self.paths.iter().any(|path| path.ends_with(".git") || repository_above(path).is_some())
    }
}

fn is_run_or_apply(record: &Record) -> bool {
    matches!(record.kind, Kind::Run(_) | Kind::Apply(_))
}

/// The project's workspace. If the command has made the current directory a repository, that looks like a
/// workspace of its own, so one with no runs gives way to the nearest one above it.
fn workspace_with_runs(project: &Project) -> Result<PathBuf> {
    let workspace = project.workspace.as_deref().ok_or(CheckpointError::NoRuns)?;
    let has_store = |path: &&Path| project.state.checkpoints(path).is_dir();
    if has_store(&workspace) || runs::latest_in(&project.state, Some(workspace))?.is_some() {
        return Ok(workspace.into());
    }
    workspace.ancestors().find(has_store).map(Path::to_owned).ok_or(CheckpointError::NoRuns)
}
