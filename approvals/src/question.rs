//! What is asked, and what can be answered.

use std::fmt;

use lens::{Actor, Network};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A text of this many characters is cut in an outline.
const MAX_OUTLINED: usize = 200;

#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    #[serde(flatten)]
    pub subject: Subject,
    /// Why, in the agent's own words. Nothing checks them.
    pub claim: Option<String>,
    /// The call that is held, as in `GET https://example.org/a`.
    pub call: Option<String>,
    /// The same call, whole. Only the run has it.
    #[serde(skip)]
    pub held: Option<Network>,
    /// The name that the asking program has given itself.
    pub process: Option<String>,
    /// Our own words.
    pub warnings: Vec<String>,
}

/// What an approval lets happen. Questions with the same subject are one.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Subject {
    Host {
        rule: String,
    },
    Tool {
        server: String,
        tool: String,
        arguments: String,
    },
    /// Only its own page can say yes.
    Secret {
        names: Vec<String>,
        /// Where they would go.
        scope: String,
        link: String,
    },
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Deny,
    Once,
    Always,
}

impl Question {
    pub fn new(subject: Subject, asker: &Actor) -> Self {
        let process = asker.process.clone();
        Self { subject, claim: None, call: None, held: None, process, warnings: Vec::new() }
    }
}

impl Answer {
    pub const ALL: [Self; 3] = [Self::Deny, Self::Once, Self::Always];

    pub fn word(self) -> &'static str {
        ["deny", "once", "always"][self as usize]
    }
}

/// It follows "wants to".
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host { rule } => write!(f, "reach {rule}"),
            Self::Tool { server, tool, .. } => write!(f, "call {tool} of {server}"),
            Self::Secret { names, .. } => write!(f, "use {}", names.join(", ")),
        }
    }
}

/// A tool's arguments, with a line for each value.
pub fn laid_out(arguments: &str) -> serde_json::Result<String> {
    Ok(format!("{:#}", serde_json::from_str::<Value>(arguments)?))
}

/// The same with each long text cut short, so that none pushes another field out of sight. `None` if
/// no text is long.
pub fn outlined(arguments: &str) -> serde_json::Result<Option<String>> {
    let whole: Value = serde_json::from_str(arguments)?;
    let mut outline = whole.clone();
    cut_texts(&mut outline);
    Ok((outline != whole).then(|| format!("{outline:#}")))
}

fn cut_texts(value: &mut Value) {
    match value {
        Value::String(text) => {
            if let length @ MAX_OUTLINED.. = text.chars().count() {
                *text = format!("{text:.80}… ({length} characters)");
            }
        }
        Value::Array(items) => items.iter_mut().for_each(cut_texts),
        Value::Object(fields) => fields.values_mut().for_each(cut_texts),
        _ => {}
    }
}
