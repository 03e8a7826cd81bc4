//! Reads what a request says of its signature, and works out the text that is signed.

use http::header::AUTHORIZATION;
use http::request::Parts;
use percent_encoding::{percent_decode_str, percent_encode};
use ring::digest::{SHA256, digest};
use ring::hmac::{self, HMAC_SHA256, Key};
use zeroize::Zeroizing;

use crate::syntax::COMPONENT;

pub(super) const ALGORITHM: &str = "AWS4-HMAC-SHA256";

pub(super) struct Signed {
    /// Whether all this is in the query, as in a presigned URL, and not in headers.
    pub presigned: bool,
    pub algorithm: String,
    pub key_id: String,
    /// `date/region/service/aws4_request`
    pub scope: String,
    pub time: String,
    /// Their names, with semicolons between.
    pub headers: String,
    pub signature: String,
}

/// Services and their clients differ in how they spell a path and a query for signing.
#[derive(Clone, Copy)]
pub(super) struct Style {
    path: PathStyle,
    recodes_query: bool,
}

#[derive(Clone, Copy)]
enum PathStyle {
    AsSent,
    Recoded,
    EncodedAgain,
    NormalisedAndEncodedAgain,
}

impl Signed {
    pub fn parse(head: &Parts) -> Option<Self> {
        let mut authorizations = head.headers.get_all(AUTHORIZATION).iter();
        let (algorithm, fields, time) = match (authorizations.next(), authorizations.next()) {
            (Some(header), None) => {
                let (algorithm, rest) = header.to_str().ok()?.split_once(' ')?;
                let fields = rest.split(',').filter_map(|field| field.trim().split_once('='));
                let field = |name| Some(fields.clone().find(|(own, _)| *own == name)?.1.to_owned());
                let time = head.headers.get("x-amz-date")?.to_str().ok()?.to_owned();
                (
                    algorithm.to_owned(),
                    ["Credential", "SignedHeaders", "Signature"].map(field),
                    time,
                )
            }
            (None, _) => {
                let field = |name| parameter(head, &format!("X-Amz-{name}"));
                (
                    field("Algorithm")?,
                    ["Credential", "SignedHeaders", "Signature"].map(field),
                    field("Date")?,
                )
            }
            _ => return None,
        };
        let [Some(credential), Some(headers), Some(signature)] = fields else { return None };
        let (key_id, scope) = credential.split_once('/')?;
        let (presigned, key_id, scope) =
            (!head.headers.contains_key(AUTHORIZATION), key_id.into(), scope.into());
        algorithm.starts_with("AWS4-").then_some(Self {
            presigned,
            algorithm,
            key_id,
            scope,
            time,
            headers,
            signature,
        })
    }

    /// All that no swap may change. Without its `Authorization`, which a `Connection` header can
    /// have removed, a request may show a second signature in its query.
    pub fn summary(&self) -> String {
        format!("{} {} {} {}", self.presigned, self.time, self.headers, self.signature)
    }

    /// What stands for the body in the signed text, unless that is a hash that only the body gives.
    pub fn declared_payload(&self, head: &Parts) -> Option<String> {
        let header = head.headers.get("x-amz-content-sha256").and_then(|value| value.to_str().ok());
        let presigned = || {
            let usual = self.is_s3().then(|| "UNSIGNED-PAYLOAD".into());
            parameter(head, "X-Amz-Content-Sha256").or(usual).filter(|_| self.presigned)
        };
        header.map(Into::into).or_else(presigned)
    }

    /// The service's own style first: a swap can make styles differ that agreed before it.
    pub fn styles(&self) -> impl Iterator<Item = Style> + use<> {
        use PathStyle::*;
        let mut paths = [NormalisedAndEncodedAgain, EncodedAgain, Recoded, AsSent];
        paths.rotate_left(if self.is_s3() { 2 } else { 0 });
        [true, false]
            .into_iter()
            .flat_map(move |recodes_query| paths.map(|path| Style { path, recodes_query }))
    }

