//! The credentials that the user's AWS CLI has for a profile.
//!
//! A credential has three parts, each a secret of its own. They share one [`Session`], so that they are
//! renewed together.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use common::lock;
use common::text::shell_words;
use jiff::Timestamp;
use policy::AwsPart;
use policy::host_command::{self, HostCommandError};
use policy::presets::cloud_settings::{aws_files, aws_processes, aws_setting};
use secrets::{Lease, RefreshError, Source, SourceError, Value, command_output};
use serde::Deserialize;
use zeroize::Zeroizing;

use super::error::FetchError;
use super::host::{Host, Occasion, TOOL_TIMEOUT, lifetime_until};

pub struct Session {
    host: Host,
    profile: Option<String>,
    /// The credential, and when it must be renewed.
    current: Mutex<Option<(Credential, Option<Instant>)>>,
}

pub struct AwsSource {
    pub session: Arc<Session>,
    pub part: AwsPart,
}

/// What the CLI prints in the format `process`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Credential {
    access_key_id: Zeroizing<String>,
    secret_access_key: Zeroizing<String>,
    session_token: Option<Zeroizing<String>>,
    expiration: Option<Timestamp>,
}

impl Session {
    pub fn new(host: Host, profile: Option<String>) -> Arc<Self> {
        Arc::new(Self { host, profile, current: Mutex::default() })
    }

    /// Returns `None` for the session token of a credential that has none.
    pub fn part(
        &self,
        part: AwsPart,
        occasion: Occasion,
        cancelled: &AtomicBool,
    ) -> Result<Option<Lease>, FetchError> {
        let mut current = lock(&self.current);
        current.take_if(|(_, due)| due.is_some_and(|due| due <= Instant::now()));
        let (credential, due) = match &mut *current {
            Some(current) => current,
            empty => {
                let credential = self.fetch(occasion, cancelled)?;
                let due =
                    credential.expiration.map(|expiry| Instant::now() + lifetime_until(expiry));
                empty.insert((credential, due))
            }
        };
        let text = match part {
            AwsPart::KeyId => Some(&credential.access_key_id),
            AwsPart::SecretKey => Some(&credential.secret_access_key),
            AwsPart::SessionToken => credential.session_token.as_ref(),
        };
        let lifetime = due.map(|due| due.saturating_duration_since(Instant::now()));
        Ok(text
            .map(|text| Value::new(text.as_bytes()).map(|value| Lease { value, lifetime }))
            .transpose()?)
    }

    fn fetch(&self, occasion: Occasion, cancelled: &AtomicBool) -> Result<Credential, FetchError> {
        let _users_files = launcher::UsersFiles::enter();
        let project = &self.host.project;
        let profile =
            Vec::from_iter(self.profile.iter().map(|profile| format!("--profile={profile}")));
        let arguments = [
            &["configure", "export-credentials", "--format=process"].map(String::from)[..],
            &profile,
        ]
        .concat();
        let processes = aws_processes(project);
        let settings = aws_files(project)
            .into_iter()
            .chain(host_command::paths_in(project, &processes))
            .collect();
        let output = match self.host.tool("aws", &arguments, settings) {
            Ok(mut command) => {
                occasion.prepare(&mut command);
                command_output(&mut command, TOOL_TIMEOUT, cancelled)
            }
            Err(cause @ HostCommandError::NotOnPath) => {
                return self.keys_in_profile().ok_or(cause.into());
            }
            Err(cause) => return Err(cause.into()),
        };
        let command_line = |words: &[&str]| {
            shell_words(&Vec::from_iter(
                words.iter().copied().chain(profile.iter().map(String::as_str)),
            ))
        };
        match output {
            Ok(output) => serde_json::from_slice(&output).map_err(|_| {
                FetchError::NoCredential(command_line(&["aws", "configure", "export-credentials"]))
            }),
            // Version 1 of the CLI lacks the command.
            Err(cause @ SourceError::Failed(_)) => self.keys_in_profile().ok_or_else(|| {
                FetchError::CloudTool { cause, login: command_line(&["aws", "sso", "login"]) }
            }),
            Err(cause) => Err(cause.into()),
        }
    }

    /// A profile that assumes a role may have keys too, and they can do more than the role.
    fn keys_in_profile(&self) -> Option<Credential> {
        let setting =
            |key| aws_setting(&self.host.project, self.profile.as_deref(), key).map(Zeroizing::new);
        setting("role_arn").is_none().then_some(Credential {
            access_key_id: setting("aws_access_key_id")?,
            secret_access_key: setting("aws_secret_access_key")?,
            session_token: setting("aws_session_token"),
            expiration: None,
        })
    }
}

impl Source for AwsSource {
    fn renew(&self, cancelled: &AtomicBool) -> Result<Lease, RefreshError> {
        let lease = self
            .session
            .part(self.part, Occasion::Renewal, cancelled)
            .map_err(|cause| cause.of_renewal("the AWS CLI"))?;
        lease.ok_or_else(|| {
            "the AWS CLI: its credential no longer has a session token; start again".into()
        })
    }
}
