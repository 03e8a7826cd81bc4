//! The gateway as a server's one client, in whichever revision that server speaks.

mod child;
mod mirror;
mod remote;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use common::{Interval, lock};
use lens::Actor;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::protocol::*;
use child::Child;
use mirror::Mirrors;
use remote::Session;

pub use child::Launch;
pub use remote::Remote;

/// Of a message from a server.
const LONGEST_ANSWER: usize = 16 << 20;
/// The door has limits of its own. Its answer is JSON in a string, which can double it.
const LONGEST_OF_DOOR: usize = 2 * common::door::LONGEST_ANSWER as usize + LONGEST_ANSWER;
const MOST_VALUES: usize = 1_000_000;
/// Starts of a command in a `WINDOW`. Each is a sandbox, with a log.
const MOST_STARTS: usize = 10;
const WINDOW: Duration = Duration::from_secs(60);
/// For a handshake, unless the timeout is longer.
const OPENING_PATIENCE: Duration = Duration::from_secs(120);
/// For the ping that tells a stuck server from one that had a slow call.
const PING_PATIENCE: Duration = Duration::from_secs(2);
/// Of `tools/list`, in search of one tool.
const MOST_PAGES: usize = 100;

pub enum Transport {
    Url(Remote),
    Command(Box<Launch>),
    /// `sandbox-door`, whose word on a call goes in the log.
    Door(Box<Launch>),
}

/// Gets the `params` of each progress notification.
pub(crate) type Listener<'a> = Option<&'a (dyn Fn(Value) + Send + Sync)>;

pub(crate) struct Upstream {
    transport: Transport,
    timeout: Interval,
    link: tokio::sync::Mutex<Stage>,
    starts: Mutex<Vec<Instant>>,
    /// The newest process, which has no link during its handshake.
    latest: Mutex<std::sync::Weak<Child>>,
}

#[derive(Default)]
enum Stage {
    #[default]
    Down,
    /// It goes on when its caller gives up, or a server that starts slowly would never be up.
    Opening(JoinHandle<Result<Link, String>>),
    Up(Arc<Link>),
    /// Likewise, or a stuck command would never be replaced for callers with little patience.
    Probing(JoinHandle<Option<Arc<Link>>>),
}

/// A session with a server, or its process.
struct Link {
    wire: Wire,
    /// `None` until the server has agreed on one.
    version: Option<&'static str>,
    /// Its answer to the handshake.
    about: Value,
    /// Clients' own ids and tokens never reach a server, so theirs cannot collide.
    ids: AtomicU64,
    mirrors: Mirrors,
    /// Whether a request has been given up on. Most clients do so before our timeout.
    is_suspect: AtomicBool,
}

#[derive(Clone)]
enum Wire {
    Http(Arc<Session>),
    Stdio(Arc<Child>),
}

enum Fault {
    /// The server would not take the request, and may take one of another revision.
    Rejected(String),
    /// The server has forgotten the session, and has not acted.
    Expired,
    Failed(String),
}

/// Tells the server, if it is dropped before an answer has come.
struct Awaited<'a> {
    link: &'a Link,
    id: Option<u64>,
}

impl Upstream {
    pub fn new(transport: Transport, timeout: Interval) -> Self {
        let (link, starts, latest) = Default::default();
        Self { transport, timeout, link, starts, latest }
    }

    pub fn is_door(&self) -> bool {
        matches!(self.transport, Transport::Door(_))
    }

    pub async fn about(&self, caller: &Actor) -> Result<Value, String> {
        self.in_time(async { Ok(self.link(caller, None).await?.about.clone()) }).await
    }

