//! One connection's login: which token a request gets, and what is done when the server refuses it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use common::lock;
use lens::Actor;
use netpolicy::HttpUrl;
use policy::Project;
use policy::mcp::{OAuth, Url};
use proxy::Proxy;
use secrets::store::{self, Store};
use secrets::{LoginSpec, Name, SavedLogin, TokenKind};

use super::challenge::Challenge;
use super::discovery::discover;
use super::error::LoginError;
use super::grant::{Client, Consent};
use super::http::Http;
use crate::hooks::BoxFuture;

/// An agent that retries must not open tabs without end.
const MAX_LOGINS: usize = 3;

/// Shows the user the page at this URL. The future ends only if that has failed.
pub type OpenPage = dyn Fn(&str) -> BoxFuture<'static, ()> + Send + Sync;

/// How to get the user to log in.
pub struct LoginPrompt {
    /// `None` if nobody is there.
    pub open_page: Option<Box<OpenPage>>,
    /// The command with which the user can log in outside this run.
    pub command: String,
    /// Set if the user has asked to log in, so that it is tried once even if the server does not ask.
    pub is_wanted: AtomicBool,
}

/// The login to one server.
pub struct Login {
    spec: LoginSpec,
    settings: OAuth,
    project: Project,
    proxy: Arc<Proxy>,
    prompt: LoginPrompt,
    /// The look-alike of the access token, once the store has been read.
    token: Mutex<Option<Option<String>>>,
    /// How often the user was asked. It stays locked during a renewal, so that requests share one.
    login_count: tokio::sync::Mutex<usize>,
}

/// What has been done for one request, so that nothing is done twice.
#[derive(Default)]
pub struct Tried {
    newer_token: bool,
    refresh: bool,
    consent: bool,
}

impl Login {
    /// What the vault of the connection's proxy must know of the login.
    pub fn spec(connection: &str, url: &Url) -> LoginSpec {
        let path = url.path.split('?').next().unwrap_or_default().into();
        LoginSpec {
            name: Name::of_mcp_login(connection),
            issuers: Vec::new(),
            hosts: vec![url.rule.pattern().clone()],
            is_shared: false,
            server: Some(
                HttpUrl { target: url.target.clone(), tls: url.tls, path, query: None }
                    .without_query(),
            ),
            key_field: None,
        }
    }

    /// Reads and sends nothing yet.
    pub fn new(
        spec: LoginSpec,
        settings: OAuth,
        project: Project,
        proxy: Arc<Proxy>,
        prompt: LoginPrompt,
    ) -> Arc<Self> {
        let (token, login_count) = Default::default();
        Arc::new(Self { spec, settings, project, proxy, prompt, token, login_count })
    }

    /// The look-alike of the access token, if there is a login.
    pub(crate) async fn token(&self) -> Result<Option<String>, LoginError> {
        let known = lock(&self.token).clone();
        match known {
            Some(token) => Ok(token),
            None => Ok(self.saved().await?.and_then(|saved| access_token(&saved))),
        }
    }

    /// What to act on after a response to a request with `token`. Some servers list their tools for
    /// anybody, and ask for a login only when one is called.
    pub(crate) fn challenge(
        &self,
        asked: Option<Challenge>,
        token: Option<&str>,
    ) -> Option<Challenge> {
        let is_wanted = self.prompt.is_wanted.swap(false, Ordering::Relaxed);
        asked.or_else(|| (is_wanted && token.is_none()).then(Challenge::default))
    }

    /// Gets a better token than `refused`. The work goes on if the caller gives up, since an agent waits
    /// for less time than a user needs.
    pub(crate) async fn renew(
        self: &Arc<Self>,
        refused: Option<String>,
        challenge: Challenge,
        tried: &mut Tried,
        caller: &Actor,
    ) -> Result<(), LoginError> {
        let (login, caller, mut so_far) = (self.clone(), caller.clone(), std::mem::take(tried));
        let work = async move {
            login.take_next_step(refused, challenge, &mut so_far, &caller).await.map(|()| so_far)
        };
        *tried = tokio::spawn(work).await.map_err(LoginError::failed)??;
        Ok(())
    }

