//! Makes questions of what the proxy and the gateway hold.

use std::pin::Pin;

use lens::{Actor, Network};
use netpolicy::Rule;
use proxy::HostApprover;
use serde_json::Value;

use super::{ApprovalBroker, Question, Subject};
use crate::decision::{Decision, Denial};

/// A person is shown all of a tool's arguments, so this is the most that can be asked about.
const LONGEST_ARGUMENTS: usize = 64 << 10;

impl ApprovalBroker {
    /// Posts a question at once, and waits for its decision. Dropping the future withdraws it.
    pub fn decide(&self, question: Question) -> impl Future<Output = Decision> + use<> {
        let ticket = self.post(question);
        async move { ticket?.decision().await }
    }

    /// Asks whether a tool may be called. The user sees `arguments`, so they must be those that the
    /// server will get.
    pub fn about_tool(
        &self,
        server: &str,
        tool: &str,
        arguments: &Value,
        caller: &Actor,
    ) -> Result<Question, Denial> {
        let (server, tool, arguments) = (server.into(), tool.into(), arguments.to_string());
        match arguments.len() > LONGEST_ARGUMENTS {
            true => Err(Denial::ArgumentsTooLong),
            false => Ok(Question::new(Subject::Tool { server, tool, arguments }, caller)),
        }
    }

    /// There is no question if the policy allows it already. An error says why nobody is asked.
    pub fn about_host(&self, rule: &Rule, asker: &Actor) -> Result<Option<Question>, Denial> {
        let policy = self.network_policy().ok_or(Denial::RunEnded)?;
        let mut warnings = policy.vet(rule).map_err(Denial::NotAskable)?;
        warnings.extend(self.cautions().about(std::slice::from_ref(rule.pattern())));
        let question = Question::new(Subject::Host { rule: rule.to_string() }, asker);
        Ok(policy.covering(rule).is_none().then_some(Question { warnings, ..question }))
    }
}

impl HostApprover for ApprovalBroker {
    fn ask(
        &self,
        rule: &Rule,
        held: &Network,
    ) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send>> {
        let with_call = |question| {
            self.decide(Question {
                call: Some(describe(held)),
                held: Some(held.clone()),
                ..question
            })
        };
        let decision = self.about_host(rule, &held.actor).map(|question| question.map(with_call));
        Box::pin(async {
            match decision.map_err(|denial| denial.to_string())? {
                Some(decision) => decision.await.map(drop).map_err(|denial| denial.to_string()),
                None => Ok(()),
            }
        })
    }
}

/// As in `GET https://example.org/a?b=c`.
pub fn describe(call: &Network) -> String {
    let (protocol, place) = (call.protocol.as_str(), call.place());
    match call.method.as_ref().zip(call.path.as_ref()) {
        Some((method, path)) => {
            let usual_port = if protocol == "https" { ":443" } else { ":80" };
            let query = call.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
            format!(
                "{method} {protocol}://{}{path}{query}",
                place.strip_suffix(usual_port).unwrap_or(&place)
            )
        }
        None => format!("{protocol} to {place}"),
    }
}
