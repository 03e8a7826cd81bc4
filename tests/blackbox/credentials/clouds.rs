//! The presets `aws` and `gcloud`, and the source `github_app`.

use crate::assert_has;
use crate::door::stores::Minio;
use crate::rig::{KEY, Rig, with_rig};

const ROLE: &str = "arn:minio:iam:::role/made-up";
const AWS_CONFIG: &str = "[default]\nregion = us-east-1\n[profile work]\nregion = us-east-1\ncredential_process = /mnt/home/short-lived\n";
const AWS_POLICY: &str = "extends = ['aws']\n[aws]\nendpoint = 'http://localhost:9000'\n";

/// MinIO has the buckets `ours` and `theirs`. The profile `default` has lasting keys.
fn with_aws(test: impl FnOnce(&Rig)) {
    let minio = Minio::open();
    with_rig(|rig| {
        minio.start(rig);
        rig.write("../.aws/config", AWS_CONFIG);
        rig.write(
            "../.aws/credentials",
            format!("[default]\naws_access_key_id = made-up-id\naws_secret_access_key = {KEY}\n"),
        );
        rig.sh("for name in ours theirs; do aws --endpoint-url http://localhost:9000 s3 mb s3://$name; done").ok();
        test(rig);
    });
}

/// Debian's CLI is from before `AWS_ENDPOINT_URL`.
const AWS: &str = r#"aws() { command aws --endpoint-url "$AWS_ENDPOINT_URL" "$@"; }; "#;

#[test]
#[ignore = "it needs MinIO, so scripts/test-conda runs it"]
fn the_aws_cli_works_in_the_named_bucket_with_a_profiles_credentials_which_are_renewed() {
    with_aws(|rig| {
        // Each credential is a real one of MinIO's, and is said to expire soon.
        let script = format!(
            r#"#!/bin/sh
aws --profile default --endpoint-url http://localhost:9000 sts assume-role --role-arn {ROLE} --role-session-name test --query Credentials |
python3 -c 'import json, sys, time
found = json.load(sys.stdin)
print(found["SecretAccessKey"], found["SessionToken"], sep="\n", file=open("/mnt/home/server/issued", "a"))
print(json.dumps(found | {{"Version": 1, "Expiration": time.strftime("%FT%TZ", time.gmtime(time.time() + 20))}}))'"#
        );
        rig.write("../short-lived", script);
        rig.write("../server/issued", "");
        rig.sh("chmod +x ~/short-lived").ok();
        rig.policy(&format!("{AWS_POLICY}profile = 'work'\nbuckets = ['ours']"));
        let work = "env >env.txt; head -c 9000000 /dev/urandom >/tmp/big; aws s3 cp --quiet /tmp/big s3://ours/a/big || exit
            ! aws s3 ls s3://theirs || exit
            eventually 'aws s3 cp s3://ours/a/big - | cmp - /tmp/big || exit; [ -e ~/turn/renewed ]'";
        let meanwhile = "first=$(wc -l <~/server/issued); rm ~/turn/host; eventually '[ $(wc -l <~/server/issued) -gt $first ]'; touch ~/turn/renewed ~/turn/host";
        let output = rig.run_with_host("", meanwhile, &format!("{AWS}hosts_turn; {work}"));
        output.ok();
        assert_has!(rig.calls().join("\n"), "Blocked http localhost:9000 GET /theirs");
        rig.assert_no_token_in(&[&output.stdout, &output.stderr]);
    });
}

#[test]
#[ignore = "it needs MinIO, so scripts/test-conda runs it"]
fn the_credentials_that_sts_issues_stay_outside_and_work() {
    with_aws(|rig| {
        rig.policy(&format!("{AWS_POLICY}services = ['sts']\nbuckets = ['ours']"));
        let assume = format!(
            "aws sts assume-role --role-arn {ROLE} --role-session-name test --output text --query 'Credentials.[AccessKeyId,SecretAccessKey,SessionToken]'"
        );
        let with = r#"read -r AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN <issued; export AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN; aws s3 ls s3://ours"#;
        let output =
            rig.run("", &format!("{AWS}{assume} >issued && {with} && ! aws s3 ls s3://theirs"));
        output.ok();
        assert_has!(output.stderr, "kept the tokens of localhost:9000 outside");
        let outside = rig.sh(&format!("AWS_ENDPOINT_URL=http://localhost:9000; {AWS}{with}"));
        assert!(outside.status != 0 && outside.stdout.is_empty(), "{outside:?}");
    });
}

