//! The events about calls, to the network or to a tool, and about how each call ended.

use serde::{Deserialize, Serialize};

use super::actor::{Action, Actor};

/// One tunnel, request, DNS question or dropped packet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    /// Whether it was allowed.
    pub action: Action,
    /// `http` or `https` for a request; `tls`, `tcp` or `inbound` for a connection; `postgres`, `mysql`
    /// or `redis` for a database's; `ssh-agent` for a signature; `browser` for a login page; `dns`; `unix`; and
    /// `udp`, `icmp` or `ip` for a packet.
    pub protocol: String,
    /// The host name, or the address if an address was dialled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The destination port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// A request's method, or the type of record that a DNS question asks for, such as `SRV`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// A request's path, as the command sent it, before any swap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// A request's query. It is shown to a person who is asked to approve the call, and is never
    /// logged.
    #[serde(skip)]
    pub query: Option<String>,
    /// The rule that decided, or what else allowed the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Why it was blocked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// An allow rule that would have let the call through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<String>,
    /// What the user can do besides adding a rule, as for a masked key. It may have several lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The secrets whose placeholder was swapped for the value.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The secrets whose placeholder was sent unchanged.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unswapped: Vec<String>,
    /// The secrets whose placeholder a Blocked call carried.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
    /// The `seq` of the Allowed event that this event overrules, because a later check stopped the
    /// call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of: Option<u64>,
    /// How many calls the event stands for: Blocked repeats, or dropped packets of which the kernel
    /// kept no details.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The process that has acted.
    #[serde(flatten)]
    pub actor: Actor,
}

/// A call of an MCP tool, or a request for a resource or a prompt.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    /// Whether it was allowed.
    pub action: Action,
    /// The connection's name, or `sandbox` for a built-in tool.
    pub server: String,
    /// The tool's name, or the method of any other request.
    pub tool: String,
    /// The arguments, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<String>,
    /// Whether `arguments` was cut short.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// What allowed the call: the policy, or a person's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Why it was blocked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The secret that the connection signs in with.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The `seq` of the Allowed event that this event overrules, because the data door stopped the
    /// call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of: Option<u64>,
    /// How many Blocked repeats the event stands for, if more than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The process that has acted.
    #[serde(flatten)]
    pub actor: Actor,
}

/// How an Allowed call ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// The `seq` of the call's event.
    pub of: u64,
    /// The origin's HTTP status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    /// The bytes that left the sandbox: of the body, or of all that went through a tunnel.
    pub bytes_sent: u64,
    /// The bytes that came into the sandbox, counted in the same way.
    pub bytes_received: u64,
    /// The time from the decision to the end of the call.
    pub duration_ms: u64,
    /// The secrets that were first swapped in after the call's event, in a streamed body or a
    /// WebSocket message.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// What the tokens that the response has issued are stored under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issued: Option<String>,
    /// How often a secret's value was taken out of the response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scrubbed: Option<u64>,
    /// The first objects that the data door read for the call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<String>,
    /// How many objects the data door read beyond those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_objects: Option<u64>,
    /// How many bytes the data door read from all the objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_read: Option<u64>,
    /// How many rows the data door returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<u64>,
    /// A tool's answer, as JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    /// Whether `result` was cut short.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
    /// Why the call failed or was broken off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Network {
    /// Whether `other` has the same host, port, method, path and query.
    pub fn is_repeated_by(&self, other: &Self) -> bool {
        (&self.host, self.port, &self.method, &self.path, &self.query)
            == (&other.host, other.port, &other.method, &other.path, &other.query)
    }

    /// The destination as `host:port`, with brackets around an IPv6 address that has a port.
    pub fn place(&self) -> String {
        match (self.host.as_deref().unwrap_or("-"), self.port) {
            (host, Some(port)) if host.contains(':') => format!("[{host}]:{port}"),
            (host, Some(port)) => format!("{host}:{port}"),
            (host, None) => host.to_owned(),
        }
    }
}

impl ToolCall {
    /// The tool's full name, as `server/tool`.
    pub fn name(&self) -> String {
        format!("{}/{}", self.server, self.tool)
    }
}
