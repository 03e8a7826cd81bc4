//! Finds the files that a table's name stands for.

use std::collections::BTreeSet;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};
use glob::Pattern;
use indexmap::{IndexMap, IndexSet};

use crate::fault::{Fault, Result};
use crate::rules::{
    AllowedPath, Limit, LimitRefusal, Rules, matches_path_or_parent, parse_partition,
};
use crate::store::{Entry, GuardedStore, Object};

const MAX_CONCURRENT_LISTINGS: usize = 16;
/// The value that Hive and Spark write in a partition folder's name for null.
const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Parquet,
    Csv,
    Tsv,
    JsonLines,
}

/// A table's name that the rules allow: a file, a folder, or a folder and a pattern for its files.
pub struct Selection {
    /// The name as the agent has written it.
    name: String,
    /// The file or the folder. With a pattern, this is the folder above the first `*`.
    pub path: AllowedPath,
    /// Is matched against paths relative to `path`.
    pattern: Option<Pattern>,
}

/// The files of one table.
pub struct Files {
    /// The table's name, as the agent has written it.
    pub name: String,
    pub format: Format,
    /// In the order of their paths. There is at least one.
    pub all: Vec<File>,
    /// Tells the agent of files that were left out.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct File {
    pub object: Object,
    /// The columns and values that the file has from partition folders, such as `year=2024`.
    partitions: IndexMap<String, String>,
}

/// Why a name that the rules allow is not a table.
#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("{}", .cause.msg)]
    InvalidPattern { cause: glob::PatternError },
    #[error("nothing is there, or it is empty")]
    Empty,
    #[error(
        "only files whose names end in .parquet, .csv, .tsv, .jsonl, .ndjson or .json can be read"
    )]
    UnknownFormat,
    #[error(
        "it has both {} and {} files: name one file, or end the path in /*.{}",
        .first.name(), .second.name(), .first.name()
    )]
    MixedFormats { first: Format, second: Format },
}

impl Format {
    /// The format that a file's extension stands for. A `.gz` after the extension is ignored.
    pub fn of(path: &AllowedPath) -> Option<Self> {
        let name = path.file_name().to_lowercase();
        match name.strip_suffix(".gz").unwrap_or(&name).rsplit_once('.')?.1 {
            "parquet" | "parq" | "pq" => Some(Self::Parquet),
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            "jsonl" | "ndjson" | "json" => Some(Self::JsonLines),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Parquet => "parquet",
            Self::Csv => "csv",
            Self::Tsv => "tsv",
            Self::JsonLines => "jsonl",
        }
    }
}

impl Selection {
    /// Checks a table's name against the rules. No store is asked.
    pub fn new(rules: &Rules, name: &str) -> Result<Self> {
        let path = rules.admit(name)?;
        let folder = name.split_once('*').and_then(|(before_star, _)| before_star.rsplit_once('/'));
        let Some((folder, _)) = folder else {
            return Ok(Self { name: name.into(), path, pattern: None });
        };
        // Only `*` is a wildcard here, so `?` and brackets are escaped.
        let literals = name[folder.len() + 1..].trim_end_matches('/').split('*');
        let pattern = Pattern::new(&Vec::from_iter(literals.map(Pattern::escape)).join("*"))
            .map_err(|cause| Fault::failed(SelectionError::InvalidPattern { cause }).at(name))?;
        Ok(Self { name: name.into(), path: rules.admit(folder)?, pattern: Some(pattern) })
    }

    /// The file, if the name is that of a single file.
    pub async fn single_object(&self, store: &GuardedStore) -> Result<Option<Object>> {
        if self.pattern.is_some() || self.name.ends_with('/') {
            return Ok(None);
        }
        store.object(&self.path).await
    }

    /// Finds the table's files, which must all be of one format.
    pub async fn files(&self, store: &GuardedStore) -> Result<Files> {
        let mut notes = Vec::new();
        let mut objects = match self.single_object(store).await? {
            Some(object) => vec![object],
            None => self.walk(store, &mut notes).await?,
        };
        let format =
            common_format(&objects).map_err(|error| Fault::failed(error).at(&self.name))?;
        let found = objects.len();
        objects.retain(|object| Format::of(&object.path).is_some());
        if objects.len() < found {
            notes.push(format!("files of no known format are left out: {}", found - objects.len()));
        }
        objects.sort_by(|a, b| a.path.cmp(&b.path));
        let all = objects.into_iter().map(|object| {
            let (folders, _name) = self.relative(&object.path).rsplit_once('/').unwrap_or_default();
            let partitions = folders.split('/').filter_map(parse_partition).collect();
            File { object, partitions }
        });
        Ok(Files { name: self.name.clone(), format, all: all.collect(), notes })
    }

