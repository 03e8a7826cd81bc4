//! Reads and writes the signature in a request's head, and computes the text that it signs.

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;
use ring::hmac::{self, HMAC_SHA256, Key};
use zeroize::Zeroizing;

use super::canonical::{ALGORITHM, PathStyle, Style, canonical_header, parameters, sha256_hex};
use super::refusal::SigningRefusal;

/// What a request says about its own signature.
pub(crate) struct SignedRequest {
    /// True if these fields are in the query, as in a presigned URL, and not in headers.
    presigned: bool,
    pub(super) algorithm: String,
    pub key_id: String,
    /// `date/region/service/aws4_request`
    pub(super) scope: String,
    /// The `X-Amz-Date`.
    pub(super) time: String,
    /// The names of the signed headers, with semicolons between them.
    pub(super) headers: String,
    pub(super) signature: String,
}

impl SignedRequest {
    /// Returns `None` if the request has no AWS4 signature, or has several `Authorization` headers.
    pub fn parse(head: &Parts) -> Option<Self> {
        let mut authorizations = head.headers.get_all(AUTHORIZATION).iter();
        match (authorizations.next(), authorizations.next()) {
            (Some(header), None) => {
                let (algorithm, list) = header.to_str().ok()?.split_once(' ')?;
                let time = head.headers.get("x-amz-date")?.to_str().ok()?;
                let fields = list.split(',').filter_map(|field| field.trim().split_once('='));
                Self::from_fields(algorithm.into(), time.into(), |wanted| {
                    Some(fields.clone().find(|(name, _)| *name == wanted)?.1.to_owned())
                })
            }
            (None, _) => {
                let field = |name: &str| parameter(head, &format!("X-Amz-{name}"));
                let signed = Self::from_fields(field("Algorithm")?, field("Date")?, field)?;
                Some(Self { presigned: true, ..signed })
            }
            _ => None,
        }
    }

    /// `field` looks up the fields that a header and a query have in common.
    fn from_fields(
        algorithm: String,
        time: String,
        field: impl Fn(&str) -> Option<String>,
    ) -> Option<Self> {
        if !algorithm.starts_with("AWS4-") {
            return None;
        }
        let credential = field("Credential")?;
        let (key_id, scope) = credential.split_once('/')?;
        Some(Self {
            presigned: false,
            algorithm,
            key_id: key_id.into(),
            scope: scope.into(),
            time,
            headers: field("SignedHeaders")?,
            signature: field("Signature")?,
        })
    }

    /// Writes the list of signed headers and the signature back into the request.
    pub(super) fn write(&self, head: &mut Parts) -> Result<(), SigningRefusal> {
        let Self { key_id, scope, headers, signature, .. } = self;
        if self.presigned {
            let parameter = |text: &str| match text.split_once('=') {
                Some((name @ "X-Amz-SignedHeaders", _)) => {
                    format!("{name}={}", headers.replace(';', "%3B"))
                }
                Some((name @ "X-Amz-Signature", _)) => format!("{name}={signature}"),
                _ => text.to_owned(),
            };
            let query: Vec<_> =
                head.uri.query().unwrap_or_default().split('&').map(parameter).collect();
            head.uri = Uri::try_from(format!("{}?{}", head.uri.path(), query.join("&")))
                .or(Err(SigningRefusal::TooLong))?;
        } else {
            let text = format!(
                "{ALGORITHM} Credential={key_id}/{scope}, SignedHeaders={headers}, Signature={signature}"
            );
            let mut value = HeaderValue::try_from(text).or(Err(SigningRefusal::TooLong))?;
            value.set_sensitive(true);
            head.headers.insert(AUTHORIZATION, value);
        }
        Ok(())
    }

    /// The fields that must not change between checking the signature and replacing it.
    ///
    /// They could change: a `Connection` header can have the proxy remove `Authorization`, which
    /// uncovers a second signature in the query.
    pub(super) fn identity(&self) -> String {
        format!("{} {} {} {}", self.presigned, self.time, self.headers, self.signature)
    }

    /// Returns the text that stands for the body in the signature, if the head declares it.
    /// Otherwise that text is the hash of the body, and the body must be read first.
    pub fn declared_payload(&self, head: &Parts) -> Option<String> {
        let header = head.headers.get("x-amz-content-sha256").and_then(|value| value.to_str().ok());
        if header.is_some() || !self.presigned {
            return header.map(Into::into);
        }
        parameter(head, "X-Amz-Content-Sha256")
            .or_else(|| self.is_s3().then(|| "UNSIGNED-PAYLOAD".into()))
    }

    /// Every style, with the service's usual style first. The order matters: two styles can agree
    /// on the client's request, and differ once a placeholder in it is swapped.
    pub(super) fn styles(&self) -> impl Iterator<Item = Style> + use<> {
        use PathStyle::{AsSent, EncodedTwice, NormalisedAndEncodedTwice, Recoded};
        let paths = if self.is_s3() {
            [Recoded, AsSent, NormalisedAndEncodedTwice, EncodedTwice]
        } else {
            [NormalisedAndEncodedTwice, EncodedTwice, Recoded, AsSent]
        };
        [true, false]
            .into_iter()
            .flat_map(move |recodes_query| paths.map(|path| Style { path, recodes_query }))
    }

    /// Derives the signing key for this request's scope from a secret access key.
    pub(super) fn signing_key(&self, secret: &str) -> Key {
        let first = Key::new(HMAC_SHA256, Zeroizing::new(format!("AWS4{secret}")).as_bytes());
        let next =
            |key, part: &str| Key::new(HMAC_SHA256, hmac::sign(&key, part.as_bytes()).as_ref());
        self.scope.splitn(4, '/').fold(first, next)
    }

    pub(super) fn string_to_sign(
        &self,
        head: &Parts,
        authority: &str,
        payload: &str,
        style: Style,
    ) -> String {
        let headers = self.headers.split(';').map(|name| canonical_header(head, authority, name));
        let lines = [
            head.method.as_str(),
            &style.canonical_path(head.uri.path()),
            &style.canonical_query(head),
            &headers.collect::<String>(),
            &self.headers,
            payload,
        ];
        let canonical_request = Zeroizing::new(lines.join("\n"));
        let hash = sha256_hex(canonical_request.as_bytes());
        format!("{ALGORITHM}\n{}\n{}\n{hash}", self.time, self.scope)
    }

    fn is_s3(&self) -> bool {
        self.scope.split('/').nth(2).is_some_and(|service| service.starts_with("s3"))
    }
}

/// If the request has a signature of version 2, returns a text that starts with its key's ID.
pub(crate) fn version_2_key_id(head: &Parts) -> Option<String> {
    let header =
        head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("AWS "));
    header.map(Into::into).or_else(|| parameter(head, "AWSAccessKeyId"))
}

fn parameter(head: &Parts, wanted: &str) -> Option<String> {
    let (_, value) = parameters(head).find(|(name, _)| *name == wanted)?;
    Some(percent_decode_str(value).decode_utf8().ok()?.into())
}
