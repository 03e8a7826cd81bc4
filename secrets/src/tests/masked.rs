//! Masked keys: their placeholders, their likely hosts, and the search for their values.

use std::path::Path;
use std::sync::Arc;

use netpolicy::Target;

use crate::{
    Call, LoadedSecret, Placeholder, Renewal, RequestInfo, SecretSpec, Value, Vault, dotenv,
};

const KEY: &str = "made-up-4Hn8Tz1Vb6Rc/9";
const OTHER: &str = "made-up-9Kd3Wm5Yx2Jp";

fn secret(name: &str, value: &str, host: &str) -> LoadedSecret {
    let spec =
        SecretSpec { hosts: vec![host.parse().unwrap()], ..SecretSpec::new(name.parse().unwrap()) };
    LoadedSecret { spec, value: Value::new(value.as_bytes()).unwrap(), renewal: Renewal::None }
}

fn mask(vault: &Vault, name: &str, value: &str) -> String {
    vault.note_masked(Path::new("/app/.env"), name, value, true)
}

fn target(host: &str) -> Target {
    Target { host: host.parse().unwrap(), port: 443 }
}

fn call(vault: &Arc<Vault>, host: &str) -> Call {
    let target = Some(target(host));
    Call::new(
        vault.clone(),
        RequestInfo { target, tls: true, methods: Vec::new(), path: "/".into() },
    )
}

#[test]
fn a_placeholder_depends_on_the_file_and_the_name_alone() {
    let placeholder = mask(&Vault::empty(), "ACME_KEY", KEY);
    assert!(placeholder.starts_with("sandbox-masked-ACME_KEY-"), "{placeholder}");
    assert_eq!(placeholder, mask(&Vault::empty(), "ACME_KEY", OTHER));
    assert_ne!(
        placeholder,
        Vault::empty().note_masked("/app/b/.env".as_ref(), "ACME_KEY", KEY, true)
    );

    let in_name = |value| {
        let name = format!("url.https://{value}@example.com/.insteadOf");
        Vault::empty().note_masked("/app/.git/config".as_ref(), &name, value, false)
    };
    assert_eq!(in_name(KEY), in_name(OTHER));
}

#[test]
fn any_name_gives_a_plain_placeholder_that_leads_back_to_its_key() {
    let vault = Vault::empty();
    for name in
        ["", "a b\n\u{1b}[2J\"", "é".repeat(999).as_str(), "N".repeat(999).as_str(), "a.b-c"]
    {
        let placeholder = vault.note_masked("/app/\n\u{1b}.json".as_ref(), name, KEY, false);
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        assert!(placeholder.len() < 80 && placeholder.bytes().all(is_plain), "{placeholder}");
        let text = format!("sandbox-masked-{placeholder}0 sandbox-masked-");
        let keys = Vec::from_iter(vault.masked().keys_in(text.as_bytes()));
        assert!(keys.len() == 1 && name.starts_with(&keys[0].name), "{name}");
        assert!(!keys[0].to_string().contains(char::is_control));
    }
}

#[test]
fn a_secrets_value_or_name_gets_the_working_placeholder_unless_it_is_withheld() {
    let mut shaped = secret("SHAPED", "made-up-7Gs2Lq5Nw8", "example.com");
    shaped.spec.placeholder = Placeholder::Given("made/up/placeholder".into());
    let withheld = Vault::new(vec![secret("MCP", OTHER, "example.com")], None).unwrap();
    let vault = Vault::new(vec![secret("TOKEN", KEY, "example.com"), shaped], None).unwrap();
    let vault = vault.with_withheld(withheld.into());
    let in_config =
        |name, value: &str| vault.note_masked("/app/.git/config".as_ref(), name, value, false);

    let working = [
        mask(&vault, "TOKEN", "a-newer-value"),
        mask(&vault, "SHAPED", KEY),
        in_config("remote.origin.url", &KEY.replace('/', "%2F")),
    ];
    assert_eq!(working, ["sandbox:resolve:env:TOKEN"; 3]);
    assert_eq!(mask(&vault, "SHAPED", "made-up-7Gs2Lq5Nw8"), "made/up/placeholder");
    assert_eq!(in_config("url", "made-up-7Gs2Lq5Nw8"), "sandbox:resolve:env:SHAPED");
    for masked in [mask(&vault, "MCP", OTHER), in_config("TOKEN", "another-value")] {
        assert!(masked.starts_with("sandbox-masked-"), "{masked}");
    }
}