    /// The error is why there is no answer. Dropping the future cancels the request.
    pub async fn request(
        &self,
        method: &str,
        params: Object,
        caller: &Actor,
        listener: Listener<'_>,
    ) -> Result<Answer, String> {
        let attempts = async {
            let mut stale = None;
            loop {
                let link = self.link(caller, stale.as_ref()).await?;
                match link.call(method, params.clone(), caller, listener).await {
                    Err(Fault::Expired) if stale.is_none() => stale = Some(link),
                    answer => return answer.map_err(String::from),
                }
            }
        };
        self.in_time(attempts).await
    }

    pub async fn close(&self) {
        let child = lock(&self.latest).upgrade();
        if let Some(child) = child {
            child.close().await;
        } else if let Ok(Stage::Up(link)) = self.link.try_lock().as_deref()
            && let Wire::Http(session) = &link.wire
        {
            session.close().await;
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
        tokio::pin!(work);
        tokio::select! {
            done = &mut work => done,
            () = sleep(self.timeout.0) => {
                let said = lock(&self.latest).upgrade().map(|child| child.last_words());
                Err(format!("no answer came within its timeout of {}{}", self.timeout, said.unwrap_or_default()))
            }
        }
    }

    /// The link in use, or a new one in place of one that is dead, stuck or `stale`. The calls that
    /// the old one has under way keep it until they end.
    async fn link(&self, caller: &Actor, stale: Option<&Arc<Link>>) -> Result<Arc<Link>, String> {
        let stage = &mut *self.link.lock().await;
        loop {
            *stage = match stage {
                Stage::Down => Stage::Opening(self.open(caller.clone())?),
                Stage::Opening(opening) => {
                    let opened = opening.await.unwrap_or_else(|error| Err(error.to_string()));
                    let opened = opened.map(Arc::new);
                    *stage = opened.clone().map_or(Stage::Down, Stage::Up);
                    return opened;
                }
                Stage::Probing(probe) => probe.await.ok().flatten().map_or(Stage::Down, Stage::Up),
                Stage::Up(link) => match &link.wire {
                    _ if stale.is_some_and(|stale| Arc::ptr_eq(stale, link)) => Stage::Down,
                    Wire::Stdio(child) if !child.is_alive() => Stage::Down,
                    Wire::Stdio(_) if link.is_suspect.swap(false, Ordering::Relaxed) => {
                        Stage::Probing(tokio::spawn(link.clone().if_it_answers(caller.clone())))
                    }
                    _ => return Ok(link.clone()),
                },
            };
        }
    }

    fn open(&self, caller: Actor) -> Result<JoinHandle<Result<Link, String>>, String> {
        let wire = match &self.transport {
            Transport::Url(remote) => Wire::Http(Session::new(remote.clone())),
            Transport::Command(launch) => Wire::Stdio(self.start(launch, LONGEST_ANSWER)?),
            Transport::Door(launch) => Wire::Stdio(self.start(launch, LONGEST_OF_DOOR)?),
        };
        // The first caller's own timeout comes sooner, and quotes the server.
        let patience = OPENING_PATIENCE.max(self.timeout.0 + PING_PATIENCE);
        Ok(tokio::spawn(async move {
            let opened = timeout(patience, Link::open(wire, &caller)).await;
            opened.unwrap_or_else(|_| Err("it has not finished its handshake".into()))
        }))
    }

    fn start(&self, launch: &Launch, longest: usize) -> Result<Arc<Child>, String> {
        let (command, greeting) = launch()?;
        let mut starts = lock(&self.starts);
        starts.retain(|time| time.elapsed() < WINDOW);
        if starts.len() >= MOST_STARTS {
            return Err(format!("it was started {MOST_STARTS} times in a minute: try again later"));
        }
        starts.push(Instant::now());
        let child = Child::start(command, greeting, longest);
        let child = child.map_err(|error| format!("it cannot be started: {error}"))?;
        *lock(&self.latest) = Arc::downgrade(&child);
        Ok(child)
    }
}

impl Link {
    async fn open(wire: Wire, caller: &Actor) -> Result<Self, String> {
        // Over stdio, an older server may hang or exit on anything but `initialize`.
        let (first, second) = match wire {
            Wire::Http(_) => (Some(CURRENT), None),
            Wire::Stdio(_) => (None, Some(CURRENT)),
        };
        let (ids, mirrors, is_suspect) = (AtomicU64::new(1), Mirrors::default(), false.into());
        let mut link = Self { wire, version: first, about: Value::Null, ids, mirrors, is_suspect };
        if let Err(fault) = link.greet(caller).await {
            let Fault::Rejected(earlier) = fault else { return Err(fault.into()) };
            link.version = second;
            // Of two refusals, that of `initialize` is the likelier to say what is wrong.
            link.greet(caller)
                .await
                .map_err(|later| if first.is_none() { earlier } else { later.into() })?;
        }
        Ok(link)
    }

