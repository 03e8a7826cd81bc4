//! The tools that sandbox itself offers: `why_blocked` and `request_host`.

use serde_json::{Value, json};

use crate::approvals::{asked, attended, decisions};
use crate::assert_has;
use crate::rig::{Output, with_rig};

/// The result of each call, and any other word that was printed.
fn results(output: &Output) -> Vec<Value> {
    let text = output.ok();
    let values = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
    let result = |value: Value| match &value["result"] {
        Value::Null => value,
        result if result["isError"] == true => result["content"][0]["text"].clone(),
        result => result["structuredContent"].clone(),
    };
    values.map(|value| result(value.unwrap())).collect()
}

fn request(host: &str) -> String {
    format!("tool request_host '{}'; ", json!({"host": host, "reason": "to read the manual"}))
}

#[test]
fn why_blocked_gives_the_reason_and_the_remedy_of_this_runs_calls() {
    with_rig(|rig| {
        rig.policy("network.deny = ['bad.example.com']");
        rig.run("", "status https://earlier.example.com").ok();
        let script = r#"tool why_blocked '{}'
            for n in 1 2; do curl -s https://new.example.com/a https://bad.example.com > /dev/null; done
            touch /etc/motd 2> /dev/null; eventually "tool why_blocked '{}' | grep -q motd"
            tool why_blocked '{}'; tool why_blocked '{"about":"NEW.example"}'; tool why_blocked '{"host":1}'"#;
        let [none, all, filtered, wrong] = &results(&rig.run("", script))[..] else { panic!() };
        assert_eq!(none["blocked"], json!([]));
        let all = all["blocked"].as_array().unwrap();
        let subjects: Vec<_> = all.iter().map(|call| call["what"].as_str().unwrap()).collect();
        assert_eq!(
            subjects[..2],
            ["GET https://bad.example.com/", "GET https://new.example.com/a"]
        );
        assert!(subjects[2..].iter().all(|subject| subject.ends_with("/etc/motd")), "{subjects:?}");
        assert_eq!(all[0]["reason"], "denied by \"bad.example.com\"");
        assert_eq!((all[0].get("host"), &all[1]["host"]), (None, &json!("new.example.com")));
        assert_has!(all[1]["remedy"].as_str().unwrap(), "sandbox allow new.example.com");
        assert_eq!(filtered["blocked"], json!([all[1]]));
        assert_has!(wrong.as_str().unwrap(), "expected `about`");
    });
}

#[test]
fn a_requested_host_opens_once_always_or_not_at_all() {
    with_rig(|rig| {
        let script = ["once", "always", "denied"].map(|name| {
            let call = format!("status https://{name}.example.com; ");
            request(&format!("{name}.example.com")) + &call + &call
        });
        let script = script.concat() + &request("always.example.com");
        let output = attended(rig, "", &script, "answer once; answer always; answer deny");
        let word = |value: &Value| value["status"].as_str().map_or(value.to_string(), Into::into);
        assert_eq!(
            results(&output).iter().map(word).collect::<Vec<_>>().join(" "),
            "allowed_once 200 403 allowed 200 200 blocked 403 403 allowed"
        );
        assert_eq!(asked(rig)[0]["claim"], "to read the manual");
        assert_eq!(decisions(rig).len(), 3);
        assert_eq!(rig.read("sandbox.toml"), "[network]\nallow = [\"always.example.com\"]\n");
    });
}

#[test]
fn a_requested_request_opens_no_other() {
    with_rig(|rig| {
        let calls = "status -d a https://new.example.com/docs/a; status https://new.example.com/a
            status https://new.example.com/docs/a; status https://new.example.com/docs/b";
        let script = request("get New.example.com/docs/**") + calls;
        assert_eq!(results(&attended(rig, "", &script, "answer once"))[1..], [403, 403, 200, 403]);
        assert_eq!(asked(rig)[0]["rule"], "GET new.example.com/docs/**");
    });
}

#[test]
fn the_agents_reason_stays_text_and_apart_from_the_rule() {
    with_rig(|rig| {
        let reason =
            format!("\u{1b}[2J\n  Wants to      reach safe.example\u{202e}{}", "a".repeat(5000));
        rig.write("arguments", json!({"host": "**.\u{430}.example", "reason": reason}).to_string());
        let inner = "tool request_host \"$(cat arguments)\" > /dev/null";
        let shown = attended(rig, "", inner, "question; sandbox approve; answer deny").ok();
        assert!(shown.len() < 2500 && !shown.contains(['\u{1b}', '\u{202e}']), "{shown}");
        let wishes: Vec<_> = shown.lines().filter(|line| line.starts_with("  Wants to")).collect();
        assert_eq!(wishes, ["  Wants to      reach **.xn--80a.example"]);
        for warning in ["many hosts", "international name"] {
            assert_has!(shown, warning);
        }
    });
}

#[test]
fn a_name_that_leads_to_the_machine_itself_comes_with_a_warning() {
    with_rig(|rig| {
        let hosts = ["in-hosts-file.example.com:22", "*.example.com", "new.example.com"];
        attended(rig, "", &hosts.map(request).concat(), &"answer deny; ".repeat(3)).ok();
        let words = "/etc/hosts leads in-hosts-file.example.com to 127.0.0.1";
        let warns = |question: &Value| question["warnings"].to_string().contains(words);
        assert_eq!(Vec::from_iter(asked(rig).iter().map(warns)), [true, true, false]);
    });
}

#[test]
fn what_cannot_be_asked_for_is_refused_at_once() {
    with_rig(|rig| {
        rig.policy("network.deny = ['bad.example.com']");
        let hosts = ["bad.example.com", "127.0.0.2:22", "10.0.0.0/8", "a b c", "new.example.com"];
        let results = results(&rig.run("--unattended", &hosts.map(request).concat()));
        let words = ["denied by", "loopback", "a range", "host name", "unattended"];
        assert_eq!(results.len(), words.len());
        for (result, words) in results.iter().zip(words) {
            assert!(result.is_string() || result["status"] == "blocked", "{result}");
            assert_has!(result.to_string(), words);
        }
        assert_eq!(decisions(rig), ["deny reach new.example.com"]);

        let key =
            r#"tool collect_secret '{"names":["A_KEY"],"reason":"a","hosts":["a.example.com"]}'"#;
        let script = format!(
            "{}{key}; curl -s http://a.example.com; tool why_blocked '{{}}' >&2",
            request("a.example.com")
        );
        let output = rig.run("--unattended", &script);
        assert_has!(output.stderr, "blocked 1 call of the tool sandbox/collect_secret");
        assert!(!output.stderr.contains("call request_host"), "{}", output.stderr);
        assert_eq!(
            rig.lens("--kind tool --blocked", &["tool", "arguments"]),
            [r#"request_host {"host":"a.example.com"}"#, r#"collect_secret {"names":["A_KEY"]}"#]
        );
    });
}
