//! A run's side of the queue: posts questions, and hands each decision to the calls that wait for it.
//!
//! A question is pending from [`ApprovalBroker::post`] until the first of these:
//!
//! - [`ApprovalBroker::poll`] finds the user's answer, or finds that no answer is needed any more;
//! - [`DecisionHandle::resolve`] brings a decision from the form for keys;
//! - [`ApprovalBroker::close`] ends it together with the run.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use common::{Interval, lock};
use jiff::Timestamp;
use lens::trail;
use netpolicy::{Effect, Rule};
use policy::{Approvals, Policy};
use secrets::{Expiry, Moment};
use tokio::sync::oneshot;

use crate::abridge;
use crate::context::RunContext;
use crate::decision::{Approval, Decision, Denial};
use crate::host_warnings::HostWarnings;
use crate::notify::Notifier;
use crate::pending::{MAX_WAITERS, PendingQuestion, Waiter};
use crate::question::{Answer, Question, Subject};
use crate::queue::{Entry, QuestionFile, QueueError, Reply};

/// How many questions of one run may be in the queue at a time.
const MAX_PENDING: usize = 10;
/// The period of the two rate limits below. A denial also covers repeats for this long.
const WINDOW: Duration = Duration::from_secs(60);
const MAX_QUESTIONS_PER_WINDOW: usize = 20;
/// How many decisions of an unattended run are written to the trail in a `WINDOW`.
const MAX_UNATTENDED_RECORDS_PER_WINDOW: usize = 60;
/// A request for keys waits at least this long, since the user may have to create a key first.
const MIN_KEYS_TIMEOUT: Duration = Duration::from_secs(600);

/// Asks the user on behalf of one run, and holds each call until its decision comes.
///
/// It merges repeats of a question, and limits how many questions an agent can ask. It has no thread
/// of its own, so the supervisor must call [`poll`](Self::poll) regularly. Clones share their state.
#[derive(Clone)]
pub struct ApprovalBroker(Arc<Inner>);

struct Inner {
    context: Arc<RunContext>,
    settings: Approvals,
    host_warnings: HostWarnings,
    is_unattended: bool,
    notifier: Notifier,
    state: Mutex<BrokerState>,
}

#[derive(Default)]
struct BrokerState {
    pending: Vec<PendingQuestion>,
    /// When each new question of the last `WINDOW` was asked. In an unattended run, which posts no
    /// questions, these are the times of the records in the trail.
    recent_questions: Vec<Instant>,
    /// The denials of the last `WINDOW`. A repeat gets the same denial, and the user is not asked.
    recent_denials: Vec<RecentDenial>,
    /// The tools that the user has answered "always" for, as (server, tool).
    approved_tools: HashSet<(String, String)>,
}

struct RecentDenial {
    subject: Subject,
    denial: Denial,
    time: Instant,
}

/// One caller's handle on a posted question.
///
/// Once every handle is dropped, the next poll withdraws the question, unless it is about a host.
pub(crate) struct DecisionHandle {
    broker: ApprovalBroker,
    subject: Subject,
    decision: oneshot::Receiver<Decision>,
}

impl ApprovalBroker {
    /// Creates the broker of a run. `unattended` is the `--unattended` flag: see [`is_unattended`].
    pub fn new(context: Arc<RunContext>, policy: &Policy, unattended: bool) -> Self {
        Self(Arc::new(Inner {
            context,
            settings: policy.approvals.clone(),
            host_warnings: HostWarnings::new(policy),
            is_unattended: is_unattended(unattended),
            notifier: Notifier::default(),
            state: Mutex::default(),
        }))
    }

    /// Whether nobody can be asked in this run, so that every question is decided at once.
    pub fn is_unattended(&self) -> bool {
        self.0.is_unattended
    }

