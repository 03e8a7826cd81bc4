//! Which tools, resources and prompts of an MCP server an agent may use.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

/// What an agent may use of one MCP server. The default allows nothing.
#[derive(Clone, Default)]
pub struct McpAllowlist {
    /// The tools, by name. The agent sees no others.
    pub tools: BTreeMap<String, Permission>,
    /// Whether it may call every tool, as it may with a server from its own settings.
    pub has_all_tools: bool,
    /// The URIs of resources. An entry that ends in `*` allows every URI with that prefix.
    pub resources: Vec<String>,
    /// The names of prompts. An entry that ends in `*` allows every name with that prefix.
    pub prompts: Vec<String>,
}

/// What happens when the agent calls a listed tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    /// The call goes on.
    Allow,
    /// The call is held until the user answers.
    Ask,
}

/// Returns the entry of a list of resources or prompts that allows `name`.
pub fn entry_for<'a>(entries: &'a [String], name: &str) -> Option<&'a str> {
    entries.iter().map(String::as_str).find(|entry| match entry.strip_suffix('*') {
        Some("") => true,
        Some(prefix) => name.starts_with(prefix) && !may_traverse(name),
        None => *entry == name,
    })
}

/// Whether some server could read a URI as leading out of its prefix, as `..` does. URL parsers drop
/// tabs and line breaks, and some servers decode twice, so those could hide a `..` too.
fn may_traverse(uri: &str) -> bool {
    let decoded = percent_decode_str(uri).decode_utf8_lossy();
    decoded.contains("..") || decoded.contains(|c: char| c == '%' || c.is_control())
}

#[cfg(test)]
mod tests {
    use super::entry_for;

    #[test]
    fn a_star_allows_a_prefix_and_no_path_traversal() {
        let entries = ["file:///docs/*".to_owned(), "note://a".to_owned()];
        for uri in ["file:///docs/a%20b.md", "file:///docs/x/y", "note://a"] {
            assert!(entry_for(&entries, uri).is_some(), "{uri}");
        }
        for rest in ["../key", "%2e%2E/key", "%252e%252e/key", ".\t./key", "..\\key"] {
            assert_eq!(entry_for(&entries, &format!("file:///docs/{rest}")), None, "{rest}");
        }
        assert_eq!(entry_for(&entries, "note://ab"), None);
        assert_eq!(entry_for(&[], ""), None);
    }
}
