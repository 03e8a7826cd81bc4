//! The page in Chromium. Each test runs the script of its name, which holds the assertions.

use std::fs::File;

use crate::rig::mcp::{command, with_sdk};
use crate::rig::{KEY, Rig, with_rig};

fn in_browser(script: &str) {
    with_rig(prepared(script));
}

/// To be called outside the rig, which does not show these directories.
pub fn prepared(script: &str) -> impl FnOnce(&Rig) {
    let tools = File::open(concat!(env!("CARGO_TARGET_TMPDIR"), "/page-tools/node_modules"))
        .expect("scripts/install-page-tools installs Playwright");
    let scripts = File::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/blackbox/web")).unwrap();
    move |rig| {
        rig.mount_from_host(&tools, "node_modules");
        rig.mount_from_host(&scripts, "scripts");
        assert_eq!(rig.sh(&format!("node ~/scripts/{script}.mjs")).ok(), "passed");
    }
}

#[test]
fn a_running_sandbox_is_shown_live_and_gets_the_rule_that_is_allowed() {
    in_browser("live");
}

#[test]
fn a_key_that_is_typed_on_the_page_reaches_its_api_and_no_transcript_log_or_file() {
    let browse = prepared("collect");
    with_rig(|rig| {
        browse(rig);
        assert_eq!(rig.https.headers("authorization"), [KEY]);
    });
}

#[test]
fn keys_are_imported_pasted_declined_and_stored_without_an_agent() {
    in_browser("collect-ways");
}

#[test]
fn stored_keys_and_logins_are_listed_and_revoked() {
    in_browser("stored");
}

#[test]
fn the_views_add_up_by_host_process_file_and_secret() {
    in_browser("views");
}

#[test]
fn tool_calls_show_their_arguments_and_results_as_text_and_offer_no_network_rule() {
    in_browser("tools");
}

#[test]
fn text_from_inside_is_never_markup_in_the_page_or_the_report() {
    in_browser("hostile");
}

#[test]
fn the_page_works_by_keyboard_in_both_themes_and_on_a_phone() {
    in_browser("access");
}

#[test]
fn a_hundred_thousand_events_keep_the_document_small() {
    in_browser("large");
}

#[test]
fn a_flood_past_the_limit_is_announced_and_hides_no_file_to_review() {
    in_browser("flood");
}

#[test]
fn changes_follow_a_live_run_with_its_steps_and_diffs() {
    in_browser("changes");
}

#[test]
fn changes_are_undone_and_redone_only_as_the_plan_that_was_shown() {
    in_browser("undo");
}

#[test]
fn changes_show_no_markup_and_no_key_and_stay_out_of_a_report() {
    in_browser("changes-hostile");
}

#[test]
fn changes_to_twenty_thousand_files_keep_the_document_small() {
    in_browser("changes-large");
}

#[test]
fn changes_and_the_files_view_agree_after_renames() {
    in_browser("renames");
}

#[test]
fn a_held_call_is_answered_on_the_page() {
    in_browser("approvals");
}

#[test]
fn a_tool_and_a_key_are_answered_on_the_page_and_the_agents_text_stays_text() {
    let browse = prepared("questions");
    with_sdk(|rig| {
        let tools = "tools = { close_ticket = 'ask', history = 'allow' }";
        rig.policy(&format!("[mcp.tickets]\n{}{tools}\n", command("current")));
        browse(rig);
    });
}
