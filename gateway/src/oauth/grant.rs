//! Gets tokens from an authorisation server: with the user's consent in a browser, or by a refresh.

use std::collections::HashMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http::Request;
use http::header::AUTHORIZATION;
use policy::mcp::OAuth;
use proxy::{CallbackListener, Visit};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::{Url, form_urlencoded};

use super::discovery::{Issuer, Resource};
use super::error::LoginError;
use super::http::Http;

const CALLBACK_PATH: &str = "/callback";
const CONSENT_TIMEOUT: Duration = Duration::from_secs(600);
/// With this scope, some issuers give a refresh token.
const OFFLINE_SCOPE: &str = "offline_access";

/// What a refresh needs besides its token. It is stored with the login.
#[derive(Serialize, Deserialize)]
pub struct Client {
    id: String,
    /// Some issuers give a client a secret even if it asks for none.
    secret: Option<String>,
    sends_secret_in_body: bool,
    token_endpoint: String,
    resource: String,
    pub scopes: Vec<String>,
}

/// A login that waits for the user's consent.
pub struct Consent {
    /// The page at which the user gives it.
    pub page: String,
    pub client: Client,
    listener: CallbackListener,
    issuer: Issuer,
    redirect_uri: String,
    state: String,
    verifier: String,
}

impl Consent {
    pub async fn prepare(
        http: &Http<'_>,
        settings: &OAuth,
        resource: Resource,
        issuer: Issuer,
        mut scopes: Vec<String>,
    ) -> Result<Self, LoginError> {
        let listener = CallbackListener::bind(settings.callback_port.unwrap_or(0), CALLBACK_PATH)
            .await
            .map_err(|cause| match settings.callback_port {
                Some(port) => LoginError::CallbackPort { port, cause },
                None => LoginError::Port { cause },
            })?;
        let redirect_uri = format!("http://127.0.0.1:{}{CALLBACK_PATH}", listener.port());
        let has_offline = |scopes: &[String]| scopes.iter().any(|scope| scope == OFFLINE_SCOPE);
        if has_offline(&issuer.scopes_supported) && !scopes.is_empty() && !has_offline(&scopes) {
            scopes.push(OFFLINE_SCOPE.into());
        }
        let id = settings.client_id.clone().unwrap_or_default();
        let mut client = Client {
            id,
            secret: None,
            sends_secret_in_body: false,
            token_endpoint: issuer.token_endpoint.clone(),
            resource: resource.resource,
            scopes,
        };
        if settings.client_id.is_none() {
            client.register(http, &issuer, &redirect_uri).await?;
        }
        let random = || {
            common::random_bytes::<32>()
                .map(|bytes| BASE64_URL_SAFE_NO_PAD.encode(bytes))
                .map_err(LoginError::failed)
        };
        let (state, verifier, mut page) = (
            random()?,
            random()?,
            Url::parse(&issuer.authorization_endpoint).map_err(LoginError::failed)?,
        );
        page.query_pairs_mut()
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &client.id),
                ("redirect_uri", &redirect_uri),
                ("state", &state),
                ("resource", &client.resource),
            ])
            .extend_pairs([
                ("code_challenge_method", "S256"),
                (
                    "code_challenge",
                    &BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes())),
                ),
            ])
            .extend_pairs((!client.scopes.is_empty()).then(|| ("scope", client.scopes.join(" "))));
        Ok(Self { page: page.into(), client, listener, issuer, redirect_uri, state, verifier })
    }

    /// Waits for the browser to come back with this login's `state`.
    pub async fn wait(&mut self) -> Result<Visit, LoginError> {
        let next = async {
            while let Some(visit) = self.listener.next().await {
                if query(&visit).get("state") == Some(&self.state) {
                    return Some(visit);
                }
                visit.answer(Err("This is not the login that sandbox waits for.".into())).await;
            }
            None
        };
        tokio::time::timeout(CONSENT_TIMEOUT, next).await.ok().flatten().ok_or(LoginError::TimedOut)
    }

    /// Exchanges the visit's code for tokens, which the proxy stores.
    pub async fn redeem(&self, http: &Http<'_>, visit: &Visit) -> Result<(), LoginError> {
        let query = query(visit);
        // RFC 9207. Otherwise a server could have another issuer's code sent to its own token endpoint.
        if query
            .get("iss")
            .map_or(self.issuer.authorization_response_iss_parameter_supported, |named| {
                *named != self.issuer.issuer
            })
        {
            return Err(LoginError::OtherIssuer);
        }
        let Some(code) = query.get("code") else {
            let said = Vec::from_iter(
                ["error", "error_description"]
                    .into_iter()
                    .filter_map(|key| query.get(key).cloned()),
            );
            return Err(LoginError::Refused { step: "the login", message: said.join(": ") });
        };
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", &self.redirect_uri),
            ("code_verifier", &self.verifier),
        ];
        self.client.ask(http, &grant, "the login's code").await
    }
}

impl Client {
    /// `token` is the look-alike of the refresh token.
    pub async fn refresh(&self, http: &Http<'_>, token: &str) -> Result<(), LoginError> {
        self.ask(http, &[("grant_type", "refresh_token"), ("refresh_token", token)], "the refresh")
            .await
    }

    /// RFC 7591.
    async fn register(
        &mut self,
        http: &Http<'_>,
        issuer: &Issuer,
        redirect_uri: &str,
    ) -> Result<(), LoginError> {
        let mut request = json!({
            "client_name": "sandbox", "application_type": "native", "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"], "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        });
        if !self.scopes.is_empty() {
            request["scope"] = self.scopes.join(" ").into();
        }
        let url = issuer.registration_endpoint.as_ref().ok_or(LoginError::NoRegistration)?;
        let registered = http
            .post(url, Request::builder(), "application/json", request.to_string())
            .await?
            .accepted("to register a client")?;
        let (text, method) = (
            |key: &str| registered[key].as_str().map(String::from),
            &registered["token_endpoint_auth_method"],
        );
        self.id = text("client_id").ok_or(LoginError::NoRegistration)?;
        (self.secret, self.sends_secret_in_body) =
            (text("client_secret"), method == "client_secret_post" || method == "none");
        Ok(())
    }

    async fn ask(
        &self,
        http: &Http<'_>,
        grant: &[(&str, &str)],
        step: &'static str,
    ) -> Result<(), LoginError> {
        let (mut fields, mut builder) = (
            [grant, &[("client_id", &self.id), ("resource", &self.resource)]].concat(),
            Request::builder(),
        );
        match &self.secret {
            Some(secret) if self.sends_secret_in_body => fields.push(("client_secret", secret)),
            Some(secret) => {
                let parts = [&self.id, secret].map(|part| {
                    String::from_iter(form_urlencoded::byte_serialize(part.as_bytes()))
                });
                builder = builder.header(
                    AUTHORIZATION,
                    format!("Basic {}", BASE64_STANDARD.encode(parts.join(":"))),
                );
            }
            None => {}
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let reply = http
            .post(&self.token_endpoint, builder, "application/x-www-form-urlencoded", body)
            .await?;
        match reply.status {
            status if status.is_server_error() || status == 429 => {
                Err(LoginError::failed(format!("its authorisation server answers {status}")))
            }
            _ => reply.accepted(step).map(drop),
        }
    }
}

fn query(visit: &Visit) -> HashMap<String, String> {
    form_urlencoded::parse(visit.uri.query().unwrap_or_default().as_bytes()).into_owned().collect()
}
