//! Masks one file: picks the reader, and decides what becomes of a file that cannot be read.

use memchr::memmem;

use super::charset::Charset;
use super::kind::{Format, Kind, Strictness, Syntax};
use super::masker::Masker;
use super::placeholders::Placeholders;
use super::values::{self, Dollar, Search};
use super::{formats, private_key};

/// A JSON file with an evident key has one of these: the end of a field's name, or a PEM label.
const EVIDENT_KEY_HINTS: [&str; 8] =
    ["ecret\"", "oken\"", "ey\"", "assword\"", "KEY", "SECRET\"", "TOKEN\"", "PASSWORD\""];

/// Returns the content with its keys replaced, or `None` if it holds none.
pub fn mask(kind: Kind, bytes: &[u8], placeholders: &dyn Placeholders) -> Option<Vec<u8>> {
    if bytes.trim_ascii().is_empty() {
        return None;
    }
    match kind.format {
        Format::Settings(syntax) => mask_settings(kind, syntax, bytes, placeholders),
        Format::Key => (!private_key::is_public(bytes)).then(|| private_key::public_part(bytes)),
        Format::PossibleKey => {
            private_key::is_private(bytes).then(|| private_key::public_part(bytes))
        }
        Format::PossibleToken => {
            (private_key::is_private(bytes) || private_key::is_one_word(bytes)).then(Vec::new)
        }
        Format::Unknown => shows_keys(bytes, kind.strictness).then(Vec::new),
    }
}

fn mask_settings(
    kind: Kind,
    syntax: Syntax,
    bytes: &[u8],
    placeholders: &dyn Placeholders,
) -> Option<Vec<u8>> {
    let decoded = Charset::decode(bytes);
    let searched = decoded.as_ref().map_or(bytes, |(_, text)| text.as_bytes());
    let has = |needle: &str| memmem::find(searched, needle.as_bytes()).is_some();
    if !has(kind.required_text)
        || kind.strictness == Strictness::EvidentKeys && !EVIDENT_KEY_HINTS.into_iter().any(has)
    {
        return None;
    }
    if let Some((charset, text)) = &decoded {
        let mut masker = Masker::new(text, syntax, kind.strictness, placeholders);
        if formats::read(syntax, &mut masker).is_some() {
            return masker.finish().map(|masked| charset.encode(&masked));
        }
    }
    // Emptying one of these without a reason would break a project that has no key at all.
    let needs_evidence =
        kind.is_common && kind.required_text.is_empty() || syntax == Syntax::GitConfig;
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
