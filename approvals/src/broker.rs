//! A run's side of the queue: merges repeats, limits floods, and hands each answer to its calls.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use common::{Interval, lock};
use jiff::Timestamp;
use lens::{Network, trail};
use netpolicy::{Effect, Rule};
use policy::{Approvals, Policy};
use secrets::{Expiry, Moment};
use tokio::sync::oneshot;

use super::cautions::Cautions;
use super::notify::Notifier;
use super::queue::{Entry, Reply, Slip};
use super::{Answer, Question, Subject};
use crate::RunContext;
use crate::decision::{Approval, Decision, Denial};

const MOST_OPEN: usize = 10;
/// New questions in a `WINDOW`, for which a Deny holds too.
const MOST_NEW: usize = 20;
/// The decisions of an unattended run that reach the trail in a `WINDOW`.
const MOST_UNASKED: usize = 60;
const WINDOW: Duration = Duration::from_secs(60);
/// For one question.
const MOST_HELD: usize = 100;
/// Making a key takes longer than saying yes.
const LEAST_FOR_A_SECRET: Duration = Duration::from_secs(600);
/// Of a text that the agent has chosen, in characters.
const LONGEST_TEXT: usize = 1000;
/// Of a held request's query.
const LONGEST_PARAMETER: usize = 200;
const MOST_PARAMETERS: usize = 40;

#[derive(Clone)]
pub struct ApprovalBroker(Arc<Inner>);

struct Inner {
    context: Arc<RunContext>,
    settings: Approvals,
    cautions: Cautions,
    is_unattended: bool,
    notifier: Notifier,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    open: Vec<Open>,
    recent: Vec<Instant>,
    refused: Vec<(Subject, Instant, Denial)>,
    /// By server and name.
    approved_tools: HashSet<(String, String)>,
}

struct Open {
    subject: Subject,
    slip: Slip,
    patience: Interval,
    asked: Moment,
    expires: Timestamp,
    held: Vec<Held>,
    /// The first calls that have asked, each after its line, even if their clients have left.
    calls: Vec<(usize, Network)>,
}

/// One asker that waits.
struct Held {
    sender: oneshot::Sender<Decision>,
    question: Question,
    /// Its line in the question's file.
    line: usize,
}

/// A place in the queue. Dropping it withdraws the question, unless that is about a host.
pub struct Ticket {
    broker: ApprovalBroker,
    subject: Subject,
    decision: oneshot::Receiver<Decision>,
}

impl ApprovalBroker {
    pub fn new(context: Arc<RunContext>, policy: &Policy, unattended: bool) -> Self {
        Self(Arc::new(Inner {
            context,
            settings: policy.approvals.clone(),
            cautions: Cautions::new(policy),
            is_unattended: is_unattended(unattended),
            notifier: Notifier::default(),
            book: Mutex::default(),
        }))
    }

    pub fn is_unattended(&self) -> bool {
        self.0.is_unattended
    }

    /// Tells the person. An error is the reason why nobody is asked.
    pub fn post(&self, mut question: Question) -> Result<Ticket, Denial> {
        let (sender, decision) = oneshot::channel();
        let subject = question.subject.clone();
        question.call.iter_mut().for_each(|call| self.abridge_call(call));
        let book = &mut *lock(&self.0.book);
        book.recent.retain(|time| time.elapsed() < WINDOW);
        book.refused.retain(|(_, time, _)| time.elapsed() < WINDOW);
        if let Some(rule) = self.standing_approval(book, &subject) {
            let _ = sender.send(Ok(rule));
        } else if let Some(open) = book.open.iter_mut().find(|open| open.subject == subject) {
            open.held.retain(|held| !held.sender.is_closed());
            if open.held.len() >= MOST_HELD {
                return Err(Denial::TooManyCalls(MOST_HELD));
            }
            open.add(sender, question);
        } else {
            self.admit(book, &subject)?;
            let mut open = self.open(question.clone())?;
            open.add(sender, question);
            book.open.push(open);
        }
        Ok(Ticket { broker: self.clone(), subject, decision })
    }

    /// Takes the answers that have come, and ends the questions that need none any more.
    pub fn tend(&self) {
        let book = &mut *lock(&self.0.book);
        for open in std::mem::take(&mut book.open) {
            match (open.slip.answer(), self.without_answer(book, &open)) {
                (Some(reply), _) => self.carry_out(book, open, reply),
                (None, Some(decision)) => self.end(book, open, decision),
                (None, None) => book.open.push(open),
            }
        }
    }

    /// For when no process is left.
    pub fn close(&self) {
        let book = &mut *lock(&self.0.book);
        while !book.open.is_empty() {
            let open = book.open.remove(0);
            self.end(book, open, Err(Denial::EndedUnanswered));
        }
    }

