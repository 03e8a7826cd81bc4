//! Gives the private home masked copies of the user's files in directories that the agent writes to.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use common::paths;
use policy::RunSpec;
use policy::presets::Preset;

use super::masking::Masking;
use super::project_keys::with_project_keys;
use crate::agent_settings::SettingsError;
use crate::left_out::{LeftOut, Why};
use crate::private::write_record;
use crate::private_home;
use crate::view::View;

/// The copy of a file of rules has this in front of its name.
const RULES_PREFIX: &str = "outside-";
const MAX_FILE_MEGABYTES: u64 = 256;

/// A file's length and the time of its last change.
type Stamp = (u64, SystemTime);

/// Something of the user's that may be copied.
pub(super) struct Original {
    pub path: PathBuf,
    /// The path of its copy.
    pub from_home: PathBuf,
    pub stamp: Stamp,
    /// The content, unless it is that of the file at `path`.
    pub text: Option<String>,
}

impl Original {
    pub fn file(path: &Path, from_home: PathBuf) -> Option<Self> {
        Some(Self {
            path: path.into(),
            from_home,
            stamp: stamp(&path.metadata().ok()?),
            text: None,
        })
    }
}

/// Copies files for one agent, and remembers which version of each it has copied.
pub(super) struct Copier<'a> {
    spec: &'a RunSpec,
    view: &'a View,
    record: PathBuf,
    /// By the path from the home: the stamps of the user's file and of its copy, when that was made.
    copied: BTreeMap<String, (Stamp, Stamp)>,
    has_copied: bool,
    pub left_out: Vec<LeftOut>,
}

/// Copies the preset's `copies`. Returns what could not be copied.
pub(crate) fn carry(
    spec: &RunSpec,
    view: &Arc<View>,
    preset: &Preset,
    masking: &Masking<'_>,
) -> Vec<LeftOut> {
    let (project, mut copier) = (spec.project(), Copier::new(spec, view));
    copier.remove_hidden(preset);
    let for_notes = LazyCell::new(|| with_project_keys(spec, view, masking));
    let main_checkout = view.repository.as_deref().and_then(Path::parent);
    let top = main_checkout.or(project.workspace.as_deref()).unwrap_or(&project.directory);
    for copied in &preset.copies {
        let from_home =
            preset.directory.join(copied.directory.replace("{project}", &claude_name(top)));
        if !view.is_private(&project.home.real.join(&from_home)) {
            continue;
        }
        let mut wanted = Vec::new();
        for file in
            paths::entries(preset.on_host(project, &from_home)).filter(|file| file.is_file())
        {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let mask = |masking: &Masking<'_>, text: String| {
                masking.text(&file, "", &text).unwrap_or(text)
            };
            if copied.are_rules && !copier.is_hidden(&file) {
                let copy = from_home.join(format!("{RULES_PREFIX}{name}"));
                copier.restore(&file, &copy, |text| mask(masking, text));
                wanted.push(view.private_home.join(copy));
            } else if let Some(original) = Original::file(&file, from_home.join(&*name))
                && copier.is_due(&original)
            {
                match &*for_notes {
                    Ok(masking) => copier.copy(&original, |text| mask(masking, text)),
                    Err(cause) => copier
                        .left_out
                        .push(LeftOut::file(&file, Why::NotCopied(cause.to_string()))),
                }
            }
        }
        for old in
            paths::entries(view.private_home.join(&from_home)).filter(|old| !wanted.contains(old))
        {
            let name = old.file_name().unwrap_or_default();
            if copied.are_rules && name.as_encoded_bytes().starts_with(RULES_PREFIX.as_bytes()) {
                // A rule that stays by mistake only restricts the agent as it did before.
                let _ = private_home::remove(&view.private_home, &from_home.join(name));
            }
        }
    }
    copier.finish()
}

/// The name of the directory in which Claude Code keeps what it has for `directory`.
pub(super) fn claude_name(directory: &Path) -> String {
    let units = Vec::from_iter(directory.to_string_lossy().encode_utf16());
    let letter = |unit: u16| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric);
    units.into_iter().map(|unit| letter(unit).map_or('-', char::from)).collect()
}