    /// No capability is declared, so a server has nothing to ask of the agent or its model.
    async fn greet(&mut self, caller: &Actor) -> Result<(), Fault> {
        let hello =
            json!({"protocolVersion": EARLIER[0], "capabilities": {}, "clientInfo": identity()});
        let (method, params) = match self.version {
            Some(_) => ("server/discover", Object::new()),
            None => ("initialize", object(hello)),
        };
        let refused =
            |error: Value| Fault::Rejected(format!("it refuses {method}: {}", error["message"]));
        self.about = self.exchange(method, params, caller, None).await?.map_err(refused)?.into();
        let unknown = || Fault::Rejected("it speaks no revision of MCP that sandbox knows".into());
        if self.version.is_some() {
            let mut versions = self.about["supportedVersions"].as_array().into_iter().flatten();
            return versions.any(|own| own == CURRENT).then_some(()).ok_or_else(unknown);
        }
        let agreed = EARLIER.into_iter().find(|own| self.about["protocolVersion"] == *own);
        self.version = Some(agreed.ok_or_else(unknown)?);
        self.wire.tell(notification("notifications/initialized", json!({})), self.version).await;
        Ok(())
    }

    async fn if_it_answers(self: Arc<Self>, caller: Actor) -> Option<Arc<Self>> {
        let method = if self.is_current() { "server/discover" } else { "ping" };
        let ping = timeout(PING_PATIENCE, self.exchange(method, Object::new(), &caller, None));
        matches!(ping.await, Ok(Ok(_))).then_some(self)
    }

    fn is_current(&self) -> bool {
        self.version == Some(CURRENT)
    }

