//! Reads a root that is a prefix in a bucket on S3, GCS or Azure.

use std::fmt;
use std::io::{self, Read};
use std::ops::Range;

use bytes::Bytes;
use futures::TryStreamExt;
use jiff::Timestamp;
use object_store::client::HttpError;
use object_store::list::PaginatedListOptions;
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStoreExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::listing::{Metadata, Page};
use super::sign_in::{self, Client, SignInError};
use crate::fault::{Fault, Result, find_source};
use crate::rules::{AllowedPath, Bucket, Rules, Service};

/// A longer word in a store's error is not taken for a code.
const MAX_CODE_LEN: usize = 40;

pub(super) struct CloudStore {
    client: Box<dyn Client>,
    /// Is empty, or ends in a slash.
    prefix: String,
    /// Whether the store lists names in the order of their bytes, and can start at any name. Azure
    /// and S3's directory buckets do not qualify, so each page reads their whole folder.
    lists_in_order: bool,
}

/// What an agent is told of a store's error.
///
/// The message of `object_store` is never passed on. It has the URL, which can carry a token, and
/// the store's response, in which S3 repeats the key's id and the signed request.
#[derive(Debug, thiserror::Error)]
enum CloudError {
    #[error("the store cannot be reached: {cause}")]
    Unreachable { cause: String },
    #[error("a name in this folder has a control character, or a part that is empty or ..")]
    InvalidName,
    #[error("the store does not have it{0}")]
    NotFound(ErrorCodes),
    #[error("the store refuses the door's sign-in{0}")]
    SignInRefused(ErrorCodes),
    #[error("the bucket is in another region: set region")]
    WrongRegion,
    #[error("the store has failed or refused{0}")]
    Failed(ErrorCodes),
}

/// The HTTP status and the store's own code, where known. Displays as ` (403 AccessDenied)`.
#[derive(Debug)]
struct ErrorCodes(Vec<String>);

impl CloudStore {
    pub fn new(bucket: &Bucket) -> Result<Self, SignInError> {
        Ok(Self {
            client: sign_in::client(bucket)?,
            prefix: with_trailing_slash(&bucket.prefix),
            lists_in_order: bucket.service != Service::Azure && !bucket.name.ends_with("--x-s3"),
        })
    }

    /// `None` if there is no such object. An empty object counts as none, because some tools mark a
    /// folder with one.
    pub async fn metadata(&self, path: &AllowedPath) -> Result<Option<Metadata>> {
        match self.client.head(&self.key(path)?).await {
            Err(Error::NotFound { .. }) => Ok(None),
            meta => Ok(Some(to_metadata(&meta?)).filter(|metadata| metadata.size > 0)),
        }
    }

    /// The store's own page token never leaves this function, because it can contain a denied name.
    /// An agent's cursor is the last name that it was shown.
    pub async fn list(&self, rules: &Rules, page: &mut Page) -> Result<()> {
        let folder = self.prefix.clone() + &with_trailing_slash(page.folder.relative());
        let can_skip_ahead = self.lists_in_order && !page.cursor.is_empty();
        let mut options = PaginatedListOptions {
            offset: can_skip_ahead.then(|| format!("{folder}{}", page.cursor)),
            delimiter: Some("/".into()),
            ..Default::default()
        };
        loop {
            let prefix = (!folder.is_empty()).then_some(folder.as_str());
            let listed = self.client.list_paginated(prefix, options.clone()).await?;
            let subfolders = listed.result.common_prefixes.iter().map(|key| (key, None));
            let objects = listed.result.objects.iter();
            let objects = objects.map(|meta| (&meta.location, Some(to_metadata(meta))));
            for (key, metadata) in subfolders.chain(objects) {
                if let Some(name) = key.as_ref().strip_prefix(&folder)
                    && !name.contains('/')
                {
                    page.add_if_allowed(rules, name, metadata);
                }
            }
            let is_last = listed.page_token.as_ref().is_none_or(String::is_empty);
            if is_last || self.lists_in_order && page.is_full() {
                return Ok(());
            }
            options.offset = None;
            options.page_token = listed.page_token;
        }
    }

    /// Returns the bytes, and the metadata of the object that they have come from.
    pub async fn read_range(
        &self,
        path: &AllowedPath,
        range: Range<u64>,
    ) -> Result<(Bytes, Metadata)> {
        let options = GetOptions::new().with_range(Some(range));
        let response = self.client.get_opts(&self.key(path)?, options).await?;
        let metadata = to_metadata(&response.meta);
        Ok((response.bytes().await?, metadata))
    }

    pub async fn open(&self, path: &AllowedPath) -> Result<impl Read + Send + use<>> {
        let chunks = self.client.get(&self.key(path)?).await?.into_stream();
        let chunks = chunks.map_err(|error| io::Error::from(Fault::from(error)));
        Ok(SyncIoBridge::new(StreamReader::new(chunks)))
    }

    fn key(&self, path: &AllowedPath) -> Result<Path> {
        Ok(Path::parse(self.prefix.clone() + path.relative()).map_err(Error::from)?)
    }
}

/// Leaves out the client, whose own `Debug` could show a key.
impl fmt::Debug for CloudStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CloudStore").finish_non_exhaustive()
    }
}

fn with_trailing_slash(folder: &str) -> String {
    if folder.is_empty() { String::new() } else { format!("{folder}/") }
}

fn to_metadata(meta: &ObjectMeta) -> Metadata {
    Metadata {
        size: meta.size,
        modified: Timestamp::from_second(meta.last_modified.timestamp()).ok(),
        version: meta.e_tag.as_deref().unwrap_or_default().trim_matches('"').into(),
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::failed(CloudError::new(&error))
    }
}

impl CloudError {
    fn new(error: &Error) -> Self {
        if let Some(transport) = find_source::<HttpError>(error) {
            let cause = match find_source::<io::Error>(transport) {
                Some(system_error) => system_error.to_string(),
                None => format!("{:?}", transport.kind()),
            };
            return Self::Unreachable { cause };
        }
        let message = error.to_string();
        let codes = ErrorCodes::find_in(&message);
        match error {
            Error::InvalidPath { .. } => Self::InvalidName,
            Error::NotFound { .. } => Self::NotFound(codes),
            Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
                Self::SignInRefused(codes)
            }
            _ if message.contains("redirect") => Self::WrongRegion,
            _ => Self::Failed(codes),
        }
    }
}

impl ErrorCodes {
    /// `object_store` has the codes only in its message. Just one word is taken for each.
    fn find_in(message: &str) -> Self {
        let word_after = |marker: &str| {
            let (_, rest) = message.rsplit_once(marker)?;
            let word = rest.split(|c: char| !c.is_ascii_alphanumeric()).next()?;
            (1..=MAX_CODE_LEN).contains(&word.len()).then(|| word.to_owned())
        };
        Self(["status code: ", "<Code>"].into_iter().filter_map(word_after).collect())
    }
}

impl fmt::Display for ErrorCodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() { Ok(()) } else { write!(f, " ({})", self.0.join(" ")) }
    }
}
