//! Makes questions of what the proxy and the gateway hold.

use gateway::{Consent, Pending};
use lens::{Actor, Network};
use netpolicy::Rule;
use proxy::Asker;
use serde_json::Value;

use super::desk::Decision;
use super::{Desk, Question, Subject};

/// A person is shown all of a tool's arguments, so this is the most that can be asked about.
const LONGEST_ARGUMENTS: usize = 64 << 10;

impl Desk {
    pub fn decide(&self, question: Question) -> Pending<'static, Decision> {
        let ticket = self.post(question);
        Box::pin(async move { ticket?.decision().await })
    }

    /// There is no question if the policy allows it already. An error says why nobody is asked.
    pub fn about_host(&self, rule: &Rule, asker: &Actor) -> Result<Option<Question>, String> {
        let policy = self.network_policy().ok_or("the run has ended")?;
        let mut warnings = policy.vet(rule)?;
        warnings.extend(self.cautions().about(std::slice::from_ref(rule.pattern())));
        let question = Question::new(Subject::Host { rule: rule.to_string() }, asker);
        Ok(policy.covering(rule).is_none().then_some(Question { warnings, ..question }))
    }
}

impl Asker for Desk {
    fn ask(&self, rule: &Rule, held: &Network) -> Pending<'static, Result<(), String>> {
        let with_call = |question| {
            self.decide(Question {
                call: Some(describe(held)),
                held: Some(held.clone()),
                ..question
            })
        };
        let decision = self.about_host(rule, &held.actor).map(|question| question.map(with_call));
        Box::pin(async {
            match decision? {
                Some(decision) => decision.await.map(drop),
                None => Ok(()),
            }
        })
    }
}

impl Consent for Desk {
    fn ask(
        &self,
        server: &str,
        tool: &str,
        arguments: &Value,
        caller: &Actor,
    ) -> Pending<'static, Decision> {
        let (server, tool, arguments) = (server.into(), tool.into(), arguments.to_string());
        if arguments.len() > LONGEST_ARGUMENTS {
            let reason = "a call that needs approval may have at most 64 kB of arguments";
            return Box::pin(async { Err(reason.into()) });
        }
        self.decide(Question::new(Subject::Tool { server, tool, arguments }, caller))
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
