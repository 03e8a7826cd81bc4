//! The order of a login: the greeting, TLS, the client's proof, and then the proxy's.

use std::io;

use secrets::{DatabaseSecret, Engine, TlsMode};

use super::filter::CommandFilter;
use super::packets::Sequence;
use super::plugins::{self, CACHING_SHA2, CLEAR_TEXT, NATIVE, SHA256_PASSWORD, scramble};
use super::wire::{self, Answer, Greeting};
use crate::error::{DatabaseRefusal, LoginFailure};
use crate::protocol::database::relay::LoggedIn;
use crate::protocol::database::session::{ClientError, LoginError, Session, placeholder};
use crate::protocol::database::stream::Stream;

const ACCESS_DENIED: u16 = 1045;
const BAD_HANDSHAKE: u16 = 1043;
const FAST_LOGIN_DONE: [u8; 2] = [1, 3];
const FULL_LOGIN_NEEDED: [u8; 2] = [1, 4];
/// No method needs more packets from the server.
const MAX_STEPS: usize = 8;

struct Server {
    stream: Stream,
    packets: Sequence,
}

pub(in crate::protocol::database) async fn log_in(
    session: &mut Session,
    client: &mut Stream,
    packets: &mut Sequence,
) -> Result<LoggedIn, LoginError> {
    let mut server = Server { stream: session.dial().await?, packets: Sequence::default() };
    let greeting = server.read(session, &session.secrets[0]).await?;
    let greeting = Greeting::parse(&greeting).ok_or_else(malformed)?;
    packets.write(client, &greeting.payload).await?;

    let mut payload = packets.read(client).await?;
    if Answer::is_tls_request(&payload) {
        session.accept_tls(client).await?;
        payload = packets.read(client).await?;
    }
    let mut answer = Answer::parse(&payload).ok_or(io::Error::from(io::ErrorKind::InvalidData))?;
    let plugin = if greeting.plugin == CACHING_SHA2 { CACHING_SHA2 } else { NATIVE };
    let secrets = session.secrets_of(&answer.user)?;
    let is_proved = |secret: &&DatabaseSecret, answer: &Answer| {
        scramble(&answer.plugin, placeholder(secret), &greeting.nonce)
            .is_some_and(|proof| proof == answer.proof)
    };
    // A client that starts with another method is asked for the server's usual one.
    if !secrets.iter().any(|secret| is_proved(&secret, &answer)) && answer.can_switch_plugin() {
        packets.write(client, &[&[0xfe], plugin, b"\0", &greeting.nonce, b"\0"].concat()).await?;
        (answer.plugin, answer.proof) = (plugin.into(), packets.read(client).await?);
    }
    let secret = secrets.iter().find(|secret| is_proved(secret, &answer));
    let secret = secret.ok_or_else(|| DatabaseRefusal::WrongPassword(secrets[0].name.clone()))?;
    let awaits_verdict = answer.plugin == CACHING_SHA2 && !answer.proof.is_empty();
    let password = session.acquire(secret).await?;

    if session.wants_tls(secret, client) && greeting.has_tls {
        server.write(session, &answer.start(true)).await?;
        session.connect_tls(&mut server.stream, secret).await?;
    } else if secret.database.tls.mode >= TlsMode::Require {
        return Err(LoginFailure::NoTls.into());
    }
    answer.plugin = plugin.into();
    answer.proof = scramble(plugin, password.as_bytes(), &greeting.nonce).unwrap_or_default();
    server.write(session, &answer.encode(server.stream.is_tls())).await?;
    let accepted =
        server.finish_login(session, secret, password.as_bytes(), greeting.nonce.clone()).await?;

    if awaits_verdict {
        packets.write(client, &FAST_LOGIN_DONE).await?;
    }
    packets.write(client, &accepted).await?;
    Ok(LoggedIn {
        server: server.stream,
        filter: Some(Box::new(CommandFilter::new(
            answer.has_query_attributes() && greeting.has_query_attributes,
        ))),
        pending: Vec::new(),
    })
}

pub(in crate::protocol::database) fn error_packet(
    error: ClientError,
    packets: &mut Sequence,
) -> Vec<u8> {
    let state = |state| packets.has_begun().then_some(state);
    let payload = match error {
        ClientError::Denied(text) => wire::error(ACCESS_DENIED, state("28000"), &text),
        ClientError::Unavailable(text) => wire::error(BAD_HANDSHAKE, state("08S01"), &text),
        ClientError::Verbatim(payload) => payload,
    };
    packets.frame(&payload)
}

impl Server {
    /// Answers the server until it accepts the login, and returns the packet that says so.
    async fn finish_login(
        &mut self,
        session: &Session,
        secret: &DatabaseSecret,
        password: &[u8],
        mut nonce: Vec<u8>,
    ) -> Result<Vec<u8>, LoginError> {
        let (is_tls, in_clear) = (self.stream.is_tls(), [password, b"\0"].concat());
        for _ in 0..MAX_STEPS {
            let packet = self.read(session, secret).await?;
            let answer = match &packet[..] {
                [0, ..] => return Ok(packet),
                step if step == FAST_LOGIN_DONE => continue,
                step if step == FULL_LOGIN_NEEDED && is_tls => in_clear.clone(),
                // This asks for the server's RSA key.
                step if step == FULL_LOGIN_NEEDED => vec![2],
                [1, key @ ..] => plugins::encrypt(password, &nonce, key).ok_or_else(malformed)?,
                _ => {
                    let plugin;
                    (plugin, nonce) = wire::parse_switch(&packet).ok_or_else(malformed)?;
                    match &plugin[..] {
                        SHA256_PASSWORD | CLEAR_TEXT if is_tls || password.is_empty() => {
                            in_clear.clone()
                        }
                        SHA256_PASSWORD => vec![1],
                        CLEAR_TEXT => {
                            return Err(LoginFailure::ForbiddenMethod(
                                "the password in clear, without TLS",
                            )
                            .into());
                        }
                        _ => scramble(&plugin, password, &nonce).ok_or_else(|| {
                            LoginFailure::UnknownMethod {
                                engine: Engine::MySql,
                                method: String::from_utf8_lossy(&plugin).into(),
                            }
                        })?,
                    }
                }
            };
            self.write(session, &answer).await?;
        }
        Err(malformed())
    }

    /// Reads a packet that is no error.
    async fn read(
        &mut self,
        session: &Session,
        secret: &DatabaseSecret,
    ) -> Result<Vec<u8>, LoginError> {
        let reply =
            self.packets.read(&mut self.stream).await.map_err(|error| session.lost(error))?;
        let failure = match wire::parse_error(&reply) {
            None => return Ok(reply),
            Some((ACCESS_DENIED, message)) => {
                LoginFailure::Rejected { name: secret.name.clone(), message }
            }
            Some((_, message)) => LoginFailure::Refused(message),
        };
        Err(LoginError::ServerSaid { failure, reply })
    }

    async fn write(&mut self, session: &Session, payload: &[u8]) -> Result<(), LoginError> {
        self.packets.write(&mut self.stream, payload).await.map_err(|error| session.lost(error))
    }
}

fn malformed() -> LoginError {
    LoginFailure::Malformed(Engine::MySql).into()
}
