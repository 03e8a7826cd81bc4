//! Opens the page of an agent's login in the user's browser, and brings the redirect back inside.
//!
//! The browser has the user's cookies and the whole network. So only a preset's own login pages are
//! opened, and only if they lead back to a port that this module holds.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use approvals::RunContext;
use approvals::keys::open_browser;
use http::header::LOCATION;
use lens::{Actor, Body, Network, Outcome};
use policy::Policy;
use proxy::{CallbackListener, InsideSockets, get_inside};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::timeout;
use url::{Position, Url};

const MAX_PAGES: usize = 5;
const MAX_URL_BYTES: usize = 4096;
const MAX_REDIRECTS: usize = 3;
const LOGIN_TIMEOUT: Duration = Duration::from_secs(900);
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(90);

pub struct Browser {
    pages: Vec<&'static str>,
    context: Arc<RunContext>,
    inside: InsideSockets,
    is_unattended: bool,
    /// How many pages have been asked for, and the task that waits for the last one's redirect.
    state: Mutex<(usize, JoinSet<()>)>,
}

/// Why a page is not opened.
#[derive(Debug, thiserror::Error)]
pub enum PageRefusal {
    #[error("only the login page of this run's agent is opened; open other links yourself")]
    NotALogin,
    #[error("its redirect_uri is not a port of localhost")]
    ForeignRedirect,
    #[error("a run opens at most {MAX_PAGES} pages: start again")]
    TooMany,
    #[error("this run is unattended")]
    Unattended,
    #[error("the login needs port {port} on your machine: {cause}")]
    Port { port: u16, cause: io::Error },
    #[error("the log cannot be written")]
    Unlogged,
    #[error(
        "there is no browser: open the link yourself, with port {0} forwarded if you work over SSH"
    )]
    NoBrowser(u16),
}

impl lens::BlockReason for PageRefusal {}

impl Browser {
    pub fn new(
        policy: &Policy,
        context: Arc<RunContext>,
        inside: InsideSockets,
        is_unattended: bool,
    ) -> Self {
        let pages =
            policy.logins().flat_map(|(_, login)| &login.pages).map(String::as_str).collect();
        Self { pages, context, inside, is_unattended, state: Mutex::default() }
    }

    pub async fn open(&self, text: &str, actor: Actor) -> Result<(), PageRefusal> {
        let (RunContext { journal, project, writable, .. }, url) =
            (&*self.context, Url::parse(text).ok().filter(|_| text.len() <= MAX_URL_BYTES));
        let event = Network {
            protocol: "browser".into(),
            host: url.as_ref().and_then(Url::host_str).map(String::from),
            port: url.as_ref().and_then(Url::port_or_known_default),
            path: url.as_ref().map(|url| url.path().into()),
            actor,
            ..Network::default()
        };
        let mut state = self.state.lock().await;
        let (url, callback, listener) = self
            .admit(url, &mut state)
            .await
            .inspect_err(|refusal| journal.block(event.clone(), refusal))?;
        let (_, of) =
            journal.record_allowed(event, "the agent's login").or(Err(PageRefusal::Unlogged))?;
        let (port, inside) = (listener.port(), self.inside.clone());
        state.1.spawn(async move {
            drop(timeout(LOGIN_TIMEOUT, relay(listener, callback, inside)).await)
        });
        let opened = open_browser(project, writable, url.as_str())
            .map(drop)
            .ok_or(PageRefusal::NoBrowser(port));
        let error = opened.as_ref().err().map(ToString::to_string);
        let _ = journal.record(Body::Result(Outcome { of, error, ..Outcome::default() }));
        opened
    }

