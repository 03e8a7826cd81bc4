//! What a line of the log holds. `docs/events.md` describes each field.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

/// The `v` of every event that this version writes.
pub const VERSION: u32 = 1;
/// Of the arguments of a program inside, in bytes.
const LONGEST_COMMAND: usize = 16 << 10;
/// Of a tool's arguments, and of its result.
const LONGEST_JSON: usize = 16 << 10;
/// Of a reason or an error that an MCP client or server had a say in.
const LONGEST_REMARK: usize = 2 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub v: u32,
    pub seq: u64,
    #[serde(serialize_with = "with_milliseconds")]
    pub time: Timestamp,
    pub run: String,
    #[serde(flatten)]
    pub body: Body,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Body {
    Run(Run),
    Network(Network),
    Result(Outcome),
    Process(Process),
    File(FileEvent),
    Tool(ToolCall),
    /// A kind that this version does not show.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Allowed,
    #[default]
    Blocked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Start,
    /// The network rules were read again, or could not be.
    Reload,
    End,
}

/// The start or the end of a run, or a change of its policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub phase: Phase,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    /// Whether the policy's files were pinned by their hashes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// At the end: the network and tool calls, so that a list of runs need not read them all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<Counts>,
    /// At the end: what the run has left for the host to execute.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub review: Vec<Review>,
    /// At the end: how many events are missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub allowed: u64,
    pub blocked: u64,
}

/// A file that the run added or changed, and that the host would execute unasked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Review {
    pub path: String,
    pub reason: String,
}

/// The process that an event is about. Its fields stand among the event's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    /// As the sandbox numbers it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// The name of its program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    /// The `seq` of the `process` event that started the program which has acted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<u64>,
}

/// One tunnel, request, DNS question or dropped packet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    pub action: Action,
    pub protocol: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// A person who is asked about the call sees it. It is never logged.
    #[serde(skip)]
    pub query: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// An allow rule that would have let the call through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
    /// Secrets whose placeholder was swapped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// Secrets whose placeholder travelled unchanged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unswapped: Vec<String>,
    /// Secrets whose placeholder a Blocked call carried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
    /// The Allowed event of a call that a later check stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of: Option<u64>,
    /// How many calls the event stands for, when more than one could not be told apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(flatten)]
    pub actor: Actor,
}

/// How an Allowed call ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub of: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub duration_ms: u64,
    /// Secrets that were first swapped as a body or a WebSocket streamed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// How often a secret's value was taken out of the response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scrubbed: Option<u64>,
    /// What the data door has read for it: the first objects, how many more, and the bytes of all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_objects: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_read: Option<u64>,
    /// How many the data door has returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// What a tool has answered, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    /// Whether `result` lacks its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A program that was executed. Its actor has the new name, and the old program's `by`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub action: Action,
    pub path: String,
    pub command: Vec<String>,
    /// Whether `command` lacks its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    pub cwd: String,
    /// The parent's pid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<Need>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(flatten)]
    pub actor: Actor,
}

/// Something that happened to a path.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FileEvent {
    pub action: Action,
    pub op: String,
    pub path: String,
    /// The old name of what was renamed, or the target of a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The grant that allows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The kind of grant that would have allowed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<Need>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(flatten)]
    pub actor: Actor,
}

/// A call of an MCP tool, or a request for a resource or a prompt.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    pub action: Action,
    /// The connection's name, or `sandbox` for a built-in tool.
    pub server: String,
    /// The tool's name, or the method of any other request.
    pub tool: String,
    /// As JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<String>,
    /// Whether `arguments` lacks its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The connection's secret.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The Allowed event of a call that the data door has then stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(flatten)]
    pub actor: Actor,
}

/// A key of `[filesystem]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Need {
    Read,
    Write,
    Unhide,
}

impl Network {
    /// Whether `other` goes to the same place, with the same method, path and query.
    pub fn is_repeated_by(&self, other: &Self) -> bool {
        (&self.host, self.port, &self.method, &self.path, &self.query)
            == (&other.host, other.port, &other.method, &other.path, &other.query)
    }

    /// `host:port`, with brackets around an IPv6 address that has a port.
    pub fn place(&self) -> String {
        match (self.host.as_deref().unwrap_or("-"), self.port) {
            (host, Some(port)) if host.contains(':') => format!("[{host}]:{port}"),
            (host, Some(port)) => format!("{host}:{port}"),
            (host, None) => host.to_owned(),
        }
    }
}

impl ToolCall {
    /// `server/tool`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.server, self.tool)
    }
}

