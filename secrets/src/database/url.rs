//! Splits a database's URL into its password and the rest.

use std::ops::Range;

use common::text::place_in;
use netpolicy::{CaBundle, Host, Target};
use percent_encoding::percent_decode_str;
use zeroize::Zeroizing;

use super::engine::Engine;
use super::options::{self, TlsOptions};
use crate::{DatabaseUrlError, Name, Value};

/// A database's URL without its password.
#[derive(Clone, Debug)]
pub struct Database {
    /// The kind of server.
    pub engine: Engine,
    /// Its host and port.
    pub target: Target,
    /// The user to log in as. It is empty if the URL names none.
    pub user: String,
    /// False if the URL has no password, or an empty one.
    pub has_password: bool,
    /// What the URL asks of the connection.
    pub tls: TlsOptions,
    /// The CAs in the file that the URL names, once that has been read.
    pub cas: Option<CaBundle>,
    /// What the sandbox's URL names in place of that file. It must have the run's CA.
    pub ca_file_inside: String,
    /// The URL's text, in the order in which it is put together again.
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Text(String),
    Password,
    CaFile,
}

/// A URL that has been taken apart.
struct Split<'a> {
    database: Database,
    password: Zeroizing<String>,
    /// The slices of the URL that hold a password.
    written_passwords: Vec<&'a str>,
}

impl Database {
    /// Returns `None` if `value` is not the URL of a database.
    pub fn of(value: &Value) -> Option<Result<Self, DatabaseUrlError>> {
        Some(split(value.expose())?.map(|split| split.database))
    }

    /// Where `url` has its password. Returns `None` if it is no valid URL of a database.
    pub(crate) fn password_places(url: &str) -> Option<Vec<Range<usize>>> {
        let passwords = split(url.trim())?.ok()?.written_passwords;
        Some(passwords.into_iter().map(|password| place_in(url, password)).collect())
    }

    /// True if `text` has the scheme of a database's URL.
    pub fn is_url(text: &str) -> bool {
        text.trim().split_once("://").is_some_and(|(scheme, _)| Engine::of_scheme(scheme).is_some())
    }

    /// Returns the password in `url`, which must be this database's. Where it has none, the result is a
    /// made-up value that nothing holds.
    pub fn password_in(&self, url: &Value) -> Result<Value, DatabaseUrlError> {
        match split(url.expose()).ok_or(DatabaseUrlError::Changed)?? {
            Split { database: same, password, .. }
                if (&same.parts, &same.target) == (&self.parts, &self.target) =>
            {
                Ok(Value::exact(if self.has_password { &password } else { "\0no password" }))
            }
            _ => Err(DatabaseUrlError::Changed),
        }
    }

    /// What stands for the password of the secret `name`. It needs no escape in a URL.
    pub fn placeholder(name: &Name) -> String {
        format!("sandbox-password-{name}")
    }

    /// The URL for the sandbox, with another password.
    pub fn url(&self, password: &str) -> String {
        let texts = self.parts.iter().map(|part| match part {
            Part::Text(text) => text.as_str(),
            Part::Password => password,
            Part::CaFile => &self.ca_file_inside,
        });
        texts.collect()
    }

    /// True if the rest of the URL shows the password, as when the user has the same name.
    pub(crate) fn shows(&self, password: &str) -> bool {
        !self.has_password || self.url("").contains(password)
    }
}

fn split(url: &str) -> Option<Result<Split<'_>, DatabaseUrlError>> {
    let (scheme, rest) = url.split_once("://")?;
    let (engine, is_tls_scheme) = Engine::of_scheme(scheme)?;
    Some(split_after_scheme(engine, is_tls_scheme, scheme, rest))
}

