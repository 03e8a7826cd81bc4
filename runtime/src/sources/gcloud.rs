//! The access tokens that the user's gcloud has for a configuration.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jiff::Timestamp;
use policy::presets::cloud_settings::gcloud_directory;
use secrets::{Lease, RefreshError, Source, SourceError, Value, command_output};
use serde::Deserialize;
use zeroize::Zeroizing;

use super::error::FetchError;
use super::host::{Host, Occasion, TOOL_TIMEOUT, lifetime_until};

/// Unlike `print-access-token`, this command says when the token expires.
const ARGUMENTS: [&str; 5] =
    ["config", "config-helper", "--format=json(credential)", "--min-expiry=10m", "--quiet"];
/// For how long a token is used whose expiry gcloud does not know.
const UNKNOWN_LIFETIME: Duration = Duration::from_secs(300);

pub struct GcloudSource {
    pub host: Host,
    pub configuration: Option<String>,
}

#[derive(Deserialize)]
struct Output {
    credential: Credential,
}

#[derive(Deserialize)]
struct Credential {
    access_token: Zeroizing<String>,
    token_expiry: Option<Timestamp>,
}

impl GcloudSource {
    pub fn fetch(&self, occasion: Occasion, cancelled: &AtomicBool) -> Result<Lease, FetchError> {
        let _users_files = launcher::UsersFiles::enter();
        let mut arguments = Vec::from(ARGUMENTS.map(String::from));
        arguments.extend(self.configuration.iter().map(|name| format!("--configuration={name}")));
        let mut command =
            self.host.tool("gcloud", &arguments, vec![gcloud_directory(&self.host.project)])?;
        occasion.prepare(&mut command);
        let output =
            command_output(&mut command, TOOL_TIMEOUT, cancelled).map_err(|cause| match cause {
                SourceError::Failed(_) => {
                    FetchError::CloudTool { cause, login: "gcloud auth login".into() }
                }
                cause => cause.into(),
            })?;
        let Output { credential: Credential { access_token, token_expiry } } =
            serde_json::from_slice(&output)
                .map_err(|_| FetchError::NoCredential("gcloud auth print-access-token".into()))?;
        Ok(Lease {
            value: Value::new(access_token.as_bytes())?,
            lifetime: Some(token_expiry.map_or(UNKNOWN_LIFETIME, lifetime_until)),
        })
    }
}

impl Source for GcloudSource {
    fn renew(&self, cancelled: &AtomicBool) -> Result<Lease, RefreshError> {
        self.fetch(Occasion::Renewal, cancelled).map_err(|cause| cause.of_renewal("gcloud"))
    }
}