    pub fn key(&self, secret: &str) -> Key {
        let first = Key::new(HMAC_SHA256, Zeroizing::new(format!("AWS4{secret}")).as_bytes());
        let next =
            |key, part: &str| Key::new(HMAC_SHA256, hmac::sign(&key, part.as_bytes()).as_ref());
        self.scope.splitn(4, '/').fold(first, next)
    }

    pub fn text_to_sign(
        &self,
        head: &Parts,
        authority: &str,
        payload: &str,
        style: Style,
    ) -> String {
        let header = |name: &str| {
            let values = head.headers.get_all(name).iter().map(|value| {
                String::from_utf8_lossy(value.as_bytes())
                    .split_whitespace()
                    .collect::<Vec<_>>()
                    .join(" ")
            });
            let value = if name == "host" {
                authority.into()
            } else {
                values.collect::<Vec<_>>().join(",")
            };
            format!("{name}:{value}\n")
        };
        let canonical = Zeroizing::new(
            [
                head.method.as_str(),
                &style.path(head.uri.path()),
                &style.query(head),
                &self.headers.split(';').map(header).collect::<String>(),
                &self.headers,
                payload,
            ]
            .join("\n"),
        );
        format!("{ALGORITHM}\n{}\n{}\n{}", self.time, self.scope, hash(canonical.as_bytes()))
    }

    fn is_s3(&self) -> bool {
        self.scope.split('/').nth(2).is_some_and(|service| service.starts_with("s3"))
    }
}

impl Style {
    fn path(self, path: &str) -> String {
        let mut segments: Vec<_> = path.split('/').collect();
        if let PathStyle::NormalisedAndEncodedAgain = self.path {
            let mut kept = Vec::new();
            for segment in segments {
                match segment {
                    "" | "." => {}
                    ".." => drop(kept.pop()),
                    _ => kept.push(segment),
                }
            }
            let slash = (kept.is_empty() || path.ends_with('/')).then_some("");
            segments = [""].into_iter().chain(kept).chain(slash).collect();
        }
        let spell = |segment: &str| match self.path {
            PathStyle::AsSent => segment.to_owned(),
            PathStyle::Recoded => recode(segment),
            _ => percent_encode(segment.as_bytes(), COMPONENT).to_string(),
        };
        segments.into_iter().map(spell).collect::<Vec<_>>().join("/")
    }

    fn query(self, head: &Parts) -> String {
        let spell = |text: &str| {
            if self.recodes_query { recode(&text.replace('+', " ")) } else { text.into() }
        };
        let signed = parameters(head).filter(|(name, _)| *name != "X-Amz-Signature");
        let mut pairs: Vec<_> = signed.map(|(name, value)| [spell(name), spell(value)]).collect();
        pairs.sort();
        pairs.iter().map(|pair| pair.join("=")).collect::<Vec<_>>().join("&")
    }
}

/// It starts with the key's id, if the request is signed in the way that came before SigV4.
pub(super) fn version_2_key_id(head: &Parts) -> Option<String> {
    let header =
        head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("AWS "));
    header.map(Into::into).or_else(|| parameter(head, "AWSAccessKeyId"))
}

pub(super) fn hash(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

pub(super) fn signature(key: &Key, text: &str) -> String {
    hex::encode(hmac::sign(key, text.as_bytes()))
}

fn parameters(head: &Parts) -> impl Iterator<Item = (&str, &str)> {
    let pairs = head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

fn parameter(head: &Parts, name: &str) -> Option<String> {
    let (_, value) = parameters(head).find(|(own, _)| *own == name)?;
    Some(percent_decode_str(value).decode_utf8().ok()?.into())
}

fn recode(text: &str) -> String {
    percent_encode(&percent_decode_str(text).collect::<Vec<_>>(), COMPONENT).to_string()
}
