//! The tools, on files as people save them.

use serde_json::json;

use super::{RULES, query, refusal, with_door};
use crate::assert_has;

const WELL_FORMED_CSV: &str =
    "name,ssn,price,zip,day\nÅsa,1,1234.5,02134,2024-01-31\n\"B, \"\"o\"\"\",2,0.25,10115,\n";

#[test]
fn a_spreadsheets_csv_gives_the_rows_of_a_clean_one() {
    with_door(|rig| {
        let semicolons = "name;ssn;price;zip;day\nÅsa;1;1.234,5;02134;2024-01-31\n\"B, \"\"o\"\"\";2;0,25;10115;\n";
        let variants = [
            WELL_FORMED_CSV.into(),
            format!("\u{feff}{}", WELL_FORMED_CSV.replace('\n', "\r\n")),
            WELL_FORMED_CSV.replace('\n', "\r"),
            WELL_FORMED_CSV.trim_end().into(),
            format!("\n,,,,\n{}", WELL_FORMED_CSV.replace('\n', "\n\n,,,,\n  \n")),
            WELL_FORMED_CSV.replace('\n', ",,\n"),
            WELL_FORMED_CSV
                .replace("name,ssn,price", "\"name\", ssn ,price ")
                .replace("1234.5", "\"1,234.5\""),
            WELL_FORMED_CSV.replace("\n\"B", "\nname,ssn,price,zip,day\n\"B"),
            format!("\u{feff};;;;\r\n{}", semicolons.replace('\n', "\r\n;;;;\r\n")),
            WELL_FORMED_CSV
                .replace("\n\"B", "\n\u{feff}\"name\",ssn,price,zip,day\n\"B")
                .replace(",02134", ", \"02134\""),
            format!("sep=;\r\n{semicolons}"),
            semicolons.replace(';', "\t").replace("1.234,5", "1234.5").replace("0,25", "0.25"),
        ];
        let mut calls = Vec::new();
        for (number, text) in variants.iter().enumerate() {
            rig.write(&format!("data/{number}.CSV"), text);
            calls.push(query(&format!("select * from 'data/{number}.CSV'")));
        }
        let columns = [("name", "text"), ("price", "double"), ("zip", "text"), ("day", "date")];
        let expected = json!({
            "columns": columns.map(|(name, kind)| json!({"name": name, "type": kind})),
            "rows": [["Åsa", 1234.5, "02134", "2024-01-31"], ["B, \"o\"", 0.25, "10115", null]],
            "row_count": 2,
            "truncated": false,
        });
        for (text, reply) in variants.iter().zip(rig.ask_with("", &calls)) {
            assert_eq!(reply.as_ref(), Ok(&expected), "{text:?}");
        }
    });
}

#[test]
fn a_file_in_doubt_gets_a_message_and_the_rules_can_settle_it() {
    with_door(|rig| {
        let utf16 = Vec::from_iter("\u{feff}a,b\n1,2\n".encode_utf16().flat_map(u16::to_le_bytes));
        for (bytes, words) in [
            (&utf16[..], "line 1 is not UTF-8"),
            (b"name,b\nAda,1\n\n\xc5sa,2\n", "line 4 is not UTF-8"),
            (b"a,b,a\n1,2,3\n", "column 3 has an earlier one's name"),
            (b"a,,c\n1,2,3\n", "line 2 has a value in a column with no name"),
            (b"a,b\r\n1,2\r\n3\r\n", "line 3 does not have as many cells"),
            (b"", "it is empty"),
        ] {
            rig.write("data/a.csv", bytes);
            assert_has!(
                refusal(rig.sql("select * from 'data/a.csv'")),
                format!("data/a.csv: {words}")
            );
        }
        rig.write("data/a.csv", "n;day\n1.234;01/02/2024\n2.500;\n");
        let answer = rig.sql("select * from 'data/a.csv'").unwrap();
        assert_eq!(answer["rows"][0], json!(["1.234", "01/02/2024"]));
        assert_has!(answer["notes"][0].to_string(), "set decimal");
        assert_has!(answer["notes"][1].to_string(), "to_date");
        rig.write("data/a.tsv", "n\tprice\n1.234\t2,50\n");
        assert_eq!(rig.rows("select * from 'data/a.tsv'"), json!([["1.234", 2.5]]));
        rig.write("data/b.csv", "1;2,3\n1.234;5,5\n");
        rig.write("data/c.csv", "item,n\na,1\nTotal,1\n");
        assert_has!(
            rig.sql("select * from 'data/c.csv'").unwrap()["notes"].to_string(),
            "looks like a total"
        );
        rig.rules("roots.data = { path = 'data', delimiter = ';', decimal = ',', has_header = ['b.csv'] }");
        assert_eq!(rig.rows("select * from 'data/b.csv'"), json!([[1234.0, 5.5]]));
        assert_eq!(rig.rows("select n from 'data/c.csv'"), json!([[1], [1]]));
        rig.sh("cp data/b.csv data/d.csv").ok();
        assert_has!(refusal(rig.sql("select * from 'data/d.csv'")), "has_header");
    });
}

