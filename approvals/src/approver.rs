//! Turns the calls that the proxy and the gateway hold into questions for the broker.

use std::pin::Pin;

use lens::{Actor, Network};
use netpolicy::Rule;
use proxy::{BoxError, HostApprover};
use serde_json::Value;

use crate::broker::ApprovalBroker;
use crate::decision::{Decision, Denial};
use crate::question::{Question, Subject};

/// The user is shown a tool's arguments in full, so a call with more than this is denied unasked.
const MAX_ARGUMENTS_BYTES: usize = 64 << 10;

impl ApprovalBroker {
    /// Posts a question at once, and returns a future for its decision. Dropping the future withdraws
    /// the question, unless another call waits for it too or it is about a host.
    pub fn decide(&self, question: Question) -> impl Future<Output = Decision> + use<> {
        let handle = self.post(question);
        async move { handle?.wait().await }
    }

    /// Builds the question of whether a tool may be called, for [`decide`](Self::decide). The user
    /// approves `arguments`, so they must be exactly those that the server will get.
    pub fn tool_question(
        &self,
        server: &str,
        tool: &str,
        arguments: &Value,
        caller: &Actor,
    ) -> Result<Question, Denial> {
        let (server, tool, arguments) = (server.into(), tool.into(), arguments.to_string());
        if arguments.len() > MAX_ARGUMENTS_BYTES {
            return Err(Denial::ArgumentsTooLong);
        }
        Ok(Question::new(Subject::Tool { server, tool, arguments }, caller))
    }

    /// Builds the question of whether `rule` may be allowed, for [`decide`](Self::decide). Returns
    /// `None` if the policy covers the rule already. An error says why the user cannot be asked.
    pub fn host_question(&self, rule: &Rule, asker: &Actor) -> Result<Option<Question>, Denial> {
        let policy = self.network_policy().ok_or(Denial::RunEnded)?;
        let warnings = policy.vet(rule).map_err(Denial::NotAskable)?;
        let is_reserved = |port| common::reserved::is_claimed(port).unwrap_or(true);
        if rule.pattern().localhost_port().is_some_and(is_reserved) {
            return Err(Denial::NotAskable(netpolicy::NotAskable::ReservedPort));
        }
        let mut warnings = Vec::from_iter(warnings.iter().map(ToString::to_string));
        warnings.extend(self.host_warnings().for_hosts(std::slice::from_ref(rule.pattern())));
        let question = Question::new(Subject::Host { rule: rule.to_string() }, asker);
        Ok(policy.covering(rule).is_none().then_some(Question { warnings, ..question }))
    }
}

impl HostApprover for ApprovalBroker {
    fn ask(
        &self,
        rule: &Rule,
        held: &Network,
    ) -> Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>> {
        let with_call = |mut question: Question| {
            question.warnings.extend(held.hint.as_ref().map(|hint| {
                format!("The call carries a masked key, and fails even if you allow it; {hint}")
            }));
            self.decide(Question {
                call: Some(describe_call(held)),
                held_call: Some(held.clone()),
                ..question
            })
        };
        let decision =
            self.host_question(rule, &held.actor).map(|question| question.map(with_call));
        Box::pin(async {
            match decision? {
                Some(decision) => decision.await.map(drop).map_err(Into::into),
                None => Ok(()),
            }
        })
    }

    fn ask_for_retry(&self, rule: &Rule, refused: &Network) {
        // A question about a host stays in the queue with nobody waiting for it.
        if let Ok(Some(question)) = self.host_question(rule, &refused.actor) {
            let _ = self.post(Question { call: Some(describe_call(refused)), ..question });
        }
    }
}

/// Describes a network call in one line, as in `GET https://example.org/a?b=c`. Nothing is redacted.
pub fn describe_call(call: &Network) -> String {
    let (protocol, authority) = (call.protocol.as_str(), call.place());
    match call.method.as_ref().zip(call.path.as_ref()) {
        Some((method, path)) => {
            let default_port = if protocol == "https" { ":443" } else { ":80" };
            let query = call.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
            format!(
                "{method} {protocol}://{}{path}{query}",
                authority.strip_suffix(default_port).unwrap_or(&authority)
            )
        }
        None => format!("{protocol} to {authority}"),
    }
}