    async fn call(
        &self,
        method: &str,
        mut params: Object,
        caller: &Actor,
        listener: Listener<'_>,
    ) -> Result<Answer, Fault> {
        if method == "tools/call" && self.is_current() && matches!(self.wire, Wire::Http(_)) {
            self.look_up(params["name"].as_str().unwrap_or_default(), caller).await?;
        }
        loop {
            let mut result = match self.exchange(method, params.clone(), caller, listener).await? {
                Ok(result) if result.get("resultType").is_some_and(|own| own != "complete") => {
                    result
                }
                answer => return Ok(answer),
            };
            let asks = result.get("inputRequests").and_then(Value::as_object);
            let asks = asks.is_some_and(|requests| !requests.is_empty());
            // With a state alone, the server only wants to be asked again.
            let Some(state) = result.remove("requestState").filter(|_| !asks) else {
                return Err(Fault::Failed(
                    "it wants input from the client, which is not passed on".into(),
                ));
            };
            params.insert("requestState".into(), state);
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Lists the tools until this one's schema is known, or there are no more.
    async fn look_up(&self, tool: &str, caller: &Actor) -> Result<(), Fault> {
        let mut params = Object::new();
        for _ in (0..MOST_PAGES).take_while(|_| !self.mirrors.knows(tool)) {
            let page = self.exchange("tools/list", params, caller, None).await?;
            let next = page.ok().and_then(|mut page| page.remove("nextCursor"));
            let Some(cursor) = next.filter(Value::is_string) else { break };
            params = object(json!({"cursor": cursor}));
        }
        Ok(())
    }

    async fn exchange(
        &self,
        method: &str,
        mut params: Object,
        caller: &Actor,
        listener: Listener<'_>,
    ) -> Result<Answer, Fault> {
        let id = self.ids.fetch_add(1, Ordering::Relaxed);
        let mut meta = Object::from_iter(listener.map(|_| ("progressToken".into(), id.into())));
        if self.is_current() {
            meta.extend(object(json!({
                VERSION_KEY: CURRENT,
                "io.modelcontextprotocol/clientInfo": identity(),
                "io.modelcontextprotocol/clientCapabilities": {},
            })));
        }
        params.extend((!meta.is_empty()).then(|| ("_meta".into(), meta.into())));
        let mut request = json!({"jsonrpc": "2.0", "id": id, "method": method});
        request["params"] = params.into();
        let mut awaited = Awaited { link: self, id: self.version.map(|_| id) };
        let response = match &self.wire {
            Wire::Http(session) => session.request(&request, self, caller, listener).await,
            Wire::Stdio(child) => child.request(id, &request, listener).await,
        };
        awaited.id = None;
        let mut response = object(response?);
        match (response.remove("result"), response.remove("error").filter(|own| !own.is_null())) {
            (Some(Value::Object(result)), None) => {
                result
                    .get("tools")
                    .filter(|_| method == "tools/list")
                    .inspect(|all| self.mirrors.learn(all));
                Ok(Ok(result))
            }
            (None | Some(Value::Null), Some(error))
                if error["code"].is_i64() && error["message"].is_string() =>
            {
                Ok(Err(error))
            }
            _ => Err(Fault::Failed("its answer is neither a result nor an error".into())),
        }
    }
}

impl Wire {
    /// For a message that has no response.
    async fn tell(&self, message: Value, version: Option<&str>) {
        match self {
            Self::Http(session) => session.tell(&message, version).await,
            Self::Stdio(child) => child.tell(&message),
        }
    }
}

impl Drop for Awaited<'_> {
    fn drop(&mut self) {
        self.link.is_suspect.fetch_or(self.id.is_some(), Ordering::Relaxed);
        let (wire, version) = (self.link.wire.clone(), self.link.version);
        // In the current revision, closing a request's stream is what cancels it.
        let is_told = self.link.is_current() && matches!(wire, Wire::Http(_));
        if let (Some(id), false, Ok(runtime)) =
            (self.id, is_told, tokio::runtime::Handle::try_current())
        {
            let message = notification("notifications/cancelled", json!({"requestId": id}));
            runtime.spawn(async move { wire.tell(message, version).await });
        }
    }
}

impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Rejected(cause) | Fault::Failed(cause) => cause,
            Fault::Expired => "it keeps no session".into(),
        }
    }
}

/// All that a server may say. The rest is dropped.
enum Heard {
    Response(Value),
    /// Its `params`.
    Progress(Value),
    /// The response that a request of the server's gets.
    Asked(Value),
    Other,
}

fn hear(mut message: Value) -> Heard {
    match (message["method"].as_str(), message.get("id")) {
        (None, _) if message.is_object() => Heard::Response(message),
        (Some("notifications/progress"), None) => Heard::Progress(message["params"].take()),
        (Some("ping"), Some(id)) => Heard::Asked(response(id, Ok(Object::new()))),
        (Some(_), Some(id)) => {
            Heard::Asked(response(id, Err(error(NO_SUCH_METHOD, "this is not passed on"))))
        }
        _ => Heard::Other,
    }
}

/// A batch, or one message.
fn each(message: Value) -> impl Iterator<Item = Heard> {
    let all = if let Value::Array(batch) = message { batch } else { vec![message] };
    all.into_iter().map(hear)
}

fn too_long() -> String {
    format!("it sent a message of over {} MB", LONGEST_ANSWER >> 20)
}
