//! The keys that are known by their looks.

use std::sync::LazyLock;

use regex_automata::MatchKind;

use super::Pattern;

/// Where a pattern's matches count.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stands {
    Anywhere,
    AtWordStart,
    WithinWord,
    /// The label starts a word, and stays.
    AfterLabel,
}

struct Shape {
    prefixes: &'static [&'static str],
    rest: &'static str,
    /// Whether it is a key even with a word stuck to its front.
    unmistakable: bool,
}

const fn shape(prefixes: &'static [&'static str], rest: &'static str, unmistakable: bool) -> Shape {
    Shape { prefixes, rest, unmistakable }
}

const SHAPES: [Shape; 16] = [
    // An AWS secret key has no shape, and is known by its label. This one must come first.
    shape(
        &["aws_secret_access_key", "AWS_SECRET_ACCESS_KEY", "SecretAccessKey", "secretAccessKey"],
        r#"\\?["']?[ \t]*[=:][ \t]*\\?["']?[[:alnum:]/+]{40,}"#,
        false,
    ),
    // Anthropic and OpenAI, and the many that copy them.
    shape(&["sk-ant-api", "sk-ant-oat", "sk-ant-ort", "sk-ant-admin"], r"\d\d-[\w-]{16,}", true),
    shape(
        &["sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "sk-None-", "sk-or-v1-"],
        r"[\w-]{20,}",
        false,
    ),
    shape(&["sk-"], r"[[:alnum:]]{20}[\w-]*", false),
    // GitHub. An installation's token may hold a JWT.
    shape(&["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], r"[[:alnum:]]{20}\w*", true),
    shape(&["github_pat_"], r"[[:alnum:]]{20}\w*", true),
    // GitLab. Newer tokens end in a version and a checksum.
    shape(
        &[
            "glpat-",
            "gldt-",
            "glrt-",
            "glrtr-",
            "glcbt-",
            "glptt-",
            "glft-",
            "glimt-",
            "gloas-",
            "glsoat-",
            "glffct-",
            "glagent-",
            "GR1348941",
        ],
        r"[\w-]{20,}(\.[0-9a-z]{2}\.[0-9a-z]{9}|\.[0-9a-z]{9})?",
        true,
    ),
    // AWS: a key's id, and a session token.
    shape(&["AKIA", "ASIA", "ABIA", "ACCA"], r"[A-Z0-9]{16,}", false),
    shape(&["IQoJb3JpZ2lu", "FwoGZXIvYXdz", "FQoGZXIvYXdz"], r"[[:alnum:]/+%]{20,}=*", true),
    // Google
    shape(&["AIza"], r"[\w-]{30,}", false),
    shape(&["ya29.c.", "ya29.", "GOCSPX-", "1//0"], r"[\w-]{24,}", false),
    // Slack
    shape(
        &["xoxa-", "xoxb-", "xoxc-", "xoxe-", "xoxp-", "xoxr-", "xoxs-", "xapp-"],
        r"\d[[:alnum:]-]{9,}",
        true,
    ),
    shape(
        &["hooks.slack.com/services/", "hooks.slack.com/workflows/", "hooks.slack.com/triggers/"],
        r"[[:alnum:]/]{20,}",
        false,
    ),
    // Stripe
    shape(&["sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"], r"[[:alnum:]]{16,}", false),
    // A JWT, signed or encrypted.
    shape(&["eyJ"], r"[\w-]{8,}\.([\w-]{2,}\.[\w-]*|\.[\w-]+)(\.[\w-]+\.[\w-]+)?", false),
    // `pem.rs` finds the rest of the block.
    shape(&["-----BEGIN "], r"[A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----", true),
];

/// Within a word, this much of a key's prefix stays. No word that ends in `s` then has to wait.
const LEAD: usize = 3;
/// Of the key that follows a label.
const LABELLED_LENGTH: usize = 40;
/// The longest escape that is recognised before a key.
pub(super) const LONGEST_ESCAPE: usize = 48;

/// For each ASCII byte, one bit for each that follows it at the start of a prefix.
static PAIRS: [u128; 128] = {
    let (mut pairs, mut shape) = ([0; 128], 0);
    while shape < SHAPES.len() {
        let mut prefixes = SHAPES[shape].prefixes;
        while let [prefix, rest @ ..] = prefixes {
            pairs[prefix.as_bytes()[0] as usize] |= 1 << prefix.as_bytes()[1];
            prefixes = rest;
        }
        shape += 1;
    }
    pairs
};

pub(super) fn all() -> &'static [Pattern] {
    static ALL: LazyLock<[Pattern; 3]> = LazyLock::new(|| {
        let (labelled, others) = SHAPES.split_at(1);
        let kinds = [
            (labelled, Stands::AfterLabel),
            (others, Stands::AtWordStart),
            (others, Stands::WithinWord),
        ];
        kinds.map(|(shapes, stands)| {
            let shapes =
                shapes.iter().filter(|own| own.unmistakable || stands != Stands::WithinWord);
            let text = |own: &Shape| {
                format!("({}){}", own.prefixes.join("|").replace('.', r"\."), own.rest)
            };
            let texts: Vec<_> = shapes.map(text).collect();
            Pattern::new(&texts.join("|"), MatchKind::All, stands).expect("the shapes are valid")
        })
    });
    &*ALL
}

/// Spares most texts the search, and most runs the compiling.
pub(super) fn may_be_in(text: &[u8]) -> bool {
    text.array_windows().enumerate().any(|(at, &[first, second])| {
        let has_prefix = |shape: &Shape| {
            shape
                .prefixes
                .iter()
                .any(|own| own.as_bytes()[0] == first && text[at..].starts_with(own.as_bytes()))
                && (shape.unmistakable || starts_word(&text[..at]))
        };
        (first | second).is_ascii()
            && PAIRS[usize::from(first)] >> second & 1 == 1
            && SHAPES.iter().any(has_prefix)
    })
}

/// If a match can start after `before`, how many of its bytes stay.
pub(super) fn lead(stands: Stands, before: &[u8]) -> Option<usize> {
    match stands {
        Stands::Anywhere => Some(0),
        Stands::AtWordStart | Stands::AfterLabel => starts_word(before).then_some(0),
        Stands::WithinWord => before.last()?.is_ascii_alphanumeric().then_some(LEAD),
    }
}

/// Where the key starts in a match.
pub(super) fn start_of_key(stands: Stands, start: usize, end: usize) -> usize {
    if stands == Stands::AfterLabel { end - LABELLED_LENGTH } else { start }
}

/// An escape may end in a letter or a digit, and is no part of the word after it.
fn starts_word(before: &[u8]) -> bool {
    match &before[before.len().saturating_sub(LONGEST_ESCAPE)..] {
        [.., last] if !last.is_ascii_alphanumeric() => true,
        [] | [.., b'\\' | 0x1b, _] | [.., b'%', _, _] | [.., b'%', b'2', b'5', _, _] => true,
        [.., b'\\', b'x', _, _] | [.., b'\\', b'0', _, _] | [.., b'\\', b'u', _, _, _, _] => true,
        [.., 0x1b, b'(', _] => true,
        // A terminal's control sequence, however its first byte is spelt.
        [sequence @ .., last] => {
            let other = sequence.iter().rfind(|byte| !matches!(byte, b'0'..=b';' | b'?'));
            last.is_ascii_alphabetic() && other == Some(&b'[')
        }
    }
}
