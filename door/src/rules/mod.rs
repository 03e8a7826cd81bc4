//! The rules file, and what it allows.
//!
//! [`RulesFile::parse`] turns the file into [`Rules`], and [`Rules::admit`] decides on a path.

mod access;
mod edit;
mod file;
mod hidden;
mod limits;
mod names;
mod pattern;
mod root;

pub use access::{AllowedPath, Rules};
pub use edit::Draft;
pub use file::{RulesError, RulesFile};
pub use hidden::HiddenColumns;
pub use limits::{Limit, LimitRefusal, Limits};
pub use names::parse_partition;
pub use pattern::matches_path_or_parent;
pub use root::{Bucket, CsvHints, Location, Service, SignIn};