    /// Puts a question in the queue and notifies the user, or joins a pending question with the same
    /// subject. A tool that is approved already needs no question, so its decision is ready at once.
    /// An error is the reason why the user is not asked.
    pub(crate) fn post(&self, mut question: Question) -> Result<DecisionHandle, Denial> {
        let (sender, decision) = oneshot::channel();
        let subject = question.subject.clone();
        if let Some(call) = &mut question.call {
            abridge::call(&self.0.context.journal, call);
        }
        question.warnings.iter_mut().for_each(|text| self.0.context.journal.redact(text));
        let state = &mut *lock(&self.0.state);
        state.forget_old_history();
        if let Some(approval) = self.standing_approval(state, &subject) {
            let _ = sender.send(Ok(approval));
        } else if let Some(index) = state.pending_index(&subject) {
            let pending = &mut state.pending[index];
            pending.remove_departed_waiters();
            if pending.waiters.len() >= MAX_WAITERS {
                return Err(Denial::TooManyCalls(MAX_WAITERS));
            }
            pending.add_waiter(sender, question);
        } else {
            self.admit_new_question(state, &subject)?;
            let mut pending = self.enqueue(question.clone())?;
            pending.add_waiter(sender, question);
            state.pending.push(pending);
        }
        Ok(DecisionHandle { broker: self.clone(), subject, decision })
    }

    /// Applies the answers that have come, and ends the questions that need no answer any more.
    pub fn poll(&self) {
        let state = &mut *lock(&self.0.state);
        for pending in std::mem::take(&mut state.pending) {
            if let Some(reply) = pending.file.take_reply() {
                self.apply_reply(state, pending, reply);
            } else if let Some(decision) = self.decision_without_user(state, &pending) {
                self.withdraw(state, pending, decision);
            } else {
                state.pending.push(pending);
            }
        }
    }

    /// Withdraws every pending question. Call it when no process is left in the sandbox.
    pub fn close(&self) {
        let state = &mut *lock(&self.0.state);
        // A last-moment "Allow once" can add a question to the list, so this is not a `for` loop.
        while !state.pending.is_empty() {
            let pending = state.pending.remove(0);
            self.withdraw(state, pending, Err(Denial::EndedUnanswered));
        }
    }

    /// How long a request for keys waits for the user.
    pub(crate) fn timeout_for_keys(&self) -> Interval {
        Interval(self.0.settings.timeout.0.max(MIN_KEYS_TIMEOUT))
    }

    pub(crate) fn host_warnings(&self) -> &HostWarnings {
        &self.0.host_warnings
    }

    /// The network rules that are in force now, or `None` if the run has ended.
    pub(crate) fn network_policy(&self) -> Option<Arc<netpolicy::Policy>> {
        Some(self.0.context.proxy.upgrade()?.policy())
    }

    /// The approval that a tool has without a question: from the policy's `unattended_tools`, or from
    /// an earlier "always". For a host, an "always" becomes a rule of the proxy instead.
    fn standing_approval(&self, state: &mut BrokerState, subject: &Subject) -> Option<Approval> {
        let Subject::Tool { server, tool, .. } = subject else { return None };
        if self.0.is_unattended && self.0.settings.allows_unattended_tools {
            self.record_unattended(state, subject, &Ok(Approval::UnattendedTools));
            return Some(Approval::UnattendedTools);
        }
        state.approved_tools.contains(&(server.clone(), tool.clone())).then_some(Approval::Always)
    }

    /// Checks that a new question about `subject` may be asked now, and counts it for the rate limit.
    fn admit_new_question(&self, state: &mut BrokerState, subject: &Subject) -> Result<(), Denial> {
        if let Some(recent) = state.recent_denials.iter().find(|recent| recent.subject == *subject)
        {
            return Err(recent.denial.clone());
        }
        if self.0.is_unattended {
            // Remembering the denial keeps its repeats out of the trail.
            if self.record_unattended(state, subject, &Err(Denial::Unattended)) {
                state.remember_denial(subject, Denial::Unattended);
            }
            return Err(Denial::Unattended);
        }
        if state.pending.len() >= MAX_PENDING
            || state.recent_questions.len() >= MAX_QUESTIONS_PER_WINDOW
        {
            let (open, per_minute) = (MAX_PENDING, MAX_QUESTIONS_PER_WINDOW);
            return Err(Denial::TooManyQuestions { open, per_minute });
        }
        state.recent_questions.push(Instant::now());
        Ok(())
    }

    /// Writes a question to the queue, and notifies the user. The result has no waiters yet.
    fn enqueue(&self, question: Question) -> Result<PendingQuestion, Denial> {
        let context = &self.0.context;
        let subject = question.subject.clone();
        let timeout = match subject {
            Subject::Secret { .. } => self.timeout_for_keys(),
            _ => self.0.settings.timeout,
        };
        let asked_at = Moment::now();
        let expires = Expiry::After(timeout).deadline(asked_at.wall);
        let file = self
            .create_file(question, asked_at.wall, expires)
            .map_err(|error| Denial::QueueFailed(Arc::new(error)))?;
        let mut summary = subject.to_string();
        abridge::text(&context.journal, &mut summary);
        self.0.notifier.notify(context, &summary);
        let (waiters, calls) = (Vec::new(), Vec::new());
        Ok(PendingQuestion { subject, file, timeout, asked_at, expires, waiters, calls })
    }

