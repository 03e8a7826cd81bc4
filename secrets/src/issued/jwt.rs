//! Reads a JSON Web Token's claims, and makes a look-alike that has them without the signature.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Map, Value};
use zeroize::Zeroizing;

/// A claim whose name ends in one of these holds a credential itself.
const SECRET_CLAIM_ENDINGS: [&str; 3] = ["_token", "password", "secret"];
const MIN_SIGNATURE_BYTES: usize = 32;

pub(super) struct Jwt<'a> {
    header: &'a str,
    payload: &'a str,
    signature: &'a str,
    pub claims: Map<String, Value>,
}

impl<'a> Jwt<'a> {
    /// Returns `None` for a token with no signature, all of which is secret.
    pub fn parse(token: &'a str) -> Option<Self> {
        let [header, payload, signature] = Vec::from_iter(token.split('.')).try_into().ok()?;
        let object = |part: &str| -> Option<Map<String, Value>> {
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok()?;
            serde_json::from_slice(&bytes).ok()
        };
        object(header).filter(|header| header.contains_key("alg") && !signature.is_empty())?;
        Some(Self { header, payload, signature, claims: object(payload)? })
    }

    pub fn text(&self, claim: &str) -> Option<&str> {
        self.claims.get(claim)?.as_str()
    }

    /// A claim may hold one of `secrets`, such as a client's ID. Scrubbing would find that in the look-alike
    /// and break it, so it becomes ones, which fit both a string and a number.
    pub fn lookalike(&self, secrets: &[Zeroizing<String>]) -> io::Result<String> {
        let mut signature = vec![0; MIN_SIGNATURE_BYTES.max(self.signature.len() * 3 / 4)];
        common::fill_random(&mut signature)?;
        let mut claims = self.claims.clone();
        claims.retain(|name, value| {
            !value.is_string() || !SECRET_CLAIM_ENDINGS.iter().any(|end| name.ends_with(end))
        });
        let has_all_claims = claims.len() == self.claims.len();
        let text = Value::from(claims).to_string();
        let cleaned = secrets
            .iter()
            .fold(text.clone(), |text, value| text.replace(&**value, &"1".repeat(value.len())));
        let payload = match has_all_claims && cleaned == text {
            true => self.payload.to_owned(),
            false => BASE64_URL_SAFE_NO_PAD.encode(cleaned),
        };
        Ok(format!("{}.{payload}.{}", self.header, BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}
