//! Tests of [`Kind::AGENT_TEXT`]. A key stands between « and », and § is a random one.

use super::*;

fn check(sample: &str) {
    let text = real(sample, KEY);
    let masked = mask(Kind::AGENT_TEXT, text.as_bytes(), &Recorder::giving("P"));
    assert_eq!(masked.map_or(text, |bytes| String::from_utf8(bytes).unwrap()), expected(sample));
}

#[test]
fn a_literal_key_in_a_script_a_rule_or_a_note_is_replaced() {
    for sample in [
        "curl -X POST «https://hooks.example.com/services/T01AB2CD3/B04EF5GH6/§» -d done",
        "curl https://chat.example.com/bot«7123456789:§»/sendMessage",
        "TOKEN=«§»\r\nexport PUSH_TOKEN=\"«azgdoreprtkgmacqoy»\"",
        "PGPASSWORD=«hunter2» psql -h db",
        "DB_PASSWORD_PROD=«hunter2» SECRET_KEY_BASE=«abcdefghij12» PGPASSWORD=«summer24.rain» tool",
        "tool --password=«correct.horse» --key=«abcdefghij12»",
        "DB_PASSWORD=«hunter2.txt» PASSWORD_PROD=«150000» API_TOKEN=«150000» tool --password=«open.sh»",
        "DB_PASSWORD_MANAGER=«hunter2x» PASSWORD_LOG=«hunter2x» tool --api-key=«sunshine42.env»",
        "PGPASSWORD=«hunter2x» psql «ghp_§abcde»",
        "PASSWORD=$X tool '«ghp_§abcde»'",
        "tool --key=«sunshine» --key=«2,sesame»",
        "     3→DB_PASSWORD=«correct-horse»",
        "api_key = \"«§»\"\nsecret_key = «§»",
        r#"prefix_rule(pattern=["curl", "-H", "Authorization: Bearer «§»"], decision="allow")"#,
        "Bash(curl -u me:«opensesame» https://example.com)",
        "Bash(DATABASE_URL=postgres://app:«s3cret»@db/x npm test:*)",
        "tool --api-key «§» --token=«abcdefg»",
        "The staging password is «Summer2024»",
        "Use «ghp_§abcde» for this.",
        "a = \"\"\"«-----BEGIN PRIVATE KEY-----\n§§\n§§\nAb==\n-----END PRIVATE KEY-----»\"\"\"",
        "1→«-----BEGIN RSA PRIVATE KEY-----\n2→§§\n3→§§»\n(the output ends here)",
    ] {
        check(sample);
    }
}

#[test]
fn code_that_only_speaks_of_keys_stays_as_it_is() {
    for sample in [
        "token = args.token or os.environ[\"TOKEN\"]\nsecret = sha256Hex(data)\nkey = Base64",
        "TOKEN=$(cat file); API_KEY=\"${API_KEY:-}\"; export PASSWORD=$1",
        "grep -qE 'AKIA[0-9A-Z]{16}|password=.*|-----BEGIN PRIVATE KEY-----' && exit 2",
        "SORT_KEY=name; CACHE_KEY=\"deps\"; tool --token=TOKEN",
        "SECRET_FILES=\".env\"; TOKEN_COLOR=green; SECRETS=secrets.yaml; sort --key=2,2n",
        "TOKEN_THRESHOLD=150000\nTOKEN_WARN_AT=160000\nSECRET_SCANNER=gitleaks",
        "SECRETS_BASELINE=.secrets.baseline\nTOKEN_LOG=usage.log\nTOKEN_SCRIPT=count.py",
        "PASSWORD_MANAGER=bitwarden\nsort --key=2.1n f\nsort --key=2nr f\ntool --key=name",
        "scan --secrets=secrets.yaml --credentials=creds.json --key=server.pem",
        "Set API_KEY=your-key-here, or pass --env KEY=value.",
        "Bash(gh auth token:*)\nRead(./secrets/**)",
        "git checkout 4b825dc642cb6eb9a060e54bf8d69288fbee4905",
        "//# sourceMappingURL=data:application/json;base64,eyJ2ZXJzaW9uIjozLCJmaWxlIjoiaW5kZXguanMiLCJzb3VyY2VSb290IjoiIn0",
        "\0TOKEN=hunter2",
    ] {
        check(sample);
    }
}
