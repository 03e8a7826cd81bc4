//! Prepares an event's free text for the log: redacts it, and then truncates it.

use super::body::Body;
use super::call::{Network, Outcome, ToolCall};
use super::run::Run;
use super::system::{FileEvent, Process};

/// The limit on the arguments of a program in the sandbox, all together.
const MAX_COMMAND_BYTES: usize = 16 << 10;
/// What each argument counts on top of its length, to limit the number of empty arguments.
const ARGUMENT_OVERHEAD_BYTES: usize = 4;
/// The limit on a tool's arguments, and on its result.
const MAX_JSON_BYTES: usize = 16 << 10;
/// The limit on a reason or an error, which can quote an MCP client or server.
const MAX_MESSAGE_BYTES: usize = 2 << 10;

impl Body {
    /// Every field that holds free text. The patterns name each field, so that a new one does not
    /// compile until it is listed here or ignored on purpose.
    fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let texts: Vec<_> = match self {
            Self::Run(Run {
                command,
                workspace,
                policy,
                personal_policy,
                login,
                error,
                review,
                phase: _,
                server: _,
                pinned: _,
                checkpoints: _,
                layers: _,
                exit: _,
                calls: _,
                changed: _,
                lost: _,
            }) => {
                let paths = review.iter_mut().map(|file| &mut file.path);
                let single =
                    [workspace, policy, personal_policy, login, error].into_iter().flatten();
                command.iter_mut().chain(single).chain(paths).collect()
            }
            Self::Network(Network {
                host,
                method,
                path,
                rule,
                reason,
                suggestion,
                hint,
                actor,
                // The query is never written to the log.
                query: _,
                action: _,
                protocol: _,
                port: _,
                secrets: _,
                unswapped: _,
                refused: _,
                of: _,
                count: _,
            }) => {
                let texts =
                    [host, method, path, rule, reason, suggestion, hint, &mut actor.process];
                texts.into_iter().flatten().collect()
            }
            Self::Result(Outcome {
                result,
                error,
                objects,
                of: _,
                status: _,
                bytes_sent: _,
                bytes_received: _,
                duration_ms: _,
                secrets: _,
                issued: _,
                scrubbed: _,
                more_objects: _,
                bytes_read: _,
                rows: _,
                truncated: _,
            }) => result.iter_mut().chain(error).chain(objects).collect(),
            Self::Tool(ToolCall {
                server,
                tool,
                arguments,
                rule,
                reason,
                actor,
                action: _,
                truncated: _,
                secrets: _,
                of: _,
                count: _,
            }) => {
                let optional = [arguments, rule, reason, &mut actor.process].into_iter().flatten();
                optional.chain([server, tool]).collect()
            }
            Self::Process(Process {
                path,
                command,
                cwd,
                reason,
                actor,
                action: _,
                truncated: _,
                parent: _,
                needs: _,
                count: _,
            }) => {
                let optional = [reason, &mut actor.process].into_iter().flatten();
                [path, cwd].into_iter().chain(command).chain(optional).collect()
            }
            Self::File(FileEvent {
                path,
                from,
                rule,
                reason,
                actor,
                action: _,
                op: _,
                needs: _,
                count: _,
            }) => {
                let optional = [from, rule, reason, &mut actor.process].into_iter().flatten();
                optional.chain([path]).collect()
            }
            Self::Other => Vec::new(),
        };
        texts.into_iter()
    }

    /// Has `redact` edit every free text. A tool's arguments and result are JSON, in which escapes
    /// could hide a key, so each string in them is first edited in its unescaped form.
    pub fn redact(&mut self, redact: impl Fn(&mut String)) {
        if let Self::Tool(ToolCall { arguments: Some(json), .. })
        | Self::Result(Outcome { result: Some(json), .. }) = self
        {
            crate::json::edit_strings(json, &redact);
        }
        self.texts().for_each(redact);
    }

    /// Cuts the long texts to their limits. Call it after redaction, which would not recognise a key
    /// that has been cut in two.
    pub(crate) fn truncate(&mut self) {
        match self {
            Self::Process(Process { command, truncated, .. }) => *truncated |= cut_command(command),
            Self::Tool(ToolCall { arguments: json, truncated, reason: message, .. })
            | Self::Result(Outcome { result: json, truncated, error: message, .. }) => {
                *truncated |= json.as_mut().is_some_and(|json| cut(json, MAX_JSON_BYTES));
                if let Some(message) = message
                    && cut(message, MAX_MESSAGE_BYTES)
                {
                    message.push_str("...");
                }
            }
            Self::Run(_) | Self::Network(_) | Self::File(_) | Self::Other => {}
        }
    }
}

/// Returns whether anything was cut.
fn cut_command(command: &mut Vec<String>) -> bool {
    let (mut room, mut was_cut) = (MAX_COMMAND_BYTES, false);
    command.retain_mut(|argument| {
        let has_room = room > 0;
        was_cut |= cut(argument, room) || !has_room;
        room = room.saturating_sub(argument.len() + ARGUMENT_OVERHEAD_BYTES);
        has_room
    });
    was_cut
}

/// Returns whether anything was cut.
fn cut(text: &mut String, max_bytes: usize) -> bool {
    let length = text.len();
    text.truncate(text.floor_char_boundary(max_bytes));
    length > max_bytes
}
