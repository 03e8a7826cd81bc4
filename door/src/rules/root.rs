//! One entry of `[roots]`: a local folder or a prefix in a bucket, with its settings.

use std::path::{Path, PathBuf};

use toml_edit::Item;
use url::Url;

use super::names::check_segments;
use super::pattern::PathPattern;
use crate::environment::{self, DirectoryError};

const MAX_NAME_LEN: usize = 64;

#[derive(Debug)]
pub struct Root {
    pub location: Location,
    /// The location as the rules file spells it. This is for the user, and never for an agent.
    pub location_text: String,
    pub enabled: bool,
    pub(super) delimiter: Option<u8>,
    pub(super) decimal: Option<char>,
    /// The CSV files whose first row, on the user's word, is their only header.
    pub(super) has_header: Vec<PathPattern>,
}

#[derive(Debug)]
pub enum Location {
    /// An absolute path without `..`.
    Local(PathBuf),
    Cloud(Box<Bucket>),
}

/// A prefix in a bucket, or in an Azure container. The optional fields are the root's keys.
#[derive(Debug)]
pub struct Bucket {
    pub service: Service,
    pub name: String,
    /// Has no slash at either end.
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
    /// With keys from environment variables or files.
    Keys,
    /// As the machine itself, through its metadata service.
    Instance,
    Anonymous,
}

/// What the rules say about a CSV file, for the cases in which its contents leave a doubt.
#[derive(Clone, Copy, Debug)]
pub struct CsvHints {
    pub delimiter: Option<u8>,
    /// The decimal separator: a point or a comma.
    pub decimal: Option<char>,
    /// The first row names the columns, whatever it looks like.
    pub has_header: bool,
}

/// What is wrong with a root in the rules file. No message quotes a value, which could be a key.
#[derive(Debug, thiserror::Error)]
pub enum RootError {
    #[error("a root's name has up to {MAX_NAME_LEN} letters, digits, - and _")]
    InvalidName,
    #[error("add a path")]
    NoPath,
    #[error("a root is a folder or a URL, in quotes")]
    PathNotAString,
    #[error("a root is one folder, with no variable and no wildcard")]
    NotOneFolder,
    #[error(transparent)]
    NoHome(#[from] DirectoryError),
    #[error("a root is a folder, or starts with s3://, gs:// or az://")]
    UnknownScheme,
    #[error("expected {scheme}://BUCKET/PREFIX, with no key and no wildcard")]
    InvalidBucketUrl { scheme: String },
    #[error("enabled is true or false")]
    InvalidEnabled,
    #[error("{key} is a string in quotes")]
    NotAString { key: String },
    #[error("decimal is \".\" or \",\"")]
    InvalidDecimal,
    #[error("delimiter is one character, such as \";\" or \"\\t\"")]
    InvalidDelimiter,
    #[error("endpoint is a URL such as https://s3.example.com, with no key in it")]
    InvalidEndpoint,
    #[error("sign_in is \"keys\", \"instance\" or \"anonymous\"")]
    InvalidSignIn,
    #[error("a local folder takes no {key}")]
    OnlyForCloud { key: String },
    #[error("{key} is only for s3://")]
    OnlyForS3 { key: String },
    #[error("account is only for az://")]
    AccountOnlyForAzure,
    #[error("a profile is only for sign_in = \"keys\"")]
    ProfileWithoutKeys,
}

impl Root {
    pub(super) const KEYS: [&str; 10] = [
        "path",
        "enabled",
        "endpoint",
        "region",
        "profile",
        "account",
        "sign_in",
        "delimiter",
        "decimal",
        "has_header",
    ];

    pub(super) fn check_name(name: &str) -> Result<(), RootError> {
        let is_valid = (1..=MAX_NAME_LEN).contains(&name.len()) && is_alphanumeric_or(name, "-_");
        if is_valid { Ok(()) } else { Err(RootError::InvalidName) }
    }

    /// A root with the default settings. A relative folder is taken from the file at `rules_path`.
    pub(super) fn new(location_text: &str, rules_path: &Path) -> Result<Self, RootError> {
        let location = match location_text.split_once("://") {
            Some((scheme, rest)) => Location::Cloud(Bucket::new(scheme, rest)?.into()),
            None => Location::Local(local_folder(location_text, rules_path)?),
        };
        Ok(Self {
            location,
            location_text: location_text.into(),
            enabled: true,
            delimiter: None,
            decimal: None,
            has_header: Vec::new(),
        })
    }

