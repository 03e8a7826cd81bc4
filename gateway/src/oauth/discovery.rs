//! Finds a server's authorisation server, from the metadata of RFC 9728 and RFC 8414.

use netpolicy::HttpUrl;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::challenge::Challenge;
use super::error::LoginError;
use super::http::Http;

#[derive(Deserialize)]
pub struct Resource {
    /// What the tokens are asked for.
    pub resource: String,
    #[serde(default)]
    authorization_servers: Vec<String>,
    #[serde(default)]
    pub scopes_supported: Vec<String>,
}

#[derive(Deserialize)]
pub struct Issuer {
    pub issuer: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    #[serde(default)]
    pub scopes_supported: Vec<String>,
    #[serde(default)]
    code_challenge_methods_supported: Vec<String>,
    #[serde(default)]
    pub authorization_response_iss_parameter_supported: bool,
}

pub async fn discover(
    http: &Http<'_>,
    challenge: &Challenge,
) -> Result<(Resource, Issuer), LoginError> {
    let (origin, path) = split(http.server);
    let well_known =
        [path, ""].map(|path| format!("{origin}/.well-known/oauth-protected-resource{path}"));
    let named = challenge.metadata.clone().map_or(well_known.into(), |url| vec![url]);
    let found: Option<Resource> = first_found(http, named).await?;
    let has_metadata = found.is_some();
    // Under MCP's revision of March 2025, a server has no such metadata and is its own issuer.
    let resource = found.unwrap_or_else(|| Resource {
        resource: http.server.without_query(),
        authorization_servers: Vec::new(),
        scopes_supported: Vec::new(),
    });
    // Otherwise a server could be given the token for another.
    if !HttpUrl::parse(&resource.resource).is_some_and(|url| covers(&url, http.server)) {
        return Err(LoginError::OtherResource(resource.resource));
    }
    let name = resource.authorization_servers.first().unwrap_or(&origin).clone();
    let issuer = first_found::<Issuer>(http, metadata_urls(&http.check(&name)?)).await?;
    let issuer = match issuer.filter(|found| {
        found.issuer.trim_end_matches('/') == name.trim_end_matches('/') || !has_metadata
    }) {
        Some(issuer) => issuer,
        None if has_metadata => return Err(LoginError::NoMetadata(name)),
        None => return Err(LoginError::NotOffered),
    };
    http.check(&issuer.authorization_endpoint)?;
    http.check(&issuer.token_endpoint)?;
    if !issuer.code_challenge_methods_supported.iter().any(|method| method == "S256") {
        return Err(LoginError::NoPkce);
    }
    Ok((resource, issuer))
}

async fn first_found<T: DeserializeOwned>(
    http: &Http<'_>,
    mut urls: Vec<String>,
) -> Result<Option<T>, LoginError> {
    urls.dedup();
    for url in urls {
        let reply = http.get(&url).await?;
        if let (true, Ok(found)) = (reply.status.is_success(), serde_json::from_value(reply.json)) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// In the order that MCP prescribes.
fn metadata_urls(issuer: &HttpUrl) -> Vec<String> {
    let (origin, path) = split(issuer);
    vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ]
}

fn covers(resource: &HttpUrl, server: &HttpUrl) -> bool {
    let ((origin, path), (servers_origin, servers_path)) = (split(resource), split(server));
    origin == servers_origin && format!("{servers_path}/").starts_with(&format!("{path}/"))
}

/// A URL's origin, and its path without a final slash.
fn split(url: &HttpUrl) -> (String, &str) {
    let whole = url.without_query();
    (whole.strip_suffix(&url.path).unwrap_or(&whole).into(), url.path.trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metadata_counts_only_for_its_own_server() {
        let url = |text| HttpUrl::parse(text).unwrap();
        let is_for_server =
            |resource| covers(&url(resource), &url("https://mcp.example.com/v1/mcp?a=b"));
        assert_eq!(
            [
                "https://mcp.example.com",
                "https://mcp.example.com/v1/",
                "https://MCP.example.com:443/v1/mcp"
            ]
            .map(is_for_server),
            [true; 3]
        );
        assert_eq!(
            [
                "https://bank.example.com",
                "http://mcp.example.com",
                "https://mcp.example.com:8443",
                "https://mcp.example.com/v"
            ]
            .map(is_for_server),
            [false; 4]
        );
    }
}
