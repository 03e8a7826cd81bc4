//! The settings of credentials that are no variable's value: SSH keys, client certificates, GitHub
//! Apps and clouds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use netpolicy::{HttpUrl, Pattern};

use crate::origin::{Located, Origin};

/// `[ssh]`
pub struct Ssh {
    /// Where the table is.
    pub origin: Origin,
    /// The fingerprints of the keys in the user's agent that the command may use.
    pub keys: Vec<String>,
    /// Whether those keys may sign git's commits.
    pub may_sign_commits: bool,
}

/// One entry of `client_certificates`.
pub struct ClientCertificate {
    /// The hosts that are shown the certificate.
    pub hosts: Located<Pattern>,
    /// The PEM file of the certificate and its chain.
    pub cert: PathBuf,
    /// The PEM file of its private key.
    pub key: PathBuf,
    /// The PEM file of the CA that has signed the hosts' own certificates.
    pub ca: Option<PathBuf>,
}

/// A GitHub App, whose installation tokens are a secret's values.
#[derive(Clone)]
pub struct GithubApp {
    /// The app's ID, or its client ID.
    pub id: String,
    /// The PEM file of its private key.
    pub key: PathBuf,
    /// The user or organisation that has the repositories.
    pub owner: String,
    /// The repositories that a token is for, without their owner.
    pub repositories: Vec<String>,
    /// What a token may do there. With none, it may do all that the app may.
    pub permissions: BTreeMap<String, String>,
    /// The root of GitHub's API.
    pub api: HttpUrl,
}

/// One of the variables of an AWS credential.
#[derive(Clone, Copy, PartialEq)]
pub enum AwsPart {
    /// `AWS_ACCESS_KEY_ID`
    KeyId,
    /// `AWS_SECRET_ACCESS_KEY`
    SecretKey,
    /// `AWS_SESSION_TOKEN`, which lasting keys do not have.
    SessionToken,
}

/// `[aws]` or `[gcloud]`
#[derive(Default)]
pub(crate) struct Cloud {
    /// AWS's profile, or gcloud's configuration.
    pub profile: Option<String>,
    pub region: Option<String>,
    pub project: Option<String>,
    /// A server that takes AWS's place.
    pub endpoint: Option<HttpUrl>,
    pub buckets: Vec<Located<String>>,
    pub services: Vec<Located<String>>,
}

impl AwsPart {
    pub(crate) const ALL: [Self; 3] = [Self::KeyId, Self::SecretKey, Self::SessionToken];

    /// The variable that holds this part.
    pub fn variable(self) -> &'static str {
        match self {
            Self::KeyId => "AWS_ACCESS_KEY_ID",
            Self::SecretKey => "AWS_SECRET_ACCESS_KEY",
            Self::SessionToken => "AWS_SESSION_TOKEN",
        }
    }
}
