//! A list that can grow while its items are borrowed.

use std::ops::Index;
use std::sync::OnceLock;

pub(crate) struct AppendOnlyVec<T>(Box<[OnceLock<T>]>);

impl<T> AppendOnlyVec<T> {
    pub fn new(items: Vec<T>, spare: usize) -> Self {
        let spare = std::iter::repeat_with(OnceLock::new).take(spare);
        Self(items.into_iter().map(OnceLock::from).chain(spare).collect())
    }

    /// For one writer at a time, which has made sure of the room.
    pub fn push(&self, item: T) {
        self.0[self.len()].get_or_init(|| item);
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map_while(OnceLock::get)
    }

    pub fn len(&self) -> usize {
        self.0.partition_point(|place| place.get().is_some())
    }

    /// No item ever has this index, or a higher one.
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
