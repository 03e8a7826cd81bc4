//! A mock of S3 and Lambda that verifies AWS Signature Version 4. It shares no code with the
//! product, so that the two cannot have the same fault.

use std::collections::BTreeMap;

use bytes::Bytes;
use hyper::Method;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use ring::{digest, hmac};

use super::routes::Received;

/// This and [`SECRET_KEY`] are the made-up pair that AWS's manual uses.
pub const KEY_ID: &str = "AKIAIOSFODNN7EXAMPLE";
pub const SECRET_KEY: &str = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY";
pub const SESSION_TOKEN: &str = "made+up/session+token==";

/// Returns the response's body, or that of an error. A GET returns the last body that was uploaded.
/// As in S3, an error repeats the credentials that it could not verify.
pub fn serve(head: &Parts, body: &[u8], received: &Received) -> Result<Bytes, Bytes> {
    let header = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap());
    if verify(head, body) != Some(true) || head.uri.path().ends_with("/denied") {
        let echo = [header("authorization"), header("x-amz-security-token")]
            .map(Option::unwrap_or_default);
        let message = echo.join(" ");
        return Err(
            format!("<Error><Code>Mismatch</Code><Message>{message}</Message></Error>").into()
        );
    }
    let last = received.lock().unwrap().iter().rfind(|body| !body.is_empty()).cloned();
    Ok(last.filter(|_| [Method::GET, Method::HEAD].contains(&head.method)).unwrap_or_default())
}

/// Whether the signature is right, in the header or in a presigned URL. `None` if a part is missing.
fn verify(head: &Parts, body: &[u8]) -> Option<bool> {
    let header = |name: &str| head.headers.get(name)?.to_str().ok();
    let pairs = head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    let query: BTreeMap<_, _> =
        pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
    let field = |name: &str| match header("authorization") {
        Some(text) => {
            let inside =
                text.split([' ', ',']).find_map(|word| word.strip_prefix(&format!("{name}=")));
            inside.or_else(|| header(&format!("x-amz-{name}"))).map(String::from)
        }
        None => Some(
            percent_decode_str(query.get(&*format!("X-Amz-{name}"))?).decode_utf8().ok()?.into(),
        ),
    };
    let (credential, names) = (field("Credential")?, field("SignedHeaders")?);
    let scope = credential.strip_prefix(KEY_ID)?.strip_prefix('/')?;
    let is_s3 = scope.contains("/s3/");
    let sha256 = |bytes: &[u8]| hex::encode(digest::digest(&digest::SHA256, bytes));
    let payload = match header("x-amz-content-sha256") {
        Some(text) if text.contains("UNSIGNED") => text.into(),
        None if is_s3 => "UNSIGNED-PAYLOAD".into(),
        _ => sha256(body),
    };
    let value = |name| {
        header(name).or(head.uri.authority().map(|host| host.as_str()).filter(|_| name == "host"))
    };
    let headers: Option<String> =
        names.split(';').map(|name| Some(format!("{name}:{}\n", value(name)?))).collect();
    let signed = query.iter().filter(|(name, _)| **name != "X-Amz-Signature");
    let query = signed.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&");
    let path = head.uri.path().replace('%', if is_s3 { "%" } else { "%25" });
    let request = format!("{}\n{path}\n{query}\n{}\n{names}\n{payload}", head.method, headers?);
    let text =
        format!("AWS4-HMAC-SHA256\n{}\n{scope}\n{}", field("Date")?, sha256(request.as_bytes()));
    let signature = scope.split('/').chain([&*text]).fold(
        format!("AWS4{SECRET_KEY}").into_bytes(),
        |key, part| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().into()
        },
    );
    Some(hex::encode(signature) == field("Signature")? && field("Security-Token")? == SESSION_TOKEN)
}
