//! Which objects a table's name stands for.

use std::collections::BTreeSet;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::ScalarValue;
use futures::{stream, StreamExt, TryStreamExt};
use glob::{MatchOptions, Pattern};
use indexmap::{IndexMap, IndexSet};

use crate::fault::{Fault, Result};
use crate::rules::{partition, Place, Rules};
use crate::store::{Fence, Object};

const LISTINGS_AT_ONCE: usize = 16;
const ENDINGS: &str = ".parquet, .csv, .tsv, .jsonl, .ndjson or .json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Parquet,
    Csv,
    Tsv,
    JsonLines,
}

/// A name that the rules allow: an object, a folder, or a folder with a pattern for what is below.
pub struct Selection {
    name: String,
    pub place: Place,
    pattern: Option<Pattern>,
}

pub struct Files {
    pub name: String,
    pub format: Format,
    /// In the order of their names. There is at least one.
    pub all: Vec<File>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct File {
    pub object: Object,
    /// What the folders on its way say of its rows, as in `year=2024`.
    parts: IndexMap<String, String>,
}

impl Format {
    pub fn of(place: &Place) -> Option<Self> {
        let name = place.name().to_lowercase();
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
    pub fn new(rules: &Rules, name: &str) -> Result<Self> {
        let place = rules.admit(name)?;
        let Some((folder, _)) = name.split_once('*').and_then(|(start, _)| start.rsplit_once('/'))
        else {
            return Ok(Self { name: name.into(), place, pattern: None });
        };
        let parts = name[folder.len() + 1..].trim_end_matches('/').split('*');
        let pattern = Pattern::new(&Vec::from_iter(parts.map(Pattern::escape)).join("*"));
        let pattern = pattern.map_err(|error| Fault::failed(error.msg).within(name))?;
        Ok(Self { name: name.into(), place: rules.admit(folder)?, pattern: Some(pattern) })
    }

    /// The object, if it names just one.
    pub async fn object(&self, fence: &Fence) -> Result<Option<Object>> {
        match self.pattern.is_some() || self.name.ends_with('/') {
            true => Ok(None),
            false => fence.object(&self.place).await,
        }
    }

    pub async fn files(&self, fence: &Fence) -> Result<Files> {
        let (name, mut notes) = (self.name.clone(), Vec::new());
        let fail = |words: String| Err(Fault::failed(words).within(&self.name));
        let mut objects = match self.object(fence).await? {
            Some(object) => vec![object],
            None => self.walk(fence, &mut notes).await?,
        };
        let count = objects.len();
        objects.retain(|own| Format::of(&own.place).is_some());
        let formats = BTreeSet::from_iter(objects.iter().flat_map(|own| Format::of(&own.place)));
        let format = match Vec::from_iter(formats)[..] {
            [format] => format,
            [] if count == 0 => return fail("nothing is there, or it is empty".into()),
            [] => return fail(format!("only files whose names end in {ENDINGS} can be read")),
            [first, second, ..] => {
                let (first, second) = (first.name(), second.name());
                return fail(format!(
                    "it has both {first} and {second} files: name one file, or end the path in /*.{first}"
                ));
            }
        };
        if objects.len() < count {
            notes.push(format!("files of no known format are left out: {}", count - objects.len()));
        }
        objects.sort_by(|one, other| one.place.cmp(&other.place));
        let file = |object: Object| {
            let folders = self.below(&object.place).rsplit_once('/').unwrap_or_default().0;
            let parts = folders.split('/').filter_map(partition).collect();
            File { object, parts }
        };
        Ok(Files { name, format, all: objects.into_iter().map(file).collect(), notes })
    }

    async fn walk(&self, fence: &Fence, notes: &mut Vec<String>) -> Result<Vec<Object>> {
        let limits = &fence.rules.limits;
        let (mut found, mut folders) = (Vec::new(), vec![self.place.clone()]);
        let (mut folder_count, mut has_left_out) = (0, false);
        while !folders.is_empty() {
            let list = async |folder| fence.list(&folder, "", usize::MAX).await;
            let pages = stream::iter(std::mem::take(&mut folders)).map(list);
            let mut pages = std::pin::pin!(pages.buffer_unordered(LISTINGS_AT_ONCE));
            while let Some(page) = pages.try_next().await? {
                has_left_out |= page.has_left_out;
                // Spark and others keep their own files under such names.
                let entries = page.entries.into_values();
                for (place, facts) in entries.filter(|own| !own.0.name().starts_with(['.', '_'])) {
                    match facts {
                        None if self.may_hold(&place) => {
                            folder_count += 1;
                            folders.push(place);
                        }
                        Some(facts) if facts.size > 0 && self.takes_in(&place) => {
                            found.push(Object { place, facts });
                        }
                        _ => {}
                    }
                }
                if found.len().max(folder_count) > limits.objects {
                    let limit = limits.for_each_call(
                        "objects",
                        "name a folder further down, or pick files with *",
                    );
                    return Err(Fault::blocked(format!("{} is past {limit}", self.name)));
                }
            }
        }
        if has_left_out {
            notes.push("its folders have denied objects or links, which are left out".into());
        }
        Ok(found)
    }

    fn below<'a>(&self, place: &'a Place) -> &'a str {
        place.path()[self.place.path().len()..].trim_start_matches('/')
    }

    fn takes_in(&self, file: &Place) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let path = self.below(file);
        let mut ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        self.pattern
            .as_ref()
            .is_none_or(|own| ends.any(|end| own.matches_with(&path[..end], options)))
    }

    fn may_hold(&self, folder: &Place) -> bool {
        let Some(pattern) = &self.pattern else { return true };
        let pairs = pattern.as_str().split('/').zip(self.below(folder).split('/'));
        pairs
            .take_while(|(part, _)| *part != "**")
            .all(|(part, name)| Pattern::new(part).is_ok_and(|own| own.matches(name)))
    }
}

impl Files {
    pub fn size(&self) -> u64 {
        self.all.iter().map(|file| file.object.facts.size).sum()
    }

    /// The columns that folders' names add to the files' own.
    pub fn part_columns(&self, own: &Fields) -> Vec<Field> {
        let names = IndexSet::<_>::from_iter(self.all.iter().flat_map(|file| file.parts.keys()));
        let column = |name: &String| {
            let is_number =
                |text: &str| text.parse::<i64>().is_ok_and(|own| own.to_string() == text);
            let is_numeric = self.all.iter().filter_map(|file| file.part(name)).all(is_number);
            Field::new(name, if is_numeric { DataType::Int64 } else { DataType::Utf8 }, true)
        };
        names.into_iter().filter(|name| own.find(name).is_none()).map(column).collect()
    }
}

impl File {
    /// For one of [`Files::part_columns`].
    pub fn value_of(&self, column: &Field) -> ScalarValue {
        let text = self.part(column.name());
        match column.data_type() {
            DataType::Int64 => ScalarValue::Int64(text.and_then(|own| own.parse().ok())),
            _ => ScalarValue::Utf8(text.map(Into::into)),
        }
    }

    fn part(&self, name: &str) -> Option<&str> {
        self.parts.get(name).map(String::as_str).filter(|own| *own != "__HIVE_DEFAULT_PARTITION__")
    }
}
