//! Works out which OAuth grant a request makes, and which secret is its proof.

use crate::issued::{Document, digest_of};

/// The fields that prove whose account a new token is for.
const PROOF_FIELDS: [&str; 8] = [
    "assertion",
    "client_assertion",
    "client_secret",
    "code",
    "device_code",
    "password",
    "refresh_token",
    "subject_token",
];

/// What a request's body says about the tokens that it asks for.
#[derive(Default)]
pub(super) struct TokenRequest {
    pub has_grant: bool,
    /// True if the grant is a code that a browser or a second device has got.
    pub has_code: bool,
    /// The secret that the request spends as a refresh token.
    pub refresh_token: Option<usize>,
    /// The secret that the request exchanges for another token.
    pub subject_token: Option<usize>,
    pub has_foreign_proof: bool,
    /// The digests of the tokens that the client has sent itself.
    pub sent: Vec<String>,
}

/// A secret whose placeholder is the whole value of a field.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct SentSecret {
    pub index: usize,
    pub is_login: bool,
}

impl TokenRequest {
    /// `documents` are the request's body and query. `is_opaque` says that it has more, which could not
    /// be read.
    pub fn classify<'a>(
        documents: impl Iterator<Item = Document<'a>>,
        is_opaque: bool,
        secret_in: impl Fn(&str) -> Option<SentSecret>,
    ) -> Self {
        let mut request = Self { has_foreign_proof: is_opaque, ..Self::default() };
        let (mut grants, mut account_proofs) = (Vec::new(), Vec::new());
        // Some clients send the fields of every grant, and leave most of them empty.
        let fields = documents.flat_map(|document| document.fields);
        for field in
            fields.filter(|field| field.object == 0 && !["", "null"].contains(&&**field.value))
        {
            // Go's servers ignore the case of a name in JSON.
            let (name, secret) = (field.name.to_lowercase(), secret_in(&field.value));
            request.has_foreign_proof |= PROOF_FIELDS.contains(&&*name) && secret.is_none();
            match &*name {
                "grant_type" => grants.push(field.value.to_string()),
                "access_token" | "id_token" | "refresh_token" | "token" if secret.is_none() => {
                    request.sent.push(digest_of(&field.value))
                }
                _ => {}
            }
            if PROOF_FIELDS.contains(&&*name) && !name.starts_with("client_") {
                account_proofs.push((name, secret));
            }
        }
        request.has_grant = !grants.is_empty();
        let is_grant = |end: &str| grants.iter().all(|grant| grant.ends_with(end));
        // With a second proof, or another grant, the host could answer for another account than ours. A
        // login serves all projects, so its request must not rely on the host to pick by the grant.
        let only_proof = |field: &str| {
            let proof = account_proofs.iter().find(|(name, _)| name == field)?.1?;
            let is_strict = proof.is_login || grants.is_empty();
            let is_harmless = |(name, secret): &(String, Option<SentSecret>)| match name == field {
                true => *secret == Some(proof),
                false => !is_strict,
            };
            (!is_opaque && account_proofs.iter().all(is_harmless)).then_some(proof)
        };
        request.refresh_token = only_proof("refresh_token")
            .filter(|proof| is_grant("refresh_token") && !(grants.is_empty() && proof.is_login))
            .map(|proof| proof.index);
        request.subject_token = only_proof("subject_token")
            .filter(|_| is_grant("token-exchange"))
            .map(|proof| proof.index);
        request.has_code = request.has_grant && is_grant("_code");
        // The client knows a refresh token of its own, but the host may hand it back among new ones.
        request.sent.retain(|_| !request.has_grant);
        request
    }
}
