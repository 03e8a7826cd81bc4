//! One client's messages, whatever has carried them.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use common::lock;
use lens::Actor;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::task::JoinSet;

use crate::endpoint::Endpoint;
use crate::outbox::{Message, Outbox, weight};
use crate::progress::Progress;
use crate::protocol::*;
use crate::{BoxFuture, lines};

const LONGEST_BATCH: usize = 64;
/// Of an id, a progress token, a method or a name, in bytes.
const LONGEST_NAME: usize = 2048;
const MOST_VALUES: usize = 100_000;
/// A request takes one more place among those in flight for each so many bytes of memory. The
/// largest fits an endpoint's places.
const BYTES_A_PLACE: usize = 512 << 10;

pub(crate) struct Client {
    pub endpoint: Arc<Endpoint>,
    /// Sets its ids apart from those of others. Without one, it can cancel only by leaving.
    pub session: Option<String>,
    pub caller: Actor,
    pub out: Outbox,
}

/// Leads to the response, if there is to be one.
pub(crate) enum Step {
    Done(Option<Value>),
    Work(BoxFuture<'static, Option<Message>>),
}

/// A request of the right shape.
pub(crate) struct Call {
    pub method: String,
    /// An object.
    pub params: Value,
    pub is_current: bool,
    pub caller: Actor,
    pub progress: Progress,
}

/// A place among an endpoint's requests in flight.
struct Flight {
    endpoint: Arc<Endpoint>,
    key: Option<(String, String)>,
    _place: OwnedSemaphorePermit,
}

impl Client {
    /// By the time that it returns, a later message can cancel this one.
    pub fn take(&self, message: Value) -> Step {
        let Value::Array(batch) = message else { return self.take_one(message) };
        if !(1..=LONGEST_BATCH).contains(&batch.len()) {
            let words = format!("a batch has 1 to {LONGEST_BATCH} messages");
            return Step::refusal(&Value::Null, INVALID_REQUEST, words);
        }
        let (mut responses, mut works) = (Vec::new(), Vec::new());
        for message in batch {
            match self.take_one(message) {
                Step::Done(response) => responses.extend(response),
                Step::Work(work) => works.push(work),
            }
        }
        let gathered = |responses: Vec<_>| (!responses.is_empty()).then(|| responses.into());
        if works.is_empty() {
            return Step::Done(gathered(responses));
        }
        let out = self.out.clone();
        Step::Work(Box::pin(async move {
            let later = JoinSet::from_iter(works).join_all().await;
            responses.extend(later.into_iter().flatten().map(|message| message.value));
            gathered(responses).map(|all| out.hold(all))
        }))
    }

    fn take_one(&self, message: Value) -> Step {
        let mut message = object(message);
        let (id, params) = (message.remove("id"), message.remove("params").unwrap_or_default());
        let method = message.get("method").and_then(Value::as_str);
        if method.is_none() && (message.contains_key("result") || message.contains_key("error")) {
            // Nothing was asked of the client.
            return Step::Done(None);
        }
        let is_sound = message.get("jsonrpc").is_some_and(|version| version == "2.0")
            && id.as_ref().is_none_or(is_id)
            && (params.is_object() || params.is_null());
        let Some(method) = method.filter(|method| is_sound && method.len() <= LONGEST_NAME) else {
            let id = id.filter(is_id).unwrap_or_default();
            return Step::refusal(&id, INVALID_REQUEST, "this is no JSON-RPC 2.0 request");
        };
        let Some(id) = id else {
            self.notice(method, &params);
            return Step::Done(None);
        };
        if subject(method, &params).is_some_and(|name| name.len() > LONGEST_NAME) {
            let words = format!("a name or a URI may have at most {LONGEST_NAME} bytes");
            self.endpoint.refuse(method, &Value::Null, &self.caller, &words);
            return Step::refusal(&id, INVALID_PARAMS, words);
        }
        self.request(&id, method, params)
            .unwrap_or_else(|error| Step::Done(Some(response(&id, Err(error)))))
    }

    fn request(&self, id: &Value, method: &str, params: Value) -> Result<Step, Value> {
        let version = &params["_meta"][VERSION_KEY];
        if !version.is_null() && version != CURRENT {
            let mut error = error(UNSUPPORTED_VERSION, "this protocol version is not supported");
            let supported = Vec::from_iter([CURRENT].into_iter().chain(EARLIER));
            let requested = Some(version).filter(|own| is_id(own));
            error["data"] = json!({"supported": supported, "requested": requested});
            return Err(error);
        }
        let token = Some(&params["_meta"]["progressToken"]).filter(|token| is_id(token));
        let call = Call {
            method: method.into(),
            is_current: version == CURRENT,
            caller: self.caller.clone(),
            progress: Progress::new(token.cloned(), self.out.clone()),
            params: object(params).into(),
        };
        let task = self.endpoint.admit(&call)?;
        let (flight, cancelled) = self.board(id, &call.params).inspect_err(|error| {
            let reason = error["message"].as_str().unwrap_or_default();
            self.endpoint.refuse(method, &call.params, &self.caller, reason);
        })?;
        let (id, out) = (id.clone(), self.out.clone());
        Ok(Step::Work(Box::pin(async move {
            tokio::select! {
                biased;
                Ok(()) = cancelled => None,
                answer = flight.endpoint.serve(task, call) => Some(out.hold(response(&id, answer))),
            }
        })))
    }

    /// No notification is passed on as it came: a server could take one for a call.
    fn notice(&self, method: &str, params: &Value) {
        if method == "notifications/cancelled" {
            let key = self.session.clone().map(|own| (own, params["requestId"].to_string()));
            let cancel = key.and_then(|key| lock(&self.endpoint.flights).get_mut(&key)?.take());
            let _ = cancel.map(|cancel| cancel.send(()));
        } else if !method.starts_with("notifications/") {
            self.endpoint.refuse(method, params, &self.caller, "a request needs an id");
        }
    }

    fn board(&self, id: &Value, params: &Value) -> Result<(Flight, oneshot::Receiver<()>), Value> {
        let full = |_| error(INTERNAL_ERROR, "too many requests are under way: try again later");
        let count = 1 + (weight(params) / BYTES_A_PLACE) as u32;
        let place = self.endpoint.places.clone().try_acquire_many_owned(count).map_err(full)?;
        let (cancel, cancelled) = oneshot::channel();
        let key = self.session.clone().map(|session| (session, id.to_string()));
        if let Some(key) = key.clone() {
            match lock(&self.endpoint.flights).entry(key) {
                Entry::Vacant(entry) => drop(entry.insert(Some(cancel))),
                Entry::Occupied(_) => return Err(error(INVALID_REQUEST, "this id is in use")),
            }
        }
        Ok((Flight { endpoint: self.endpoint.clone(), key, _place: place }, cancelled))
    }
}

impl Step {
    pub fn refusal(id: &Value, code: i64, words: impl std::fmt::Display) -> Self {
        Self::Done(Some(response(id, Err(error(code, words)))))
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.key.take().and_then(|key| lock(&self.endpoint.flights).remove(&key));
    }
}

/// The error is for the client.
pub(crate) fn parse(bytes: &[u8]) -> Result<Value, String> {
    lines::parse(bytes, MOST_VALUES).map_err(|cause| format!("this message is {cause}"))
}

pub(crate) fn is_id(id: &Value) -> bool {
    id.is_number() || id.as_str().is_some_and(|text| text.len() <= LONGEST_NAME)
}
