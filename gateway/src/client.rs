//! Handles one client's JSON-RPC messages, whether they have come over HTTP or `sandbox mcp`.

use std::sync::Arc;

use common::mcp::{CURRENT_REVISION, VERSION_KEY, object, response};
use lens::Actor;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::endpoint::{Endpoint, Request};
use crate::hooks::BoxFuture;
use crate::in_flight::RequestKey;
use crate::json;
use crate::outbox::{Outbox, Outgoing};
use crate::progress::Progress;
use crate::protocol::target_name;
use crate::refusal::RequestError;

const MAX_BATCH_LEN: usize = 64;
/// The limit on an id, a progress token, a method, a name or a URI.
const MAX_NAME_BYTES: usize = 2048;
/// The limit on the JSON values in one message.
const MAX_VALUES: usize = 100_000;

pub(crate) struct Client {
    pub endpoint: Arc<Endpoint>,
    /// Keeps this client's request ids apart from those of other clients. A client without a
    /// session can cancel a request only by disconnecting.
    pub session: Option<String>,
    pub caller: Actor,
    pub outbox: Outbox,
}

/// What a client gets in return for a message.
pub(crate) enum Reaction {
    /// The message needs no response. It was a notification, for example.
    Nothing,
    Immediate(Value),
    /// The future serves the request. It gives `None` if the client cancels the request.
    Deferred(BoxFuture<'static, Option<Outgoing>>),
}

impl Client {
    /// Handles a message or a batch. Each request is registered before this returns, so the very
    /// next message can cancel it.
    pub fn handle(&self, message: Value) -> Reaction {
        match message {
            Value::Array(batch) => self.handle_batch(batch),
            message => self.handle_single(message),
        }
    }

    /// Logs a request of this client as Blocked.
    pub fn log_blocked(&self, method: &str, params: &Value, error: &RequestError) {
        self.endpoint.log_blocked(method, params, &self.caller, error);
    }

    fn handle_batch(&self, batch: Vec<Value>) -> Reaction {
        if !(1..=MAX_BATCH_LEN).contains(&batch.len()) {
            return Reaction::refusal(
                &Value::Null,
                RequestError::BatchLength { max: MAX_BATCH_LEN },
            );
        }
        let mut responses = Vec::new();
        let mut deferred = Vec::new();
        for message in batch {
            match self.handle_single(message) {
                Reaction::Nothing => {}
                Reaction::Immediate(response) => responses.push(response),
                Reaction::Deferred(serving) => deferred.push(serving),
            }
        }
        if deferred.is_empty() && responses.is_empty() {
            return Reaction::Nothing;
        }
        if deferred.is_empty() {
            return Reaction::Immediate(responses.into());
        }
        let outbox = self.outbox.clone();
        Reaction::Deferred(Box::pin(async move {
            let served = JoinSet::from_iter(deferred).join_all().await;
            responses.extend(served.into_iter().flatten().map(|outgoing| outgoing.message));
            (!responses.is_empty()).then(|| outbox.charge(responses.into()))
        }))
    }

    fn handle_single(&self, message: Value) -> Reaction {
        let mut message = object(message);
        let id = message.remove("id");
        let params = message.remove("params").unwrap_or_default();
        let method = message.get("method").and_then(Value::as_str);
        if method.is_none() && (message.contains_key("result") || message.contains_key("error")) {
            // This is a response, and the gateway never sends a client a request.
            return Reaction::Nothing;
        }
        let is_valid = message.get("jsonrpc").is_some_and(|version| version == "2.0")
            && id.as_ref().is_none_or(is_valid_id)
            && (params.is_object() || params.is_null());
        let Some(method) = method.filter(|method| is_valid && method.len() <= MAX_NAME_BYTES)
        else {
            let id = id.filter(is_valid_id).unwrap_or_default();
            return Reaction::refusal(&id, RequestError::NotJsonRpc);
        };
        let Some(id) = id else {
            self.handle_notification(method, &params);
            return Reaction::Nothing;
        };
        match self.start_request(&id, method, params) {
            Ok(serving) => Reaction::Deferred(serving),
            Err(error) => Reaction::refusal(&id, error),
        }
    }

    /// No notification is forwarded, because a lax server could run a `tools/call` without an id.
    fn handle_notification(&self, method: &str, params: &Value) {
        if method == "notifications/cancelled" {
            if let Some(key) = self.request_key(&params["requestId"]) {
                self.endpoint.in_flight.cancel(&key);
            }
        } else if !method.starts_with("notifications/") {
            self.log_blocked(method, params, &RequestError::MissingId);
        }
    }

    /// Admits and registers a request, and returns the future that serves it.
    fn start_request(
        &self,
        id: &Value,
        method: &str,
        params: Value,
    ) -> Result<BoxFuture<'static, Option<Outgoing>>, RequestError> {
        let request = self.to_request(method, params)?;
        let operation = self.endpoint.admit(&request)?;
        let registered = self.endpoint.in_flight.register(self.request_key(id), &request.params);
        let (registration, cancelled) =
            registered.inspect_err(|error| self.log_blocked(method, &request.params, error))?;

        let (id, endpoint, outbox) = (id.clone(), self.endpoint.clone(), self.outbox.clone());
        Ok(Box::pin(async move {
            let _registration = registration;
            tokio::select! {
                biased;
                Ok(()) = cancelled => None,
                answer = endpoint.serve(operation, request) => {
                    Some(outbox.charge(response(&id, answer)))
                }
            }
        }))
    }

    fn to_request(&self, method: &str, params: Value) -> Result<Request, RequestError> {
        if target_name(method, &params).is_some_and(|name| name.len() > MAX_NAME_BYTES) {
            let error = RequestError::NameTooLong { max: MAX_NAME_BYTES };
            // The params stay out of the log, since they hold the overlong name.
            self.log_blocked(method, &Value::Null, &error);
            return Err(error);
        }
        // Only in the current revision does a request name its version.
        let version = &params["_meta"][VERSION_KEY];
        if !version.is_null() && version != CURRENT_REVISION {
            // The response repeats the version, but only if that is as small as an id.
            let requested = if is_valid_id(version) { version.clone() } else { Value::Null };
            return Err(RequestError::UnsupportedVersion { requested });
        }
        let token = Some(&params["_meta"]["progressToken"]).filter(|token| is_valid_id(token));
        Ok(Request {
            method: method.into(),
            is_current_revision: version == CURRENT_REVISION,
            caller: self.caller.clone(),
            progress: Progress::new(token.cloned(), self.outbox.clone()),
            params: object(params).into(),
        })
    }

    fn request_key(&self, id: &Value) -> Option<RequestKey> {
        Some(RequestKey { session: self.session.clone()?, id: id.to_string() })
    }
}

impl Reaction {
    /// An error response to the request with this `id`, which is null if it is not known.
    pub fn refusal(id: &Value, error: RequestError) -> Self {
        Self::Immediate(error.to_response(id))
    }
}

pub(crate) fn parse_message(bytes: &[u8]) -> Result<Value, RequestError> {
    json::parse(bytes, MAX_VALUES).map_err(|cause| RequestError::Unparsable { cause })
}

pub(crate) fn is_valid_id(id: &Value) -> bool {
    id.is_number() || id.as_str().is_some_and(|text| text.len() <= MAX_NAME_BYTES)
}
