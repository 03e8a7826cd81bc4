//! Each limit holds, and says which it is and when it lifts.

use serde_json::json;

use super::{RULES, query, refusal, with_door};
use crate::assert_has;
use crate::rig::Rig;

const WIDE_ROWS_QUERY: &str = "select repeat('x', 100) from 'data/many.csv'";

fn with_limits(limits: &str, test: impl FnOnce(&Rig)) {
    with_door(|rig| {
        rig.rules(&format!("{RULES}[limits]\n{limits}"));
        rig.sh("(echo n; seq 10001) > data/many.csv").ok();
        test(rig);
    });
}

#[test]
fn an_answer_is_cut_at_its_rows_or_its_bytes_and_says_so() {
    with_limits("", |rig| {
        let answer = rig.sql("select * from 'data/many.csv'").unwrap();
        assert_eq!(
            [&answer["row_count"], &answer["truncated"], &answer["rows"][9999]],
            [&json!(10_000), &json!(true), &json!([10_000])]
        );
        assert_has!(answer["cut_off"].to_string(), "the limit of 10000 rows a call (limits.rows)");
        assert_eq!(
            rig.sql("select * from 'data/many.csv' where n > 1").unwrap()["truncated"],
            false
        );

        let answer = rig.sql("select repeat('x', 1000000) from 'data/many.csv' limit 40").unwrap();
        assert_eq!(answer["row_count"], 31);
        assert_has!(answer["cut_off"].to_string(), "the limit of 32 MB a call");
        assert_has!(
            refusal(rig.sql("select repeat('x', 32000000) as a")),
            "blocked: the answer would be past the limit of 32 MB"
        );
        assert_has!(refusal(rig.sql(&format!("select '{}'", "x".repeat(70_000)))), "at most 64 kB");
    });
}

#[test]
fn a_runs_bytes_lift_with_the_next_run_and_a_days_do_not() {
    with_limits("run_bytes = '5kB'\nday_bytes = '8kB'", |rig| {
        let mut total = 0;
        for words in [
            "5 kB a run (limits.run_bytes), which lifts with the next run",
            "8 kB a day (limits.day_bytes), which lifts at 2",
        ] {
            let [first, second] = rig
                .ask_with("", &[query(WIDE_ROWS_QUERY), query(WIDE_ROWS_QUERY)])
                .try_into()
                .unwrap();
            let first = first.unwrap();
            assert_has!(first["cut_off"].to_string(), words);
            assert_has!(refusal(second), words);
            total += first.to_string().len();
        }
        assert!((7000..=8000).contains(&total), "{total}");
        assert_has!(refusal(rig.sql(WIDE_ROWS_QUERY)), "T00:00:00Z");

        let ledger = "~/.local/state/sandbox/door/*.json";
        rig.sh(&format!("sed -i 's/\"today\":{{\"day\":[0-9]*/\"today\":{{\"day\":1/' {ledger}"))
            .ok();
        rig.sql(WIDE_ROWS_QUERY).unwrap();
        rig.sh(&format!("truncate -s 9 {ledger}")).ok();
        assert_has!(refusal(rig.sql("select 1")), "if that file is damaged, remove it");
    });
}

#[test]
fn doors_at_one_time_share_the_day_and_an_error_is_charged_for_what_it_quotes() {
    with_limits("call_bytes = '3kB'\nday_bytes = '10kB'", |rig| {
        rig.sql(WIDE_ROWS_QUERY).unwrap();
        let script = "for n in 1 2 3 4 5 6; do sandbox-door --rules door.toml serve < ~/requests & done; wait";
        let output = rig.sh(script).ok();
        assert!((2..=3).contains(&output.matches("row_count").count()), "{output}");

        rig.sh("rm ~/.local/state/sandbox/door/*").ok();
        let replies = rig.ask_with("", &vec![query("select cast(repeat('x', 9000) as int)"); 6]);
        let lengths =
            Vec::from_iter(replies.iter().map(|reply| refusal(reply.clone()).matches('x').count()));
        assert!(lengths[0] > 1000 && lengths.iter().sum::<usize>() < 10_000, "{lengths:?}");
    });
}

#[test]
fn calls_are_counted_by_the_minute_across_restarts_and_refused_ones_too() {
    with_limits("calls_per_minute = 3", |rig| {
        let replies =
            rig.ask_with("", &[("roots", json!({})), query("drop table a"), query("select 1")]);
        assert_eq!(Vec::from_iter(replies.iter().map(Result::is_ok)), [true, false, true]);
        assert_has!(
            refusal(rig.sql("select 1")),
            "the limit of 3 calls a minute (limits.calls_per_minute), which lifts in "
        );
    });
}

#[test]
fn a_listing_is_paged_and_a_larger_folder_is_no_table() {
    with_limits("", |rig| {
        rig.sh(
            "mkdir data/f; cd data/f; for n in $(seq 1000 2000) private; do echo a > $n.csv; done",
        )
        .ok();
        let first = rig.ask("list", json!({"path": "data/f/", "limit": 5000})).unwrap();
        assert_eq!(first["entries"].as_array().unwrap().len(), 1000);
        assert_has!(first["cut_off"].to_string(), "1000 objects a listing");
        let second =
            rig.ask("list", json!({"path": "data/f", "cursor": first["next_cursor"]})).unwrap();
        assert_eq!(
            [&second["entries"][0]["path"], &second["entries"][1], &second["truncated"]],
            [&json!("data/f/2000.csv"), &json!(null), &json!(false)]
        );
        assert_has!(
            refusal(rig.sql("select count(*) from 'data/f'")),
            "blocked: data/f is past the limit of 1000 objects"
        );
        assert_eq!(rig.rows("select count(*) from 'data/f/1*'"), json!([[0]]));
    });
}

#[test]
fn a_query_is_ended_at_its_time_and_the_door_goes_on() {
    with_limits("time = '5s'", |rig| {
        let endless = "with recursive r as (select 1 as n union all select n + 1 from r) select max(n) from r";
        let [first, second] =
            rig.ask_with("", &[query(endless), query("select 1")]).try_into().unwrap();
        assert_has!(
            refusal(first),
            "blocked: it was stopped at the limit of 5s a call (limits.time)"
        );
        second.unwrap();
        assert_eq!(rig.sh("pgrep -f '^sandbox-door work'").stdout, "");
    });
}

#[test]
fn a_query_is_ended_at_its_memory_whether_or_not_the_engine_counts_it() {
    with_limits("memory = '150MB'", |rig| {
        let calls = [
            query("select length(repeat(cast(n as varchar), 50000)) from 'data/many.csv'"),
            query(
                "select count(distinct repeat(cast(a.n * 100000 + b.n as varchar), 100)) from 'data/many.csv' a, 'data/many.csv' b",
            ),
            query(&format!("select {}1", "1+".repeat(30_000))),
            query("select count(*) from 'data/many.csv'"),
        ];
        let [uncounted, counted, deep, plain] = rig.ask_with("", &calls).try_into().unwrap();
        [uncounted, counted].into_iter().for_each(|reply| {
            assert_has!(refusal(reply), "150 MB of memory a call (limits.memory)")
        });
        assert!(deep.is_err() || deep.unwrap()["rows"] == json!([[30_001]]));
        assert_eq!(plain.unwrap()["rows"], json!([[10_001]]));
    });
}
