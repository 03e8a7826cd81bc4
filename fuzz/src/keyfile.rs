//! The masking of key files. Input: a path, and the file's content. Each `0xfe` in it stands for a key.

use std::path::Path;

use secrets::keyfile::{Kind, Placeholders, Treatment, is_candidate_name, kind_of, mask};

use crate::input::Input;

const KEY: &str = "q7Zk2Xw9Lp4Vb8Nc3Jd6Rt1Ym5Hs0Gf";
const KEY_MARK: u8 = 0xfe;

struct Usual;

impl Placeholders for Usual {
    fn treatment(&self, _: &str, _: &str) -> Treatment {
        Treatment::ByLooks
    }

    fn placeholder(&self, name: &str, _: &str) -> String {
        let needs_no_escape = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        assert!(!name.is_empty() && name.bytes().all(needs_no_escape), "{name}");
        "sandbox:resolve:env:NAME".into()
    }
}

pub fn check(data: &[u8]) -> Option<()> {
    let mut input = Input(data);
    let path = Path::new(input.text());
    let kind = if path == "git" { Kind::GIT_CONFIG } else { kind_of(path)? };
    assert!(path == "git" || is_candidate_name(path.file_name()?));
    let file = Vec::from_iter(input.0.split(|byte| *byte == KEY_MARK)).join(KEY.as_bytes());
    let masked = mask(kind, &file, &Usual);
    assert_ne!(masked.as_ref(), Some(&file), "a file that does not change is left alone");
    let masked = masked.unwrap_or_else(|| file.clone());

    let is_json = |bytes| serde_json::from_slice::<serde_json::Value>(bytes).is_ok();
    if path.extension().is_some_and(|extension| extension == "json") && is_json(&file) {
        assert!(masked.is_empty() || is_json(&masked), "JSON stays JSON");
    }
    if path == ".env"
        && let Ok(before) = secrets::dotenv::parse(&file)
        && !masked.is_empty()
    {
        let after = secrets::dotenv::parse(&masked).expect("the masked file parses too");
        // A name that looks like a line of base64 is masked too.
        let mut names = before.iter().map(|line| &line.name);
        assert!(after.iter().all(|line| names.any(|name| *name == line.name)));
        let is_key = |value: &str| value.split(' ').any(|word| word == KEY);
        assert!(!after.iter().any(|line| is_key(&line.value)), "a key by itself never stays");
    }
    Some(())
}
