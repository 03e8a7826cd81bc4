//! `collect_secret`: from an agent's call to the person, and back.
//!
//! A question outlasts its call, as clients give up sooner than people make a key. A call with the
//! same arguments takes it up again.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result, ensure};
use gateway::{Builtin, Pending};
use lens::Actor;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::form::{Asker, Form};
use super::grant::{ended_by_policy, grant};
use super::open_browser;
use super::proposal::{self, Proposal};
use super::server::{Ending, Page, Saved, Verdict};
use crate::approvals::{Desk, Question, Subject};
use crate::lock;
use crate::tools::{Context, arguments_of};

/// How often a run opens the browser by itself.
const MOST_TABS: usize = 3;
const DECLINED: &str = "the user has declined on its page";
const WITHDRAWN: &str = "the agent has asked for something else";

type Outcome = Result<Value, String>;

pub struct CollectSecret {
    context: Arc<Context>,
    desk: Desk,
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
    pub fn new(context: Arc<Context>, desk: Desk) -> Self {
        Self { context, desk, latest: Mutex::default(), tabs: Arc::default() }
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
        let form = Arc::new(proposal.into_form(&self.context, &self.desk, caller)?);
        let (sender, outcome) = watch::channel(None);
        let tabs = self.tabs.clone();
        // The page waits for the disk and the store, and the proxy must not.
        std::thread::Builder::new().spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let asking = ask(&form, &tabs, sender.closed());
            let outcome = runtime.map_err(Into::into).and_then(|own| own.block_on(asking));
            sender.send_replace(Some(outcome.map_err(|error| format!("{error:#}"))));
        })?;
        Ok(latest.insert(Errand { arguments: Arc::new(arguments), outcome }).clone())
    }
}

impl Builtin for CollectSecret {
    fn definition(&self) -> Value {
        proposal::definition()
    }

    fn call(&self, arguments: Value, caller: Actor) -> Pending<'_, Outcome> {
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

async fn ask(
    form: &Arc<Form>,
    tabs: &AtomicUsize,
    withdrawn: impl Future<Output = ()>,
) -> Result<Value> {
    let Asker { context, caller, reason, desk } = form.asker.as_ref().context("nobody asks")?;
    let page = Page::listen()?;
    let names = form.names.iter().map(ToString::to_string).collect();
    let subject = Subject::Secret { names, scope: form.scope(), link: page.link.clone() };
    let (claim, warnings) = (Some(reason.clone()), form.warnings());
    let question = Question { claim, warnings, ..Question::new(subject, caller) };
    let wish = json!({ "names": Vec::from_iter(form.names.iter().map(secrets::Name::as_str)) });
    let refuse = |reason: String| {
        context.refuse("collect_secret", &wish, &reason, caller);
        anyhow::Error::msg(reason)
    };
    let mut ticket = desk.post(question).map_err(refuse)?;
    let expires = ticket.expires().context("the question is closed")?;
    if tabs.fetch_add(1, Ordering::Relaxed) < MOST_TABS {
        open_browser(&context.project, &context.writable, &page.launch_link);
    }
    let mut serving = page.serve(form.clone(), expires)?;
    let verdict = tokio::select! {
        biased;
        decision = ticket.decision() => Err(decision.unwrap_or_else(|reason| reason)),
        Ok(verdict) = &mut serving.verdict => Ok(verdict),
        () = withdrawn => Err(WITHDRAWN.into()),
    };
    let mut declined = json!({ "status": "declined" });
    let ending = match verdict {
        // Only a question that is still open can be closed, so this comes before any grant.
        Ok(Verdict::Approved(approval)) => match ticket.close(Ok("approved on its page".into())) {
            Ok(()) => grant(context, form, *approval)
                .unwrap_or_else(|error| Ending::Failed(format!("{error:#}"))),
            Err(reason) => Ending::Closed(reason),
        },
        Ok(Verdict::Declined(mut reason)) => {
            let _ = ticket.close(Err(DECLINED.into()));
            context.journal.redact(&mut reason);
            declined["reason"] = reason.into();
            Ending::Declined
        }
        Err(reason) => {
            let _ = ticket.close(Err(reason.clone()));
            Ending::Closed(reason)
        }
    };
    // First, as the run may end as soon as the agent has its answer.
    serving.end(&ending).await;
    match ending {
        Ending::Saved(Saved { keys, scope, .. }) => {
            let is_stored = form.entry().is_some();
            let key = |(name, fingerprint): &(secrets::Name, secrets::store::Fingerprint)| {
                let mut key =
                    json!({ "name": name.as_str(), "fingerprint": fingerprint.to_string() });
                if let Some((_, text)) = context.vault.placeholders().find(|own| own.0 == name) {
                    key["placeholder"] = text.into();
                }
                if let Some(why) = ended_by_policy(context, name) {
                    key["unusable"] = why.into();
                }
                key
            };
            let status = if is_stored { "stored" } else { "written" };
            let mut result =
                json!({ "status": status, "secrets": Vec::from_iter(keys.iter().map(key)) });
            scope.into_iter().for_each(|scope| result["scope"] = scope);
            Ok(result)
        }
        Ending::Declined => {
            context.refuse("collect_secret", &wish, DECLINED, caller);
            Ok(declined)
        }
        Ending::Closed(reason) => Err(refuse(reason)),
        // The cause could tell of the store, or of a hidden file.
        Ending::Failed(_) => anyhow::bail!("it could not be saved; the page has told the user why"),
    }
}