#[test]
fn the_clouds_presets_allow_only_what_is_named() {
    with_rig(|rig| {
        rig.policy("extends = ['aws', 'gcloud']\naws = { region = 'eu-west-1', buckets = ['ours'], services = ['logs'] }\ngcloud = { buckets = ['ours'], services = ['run'] }");
        for (call, is_allowed) in [
            ("https://ours.s3.eu-west-1.amazonaws.com/a", true),
            ("https://logs.eu-west-1.amazonaws.com/", true),
            ("https://run.googleapis.com/", true),
            ("GET https://storage.googleapis.com/storage/v1/b/ours/o/a", true),
            ("https://theirs.s3.eu-west-1.amazonaws.com/a", false),
            ("PUT https://s3.eu-west-1.amazonaws.com/theirs/a", false),
            ("https://a.execute-api.eu-west-1.amazonaws.com/", false),
            ("POST https://storage.googleapis.com/upload/storage/v1/b/theirs/o", false),
            (
                "POST https://storage.googleapis.com/storage/v1/b/ours/o/a/rewriteTo/b/theirs/o/a",
                false,
            ),
            ("https://theirs.storage.googleapis.com/a", false),
        ] {
            assert_eq!(
                rig.sh(&format!("sandbox policy test '{call}'")).status == 0,
                is_allowed,
                "{call}"
            );
        }

        let shown = rig.sh("AWS_ENDPOINT_URL_S3=https://s3.example.com sandbox policy show").ok();
        assert_has!(shown, "s3.example.com:443/ours/**");
        assert_has!(shown, "logs.eu-west-1.amazonaws.com");
        assert!(!shown.contains("ours.s3."), "{shown}");
    });
}

#[test]
fn a_cloud_tool_that_fails_or_that_a_sandbox_could_steer_gives_no_credential() {
    with_rig(|rig| {
        rig.policy("extends = ['aws']\naws.buckets = ['ours']");
        let output = rig.run("", "echo ${AWS_ACCESS_KEY_ID:-none}");
        assert_eq!(output.ok(), "none");
        assert_has!(output.stderr, "if your login has expired, run: aws sso login");
        rig.write("helper", "#!/bin/sh\ntouch ~/was-run\n");
        rig.write(
            "../.aws/config",
            "[default]\ncredential_process = sh /mnt/home/project/helper\n",
        );
        assert_has!(rig.run("", "true").stderr, "a sandbox can write /mnt/home/project");
        assert_eq!(rig.sh("test -e ~/was-run").status, 1);
    });
}

#[test]
fn gclouds_token_is_renewed_and_reaches_libraries_through_the_metadata_server() {
    with_rig(|rig| {
        let gcloud = r#"#!/bin/sh
echo "$*" >~/arguments; token=ya29.made-up-$(date +%s%N); echo $token >>~/server/issued
echo "{\"credential\": {\"access_token\": \"$token\", \"token_expiry\": \"$(date -u +%FT%TZ)\"}}""#;
        rig.write("../tools/gcloud", gcloud);
        rig.write("../server/issued", "");
        rig.policy("extends = ['gcloud']\ngcloud = { configuration = 'work', project = 'shop', services = ['run'] }");
        let script = r#"ask() { curl -sH 'Metadata-Flavor: Google' http://$GCE_METADATA_HOST/computeMetadata/v1/$1; }
            token=$(ask instance/service-accounts/default/token | cut -d'"' -f4); ask project/project-id; env >env.txt
            call() { curl -sH "authorization: Bearer $1" https://run.googleapis.com/reflect; }
            call $token; sleep 1; call $CLOUDSDK_AUTH_ACCESS_TOKEN"#;
        let output = rig.sh_with(
            "chmod +x ~/tools/gcloud; PATH=~/tools:$PATH sandbox run -- sh -c \"$INNER\"",
            script,
        );
        assert!(output.ok().starts_with("shopBearer "), "{output:?}");
        let (sent, issued) = (rig.https.headers("authorization"), rig.read("../server/issued"));
        assert!(
            sent[0] != sent[1]
                && sent.iter().all(|header| issued.contains(&header["Bearer ".len()..])),
            "{sent:?}"
        );
        assert_has!(rig.read("../arguments"), "--configuration=work");
        rig.assert_no_token_in(&[&output.stdout]);
    });
}

#[test]
fn a_github_app_gives_tokens_for_the_named_repositories_and_its_key_stays_outside() {
    with_rig(|rig| {
        rig.issuer(&["api.github.com"]);
        rig.sh("openssl genrsa -traditional -out app.pem; openssl rsa -in app.pem -pubout -out ~/server/app.pub").ok();
        let policy = |repository: &str| {
            let app = format!(
                "id = 1234, key = 'app.pem', repositories = ['acme/{repository}'], permissions.contents = 'read'"
            );
            rig.policy(&format!("network.allow = ['api.github.com']\nsecrets.GH_TOKEN = {{ hosts = ['api.github.com'], from.github_app = {{ {app} }} }}"));
        };
        policy("shop");
        rig.write("../server/lifetime", "4");
        let call = r#"status -H "authorization: Bearer $GH_TOKEN" https://api.github.com/api"#;
        let output = rig.run("", &format!("cat app.pem 2>/dev/null; {call}; sleep 4; {call}"));
        assert_eq!(output.ok(), "200 200");
        assert!(
            rig.served(r#"scope {"permissions": {"contents": "read"}, "repositories": ["shop"]}"#)
                >= 2
        );
        rig.assert_no_token_in(&[&output.stderr]);

        policy("other");
        rig.run("", "true").refused("GitHub answers 404 Not Found");
        rig.write("app.pem", "no key");
        rig.run("", "true").refused("its key is not an RSA key");
    });
}