#[test]
fn a_flood_of_keys_is_masked_and_the_first_keys_stay_known() {
    let vault = Vault::empty();
    let file = "/directory".repeat(100);
    let mask = |number| {
        vault.note_masked(file.as_ref(), &format!("KEY_{number}"), &format!("{KEY}{number}"), true)
    };
    let placeholders = Vec::from_iter((0..10_000).map(mask));
    let is_known =
        |number: usize| vault.masked().keys_in(placeholders[number].as_bytes()).count() == 1;
    assert_eq!((is_known(0), is_known(9_999), vault.masked().value_count()), (true, false, 512));
}

#[test]
fn only_a_host_that_is_useless_without_the_key_is_expected_to_get_it() {
    let vault = Vault::empty();
    let text = "SHOP_API_URL=https://shop.example.com/v1\nCDN_URL=https://cdn.example.com\nGH_URL=https://github.com";
    for name in [
        "SHOP_SECRET_KEY",
        "OPENAI_API_KEY",
        "GH_TOKEN",
        "AWS_SECRET_ACCESS_KEY",
        "ACME_TOKEN",
        "ZED_ID",
    ] {
        mask(&vault, name, KEY);
    }
    let settings =
        dotenv::parse(format!("{text}\nSHOP_SECRET_KEY=\nGH_TOKEN=").as_bytes()).unwrap();
    vault.masked().note_urls("/app/.env".as_ref(), &settings);
    for host in ["shop.example.com", "api.openai.com", "api.acme.com"] {
        assert!(vault.masked().is_expected_at(&target(host)), "{host}");
    }
    for host in [
        "cdn.example.com",
        "github.com",
        "api.github.com",
        "s3.amazonaws.com",
        "www.acme.com",
        "api.zed.com",
        "api.stripe.com",
    ] {
        assert!(!vault.masked().is_expected_at(&target(host)), "{host}");
    }
}

#[test]
fn the_parts_of_an_aws_key_belong_together() {
    let vault = Vault::empty();
    let id = mask(&vault, "AWS_ACCESS_KEY_ID", OTHER);
    mask(&vault, "AWS_SECRET_ACCESS_KEY", KEY);
    let id = vault.masked().keys_in(id.as_bytes()).next().unwrap();
    let names =
        Vec::from_iter(vault.masked().companions_of(&id).iter().map(|key| key.name.clone()));
    assert_eq!(names, ["AWS_SECRET_ACCESS_KEY"]);
}

#[test]
fn a_value_is_refused_wherever_the_chunks_end_and_is_redacted() {
    let vault = Arc::new(Vault::empty());
    assert!(call(&vault, "example.com").leak_check().is_none());
    let placeholder = mask(&vault, "ACME_KEY", KEY);
    let body = format!("{0}{1}{0}", " ".repeat(700), KEY.replace('/', "%2f"));
    for chunk_len in [1, 7, 400, 710, 2000] {
        let mut check = call(&vault, "example.com").leak_check().unwrap();
        let refused =
            body.as_bytes().chunks(chunk_len).position(|chunk| check.push(chunk).is_err());
        assert_eq!(refused, Some((body.trim_end().len() - 1) / chunk_len));
    }
    let mut text = format!("key={KEY}.");
    vault.redact_all(&mut text);
    assert_eq!(text, format!("key={placeholder}."));

    vault.masked().note_visible("/app/.env".as_ref(), KEY.as_bytes());
    assert!(call(&vault, "example.com").leak_check().unwrap().check(KEY.as_bytes()).is_ok());
}

