//! Reads what a database's URL asks of TLS, in the spellings of the usual drivers.

use super::engine::Engine;
use crate::DatabaseUrlError;

/// How the connection to the server is protected. The names are libpq's.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum TlsMode {
    /// No TLS.
    Disable,
    /// TLS if the server has it, with any certificate.
    Prefer,
    /// TLS, with any certificate.
    Require,
    /// TLS, with a certificate from a trusted CA.
    VerifyCa,
    /// The same, and the certificate must name the host.
    VerifyFull,
}

/// What a URL asks of the connection to its server.
#[derive(Clone, Debug)]
pub struct TlsOptions {
    /// Whether there must be TLS, and how the server is verified.
    pub mode: TlsMode,
    /// The file of the only CAs to trust.
    pub ca_file: Option<String>,
    /// True if the URL names a client certificate's key.
    pub names_client_key: bool,
    /// True if a PostgreSQL login must be bound to the TLS connection.
    pub binds_channel: bool,
    /// libpq's `require_auth`: the login methods that the server may ask for.
    pub allowed_methods: Option<String>,
    /// The mode that an option such as `sslmode` names outright. It wins over what the others imply.
    named_mode: Option<TlsMode>,
    names_system_cas: bool,
    /// True for Prisma's `sslaccept=strict`, which applies beside `sslmode`.
    is_strict: bool,
}

/// An option's name in lower case and without separators.
pub(super) fn normalise(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_'], "")
}

impl TlsOptions {
    pub(super) fn new(engine: Engine, is_tls_scheme: bool, fragment: &str) -> Self {
        let mode = match engine {
            Engine::Redis if !is_tls_scheme => TlsMode::Disable,
            Engine::Redis if fragment == "#insecure" => TlsMode::Require,
            Engine::Redis => TlsMode::VerifyFull,
            _ => TlsMode::Prefer,
        };
        Self {
            mode,
            ca_file: None,
            names_client_key: false,
            binds_channel: false,
            allowed_methods: None,
            named_mode: None,
            is_strict: false,
            names_system_cas: false,
        }
    }

    /// Applies one option of the query. Returns true if its value is the CA file.
    pub(super) fn apply(
        &mut self,
        engine: Engine,
        name: &str,
        value: &str,
    ) -> Result<bool, DatabaseUrlError> {
        let word = normalise(value);
        let is_on = matches!(word.as_str(), "1" | "on" | "true" | "yes");
        let is_off = matches!(word.as_str(), "" | "0" | "off" | "false" | "no");
        match name {
            "host" | "hostaddr" | "port" | "socket" | "unixsocket" | "service" => {
                return Err(DatabaseUrlError::NotOneHost);
            }
            _ if names_a_secret(name) && !is_on && !is_off => {
                return Err(DatabaseUrlError::HoldsOtherSecret);
            }
            "sslmode" => {
                self.named_mode =
                    Some(mode_named(&word).ok_or(DatabaseUrlError::UnknownOption("sslmode"))?)
            }
            "ssl" | "tls" if value.starts_with('{') => {
                let options = serde_json::from_str::<serde_json::Value>(value).unwrap_or_default();
                self.mode = match options["rejectUnauthorized"] == false {
                    true => TlsMode::Require,
                    false if options["verifyIdentity"] == false => TlsMode::VerifyCa,
                    false => TlsMode::VerifyFull,
                }
            }
            // A word such as `Amazon RDS` names a set of CAs.
            "ssl" | "tls" => self.mode = mode_named(&word).unwrap_or(TlsMode::VerifyFull),
            "sslaccept" if word == "strict" => self.is_strict = true,
            "sslaccept" => self.raise_to(TlsMode::Require),
            "usessl" | "requiressl" if is_on => self.raise_to(TlsMode::Require),
            "sslverifycert" | "verifyservercertificate" if is_on => {
                self.raise_to(TlsMode::VerifyCa)
            }
            "sslverifyidentity" | "sslverifyservercert" if is_on => {
                self.raise_to(TlsMode::VerifyFull)
            }
            "sslcertreqs" if word.ends_with("none") && self.mode > TlsMode::Require => {
                self.mode = TlsMode::Require
            }
            "sslcheckhostname" if !is_on && self.mode == TlsMode::VerifyFull => {
                self.mode = TlsMode::VerifyCa
            }
            "channelbinding" => {
                self.binds_channel = engine == Engine::Postgres && word == "require"
            }
            "requireauth" => self.allowed_methods = Some(value.into()),
            "sslkey" | "sslkeyfile" | "sslidentity" => self.names_client_key = true,
            "sslrootcert" if value == "system" => {
                self.names_system_cas = true;
                self.raise_to(TlsMode::VerifyFull)
            }
            "sslrootcert" | "sslca" | "sslcacerts" if !value.is_empty() => {
                self.ca_file = Some(value.into());
                return Ok(true);
            }
            _ => {}
        }
        Ok(false)
    }

    /// Settles the mode, once every option has been applied.
    pub(super) fn finish(mut self) -> Self {
        self.mode = self.named_mode.unwrap_or(self.mode);
        if self.is_strict && self.mode != TlsMode::Disable {
            self.raise_to(TlsMode::VerifyFull);
        }
        if self.binds_channel {
            self.raise_to(TlsMode::Require);
        }
        if self.ca_file.is_some() && self.mode != TlsMode::Disable {
            self.raise_to(TlsMode::VerifyCa);
        }
        self
    }

    /// Applies libpq's defaults, which count where the URL is silent: `PGSSLMODE`, and the CA file that
    /// `PGSSLROOTCERT` or the home has. They only ever make the connection stricter.
    pub fn apply_libpq_defaults(&mut self, mode: Option<&str>, ca_file: Option<String>) {
        let mode = mode.and_then(|text| mode_named(&normalise(text)));
        if let Some(mode) = mode.filter(|_| self.named_mode.is_none()) {
            self.raise_to(mode);
        }
        match ca_file.filter(|_| self.ca_file.is_none() && !self.names_system_cas) {
            Some(file) if file == "system" && self.mode != TlsMode::Disable => {
                self.raise_to(TlsMode::VerifyFull)
            }
            Some(file) if self.mode >= TlsMode::Require => {
                self.raise_to(TlsMode::VerifyCa);
                self.ca_file = Some(file);
            }
            _ => {}
        }
    }

    fn raise_to(&mut self, mode: TlsMode) {
        if self.mode < mode {
            self.mode = mode;
        }
    }
}

/// True for an option such as `sslpassword`, `password2`, `accessToken` or PHP's `auth[]`.
fn names_a_secret(name: &str) -> bool {
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == ']');
    name.starts_with("auth[")
        || ["pass", "passphrase", "passwd", "password", "pwd", "secret", "token"]
            .iter()
            .any(|word| name.ends_with(word))
}

fn mode_named(word: &str) -> Option<TlsMode> {
    Some(match word {
        "0" | "disable" | "disabled" | "false" | "none" | "off" => TlsMode::Disable,
        "allow" | "prefer" | "preferred" => TlsMode::Prefer,
        "noverify" | "require" | "required" | "skipverify" | "trust" => TlsMode::Require,
        "verifyca" => TlsMode::VerifyCa,
        "verifyfull" | "verifyidentity" => TlsMode::VerifyFull,
        _ => return None,
    })
}
