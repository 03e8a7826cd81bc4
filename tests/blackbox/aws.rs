//! A request that was signed with placeholders reaches AWS signed with the keys.

use crate::assert_has;
use crate::rig::aws::{KEY_ID, SECRET_KEY, SESSION_TOKEN};
use crate::rig::{Output, Rig, with_rig};

const NAMES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const BOTO: &str = r#"
import boto3, botocore.config, botocore.exceptions, io, urllib.request
config = botocore.config.Config(signature_version="s3v4", retries={"total_max_attempts": 1}, s3={"addressing_style": "path"})
s3 = boto3.client("s3", endpoint_url="https://s3.amazonaws.com", config=config)
def error(call, **arguments) -> str:
    try:
        return f"no error: {call(**arguments)}"
    except botocore.exceptions.ClientError as error:
        return f'{error.response["ResponseMetadata"]["HTTPStatusCode"]} {error.response["Error"]["Message"]}'
"#;

/// `start` is what comes in front of the client's command.
fn client(rig: &Rig, start: &str, code: &str) -> Output {
    rig.write("client.py", code);
    let values = NAMES.iter().zip([KEY_ID, SECRET_KEY, SESSION_TOKEN]);
    let variables: String = values.map(|(name, value)| format!("{name}={value} ")).collect();
    // By default, boto3 1.36 and later send every upload in chunks, which the mock does not decode.
    rig.sh(&format!("{variables} AWS_CA_BUNDLE=/mnt/ca.pem {start} env AWS_REQUEST_CHECKSUM_CALCULATION=when_required AWS_EC2_METADATA_DISABLED=true AWS_DEFAULT_REGION=us-east-1 python3 client.py"))
}

fn sandbox(names: &[&str]) -> String {
    let flags: String =
        names.iter().map(|name| format!("--secret {name}@s3.amazonaws.com ")).collect();
    format!("sandbox run {flags} --")
}

#[test]
fn boto3_works_as_it_does_with_the_real_keys() {
    with_rig(|rig| {
        let code = format!(
            r#"{BOTO}
where = dict(Bucket="bucket", Key="a b/ü+c.txt")
s3.put_object(**where, Body=io.BytesIO(b"streamed" * 300000), ChecksumAlgorithm="CRC32")
s3.put_object(**where, Body=b"hashed" * 300000, Metadata={{"note": "two words"}})
got = s3.get_object(**where, ResponseContentType="a/b; c=d")
print(got["ContentLength"], got["Body"].read()[:6])
print(urllib.request.urlopen(s3.generate_presigned_url("get_object", where)).read()[:6])
functions = boto3.client("lambda", endpoint_url="https://s3.amazonaws.com")
print(functions.invoke(FunctionName="name:alias", Qualifier="1", Payload=b"[1]")["StatusCode"])"#
        );
        let expected = "1800000 b'hashed'\nb'hashed'\n200";
        assert_eq!(client(rig, "", &code).ok(), expected);
        assert_has!(client(rig, "AWS_SECRET_ACCESS_KEY=wrong", &code).stderr, "Mismatch");
        assert_eq!(client(rig, &sandbox(&NAMES), &code).ok(), expected);
        assert!(
            rig.events("network").iter().all(|event| event["secrets"] == serde_json::json!(NAMES))
        );
        assert!(
            rig.https
                .headers("x-amz-content-sha256")
                .contains(&"STREAMING-UNSIGNED-PAYLOAD-TRAILER".into())
        );

        let secret = |name| {
            format!(
                "secrets.{name} = {{ hosts = ['s3.amazonaws.com'], from.env = '{name}', placeholder = true, exclusive = true }}\n"
            )
        };
        rig.policy(&NAMES.map(secret).concat());
        assert_eq!(client(rig, &sandbox(&NAMES), &code).ok(), expected);
        let theirs = format!(
            "{} env AWS_ACCESS_KEY_ID=AKIATHEIRS AWS_SECRET_ACCESS_KEY=theirs",
            sandbox(&NAMES)
        );
        assert_has!(client(rig, &theirs, &code).stderr, "is exclusive");
    });
}

