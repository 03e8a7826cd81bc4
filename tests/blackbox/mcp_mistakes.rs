//! What a user is told about a connection that is set up wrongly.

use std::io::{Read, Write};

use crate::assert_has;
use crate::rig::mcp::{command, with_sdk};
use crate::rig::with_rig;

#[test]
fn a_picked_tool_that_the_server_lacks_is_named_to_the_user_with_the_nearest() {
    with_sdk(|rig| {
        let server = rig.read("../mcp/server.mjs").replace("close_ticket:", r#""close\x1b[2J":"#);
        rig.write("../mcp/server.mjs", server);
        let tools = "tools = { serach = 'allow', close_2J = 'ask', history = 'allow' }";
        rig.policy(&format!("[mcp.tickets]\n{}{tools}", command("earlier")));
        let list = r#"echo '{"jsonrpc":"2.0","id":1,"method":"tools/list"}' | sandbox mcp tickets"#;
        let output = rig.run("", list);
        assert!(output.ok().contains("history") && !output.ok().contains("search"));
        let words =
            "[mcp.tickets] picks serach, but its server has no such tool; the nearest is search";
        assert_has!(output.stderr, words);
        assert_has!(output.stderr, "[2J");
        assert!(!output.stderr.contains('\x1b') && !output.stderr.contains("history"));
        assert_eq!(rig.run("--quiet", list).stderr, "");
    });
}

#[test]
fn a_call_over_the_bridge_is_not_put_down_to_sandbox() {
    with_rig(|rig| {
        let call =
            r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"why_blocked"}}"#;
        rig.run("", &format!("echo '{call}' | sandbox mcp; tool why_blocked {{}}")).ok();
        assert_eq!(rig.lens("--kind tool", &["process"]), ["MCP client", "curl"]);
    });
}

#[test]
fn a_command_in_one_string_or_without_its_script_is_explained() {
    with_rig(|rig| {
        rig.write("../srv/stdio.mjs", "");
        rig.write("../my srv/run", "#!/bin/sh\necho it ran >&2");
        let check = |keys: &str| {
            rig.write("sandbox.toml", format!("[mcp.a]\n{keys}\ntools.search = 'allow'"));
            let output = rig.sh("sandbox policy trust >/dev/null 2>&1; sandbox policy check");
            output.stdout + &output.stderr
        };
        for line in ["node ~/srv/stdio.mjs", "npx server", "/bin/sh -c true"] {
            assert_has!(check(&format!("command = ['{line}']")), "each word is its own string");
        }
        rig.sh("chmod +x ~/my*/run").ok();
        check("command = ['~/my srv/run']");
        assert_has!(rig.run("", "tool search {} a").ok(), "it ran");

        let command = "command = ['node', '~/srv/stdio.mjs', '/tmp', '/dev/null', '/etc/passwd']";
        let advice = r#"add "/mnt/home/srv/stdio.mjs" to read under [mcp.a]"#;
        assert_has!(check(command), advice);
        assert_has!(rig.run("", "true").stderr, advice);
        check(&format!("{command}\nread = ['~/srv/stdio.mjs']"));
        assert_eq!(rig.run("", "true").stderr, "");
    });
}

#[test]
fn a_missing_secret_and_a_denied_tool_get_their_remedies() {
    with_rig(|rig| {
        let _server = rig.tcp_server("127.0.0.1:8001", |mut stream| {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream
                .write_all(b"HTTP/1.1 401 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            let _ = stream.read_to_end(&mut Vec::new());
        });
        let table = "secrets.TOKEN = { hosts = ['localhost:8001'], plaintext = true, from.env = 'TOKEN' }\n\
                     [mcp.a]\nurl = 'http://localhost:8001/'";
        for (key, words) in [("", "has no secret"), ("secret = 'TOKEN'", "check its secret")] {
            rig.policy(&format!("{table}\n{key}\ntools.search = 'allow'"));
            assert_has!(rig.run("", "tool search {} a").ok(), words);
        }
        rig.write("sandbox.toml", format!("{table}\ntools.search = 'deny'"));
        assert_has!(rig.sh("sandbox policy check").stderr, "leave it out to deny it");
    });
}
