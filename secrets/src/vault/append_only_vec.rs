//! A list that can grow while other threads borrow its items. Reading takes no lock.

use std::ops::Index;
use std::sync::OnceLock;

/// Its capacity is fixed when it is made, so no item ever moves.
pub(crate) struct AppendOnlyVec<T>(Box<[OnceLock<T>]>);

impl<T> AppendOnlyVec<T> {
    /// Makes a list of `items` with room for `spare` more.
    pub fn new(items: Vec<T>, spare: usize) -> Self {
        let spare = std::iter::repeat_with(OnceLock::new).take(spare);
        Self(items.into_iter().map(OnceLock::from).chain(spare).collect())
    }

    /// The caller must be the only writer, and must have checked that there is room.
    pub fn push(&self, item: T) {
        self.0[self.len()].get_or_init(|| item);
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map_while(OnceLock::get)
    }

    pub fn len(&self) -> usize {
        self.0.partition_point(|slot| slot.get().is_some())
    }

    /// Every item, present or future, has an index below this.
    pub fn capacity(&self) -> usize {
        self.0.len()
    }
}

impl<T> Index<usize> for AppendOnlyVec<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        self.0[index].get().expect("an index is known only once its item is there")
    }
}
