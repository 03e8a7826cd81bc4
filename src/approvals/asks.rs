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
}

impl Asker for Desk {
    fn ask(&self, rule: &Rule, held: &Network) -> Pending<'static, Result<(), String>> {
        let (protocol, place) = (&held.protocol, held.place());
        let call = match held.method.as_ref().zip(held.path.as_ref()) {
            Some((method, path)) => format!("{method} {protocol}://{place}{path}"),
            None => format!("a {protocol} connection to {place}"),
        };
        let question = Question::new(Subject::Host { rule: rule.to_string() }, &held.actor);
        let decision = self.decide(Question { call: Some(call), ..question });
        Box::pin(async { decision.await.map(drop) })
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