    /// Lists the folder and those below it, one level at a time, and returns the matching files.
    async fn walk(&self, store: &GuardedStore, notes: &mut Vec<String>) -> Result<Vec<Object>> {
        let max_objects = store.rules.limits.objects;
        let mut objects = Vec::new();
        let mut next_level = vec![self.path.clone()];
        let mut folder_count = 0;
        let mut has_omissions = false;
        while !next_level.is_empty() {
            let list = async |folder| store.list(&folder, "", usize::MAX).await;
            let pages = stream::iter(std::mem::take(&mut next_level)).map(list);
            let mut pages = std::pin::pin!(pages.buffer_unordered(MAX_CONCURRENT_LISTINGS));
            while let Some(page) = pages.try_next().await? {
                has_omissions |= page.has_omissions;
                for entry in page.entries.into_values() {
                    match entry {
                        // Spark and others keep their bookkeeping under such names.
                        _ if entry.path().file_name().starts_with(['.', '_']) => {}
                        Entry::Folder(folder) if self.may_contain_matches(&folder) => {
                            folder_count += 1;
                            next_level.push(folder);
                        }
                        Entry::File(file) if file.metadata.size > 0 && self.matches(&file.path) => {
                            objects.push(file);
                        }
                        _ => {}
                    }
                }
                if objects.len().max(folder_count) > max_objects {
                    let limit = Limit::ObjectsInTable(max_objects);
                    return Err(
                        LimitRefusal::TableTooLarge { table: self.name.clone(), limit }.into()
                    );
                }
            }
        }
        if has_omissions {
            notes.push("its folders have denied objects or links, which are left out".into());
        }
        Ok(objects)
    }

    /// The part of `path` that lies below the selection's own path.
    fn relative<'a>(&self, path: &'a AllowedPath) -> &'a str {
        path.relative()[self.path.relative().len()..].trim_start_matches('/')
    }

    fn matches(&self, file: &AllowedPath) -> bool {
        let Some(pattern) = &self.pattern else { return true };
        matches_path_or_parent(pattern, self.relative(file))
    }

    /// Whether a folder is worth listing: its path must match the pattern as far as the first `**`.
    fn may_contain_matches(&self, folder: &AllowedPath) -> bool {
        let Some(pattern) = &self.pattern else { return true };
        let segments = pattern.as_str().split('/').zip(self.relative(folder).split('/'));
        segments
            .take_while(|(glob, _)| *glob != "**")
            .all(|(glob, name)| Pattern::new(glob).is_ok_and(|glob| glob.matches(name)))
    }
}

/// The one format that `objects` have, not counting those of no known format.
fn common_format(objects: &[Object]) -> Result<Format, SelectionError> {
    let formats = BTreeSet::from_iter(objects.iter().filter_map(|object| Format::of(&object.path)));
    match Vec::from_iter(formats)[..] {
        [format] => Ok(format),
        [] if objects.is_empty() => Err(SelectionError::Empty),
        [] => Err(SelectionError::UnknownFormat),
        [first, second, ..] => Err(SelectionError::MixedFormats { first, second }),
    }
}

impl Files {
    pub fn total_bytes(&self) -> u64 {
        self.all.iter().map(|file| file.object.metadata.size).sum()
    }

    /// The columns that partition folders add. A column that the files have themselves wins.
    pub fn partition_columns(&self, file_columns: &Fields) -> Vec<Field> {
        let names =
            IndexSet::<_>::from_iter(self.all.iter().flat_map(|file| file.partitions.keys()));
        let to_field = |name: &String| {
            // A value such as `007` is a code, which would lose its zeros as a number.
            let is_integer = |text: &str| text.parse::<i64>().is_ok_and(|n| n.to_string() == text);
            let mut values = self.all.iter().filter_map(|file| file.partition_text(name));
            let data_type = if values.all(is_integer) { DataType::Int64 } else { DataType::Utf8 };
            Field::new(name, data_type, true)
        };
        names.into_iter().filter(|name| file_columns.find(name).is_none()).map(to_field).collect()
    }
}

impl File {
    /// The value that all of this file's rows have in one of [`Files::partition_columns`].
    pub fn partition_value(&self, column: &Field) -> ScalarValue {
        let text = self.partition_text(column.name());
        match column.data_type() {
            DataType::Int64 => ScalarValue::Int64(text.and_then(|text| text.parse().ok())),
            _ => ScalarValue::Utf8(text.map(Into::into)),
        }
    }

    fn partition_text(&self, column: &str) -> Option<&str> {
        self.partitions.get(column).map(String::as_str).filter(|text| *text != NULL_PARTITION)
    }
}
