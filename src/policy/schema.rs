//! The policy file's shape, for editors. A test holds its keys to the reader's.

use serde_json::{Value, json};

use crate::presets;

pub fn schema() -> Value {
    let of = |kind: Value, about: &str| json!({"type": kind, "description": about});
    let (text, flag) = (|about| of("string".into(), about), |about| of("boolean".into(), about));
    let count = |about| json!({"type": "integer", "minimum": 1, "description": about});
    let list = |items: Value, about| json!({"type": "array", "items": items, "description": about});
    let texts = |about| list(json!({"type": "string"}), about);
    let choice = |values: Value, about| json!({"enum": values, "description": about});
    let table = |about, keys: Value| json!({"type": "object", "description": about, "properties": keys, "additionalProperties": false});
    let map = |about, values: Value| json!({"type": "object", "description": about, "additionalProperties": values});
    let names = presets::names();

    let secret = table(
        "Inside, the variable of this name holds a placeholder.",
        json!({
            "hosts": texts("The hosts that may get it. Allow them under [network] too."),
            "from": table("One source. Default: the store.", json!({
                "env": text("A variable of the host."),
                "file": text("A file that holds the value alone."),
                "command": texts("A program that prints it, and its arguments."),
            })),
            "requests": texts("The requests that may carry it, as in \"POST /v1/orders\"."),
            "in": texts("Where it is swapped: header, header:NAME, path, query, body, websocket or sigv4."),
            "plaintext": flag("Whether it may travel over plain HTTP."),
            "placeholder": of(json!(["boolean", "string"]), "true for a look-alike, or a text of your own."),
            "exclusive": flag("Whether its hosts may get no other credential."),
            "expires": text("When it ends, as in \"8h\"."),
            "max_uses": count("How many requests of a run may use it."),
            "rate": text("How fast it may be used, as in \"30/min\"."),
            "refresh": text("How old the value of a command may get."),
            "timeout": text("How long a command may take."),
        }),
    );
    let picks = |about| json!({"type": ["boolean", "array"], "items": {"type": "string"}, "description": about});
    let connection = table(
        "Inside, it is at http://mcp.sandbox.internal/NAME and at `sandbox mcp NAME`.",
        json!({
            "url": text("A server that speaks Streamable HTTP."),
            "command": texts("A server that speaks stdio, and its arguments. It gets a sandbox of its own."),
            "secret": json!({"type": ["string", "array"], "items": {"type": "string"}, "description": "The name of the server's secret, which the agent never gets."}),
            "header": text("What carries the secret to a url. Default: \"Authorization: Bearer\"."),
            "tools": map("The tools that can be used. No other is listed.", choice(json!(["allow", "ask"]), "\"ask\" holds each call for a person.")),
            "resources": picks("true, or the URIs that can be read. * may end one."),
            "prompts": picks("true, or the names of the prompts that can be used."),
            "timeout": text("How long a request may take. Default: \"5m\"."),
            "allow": texts("The network rules of the command."),
            "env": map("Variables of the command.", json!({"type": "string"})),
            "read": texts("Paths that the command may read."),
        }),
    );
    let mut schema = table(
        "What commands may do under `sandbox run`.",
        json!({
            "extends": list(json!({"anyOf": [{"enum": names}, {"type": "string", "pattern": "\\.toml$"}]}), "Presets, and other policy files."),
            "nested": flag("Lets a sandbox start inside, at the cost of Landlock's file rules."),
            "door": text("The rules file of a data door, which the agent gets as the MCP server door."),
            "filesystem": table("What is visible besides the workspace.", json!({
                "read": texts("Paths to read."),
                "write": texts("Paths to read and write."),
                "hide": texts("Globs to hide, besides .env files."),
                "unhide": texts("Globs that lift hide and its defaults."),
                "toolchains": flag("false leaves out the toolchains under the home."),
                "sockets": texts("Unix sockets to connect to, such as \"$SSH_AUTH_SOCK\"."),
                "devices": texts("Devices, or directories of them, such as \"/dev/dri\"."),
            })),
            "env": table("The environment, which starts empty.", json!({
                "pass": texts("Variables to copy from outside."),
                "set": map("Variables with fixed values.", json!({"type": "string"})),
            })),
            "network": table("With no rule there is no network.", json!({
                "allow": texts("HOST, *.DOMAIN, **.DOMAIN, HOST:PORT, a CIDR range, localhost:PORT or \"METHOD HOST/PATH\"."),
                "deny": texts("Rules that win over allow."),
                "unlisted": choice(json!(["block", "ask"]), "What becomes of a host that no rule names."),
                "inspect": texts("Hosts whose TLS is opened, to log each request."),
                "publish": list(json!({"type": "integer", "minimum": 1, "maximum": 65535}), "Ports inside, to open on the host's loopback."),
                "ca_files": texts("PEM files of more CAs to trust."),
                "hosts": map("Addresses to use in place of DNS.", json!({"type": ["string", "array"], "items": {"type": "string"}})),
                "stand_ins": texts("The ranges that names resolve to inside."),
                "capture": choice(json!(["transparent", "proxy"]), "\"proxy\" is for a kernel without tproxy."),
            })),
            "approvals": table("How a person is asked.", json!({
                "timeout": text("How long a call waits for an answer. Default: \"2m\"."),
                "unattended_tools": choice(json!(["deny", "allow"]), "What becomes of a tool marked \"ask\" when nobody is present."),
                "builtin_tools": flag("false takes away why_blocked, request_host and collect_secret."),
            })),
            "lens": table("What is logged, and what becomes of the log.", json!({
                "files": choice(json!(["off", "writes", "all"]), "Which file events are logged. Default: \"writes\"."),
                "processes": flag("false logs no programs, and names none on network events."),
                "max_size": text("The log's cap. Default: \"1G\"."),
                "keep": text("How long the log is kept, or \"forever\". Default: \"30d\"."),
                "otlp": text("The URL of an OTLP/HTTP collector that gets each event."),
            })),
            "mcp": map("MCP servers, by name.", connection),
            "secrets": map("Keys that commands can use and cannot read.", secret),
            "redact": table("What is taken out of the log, besides secrets and well-known keys.", json!({
                "patterns": texts("Regular expressions."),
                "replacement": text("What stands in the place of a match. Default: \"[REDACTED]\"."),
                "output": choice(json!([false, true, "acp"]), "Whether the command's output is redacted too, as text or as ACP."),
            })),
            "limits": table("What a run may use.", json!({
                "time": text("As in \"2h\"."),
                "memory": text("As in \"4G\"."),
                "processes": count("With their threads."),
            })),
        }),
    );
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = crate::project::POLICY_FILE.into();
    schema
}