impl<'a> Copier<'a> {
    pub fn new(spec: &'a RunSpec, view: &'a View) -> Self {
        let record = spec.project().state.setup_records(&view.private_home).join("copies.json");
        let copied =
            serde_json::from_slice(&fs::read(&record).unwrap_or_default()).unwrap_or_default();
        Self { spec, view, record, copied, has_copied: false, left_out: Vec::new() }
    }

    pub fn finish(self) -> Vec<LeftOut> {
        if self.has_copied {
            // Without the record, a copy counts as the agent's own, and is never overwritten.
            let _ =
                write_record(&self.record, &serde_json::to_vec(&self.copied).unwrap_or_default());
        }
        self.left_out
    }

    /// Whether the copy is missing, or out of date and unchanged inside. If both have changed, the user
    /// is told. A hidden file is never due.
    pub fn is_due(&mut self, original: &Original) -> bool {
        if self.is_hidden(&original.path) {
            return false;
        }
        let Ok(copy) = self.view.private_home.join(&original.from_home).symlink_metadata() else {
            return true;
        };
        match self.copied.get(&*original.from_home.to_string_lossy()) {
            Some((then, _)) if *then == original.stamp => false,
            Some((_, as_copied)) if *as_copied == stamp(&copy) => true,
            _ => {
                self.left_out.push(LeftOut::file(&original.path, Why::ChangedOnBothSides));
                false
            }
        }
    }

    pub fn copy(
        &mut self,
        Original { path, from_home, stamp, text }: &Original,
        mask: impl FnOnce(String) -> String,
    ) {
        let copied = text.clone().map_or_else(|| self.read(path), Ok).and_then(|text| {
            let text = mask(text);
            // Agents find the latest conversation by this time.
            private_home::write(&self.view.private_home, from_home, &text, Some(stamp.1))?;
            self.copied
                .insert(from_home.to_string_lossy().into(), (*stamp, (text.len() as u64, stamp.1)));
            self.has_copied = true;
            Ok(())
        });
        self.note(path, copied);
    }

    /// Removes the earlier copies of the files that the policy now hides.
    fn remove_hidden(&mut self, preset: &Preset) {
        let project = self.spec.project();
        let original = |copy: &str| preset.on_host(project, copy.as_ref());
        let hidden = self.copied.keys().filter(|copy| self.is_hidden(&original(copy)));
        for copy in Vec::from_iter(hidden.cloned()) {
            match private_home::remove(&self.view.private_home, copy.as_ref()) {
                Err(cause) if cause.kind() != ErrorKind::NotFound => {
                    self.note(&original(&copy), Err(cause.into()))
                }
                _ => self.has_copied |= self.copied.remove(&copy).is_some(),
            }
        }
    }

    fn is_hidden(&self, file: &Path) -> bool {
        let real = LazyCell::new(|| file.canonicalize().unwrap_or_default());
        self.spec.policy().hide.iter().any(|rule| rule.hides(file) || rule.hides(&real))
    }

    /// Copies `file`, whatever the agent has done to the copy.
    fn restore(&mut self, file: &Path, from_home: &Path, mask: impl FnOnce(String) -> String) {
        let home = &self.view.private_home;
        let restored = self.read(file).and_then(|text| {
            let text = mask(text);
            match paths::read(&home.join(from_home), MAX_FILE_MEGABYTES) {
                Ok(old) if old == text.as_bytes() => Ok(()),
                _ => Ok(private_home::write(home, from_home, &text, None)?),
            }
        });
        self.note(file, restored);
    }

    fn read(&self, file: &Path) -> Result<String, SettingsError> {
        let real = self.spec.project().resolve(file, &self.view.writable)?.real;
        if real.extension() != file.extension() {
            return Err(SettingsError::LinkToOtherKind);
        }
        Ok(String::from_utf8_lossy(&paths::read(&real, MAX_FILE_MEGABYTES)?).into())
    }

    fn note(&mut self, file: &Path, outcome: Result<(), SettingsError>) {
        if let Err(cause) = outcome {
            self.left_out.push(LeftOut::file(file, Why::NotCopied(cause.to_string())));
        }
    }
}

fn stamp(file: &Metadata) -> Stamp {
    (file.len(), file.modified().unwrap_or(SystemTime::UNIX_EPOCH))
}