fn split_after_scheme<'a>(
    engine: Engine,
    is_tls_scheme: bool,
    scheme: &str,
    rest: &'a str,
) -> Result<Split<'a>, DatabaseUrlError> {
    if rest.contains("${") {
        return Err(DatabaseUrlError::Unexpanded);
    }
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (rest, fragment) = rest.split_at(rest.find('#').unwrap_or(rest.len()));
    let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let names = query.split('&').map(|pair| pair.split('=').next().unwrap_or_default());
    // Such an @ ends a password with a / or a ? in it, whose rest would be shown as part of the URL.
    if names.chain([path, fragment]).any(|text| text.contains('@')) {
        return Err(DatabaseUrlError::UnescapedPassword);
    }
    let (login, address) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (host, port) = Host::with_optional_port(address).or(Err(DatabaseUrlError::NotOneHost))?;
    let target = Target { host, port: port.unwrap_or(engine.default_port()) };
    if target.host.is_internal() {
        return Err(DatabaseUrlError::NotOneHost);
    }

    // redis-cli takes a login with no colon for a password.
    let (user, password) = match login.split_once(':') {
        None if engine == Engine::Redis => ("", login),
        split => split.unwrap_or((login, "")),
    };
    let before_password = &login[..login.len() - password.len()];
    let mut parts = vec![Part::Text(format!("{scheme}://{before_password}"))];
    parts.extend((!password.is_empty()).then_some(Part::Password));
    parts.push(Part::Text(format!("{}{path}", &authority[login.len()..])));
    let mut written_passwords = Vec::from_iter(Some(password).filter(|text| !text.is_empty()));
    let (mut user, mut password) = (decode(user), Zeroizing::new(decode(password)));

    let mut tls = TlsOptions::new(engine, is_tls_scheme, fragment);
    let (question_mark, query) = query.split_at(query.len().min(1));
    parts.push(Part::Text(question_mark.into()));
    let mut follows_password = false;
    for pair in query.split_inclusive('&') {
        let (pair, separator) = pair.split_at(pair.trim_end_matches('&').len());
        if follows_password && !pair.contains('=') {
            return Err(DatabaseUrlError::UnescapedPassword);
        }
        let (name, written) = pair.split_once('=').unwrap_or((pair, ""));
        let (key, value) = (options::normalise(&decode(name)), decode(written));
        let part = match key.as_str() {
            "auth" if engine != Engine::Redis => None,
            "auth" | "password" | "passwd" | "pwd" if !value.is_empty() => {
                *password = value;
                written_passwords.push(written);
                Some(Part::Password)
            }
            // What follows may be meant as a password, or as an option for TLS.
            _ if pair.contains('?') => return Err(DatabaseUrlError::SecondQuestionMark),
            "user" | "username" => {
                user = value;
                None
            }
            _ => tls.apply(engine, &key, &value)?.then_some(Part::CaFile),
        };
        follows_password = part == Some(Part::Password);
        match part {
            Some(part) => {
                parts.extend([Part::Text(format!("{name}=")), part, Part::Text(separator.into())])
            }
            None => parts.push(Part::Text(format!("{pair}{separator}"))),
        }
    }
    if follows_password && !["", "#insecure"].contains(&fragment) {
        return Err(DatabaseUrlError::UnescapedPassword);
    }
    parts.push(Part::Text(fragment.into()));
    let has_password = !password.is_empty();
    let database = Database {
        engine,
        target,
        user,
        has_password,
        tls: tls.finish(),
        cas: None,
        ca_file_inside: String::new(),
        parts,
    };
    Ok(Split { database, password, written_passwords })
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TlsMode;

    fn parse(url: &str) -> Result<(Database, Zeroizing<String>), DatabaseUrlError> {
        split(url).unwrap().map(|split| (split.database, split.password))
    }

    #[test]
    fn the_password_is_taken_out_and_the_rest_stays_as_it_is_written() {
        for (url, target, user, password, inside) in [
            (
                "postgres://me:p%40ss@db.example.com/shop?application_name=a",
                "db.example.com:5432",
                "me",
                "p@ss",
                "postgres://me:X@db.example.com/shop?application_name=a",
            ),
            (
                "postgresql+asyncpg://me@corp:a@b:c@127.0.0.1:6000",
                "localhost:6000",
                "me@corp",
                "a@b:c",
                "postgresql+asyncpg://me@corp:X@127.0.0.1:6000",
            ),
            (
                "jdbc:mysql://[::1]/shop?user=me@corp&password=pw&a=b",
                "localhost:3306",
                "me@corp",
                "pw",
                "jdbc:mysql://[::1]/shop?user=me@corp&password=X&a=b",
            ),
            ("redis://cache?auth=p?w", "cache:6379", "", "p?w", "redis://cache?auth=X"),
            ("redis://:pw@cache/2", "cache:6379", "", "pw", "redis://:X@cache/2"),
            (
                "rediss://pw@cache?ssl_ca_certs=ca.pem#x",
                "cache:6379",
                "",
                "pw",
                "rediss://X@cache?ssl_ca_certs=CA#x",
            ),
            (
                "postgres://me@localhost/dev",
                "localhost:5432",
                "me",
                "",
                "postgres://me@localhost/dev",
            ),
        ] {
            let (database, found) = parse(url).unwrap();
            assert_eq!(
                (&*database.target.to_string(), &*database.user, &**found),
                (target, user, password)
            );
            assert_eq!(Database { ca_file_inside: "CA".into(), ..database }.url("X"), inside);
        }
        assert!(split("https://me:pw@example.com").is_none());
    }

    #[test]
    fn a_url_that_could_show_its_password_or_lead_elsewhere_is_refused() {
        for url in [
            "postgres://me:12/ab@db",
            "postgres://me:p@ss/x@db",
            "mysql://me:12?ab@db",
            "redis://:12#ab@db",
            "mysql://db?password=12#ab",
            "mysql://db?password=12&ab",
        ] {
            assert_eq!(parse(url).unwrap_err(), DatabaseUrlError::UnescapedPassword, "{url}");
        }
        for option in [
            "sslpassword",
            "password1",
            "auth[]",
            "ssl[passphrase]",
            "trustCertificateKeyStorePassword",
            "auth_token",
        ] {
            let error = parse(&format!("mysql://db?{option}=a")).unwrap_err();
            assert_eq!(error, DatabaseUrlError::HoldsOtherSecret, "{option}");
        }
        assert!(
            !parse("mysql://db?allowCleartextPassword=true&auth=scram").unwrap().0.has_password
        );
        let error = parse("postgres://db?schema=a?password=b").unwrap_err();
        assert_eq!(error, DatabaseUrlError::SecondQuestionMark);
        for url in [
            "postgres:///shop",
            "postgres://a,b/shop",
            "postgres://me:pw@db?host=/tmp",
            "redis://mcp.sandbox.internal",
        ] {
            assert_eq!(parse(url).unwrap_err(), DatabaseUrlError::NotOneHost, "{url}");
        }
    }

    #[test]
    fn each_drivers_spelling_of_tls_is_understood() {
        for (url, mode) in [
            ("postgres://db", TlsMode::Prefer),
            ("postgres://db?sslmode=disable", TlsMode::Disable),
            ("postgres://db?sslmode=require", TlsMode::Require),
            ("postgres://db?channel_binding=require", TlsMode::Require),
            ("postgres://db?sslrootcert=ca.pem&sslmode=require", TlsMode::VerifyCa),
            ("postgres://db?sslrootcert=system", TlsMode::VerifyFull),
            ("postgres://db?ssl=true", TlsMode::VerifyFull),
            ("mysql://db?ssl-mode=VERIFY_IDENTITY", TlsMode::VerifyFull),
            ("mysql://db?sslaccept=strict", TlsMode::VerifyFull),
            ("mysql://db?ssl={\"rejectUnauthorized\":false}", TlsMode::Require),
            ("postgres://db?sslmode=require&sslaccept=strict", TlsMode::VerifyFull),
            (
                "mysql://db?ssl={\"rejectUnauthorized\":true,\"verifyIdentity\":false}",
                TlsMode::VerifyCa,
            ),
            ("mysql://db?ssl-verify-server-cert=true", TlsMode::VerifyFull),
            ("mysql://db?tls=skip-verify", TlsMode::Require),
            ("redis://db", TlsMode::Disable),
            ("rediss://db", TlsMode::VerifyFull),
            ("rediss://db?ssl_cert_reqs=CERT_NONE", TlsMode::Require),
        ] {
            assert_eq!(parse(url).unwrap().0.tls.mode, mode, "{url}");
        }
        assert!(parse("postgres://db?sslmode=verify").is_err());
    }

    #[test]
    fn libpqs_defaults_count_where_the_url_is_silent() {
        for (query, variable, file, mode, ca_file) in [
            ("", Some("verify-full"), None, TlsMode::VerifyFull, None),
            ("", None, Some("root.crt"), TlsMode::Prefer, None),
            ("", None, Some("system"), TlsMode::VerifyFull, None),
            ("sslmode=require", None, Some("root.crt"), TlsMode::VerifyCa, Some("root.crt")),
            ("sslmode=disable", Some("require"), Some("root.crt"), TlsMode::Disable, None),
            ("sslrootcert=system", None, Some("root.crt"), TlsMode::VerifyFull, None),
            ("sslrootcert=own.pem", None, Some("root.crt"), TlsMode::VerifyCa, Some("own.pem")),
        ] {
            let mut tls = parse(&format!("postgres://db?{query}")).unwrap().0.tls;
            tls.apply_libpq_defaults(variable, file.map(String::from));
            assert_eq!((tls.mode, tls.ca_file.as_deref()), (mode, ca_file), "{query}");
        }
    }
}
