//! A list that can grow while other threads borrow its items. Reading takes no lock.

use std::ops::Index;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

const CHUNK_LEN: usize = 64;

type Chunk<T> = Box<[OnceLock<T>]>;

/// Items lie in chunks that are allocated as they are needed, so no item ever moves.
pub(crate) struct AppendOnlyVec<T> {
    chunks: Box<[OnceLock<Chunk<T>>]>,
    len: AtomicUsize,
}

impl<T> AppendOnlyVec<T> {
    /// Makes a list of `items` with room for at least `spare` more.
    pub fn new(items: Vec<T>, spare: usize) -> Self {
        let chunks = empty_slots((items.len() + spare).div_ceil(CHUNK_LEN));
        let list = Self { chunks, len: AtomicUsize::new(0) };
        items.into_iter().for_each(|item| list.push(item));
        list
    }

    /// The caller must be the only writer, and must have checked that there is room.
    pub fn push(&self, item: T) {
        let index = self.len();
        let chunk = self.chunks[index / CHUNK_LEN].get_or_init(|| empty_slots(CHUNK_LEN));
        chunk[index % CHUNK_LEN].get_or_init(|| item);
        self.len.store(index + 1, Ordering::Release);
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        (0..self.len()).map(|index| &self[index])
    }

    pub fn len(&self) -> usize {
        self.len.load(Ordering::Acquire)
    }

    /// Every item, present or future, has an index below this.
    pub fn capacity(&self) -> usize {
        self.chunks.len() * CHUNK_LEN
    }
}

fn empty_slots<T>(count: usize) -> Box<[OnceLock<T>]> {
    std::iter::repeat_with(OnceLock::new).take(count).collect()
}

impl<T> Index<usize> for AppendOnlyVec<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        let item =
            self.chunks[index / CHUNK_LEN].get().and_then(|chunk| chunk[index % CHUNK_LEN].get());
        item.expect("an index is known only once its item is there")
    }
}
