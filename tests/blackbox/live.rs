//! Listing and stopping the runs that are under way.

use serde_json::Value;

use crate::assert_has;
use crate::rig::with_rig;

/// Starts `$INNER` in the background, waits for it, and puts its id in `$id`.
const START_FUNCTION: &str = r#"start() { sandbox run "$@" -- sh -c "$INNER" & eventually '[ -e started ]'; rm started
    id=$(sandbox ps | tail -n 1 | cut -c -6); }; "#;

#[test]
fn ps_lists_the_runs_under_way_and_stop_ends_one() {
    with_rig(|rig| {
        let inner = "trap 'echo tidied; exit 7' TERM; status https://example.org; touch started; sleep 60 & wait";
        let script = format!(
            r#"{START_FUNCTION} export XDG_STATE_HOME=~/$(printf %0120d 0); sandbox run -- true; start; first=$id; one=$!; start; two=$!
            sandbox ps --json > both; sandbox stop $first; wait $one; echo $?; sandbox lens $first --json > log; sandbox ps > one
            kill -9 $two; wait $two; sandbox ps; ls -A $XDG_STATE_HOME/sandbox/live"#
        );
        let output = rig.sh_with(&script, inner);
        assert_eq!(output.ok(), "403 403 tidied\n7");
        assert_has!(output.stderr, "no sandbox is running");
        let both: Vec<Value> =
            rig.read("both").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(
            both.len() == 2 && both.iter().all(|run| run["running"] == true && run["blocked"] == 1),
            "{both:?}"
        );
        assert_eq!(rig.read("one").lines().count(), 2);
        assert_has!(rig.read("one"), format!("\n{}  ", both[1]["run"].as_str().unwrap()));
        assert_has!(rig.read("log"), r#""phase":"end","exit":7"#);
        rig.sh("sandbox stop zzzzzz").refused("`sandbox ps` lists them");
    });
}

#[test]
fn stop_ends_a_run_that_is_suspended_ignores_signals_and_has_lost_its_log() {
    with_rig(|rig| {
        let script = format!(
            "{START_FUNCTION} start --log ../log; rm ../log; kill -STOP $!; sandbox stop $id; wait $!; echo $?; ! pgrep -x sleep"
        );
        let output = rig.sh_with(&script, "trap '' TERM; touch started; sleep 60");
        assert_eq!(output.ok(), "137");
        assert_has!(output.stderr, "was killed");
    });
}

#[test]
fn a_command_cannot_list_or_stop_other_runs() {
    with_rig(|rig| {
        let script = format!(
            r#"{START_FUNCTION} start; sandbox run --write ~ --read /mnt/bin -- sh -c "/mnt/bin/sandbox ps --json; /mnt/bin/sandbox stop $id; echo \$?"
            sandbox ps --json | wc -l; sandbox stop $id"#
        );
        assert_eq!(rig.sh_with(&script, "touch started; exec sleep 60").ok(), "125\n1");
    });
}
