//! Takes a fuzzer's bytes apart, in a way that lets a person write them.

/// It is in no UTF-8 text.
const SEPARATOR: u8 = 0xff;

/// Past its end it gives zeros and empty fields.
pub struct Input<'a>(pub &'a [u8]);

/// The lengths of the pieces that a stream comes in, over and over.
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

    /// Up to the next separator.
    pub fn field(&mut self) -> &'a [u8] {
        let length = self.0.iter().take_while(|&&byte| byte != SEPARATOR).count();
        let field = &self.0[..length];
        self.0 = self.0.get(length + 1..).unwrap_or_default();
        field
    }

    /// A field, as far as it is UTF-8.
    pub fn text(&mut self) -> &'a str {
        self.field().utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }

    /// A byte for the length, and as many after it.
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