impl Counts {
    /// Counts one `network` or `tool` event.
    pub fn add(&mut self, action: Action, count: Option<u64>, overrules: Option<u64>) {
        let total = if action == Action::Allowed { &mut self.allowed } else { &mut self.blocked };
        *total = total.saturating_add(count.unwrap_or(1));
        self.allowed = self.allowed.saturating_sub(overrules.is_some().into());
    }
}

impl Body {
    /// Every field that holds free text.
    pub fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let texts: Vec<_> = match self {
            Self::Run(Run { command, workspace, policy, error, review, .. }) => {
                let paths = review.iter_mut().map(|file| &mut file.path);
                let single = [workspace, policy, error].into_iter().flatten();
                command.iter_mut().chain(single).chain(paths).collect()
            }
            Self::Network(Network {
                host, method, path, rule, reason, suggestion, actor, ..
            }) => {
                let texts = [host, method, path, rule, reason, suggestion, &mut actor.process];
                texts.into_iter().flatten().collect()
            }
            Self::Result(Outcome { result, error, objects, .. }) => {
                result.iter_mut().chain(error).chain(objects).collect()
            }
            Self::Tool(ToolCall { server, tool, arguments, rule, reason, actor, .. }) => {
                let optional = [arguments, rule, reason, &mut actor.process].into_iter().flatten();
                optional.chain([server, tool]).collect()
            }
            Self::Process(Process { path, command, cwd, reason, actor, .. }) => {
                let optional = [reason, &mut actor.process].into_iter().flatten();
                [path, cwd].into_iter().chain(command).chain(optional).collect()
            }
            Self::File(FileEvent { path, from, rule, reason, actor, .. }) => {
                let optional = [from, rule, reason, &mut actor.process].into_iter().flatten();
                optional.chain([path]).collect()
            }
            Self::Other => Vec::new(),
        };
        texts.into_iter()
    }

    /// Has `redact` edit every text, and before that each string within a tool's JSON, unescaped.
    pub fn redact(&mut self, redact: impl Fn(&mut String)) {
        if let Self::Tool(ToolCall { arguments: Some(json), .. })
        | Self::Result(Outcome { result: Some(json), .. }) = self
        {
            crate::json::edit_strings(json, &redact);
        }
        self.texts().for_each(redact);
    }

    /// Comes after redaction, which would not know a key that has been cut in two.
    pub(crate) fn shorten(&mut self) {
        let (json, truncated, remark) = match self {
            Self::Process(Process { command, truncated, .. }) => {
                let mut room = LONGEST_COMMAND;
                return command.retain_mut(|word| {
                    let has_room = room > 0;
                    *truncated |= cut(word, room) || !has_room;
                    room = room.saturating_sub(word.len() + 4);
                    has_room
                });
            }
            Self::Tool(ToolCall { arguments, truncated, reason, .. }) => {
                (arguments, truncated, reason)
            }
            Self::Result(Outcome { result, truncated, error, .. }) => (result, truncated, error),
            _ => return,
        };
        *truncated |= json.as_mut().is_some_and(|json| cut(json, LONGEST_JSON));
        if let Some(remark) = remark
            && cut(remark, LONGEST_REMARK)
        {
            remark.push_str("...");
        }
    }

    /// Whether it is a call that a `result` event will end.
    pub fn awaits_result(&self) -> bool {
        matches!(self, Self::Network(_) | Self::Tool(_)) && self.action() == Some(Action::Allowed)
    }

    pub(crate) fn repeatable(&mut self) -> Option<(&mut Option<u64>, &mut Actor)> {
        match self {
            Self::Network(Network { count, actor, .. })
            | Self::Process(Process { count, actor, .. })
            | Self::Tool(ToolCall { count, actor, .. })
            | Self::File(FileEvent { count, actor, .. }) => Some((count, actor)),
            _ => None,
        }
    }

    pub fn actor(&self) -> Option<&Actor> {
        match self {
            Self::Network(Network { actor, .. })
            | Self::Process(Process { actor, .. })
            | Self::Tool(ToolCall { actor, .. })
            | Self::File(FileEvent { actor, .. }) => Some(actor),
            _ => None,
        }
    }

    pub fn action(&self) -> Option<Action> {
        match self {
            Self::Network(Network { action, .. })
            | Self::Process(Process { action, .. })
            | Self::Tool(ToolCall { action, .. })
            | Self::File(FileEvent { action, .. }) => Some(*action),
            _ => None,
        }
    }
}

/// Returns whether it was longer than `most` bytes.
fn cut(text: &mut String, most: usize) -> bool {
    let length = text.len();
    text.truncate(text.floor_char_boundary(most));
    length > most
}

fn with_milliseconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.3}"))
}
