//! The same requests, directly and through the proxy, give the same bytes.

use crate::assert_has;
use crate::door::stores::{AWS, Minio};
use crate::rig::{KEY, PLACEHOLDER, Rig, SECRET, with_rig};

/// Prints each response's status, sorted headers and the hash of its body as it came.
const FETCH: &str = r#"
for version in --http1.1 --http2; do for host in api.example.com inspected.example.com tunnel.example.com; do
    while read -r flags target; do
        : > /tmp/body
        curl -sS $version $flags -H "authorization: $TOKEN" -H 'accept-encoding: gzip, br, zstd' -D /tmp/head -o /tmp/body "https://$host/served/$target" || exit
        [ $flags = -I ] && : > /tmp/body
        echo "$version $host $flags $target" $(grep -viE '^date:' /tmp/head | tr -d '\r' | tr A-Z a-z | sort) $(sha256sum < /tmp/body)
    done < requests
done; done"#;

/// Returns the lines of the file `requests`.
fn serve_objects(rig: &Rig) -> Vec<String> {
    rig.write("../served/empty", "");
    let make = r#"cd ../served; seq 300 > small; seq 400000 > large
        python3 -c 'import random, sys; random.seed(1); sys.stdout.buffer.write(random.randbytes(1500000))' > noise
        for f in small large noise; do gzip < $f > $f.gzip; brotli -q 1 < $f > $f.br; zstd < $f > $f.zstd; done
        tail -c 1000 large.gzip > later.gzip; head -c 1000 large.gzip > first.gzip; stat -c '%n %s' *"#;
    let mut requests = Vec::new();
    for (file, size) in rig.sh(make).ok().lines().filter_map(|line| line.split_once(' ')) {
        let coding = file
            .split_once('.')
            .map(|(_, coding)| format!("&content-encoding={coding}"))
            .unwrap_or_default();
        let target = format!(
            "{file}?etag=abc&last-modified=then&content-md5=AA&x-amz-checksum-crc32=BB{coding}"
        );
        let sized = format!("{target}&content-length={size}");
        match file {
            "first.gzip" | "later.gzip" => requests.push(format!(
                "-s {sized}&status=206&content-range={}",
                if file == "first.gzip" { "bytes+0-999/9999" } else { "bytes+8999-9998/9999" }
            )),
            "empty" => requests.extend([format!("-s {sized}"), format!("-s {target}&status=304")]),
            _ => requests.extend([
                format!("-s {sized}"),
                format!("-I {sized}"),
                format!("-s {target}&piece=30000"),
            ]),
        }
    }
    for label in ["utf-8", "aws-chunked", "gzip"] {
        requests.push(format!("-s small?content-encoding={label}&set-cookie=a"));
    }
    requests
}

#[test]
fn a_response_arrives_as_the_server_sent_it() {
    with_rig(|rig| {
        let requests = serve_objects(rig);
        rig.write("requests", requests.join("\n") + "\n");
        rig.policy("network = { allow = ['*.example.com'], inspect = ['inspected.example.com'] }");
        let direct = rig.sh(&format!("export CURL_CA_BUNDLE=$SSL_CERT_FILE; {FETCH}")).ok();
        let offered = rig.https.headers("accept-encoding").len();
        let inside = rig.run(SECRET, FETCH);
        assert_eq!((direct.lines().count(), inside.stderr.as_str()), (6 * requests.len(), ""));
        for (direct, inside) in direct.lines().zip(inside.ok().lines()) {
            assert_eq!(direct, inside);
        }
        assert_eq!(rig.https.headers("accept-encoding")[offered], "gzip, br, zstd");
    });
}