#[test]
fn the_secret_key_is_never_sent_and_no_signature_comes_back() {
    with_rig(|rig| {
        let code = format!(
            r#"{BOTO}
import os
print(error(s3.put_object, Bucket="bucket", Key="denied", Metadata={{"key": os.environ["AWS_SECRET_ACCESS_KEY"]}}))"#
        );
        let output = client(rig, &sandbox(&NAMES), &code).ok();
        let sent = &rig.https.headers("authorization")[0];
        assert_has!(output, "403 AWS4-HMAC-SHA256 Credential=****");
        assert!(
            [&sent[sent.len() - 64..], KEY_ID, SESSION_TOKEN]
                .iter()
                .all(|text| !output.contains(text)),
            "{output}"
        );
        assert_eq!(
            rig.https.headers("x-amz-meta-key"),
            ["sandbox:resolve:env:AWS_SECRET_ACCESS_KEY"]
        );

        client(rig, &(sandbox(&NAMES[..1]) + " env AWS_SECRET_ACCESS_KEY=undeclared"), &code).ok();
        assert_has!(rig.reasons()[0], "declare the secret access key for this host too");
        client(rig, &sandbox(&NAMES), &code.replace("s3v4", "s3"));
        assert_has!(rig.reasons()[0], "it has a version 2 signature");
    });
}

/// The example in the S3 manual's "Signature calculations for trailing headers".
#[test]
fn a_streamed_upload_gets_the_signatures_that_aws_has_published() {
    with_rig(|rig| {
        let code = r#"
import hashlib, hmac, http.client, os
def upload(time: str, cut: int = 0, query: str = "", **more: str) -> int:
    scope, key = f"{time[:8]}/us-east-1/s3/aws4_request", b"AWS4" + os.environb[b"AWS_SECRET_ACCESS_KEY"]
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    sha = lambda text: hashlib.sha256(text.encode()).hexdigest()
    sign = lambda kind, *lines: hmac.digest(key, "\n".join(["AWS4-HMAC-SHA256" + kind, time, scope, *lines]).encode(), "sha256").hex()
    mode, path = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER", "/examplebucket/chunkObject.txt"
    headers = {"content-encoding": "aws-chunked", "host": "s3.amazonaws.com", "x-amz-content-sha256": mode, "x-amz-date": time,
        "x-amz-decoded-content-length": "66560", "x-amz-storage-class": "REDUCED_REDUNDANCY", "x-amz-trailer": "x-amz-checksum-crc32c"}
    names = ";".join(headers)
    last = sign("", sha("\n".join(["PUT", path, query, *map(":".join, headers.items()), "", names, mode])))
    headers["authorization"] = f"AWS4-HMAC-SHA256 Credential={os.environ['AWS_ACCESS_KEY_ID']}/{scope},SignedHeaders={names},Signature={last}"
    body, checksum = "", "x-amz-checksum-crc32c:sOO8/Q=="
    for data in ["a" * 65536, "a" * 1024, ""]:
        last = sign("-PAYLOAD", last, sha(""), sha(data))
        body += f"{len(data):x};chunk-signature={last}\r\n" + (data and data + "\r\n")
    last = sign("-TRAILER", last, sha(checksum + "\n"))
    body += f"{checksum}\r\nx-amz-trailer-signature:{last}\r\n\r\n"
    peer = http.client.HTTPSConnection("s3.amazonaws.com")
    peer.request("PUT", path + (query and f"?{query}&X-Amz-Signature=0"), body[cut:], headers | more)
    return peer.getresponse().status
print(upload("20130524T000000Z"), upload("20130524T000000Z", 6), upload("29990101T000000Z"))
later = "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=id%2Fscope&X-Amz-Date=29990101T000000Z&X-Amz-SignedHeaders=host"
print(upload("20130524T000000Z", 0, later, connection="authorization"))"#;
        assert_eq!(client(rig, &sandbox(&NAMES[..2]), code).ok(), "200 403 403\n403");
        let seed = "Signature=106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e";
        assert_has!(rig.https.headers("authorization")[0], seed);
        let lines = [
            "10000;chunk-signature=b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
            &"a".repeat(65536),
            "400;chunk-signature=1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
            &"a".repeat(1024),
            "0;chunk-signature=2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
            "x-amz-checksum-crc32c:sOO8/Q==",
            "x-amz-trailer-signature:d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n\r\n",
        ];
        assert!(rig.https.received() == [lines.join("\r\n")]);
        assert_has!(rig.reasons()[0], "not in signed chunks");
        assert_has!(rig.reasons()[1], "more than 15 minutes ahead");
        assert_has!(rig.reasons()[2], "not the one that was checked");
    });
}
