//! A hidden column never leaves.

use serde_json::{Value, json};

use super::{HIDDEN, query, refusal, with_door};
use crate::assert_has;
use crate::rig::Rig;

const FILES: [&str; 5] =
    ["people.csv", "people.tsv", "people.jsonl", "people.parquet", "people.csv.gz"];

fn write_people(rig: &Rig, columns: &str, folder: &str) {
    let copies = FILES.map(|name| {
        let options = if name.ends_with("tsv") { "(delimiter '\t')" } else { "" };
        format!("copy (select {columns} from 'data/people.csv') to '{folder}/{name}' {options};")
    });
    rig.sh(&format!("mkdir -p {folder}")).ok();
    rig.duckdb(&copies.concat());
}

#[track_caller]
fn assert_clean(reply: &impl std::fmt::Debug) {
    let text = format!("{reply:?}");
    assert!(HIDDEN.iter().all(|value| !text.contains(value)), "{text}");
}

/// What could be learnt of it would make the two differ.
#[test]
fn a_file_answers_as_if_it_had_never_had_the_column() {
    with_door(|rig| {
        write_people(rig, "id, name, ssn as \"SSN \", age", "with");
        write_people(rig, "id, name, age", "without");
        let questions = [
            "select * from T",
            "select ssn from T",
            "select \"SSN \" as a from T",
            "select t.* from T as t(a, b, c)",
            "select d from T as t(a, b, c, d)",
            "select upper(\"SSN \") || name from T",
            "select name from T where \"SSN \" like '111%'",
            "select name from T order by \"SSN \" desc",
            "select * from T order by 4",
            "select count(*), max(\"SSN \") from T",
            "select count(*) from T group by \"SSN \"",
            "select a.id from T a join T b using (\"SSN \")",
            "select id from T a natural join (select '111-' || '22-3333' as \"SSN \") b order by id",
            "select * exclude (\"SSN \") from T",
            "select rank() over (order by \"SSN \") from T",
            "select cast(name as int) from T",
            "select t from T t",
            "select nothing from T",
        ];
        let mut calls = Vec::new();
        for name in FILES {
            let path = format!("data/{name}");
            calls.extend(questions.map(|sql| query(&sql.replace('T', &format!("'{path}'")))));
            calls.push(("describe", json!({"path": path})));
            calls.extend(
                ["ssn", "SSN ", "age"]
                    .map(|column| ("summarize", json!({"path": path, "column": column}))),
            );
        }
        let [with, without] = ["with", "without"].map(|folder| {
            rig.rules(&format!("hide_columns = ['ssn']\nroots.data = '{folder}'"));
            let mut replies = rig.ask_with("", &calls);
            replies.iter_mut().flatten().for_each(|answer| answer["size"] = Value::Null);
            replies
        });
        for ((call, with), without) in calls.iter().zip(&with).zip(&without) {
            assert_eq!(with, without, "{call:?}");
        }
        assert_clean(&with);
        let rows = json!([[1, "Ada", 36], [2, "Bo", null], [3, "Cy", 52]]);
        with.chunks(calls.len() / FILES.len())
            .for_each(|replies| assert_eq!(replies[0].as_ref().unwrap()["rows"], rows));
    });
}

#[test]
fn a_field_is_hidden_at_any_depth_and_in_a_map() {
    with_door(|rig| {
        rig.rules("hide_columns = ['ssn', 'kin.pin']\nroots.data = 'data'");
        let select = "select id, {'SSN': ssn, 'name': name} as who, [{'pin': ssn, 'n': {'ssn': ssn, 'age': age}}] as kin,
            {'ssn': ssn} as alone, map {'ssn': ssn} as tags from 'data/people.csv'";
        rig.duckdb(&format!(
            "copy ({select}) to 'data/n.parquet'; copy ({select}) to 'data/n.jsonl'"
        ));
        for name in ["n.parquet", "n.jsonl"] {
            let rows = rig.rows(&format!("select who, kin from 'data/{name}' where id = 1"));
            assert_eq!(rows, json!([[{"name": "Ada"}, [{"n": {"age": 36}}]]]));
            let columns = [
                "*",
                "who['SSN']",
                "cast(who as varchar)",
                "unnest(kin)",
                "alone",
                "tags",
                "arrow_typeof(kin)",
            ];
            let calls = columns.map(|column| query(&format!("select {column} from 'data/{name}'")));
            let replies = rig.ask_with("", &calls);
            assert!(replies[0].is_ok() && replies[3].is_ok() && replies[1].is_err(), "{replies:?}");
            assert_clean(&replies);
            let described = rig.ask("describe", json!({"path": format!("data/{name}")})).unwrap();
            assert!(
                !described["columns"].to_string().to_lowercase().contains("ssn"),
                "{described}"
            );
        }
        let typed = "select id, to_json(p) as j, {'ssn': ssn}::variant as v, map {'ssn': ssn} as m from 'data/people.csv' p";
        rig.duckdb(&format!("copy ({typed}) to 'data/typed.parquet'"));
        let answer = rig.sql("select * from 'data/typed.parquet'").unwrap();
        assert_eq!(answer["rows"], json!([[1], [2], [3]]));
        assert_eq!(answer["notes"].to_string().matches("is left out").count(), 3);
    });
}

