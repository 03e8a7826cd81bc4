//! Roots on real servers, which each test starts on the loopback of its own network.

use std::fs::File;

use serde_json::{Value, json};

use super::{Reply, query, refusal, with_door};
use crate::assert_has;
use crate::rig::{KEY, Rig};

/// Starts a command with MinIO's made-up keys.
pub const AWS: &str = "AWS_ACCESS_KEY_ID=made-up-id AWS_SECRET_ACCESS_KEY=$TOKEN";
pub const S3: &str = "path = 's3://acme/reference', endpoint = 'http://127.0.0.1:9000'";
const COMMON_RULES: &str = "deny = ['**/private*']\nhide_columns = ['ssn']\n";

/// The folder `acme` as it goes into a bucket.
fn write_bucket(rig: &Rig) {
    rig.sh("mkdir -p acme/reference/by acme/reference-2; cd acme/reference; cp ../../data/people.csv .
            for name in Private.csv private/a.csv 'a b+%41#?é.csv' by/1.csv by/2.csv ../reference-2/a.csv ../top.csv; do
                install -D people.csv \"$name\"
            done").ok();
    rig.duckdb("copy (from 'data/people.csv') to 'acme/reference/people.parquet'");
}

/// Like [`with_door`], with MinIO running. It has the bucket `acme`, and a copy named `public`,
/// which anybody may read.
pub fn with_minio(test: impl FnOnce(&Rig)) {
    let minio = Minio::open();
    with_door(|rig| {
        write_bucket(rig);
        rig.write("../upload.py", include_str!("upload.py"));
        minio.start(rig);
        rig.sh(&format!("{AWS} python3 ~/upload.py && rm -r acme")).ok();
        test(rig);
    });
}

/// The directory in which MinIO is installed. A test that uses it must be marked `#[ignore]`, so
/// that `scripts/test-conda` runs it and `scripts/test` does not.
pub struct Minio(File);

impl Minio {
    /// Call this before entering the rig, whose mounts may hide the directory.
    pub fn open() -> Self {
        let directory = File::open(concat!(env!("CARGO_TARGET_TMPDIR"), "/minio/conda"));
        Self(directory.expect("scripts/install-minio installs MinIO"))
    }

    /// Starts an empty server on port 9000.
    pub fn start(&self, rig: &Rig) {
        rig.mount_from_host(&self.0, "conda");
        rig.sh(
            "MINIO_ROOT_USER=made-up-id MINIO_ROOT_PASSWORD=$TOKEN MINIO_UPDATE=off MINIO_BROWSER=off \
                 ~/conda/bin/minio server --address 127.0.0.1:9000 ~/minio > ~/minio.log 2>&1 &
             eventually 'curl -sf http://127.0.0.1:9000/minio/health/cluster'",
        )
        .ok();
    }
}

/// What every store must do alike.
fn exercise(rig: &Rig, start: &str, root: &str) {
    rig.rules(&format!("{COMMON_RULES}roots.r = {{ {root} }}"));
    let ask = |call| -> Reply { rig.ask_with(start, &[call]).remove(0) };
    let (mut paths, mut cursor) = (Vec::new(), Value::Null);
    while paths.is_empty() || !cursor.is_null() {
        let mut page = ask(("list", json!({"path": "r", "limit": 1, "cursor": cursor}))).unwrap();
        paths.push(page["entries"][0]["path"].take());
        cursor = page["next_cursor"].take();
    }
    assert_eq!(paths, ["r/a b+%41#?é.csv", "r/by", "r/people.csv", "r/people.parquet"]);
    for path in ["people.csv", "people.parquet", "*.parquet", "a b+%41#?é.csv"] {
        let answer = ask(query(&format!("select * from 'r/{path}' where id = 3"))).unwrap();
        assert_eq!(answer["rows"], json!([[3, "Cy", 52]]));
    }
    assert_eq!(ask(("describe", json!({"path": "r/by"}))).unwrap()["rows"], 6);
    assert_eq!(ask(query("select count(*) from 'r/**/*.csv'")).unwrap()["rows"], json!([[12]]));
    for path in ["Private.csv", "private/a.csv", "../top.csv", "../reference-2/a.csv"] {
        assert_has!(refusal(ask(query(&format!("select * from 'r/{path}'")))), "blocked");
    }
    for path in ["%50rivate.csv", "%2e%2e/top.csv", "none.csv"] {
        assert_has!(refusal(ask(query(&format!("select * from 'r/{path}'")))), "nothing is there");
    }
    assert_eq!(rig.dns_queries(), [""; 0]);
}

#[test]
#[ignore = "it needs MinIO, so scripts/test-conda runs it"]
fn s3_is_read_with_keys_from_variables_or_a_profile() {
    with_minio(|rig| {
        exercise(rig, AWS, S3);
        rig.write(
            "../.aws/credentials",
            format!(
                "[work]\r\naws_access_key_id = made-up-id\r\naws_secret_access_key = {KEY}\r\n"
            ),
        );
        rig.rules("roots.r = { path = 's3://acme', profile = 'work' }");
        let checked =
            rig.sh("AWS_ENDPOINT_URL=http://localhost:9000/ sandbox-door --rules door.toml check");
        assert_eq!(checked.ok(), "ok      r: s3://acme");
    });
}

/// Google's XML API, which the client speaks, is S3's for listing and reading.
#[test]
#[ignore = "it needs MinIO, so scripts/test-conda runs it"]
fn the_client_for_gcs_reads_a_public_bucket() {
    with_minio(|rig| {
        exercise(
            rig,
            "",
            "path = 'gs://public/reference/', endpoint = 'http://127.0.0.1:9000', sign_in = 'anonymous'",
        );
    });
}

#[test]
fn azure_is_read_with_an_account_key() {
    with_door(|rig| {
        write_bucket(rig);
        rig.write("../upload.mjs", include_str!("upload.mjs"));
        let key = "AZURE_STORAGE_ACCOUNT_KEY=$(printf $TOKEN | base64)";
        rig.sh(&format!(
            "export {key}
             AZURITE_ACCOUNTS=acme:$AZURE_STORAGE_ACCOUNT_KEY node ~/stores/node_modules/.bin/azurite-blob \
                 --blobHost 127.0.0.1 --inMemoryPersistence --disableTelemetry --skipApiVersionCheck > ~/azurite.log 2>&1 &
             eventually 'grep -qs listens ~/azurite.log'
             node ~/upload.mjs"
        )).ok();
        exercise(
            rig,
            key,
            "path = 'az://files/reference', account = 'acme', endpoint = 'http://127.0.0.1:10000/acme'",
        );
    });
}

#[test]
#[ignore = "it needs MinIO, so scripts/test-conda runs it"]
fn with_no_sign_in_nothing_is_asked_and_no_failure_shows_a_key_or_an_address() {
    with_minio(|rig| {
        let others = "roots.g = 'gs://acme'\nroots.a = { path = 'az://files', account = 'acme' }";
        rig.rules(&format!("roots.r = {{ {S3} }}\n{others}"));
        // Its trace shows that no socket is made, for a metadata service or any other.
        let output =
            rig.sh("strace -f -o ~/trace -e trace=socket sandbox-door --rules door.toml check");
        assert_eq!(
            (output.status, output.stdout.matches("the door has no sign-in").count()),
            (1, 3)
        );
        assert!(!rig.read("../trace").contains("AF_INET"));

        let calls = [query("select * from 'r/people.csv'"), ("list", json!({"path": "r"}))];
        let wrong = rig.ask_with(&format!("{AWS}-wrong"), &calls);
        rig.rules(
            "roots.r = { path = 'az://files', account = 'acme', endpoint = 'http://127.0.0.1:9' }",
        );
        let closed = rig.ask_with("AZURE_STORAGE_SAS_TOKEN=sig=$TOKEN", &calls);
        for (reply, words) in wrong.into_iter().chain(closed).zip([
            "403",
            "403 SignatureDoesNotMatch",
            "refused",
            "refused",
        ]) {
            let text = refusal(reply);
            assert_has!(text, words);
            assert!(
                [KEY, "made-up-id", "127.0.0.1", "acme"]
                    .iter()
                    .all(|detail| !text.contains(detail)),
                "{text}"
            );
        }
    });
}
