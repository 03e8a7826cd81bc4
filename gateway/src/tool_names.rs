//! Remembers the names of a server's tools, as clients page through `tools/list`.
//!
//! At the end of a run, the user is told if the policy names a tool that the server lacks. The
//! names include those that the allowlist hides, so no client may see them.

use std::collections::BTreeSet;

/// The limit on all names together. A longer list is not remembered.
const MAX_TOTAL_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct ToolNames {
    partial: Option<PartialList>,
    /// The latest list that was read from its first page to its last.
    pub complete: Option<BTreeSet<String>>,
}

struct PartialList {
    next_cursor: String,
    names: BTreeSet<String>,
}

impl ToolNames {
    /// Adds the page that was requested with `cursor`. A page that neither starts a list nor
    /// continues the partial one is ignored.
    pub fn add_page<'a>(
        &mut self,
        cursor: Option<&str>,
        page: impl IntoIterator<Item = &'a str>,
        next_cursor: Option<&str>,
    ) {
        let mut names = match cursor {
            None => BTreeSet::new(),
            Some(cursor) => match self.partial.take_if(|list| list.next_cursor == cursor) {
                Some(list) => list.names,
                None => return,
            },
        };
        names.extend(page.into_iter().map(Into::into));
        if names.iter().map(String::len).sum::<usize>() > MAX_TOTAL_BYTES {
            return;
        }
        match next_cursor {
            Some(cursor) => self.partial = Some(PartialList { next_cursor: cursor.into(), names }),
            None => self.complete = Some(names),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ToolNames;

    #[test]
    fn a_list_is_complete_only_once_each_page_has_been_read() {
        let mut names = ToolNames::default();
        names.add_page(None, ["a"], Some("2"));
        names.add_page(Some("3"), ["c"], None);
        assert_eq!(names.complete, None);
        names.add_page(Some("2"), ["b"], Some("3"));
        names.add_page(Some("3"), ["c"], None);
        assert_eq!(Vec::from_iter(names.complete.unwrap()), ["a", "b", "c"]);
    }
}