#[test]
fn a_malformed_file_is_refused_before_a_cell_can_slip_under_another_name() {
    with_door(|rig| {
        rig.write("data/b.csv", "id,proof,fee\nC1,ssn,$6\nC2,SSN,-6\n");
        assert_eq!(rig.rows("select count(proof) from 'data/b.csv'"), json!([[2]]));
        let stacked = format!("a,b\n{}name,ssn\nAda,111-22-3333\n", "1,2\n".repeat(30));
        for (name, text, words) in [
            (
                "a.csv",
                "name,ssn,2023\nAda,111-22-3333,5\nssn,name,2024\n444-55-6666,Bo,6\n",
                "another header",
            ),
            (
                "a.csv",
                "Report,Q1,HR\nname,person.ssn,2024\nAda,111-22-3333,5\n",
                "a later row looks like",
            ),
            ("a.csv", &format!("name\n{}ssn\n111-22-3333\n", "Ada\n".repeat(30)), "another header"),
            ("a.csv", &*stacked, "line 32 looks like another header"),
            (
                "a.csv",
                "name,ssn\nAda,111-22-3333\nssn,name\n444-55-6666,Bo\n",
                "line 3 looks like another header",
            ),
            (
                "a.csv",
                "name,ssn,age\nAda,111-22-3333,36\n444-55-6666,7\n",
                "line 3 does not have as many cells",
            ),
            ("a.csv", "name,ssn,note\nAda,L,111-22-3333,\n", "line 2 does not have as many cells"),
            ("a.csv", "name,ssn\n\"Ada,111-22-3333\n\"Bo\",444-55-6666\n", "line 2 has a quote"),
            ("a.csv", "Staff list\nname;ssn\nAda;111-22-3333\n", "remove any title"),
            ("a.csv", "Staff list,,\nname,ssn,age\nAda,111-22-3333,36\n", "remove any title"),
            (
                "a.csv",
                "Staff,Spring\n\nname,ssn\nAda,111-22-3333\n",
                "a later row looks like its header",
            ),
            ("a.csv", "Ada,111-22-3333\nBo,444-55-6666\n", "its first row looks like values"),
            ("a.csv", "field,value\nssn,111-22-3333\n", "a later row looks like its header"),
            ("a.csv", "name ssn\nAda 111-22-3333\n", "not split by a known delimiter"),
            ("a.csv", "name;x,y;ssn\nAda;1,5;111-22-3333\n", "could be its delimiter"),
            ("a.jsonl", "{\"ssn\": \"111-22-3333\" \"a\": 1}\n", "line 1 is no whole JSON object"),
            ("a.jsonl", "\"111-22-3333\"\n", "line 1 is no whole JSON object"),
            ("a.parquet", "name,ssn\nAda,111-22-3333\n", "it is no Parquet file"),
        ] {
            rig.write(&format!("data/{name}"), text);
            let path = format!("data/{name}");
            for reply in rig.ask_with(
                "",
                &[query(&format!("select * from '{path}'")), ("describe", json!({"path": path}))],
            ) {
                assert_clean(&reply);
                assert_has!(refusal(reply), words);
            }
        }
    });
}

#[test]
fn a_folder_named_by_a_hidden_value_is_neither_listed_nor_read() {
    with_door(|rig| {
        rig.duckdb(
            "copy (from 'data/people.csv') to 'data/by' (format parquet, partition_by (ssn));
             copy (select id, ssn as \"S S N\" from 'data/people.csv') to 'data/by' (partition_by (\"S S N\"), append)",
        );
        assert_eq!(rig.ask("list", json!({"path": "data/by"})).unwrap()["entries"], json!([]));
        assert_has!(refusal(rig.sql("select * from 'data/by'")), "nothing is there");
        assert_has!(refusal(rig.sql("select * from 'data/by/ssn=111-22-3333'")), "blocked");
    });
}
