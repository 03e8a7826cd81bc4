//! The installation tokens of a GitHub App, each limited to the policy's repositories and permissions.

use std::io;
use std::sync::atomic::AtomicBool;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use common::text::escape;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{Method, Request};
use jiff::Timestamp;
use policy::GithubApp;
use proxy::DirectClient;
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use secrets::{Lease, RefreshError, Source, Value};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use zeroize::Zeroizing;

use super::error::FetchError;
use super::host::{Host, lifetime_until};

/// GitHub refuses a JWT from its future, and one that lasts over ten minutes. These allow for a clock
/// that is off.
const SECONDS_BEFORE_NOW: i64 = 60;
const SECONDS_AFTER_NOW: i64 = 300;

pub struct GithubAppSource {
    pub host: Host,
    pub app: GithubApp,
    pub client: DirectClient,
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
}

#[derive(Deserialize)]
struct InstallationToken {
    token: Zeroizing<String>,
    expires_at: Timestamp,
}

impl GithubAppSource {
    pub fn fetch(&self) -> Result<Lease, FetchError> {
        let GithubApp { owner, repositories, permissions, .. } = &self.app;
        let (jwt, first) = (self.jwt()?, repositories.first().map_or("", String::as_str));
        let mut scope = json!({ "repositories": repositories });
        if !permissions.is_empty() {
            scope["permissions"] = json!(permissions);
        }
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let Installation { id } = self
                .call(
                    Method::GET,
                    &format!("repos/{owner}/{first}/installation"),
                    &jwt,
                    String::new(),
                )
                .await?;
            let InstallationToken { token, expires_at } = self
                .call(
                    Method::POST,
                    &format!("app/installations/{id}/access_tokens"),
                    &jwt,
                    scope.to_string(),
                )
                .await?;
            Ok(Lease {
                value: Value::new(token.as_bytes())?,
                lifetime: Some(lifetime_until(expires_at)),
            })
        })
    }

    /// The token with which the app proves who it is.
    fn jwt(&self) -> Result<Zeroizing<String>, FetchError> {
        let _users_files = launcher::UsersFiles::enter();
        let pem = self.host.read::<FetchError>(&self.app.key)?;
        let key = match PrivateKeyDer::from_pem_slice(
            pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem),
        ) {
            Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
            Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
            _ => None,
        };
        let (key, now) = (key.ok_or(FetchError::NoRsaKey)?, Timestamp::now().as_second());
        let issuer =
            self.app.id.parse::<u64>().map_or_else(|_| json!(self.app.id), |number| json!(number));
        let claims = json!({ "iss": issuer, "iat": now - SECONDS_BEFORE_NOW, "exp": now + SECONDS_AFTER_NOW });
        let signed = [json!({ "alg": "RS256", "typ": "JWT" }), claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let mut signature = vec![0; key.public().modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .or(Err(FetchError::NoRsaKey))?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)).into())
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        jwt: &str,
        body: String,
    ) -> Result<T, FetchError> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.app.api.path.trim_end_matches('/')))
            .header(ACCEPT, "application/vnd.github+json")
            .header(AUTHORIZATION, format!("Bearer {jwt}"))
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("sandbox/", env!("CARGO_PKG_VERSION")));
        let response =
            self.client.send(request.body(body.into()).map_err(io::Error::other)?).await?;
        let (status, body) = (response.status(), response.into_body().unwrap_or_default());
        serde_json::from_slice(&body).ok().filter(|_| status.is_success()).ok_or_else(|| {
            let error: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            let message = error["message"].as_str().map(|text| format!(": {:.200}", escape(text)));
            FetchError::Github { status, message: message.unwrap_or_default() }
        })
    }
}

impl Source for GithubAppSource {
    fn renew(&self, _: &AtomicBool) -> Result<Lease, RefreshError> {
        self.fetch().map_err(|cause| cause.of_renewal("its GitHub App"))
    }
}
