//! Encrypts values with ChaCha20-Poly1305 under the store's key.
//!
//! A *sealed* value is its nonce, its ciphertext and its tag, in that order.

use std::fs;
use std::path::Path;

use common::random_bytes;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use zeroize::Zeroizing;

use super::error::{Damage, Error, StoreFile};

pub(super) const KEY_LEN: usize = 32;

pub(super) struct Cipher(LessSafeKey);

/// Reads the key file of the store in `directory`.
pub(super) fn read_key(directory: &Path) -> Result<Zeroizing<Vec<u8>>, Error> {
    let key = fs::read(directory.join(StoreFile::Key.file_name()));
    key.map(Zeroizing::new).map_err(|cause| StoreFile::Key.unreadable(cause))
}

impl Cipher {
    /// Makes the cipher of the store in `directory`.
    pub fn load(directory: &Path) -> Result<Self, Error> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &read_key(directory)?);
        Ok(Self(LessSafeKey::new(key.or(Err(Error::Damaged(Damage::KeyLength)))?)))
    }

    /// Encrypts `plain`. `label` is the secret's name. It is authenticated, so that a sealed value
    /// cannot be moved under another name, and so to other hosts.
    pub fn seal(&self, label: &str, plain: &[u8]) -> Result<Vec<u8>, Error> {
        let nonce_bytes = random_bytes::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(nonce_bytes);
        let mut text = plain.to_vec();
        let tag = self.0.seal_in_place_separate_tag(nonce, Aad::from(label), &mut text);
        let tag = tag.or(Err(Error::TooLongToEncrypt))?;
        Ok([&nonce_bytes[..], &text, tag.as_ref()].concat())
    }

    /// Decrypts `sealed`. Returns `None` if the key or the label is wrong, or the bytes have
    /// changed.
    pub fn open(&self, label: &str, sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (&nonce, text) = sealed.split_first_chunk()?;
        let nonce = Nonce::assume_unique_for_key(nonce);
        let mut text = Zeroizing::new(text.to_vec());
        let length = self.0.open_in_place(nonce, Aad::from(label), &mut text).ok()?.len();
        text.truncate(length);
        Some(text)
    }
}
