//! The `[login]` table of a preset: where an agent logs in, and where it saves that login.
//!
//! It only describes the agent's own program. sandbox makes no request of a vendor's login itself.

use std::collections::BTreeMap;
use std::path::PathBuf;

use secrets::{LoginSpec, Name, TokenKind};
use serde::Deserialize;

/// An agent's own login, whose tokens are kept outside.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Login {
    /// The network rules that logging in, and being logged in, take.
    pub(crate) allow: Vec<String>,
    /// The URLs at which the agent gets tokens. A login that is found in a file is refreshed at the first.
    pub token_urls: Vec<String>,
    /// The hosts that get the access token.
    pub(crate) hosts: Vec<String>,
    /// The pages, without their query, that the agent may have the user's browser open.
    pub pages: Vec<String>,
    /// The field of a response in which the agent is given an API key for its login.
    key_field: Option<String>,
    /// Variables for a machine that can open a browser.
    #[serde(default)]
    pub(crate) with_browser: BTreeMap<String, String>,
    /// Variables for any other.
    #[serde(default)]
    pub(crate) without_browser: BTreeMap<String, String>,
    /// The JSON files in which the agent saves its login.
    pub files: Vec<LoginFile>,
}

/// A file of a login's. A dot in a key leads into an object.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoginFile {
    /// The file's path, relative to the home.
    pub file: PathBuf,
    /// The keys that hold tokens.
    pub tokens: BTreeMap<String, TokenKind>,
    /// The key that says when the access token expires, in milliseconds since 1970.
    pub expires_ms: Option<String>,
    /// The same in seconds.
    pub expires: Option<String>,
    /// The keys of the account's ID, and of its name.
    pub account: Vec<String>,
    /// The other keys that the agent needs. They go from the project of the login to every other, so
    /// none may name a program or a server.
    pub carry: Vec<String>,
    /// For a file with no token: the file that it belongs with.
    pub goes_with: Option<PathBuf>,
}

impl Login {
    /// Where the tokens of the login of this preset come from, and may go.
    pub fn spec(&self, preset: &str) -> LoginSpec {
        let host_of =
            |url: &String| netpolicy::HttpUrl::parse(url)?.target.to_string().parse().ok();
        LoginSpec {
            name: Name::of_login(preset),
            issuers: self.token_urls.iter().filter_map(host_of).collect(),
            hosts: self.hosts.iter().flat_map(|host| host.parse()).collect(),
            is_shared: true,
            server: None,
            key_field: self.key_field.clone(),
        }
    }
}
