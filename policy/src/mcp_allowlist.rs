//! What of a server an agent may use.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// The default picks nothing.
#[derive(Clone, Default)]
pub struct McpAllowlist {
    pub tools: BTreeMap<String, Permission>,
    /// URIs. One that ends in `*` stands for all that start with the rest.
    pub resources: Vec<String>,
    /// Names, with `*` likewise.
    pub prompts: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Permission {
    Allow,
    Ask,
}

/// The entry of `picked` that takes in `name`.
pub fn entry_for<'a>(picked: &'a [String], name: &str) -> Option<&'a str> {
    picked.iter().map(String::as_str).find(|entry| match entry.strip_suffix('*') {
        Some("") => true,
        Some(start) => name.starts_with(start) && !may_climb(name),
        None => *entry == name,
    })
}

/// Whether some server could read a URI as leading out of its start. URL parsers drop tabs and line
/// breaks, and some servers decode twice.
fn may_climb(uri: &str) -> bool {
    let decoded = percent_decode_str(uri).decode_utf8_lossy();
    decoded.contains("..") || decoded.contains(|own: char| own == '%' || own.is_control())
}

#[cfg(test)]
mod tests {
    use super::entry_for;

    #[test]
    fn a_star_takes_in_what_starts_so_and_nothing_that_climbs_out() {
        let picked = ["file:///docs/*".to_owned(), "note://a".to_owned()];
        for uri in ["file:///docs/a%20b.md", "file:///docs/x/y", "note://a"] {
            assert!(entry_for(&picked, uri).is_some(), "{uri}");
        }
        for rest in ["../key", "%2e%2E/key", "%252e%252e/key", ".\t./key", "..\\key"] {
            assert_eq!(entry_for(&picked, &format!("file:///docs/{rest}")), None, "{rest}");
        }
        assert_eq!(entry_for(&picked, "note://ab"), None);
        assert_eq!(entry_for(&[], ""), None);
    }
}
