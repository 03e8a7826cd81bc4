//! How the names of files and folders are read, so that no spelling of a name escapes a rule.

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

/// What makes a part of a path unacceptable. Each message completes "the path has".
///
/// A store could take such a name for another one, which a deny pattern may match. Azure reads a
/// backslash as a slash, and both Azure and Windows shares drop a dot at the end of a name.
#[derive(Debug, thiserror::Error)]
pub enum BadSegment {
    #[error("two slashes in a row")]
    Empty,
    #[error(". or .. as a part")]
    Dots,
    #[error("a name that ends in a dot or a space")]
    TrailingDotOrSpace,
    #[error("a backslash")]
    Backslash,
    #[error("a control character")]
    ControlCharacter,
}

/// Checks each part between the slashes of `path`.
pub fn check_segments(path: &str) -> Result<(), BadSegment> {
    path.split('/').try_for_each(|segment| match segment {
        "" => Err(BadSegment::Empty),
        "." | ".." => Err(BadSegment::Dots),
        _ if segment.ends_with(['.', ' ']) => Err(BadSegment::TrailingDotOrSpace),
        _ if segment.contains('\\') => Err(BadSegment::Backslash),
        _ if segment.contains(char::is_control) => Err(BadSegment::ControlCharacter),
        _ => Ok(()),
    })
}

/// The column and the value that a Hive-style partition folder such as `year=2024` stands for.
pub fn parse_partition(folder: &str) -> Option<(String, String)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    folder.split_once('=').map(|(column, value)| (decode(column), decode(value)))
}

/// Folds case and Unicode forms, so that all spellings which a file system may take for one name
/// compare equal. The detour through upper case makes `ß` equal to `ss`.
pub fn fold_case(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let lower = text.nfkc().flat_map(char::to_lowercase);
    lower.flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfc().collect()
}
