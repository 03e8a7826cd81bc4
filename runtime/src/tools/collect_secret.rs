//! The built-in tool `collect_secret`, with which an agent asks the user to enter keys on a form.
//!
//! The question outlasts the tool call, because MCP clients time out sooner than a person can make
//! a key. A later call with the same arguments waits for the same question.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use approvals::keys::{self, AskError, Proposal, ProposalError, ServeKeyForm};
use approvals::{ApprovalBroker, RunContext};
use common::lock;
use gateway::{BoxError, BoxFuture, BuiltinTool};
use lens::Actor;
use serde_json::Value;
use tokio::sync::watch;

use super::arguments::{WrongArguments, parse_arguments};

/// Every call that waits for a question gets a clone of its outcome.
type Outcome = Result<Value, Arc<CollectError>>;

/// Why a call has collected no keys. The agent gets the message.
#[derive(Debug, thiserror::Error)]
enum CollectError {
    #[error("another call of collect_secret waits for the user: ask for one set of keys at a time")]
    Busy,
    #[error("the page has failed")]
    FormCrashed,
    #[error(transparent)]
    Proposal(#[from] ProposalError),
    #[error(transparent)]
    Ask(#[from] AskError),
    #[error(transparent)]
    Arguments(#[from] WrongArguments),
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct CollectSecret {
    context: Arc<RunContext>,
    broker: ApprovalBroker,
    serve_key_form: ServeKeyForm,
    /// The latest question. It is kept until a call has received its outcome.
    latest: Mutex<Option<OpenQuestion>>,
    /// How many forms this run has asked for. Only the first few open a browser tab.
    tabs: Arc<AtomicUsize>,
}

/// A question that the user has been asked. Dropping the last clone withdraws it.
#[derive(Clone)]
struct OpenQuestion {
    /// The call's arguments without `reason`, which a model words differently each time.
    arguments: Arc<Value>,
    outcome: watch::Receiver<Option<Outcome>>,
}

impl CollectSecret {
    pub fn new(
        context: Arc<RunContext>,
        broker: ApprovalBroker,
        serve_key_form: ServeKeyForm,
    ) -> Self {
        Self { context, broker, serve_key_form, latest: Mutex::default(), tabs: Arc::default() }
    }

    /// Returns the open question if it has the same arguments, and otherwise asks a new one.
    fn join_or_ask(
        &self,
        mut arguments: Value,
        caller: Actor,
    ) -> Result<OpenQuestion, CollectError> {
        let proposal: Proposal = parse_arguments(arguments.clone())?;
        if let Some(fields) = arguments.as_object_mut() {
            fields.remove("reason");
        }
        let mut latest = lock(&self.latest);
        if let Some(question) = &*latest {
            if *question.arguments == arguments {
                return Ok(question.clone());
            }
            // Each call that waits holds a clone.
            if Arc::strong_count(&question.arguments) > 1 {
                return Err(CollectError::Busy);
            }
        }
        let form = Arc::new(proposal.into_form(&self.context, &self.broker, caller)?);
        let (sender, outcome) = watch::channel(None);
        let (tabs, serve_key_form) = (self.tabs.clone(), self.serve_key_form);
        // The form blocks on the disk and the store, so it cannot run on the proxy's thread.
        std::thread::Builder::new().spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let asking = keys::ask(serve_key_form, &form, &tabs, sender.closed());
            let outcome = runtime
                .map_err(CollectError::from)
                .and_then(|runtime| Ok(runtime.block_on(asking)?));
            sender.send_replace(Some(outcome.map_err(Arc::new)));
        })?;
        Ok(latest.insert(OpenQuestion { arguments: Arc::new(arguments), outcome }).clone())
    }
}

impl BuiltinTool for CollectSecret {
    fn definition(&self) -> Value {
        keys::tool_definition()
    }

    fn call(&self, arguments: Value, caller: Actor) -> BoxFuture<'_, Result<Value, BoxError>> {
        Box::pin(async move {
            let mut question = self.join_or_ask(arguments, caller)?;
            let outcome = question
                .outcome
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|outcome| outcome.clone());
            lock(&self.latest)
                .take_if(|latest| Arc::ptr_eq(&latest.arguments, &question.arguments));
            Ok(outcome.unwrap_or(Err(CollectError::FormCrashed.into()))?)
        })
    }
}