#[test]
fn a_value_or_a_key_far_into_a_large_file_is_not_misread() {
    with_door(|rig| {
        let padding = "x".repeat(1000);
        rig.write("data/a.csv", format!("n,p\n{}0.5,y\n", format!("1,{padding}\n").repeat(9000)));
        let start = format!("a,1,,{padding}\n").repeat(9000);
        rig.write("data/b.csv", format!("who,n,late,p\n{start}b,1,9,\nb,1,10,\nTotal,9002,,\n"));
        assert_eq!(rig.rows("select max(late) from 'data/b.csv'"), json!([[10]]));
        assert_has!(
            rig.sql("select sum(n) from 'data/b.csv'").unwrap()["notes"].to_string(),
            "looks like a total"
        );
        let line = format!("{{\"n\": 1, \"p\": \"{padding}\"}}\n");
        rig.write("data/a.jsonl", line.repeat(9000) + "{\"n\": 0.5, \"late\": [true]}\n");
        assert_eq!(rig.rows("select sum(n) from 'data/a.csv'"), json!([[9000.5]]));
        assert_eq!(
            rig.rows("select sum(n), count(late) from 'data/a.jsonl'"),
            json!([[9000.5, 1]])
        );
        assert_eq!(
            rig.rows("select * from 'data/a.jsonl' where n < 1"),
            json!([[0.5, null, [true]]])
        );
    });
}

#[test]
fn json_lines_keep_their_types_and_mixed_values_become_text() {
    with_door(|rig| {
        let text = "\u{feff}{\"Id\": 9007199254740993, \"v\": 1, \"o\": {\"a\": [1, 2.5]}, \"e\": {}}\r\n\r\n{\"v\": \"x\", \"Id\": null}";
        rig.write("data/a.ndjson", text);
        let rows =
            json!([[9007199254740993_i64, "1", {"a": [1.0, 2.5]}, {}], [null, "x", null, null]]);
        assert_eq!(rig.rows("select * from 'data/a.ndjson'"), rows);
        assert_eq!(rig.rows("SELECT COUNT(*), COUNT(Id) FROM 'data/a.ndjson'"), json!([[2, 1]]));
        rig.write("data/b.jsonl", "{\"n\": 9007199254740993}\n{\"n\": 1.5}");
        assert_eq!(
            rig.rows("select * from 'data/b.jsonl'"),
            json!([["9007199254740993"], ["1.5"]])
        );
        rig.write("data/a.json", "[\n{\"a\": 1}\n]\n");
        assert_has!(refusal(rig.sql("select * from 'data/a.json'")), "one on each line");
    });
}

#[test]
fn a_folder_is_one_table_by_names_with_its_partitions() {
    with_door(|rig| {
        rig.write("data/logs/year=2023/a.csv", "n,who\n1,Ada\n");
        rig.write("data/logs/year=2024/b.csv", "who;extra;n\nBo;x;2,5\n");
        rig.write("data/logs/year=2024/_SUCCESS.csv", "x");
        rig.write("data/logs/private.csv", "n\n100\n");
        rig.write("data/logs/notes.md", "x");
        let answer = rig.sql("select year, who, n, extra from 'data/logs/'").unwrap();
        assert_eq!(answer["rows"], json!([[2023, "Ada", 1.0, null], [2024, "Bo", 2.5, "x"]]));
        assert_has!(answer["notes"].to_string(), "denied objects");
        assert_has!(answer["notes"].to_string(), "no known format are left out: 1");
        rig.duckdb(
            "copy (from 'data/people.csv') to 'data/by' (format parquet, partition_by (name));
             copy (select 4 as id, true as extra) to 'data/by/more.parquet'",
        );
        let rows = json!([[1, "Ada", null], [2, "Bo", null], [3, "Cy", null], [4, null, true]]);
        assert_eq!(rig.rows("select cast(id as int) i, name, null as extra from 'data/by/name=*' union all select 4, null, extra from 'data/by/*.parquet' order by i"), rows);
        assert_eq!(rig.rows("select sum(id), count(extra) from 'data/by'"), json!([[10, 1]]));
        rig.duckdb("copy (select 'x' as id) to 'data/by/text.parquet'");
        assert_has!(
            refusal(rig.sql("select * from 'data/by'")),
            "data/by/text.parquet: \"id\" is Utf8 here"
        );
        assert_has!(refusal(rig.ask("list", json!({"path": "data/bye"}))), "nothing is there");
        assert_has!(refusal(rig.sql("select * from data")), "it has both parquet and csv files");
        let joined = "select p.id, l.year from 'data/people.csv' p join 'data/logs/**/*.csv' l on l.who = p.name order by 1";
        assert_eq!(rig.rows(joined), json!([[1, 2023], [2, 2024]]));
    });
}

