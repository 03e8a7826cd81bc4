//! Copies a config of the host's, and the files that it names, setting by setting.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use common::paths;
use launcher::GENERATED_DIR;
use ring::digest::{SHA256, digest};

use super::filters::{self, Filters};
use super::host::{Author, Host, Program};
use super::signing::{self, Signing};
use super::treatment::Treatment;
use super::{hooks, tokens, urls};
use crate::git::config::{self, Setting};
use crate::view::MountReason;
use crate::warning::{NotShown, Warning};

const MAX_INCLUDES: usize = 64;
/// The files that git reads from its directory under `~/.config`, unless a `core` key names another.
const DEFAULT_FILES: [(&str, &str); 2] =
    [("excludesfile", "ignore"), ("attributesfile", "attributes")];
/// A config that a sandbox could write must not pick just any file for us to copy. It may pick one
/// whose name ends like this.
const HARMLESS_ENDINGS: [&str; 5] =
    ["ignore", ".gitignore_global", "attributes", ".gitattributes_global", ".gitmessage"];
/// Takes the place of a command line that may hold a token.
const REFUSAL: &str = "echo 'sandbox: this command of your git config stays outside, as it may hold a token' >&2; false";

pub struct Copier<'a> {
    host: Host<'a>,
    includes: usize,
    /// The `core` keys for files that a config sets itself, and not through an include.
    files_named: BTreeSet<String>,
    filters: Filters,
    signing: Signing,
}

/// The config that a setting comes from.
#[derive(Clone, Copy)]
struct Source<'a> {
    file: &'a Path,
    author: Author,
    is_included: bool,
    has_tokens: bool,
}

impl<'a> Copier<'a> {
    pub fn new(host: Host<'a>) -> Self {
        let (files_named, filters, signing) = Default::default();
        Self { host, includes: 0, files_named, filters, signing }
    }

    /// Returns the text that goes inside for the system's or the user's config.
    pub fn copy_top(&mut self, file: &Path) -> String {
        self.copy(file, None)
    }

    /// Copies the user's `ignore` and `attributes` from `directory`, and returns settings that name the
    /// copies. Call it after the configs are copied.
    pub fn copy_default_files(&mut self, directory: &Path) -> String {
        let mut settings = Vec::new();
        for (key, name) in DEFAULT_FILES {
            let path = directory.join(name);
            if !self.files_named.contains(key) && path.is_file() {
                let setting = Setting::new("core", None, key, &path.to_string_lossy());
                settings.push(self.with_file(setting, Author::User));
            }
        }
        config::write(&settings).unwrap_or_default()
    }

    /// Returns the overrides that the copied settings need, in the form `name=value`.
    pub fn finish(mut self) -> Vec<String> {
        self.signing.overrides(&mut self.host)
    }

    /// `included_by` is the author of the file that includes this one.
    fn copy(&mut self, file: &Path, included_by: Option<Author>) -> String {
        if !file.is_file() {
            return String::new();
        }
        self.try_copy(file, included_by).unwrap_or_else(|cause| {
            self.host.view.warnings.push(Warning::GitConfigNotRead { file: file.into(), cause });
            String::new()
        })
    }

    fn try_copy(&mut self, file: &Path, included_by: Option<Author>) -> io::Result<String> {
        let invalid = || io::Error::other("it is not a valid git config");
        let bytes = self.host.read(file)?;
        let source = Source {
            file,
            author: included_by
                .filter(|author| *author == Author::PerhapsSandbox)
                .unwrap_or_else(|| self.host.author_of(file)),
            is_included: included_by.is_some(),
            has_tokens: tokens::would_be_masked(&bytes),
        };
        let settings = config::parse(&bytes).ok_or_else(invalid)?;
        let has_login = source.has_tokens || settings.iter().any(is_login);
        let carried = settings.into_iter().filter_map(|setting| self.carry(setting, source));
        let mut carried = Vec::from_iter(carried);
        self.filters.require(&mut carried);
        let text = config::write(&carried).ok_or_else(invalid)?;
        if has_login {
            self.replace_if_system(file, &text);
        }
        Ok(text)
    }

    /// A config under `/etc` is visible inside, so one with a token is covered with its copy.
    fn replace_if_system(&mut self, file: &Path, text: &str) {
        if let Ok(real) = self.host.real_path(file)
            && matches!(self.host.view.mount_of(&real), Some((.., MountReason::System)))
        {
            let name = copy_name("gitconfig-masked", &real);
            if self.host.view.generated_files.insert(name.clone(), text.into()).is_none() {
                self.host.view.replaced.push((real, name));
            }
        }
    }

    /// Returns a setting as it is inside, if it goes there.
    fn carry(&mut self, setting: Setting, source: Source<'_>) -> Option<Setting> {
        self.signing.note(&setting);
        let mut setting = match Treatment::of(&setting) {
            Treatment::LeaveOut => return None,
            Treatment::Keep => return Some(setting),
            Treatment::Include => return self.with_include(setting, source),
            Treatment::File => {
                self.files_named.extend((!source.is_included).then(|| setting.key.clone()));
                return Some(self.with_file(setting, source.author));
            }
            Treatment::Hooks => return Some(self.with_hooks(setting, source.author)),
            Treatment::SigningKey => {
                let path = self.host.absolute(&setting.value);
                let key = path.and_then(|path| signing::public_key(&self.host, &path));
                let is_private_key = setting.value.contains("PRIVATE KEY");
                let value = key.unwrap_or(setting.value);
                return (!is_private_key).then_some(Setting { value, ..setting });
            }
            Treatment::Viewer => match self.host.program_of(&setting.value) {
                Program::Invisible(_) => return None,
                _ => setting,
            },
            Treatment::Rewrite => urls::adapt(&self.host, setting)?,
            Treatment::LfsStorage => self.with_lfs_storage(setting),
            Treatment::KeepWithoutToken => setting,
        };
        if tokens::in_setting(&setting, source.has_tokens) {
            setting = self.without_token(setting, source.file)?;
        }
        self.filters.note(&self.host, &mut setting);
        Some(setting)
    }

