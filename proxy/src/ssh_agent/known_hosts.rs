//! Tells from the user's `known_hosts` whether a key is a host's.

use netpolicy::{Host, Target};
use ring::hmac;
use ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use ssh_key::public::KeyData;
use ssh_key::{Certificate, HashAlg, KnownHosts, PublicKey};

/// A key as the protocol sends it, which may be inside a certificate.
pub struct SshKey {
    pub data: KeyData,
    certificate: Option<Certificate>,
}

impl SshKey {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        match Certificate::from_bytes(bytes) {
            Ok(certificate) => Some(Self {
                data: certificate.public_key().clone(),
                certificate: Some(certificate),
            }),
            Err(_) => Some(Self {
                data: PublicKey::from_bytes(bytes).ok()?.key_data().clone(),
                certificate: None,
            }),
        }
    }

    /// As `ssh-add -l` prints it.
    pub fn fingerprint(&self) -> String {
        self.data.fingerprint(HashAlg::Sha256).to_string()
    }

    /// True if the text of `known_hosts` gives `target` this key, or the CA of its certificate.
    pub(super) fn belongs_to(&self, target: &Target, known_hosts: &str) -> bool {
        let hosts = match target.host {
            Host::Localhost => ["localhost", "127.0.0.1", "::1"].map(String::from).into(),
            _ => vec![target.host.to_string()],
        };
        // One line of a kind that is not known must not hide the others.
        let lines =
            known_hosts.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
        let entries = Vec::from_iter(lines.filter_map(|line| KnownHosts::new(&line).next()?.ok()));
        let is_for = |entry: &&Entry, names: &[String]| {
            names.iter().any(|name| has_name(entry.host_patterns(), name))
        };
        // As in ssh, a port with no key of its own has those of the bare name, which are port 22's. A web
        // port is left out, or allowing a site would allow logins to its SSH server through a jump.
        let mut names =
            Vec::from_iter(hosts.iter().map(|host| format!("[{host}]:{}", target.port)));
        let has_own_key =
            entries.iter().any(|entry| entry.marker().is_none() && is_for(&entry, &names));
        if target.port == 22 || !has_own_key && ![80, 443].contains(&target.port) {
            names.extend(hosts.clone());
        }
        let mut is_known = false;
        for entry in entries.iter().filter(|entry| is_for(entry, &names)) {
            let key = entry.public_key().key_data();
            let signer =
                self.certificate.as_ref().filter(|certificate| certificate.signature_key() == key);
            match entry.marker() {
                Some(Marker::Revoked) if *key == self.data || signer.is_some() => return false,
                Some(Marker::Revoked) => {}
                Some(Marker::CertAuthority) => {
                    is_known |= signer.is_some_and(|certificate| {
                        certificate.cert_type().is_host()
                            && certificate
                                .valid_principals()
                                .iter()
                                .any(|principal| hosts.contains(principal))
                            && certificate.validate([&key.fingerprint(HashAlg::Sha256)]).is_ok()
                    });
                }
                None => is_known |= *key == self.data,
            }
        }
        is_known
    }
}

fn has_name(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => {
            let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt);
            hmac::verify(&key, name.as_bytes(), hash).is_ok()
        }
        HostPatterns::Patterns(patterns) => {
            let fits =
                |pattern: &str| matches(pattern.to_ascii_lowercase().as_bytes(), name.as_bytes());
            patterns.iter().any(|pattern| fits(pattern))
                && !patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
        }
    }
}

/// In ssh's patterns only `*` and `?` are special. Brackets are not.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    match (pattern, name) {
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skipped| matches(rest, &name[skipped..])),
        ([wanted, rest @ ..], [next, name @ ..]) => {
            (*wanted == b'?' || wanted == next) && matches(rest, name)
        }
        _ => pattern.is_empty() && name.is_empty(),
    }
}
