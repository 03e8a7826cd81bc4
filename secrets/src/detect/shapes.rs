//! The built-in patterns: the providers' key formats, and the password in a URL.

use std::sync::LazyLock;

use regex_automata::MatchKind;

use super::pattern::Pattern;
use super::position::{Position, ends_in_redis_scheme, ends_in_url_user, is_word_start};
use crate::providers::{Evidence, Format, PROVIDERS};

/// `:PASSWORD@`. Digits that are followed by `?`, `#` or `,` are a port, and not a password.
const URL_PASSWORD: &str = r#":(\d+|(\d*[^\s\d/\\"'<>?#,]|[?#,])[^\s/\\"'<>]*)@"#;
const REDIS_PASSWORD: &str = r#"://[^\s:/\\"'<>]+@"#;

/// The first two bytes of every prefix, as a bit matrix: the first byte picks the row, and the
/// second the bit.
static PREFIX_PAIRS: LazyLock<[u128; 128]> = LazyLock::new(|| {
    let mut pairs = [0; 128];
    for prefix in formats().flat_map(|format| format.prefixes).map(|prefix| prefix.as_bytes()) {
        pairs[usize::from(prefix[0])] |= 1 << prefix[1];
    }
    pairs
});

fn formats() -> impl Iterator<Item = &'static Format> {
    PROVIDERS.iter().flat_map(|provider| provider.formats)
}

/// Returns the built-in patterns. The first call compiles them.
pub(super) fn patterns() -> &'static [Pattern] {
    static PATTERNS: LazyLock<[Pattern; 5]> = LazyLock::new(|| {
        let labelled = any_format(|evidence| evidence == Evidence::Labelled);
        let unlabelled = any_format(|evidence| evidence != Evidence::Labelled);
        let unmistakable = any_format(|evidence| evidence == Evidence::Unmistakable);
        [
            compile(&labelled, Position::AfterLabel),
            compile(&unlabelled, Position::AtWordStart),
            compile(&unmistakable, Position::WithinWord),
            compile(URL_PASSWORD, Position::InUrl),
            compile(REDIS_PASSWORD, Position::AfterRedisScheme),
        ]
    });
    &*PATTERNS
}

/// Returns a regular expression for all the formats with the wanted evidence.
fn any_format(is_wanted: fn(Evidence) -> bool) -> String {
    let regex = |format: &Format| {
        format!("({}){}", format.prefixes.join("|").replace('.', r"\."), format.rest)
    };
    Vec::from_iter(formats().filter(|format| is_wanted(format.evidence)).map(regex)).join("|")
}

fn compile(regex: &str, position: Position) -> Pattern {
    Pattern::new(regex, MatchKind::All, position).expect("the built-in formats are valid")
}

/// A quick test of whether any built-in pattern can match in `text`. It spares most texts the
/// search, and so most runs the cost of compiling the patterns.
pub(super) fn may_be_in(text: &[u8]) -> bool {
    let pairs = &*PREFIX_PAIRS;
    let has_prefix = text.array_windows().enumerate().any(|(at, &[first, second])| {
        let starts_here = |format: &Format| {
            format.prefixes.iter().any(|prefix| {
                prefix.as_bytes()[0] == first && text[at..].starts_with(prefix.as_bytes())
            }) && (format.evidence == Evidence::Unmistakable || is_word_start(&text[..at]))
        };
        (first | second).is_ascii()
            && pairs[usize::from(first)] >> second & 1 == 1
            && formats().any(starts_here)
    });
    has_prefix
        || text.contains(&b'@')
            && memchr::memchr_iter(b':', text)
                .any(|at| ends_in_url_user(&text[..at]) || ends_in_redis_scheme(&text[..at]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinary_path_is_not_searched() {
        assert!(!may_be_in(b"/usr/lib/task-runner/disk-usage/github/keys.go"));
    }
}
