//! AWS Signature Version 4: a request that was signed with a placeholder is signed again with the
//! value.
//!
//! A request does not name its secret key. So the client's signature is checked against each
//! placeholder, which also shows how this client spells a request for signing.

mod chunks;
mod request;

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderValue, Uri};
use jiff::{SignedDuration, Timestamp};
use netpolicy::Refusal;

use crate::swap::unusable;
use crate::{Call, Filter, Need, Place};
use chunks::ChunkSigner;
use request::{ALGORITHM, Signed, Style, hash, signature, version_2_key_id};

/// As far as AWS lets a clock be ahead. A signature for a later time would outlast a revocation.
const MOST_AHEAD: SignedDuration = SignedDuration::from_mins(15);
const SIGNED_CHUNKS: [&str; 2] =
    ["STREAMING-AWS4-HMAC-SHA256-PAYLOAD", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER"];
/// Each name costs a pass over its header's values, and a client may repeat a name.
const MOST_SIGNED_HEADERS: usize = 200;

/// How a request was signed with a placeholder.
#[derive(Clone)]
pub(crate) struct Signer {
    secret: usize,
    /// What was checked of the signature.
    checked: String,
    style: Style,
    payload: String,
    chunks: Option<ChunkSigner>,
}

impl Call {
    pub(crate) fn need_for_signing(&self, head: &Parts) -> Option<Need> {
        match self.swaps_in(&Place::SigV4).then(|| Signed::parse(head))??.declared_payload(head) {
            Some(payload) => SIGNED_CHUNKS.contains(&&*payload).then_some(Need::Chunks),
            None => Some(Need::Whole),
        }
    }

    pub(crate) fn identify_signer(
        &mut self,
        head: &Parts,
        authority: &str,
        body: Option<&[u8]>,
    ) -> Result<(), Refusal> {
        let refuse =
            |why: &str| Err(Refusal::new(format!("the request cannot be signed for AWS: {why}")));
        if version_2_key_id(head).is_some_and(|id| self.is_own_placeholder(&id)) {
            return refuse(
                "it has a version 2 signature; in boto3, set signature_version=\"s3v4\"",
            );
        }
        let Some(signed) = self.is_guarded().then(|| Signed::parse(head)).flatten() else {
            return Ok(());
        };
        let names: Vec<_> = signed.headers.split(';').collect();
        if names.len() > MOST_SIGNED_HEADERS || !names.is_sorted_by(|first, second| first < second)
        {
            return refuse("its signed headers are too many, or not in order");
        }
        let payload =
            signed.declared_payload(head).unwrap_or_else(|| hash(body.unwrap_or_default()));
        let candidates =
            self.own_secrets().filter(|(index, _)| self.may_swap(*index, &Place::SigV4));
        let keys: Vec<_> =
            candidates.map(|(index, own)| (index, signed.key(&own.placeholder))).collect();
        let found = signed.styles().find_map(|style| {
            let text = signed.text_to_sign(head, authority, &payload, style);
            Some((keys.iter().find(|(_, key)| signature(key, &text) == signed.signature)?.0, style))
        });
        let Some((secret, style)) = found else {
            return match (self.is_own_placeholder(&signed.key_id), &*signed.algorithm) {
                (false, _) => Ok(()),
                (true, ALGORITHM) => refuse(
                    "no placeholder has signed it; declare the secret access key for this host too",
                ),
                (true, _) => refuse("of its algorithms only SigV4 is supported"),
            };
        };
        self.want(secret, &Place::SigV4);
        let time = jiff::fmt::strtime::parse("%Y%m%dT%H%M%S%z", signed.time.replace('Z', "+0000"));
        let ahead = time
            .and_then(|time| time.to_timestamp())
            .map(|time| time.duration_since(Timestamp::now()));
        if !ahead.is_ok_and(|ahead| ahead <= MOST_AHEAD) {
            return refuse("its X-Amz-Date is malformed, or more than 15 minutes ahead");
        } else if !names.contains(&"host") {
            return refuse("its signature does not cover the host");
        } else if payload.starts_with("STREAMING-AWS4") && !SIGNED_CHUNKS.contains(&&*payload) {
            return refuse("signed event streams are not supported");
        }
        self.signer =
            Some(Signer { secret, checked: signed.summary(), style, payload, chunks: None });
        Ok(())
    }

    /// Comes last, as it signs what the swaps have made.
    pub(crate) fn sign(&mut self, head: &mut Parts, authority: &str) -> Result<(), Refusal> {
        let Some(signer) = &mut self.signer else { return Ok(()) };
        let mut signed =
            Signed::parse(head).filter(|signed| signed.summary() == signer.checked).ok_or_else(
                || Refusal::new("the request's signature is not the one that was checked"),
            )?;
        // The headers that concern one hop are gone.
        let names = signed
            .headers
            .split(';')
            .filter(|name| *name == "host" || head.headers.contains_key(*name));
        let names = names.collect::<Vec<_>>().join(";");
        if names != signed.headers {
            signed.headers = names;
            write(head, &signed)?;
        }
        match self.drawn.get(&signer.secret) {
            Some(value) => {
                let key = signed.key(value.expose());
                let real = signature(
                    &key,
                    &signed.text_to_sign(head, authority, &signer.payload, signer.style),
                );
                // With a signature that a host has repeated, the request could be sent from anywhere.
                self.derived.push((
                    real.clone().into(),
                    std::mem::replace(&mut signed.signature, real.clone()),
                ));
                let context = format!("{}\n{}", signed.time, signed.scope);
                signer.chunks = SIGNED_CHUNKS
                    .contains(&&*signer.payload)
                    .then(|| ChunkSigner::new(key, context, real));
            }
            None => {
                signed.signature =
                    format!("[signature:{}]", self.vault.secrets[signer.secret].spec.name)
            }
        }
        write(head, &signed)
    }

    fn is_own_placeholder(&self, text: &str) -> bool {
        let found = self.placeholders.find(text.as_bytes(), 0..1);
        found.is_some_and(|found| self.own_secrets().any(|(index, _)| index == found.tag))
    }

    pub(crate) fn chunk_signer(&self) -> Option<Box<dyn Filter>> {
        Some(Box::new(self.signer.as_ref()?.chunks.clone()?))
    }
}

/// Puts the list of headers and the signature into the request.
fn write(head: &mut Parts, signed: &Signed) -> Result<(), Refusal> {
    let Signed { key_id, scope, headers, signature, .. } = signed;
    if signed.presigned {
        let parameter = |text: &str| match text.split_once('=') {
            Some((name @ "X-Amz-SignedHeaders", _)) => {
                format!("{name}={}", headers.replace(';', "%3B"))
            }
            Some((name @ "X-Amz-Signature", _)) => format!("{name}={signature}"),
            _ => text.to_owned(),
        };
        let query: Vec<_> =
            head.uri.query().unwrap_or_default().split('&').map(parameter).collect();
        head.uri =
            Uri::try_from(format!("{}?{}", head.uri.path(), query.join("&"))).map_err(unusable)?;
    } else {
        let text = format!(
            "{ALGORITHM} Credential={key_id}/{scope}, SignedHeaders={headers}, Signature={signature}"
        );
        let mut value = HeaderValue::try_from(text).map_err(unusable)?;
        value.set_sensitive(true);
        head.headers.insert(AUTHORIZATION, value);
    }
    Ok(())
}
