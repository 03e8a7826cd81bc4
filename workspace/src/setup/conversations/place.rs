//! Where each agent keeps its conversations.

use std::cmp::Reverse;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use common::paths;
use nix::fcntl::OFlag;
use policy::presets::Preset;
use policy::presets::setup::Layout;
use policy::{AppliedPreset, Project};
use serde_json::Value;

use super::opencode;
use crate::agent_settings::SettingsError;
use crate::private_home;
use crate::setup::copies::{Original, claude_name};
use crate::view::View;

/// Gemini CLI puts this much of a conversation's ID in its file's name.
const SHORT_ID_LEN: usize = 8;
const MAX_FIRST_LINE_BYTES: u64 = 1 << 20;

/// Where an agent has this project's conversations.
pub struct Place {
    layout: Layout,
    pub on_host: PathBuf,
    /// The same directory inside, from the home.
    pub from_home: PathBuf,
}

fn has_id(file: &Path, id: &str) -> bool {
    let name = file.file_stem().unwrap_or_default().to_string_lossy();
    name.ends_with(id) || id.get(..SHORT_ID_LEN).is_some_and(|short| name.ends_with(short))
}

impl Place {
    pub fn find(project: &Project, view: &View, preset: &Preset, layout: Layout) -> Option<Self> {
        let same = |from_home: PathBuf| Self {
            layout,
            on_host: preset.on_host(project, &from_home),
            from_home,
        };
        Some(match layout {
            Layout::Claude => {
                same(preset.directory.join("projects").join(claude_name(&project.directory)))
            }
            Layout::Codex => same(preset.directory.join("sessions")),
            Layout::Opencode => same(".local/share/opencode".into()),
            Layout::Gemini => {
                // Each project has a directory with a short name, which can differ inside.
                let tmp = preset.directory.join("tmp");
                let is_ours = |directory: &PathBuf| {
                    let owner = paths::resolve(&directory.join(".project_root"))
                        .and_then(|file| paths::read(&file.real, 1));
                    owner.is_ok_and(|owner| {
                        owner.trim_ascii() == project.directory.as_os_str().as_encoded_bytes()
                    })
                };
                let on_host = paths::entries(preset.on_host(project, &tmp)).find(is_ours)?;
                let inside = paths::entries(view.private_home.join(&tmp))
                    .filter(|path| !path.is_symlink())
                    .find(is_ours);
                let name = inside.as_ref().unwrap_or(&on_host).file_name()?;
                Self {
                    layout,
                    from_home: tmp.join(name).join("chats"),
                    on_host: on_host.join("chats"),
                }
            }
        })
    }

    /// At most `count` of the project's conversations, the newest first. With an `id`, only that one.
    pub fn list(
        &self,
        project: &Project,
        id: Option<&str>,
        count: usize,
    ) -> Result<Vec<Original>, SettingsError> {
        if let Layout::Opencode = self.layout {
            return opencode::list(&self.on_host, &self.from_home, project, id, count);
        }
        let is_wanted =
            |file: &PathBuf| id.is_none_or(|id| has_id(file, id)) && self.is_of(project, file);
        let files = self.newest_first().into_iter().filter(is_wanted).take(count);
        // Claude Code keeps the conversations of subagents, and long results, in a directory beside the file.
        let files =
            files.flat_map(|file| files_under(&file.with_extension("")).into_iter().chain([file]));
        let original = |file: PathBuf| {
            Original::file(&file, self.from_home.join(file.strip_prefix(&self.on_host).ok()?))
        };
        Ok(files.filter_map(original).collect())
    }

    fn newest_first(&self) -> Vec<PathBuf> {
        let mut files = match self.layout {
            Layout::Codex => files_under(&self.on_host),
            _ => paths::entries(&self.on_host).collect(),
        };
        files.retain(|file| {
            file.extension().is_some_and(|ending| ending == "jsonl" || ending == "json")
        });
        files.sort_by_cached_key(|file| {
            Reverse(file.metadata().and_then(|file| file.modified()).ok())
        });
        files
    }

    /// Codex keeps all projects' conversations together. The first line of each names its directory.
    fn is_of(&self, project: &Project, file: &Path) -> bool {
        let directory = || {
            let (opened, mut line) =
                (paths::open(&file.canonicalize().ok()?, OFlag::O_RDONLY).ok()?, String::new());
            BufReader::new(opened.take(MAX_FIRST_LINE_BYTES)).read_line(&mut line).ok()?;
            serde_json::from_str::<Value>(&line).ok()?["payload"]["cwd"].as_str().map(PathBuf::from)
        };
        let is_ours = |directory: PathBuf| {
            directory == project.directory
                || project.workspace.as_ref().is_some_and(|top| directory.starts_with(top))
        };
        !matches!(self.layout, Layout::Codex) || directory().is_some_and(is_ours)
    }

    /// Codex lists and resumes only the conversations of the provider in use, which has another name inside.
    pub fn adapt(&self, text: String, applied: &AppliedPreset) -> String {
        let Layout::Codex = self.layout else { return text };
        let with_key = applied.preset.settings.iter().filter(|_| applied.credential.is_some());
        let inside =
            with_key.filter_map(|file| file.with_key.get("model_provider")).next().cloned();
        let inside = inside.unwrap_or_else(|| "openai".into());
        let first_line = serde_json::from_str::<Value>(text.lines().next().unwrap_or_default())
            .unwrap_or_default();
        let outside = &first_line["payload"]["model_provider"];
        ["model_provider", "model_provider_id"].into_iter().fold(text, |text, field| {
            text.replace(&format!("\"{field}\":{outside}"), &format!("\"{field}\":{inside}"))
        })
    }

    pub fn prepare(&self, project: &Project, view: &View) -> std::io::Result<()> {
        if let Layout::Gemini = self.layout {
            let marker = self.from_home.with_file_name(".project_root");
            private_home::write(
                &view.private_home,
                &marker,
                &project.directory.to_string_lossy(),
                None,
            )?;
        }
        Ok(())
    }
}

/// The regular files at any depth of `directory`. No symbolic link under it is followed.
fn files_under(directory: &Path) -> Vec<PathBuf> {
    let entries = paths::entries(directory).filter(|entry| !entry.is_symlink());
    entries
        .flat_map(|entry| if entry.is_dir() { files_under(&entry) } else { vec![entry] })
        .collect()
}