    /// Applies one of [`Root::KEYS`], other than `path` and `has_header`.
    pub(super) fn set(&mut self, key: &str, item: &Item) -> Result<(), RootError> {
        let text = || {
            let text = item.as_str().filter(|text| !text.is_empty());
            text.ok_or_else(|| RootError::NotAString { key: key.into() })
        };
        match (key, &mut self.location) {
            ("enabled", _) => self.enabled = item.as_bool().ok_or(RootError::InvalidEnabled)?,
            ("decimal", _) => match text()?.parse() {
                Ok(separator @ ('.' | ',')) => self.decimal = Some(separator),
                _ => return Err(RootError::InvalidDecimal),
            },
            ("delimiter", _) => match text()?.as_bytes() {
                [byte] if !b"\"\r\n".contains(byte) => self.delimiter = Some(*byte),
                _ => return Err(RootError::InvalidDelimiter),
            },
            (_, Location::Local(_)) => return Err(RootError::OnlyForCloud { key: key.into() }),
            (_, Location::Cloud(bucket)) => bucket.set(key, text()?)?,
        }
        Ok(())
    }
}

impl Location {
    /// The `kind` that the tool `roots` gives.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Local(_) => "local",
            Self::Cloud(bucket) => match bucket.service {
                Service::S3 => "s3",
                Service::Gcs => "gcs",
                Service::Azure => "azure",
            },
        }
    }
}

impl Bucket {
    /// Takes the two halves of `SCHEME://BUCKET/PREFIX`.
    fn new(scheme: &str, rest: &str) -> Result<Self, RootError> {
        let service = match scheme {
            "s3" => Service::S3,
            "gs" => Service::Gcs,
            "az" => Service::Azure,
            _ => return Err(RootError::UnknownScheme),
        };
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if !is_alphanumeric_or(name, "-_.")
            || check_segments(rest).is_err()
            || rest.contains(['*', '?'])
        {
            return Err(RootError::InvalidBucketUrl { scheme: scheme.into() });
        }
        Ok(Self {
            service,
            name: name.into(),
            prefix: prefix.into(),
            endpoint: None,
            region: None,
            profile: None,
            account: None,
            sign_in: SignIn::Keys,
        })
    }

    fn set(&mut self, key: &str, text: &str) -> Result<(), RootError> {
        match (key, self.service) {
            ("region", Service::S3) => self.region = Some(text.into()),
            ("profile", Service::S3) => self.profile = Some(text.into()),
            ("account", Service::Azure) => self.account = Some(text.into()),
            ("endpoint", _) => self.endpoint = Some(parse_endpoint(text)?),
            ("sign_in", _) => {
                self.sign_in = match text {
                    "keys" => SignIn::Keys,
                    "instance" => SignIn::Instance,
                    "anonymous" => SignIn::Anonymous,
                    _ => return Err(RootError::InvalidSignIn),
                }
            }
            ("account", _) => return Err(RootError::AccountOnlyForAzure),
            _ => return Err(RootError::OnlyForS3 { key: key.into() }),
        }
        if self.profile.is_some() && self.sign_in != SignIn::Keys {
            return Err(RootError::ProfileWithoutKeys);
        }
        Ok(())
    }
}

fn local_folder(text: &str, rules_path: &Path) -> Result<PathBuf, RootError> {
    if text.is_empty() || text.starts_with('$') || text.contains(['*', '\0']) {
        return Err(RootError::NotOneFolder);
    }
    Ok(common::door::local_root(rules_path, &environment::home()?, text))
}

/// A password or a query is refused, because no key belongs in the rules file.
fn parse_endpoint(text: &str) -> Result<Url, RootError> {
    let url = Url::parse(text).map_err(|_| RootError::InvalidEndpoint)?;
    let is_http = ["http", "https"].contains(&url.scheme());
    if is_http && url.password().is_none() && url.query().is_none() {
        Ok(url)
    } else {
        Err(RootError::InvalidEndpoint)
    }
}

fn is_alphanumeric_or(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