    fn create_file(
        &self,
        mut question: Question,
        time: Timestamp,
        expires: Timestamp,
    ) -> Result<QuestionFile, QueueError> {
        let context = &self.0.context;
        let mut command = context.command.clone();
        for text in command.iter_mut().chain(&mut question.claim).chain(&mut question.process) {
            abridge::text(&context.journal, text);
        }
        let entry = Entry {
            id: common::new_id()?,
            run: context.run.clone(),
            command,
            workspace: context.project.workspace.clone(),
            policy: context.policy_file.clone(),
            time,
            expires,
            count: 1,
            calls: Vec::from_iter(question.call.clone()),
            question,
        };
        QuestionFile::create(&context.project.state, &entry)
    }

    /// The decision for a question that needs no answer any more, or `None` if it still needs one.
    fn decision_without_user(
        &self,
        state: &mut BrokerState,
        pending: &PendingQuestion,
    ) -> Option<Decision> {
        if pending.has_expired() {
            Some(Err(Denial::TimedOut(pending.timeout)))
        } else if let Some(rule) = host_rule(&pending.subject) {
            // A question about a host stays in the queue even if no call waits, because clients give
            // up sooner than people answer. It ends early only if the policy has gained a rule for it.
            let policy = self.network_policy()?;
            policy.covering(&rule).map(|allowing| Ok(Approval::ByRule(allowing.to_string())))
        } else if pending.is_abandoned() {
            Some(Err(Denial::AgentLeft))
        } else {
            self.standing_approval(state, &pending.subject).map(Ok)
        }
    }

    /// Takes a question out of the queue, and gives `decision` to its waiters. If the user has
    /// answered just before, they get the user's answer instead.
    fn withdraw(&self, state: &mut BrokerState, pending: PendingQuestion, decision: Decision) {
        match pending.file.withdraw() {
            Some(reply) => self.apply_reply(state, pending, reply),
            None => self.deliver(pending, &decision),
        }
    }

    /// Puts the user's answer into effect, and wakes the question's waiters.
    fn apply_reply(&self, state: &mut BrokerState, mut pending: PendingQuestion, reply: Reply) {
        pending.remove_departed_waiters();
        let decision = match (reply.answer, &pending.subject) {
            // Keys are approved only on their form, so any answer from the queue denies them.
            (Answer::Deny, _) | (_, Subject::Secret { .. }) => {
                state.remember_denial(&pending.subject, Denial::ByUser);
                Err(Denial::ByUser)
            }
            (Answer::Once, _) => {
                self.allow_once(state, &mut pending, reply.seen);
                Ok(Approval::Once)
            }
            (Answer::Always, Subject::Tool { server, tool, .. }) => {
                state.approved_tools.insert((server.clone(), tool.clone()));
                Ok(Approval::Always)
            }
            (Answer::Always, Subject::Host { .. }) => {
                if let Some(rule) = host_rule(&pending.subject)
                    && let Some(proxy) = self.0.context.proxy.upgrade()
                {
                    proxy.add_rules(vec![rule], Vec::new());
                }
                Ok(Approval::Always)
            }
        };
        self.deliver(pending, &decision);
    }

    /// Leaves in `pending` only the waiters that "Allow once" covers. The user has seen the first
    /// `seen` lines of the question.
    fn allow_once(&self, state: &mut BrokerState, pending: &mut PendingQuestion, seen: usize) {
        if let Some(rule) = host_rule(&pending.subject)
            && let Some(proxy) = self.0.context.proxy.upgrade()
        {
            self.ask_again(state, pending.take_unseen_waiters(seen));
            // If the clients have given up, or the agent has asked in advance with `request_host`,
            // the proxy keeps the approval for a call that is yet to come.
            if !pending.holds_a_call() {
                proxy.allow_once(rule, pending.take_seen_calls(seen));
            }
        } else if pending.waiters.len() > 1 {
            // Running a tool twice can do harm, so only the first of the identical calls goes on.
            for repeat in pending.waiters.drain(1..) {
                repeat.wake(Err(Denial::RepeatsApprovedCall));
            }
        }
    }

