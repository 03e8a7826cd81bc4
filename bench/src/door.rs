//! Times an aggregate over two columns of a 1 GB Parquet file, by the data door and by DuckDB.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::measure::{Bench, compare_times, run_to_end};
use crate::origin::KEY;

const DUCKDB: &str = "/mnt/stores/duckdb_cli/duckdb";
const WRITE: &str = "copy (select (hash(i) % 1000)::int as shop, (hash(i + 1) % 100000) / 100 as amount,
    i as id, md5(i::varchar) as note, hash(i + 2) as a from range(20000000) t(i)) to 'data/sales.parquet'";
const SIZES: &str = "select sum(total_compressed_size) from parquet_metadata('data/sales.parquet')
    where path_in_schema in ('shop', 'amount')";
const RULES: &str = "hide_columns = ['note']
    roots.data = 'data'
    roots.s3 = { path = 's3://data', endpoint = 'http://127.0.0.1:9000' }";
const UPLOAD: &str = r#"
    put() { curl -sf -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -u "made-up-id:$TOKEN" -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "$@"; }
    for try in $(seq 100); do put http://127.0.0.1:9000/data && break; sleep 0.2; done
    put -T data/sales.parquet http://127.0.0.1:9000/data/sales.parquet"#;

pub fn run(bench: &Bench) -> Result<()> {
    fs::create_dir(bench.project.join("data"))?;
    fs::write(bench.project.join("door.toml"), RULES)?;
    run_to_end(bench.command(DUCKDB, "-c").arg(WRITE))?;
    let mut minio =
        bench.command("/mnt/minio/conda/bin/minio", "server --address 127.0.0.1:9000 minio");
    minio.envs([
        ("MINIO_ROOT_USER", "made-up-id"),
        ("MINIO_ROOT_PASSWORD", KEY),
        ("MINIO_UPDATE", "off"),
    ]);
    let mut minio = minio.env("MINIO_BROWSER", "off").stderr(Stdio::null()).spawn()?;
    let done = run_to_end(bench.command("sh", "-c").arg(UPLOAD)).and_then(|()| measure(bench));
    minio.kill()?;
    minio.wait()?;
    done
}

/// Times the contenders, and then checks that they all give the same answer.
fn measure(bench: &Bench) -> Result<()> {
    let sql = |root| {
        format!(
            "select shop, round(sum(amount)) as total from '{root}/sales.parquet' group by shop order by shop"
        )
    };
    let shell = |line: String| {
        let mut command = bench.command("time", "--format %M --output memory sh -c");
        command
            .arg(line)
            .envs([("AWS_ACCESS_KEY_ID", "made-up-id"), ("AWS_SECRET_ACCESS_KEY", KEY)]);
        command.stderr(Stdio::null());
        command
    };
    for root in ["data", "s3"] {
        let params = json!({"name": "query", "arguments": {"sql": sql(root)}});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        fs::write(bench.project.join(format!("{root}.json")), request.to_string())?;
    }
    let door = |root| {
        shell(format!(
            "sandbox-door --rules door.toml serve --log logs < {root}.json | grep row_count"
        ))
    };
    let contenders = || {
        vec![
            ("DuckDB".into(), shell(format!("{DUCKDB} -json -c \"{}\"", sql("data")))),
            ("sandbox-door".into(), door("data")),
            ("sandbox-door, from MinIO".into(), door("s3")),
        ]
    };
    let size = fs::metadata(bench.project.join("data/sales.parquet"))?.len();
    compare_times(
        &format!("Two columns of {} MB of Parquet", size / 1_000_000),
        15,
        contenders(),
        || Ok(()),
    )?;

    let wanted = json_of(bench.command(DUCKDB, "-csv -noheader -c").arg(SIZES))?;
    println!("the two columns have {wanted} bytes");
    let mut expected = None;
    for (name, mut command) in contenders() {
        fs::remove_dir_all(bench.project.join("logs")).ok();
        let output = json_of(&mut command)?;
        let kilobytes: f64 = fs::read_to_string(bench.project.join("memory"))?.trim().parse()?;
        print!("{:8.1} MiB at most  {name}", kilobytes / 1024.0);
        let totals = match output["result"]["content"][0]["text"].as_str() {
            None => column(&output, "total"),
            Some(text) => {
                let mut result = bench.command("sh", "-c");
                print!(
                    ", {} bytes read",
                    json_of(result.arg("grep bytes_read logs/*"))?["bytes_read"]
                );
                column(&serde_json::from_str::<Value>(text)?["rows"], 1)
            }
        };
        println!();
        let expected: &Vec<f64> = expected.get_or_insert(totals.clone());
        let is_close =
            totals.iter().zip(expected).all(|(total, first)| (total - first).abs() <= 1.0);
        ensure!(totals.len() == 1000 && is_close, "{name} gives another answer");
    }
    Ok(())
}

fn json_of(command: &mut Command) -> Result<Value> {
    let output = command.stdout(Stdio::piped()).output()?;
    serde_json::from_slice(&output.stdout).with_context(|| format!("{command:?} has failed"))
}

fn column(rows: &Value, key: impl serde_json::value::Index) -> Vec<f64> {
    rows.as_array().into_iter().flatten().filter_map(|row| row[&key].as_f64()).collect()
}
