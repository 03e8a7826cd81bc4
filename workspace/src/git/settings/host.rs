//! Looks at the files and programs that a config names, and tells whether the sandbox sees them.

use std::io;
use std::path::{Path, PathBuf};

use common::paths;
use policy::{Policy, Project};

use crate::view::View;

const MAX_FILE_MEGABYTES: u64 = 1;
/// A command line with one of these is more than a program and its arguments.
const SHELL_SYNTAX: [char; 12] = [';', '&', '|', '(', ')', '<', '>', '{', '$', '`', '\\', '\n'];
/// These start a command line, and are no files.
const SHELL_WORDS: [&str; 6] = ["!", ".", "command", "eval", "exec", "source"];

/// The host, and the view of it that is being built.
pub struct Host<'a> {
    pub view: &'a mut View,
    pub project: &'a Project,
    pub policy: &'a Policy,
}

/// Who could have written a config file.
#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    User,
    /// A sandbox could write this file, or a file that includes it.
    PerhapsSandbox,
}

/// Where the program is that a command line starts with.
pub enum Program {
    /// The sandbox has it, or only running the command could tell.
    PerhapsVisible,
    /// Only the host has it, at this path.
    Invisible(PathBuf),
    /// The command fails outside too.
    Missing,
}

impl Host<'_> {
    /// The path in a setting, unless it is relative: git takes that from where it runs.
    pub fn absolute(&self, value: &str) -> Option<PathBuf> {
        Some(self.project.absolute(value.as_ref(), "".as_ref())).filter(|path| path.is_absolute())
    }

    /// Fails if a sandbox could have made a link on the way, or if the policy hides the path.
    pub fn real_path(&self, path: &Path) -> io::Result<PathBuf> {
        let real = self.project.resolve(path, &self.view.writable).map_err(io::Error::other)?.real;
        match self.policy.hide.iter().any(|rule| rule.hides(&real)) {
            true => Err(io::Error::other("the policy hides it")),
            false => Ok(real),
        }
    }

    pub fn read(&self, file: &Path) -> io::Result<Vec<u8>> {
        paths::read(&self.real_path(file)?, MAX_FILE_MEGABYTES)
    }

    /// Whether the sandbox has the host's file at this path, and the links that lead to it.
    pub fn is_visible(&self, path: &Path) -> bool {
        paths::resolve(path).is_ok_and(|path| {
            let mut links = path.links.iter().map(|(link, _)| link);
            let exists_inside = |link: &PathBuf| {
                self.view.host_path(link).is_some() || self.view.mounts.contains_key(link)
            };
            self.view.shows(self.policy, &path.real) && links.all(exists_inside)
        })
    }

    pub fn author_of(&self, file: &Path) -> Author {
        let real = paths::resolve_partly(file).0.real;
        match self.project.writable_by_a_sandbox(&real, &self.view.writable) {
            Some(_) => Author::PerhapsSandbox,
            None => Author::User,
        }
    }

    pub fn program_of(&self, command: &str) -> Program {
        let command = command.trim_start();
        let word = match command.chars().next() {
            Some(quote @ ('"' | '\'')) => command.split(quote).nth(1),
            _ => command.split_whitespace().next(),
        };
        let word = word.unwrap_or_default();
        let found = match self.absolute(word) {
            Some(path) => Some(path).filter(|path| path.is_file()),
            None if word.contains(['/', '=']) => return Program::PerhapsVisible,
            None => self.project.program(word.as_ref()),
        };
        match found {
            Some(path) if !self.is_visible(&path) => Program::Invisible(path),
            None if !command.contains(SHELL_SYNTAX) && !SHELL_WORDS.contains(&word) => {
                Program::Missing
            }
            _ => Program::PerhapsVisible,
        }
    }
}
