//! An agent in a sandbox that stays up, and a person who does with curl what the page does.

use std::fs;

use serde_json::{Value, json};

use crate::rig::Rig;

/// Runs each script that appears as `job`.
const JOB_LOOP: &str = r#"
call() { curl -s --json @call.json http://mcp.sandbox.internal/; }
exec 3>&1
while eventually '[ -e job ]'; do mv job /tmp/job; (. /tmp/job) > /tmp/said 2>&1; cp /tmp/said said; touch done; done"#;

pub struct Agent<'a>(&'a Rig);

pub struct Person<'a> {
    rig: &'a Rig,
    pub link: String,
    pub token: String,
}

impl<'a> Agent<'a> {
    pub fn start(rig: &'a Rig, flags: &str) -> Self {
        Self::start_with(rig, "", flags)
    }

    /// Its own output and sandbox's go to `~/transcript`.
    pub fn start_with(rig: &'a Rig, variables: &str, flags: &str) -> Self {
        let run = format!(r#"{variables} sandbox run {flags} -- sh -c "$INNER""#);
        rig.sh_with(&format!("{run} > ~/transcript 2>&1 &"), JOB_LOOP).ok();
        let agent = Self(rig);
        agent.sh("true");
        agent
    }

    pub fn sh(&self, script: &str) -> String {
        self.0.write("draft", script);
        let wait = "(eventually '[ -e done ]') || { cat ~/transcript; exit 1; }";
        self.0.sh(&format!("rm -f done; mv draft job; {wait}; cat said")).ok()
    }

    /// Starts a call, whose process id is then in `/tmp/caller`.
    pub fn ask(&self, arguments: Value) {
        self.prepare(arguments);
        let call = "curl -s --json @call.json http://mcp.sandbox.internal/ > answer";
        self.sh(&format!("rm -f answer; {call} 2>&1 & echo $! > /tmp/caller"));
    }

    /// The result of the call that was started, or the words of its error.
    pub fn answer(&self) -> Value {
        result(&self.0.sh("eventually '[ -s answer ]'; cat answer").ok())
    }

    /// For a call that does not wait.
    pub fn refusal(&self, arguments: Value) -> String {
        self.prepare(arguments);
        result(&self.sh("call")).as_str().unwrap().into()
    }

    fn prepare(&self, mut arguments: Value) {
        arguments.as_object_mut().unwrap().entry("reason").or_insert("to list orders".into());
        let params = json!({"name": "collect_secret", "arguments": arguments});
        let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        self.0.write("call.json", call.to_string());
    }
}

fn result(response: &str) -> Value {
    let result = &serde_json::from_str::<Value>(response).expect(response)["result"];
    match result["isError"] == true {
        true => result["content"][0]["text"].clone(),
        false => result["structuredContent"].clone(),
    }
}

/// The one question that waits, once it does.
pub fn question(rig: &Rig) -> Value {
    let script =
        r#"eventually 'line=$(sandbox approve --json); [ -n "$line" ]'; printf %s "$line""#;
    serde_json::from_str(&rig.sh(script).ok()).unwrap()
}

impl<'a> Person<'a> {
    /// Opens the link that `sandbox approve` gives.
    pub fn comes(rig: &'a Rig) -> Self {
        Self::opens(rig, question(rig)["link"].as_str().unwrap())
    }

    pub fn opens(rig: &'a Rig, link: &str) -> Self {
        let person = Self::holding(rig, link);
        Self { token: person.post("open", json!({})).as_str().unwrap().into(), ..person }
    }

    /// With the link's own token.
    pub fn holding(rig: &'a Rig, link: &str) -> Self {
        Self { rig, link: link.into(), token: link.split_once('#').unwrap().1.into() }
    }

    pub fn origin(&self) -> &str {
        self.link.split_once("/#").unwrap().0
    }

    /// The answer, or a text with the status and the refusal.
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.send(path, body.to_string().as_bytes())
    }

    pub fn send(&self, path: &str, body: &[u8]) -> Value {
        fs::write("/tmp/body", body).unwrap();
        let (origin, token) = (self.origin(), &self.token);
        let headers = format!("-H 'origin: {origin}' -H 'authorization: Bearer {token}'");
        let curl =
            format!("curl -s -w '%{{http_code}}' {headers} --json @/tmp/body {origin}/api/{path}");
        let output = self.rig.sh(&format!("{curl}; rm -f /tmp/body; true")).ok();
        match output.split_at(output.len() - 3) {
            (text, "200") => serde_json::from_str(text).unwrap(),
            (text, status) => format!("{status} {text}").into(),
        }
    }

    #[track_caller]
    pub fn approves(&self, draft: Value) -> Value {
        let ending = self.post("approve", draft);
        assert_eq!(ending["status"], "saved", "{ending}");
        ending
    }

    #[track_caller]
    pub fn cannot_approve(&self, draft: Value, words: &str) {
        let refusal = self.post("approve", draft);
        assert!(
            refusal.as_str().is_some_and(|text| text.contains(words)),
            "no {words:?} in {refusal}"
        );
    }
}

/// `base` with these fields changed.
pub fn with(mut base: Value, mut changes: Value) -> Value {
    base.as_object_mut().unwrap().append(changes.as_object_mut().unwrap());
    base
}
