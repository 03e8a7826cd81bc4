//! What the logins of all engines share: the permit, the secret, TLS, and the report of a failure.

use std::io;

use lens::Network;
use netpolicy::Host;
use rustls::pki_types::ServerName;
use secrets::{Call, DatabaseSecret, Engine, RequestInfo, TlsMode};
use zeroize::Zeroizing;

use super::stream::Stream;
use crate::client::Client;
use crate::credentials;
use crate::decision::Permit;
use crate::error::{DatabaseRefusal, Failure, LoginFailure, Refusal, UpstreamError};
use crate::protocol::connection::ConnectionVerdict;
use crate::protocol::destination::Destination;

/// One client's connection to a database.
pub(super) struct Session {
    pub destination: Destination,
    pub engine: Engine,
    /// The secrets whose URL names this server. There is at least one.
    pub secrets: Vec<DatabaseSecret>,
    pub call: Call,
    /// Set once the connection is in the log as Allowed.
    pub permit: Option<Permit>,
    verdict: ConnectionVerdict,
}

/// Why a login has ended with no session.
pub(super) enum LoginError {
    /// The client has left, or its side is broken. It cannot be told anything.
    Client(io::Error),
    Refused(Refusal),
    Server(LoginFailure),
    /// The server has sent an error. `reply` is that, for the client.
    ServerSaid {
        failure: LoginFailure,
        reply: Vec<u8>,
    },
    /// The server could not be dialled, and that is in the log.
    Logged(Failure),
}

/// What a client is told in its own protocol.
pub(super) enum ClientError {
    /// It may not log in.
    Denied(String),
    /// The server cannot be used.
    Unavailable(String),
    /// These bytes from the server.
    Verbatim(Vec<u8>),
}

impl Session {
    pub fn new(
        destination: Destination,
        verdict: ConnectionVerdict,
        mut secrets: Vec<DatabaseSecret>,
    ) -> Option<Self> {
        let engine = secrets.first()?.database.engine;
        secrets.retain(|secret| secret.database.engine == engine);
        // Whether there is TLS is the URL's to say, so the rule against plain HTTP does not apply.
        let target = Some(destination.target.clone());
        let request = RequestInfo {
            target,
            tls: true,
            methods: vec![engine.to_string()],
            path: String::new(),
        };
        Some(Self {
            call: destination.credentials(request),
            destination,
            engine,
            secrets,
            permit: None,
            verdict,
        })
    }

    /// Logs the connection as Allowed, and dials the server.
    pub async fn dial(&mut self) -> Result<Stream, LoginError> {
        let grant = match &self.verdict {
            ConnectionVerdict::Allowed(grant) => grant.clone(),
            ConnectionVerdict::Refused(refusal) | ConnectionVerdict::AskPerRequest(refusal) => {
                return Err(refusal.clone().into());
            }
            _ => return Err(DatabaseRefusal::NoConnectionRule.into()),
        };
        // With several secrets, only the login shows which is meant.
        if let [only] = &self.secrets[..] {
            self.call.want_password(only);
            credentials::check_available(&mut self.call).await?;
        }
        let permit = self.permit.insert(self.destination.permit(self.event(), grant)?);
        match self.destination.context.dialler.dial(permit).await {
            Ok(server) => Ok(Stream::Plain(Client::new(server))),
            Err(Failure::Upstream(error)) => Err(LoginError::Logged(self.fail(error).into())),
            Err(blocked) => Err(LoginError::Logged(blocked)),
        }
    }

    /// The secrets that log in as `user`.
    pub fn secrets_of(&self, user: &[u8]) -> Result<Vec<DatabaseSecret>, DatabaseRefusal> {
        // A URL with no user leaves it to the client, which has a default or an option for it.
        let is_for_user = |secret: &&DatabaseSecret| match (&*secret.database.user, self.engine) {
            ("", Engine::Redis) => user == b"default",
            (own, _) => own.is_empty() || own.as_bytes() == user,
        };
        let secrets = Vec::from_iter(self.secrets.iter().filter(is_for_user).cloned());
        match secrets.is_empty() {
            true => Err(DatabaseRefusal::OtherUser(String::from_utf8_lossy(user).into())),
            false => Ok(secrets),
        }
    }

    /// Spends a use of the secret, and returns its password.
    pub async fn acquire(
        &mut self,
        secret: &DatabaseSecret,
    ) -> Result<Zeroizing<String>, LoginError> {
        self.call.want_password(secret);
        credentials::acquire(&mut self.call).await?;
        self.permit.iter().for_each(|permit| permit.note_swapped(self.call.secret_names()));
        Ok(self.call.password(secret))
    }

