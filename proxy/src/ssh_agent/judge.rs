//! Decides whether the sandbox gets a signature. Nothing here does I/O.

use netpolicy::Target;
use rsa::signature::Verifier;
use ssh_key::Signature;

use super::known_hosts::SshKey;
use super::wire::Signed;

/// The SSH session that a client has bound its connection to.
pub struct Binding {
    host_key: SshKey,
    session: Vec<u8>,
    is_forwarding: bool,
}

/// What a signature may be made for.
pub enum Purpose {
    Login { target: Target, user: String },
    Commit,
}

/// Why the sandbox gets no signature.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AgentRefusal {
    #[error("the key {0} is not in keys under [ssh]")]
    UnlistedKey(String),
    #[error("signing commits needs sign = true under [ssh]")]
    SigningOff,
    #[error("only logins and git's commits are signed")]
    OtherData,
    #[error("the client has not shown which host it logs in to, as OpenSSH does from version 8.9")]
    Unbound,
    #[error("a forwarded agent signs nothing")]
    Forwarded,
    #[error(
        "your known_hosts does not give the host key {0} to an allowed host that the command has connected to; connect to it once outside the sandbox"
    )]
    UnknownHost(String),
    #[error("keys cannot be added, removed or locked from inside")]
    ChangesKeys,
}

/// What the policy and the run say.
pub struct Rules<'a> {
    pub keys: &'a [String],
    pub may_sign_commits: bool,
    pub known_hosts: &'a str,
    /// The allowed hosts that the sandbox has spoken SSH to.
    pub targets: &'a [Target],
}

impl lens::BlockReason for AgentRefusal {}

impl Binding {
    /// Returns `None` unless the host's key has signed the session. Only that host could have done so.
    pub fn new(
        host_key: &[u8],
        session: &[u8],
        signature: &[u8],
        is_forwarding: bool,
    ) -> Option<Self> {
        let host_key = SshKey::parse(host_key)?;
        host_key.data.verify(session, &Signature::try_from(signature).ok()?).ok()?;
        Some(Self { host_key, session: session.into(), is_forwarding })
    }

    pub fn is_forwarding(&self) -> bool {
        self.is_forwarding
    }
}

impl Rules<'_> {
    /// `key` is the key that is to sign `data`.
    pub fn judge(
        &self,
        key: &[u8],
        data: &[u8],
        binding: Option<&Binding>,
    ) -> Result<Purpose, AgentRefusal> {
        let fingerprint = fingerprint(key);
        if !self.keys.contains(&fingerprint) {
            return Err(AgentRefusal::UnlistedKey(fingerprint));
        } else if binding.is_some_and(Binding::is_forwarding) {
            return Err(AgentRefusal::Forwarded);
        }
        match Signed::parse(data) {
            Some(Signed::Text { namespace: b"git" }) if self.may_sign_commits => {
                Ok(Purpose::Commit)
            }
            Some(Signed::Text { namespace: b"git" }) => Err(AgentRefusal::SigningOff),
            Some(Signed::Login { session, user, key: named }) if named == key => {
                let Binding { host_key, .. } = binding
                    .filter(|binding| binding.session == session)
                    .ok_or(AgentRefusal::Unbound)?;
                let target = self
                    .targets
                    .iter()
                    .find(|target| host_key.belongs_to(target, self.known_hosts));
                let target =
                    target.ok_or_else(|| AgentRefusal::UnknownHost(host_key.fingerprint()))?;
                Ok(Purpose::Login {
                    target: target.clone(),
                    user: format!("{:.64}", String::from_utf8_lossy(user)),
                })
            }
            _ => Err(AgentRefusal::OtherData),
        }
    }
}

pub(super) fn fingerprint(key: &[u8]) -> String {
    SshKey::parse(key).map_or_else(|| "of an unknown kind".into(), |key| key.fingerprint())
}
