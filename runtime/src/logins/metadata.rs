//! Stands in for Google's metadata server, which is where its client libraries ask for a token. They get
//! the placeholder that the command has in a variable anyway.

use http::Response;
use http::header::CONTENT_TYPE;
use policy::{GCLOUD_TOKEN, Policy};
use secrets::Vault;
use serde_json::json;

/// The placeholder never expires, but a library needs a lifetime.
const LIFETIME_IN_SECONDS: u32 = 3600;
const ACCOUNT: &str = "default";

pub fn answer(policy: &Policy, vault: &Vault, path: &str) -> Option<Response<String>> {
    let (_, token) = vault.placeholders().find(|(name, _)| name.as_str() == GCLOUD_TOKEN)?;
    let project = policy.set.iter().find(|(name, _)| name.as_str() == "GOOGLE_CLOUD_PROJECT");
    let text = |text: &str| ("application/text", text.to_owned());
    let json = |value: serde_json::Value| ("application/json", value.to_string());
    let parts = Vec::from_iter(
        path.trim_start_matches("/computeMetadata/v1").split('/').filter(|part| !part.is_empty()),
    );
    let (kind, body) = match parts[..] {
        [] | ["instance"] => text(""),
        ["project", "project-id"] => text(&project?.1.value),
        ["instance", "service-accounts", _] => {
            json(json!({ "email": ACCOUNT, "aliases": [ACCOUNT], "scopes": [] }))
        }
        ["instance", "service-accounts", _, "email"] => text(ACCOUNT),
        ["instance", "service-accounts", _, "token"] => json(
            json!({ "access_token": token, "expires_in": LIFETIME_IN_SECONDS, "token_type": "Bearer" }),
        ),
        _ => return None,
    };
    Response::builder()
        .header("metadata-flavor", "Google")
        .header(CONTENT_TYPE, kind)
        .body(body)
        .ok()
}
