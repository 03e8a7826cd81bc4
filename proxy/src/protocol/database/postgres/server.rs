//! The proxy's login to the server.

use std::io;

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use ring::digest::{SHA256, SHA384, SHA512, digest};
use secrets::{DatabaseSecret, Engine, TlsOptions};

use super::client::read_message;
use super::wire::{self, message};
use crate::error::LoginFailure;
use crate::protocol::database::session::{LoginError, Session};
use crate::protocol::database::stream::Stream;

const SCRAM: &str = "scram-sha-256";
/// The object identifiers of RSA and ECDSA signatures with SHA-384, and with SHA-512.
const SIGNED_WITH_SHA384: [&[u8]; 2] =
    [b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0c", b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x03"];
const SIGNED_WITH_SHA512: [&[u8]; 2] =
    [b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01\x0d", b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x04"];

/// One login, after the startup message has been sent.
pub(super) struct ServerLogin<'a> {
    pub session: &'a Session,
    pub server: &'a mut Stream,
    pub secret: &'a DatabaseSecret,
    pub user: &'a [u8],
    pub password: &'a str,
}

impl ServerLogin<'_> {
    /// Returns once the server has accepted the login.
    pub async fn run(mut self) -> Result<(), LoginError> {
        let options = &self.secret.database.tls;
        let (code, data) = self.next_request().await?;
        match code {
            0 => return Ok(check_method(options, "none")?),
            3 => {
                check_method(options, "password")?;
                self.answer(&[self.password.as_bytes(), b"\0"].concat()).await?;
            }
            5 => {
                check_method(options, "md5")?;
                let salt = data.try_into().or(Err(malformed()))?;
                self.answer(
                    (md5_hash(self.user, self.password.as_bytes(), salt) + "\0").as_bytes(),
                )
                .await?;
            }
            10 => {
                check_method(options, SCRAM)?;
                self.scram(&String::from_utf8_lossy(&data)).await?;
            }
            7 => return Err(unknown("GSSAPI")),
            9 => return Err(unknown("SSPI")),
            other => return Err(unknown(&format!("number {other}"))),
        }
        self.expect(0).await.map(drop)
    }

    async fn scram(&mut self, offered: &str) -> Result<(), LoginError> {
        let (mechanism, binding) =
            match self.server.certificate().filter(|_| self.secret.database.tls.binds_channel) {
                Some(certificate) => (
                    SCRAM_SHA_256_PLUS,
                    ChannelBinding::tls_server_end_point(end_point(certificate)),
                ),
                None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
            };
        if !offered.split('\0').any(|name| name == mechanism) {
            return Err(match offered.contains(SCRAM_SHA_256) {
                true => LoginFailure::ForbiddenMethod("SCRAM without channel binding").into(),
                false => unknown(offered.split('\0').next().unwrap_or_default()),
            });
        }
        let mut scram = ScramSha256::new(self.password.as_bytes(), binding);
        let length = (scram.message().len() as u32).to_be_bytes();
        self.answer(&[mechanism.as_bytes(), b"\0", &length, scram.message()].concat()).await?;
        let challenge = self.expect(11).await?;
        // The server chooses how long this takes.
        let hashing = tokio::task::spawn_blocking(move || scram.update(&challenge).map(|()| scram));
        let mut scram = hashing.await.ok().and_then(Result::ok).ok_or_else(malformed)?;
        self.answer(scram.message()).await?;
        scram.finish(&self.expect(12).await?).map_err(|_| malformed())
    }

    async fn answer(&mut self, body: &[u8]) -> Result<(), LoginError> {
        self.server.send(&message(b'p', body)).await.map_err(|error| self.session.lost(error))
    }

    async fn expect(&mut self, wanted: u32) -> Result<Vec<u8>, LoginError> {
        let (code, data) = self.next_request().await?;
        if code == wanted { Ok(data) } else { Err(malformed()) }
    }

    /// The code and the data of the server's next request.
    async fn next_request(&mut self) -> Result<(u32, Vec<u8>), LoginError> {
        loop {
            match read_message(self.server).await.map_err(|error| self.session.lost(error))? {
                (b'R', body) => {
                    let (code, data) = body.split_first_chunk().ok_or_else(malformed)?;
                    return Ok((u32::from_be_bytes(*code), data.into()));
                }
                (b'E', body) => {
                    let text = wire::error_field(&body, b'M');
                    let failure = match &*wire::error_field(&body, b'C') {
                        "28P01" => {
                            LoginFailure::Rejected { name: self.secret.name.clone(), message: text }
                        }
                        _ => LoginFailure::Refused(text),
                    };
                    return Err(LoginError::ServerSaid { failure, reply: message(b'E', &body) });
                }
                (b'N', _) => {}
                _ => return Err(self.session.lost(io::ErrorKind::InvalidData.into())),
            }
        }
    }
}

/// Applies `require_auth`, which lists methods or else their negations, and `channel_binding`.
fn check_method(options: &TlsOptions, method: &'static str) -> Result<(), LoginFailure> {
    let is_listed =
        options.allowed_methods.as_ref().is_none_or(|list| match list.starts_with('!') {
            true => list.split(',').all(|item| item.trim_start_matches('!') != method),
            false => list.is_empty() || list.split(',').any(|item| item == method),
        });
    match is_listed && (method == SCRAM || !options.binds_channel) {
        true => Ok(()),
        false => Err(LoginFailure::ForbiddenMethod(method)),
    }
}

/// The hash of a certificate that RFC 5929 binds a login to. A wrong guess only fails the login.
fn end_point(certificate: &[u8]) -> Vec<u8> {
    let has =
        |ids: [&[u8]; 2]| ids.iter().any(|id| memchr::memmem::find(certificate, id).is_some());
    let algorithm = match (has(SIGNED_WITH_SHA384), has(SIGNED_WITH_SHA512)) {
        (true, _) => &SHA384,
        (_, true) => &SHA512,
        _ => &SHA256,
    };
    digest(algorithm, certificate).as_ref().into()
}

fn malformed() -> LoginError {
    LoginFailure::Malformed(Engine::Postgres).into()
}

fn unknown(method: &str) -> LoginError {
    LoginFailure::UnknownMethod { engine: Engine::Postgres, method: method.into() }.into()
}