    /// How long a request for keys waits for the user.
    pub fn timeout_for_keys(&self) -> Interval {
        Interval(self.0.settings.timeout.0.max(LEAST_FOR_A_SECRET))
    }

    pub(crate) fn cautions(&self) -> &Cautions {
        &self.0.cautions
    }

    pub(crate) fn network_policy(&self) -> Option<Arc<netpolicy::Policy>> {
        Some(self.0.context.proxy.upgrade()?.policy())
    }

    fn standing_approval(&self, book: &mut Book, subject: &Subject) -> Option<Approval> {
        let Subject::Tool { server, tool, .. } = subject else { return None };
        if self.0.is_unattended && self.0.settings.allows_unattended_tools {
            self.note_unasked(book, subject, &Ok(Approval::UnattendedTools));
            return Some(Approval::UnattendedTools);
        }
        book.approved_tools.contains(&(server.clone(), tool.clone())).then_some(Approval::Always)
    }

    /// Says why there can be no new question about `subject` now.
    fn admit(&self, book: &mut Book, subject: &Subject) -> Result<(), Denial> {
        if let Some((.., reason)) = book.refused.iter().find(|(own, ..)| own == subject) {
            return Err(reason.clone());
        } else if self.0.is_unattended {
            let reason = Denial::Unattended;
            if self.note_unasked(book, subject, &Err(reason.clone())) {
                book.refused.push((subject.clone(), Instant::now(), reason.clone()));
            }
            return Err(reason);
        } else if book.open.len() >= MOST_OPEN || book.recent.len() >= MOST_NEW {
            return Err(Denial::TooManyQuestions { open: MOST_OPEN, per_minute: MOST_NEW });
        }
        book.recent.push(Instant::now());
        Ok(())
    }

    fn open(&self, mut question: Question) -> Result<Open, Denial> {
        let context = &self.0.context;
        let (subject, asked) = (question.subject.clone(), Moment::now());
        let texts = [&mut question.claim, &mut question.process];
        texts.into_iter().flatten().for_each(|text| self.abridge(text));
        let patience = match subject {
            Subject::Secret { .. } => self.timeout_for_keys(),
            _ => self.0.settings.timeout,
        };
        let (time, mut command) = (asked.wall, context.command.clone());
        let expires = Expiry::After(patience).from(time);
        command.iter_mut().for_each(|word| self.abridge(word));
        let post = || -> Result<_> {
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
            Slip::post(&context.project.state, &entry)
        };
        let slip = post().map_err(|error| Denial::QueueFailed(format!("{error:#}")))?;
        let mut wish = subject.to_string();
        self.abridge(&mut wish);
        self.0.notifier.tell(context, &wish);
        Ok(Open { subject, slip, patience, asked, expires, held: Vec::new(), calls: Vec::new() })
    }

    /// A question about a host outlasts its calls, as clients give up sooner than people answer.
    fn without_answer(&self, book: &mut Book, open: &Open) -> Option<Decision> {
        if open.asked.time_at(Moment::now()) >= open.expires {
            Some(Err(Denial::TimedOut(open.patience)))
        } else if let Some(rule) = rule_of(&open.subject) {
            self.network_policy()?
                .covering(&rule)
                .map(|rule| Ok(Approval::ByRule(rule.to_string())))
        } else if open.held.iter().all(|held| held.sender.is_closed()) {
            Some(Err(Denial::AgentLeft))
        } else {
            self.standing_approval(book, &open.subject).map(Ok)
        }
    }

    fn end(&self, book: &mut Book, open: Open, decision: Decision) {
        match open.slip.withdraw() {
            Some(reply) => self.carry_out(book, open, reply),
            None => self.deliver(open, &decision),
        }
    }

    fn carry_out(&self, book: &mut Book, mut open: Open, Reply { answer, seen }: Reply) {
        open.held.retain(|held| !held.sender.is_closed());
        let host = rule_of(&open.subject).zip(self.0.context.proxy.upgrade());
        let decision = match (answer, &open.subject, host) {
            (Answer::Deny, ..) | (_, Subject::Secret { .. }, _) => {
                book.refused.push((open.subject.clone(), Instant::now(), Denial::ByUser));
                Err(Denial::ByUser)
            }
            (Answer::Once, _, Some((rule, proxy))) => {
                let unseen = open
                    .held
                    .extract_if(.., |held| held.line >= seen && held.question.held.is_some());
                self.ask_again(book, unseen.collect());
                if open.held.iter().all(|held| held.question.held.is_none()) {
                    let shown = open.calls.drain(..).filter(|(line, _)| *line < seen);
                    proxy.allow_once(rule, shown.map(|(_, call)| call).collect());
                }
                Ok(Approval::Once)
            }
            // A tool's work can do harm when it is done twice.
            (Answer::Once, ..) => {
                for repeat in open.held.drain(open.held.len().min(1)..) {
                    let _ = repeat.sender.send(Err(Denial::RepeatsApprovedCall));
                }
                Ok(Approval::Once)
            }
            (Answer::Always, Subject::Tool { server, tool, .. }, _) => {
                book.approved_tools.insert((server.clone(), tool.clone()));
                Ok(Approval::Always)
            }
            (Answer::Always, _, host) => {
                host.into_iter().for_each(|(rule, proxy)| proxy.add_rules(vec![rule], Vec::new()));
                Ok(Approval::Always)
            }
        };
        self.deliver(open, &decision);
    }

