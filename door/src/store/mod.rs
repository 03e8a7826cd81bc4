//! The fence: the one way to the bytes of a root.
//!
//! It takes only a [`Place`], and puts each name that a store lists to the rules. The engine has
//! no store of its own.

mod cloud;
mod local;
mod sign_in;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use jiff::Timestamp;

use cloud::Cloud;
use crate::fault::{Fault, Result};
use crate::rules::{Location, Place, Rules};
use crate::worker::Report;

pub use local::open_folder;

#[derive(Debug)]
pub struct Fence {
    pub rules: Rules,
    clouds: Mutex<HashMap<String, Arc<Cloud>>>,
    read: Mutex<HashSet<Place>>,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub place: Place,
    pub facts: Facts,
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub size: u64,
    pub modified: Option<Timestamp>,
    /// Differs once the object has been replaced.
    version: String,
}

/// What a folder holds, by name. A folder's name ends in a slash, and it has no facts.
pub struct Page {
    pub entries: BTreeMap<String, (Place, Option<Facts>)>,
    /// Whether anything was there that the door does not show.
    pub has_left_out: bool,
    folder: Place,
    after: String,
    most: usize,
}

enum Store<'a> {
    Local(&'a std::path::Path),
    Cloud(Arc<Cloud>),
}

/// Puts what it reads on the record.
struct Counted<R>(R);

impl Fence {
    pub fn new(rules: Rules) -> Self {
        Self { rules, clouds: Mutex::default(), read: Mutex::default() }
    }

    /// `None` if it is a folder, or is not there.
    pub async fn object(&self, place: &Place) -> Result<Option<Object>> {
        let facts = match self.store(place)? {
            Store::Local(top) => local::facts(top, place),
            Store::Cloud(_) if place.path().is_empty() => Ok(None),
            Store::Cloud(cloud) => cloud.facts(place).await,
        };
        let facts = facts.map_err(|fault| fault.within(place))?;
        Ok(facts.map(|facts| Object { place: place.clone(), facts }))
    }

    /// The first `most` entries whose names sort behind `after`.
    pub async fn list(&self, folder: &Place, after: &str, most: usize) -> Result<Page> {
        let (entries, after) = (BTreeMap::new(), after.into());
        let mut page = Page { entries, has_left_out: false, folder: folder.clone(), after, most };
        let listed = match self.store(folder)? {
            Store::Local(top) => local::list(top, &self.rules, &mut page),
            Store::Cloud(cloud) => cloud.list(&self.rules, &mut page).await,
        };
        listed.map(|()| page).map_err(|fault| fault.within(folder))
    }

    /// Fails if the object has been replaced: in another, a hidden column could lie at this range.
    pub async fn range(&self, object: &Object, range: Range<u64>) -> Result<Bytes> {
        let Object { place, facts } = object;
        let blame = |fault: Fault| fault.within(place);
        if range.start > range.end || range.end > facts.size {
            return Err(blame(Fault::failed("it is damaged, and points past its own end")));
        } else if range.is_empty() {
            return Ok(Bytes::new());
        }
        self.note(place);
        let (bytes, now) = match self.store(place)? {
            Store::Local(top) => local::range(top, place, range),
            Store::Cloud(cloud) => cloud.range(place, range).await,
        }
        .map_err(blame)?;
        Report::Bytes(bytes.len() as u64).send();
        match (now.size, &now.version) == (facts.size, &facts.version) {
            true => Ok(bytes),
            false => Err(blame(Fault::failed("it has changed while it was read: ask again"))),
        }
    }

    /// Its reads block.
    pub async fn open(&self, place: &Place) -> Result<Box<dyn Read + Send>> {
        self.note(place);
        Ok(match self.store(place)? {
            Store::Local(top) => Box::new(Counted(local::open_file(top, place)?)),
            Store::Cloud(cloud) => Box::new(Counted(cloud.open(place).await?)),
        })
    }

    fn store(&self, place: &Place) -> Result<Store<'_>> {
        let bucket = match &self.rules.root_of(place).location {
            Location::Local(top) => return Ok(Store::Local(top)),
            Location::Cloud(bucket) => bucket,
        };
        let clouds = &mut *self.clouds.lock().unwrap_or_else(PoisonError::into_inner);
        if !clouds.contains_key(place.root()) {
            let cloud = Cloud::new(bucket).map_err(|fault| fault.within(place.root()))?;
            clouds.insert(place.root().into(), cloud.into());
        }
        Ok(Store::Cloud(clouds[place.root()].clone()))
    }

    fn note(&self, place: &Place) {
        if self.read.lock().unwrap_or_else(PoisonError::into_inner).insert(place.clone()) {
            Report::Object(place.to_string()).send();
        }
    }
}

/// Why a store would refuse a place that the rules allow, as far as that shows with nothing sent.
pub fn foresee(rules: &Rules, place: &Place) -> Result<()> {
    match &rules.root_of(place).location {
        Location::Local(top) => match local::facts(top, place) {
            Err(fault) if fault.blocked.is_some() => Err(fault),
            _ => Ok(()),
        },
        Location::Cloud(_) => Ok(()),
    }
}

impl Page {
    fn offer(&mut self, rules: &Rules, name: &str, facts: Option<Facts>) {
        let key = format!("{name}{}", if facts.is_some() { "" } else { "/" });
        if key <= self.after {
            return;
        }
        match rules.admit(&format!("{}/{name}", self.folder)) {
            Ok(place) => _ = self.entries.insert(key, (place, facts)),
            Err(_) => self.has_left_out = true,
        }
        if self.entries.len() > self.most {
            self.entries.pop_last();
        }
    }
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| Report::Bytes(count as u64).send())
    }
}
