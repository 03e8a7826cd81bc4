//! Object IDs, and the hash functions that make them.

use std::io::{self, Read};

use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

/// A repository's hash function.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    Sha1,
    Sha256,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObjectId {
    pub algorithm: Algorithm,
    /// A SHA-1 is followed by zeros.
    bytes: [u8; 32],
}

impl Algorithm {
    /// The length of an ID, in bytes.
    pub fn id_len(self) -> usize {
        match self {
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }

    /// Starts the hash of an object. `kind` is a word such as `blob`, and `len` bytes must follow.
    pub fn start(self, kind: &str, len: u64) -> Context {
        let mut hash = Context::new(match self {
            Self::Sha1 => &SHA1_FOR_LEGACY_USE_ONLY,
            Self::Sha256 => &SHA256,
        });
        hash.update(format!("{kind} {len}\0").as_bytes());
        hash
    }
}

impl ObjectId {
    pub fn read(input: &mut impl Read, algorithm: Algorithm) -> io::Result<Self> {
        let mut bytes = [0; 32];
        input.read_exact(&mut bytes[..algorithm.id_len()])?;
        Ok(Self { algorithm, bytes })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.algorithm.id_len()]
    }

    pub fn is_null(&self) -> bool {
        self.bytes == [0; 32]
    }

    pub fn to_hex(self) -> String {
        hex::encode(self.as_bytes())
    }

    /// Whether this is the ID of an object of that kind and content.
    pub fn names(&self, kind: &str, content: &[u8]) -> bool {
        let mut hash = self.algorithm.start(kind, content.len() as u64);
        hash.update(content);
        hash.finish().as_ref() == self.as_bytes()
    }
}
