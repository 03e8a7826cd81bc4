//! The names of a server's tools, picked or not. They are for the user, and never for a client.

use std::collections::BTreeSet;

/// Of all names together. A longer list is not kept.
const MOST_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Listing {
    /// The cursor of the next page, and the names before it.
    partial: Option<(String, BTreeSet<String>)>,
    /// The latest list that was read from its first page to its last.
    pub complete: Option<BTreeSet<String>>,
}

impl Listing {
    /// Takes the page at `cursor`.
    pub fn note<'a>(
        &mut self,
        cursor: Option<&str>,
        page: impl IntoIterator<Item = &'a str>,
        next: Option<&str>,
    ) {
        let earlier = self.partial.take_if(|(awaited, _)| cursor == Some(awaited));
        let Some(mut names) = earlier.map(|own| own.1).or(cursor.is_none().then(BTreeSet::new))
        else {
            return;
        };
        names.extend(page.into_iter().map(Into::into));
        match next {
            _ if names.iter().map(String::len).sum::<usize>() > MOST_BYTES => {}
            Some(next) => self.partial = Some((next.into(), names)),
            None => self.complete = Some(names),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Listing;

    #[test]
    fn a_list_is_complete_only_once_each_page_has_been_read() {
        let mut listing = Listing::default();
        listing.note(None, ["a"], Some("2"));
        listing.note(Some("3"), ["c"], None);
        assert_eq!(listing.complete, None);
        listing.note(Some("2"), ["b"], Some("3"));
        listing.note(Some("3"), ["c"], None);
        assert_eq!(Vec::from_iter(listing.complete.unwrap()), ["a", "b", "c"]);
    }
}