    /// An alias or a filter fails with the reason when it is used. Of any other, the user is told now.
    fn without_token(&mut self, setting: Setting, file: &Path) -> Option<Setting> {
        let has_plain_name = !setting.subsection.as_deref().is_some_and(tokens::in_text);
        if has_plain_name && *setting.section == *"alias" {
            Some(Setting { value: format!("!{REFUSAL}"), ..setting })
        } else if has_plain_name && filters::is_command(&setting) {
            Some(Setting { value: REFUSAL.into(), ..setting })
        } else {
            self.warn_of_token(&setting, file);
            None
        }
    }

    fn warn_of_token(&mut self, setting: &Setting, file: &Path) {
        let (name, file) = (setting.short_name(), file.into());
        self.host.view.warnings.push(Warning::GitSettingMayHoldToken { name, file });
    }

    /// Each included file gets a copy of its own, so that git inside evaluates an `includeIf`.
    fn with_include(&mut self, mut setting: Setting, source: Source<'_>) -> Option<Setting> {
        let directory = source.file.parent().unwrap_or(source.file);
        if let Some(condition) = setting.subsection.clone() {
            if tokens::in_url(&condition) {
                self.warn_of_token(&setting, source.file);
                return None;
            }
            // Such a pattern starts at the real directory of the config, which the copy is not in.
            if let Some((kind @ ("gitdir" | "gitdir/i"), rest)) = condition.split_once(":./") {
                let real = paths::resolve_partly(source.file).0.real;
                let start = real.parent().unwrap_or(&real).display();
                setting.subsection = Some(format!("{kind}:{start}/{rest}").into());
            }
        }
        let path = self.host.project.absolute(setting.value.as_ref(), directory);
        let name = copy_name("gitconfig", &path);
        if !self.host.view.generated_files.contains_key(&name) {
            self.includes += 1;
            if self.includes > MAX_INCLUDES {
                let cause = io::Error::other(format!("over {MAX_INCLUDES} files are included"));
                let is_first = self.includes == MAX_INCLUDES + 1;
                let warning = is_first.then_some(Warning::GitConfigNotRead { file: path, cause });
                self.host.view.warnings.extend(warning);
                return None;
            }
            // Taking the name first ends a cycle of includes.
            self.host.view.generated_files.insert(name.clone(), String::new());
            let text = self.copy(&path, Some(source.author));
            self.host.view.generated_files.insert(name.clone(), text);
        }
        Some(Setting { value: format!("{GENERATED_DIR}/{name}"), ..setting })
    }

    fn with_file(&mut self, setting: Setting, author: Author) -> Setting {
        let path = self.host.absolute(&setting.value).filter(|path| path.is_file());
        let Some(path) = path.filter(|path| !self.is_in_workspace(path)) else { return setting };
        let is_harmless = HARMLESS_ENDINGS.iter().any(|ending| setting.value.ends_with(ending));
        let bytes = match author == Author::User || is_harmless {
            true => self.host.read(&path).map_err(|_| NotShown::Unreachable(path.clone())),
            false => Err(NotShown::NamedBySandbox),
        };
        match bytes {
            Ok(bytes) => {
                let (name, text) = (copy_name("gitfile", &path), String::from_utf8_lossy(&bytes));
                self.host.view.generated_files.insert(name.clone(), text.into());
                return Setting { value: format!("{GENERATED_DIR}/{name}"), ..setting };
            }
            Err(_) if self.host.is_visible(&path) => {}
            Err(cause) => self.warn_not_shown(&setting, &path, cause),
        }
        setting
    }

    /// The setting stays even if the directory is not shown. Otherwise git would run the repository's
    /// own hooks, which it does not run outside.
    fn with_hooks(&mut self, setting: Setting, author: Author) -> Setting {
        if let Some(path) = self.host.absolute(&setting.value).filter(|path| path.is_dir())
            && let Err(cause) = hooks::show(&mut self.host, &path, author)
        {
            self.warn_not_shown(&setting, &path, cause);
        }
        setting
    }

    fn with_lfs_storage(&mut self, setting: Setting) -> Setting {
        if let Some(path) = self.host.absolute(&setting.value)
            && !self.host.view.is_writable(&paths::resolve_partly(&path).0.real)
        {
            self.host.view.warnings.push(Warning::LfsStorageNotWritable(path));
        }
        setting
    }

    fn is_in_workspace(&self, path: &Path) -> bool {
        self.host.project.workspace.as_ref().is_some_and(|workspace| path.starts_with(workspace))
    }

    fn warn_not_shown(&mut self, setting: &Setting, path: &Path, cause: NotShown) {
        let (name, path) = (setting.short_name(), paths::resolve_partly(path).0.real);
        self.host.view.warnings.push(Warning::GitPathNotShown { name, path, cause });
    }
}

/// Whether a setting has a login written into it.
fn is_login(setting: &Setting) -> bool {
    setting.key == "extraheader"
        || tokens::in_url(&setting.value)
        || setting.subsection.as_deref().is_some_and(tokens::in_url)
        || matches!(&*setting.section, "credential" | "imap" | "sendemail")
            && tokens::in_setting(setting, false)
}

/// A file's copy has the same name in every run, because runs share the `~/.gitconfig` that names it.
fn copy_name(prefix: &str, path: &Path) -> String {
    let hash = digest(&SHA256, path.as_os_str().as_bytes());
    format!("{prefix}-{}", hex::encode(&hash.as_ref()[..8]))
}