    /// Posts a new question for the calls that came after the user had looked at the old question.
    fn ask_again(&self, state: &mut BrokerState, unseen: Vec<Waiter>) {
        let Some(first) = unseen.first() else { return };
        match self.enqueue(first.question.clone()) {
            Ok(mut pending) => {
                for waiter in unseen {
                    pending.add_waiter(waiter.sender, waiter.question);
                }
                state.pending.push(pending);
            }
            Err(denial) => {
                for waiter in unseen {
                    waiter.wake(Err(denial.clone()));
                }
            }
        }
    }

    /// Records a decision in the trail, and gives it to each of the question's waiters.
    fn deliver(&self, pending: PendingQuestion, decision: &Decision) {
        self.record(&pending.subject, decision);
        for waiter in pending.waiters {
            waiter.wake(decision.clone());
        }
    }

    /// Records a decision of an unattended run, unless the rate limit is reached. Returns whether it
    /// was recorded. The trail has no size limit, so an agent could otherwise fill the disk. The run's
    /// log still has every call.
    fn record_unattended(
        &self,
        state: &mut BrokerState,
        subject: &Subject,
        decision: &Decision,
    ) -> bool {
        let has_room = state.recent_questions.len() < MAX_UNATTENDED_RECORDS_PER_WINDOW;
        if has_room {
            state.recent_questions.push(Instant::now());
            self.record(subject, decision);
        }
        has_room
    }

    /// Writes a decision to the trail.
    fn record(&self, subject: &Subject, decision: &Decision) {
        let context = &self.0.context;
        let (change, mut message) = match decision {
            Ok(Approval::UnattendedTools) => ("approve", "allowed by unattended_tools".into()),
            Ok(approval) => ("approve", approval.to_string()),
            Err(denial) => ("deny", denial.to_string()),
        };
        if let Subject::Tool { arguments, .. } = subject {
            message += &format!(": {arguments}");
        }
        let mut summary = subject.to_string();
        abridge::text(&context.journal, &mut summary);
        abridge::text(&context.journal, &mut message);
        let detail = format!("run {}: {message}", context.run);
        trail::note(&context.project.state, change, &summary, &detail);
    }
}

impl BrokerState {
    fn pending_index(&self, subject: &Subject) -> Option<usize> {
        self.pending.iter().position(|pending| pending.subject == *subject)
    }

    fn remember_denial(&mut self, subject: &Subject, denial: Denial) {
        let (subject, time) = (subject.clone(), Instant::now());
        self.recent_denials.push(RecentDenial { subject, denial, time });
    }

    fn forget_old_history(&mut self) {
        self.recent_questions.retain(|time| time.elapsed() < WINDOW);
        self.recent_denials.retain(|recent| recent.time.elapsed() < WINDOW);
    }
}

impl DecisionHandle {
    /// Waits for the decision. It is safe to cancel, but do not call it again once it has returned.
    pub async fn wait(&mut self) -> Decision {
        (&mut self.decision).await.unwrap_or(Err(Denial::RunEnded))
    }

    /// Ends the question with a decision that was made outside the queue, such as on the form for keys.
    ///
    /// Returns `Ok` only if `decision` is an approval and has taken effect. The question may have ended
    /// another way first, for example by a denial or a timeout. The caller must then allow nothing.
    pub fn resolve(mut self, decision: Decision) -> Result<(), Denial> {
        let state = &mut *lock(&self.broker.0.state);
        if let Some(index) = state.pending_index(&self.subject) {
            let pending = state.pending.remove(index);
            self.broker.withdraw(state, pending, decision.clone());
        }
        match self.decision.try_recv() {
            Ok(Ok(approval)) if decision.as_ref().is_ok_and(|given| *given == approval) => Ok(()),
            Ok(Err(denial)) => Err(denial),
            _ => Err(Denial::Closed),
        }
    }
}

/// Whether nobody can be asked in a run: `flag` (`--unattended`) is given, or the variable `CI` is set
/// to anything but an empty string, `0` or `false`.
pub fn is_unattended(flag: bool) -> bool {
    let is_true = |value: String| !["", "0", "false"].contains(&&*value.to_lowercase());
    flag || std::env::var("CI").is_ok_and(is_true)
}

/// The rule that a question about a host asks for. Other questions have none.
fn host_rule(subject: &Subject) -> Option<Rule> {
    let Subject::Host { rule } = subject else { return None };
    Rule::parse(rule, Effect::Allow).ok()
}