#[test]
#[ignore = "it needs MinIO, so scripts/test-conda runs it"]
fn a_real_s3_client_gets_from_minio_what_it_gets_directly() {
    let minio = Minio::open();
    with_rig(|rig| {
        minio.start(rig);
        let client = r#"
import gzip, hashlib, io, random, sys, boto3
s3 = boto3.client("s3", endpoint_url="http://localhost:9000", region_name="us-east-1")
s3.create_bucket(Bucket=(bucket := sys.argv[1]))
random.seed(1)
# The client moves 9 MB in parts, and asks for their length first.
for name, data in [("text", b"hello\n" * 999), ("large", random.randbytes(9 << 20))]:
    for coding, body in [("identity", data), ("gzip", gzip.compress(data, 1, mtime=0))]:
        s3.upload_fileobj(io.BytesIO(body), bucket, name + coding, {"ContentEncoding": coding})
        s3.download_fileobj(bucket, name + coding, parts := io.BytesIO())
        head, whole = s3.head_object(Bucket=bucket, Key=name + coding), s3.get_object(Bucket=bucket, Key=name + coding)
        assert parts.getvalue() == whole["Body"].read() == body
        print(*(answer.get(field) for answer in [head, whole] for field in ["ContentLength", "ContentEncoding", "ETag"]))"#;
        rig.write("s3.py", client);
        let direct = rig.sh(&format!("{AWS} python3 s3.py direct")).ok();
        let secrets = "--secret AWS_ACCESS_KEY_ID@http://localhost:9000 --secret AWS_SECRET_ACCESS_KEY@http://localhost:9000";
        let inside = rig.sh(&format!("{AWS} sandbox run {secrets} -- python3 s3.py inside"));
        assert_eq!((inside.ok(), inside.stderr.as_str()), (direct, ""));
        assert_eq!(inside.stdout.matches(" gzip ").count(), 4);
    });
}

#[test]
fn a_value_late_in_a_compressed_download_never_arrives_and_the_next_try_is_scrubbed() {
    with_rig(|rig| {
        rig.write("../served/empty", "");
        let make = r#"cd ../served; python3 -c 'import random, sys; random.seed(1); sys.stdout.buffer.write(random.randbytes(2500000))' > late
            printf '\n%s\n' $TOKEN >> late; gzip < late > late.gzip; brotli -q 1 < late > late.br; zstd < late > late.zstd"#;
        rig.sh(make).ok();
        for coding in ["gzip", "br", "zstd"] {
            let script = format!(
                r#"get() {{ curl -s "https://api.example.com/served/late.{coding}?content-encoding={coding}&piece=9999"; }}
                get > cut || echo cut; get | tail -n 1"#
            );
            let output = rig.run(SECRET, &script);
            assert_eq!(output.ok(), format!("cut\n{PLACEHOLDER}"));
            assert_has!(output.stderr, "the next try gets it decompressed and scrubbed");
            // Noise is stored as it is, so any of the key would show.
            assert_eq!(rig.sh("[ $(wc -c < cut) -gt 1000000 ] && ! grep -q made-up cut").ok(), "");
        }
    });
}

#[test]
fn a_clean_compressed_event_arrives_as_it_was_sent_before_the_next_is() {
    with_rig(|rig| {
        let _server = rig.tcp_server(&format!("{}:8000", crate::rig::ADDRESS), |mut stream| {
            use std::io::{Read, Write};
            let mut request = [0; 4096];
            assert!(stream.read(&mut request).unwrap() > 0);
            // A stream's header, and a stored block of 9 bytes that is not its last.
            let (coding, start): (_, &[u8]) = match request.starts_with(b"GET /zstd") {
                true => ("zstd", &[0x28, 0xb5, 0x2f, 0xfd, 0, 0, 9 << 3, 0, 0]),
                false => ("deflate", &[0x78, 0x01, 0, 9, 0, !9, 0xff]),
            };
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Encoding: {coding}\r\n\r\n").unwrap();
            stream.write_all(&[start, b"data: 1\n\n"].concat()).unwrap();
            let _ = stream.read(&mut [0]);
        });
        let code = r#"
import urllib.request
for coding in ["deflate", "zstd"]:
    response = urllib.request.urlopen(f"http://api.example.com:8000/{coding}", timeout=20)
    print(response.headers["content-encoding"], response.readline().endswith(b"data: 1\n"), response.readline())"#;
        assert_eq!(
            rig.python("--secret TOKEN@http://api.example.com:8000", code).ok(),
            "deflate True b'\\n'\nzstd True b'\\n'"
        );
    });
}

