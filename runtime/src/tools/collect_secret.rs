//! `collect_secret`: from an agent's call to the person, and back.
//!
//! A question outlasts its call, as clients give up sooner than people make a key. A call with the
//! same arguments takes it up again.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use approvals::keys::{self, Proposal, ServeForm};
use approvals::{ApprovalBroker, RunContext};
use common::lock;
use gateway::{BoxFuture, BuiltinTool};
use lens::Actor;
use serde_json::Value;
use tokio::sync::watch;

use super::arguments::arguments_of;

type Outcome = Result<Value, String>;

pub struct CollectSecret {
    context: Arc<RunContext>,
    broker: ApprovalBroker,
    serve_form: ServeForm,
    /// Until a call has had its outcome.
    latest: Mutex<Option<Errand>>,
    tabs: Arc<AtomicUsize>,
}

/// Dropping the last clone withdraws the question.
#[derive(Clone)]
struct Errand {
    /// Without the reason, which a model words anew each time.
    arguments: Arc<Value>,
    outcome: watch::Receiver<Option<Outcome>>,
}

impl CollectSecret {
    pub fn new(context: Arc<RunContext>, broker: ApprovalBroker, serve_form: ServeForm) -> Self {
        Self { context, broker, serve_form, latest: Mutex::default(), tabs: Arc::default() }
    }

    fn errand(&self, mut arguments: Value, caller: Actor) -> Result<Errand> {
        let proposal: Proposal = arguments_of(arguments.clone()).map_err(anyhow::Error::msg)?;
        arguments.as_object_mut().map(|fields| fields.remove("reason"));
        let mut latest = lock(&self.latest);
        if let Some(errand) = &*latest {
            if *errand.arguments == arguments {
                return Ok(errand.clone());
            }
            ensure!(
                Arc::strong_count(&errand.arguments) == 1,
                "another call of collect_secret waits for the user: ask for one set of keys at a time"
            );
        }
        let form = Arc::new(proposal.into_form(&self.context, &self.broker, caller)?);
        let (sender, outcome) = watch::channel(None);
        let (tabs, serve_form) = (self.tabs.clone(), self.serve_form);
        // The page waits for the disk and the store, and the proxy must not.
        std::thread::Builder::new().spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let asking = keys::ask(serve_form, &form, &tabs, sender.closed());
            let outcome = runtime.map_err(Into::into).and_then(|own| own.block_on(asking));
            sender.send_replace(Some(outcome.map_err(|error| format!("{error:#}"))));
        })?;
        Ok(latest.insert(Errand { arguments: Arc::new(arguments), outcome }).clone())
    }
}

impl BuiltinTool for CollectSecret {
    fn definition(&self) -> Value {
        keys::definition()
    }

    fn call(&self, arguments: Value, caller: Actor) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            let mut errand =
                self.errand(arguments, caller).map_err(|error| format!("{error:#}"))?;
            let outcome =
                errand.outcome.wait_for(Option::is_some).await.ok().and_then(|own| own.clone());
            lock(&self.latest).take_if(|own| Arc::ptr_eq(&own.arguments, &errand.arguments));
            outcome.unwrap_or(Err("the page has failed".into()))
        })
    }
}
