//! Why a connection to a database gets no session, or loses a command.

use secrets::{Engine, Name};

/// What the client has done that the proxy does not pass on.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DatabaseRefusal {
    #[error("the password is not the placeholder of {0}: connect with the URL in ${0}")]
    WrongPassword(Name),
    #[error(
        "no secret has a URL for the user \"{0:.64}\" on this server: put one in a variable, and add --secret NAME"
    )]
    OtherUser(String),
    #[error(
        "the client does not speak the {0} protocol, which is all that may be sent to this host"
    )]
    Malformed(Engine),
    #[error("a database needs a rule for its whole host and port, with no method or path")]
    NoConnectionRule,
    #[error("{0} could reveal the password")]
    RevealsPassword(&'static str),
    #[error("CONFIG SET would store the placeholder as the server's password")]
    StoresPlaceholder,
    #[error("a connection cannot change its user: open another")]
    ChangeOfUser,
}

/// Why the proxy could not log in.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum LoginFailure {
    #[error(
        "the server has rejected the login of {name}: {message}; correct the user and password in that URL"
    )]
    Rejected { name: Name, message: String },
    #[error("the server has refused the connection: {0}")]
    Refused(String),
    #[error(
        "the server asks for the login method {method:.64}, which sandbox does not have; give the user a password with {}",
        usual_method(*.engine)
    )]
    UnknownMethod { engine: Engine, method: String },
    #[error(
        "the server asks for {0}, which the URL does not permit; see its channel_binding, require_auth and sslmode"
    )]
    ForbiddenMethod(&'static str),
    #[error("the URL asks for TLS, which the server does not offer")]
    NoTls,
    #[error("TLS failed: {0}; if the server has a CA of its own, name that file in the URL")]
    Tls(String),
    #[error(
        "the server does not speak the {0} protocol, or could not prove that it knows the password"
    )]
    Malformed(Engine),
    #[error("the server has closed the connection during the login: {0}")]
    Closed(String),
    #[error("the login took too long")]
    TimedOut,
}

fn usual_method(engine: Engine) -> &'static str {
    match engine {
        Engine::Postgres => "scram-sha-256",
        Engine::MySql => "caching_sha2_password or mysql_native_password",
        Engine::Redis => "ACL SETUSER",
    }
}