#[test]
fn a_well_known_password_leaves_downloads_alone_and_the_summary_names_what_changed() {
    with_rig(|rig| {
        let compose = "services:\n  db:\n    image: postgres:16\n    environment:\n      POSTGRES_PASSWORD: postgres\n";
        rig.write("../served/compose.yml", compose);
        let inner = r#"curl -s -u "me:$PASSWORD" https://api.example.com/served/compose.yml
            curl -s -H "authorization: Bearer $PASSWORD;" https://api.example.com/reflect"#;
        let output = rig.sh_with(
            r#"PASSWORD=postgres sandbox run --secret PASSWORD@api.example.com -- sh -c "$INNER""#,
            inner,
        );
        assert!(
            output.ok().starts_with(&format!("{compose}Bearer sandbox:resolve:env:PASSWORD")),
            "{output:?}"
        );
        assert!(
            output
                .stderr
                .ends_with("got them changed:\n           GET api.example.com:443/reflect\n"),
            "{output:?}"
        );
    });
}

#[test]
fn what_scrubbing_has_put_in_a_response_cannot_be_stored_back() {
    with_rig(|rig| {
        rig.write("../served/config", format!(r#"{{"retries": 1, "api_key": "{KEY}"}}"#));
        rig.write("../served/large", format!("{}\napi_key: {KEY}\n", "#".repeat(2 << 20)));
        let script = format!(
            r#"url=https://api.example.com; curl -s $url/served/config | sed s/1/2/ > config
            curl -s "$url/served/large?content-length={}" > large
            for method in PUT PATCH POST; do for path in served/config keep; do status -X $method --json @config $url/$path; done; done
            status -H 'content-encoding: identity' -T config $url/keep; status -T large $url/keep; status --data-urlencode "api_key=$TOKEN" $url/keep"#,
            (2 << 20) + KEY.len() + 11
        );
        assert_eq!(rig.run(SECRET, &script).ok(), ["403"; 9].join(" "));
        assert!(
            rig.reasons()
                .iter()
                .all(|reason| reason.contains("would store the sandbox's stand-in for TOKEN"))
        );
        let later = "url=https://api.example.com; status -X PUT --json @config $url/keep
            status --json @config $url/served/config; status -T large $url/served/large
            status -T - $url/served/large < large";
        assert_eq!(rig.run(SECRET, later).ok(), ["403"; 4].join(" "));
        assert_eq!(rig.https.received().len(), 0);
        let listed = rig.sh("sandbox lens --secret TOKEN --json").ok();
        assert_eq!(listed.matches(r#""refused":["TOKEN"]"#).count(), 4, "{listed}");

        let later = r#"url=https://api.example.com/served/config; status -X PUT -d "dsn=mysql://app:$TOKEN@db" $url
            head -c 40000000 /dev/zero > clean; status -T clean $url; status -T - $url < clean; echo small | status -T - $url"#;
        assert_eq!(rig.run(SECRET, later).ok(), "403 200 200 200");
    });
}

#[test]
fn a_conversation_that_quotes_a_placeholder_passes() {
    with_rig(|rig| {
        rig.write("../served/config", format!(r#"{{"api_key": "{KEY}"}}"#));
        let code = r#"
import json, os, urllib.request
def send(method, path, body=None):
    request = urllib.request.Request("https://api.example.com" + path, body and json.dumps(body).encode(), {"content-type": "application/json"}, method=method)
    return urllib.request.urlopen(request).read().decode()
token, config = os.environ["TOKEN"], send("GET", "/served/config")
send("POST", "/keep", {"messages": [{"content": text} for text in [config, token, f"TOKEN={token}\n"]]})
send("PATCH", "/keep", {"body": f"Inside, the variable is {token}."})"#;
        rig.python(SECRET, code).ok();
        assert_eq!(rig.https.received().concat().matches(PLACEHOLDER).count(), 4);
    });
}

#[test]
fn no_unsearched_byte_of_a_response_that_cannot_be_decompressed_is_passed_on() {
    with_rig(|rig| {
        rig.write("../served/empty", "");
        // An invalid deflate block follows the one with the key, and the error hides that block's content.
        let make = r#"python3 -c '
import os, sys, zlib
stream = zlib.compressobj(wbits=31)
start = stream.compress(os.environ["TOKEN"].encode()) + stream.flush(zlib.Z_SYNC_FLUSH)
sys.stdout.buffer.write(start + b"\xff" * 600)' > ../served/broken"#;
        rig.sh(make).ok();
        let fetch = "curl -s -H \"authorization: $TOKEN\" \
            'https://api.example.com/served/broken?content-encoding=gzip' | wc -c";
        let output = rig.run(SECRET, fetch);
        assert_has!(output.stderr, "the compressed response cannot be read");
        assert_eq!(output.ok(), "0");
    });
}
