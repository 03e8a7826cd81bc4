//! Tests of the redaction of ACP streams.

use base64::prelude::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::super::tests::{VALUE, key, vault};
use super::AcpRedactor;
use super::redactor::MAX_LINE_BYTES;

const KINDS: [&str; 3] = ["agent_message_chunk", "agent_thought_chunk", "user_message_chunk"];

fn filtered(patterns: &[&str], input: impl AsRef<[u8]>) -> String {
    let (mut redactor, mut out) = (AcpRedactor::new(vault(&[VALUE], patterns)), Vec::new());
    input.as_ref().chunks(50).for_each(|chunk| redactor.push(chunk, &mut out).unwrap());
    String::from_utf8_lossy(&[out, redactor.finish()].concat()).into()
}

fn messages(patterns: &[&str], input: &[Value]) -> Vec<Value> {
    let lines: String = input.iter().map(|message| format!("{message}\n")).collect();
    filtered(patterns, lines).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn update(session: &str, update: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": session, "update": update}})
}

fn chunk(session: &str, kind: &str, text: &str) -> Value {
    update(session, json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}}))
}

fn said(text: &str) -> Value {
    chunk("a", KINDS[0], text)
}

fn end_of_turn() -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "result": {"stopReason": "end_turn"}})
}

#[test]
fn only_the_strings_with_a_key_change() {
    let line = |text: &str| {
        format!(
            "{{ \"id\":12345678901234567890123, \"error\": {{\"n\":1.10e400, \"e\":\"\\u00e9\", \"message\":\"{text}\",\"message\":\"\"}}}}\r\n"
        )
    };
    assert_eq!(filtered(&[], line(r"\/")), line(r"\/"));
    assert_eq!(filtered(&[], line(&key(r"\ud83d \u0067hp\u005f", 36))), line(r"\ud83d <>"));
    let stray =
        [&b"\xef\xbb\xbf{\"a\":\"\xff"[..], key(r" \u0067hp_", 36).as_bytes(), b"\"}"].concat();
    assert_eq!(filtered(&[], stray), "\u{feff}{\"a\":\"\u{fffd} <>\"}");
}

#[test]
fn a_pattern_that_matches_everything_leaves_what_the_protocol_runs_on() {
    let request = |text: &str| {
        let image = json!({"type": "content", "content": {"type": "image", "mimeType": "image/png", "data": "AAAA"}});
        let diff = json!({"type": "diff", "path": text, "oldText": null, "newText": text});
        let call = json!({"toolCallId": "t", "kind": "edit", "title": text, "content": [image, diff], "rawInput": {text: [text, 1]}, "rawOutput": text});
        let options = json!([{"optionId": "yes", "kind": "allow_once", "name": text}]);
        json!({"jsonrpc": "2.0", "id": "r", "method": "session/request_permission", "params": {"sessionId": "a", "toolCall": call, "options": options}})
    };
    assert_eq!(messages(&[".+"], &[request("id")]), [request("<>")]);
    let write = [
        json!({"id": 1, "method": "fs/write_text_file", "params": {"path": "/a", "content": VALUE}}),
    ];
    assert_eq!(messages(&[".+"], &write), write);
    let unknown = |text: &str| {
        update(
            "a",
            json!({"sessionUpdate": "news", "status": text, "accessKeyId": text, "list": [{"a": text}]}),
        )
    };
    assert_eq!(messages(&[], &[unknown(VALUE)]), [unknown("<>")]);
}

#[test]
fn what_is_held_comes_before_a_tool_call_and_before_the_turn_ends() {
    let call =
        update("a", json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "Read"}));
    assert_eq!(
        messages(
            &[],
            &[
                said("I read a.rs."),
                call.clone(),
                said("It is sk"),
                end_of_turn(),
                said("then sk-")
            ]
        ),
        [
            said("I read "),
            said("a.rs."),
            call,
            said("It is "),
            said("sk"),
            end_of_turn(),
            said("then "),
            said("sk-")
        ],
    );
    let idle = update("a", json!({"sessionUpdate": "state_update", "state": "idle"}));
    assert_eq!(messages(&[], &[said("a sk"), idle.clone()]), [said("a "), said("sk"), idle]);
}

#[test]
fn a_terminals_output_is_searched_inside_its_base64() {
    let output = |text: &str| {
        update(
            "a",
            json!({"sessionUpdate": "terminal_output_chunk", "terminalId": "t", "data": BASE64_STANDARD.encode(text)}),
        )
    };
    let whole = |text: &str| {
        update(
            "a",
            json!({"sessionUpdate": "terminal_update", "terminalId": "u", "output": {"data": BASE64_STANDARD.encode(text)}}),
        )
    };
    let key = key("AKIA", 16);
    assert_eq!(
        messages(&[], &[output(&key[..9]), whole(&key), output(&format!("{} sk", &key[9..]))]),
        [output(""), whole("<>"), output("<> "), output("sk")],
    );
}

#[test]
fn other_lines_are_text_and_what_is_too_deep_or_too_long_is_withheld() {
    assert_eq!(filtered(&[r"end\s"], format!("{{ {VALUE} end\n{{}}\n")), "{ <> <>\n{}\n");
    let deep = filtered(&[], format!("{}\"{VALUE}\"{}", "[".repeat(500), "]".repeat(500)));
    assert_eq!(deep.trim_matches(['[', ']']), "\"<>\"");
    let (mut redactor, mut out) = (AcpRedactor::new(vault(&[], &[])), Vec::new());
    assert!(
        redactor.push(&[&b"{}\n"[..], &vec![b'a'; MAX_LINE_BYTES + 1]].concat(), &mut out).is_err()
    );
    assert_eq!(out, b"{}\n");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_key_is_found_across_the_chunks_of_sessions_and_kinds_that_take_turns(turns in vec((0..6usize, 1..20usize), 0..60)) {
        let text = format!("é {}, then {} sk", key("sk-ant-api03-", 30), key("AKIA", 16));
        let topic = |index: usize| (["a", "b"][index % 2], KINDS[index / 2]);
        let mut rests = [(); 6].map(|()| text.chars());
        let turns = turns.into_iter().chain((0..6).map(|index| (index, text.len())));
        let chunks = turns.map(|(index, size)| chunk(topic(index).0, topic(index).1, &String::from_iter(rests[index].by_ref().take(size))));
        let out = messages(&[], &Vec::from_iter(chunks.chain([end_of_turn()])));
        prop_assert_eq!(out.last(), Some(&end_of_turn()));
        for (session, kind) in (0..6).map(topic) {
            let in_topic = out.iter().map(|message| &message["params"]).filter(|params| params["sessionId"] == session && params["update"]["sessionUpdate"] == kind);
            prop_assert_eq!(String::from_iter(in_topic.filter_map(|params| params["update"]["content"]["text"].as_str())), "é <>, then <> sk");
        }
    }
}