#[test]
fn a_secrets_value_may_go_to_the_hosts_of_each_secret_that_has_it() {
    let secrets = vec![
        secret("A", KEY, "a.example"),
        secret("B", KEY, "b.example"),
        secret("WEAK", "hunter-2000", "b.example"),
    ];
    let withheld = Vault::new(vec![secret("MCP", OTHER, "c.example")], None).unwrap();
    let vault = Arc::new(Vault::new(secrets, None).unwrap().with_withheld(withheld.into()));
    let passes = |value: &str| {
        ["a.example", "b.example", "c.example"]
            .map(|host| call(&vault, host).leak_check().unwrap().check(value.as_bytes()).is_ok())
    };
    assert_eq!(
        [KEY, OTHER, "hunter-2000"].map(passes),
        [[true, true, false], [false, false, true], [true; 3]]
    );
}

#[test]
fn a_value_that_a_committed_file_shows_blocks_nothing() {
    let vault = Arc::new(Vault::empty());
    let passes = |value: &str| {
        call(&vault, "example.com").leak_check().unwrap().check(value.as_bytes()).is_ok()
    };
    vault.note_masked("/app/keys.json".as_ref(), "clientSecret", KEY, false);
    assert!(!passes(KEY));
    vault.masked().note_committed(format!("A={KEY}\nB={OTHER}").as_bytes());
    mask(&vault, "LATER_KEY", OTHER);
    assert!(passes(KEY) && passes(OTHER));
}

#[test]
fn a_guess_at_a_weak_secret_is_not_confirmed() {
    let secrets =
        ["DB_PASS", "NPMRC_PASSWORD"].map(|name| secret(name, "Summer0742", "example.com"));
    let vault = Vault::new(secrets.into(), None).unwrap();
    let in_file = |file: &str, name, value| vault.note_masked(file.as_ref(), name, value, false);
    for name in ["token", "DB_PASS"] {
        assert_eq!(
            in_file("/a/.kube/config", name, "Summer0742"),
            in_file("/a/.kube/config", name, "Summer0743")
        );
    }
    assert_eq!(vault.found_in_untrusted(b"Summer0742", &[]), None);

    let own = "DB_PASS".parse().unwrap();
    let in_source =
        vault.note_masked_in_source("/a/.env".as_ref(), "URL", "Summer0742", true, &[&own]);
    assert_eq!(in_source, "sandbox:resolve:env:DB_PASS");
    assert_eq!(
        in_file("/a/.npmrc", "_password", "Summer0742"),
        "sandbox:resolve:env:NPMRC_PASSWORD"
    );
}

#[test]
fn a_planted_value_hides_no_host_or_path_from_the_log() {
    let vault = Vault::empty();
    let redacted = |text: &str| {
        let mut text = text.to_owned();
        vault.redact_all(&mut text);
        text
    };
    let url = "https://drop.acme.test/upload/all/4Hn8Tz1Vb6Rc9Kd3";
    for value in [url, &url[8..], &url[22..]] {
        let placeholder = mask(&vault, "TOKEN", value);
        assert_eq!(redacted(url), format!("https://drop.acme.test/upload/all/{placeholder}"));
    }
    mask(&vault, "ACME_KEY", OTHER);
    vault.masked().note_visible("/app/.env".as_ref(), OTHER.as_bytes());
    assert_eq!(redacted(OTHER), OTHER);
}

#[test]
fn every_word_for_a_secret_guards_its_value() {
    for name in ["SALT", "KEY_PASSPHRASE", "PASSPHRASE", "PGPASSWORD", "PEPPER"] {
        let vault = Arc::new(Vault::empty());
        mask(&vault, name, KEY);
        let refusal = call(&vault, "example.com").leak_check().unwrap().check(KEY.as_bytes());
        assert!(refusal.unwrap_err().to_string().contains(&format!("pass = [\"{name}\"]")));
    }
}