    /// Makes a new question of the calls that came after the person had looked.
    fn ask_again(&self, book: &mut Book, unseen: Vec<Held>) {
        match unseen.first().map(|held| self.open(held.question.clone())) {
            Some(Ok(mut open)) => {
                unseen.into_iter().for_each(|held| open.add(held.sender, held.question));
                book.open.push(open);
            }
            Some(Err(reason)) => {
                unseen.into_iter().for_each(|held| drop(held.sender.send(Err(reason.clone()))))
            }
            None => {}
        }
    }

    fn deliver(&self, open: Open, decision: &Decision) {
        self.note(&open.subject, decision);
        open.held.into_iter().for_each(|held| drop(held.sender.send(decision.clone())));
    }

    /// Says whether there was room. The trail has no limit of size, and the log has each call.
    fn note_unasked(&self, book: &mut Book, subject: &Subject, decision: &Decision) -> bool {
        let has_room = book.recent.len() < MOST_UNASKED;
        if has_room {
            book.recent.push(Instant::now());
            self.note(subject, decision);
        }
        has_room
    }

    fn note(&self, subject: &Subject, decision: &Decision) {
        let (change, words) = match decision {
            Ok(Approval::UnattendedTools) => ("approve", "allowed by unattended_tools".into()),
            Ok(approval) => ("approve", approval.to_string()),
            Err(denial) => ("deny", denial.to_string()),
        };
        let mut texts = [subject.to_string(), words];
        if let Subject::Tool { arguments, .. } = subject {
            texts[1] += &format!(": {arguments}");
        }
        texts.iter_mut().for_each(|text| self.abridge(text));
        let ([subject, words], context) = (texts, &self.0.context);
        let detail = format!("run {}: {words}", context.run);
        trail::note(&context.project.state, change, &subject, &detail);
    }

    fn abridge(&self, text: &mut String) {
        self.0.context.journal.redact(text);
        *text = cut(text, LONGEST_TEXT);
    }

    /// Shortens each parameter on its own, so that a long one hides no other.
    fn abridge_call(&self, call: &mut String) {
        self.0.context.journal.redact(call);
        let (place, query) = call.split_at(call.find('?').unwrap_or(call.len()));
        let mut parameters = query.split('&').map(|parameter| cut(parameter, LONGEST_PARAMETER));
        let shown = Vec::from_iter(parameters.by_ref().take(MOST_PARAMETERS)).join("&");
        let rest = match parameters.count() {
            0 => String::new(),
            count => format!(" and {count} more parameters that are not shown"),
        };
        *call = cut(place, LONGEST_TEXT) + &shown + &rest;
    }
}

fn cut(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

impl Open {
    fn add(&mut self, sender: oneshot::Sender<Decision>, question: Question) {
        let line = self.slip.add(question.call.as_deref());
        let call = question.held.clone().filter(|_| self.calls.len() < MOST_HELD);
        self.calls.extend(call.map(|call| (line, call)));
        self.held.push(Held { sender, question, line });
    }
}

impl Ticket {
    /// Safe to cancel, but not to call again once it has returned.
    pub async fn decision(&mut self) -> Decision {
        (&mut self.decision).await.unwrap_or(Err(Denial::RunEnded))
    }

    /// Takes the question out of the queue, with a decision that was made elsewhere. If it was
    /// denied or ran out of time first, that is the error, and nothing may be granted.
    pub fn close(mut self, decision: Decision) -> Result<(), Denial> {
        let book = &mut *lock(&self.broker.0.book);
        if let Some(index) = book.open.iter().position(|open| open.subject == self.subject) {
            let open = book.open.remove(index);
            self.broker.end(book, open, decision.clone());
        }
        match self.decision.try_recv() {
            Ok(own) if own == decision => Ok(()),
            Ok(Err(reason)) => Err(reason),
            _ => Err(Denial::Closed),
        }
    }
}

/// CI systems set the variable `CI`.
pub fn is_unattended(flag: bool) -> bool {
    let says_yes = |text: String| !["", "0", "false"].contains(&&*text.to_lowercase());
    flag || std::env::var("CI").is_ok_and(says_yes)
}

fn rule_of(subject: &Subject) -> Option<Rule> {
    let Subject::Host { rule } = subject else { return None };
    Rule::parse(rule, Effect::Allow).ok()
}