    /// Returns the page, the URL that it leads back to, and a listener for that.
    async fn admit(
        &self,
        url: Option<Url>,
        (count, waiting): &mut (usize, JoinSet<()>),
    ) -> Result<(Url, Url, CallbackListener), PageRefusal> {
        let url = url
            .filter(|url| {
                self.pages.contains(&&url[..Position::AfterPath]) && url.fragment().is_none()
            })
            .ok_or(PageRefusal::NotALogin)?;
        let callback = callback_of(&url).ok_or(PageRefusal::ForeignRedirect)?;
        *count += 1;
        if self.is_unattended {
            return Err(PageRefusal::Unattended);
        } else if *count > MAX_PAGES {
            return Err(PageRefusal::TooMany);
        }
        // An agent may use the same port for each attempt.
        waiting.shutdown().await;
        tokio::task::yield_now().await;
        let port = callback.port().unwrap_or_default();
        let listener = CallbackListener::bind(port, callback.path())
            .await
            .map_err(|cause| PageRefusal::Port { port, cause })?;
        Ok((url, callback, listener))
    }
}

/// The page's one `redirect_uri`, if that is on the loopback. Any other would take the page's query, and
/// so whatever the command has put there, to a host that the policy does not allow.
fn callback_of(page: &Url) -> Option<Url> {
    let mut named = page.query_pairs().filter(|(name, _)| {
        name.to_ascii_lowercase().contains("redirect") || name.starts_with("request")
    });
    let (name, text) = named.next().filter(|_| named.next().is_none())?;
    // Parsers disagree on URLs with other characters, so the vendor might read another host from one.
    let is_plain =
        text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b":/.-_[]".contains(&byte));
    let is_local = ["http://localhost:", "http://127.0.0.1:", "http://[::1]:"]
        .iter()
        .any(|start| text.starts_with(start));
    Url::parse(&text).ok().filter(|url| {
        name == "redirect_uri" && is_plain && is_local && url.port().is_some_and(|port| port > 0)
    })
}

/// Passes each visit on to the agent, until it accepts one.
async fn relay(mut listener: CallbackListener, callback: Url, inside: InsideSockets) {
    while let Some(visit) = listener.next().await {
        let mut url = callback.clone();
        url.set_query(visit.uri.query());
        let outcome = match timeout(DELIVERY_TIMEOUT, deliver(url, &inside)).await {
            Ok(Ok(true)) => {
                Ok("The login has been passed to the agent. You can close this page.".into())
            }
            Ok(Ok(false)) => {
                Err("The agent has not accepted this login. Its terminal says why.".into())
            }
            _ => {
                Err("The agent no longer waits for this login. Start it again in the terminal."
                    .into())
            }
        };
        let is_done = outcome.is_ok();
        visit.answer(outcome).await;
        if is_done {
            return;
        }
    }
}

/// Requests `url` as a browser would. An agent may finish only once its redirect has been followed.
async fn deliver(mut url: Url, inside: &InsideSockets) -> io::Result<bool> {
    for _ in 0..MAX_REDIRECTS {
        let head = get_inside(
            inside,
            url.authority(),
            url.port().unwrap_or_default(),
            &url[Position::BeforePath..Position::AfterQuery],
        )
        .await?;
        let next =
            head.headers.get(LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok());
        match next.filter(|next| {
            head.status.is_redirection() && next.scheme() == "http" && next.port() == url.port()
        }) {
            Some(next) => url = next,
            None => return Ok(head.status.is_success() || head.status.is_redirection()),
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_must_lead_back_to_the_loopback_and_nowhere_else() {
        let callback = |query: &str| {
            callback_of(&Url::parse(&format!("https://login.example/a?{query}")).unwrap())
        };
        assert_eq!(
            callback("a=b&redirect_uri=http%3A%2F%2Flocalhost%3A1455%2Fdone").unwrap().as_str(),
            "http://localhost:1455/done"
        );
        for query in [
            "a=b",
            "redirect_uri=https://evil.example/",
            "redirect_uri=http://localhost:1@evil.example/",
            "redirect_uri=http://localhost:1\\@evil.example/",
            "redirect_uri=http://localhost:0/",
            "redirect_uri=http://localhost:1455/&redirect_uri=https://evil.example/",
            "redirect_uri=http://localhost:1455/&request_uri=https://evil.example/",
        ] {
            assert_eq!(callback(query), None, "{query}");
        }
    }
}