    /// Ends the client's TLS with a certificate from the run's CA.
    pub async fn accept_tls(&self, client: &mut Stream) -> Result<(), LoginError> {
        let Destination { context, target, .. } = &self.destination;
        let config = context.authority.database_config(&target.host, self.engine)?;
        client.accept_tls(config).await.map_err(|cause| {
            Refusal::from(crate::error::ConnectionRefusal::TlsHandshake { cause: cause.into() })
                .into()
        })
    }

    /// True if the server is to be asked for TLS. Where the URL leaves that open, traffic that stays on
    /// this machine goes without, unless the client has used it.
    pub fn wants_tls(&self, secret: &DatabaseSecret, client: &Stream) -> bool {
        match secret.database.tls.mode {
            TlsMode::Disable | TlsMode::Prefer if client.is_tls() => true,
            TlsMode::Disable => false,
            TlsMode::Prefer => self.destination.target.host != Host::Localhost,
            _ => true,
        }
    }

    pub async fn connect_tls(
        &self,
        server: &mut Stream,
        secret: &DatabaseSecret,
    ) -> Result<(), LoginError> {
        let failed = |error: &dyn std::error::Error| LoginFailure::Tls(error.to_string());
        let name = ServerName::try_from(self.destination.target.host.to_string())
            .map_err(|error| failed(&error))?;
        let config = self.destination.context.roots.database_config(&secret.database);
        Ok(server.connect_tls(config, name).await.map_err(|error| failed(&error))?)
    }

    /// Says what a failure to read from the server, or to write to it, means.
    pub fn lost(&self, error: io::Error) -> LoginError {
        LoginError::Server(match error.kind() {
            io::ErrorKind::InvalidData if error.get_ref().is_none() => {
                LoginFailure::Malformed(self.engine)
            }
            _ => LoginFailure::Closed(error.to_string()),
        })
    }

    /// Logs why the login has failed, and returns what to tell the client.
    pub async fn report(&mut self, error: LoginError) -> Option<ClientError> {
        let text = |mut text: String, session: &Self| {
            session.destination.context.vault.redact(&mut text);
            common::text::escape(&text)
        };
        let failure = match error {
            LoginError::Client(error) if error.kind() == io::ErrorKind::InvalidData => {
                self.block(DatabaseRefusal::Malformed(self.engine).into()).await
            }
            LoginError::Client(_) => return None,
            LoginError::Refused(refusal) => self.block(refusal).await,
            LoginError::Server(failure) => self.fail(UpstreamError::Login(failure)).into(),
            LoginError::ServerSaid { failure, reply } => {
                let error = self.fail(UpstreamError::Login(failure));
                // A server that has been sent the password in clear could repeat it.
                if self.destination.context.vault.found_in(&reply).is_none() {
                    return Some(ClientError::Verbatim(reply));
                }
                error.into()
            }
            LoginError::Logged(failure) => failure,
        };
        Some(match failure {
            Failure::Blocked(refusal) => {
                ClientError::Denied(text(format!("sandbox: blocked ({refusal})"), self))
            }
            Failure::Upstream(error) => {
                ClientError::Unavailable(text(format!("sandbox: {error}"), self))
            }
        })
    }

    /// Logs a command that is not passed on. The connection goes on.
    pub fn note_refused(&self, refusal: DatabaseRefusal) {
        self.destination.context.journal.block(self.event(), &Refusal::from(refusal));
    }

    async fn block(&mut self, refusal: Refusal) -> Failure {
        match &self.permit {
            Some(permit) => drop(permit.stop(&refusal)),
            None => self.destination.context.journal.block(self.event(), &refusal),
        }
        credentials::record_refusal(&mut self.call, &refusal).await;
        refusal.into()
    }

    fn fail(&self, error: UpstreamError) -> UpstreamError {
        self.permit.iter().for_each(|permit| permit.fail(&error));
        self.destination.context.journal.count_failure(&self.destination.target, &error);
        error
    }

    fn event(&self) -> Network {
        Network {
            secrets: self.call.secret_names(),
            ..self.destination.event(&self.engine.to_string())
        }
    }
}

/// What the client has for the password of `secret`.
pub(super) fn placeholder(secret: &DatabaseSecret) -> &[u8] {
    if secret.database.has_password { secret.placeholder.as_bytes() } else { b"" }
}

impl From<io::Error> for LoginError {
    fn from(error: io::Error) -> Self {
        Self::Client(error)
    }
}

impl From<Refusal> for LoginError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<DatabaseRefusal> for LoginError {
    fn from(refusal: DatabaseRefusal) -> Self {
        Self::Refused(refusal.into())
    }
}

impl From<LoginFailure> for LoginError {
    fn from(failure: LoginFailure) -> Self {
        Self::Server(failure)
    }
}
