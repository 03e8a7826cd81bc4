//! What a package tool needs inside a sandbox.

use std::collections::BTreeSet;
use std::path::PathBuf;

use http::Uri;
use percent_encoding::percent_decode_str;

use super::error::RegistryError;

/// The name of the generated file that holds cargo's settings.
pub const CARGO_CONFIG: &str = "cargo.toml";

/// What it takes for a tool to fetch packages inside, and not to publish any.
#[derive(Default)]
pub struct Setup {
    /// The hosts of the registries, and of their downloads.
    pub hosts: BTreeSet<String>,
    /// The end of the paths to which fetching sends a `POST`. All else is `GET` and `HEAD`.
    pub post_path: Option<&'static str>,
    pub tokens: Vec<Token>,
    pub env: Vec<(&'static str, String)>,
    /// The name and the text of a generated file with the tool's settings.
    pub generated_file: Option<(&'static str, String)>,
    /// The user's files that may hold a token.
    pub token_files: Vec<PathBuf>,
}

/// A registry's token or password, which becomes a secret.
pub struct Token {
    /// The secret's name.
    pub name: String,
    pub value: String,
    /// The token may be sent to these URLs, and to the paths under them.
    pub urls: Vec<Url>,
}

/// The URL of a registry.
#[derive(Clone)]
pub struct Url {
    pub is_plain_http: bool,
    /// With its port, if the URL names one.
    pub host: String,
    /// With no slash at its end.
    pub path: String,
    /// The user's name and the password.
    pub login: Option<(String, String)>,
}

impl Setup {
    /// Adds a token, and returns its placeholder. A second token of the same name gets a number.
    pub fn add_token(&mut self, name: &str, value: String, urls: Vec<Url>) -> String {
        let name = match self.tokens.iter().filter(|token| token.name.starts_with(name)).count() {
            0 => name.to_owned(),
            count => format!("{name}_{}", count + 1),
        };
        let placeholder = format!("sandbox:resolve:env:{name}");
        self.tokens.push(Token { name, value, urls });
        placeholder
    }

    /// Allows fetching from the host of `url`.
    pub fn add_registry(&mut self, url: &str) -> Result<Url, RegistryError> {
        let url = Url::parse(url).ok_or(RegistryError::NotHttp)?;
        self.hosts.insert(url.host.clone());
        Ok(url)
    }
}

impl Url {
    /// The text may start with a prefix such as `sparse+`, and end in a template such as `{crate}`.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split('{').next()?.split_once("://")?;
        let is_plain_http = match scheme.rsplit('+').next()? {
            "http" => true,
            "https" => false,
            _ => return None,
        };
        let uri: Uri = format!("https://{rest}").parse().ok()?;
        let authority = uri.authority()?.as_str();
        let (login, host) = match authority.rsplit_once('@') {
            Some((login, host)) => (Some(login.split_once(':').unwrap_or((login, ""))), host),
            None => (None, authority),
        };
        netpolicy::Host::with_optional_port(host).ok()?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some(Self {
            is_plain_http,
            host: host.into(),
            path: uri.path().trim_end_matches('/').into(),
            login: login.map(|(user, password)| (decoded(user), decoded(password))),
        })
    }

    /// The URL one directory up. The packages of an index often lie beside it.
    pub fn parent(&self) -> Self {
        Self { path: self.path.rsplit_once('/').unwrap_or_default().0.into(), ..self.clone() }
    }

    /// The URL as text, with `login` in place of its own. `login` may be empty.
    pub fn with_login(&self, login: &str) -> String {
        let scheme = if self.is_plain_http { "http" } else { "https" };
        let at_sign = if login.is_empty() { "" } else { "@" };
        format!("{scheme}://{login}{at_sign}{}{}/", self.host, self.path)
    }
}
