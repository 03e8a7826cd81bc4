//! Masks one file: picks the reader, and decides what becomes of a file that cannot be read.

use std::cell::RefCell;

use memchr::memmem;

use super::charset::Charset;
use super::kind::{Format, Kind, Strictness, Syntax};
use super::masker::Masker;
use super::placeholders::{Placeholders, Treatment};
use super::values::{self, Dollar, Search};
use super::{formats, private_key};

/// A JSON file with an evident key has one of these: the end of a field's name, or a PEM label.
/// Or else it has a URL and an `@`.
const EVIDENT_KEY_HINTS: [&str; 8] =
    ["ecret\"", "oken\"", "ey\"", "assword\"", "KEY", "SECRET\"", "TOKEN\"", "PASSWORD\""];

/// Returns the content with its keys replaced, or `None` if it holds none.
pub fn mask(kind: Kind, bytes: &[u8], placeholders: &dyn Placeholders) -> Option<Vec<u8>> {
    let decoded = Charset::decode(bytes);
    let decoded = decoded.as_ref().map(|(charset, text)| (*charset, &**text));
    if decoded.map_or(bytes, |(_, text)| text.as_bytes()).trim_ascii().is_empty() {
        return None;
    }
    match (kind.format, decoded) {
        // A program or a picture.
        (Format::Settings(Syntax::Code), None) => None,
        (Format::Settings(syntax), _) => mask_settings(kind, syntax, bytes, decoded, placeholders),
        (_, Some((charset, text))) if !charset.is_like_ascii() => {
            match mask_whole(kind, text.as_bytes()) {
                Some(rest) => Some(charset.encode(&String::from_utf8_lossy(&rest))),
                // Another tool may have appended a key in ASCII.
                None => private_key::has_private_text(bytes).then(Vec::new),
            }
        }
        _ => mask_whole(kind, bytes),
    }
}

/// Returns the name and the value of each key that [`mask`] would replace for its looks, or `None` if it
/// would change nothing. A file that is masked whole gives an empty list.
pub fn keys_in(kind: Kind, bytes: &[u8]) -> Option<Vec<(String, String)>> {
    struct Collector(RefCell<Vec<(String, String)>>);

    impl Placeholders for Collector {
        fn treatment(&self, _name: &str, _value: &str) -> Treatment {
            Treatment::ByLooks
        }

        fn placeholder(&self, name: &str, value: &str) -> String {
            self.0.borrow_mut().push((name.into(), value.into()));
            String::new()
        }
    }

    let collector = Collector(RefCell::default());
    mask(kind, bytes, &collector).map(|_| collector.0.into_inner())
}

/// Returns what is left of a file that is nothing but a key, or `None` if it is no key.
fn mask_whole(kind: Kind, bytes: &[u8]) -> Option<Vec<u8>> {
    match kind.format {
        Format::Key => (!private_key::is_public(bytes)).then(|| private_key::public_part(bytes)),
        Format::PossibleKey => {
            private_key::is_private(bytes).then(|| private_key::public_part(bytes))
        }
        Format::PossibleToken => {
            (private_key::is_private(bytes) || private_key::is_one_word(bytes)).then(Vec::new)
        }
        Format::Unknown | Format::Settings(_) => shows_keys(bytes, kind.strictness).then(Vec::new),
    }
}

fn mask_settings(
    kind: Kind,
    syntax: Syntax,
    bytes: &[u8],
    decoded: Option<(Charset, &str)>,
    placeholders: &dyn Placeholders,
) -> Option<Vec<u8>> {
    let searched = decoded.map_or(bytes, |(_, text)| text.as_bytes());
    let has = |needle: &str| memmem::find(searched, needle.as_bytes()).is_some();
    let has_hint = || EVIDENT_KEY_HINTS.into_iter().any(has) || has("://") && has("@");
    if !has(kind.required_text) || kind.strictness == Strictness::EvidentKeys && !has_hint() {
        return None;
    }
    if let Some((charset, text)) = decoded {
        let mut masker = Masker::new(text, syntax, kind.strictness, placeholders);
        if formats::read(syntax, &mut masker).is_some() {
            return masker.finish().map(|masked| charset.encode(&masked));
        }
    }
    // Emptying one of these without a reason would break a project that has no key at all.
    let needs_evidence =
        kind.is_often_harmless && kind.required_text.is_empty() || syntax == Syntax::GitConfig;
    (!needs_evidence || shows_keys(searched, kind.strictness)).then(Vec::new)
}

/// Searches a file whose syntax is unknown or broken.
fn shows_keys(bytes: &[u8], strictness: Strictness) -> bool {
    let text = String::from_utf8_lossy(bytes).replace('\0', "\n");
    // Without the syntax, a hash cannot be told from a key, so looking random is not enough.
    let is_evident_only = strictness == Strictness::EvidentKeys;
    let strictness = if is_evident_only { strictness } else { Strictness::Tokens };
    let search = Search { strictness, dollar: Dollar::UpperCase, may_be_cut: true };
    !values::keys_in_text(&text, search).is_empty()
}
