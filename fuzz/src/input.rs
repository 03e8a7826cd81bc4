//! Splits a fuzzer's bytes into fields. The format is simple enough to write seeds by hand.

/// Separates the fields. This byte never occurs in UTF-8.
const SEPARATOR: u8 = 0xff;

/// The input that is still unread. Past its end, reads give zeros and empty fields.
pub struct Input<'a>(pub &'a [u8]);

/// The lengths of the pieces that a stream is split into. They repeat until the stream ends.
#[derive(Clone, Copy)]
pub struct Cuts([u8; 3]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn flags(&mut self) -> [bool; 8] {
        let byte = self.byte();
        std::array::from_fn(|bit| byte >> bit & 1 == 1)
    }

    pub fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[usize::from(self.byte()) % all.len()]
    }

    pub fn cuts(&mut self) -> Cuts {
        Cuts([self.byte(), self.byte(), self.byte()])
    }

    /// Reads up to the next separator.
    pub fn field(&mut self) -> &'a [u8] {
        let length = self.0.iter().take_while(|&&byte| byte != SEPARATOR).count();
        let field = &self.0[..length];
        self.0 = self.0.get(length + 1..).unwrap_or_default();
        field
    }

    /// Reads a field, and keeps the part before any invalid UTF-8.
    pub fn text(&mut self) -> &'a str {
        self.field().utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }

    /// Reads one byte as a length, and then that many bytes.
    pub fn counted(&mut self) -> &'a [u8] {
        let length = usize::from(self.byte()).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }
}

impl Cuts {
    pub fn pieces(self, mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
        self.0.into_iter().cycle().map_while(move |length| {
            let length = (usize::from(length) + 1).min(bytes.len());
            bytes.split_off(..length).filter(|piece| !piece.is_empty())
        })
    }
}