#[test]
fn roots_describe_and_summarize_give_the_facts() {
    with_door(|rig| {
        rig.rules(&format!("{RULES}roots.far = 's3://acme/x'\nlimits.rows = 5"));
        let roots = rig.ask("roots", json!({})).unwrap();
        assert_eq!(
            roots["roots"],
            json!([{"name": "data", "kind": "local"}, {"name": "far", "kind": "s3"}])
        );
        assert_eq!(
            (&roots["limits"]["rows"], &roots["limits"]["bytes_left_today"]),
            (&json!(5), &json!(4_000_000_000_u64))
        );
        rig.duckdb("copy (select *, 1.50::decimal(5, 2) as d, timestamp '2024-01-05 10:00:00' as t from 'data/people.csv') to 'data/p.parquet'");
        assert_eq!(
            rig.rows("select d, t from 'data/p.parquet' limit 1"),
            json!([[1.5, "2024-01-05T10:00:00"]])
        );
        for (name, format) in [("people.csv", "csv"), ("p.parquet", "parquet")] {
            let path = format!("data/{name}");
            let facts = rig.ask("describe", json!({"path": path})).unwrap();
            let size: u64 = rig.sh(&format!("stat -c %s {path}")).ok().parse().unwrap();
            assert_eq!(
                [&facts["size"], &facts["format"], &facts["rows"]],
                [&json!(size), &json!(format), &json!(3)]
            );
            assert_eq!(facts["columns"][2], json!({"name": "age", "type": "integer"}));
            let expected = json!({
                "column": "age", "type": "integer", "rows": 3, "nulls": 1, "min": 36, "max": 52, "mean": 44.0,
                "stddev": 128_f64.sqrt(), "distinct": 2, "most_common": [{"value": 36, "count": 1}, {"value": 52, "count": 1}],
            });
            assert_eq!(rig.ask("summarize", json!({"path": path, "column": "age"})), Ok(expected));
        }
        rig.write("data/q.csv", "\"a\"\" from data --\",rows\nx,true\n");
        for (column, most) in [("a\" from data --", json!("x")), ("rows", json!(true))] {
            assert_eq!(
                rig.ask("summarize", json!({"path": "data/q.csv", "column": column})).unwrap()["max"],
                most
            );
        }
        assert_has!(
            refusal(rig.ask("query", json!({"query": "select 1"}))),
            "unknown field `query`, expected `sql`"
        );
        assert_has!(refusal(rig.ask("list", json!({"path": "data/q.csv"}))), "it is a file");
    });
}

#[test]
fn arithmetic_is_exact_or_fails_and_no_clause_is_skipped() {
    with_door(|rig| {
        rig.duckdb(
            "copy (select i, 50000::int as n, 1735689600000000000 + i as big, 1.15::decimal(10, 2) as d, 1e-20 as tiny, 1e30 as huge,
                0.1::double as f from range(10) t(i)) to 'data/n.parquet'",
        );
        for (sql, row) in [
            (
                "median(s), avg(s), 7 / 2 from (select sum(i) as s from T group by i % 2)",
                json!([22.5, 22.5, 3.5]),
            ),
            ("i from (select i from T order by i desc) limit 1", json!([9])),
            (
                "count(n / nullif(i, 0)), sum(case when i > 0 then 0 / i end) from T",
                json!([9, 0.0]),
            ),
            (
                "sum(i), sum(sum(i)) over () from T group by i % 2 order by sum(i) desc",
                json!([25, 45]),
            ),
            (
                "n * n, sum(big - 1735689600000000000), sum(n) over () from T group by n * n, n",
                json!([2_500_000_000_u64, 45, 50_000]),
            ),
            (
                "sum((i + 1) * 2), sum(i + 1 * 2), sum(i) / count(*), sum(f) > 0.9, sum(distinct n) from T",
                json!([110, 65, 4.5, true, 50_000]),
            ),
            (
                "i % 2 + 1, sum(i) from T group by i % 2 + 1 having sum(i) > 4 * 5 order by i % 2 + 1",
                json!([2, 25]),
            ),
            (
                "round(d * 1.1, 2), tiny * 2.0, huge * 0.5, f = 0.1, tiny > 0.0, d * 3.3 = 3.795 from T",
                json!([1.27, 2e-20, 5e29, true, true, true]),
            ),
            ("1 / sum(n), sum(null) from T limit 1 + 1", json!([2e-6, null])),
        ] {
            assert_eq!(
                rig.rows(&format!("select {}", sql.replace('T', "'data/n.parquet'")))[0],
                row,
                "{sql}"
            );
        }
        for (sql, words) in [
            ("select big * 9 from T", "verflow"),
            ("select sum(big) from T", "Int64"),
            ("select sum(n) / min(i) from T", "division by zero"),
            ("select i from T group by i with rollup", "use group by rollup"),
            ("select i from T prewhere i > 5", "no prewhere"),
            ("from T limit 2", "select * from"),
            ("select count(*) from T tablesample (10 percent)", "no tablesample"),
            ("select N from T", "case sensitive. `describe` gives them"),
        ] {
            assert_has!(refusal(rig.sql(&sql.replace('T', "'data/n.parquet'"))), words);
        }
    });
}
