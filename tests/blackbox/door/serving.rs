//! The door alone: over stdio, on the loopback, and its page.

use super::{SERVE, with_door};
use crate::assert_has;
use crate::web::browser::prepared;

#[test]
fn the_official_client_is_served_over_stdio_and_http_in_both_eras() {
    with_door(|rig| {
        rig.write("../mcp/alone.mjs", include_str!("alone.mjs"));
        let output = rig.sh(&format!(
            "export SANDBOX_DOOR_TOKEN=$TOKEN; {SERVE} --port 7000 --log logs > ~/link & door=$!
             eventually 'test -s ~/link'; node ~/mcp/alone.mjs; kill $door; wait $door; cat ~/link"
        ));
        let rows = "[[\"Ada\"]] blocked\n".repeat(4);
        assert_eq!(
            output.ok(),
            rows + "http://127.0.0.1:7000/mcp\nAuthorization: Bearer $SANDBOX_DOOR_TOKEN"
        );
        assert_has!(output.stderr, "read data/people.csv  returned 1 row");
        let shown = rig.sh("sandbox lens --log logs/*").ok();
        assert_eq!(
            [shown.matches("returned 1 row").count(), shown.matches("Blocked").count()],
            [2, 2],
            "{shown}"
        );
    });
}

#[test]
fn the_port_answers_only_a_local_program_with_the_token() {
    with_door(|rig| {
        let output = rig.sh(&format!(
            r#"{SERVE} --port 0 > ~/link & door=$!
            eventually 'grep -qs Bearer ~/link'; url=$(head -1 ~/link); header=$(tail -1 ~/link)
            ask() {{ status -d '{{"jsonrpc": "2.0", "id": 1, "method": "ping"}}' "$@"; }}
            ask $url; ask -H "${{header}}0" $url; ask "$url?token=${{header##* }}"
            ask -H "$header" -H 'Origin: http://127.0.0.1' $url; ask -H "$header" -H 'Host: example.com' $url
            ask -H "$header" $(echo $url | sed s/127.0.0.1/127.0.0.2/)
            status -H "$header" -d nonsense $url; status -H "$header" $url; ask -H "$header" $url; kill $door"#
        ));
        assert_eq!(output.ok(), "401 401 401 403 403 000 400 405 200");
        assert_has!(
            rig.sh(&format!("SANDBOX_DOOR_TOKEN=short {SERVE} --port 0")).stderr,
            "16 or more"
        );
    });
}

#[test]
fn nonsense_gets_an_error_and_a_cancelled_call_ends_its_worker() {
    with_door(|rig| {
        let output = rig.sh(&format!(
            r#"{{
                echo nonsense; echo '[]'; head -c 20000000 /dev/zero; echo
                echo '{{"id": 1, "method": "door/admit"}}'
                echo '{{"id": 2, "method": "tools/call", "params": {{"name": "query", "arguments": {{"sql":' \
                    '"with recursive r as (select 1 as n union all select n from r) select max(n) from r"}}}}}}'
                eventually 'pgrep -f "^sandbox-door work" > /dev/null'
                echo '{{"method": "notifications/cancelled", "params": {{"requestId": 2}}}}'
                eventually '! pgrep -f "^sandbox-door work" > /dev/null'
                echo '[{{"id": 3, "method": "ping"}}]'
            }} | {SERVE} | grep -o '"code":[-0-9]*\|"id":[23]' | sort | tr '\n' ' '"#
        ));
        assert_eq!(
            output.ok(),
            r#""code":-32600 "code":-32600 "code":-32601 "code":-32700 "id":3"#
        );
        assert_has!(output.stderr, "the client cancelled it");
    });
}

#[test]
fn the_settings_page_ticks_roots_edits_deny_rules_and_tries_a_path() {
    with_door(prepared("door-settings"));
}

#[test]
fn lens_in_a_browser_shows_the_objects_and_rows_of_a_question() {
    let browse = prepared("door-lens");
    with_door(|rig| {
        rig.policy("door = 'door.toml'");
        rig.run("", r#"tool query '{"sql": "select * from data"}' door; tool query '{"sql": "select ssn from data"}' door"#).ok();
        browse(rig);
    });
}
