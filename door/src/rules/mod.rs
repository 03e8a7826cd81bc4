//! What the rules file says, and the decision on a path.

mod deny;
pub mod edit;
mod file;
mod hidden;
mod limits;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::fault::{Fault, Result};

pub use deny::Deny;
pub use file::Source;
pub use hidden::Hidden;
pub use limits::Limits;

/// As in S3.
const LONGEST_PATH: usize = 1024;

#[derive(Debug, Default)]
pub struct Rules {
    /// With those that are turned off.
    pub roots: BTreeMap<String, Root>,
    pub deny: Vec<Deny>,
    pub hidden: Hidden,
    pub limits: Limits,
    /// Files of keys and sandbox's state, which no root opens.
    own_places: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Root {
    /// The location as the file has it.
    pub written: String,
    pub location: Location,
    pub enabled: bool,
    csv: CsvHints,
    /// The files whose header the user vouches for.
    vouched: Vec<Deny>,
}

#[derive(Debug)]
pub enum Location {
    /// Absolute, with no `..`.
    Local(PathBuf),
    Cloud(Box<Bucket>),
}

#[derive(Debug)]
pub struct Bucket {
    pub service: Service,
    pub name: String,
    /// With no slash at either end.
    pub prefix: String,
    pub endpoint: Option<Url>,
    pub region: Option<String>,
    pub profile: Option<String>,
    pub account: Option<String>,
    pub sign_in: SignIn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    S3,
    Gcs,
    Azure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SignIn {
    /// From variables and files.
    Keys,
    /// The machine's own identity, from its metadata service.
    Instance,
    Anonymous,
}

/// What the user knows of a CSV file, where it does not tell.
#[derive(Clone, Copy, Debug, Default)]
pub struct CsvHints {
    pub delimiter: Option<u8>,
    pub decimal: Option<char>,
    /// The first row names the columns, however it looks. Only [`Rules::csv_hints`] sets it.
    pub header: bool,
}

/// A path that the rules allow. Nothing else makes one, and a store takes nothing else.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    root: String,
    path: String,
}

impl Rules {
    /// Takes `ROOT/PATH`. It asks no store, so a refusal tells nothing of what is there.
    pub fn admit(&self, text: &str) -> Result<Place> {
        if text.len() > LONGEST_PATH {
            return Err(Fault::blocked(format!("a path has at most {LONGEST_PATH} bytes")));
        }
        let refuse = |why: String| Err(Fault::blocked(format!("{text} {why}")));
        let whole = text.strip_suffix('/').unwrap_or(text);
        let (name, path) = whole.split_once('/').unwrap_or((whole, ""));
        let Some((_, root)) = self.open_roots().find(|(own, _)| *own == name) else {
            let names = Vec::from_iter(self.open_roots().map(|(name, _)| name));
            return refuse(match &names[..] {
                [] => "is in no root, as none is open".into(),
                _ => format!("is in no root: a path starts with {}", names.join(" or ")),
            });
        };
        if let Some(why) = whole.split('/').find_map(oddity) {
            return refuse(format!("has {why}, which no path may"));
        }
        if let Some(rule) = deny::first(&self.deny, name, path) {
            return refuse(format!("matches {rule}"));
        }
        let mut columns = path.split('/').filter_map(partition);
        if columns.any(|(name, _)| self.hidden.covers(&[name])) {
            return refuse("holds a value of one of hide_columns".into());
        }
        if let Location::Local(top) = &root.location
            && self.own_places.iter().any(|own| top.join(path).starts_with(own))
        {
            return refuse("holds a key, or is part of sandbox's state".into());
        }
        Ok(Place { root: name.into(), path: path.into() })
    }

    pub fn open_roots(&self) -> impl Iterator<Item = (&str, &Root)> {
        self.roots.iter().filter(|(_, root)| root.enabled).map(|(name, root)| (&**name, root))
    }

    pub fn csv_hints(&self, file: &Place) -> CsvHints {
        let Root { csv, vouched, .. } = self.root_of(file);
        CsvHints { header: deny::first(vouched, &file.root, &file.path).is_some(), ..*csv }
    }

    pub fn root_of(&self, place: &Place) -> &Root {
        &self.roots[&place.root]
    }
}

/// The column and the value that a name such as `year=2024` stands for.
pub fn partition(name: &str) -> Option<(String, String)> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    name.split_once('=').map(|(column, value)| (decoded(column), decoded(value)))
}

/// Azure reads a backslash as a slash, and it and Windows shares drop a dot at the end.
fn oddity(part: &str) -> Option<&'static str> {
    match part {
        "" => Some("two slashes in a row"),
        "." | ".." => Some(". or .. as a part"),
        _ if part.ends_with(['.', ' ']) => Some("a name that ends in a dot or a space"),
        _ if part.contains('\\') => Some("a backslash"),
        _ => part.contains(char::is_control).then_some("a control character"),
    }
}

impl Place {
    pub fn root(&self) -> &str {
        &self.root
    }

    /// Within its root, and empty for the root itself.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.is_empty() {
            true => out.write_str(&self.root),
            false => write!(out, "{}/{}", self.root, self.path),
        }
    }
}
