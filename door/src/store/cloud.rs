//! A root that is a prefix on S3, GCS or Azure.

use std::fmt;
use std::io::{self, Read};
use std::ops::Range;

use bytes::Bytes;
use futures::TryStreamExt;
use jiff::Timestamp;
use object_store::client::HttpError;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::fault::{causes, Fault, Result};
use crate::rules::{Bucket, Place, Rules, Service};
use super::{sign_in, Facts, Page};

pub(super) trait Client: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> Client for T {}

pub(super) struct Cloud {
    client: Box<dyn Client>,
    /// Empty, or with a slash at its end.
    prefix: String,
    /// Whether it lists in the order of the names' bytes, from any name on.
    is_ordered: bool,
}

impl Cloud {
    pub fn new(bucket: &Bucket) -> Result<Self> {
        let is_ordered = bucket.service != Service::Azure && !bucket.name.ends_with("--x-s3");
        let prefix = as_folder(bucket.prefix.clone());
        Ok(Self { client: sign_in::client(bucket)?, prefix, is_ordered })
    }

    pub async fn facts(&self, place: &Place) -> Result<Option<Facts>> {
        match self.client.head(&self.key(place)?).await {
            Err(Error::NotFound { .. }) => Ok(None),
            // Some tools mark a folder with an empty object.
            meta => Ok(Some(facts_of(&meta?)).filter(|facts| facts.size > 0)),
        }
    }

    /// The store's own token for the next page stays here, as it can spell a denied name.
    pub async fn list(&self, rules: &Rules, page: &mut Page) -> Result<()> {
        let folder = self.prefix.clone() + &as_folder(page.folder.path().into());
        let resumes = self.is_ordered && !page.after.is_empty();
        let mut options = PaginatedListOptions {
            offset: resumes.then(|| format!("{folder}{}", page.after)),
            delimiter: Some("/".into()),
            ..Default::default()
        };
        loop {
            let prefix = Some(&*folder).filter(|own| !own.is_empty());
            let listed = self.client.list_paginated(prefix, options.clone()).await?;
            let objects = listed.result.objects.iter();
            let objects = objects.map(|own| (&own.location, Some(facts_of(own))));
            for (key, facts) in
                listed.result.common_prefixes.iter().map(|own| (own, None)).chain(objects)
            {
                let name = key.as_ref().strip_prefix(&folder).filter(|own| !own.contains('/'));
                name.into_iter().for_each(|name| page.offer(rules, name, facts.clone()));
            }
            (options.offset, options.page_token) = (None, listed.page_token);
            if options.page_token.as_ref().is_none_or(String::is_empty)
                || self.is_ordered && page.entries.len() == page.most
            {
                return Ok(());
            }
        }
    }

    pub async fn range(&self, place: &Place, range: Range<u64>) -> Result<(Bytes, Facts)> {
        let options = GetOptions::new().with_range(Some(range));
        let got = self.client.get_opts(&self.key(place)?, options).await?;
        let facts = facts_of(&got.meta);
        Ok((got.bytes().await?, facts))
    }

    pub async fn open(&self, place: &Place) -> Result<impl Read + Send + use<>> {
        let chunks = self.client.get(&self.key(place)?).await?.into_stream();
        let chunks = chunks.map_err(|error| io::Error::from(Fault::from(error)));
        Ok(SyncIoBridge::new(StreamReader::new(chunks)))
    }

    fn key(&self, place: &Place) -> Result<Path> {
        Ok(Path::parse(self.prefix.clone() + place.path()).map_err(Error::from)?)
    }
}

fn as_folder(path: String) -> String {
    if path.is_empty() { path } else { path + "/" }
}

fn facts_of(meta: &ObjectMeta) -> Facts {
    Facts {
        size: meta.size,
        modified: Timestamp::from_second(meta.last_modified.timestamp()).ok(),
        version: meta.e_tag.as_deref().unwrap_or_default().trim_matches('"').into(),
    }
}

/// The library's own words are not passed on. They have the URL, which can carry a token, and the
/// store's answer, in which S3 repeats the key's id and the signed request.
impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let text = error.to_string();
        let after = |mark: &str| {
            let (_, rest) = text.rsplit_once(mark)?;
            let word = rest.split(|own: char| !own.is_ascii_alphanumeric()).next()?;
            Some(word).filter(|own| (1..=40).contains(&own.len()))
        };
        let said = Vec::from_iter([after("status code: "), after("<Code>")].into_iter().flatten());
        let said = if said.is_empty() { String::new() } else { format!(" ({})", said.join(" ")) };
        let transport = causes(&error).find_map(|cause| cause.downcast_ref::<HttpError>());
        Self::failed(match (&error, transport) {
            (_, Some(transport)) => {
                let system = causes(transport).find_map(|own| own.downcast_ref::<io::Error>());
                let why = system.map_or(format!("{:?}", transport.kind()), ToString::to_string);
                format!("the store cannot be reached: {why}")
            }
            (Error::InvalidPath { .. }, _) => {
                "a name in this folder has a control character, or a part that is empty or .."
                    .into()
            }
            (Error::NotFound { .. }, _) => format!("the store does not have it{said}"),
            (Error::PermissionDenied { .. } | Error::Unauthenticated { .. }, _) => {
                format!("the store refuses the door's sign-in{said}")
            }
            _ if text.contains("redirect") => "the bucket is in another region: set region".into(),
            _ => format!("the store has failed or refused{said}"),
        })
    }
}

impl fmt::Debug for Cloud {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Cloud")
    }
}