    async fn take_next_step(
        &self,
        refused: Option<String>,
        challenge: Challenge,
        tried: &mut Tried,
        caller: &Actor,
    ) -> Result<(), LoginError> {
        let mut login_count = self.login_count.lock().await;
        let server =
            self.spec.server.as_deref().and_then(HttpUrl::parse).ok_or(LoginError::NotOffered)?;
        let (http, saved) =
            (Http { proxy: &self.proxy, server: &server, caller }, self.saved().await?);
        let is_new = |step: &mut bool| !std::mem::replace(step, true);
        if saved.as_ref().and_then(access_token).is_some_and(|token| Some(token) != refused)
            && is_new(&mut tried.newer_token)
        {
            return Ok(());
        }
        let client = saved
            .as_ref()
            .and_then(|saved| serde_json::from_value::<Client>(saved.details.clone()).ok());
        let refresh_token =
            saved.as_ref().and_then(|saved| saved.lookalikes.get(&TokenKind::Refresh));
        if let (Some(client), Some(token)) = (&client, refresh_token)
            && !challenge.wants_more_scope
            && !tried.consent
            && is_new(&mut tried.refresh)
        {
            match client.refresh(&http, token).await {
                Err(LoginError::Refused { .. }) => {}
                refreshed => return refreshed.and(self.saved().await.map(drop)),
            }
        }
        if !is_new(&mut tried.consent) {
            return Err(LoginError::StillRefused);
        }
        let granted = client.filter(|_| challenge.wants_more_scope).map(|client| client.scopes);
        self.ask_user(&http, challenge, granted.unwrap_or_default(), &mut login_count).await
    }

    /// `scopes` are those that the login has already, and must keep.
    async fn ask_user(
        &self,
        http: &Http<'_>,
        challenge: Challenge,
        mut scopes: Vec<String>,
        count: &mut usize,
    ) -> Result<(), LoginError> {
        let (resource, issuer) = discover(http, &challenge).await?;
        let LoginPrompt { open_page, command, .. } = &self.prompt;
        let open_page =
            open_page.as_ref().ok_or_else(|| LoginError::Unattended(command.clone()))?;
        *count += 1;
        if *count > MAX_LOGINS {
            return Err(LoginError::TooManyLogins(MAX_LOGINS, command.clone()));
        }
        let asked = challenge.scope.map(|text| text.split_whitespace().map(String::from).collect());
        scopes.extend(asked.unwrap_or_else(|| resource.scopes_supported.clone()));
        scopes.sort();
        scopes.dedup();
        let mut consent = Consent::prepare(
            http,
            &self.settings,
            resource,
            issuer,
            self.settings.scopes.clone().unwrap_or(scopes),
        )
        .await?;
        let cannot_show = open_page(&consent.page);
        let visit = tokio::select! {
            visit = consent.wait() => visit?,
            () = cannot_show => return Err(LoginError::NoBrowser(command.clone())),
        };
        let outcome = async {
            consent.redeem(http, &visit).await?;
            let (name, details) = (
                self.spec.name.clone(),
                serde_json::to_value(&consent.client).map_err(LoginError::failed)?,
            );
            self.in_store(move |store, project| {
                store.set_login_details(&name, project.workspace.as_deref(), details)
            })
            .await?;
            self.saved().await.map(drop)
        };
        let outcome = outcome.await;
        visit
            .answer(match &outcome {
                Ok(()) => Ok("You are logged in. You can close this page.".into()),
                Err(error) => Err(format!("The MCP server failed: {error}")),
            })
            .await;
        outcome
    }

    /// Reads the login from the store, and remembers its token.
    async fn saved(&self) -> Result<Option<SavedLogin>, LoginError> {
        let spec = self.spec.clone();
        let saved = self
            .in_store(move |store, project| store.login(&spec, project.workspace.as_deref()))
            .await?
            .flatten();
        if saved.as_ref().is_some_and(|saved| saved.entry.revoked.is_some()) {
            return Err(LoginError::Revoked(self.spec.name.clone()));
        }
        *lock(&self.token) = Some(saved.as_ref().and_then(access_token));
        Ok(saved)
    }

    async fn in_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store, &Project) -> Result<T, store::Error> + Send + 'static,
    ) -> Result<Option<T>, LoginError> {
        let project = self.project.clone();
        let done = tokio::task::spawn_blocking(move || {
            project.store().read(|store| work(store, &project))
        });
        Ok(done.await.map_err(LoginError::failed)??)
    }
}

fn access_token(saved: &SavedLogin) -> Option<String> {
    saved.lookalikes.get(&TokenKind::Access).cloned()
}
