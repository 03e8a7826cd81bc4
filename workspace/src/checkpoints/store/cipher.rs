//! Encrypts what the database holds of a project's files, with ChaCha20-Poly1305.
//!
//! The key lies beside the database, so this stops no program of the user's. It keeps a key file's values
//! out of searches of the disk, and out of a database that is copied or sent by itself.

use std::io::ErrorKind;
use std::path::Path;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};

use crate::checkpoints::entry::Hash;
use crate::checkpoints::error::{CheckpointError, Result};

/// How much longer encryption makes a text.
pub const SEAL_BYTES: usize = MAX_TAG_LEN + NONCE_LEN;

pub(super) struct Cipher(LessSafeKey);

impl Cipher {
    /// Reads the key of the store in `directory`, and makes one if the store is new.
    pub fn load(directory: &Path) -> Result<Self> {
        let path = directory.join("key");
        let has_database = directory.join("store.db").exists();
        if !path.exists() {
            if has_database {
                return Err(CheckpointError::Damaged);
            }
            match common::paths::create(&path, &common::random_bytes::<32>()?, 0o600) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => created?,
            }
        }
        let key = UnboundKey::new(&CHACHA20_POLY1305, &std::fs::read(path)?);
        Ok(Self(LessSafeKey::new(key.or(Err(CheckpointError::Damaged))?)))
    }

    /// Returns the ciphertext, its tag and its nonce. The nonce is the start of `hash`, which is that of
    /// `bytes`, so no two texts share one.
    pub fn seal(&self, hash: &Hash, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let nonce: [u8; NONCE_LEN] = std::array::from_fn(|index| hash[index]);
        bytes.reserve_exact(SEAL_BYTES);
        let sealed = self.0.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::empty(),
            &mut bytes,
        );
        bytes.extend(nonce);
        sealed.map(|()| bytes).or(Err(CheckpointError::Damaged))
    }

    pub fn open(&self, mut sealed: Vec<u8>) -> Result<Vec<u8>> {
        let (text, nonce) = sealed.split_last_chunk_mut().ok_or(CheckpointError::Damaged)?;
        let opened = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), text);
        let len = opened.or(Err(CheckpointError::Damaged))?.len();
        sealed.truncate(len);
        Ok(sealed)
    }
}
