//! ChaCha20-Poly1305 under the store's key. A sealed value is its nonce, its cipher text and its tag.

use std::io;
use std::path::Path;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use zeroize::Zeroizing;

pub(super) struct Cipher(LessSafeKey);

pub(super) fn random<const N: usize>() -> io::Result<Zeroizing<[u8; N]>> {
    let mut bytes = Zeroizing::new([0; N]);
    SystemRandom::new().fill(&mut *bytes).or(Err(io::Error::other("no random bytes")))?;
    Ok(bytes)
}

impl Cipher {
    pub fn read(key_file: &Path) -> io::Result<Self> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &Zeroizing::new(std::fs::read(key_file)?));
        Ok(Self(LessSafeKey::new(key.or(Err(io::Error::other("it is not 32 bytes long")))?)))
    }

    /// `label` is authenticated, so that a value cannot be moved to another name's hosts.
    pub fn seal(&self, label: &str, plain: &[u8]) -> io::Result<Vec<u8>> {
        let (nonce, mut text) = (*random::<NONCE_LEN>()?, plain.to_vec());
        let tag = (self.0)
            .seal_in_place_separate_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(label),
                &mut text,
            )
            .or(Err(io::Error::other("the value is too long to encrypt")))?;
        Ok([&nonce[..], &text, tag.as_ref()].concat())
    }

    pub fn open(&self, label: &str, sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (&nonce, text) = sealed.split_first_chunk()?;
        let (nonce, mut text) =
            (Nonce::assume_unique_for_key(nonce), Zeroizing::new(text.to_vec()));
        let length = self.0.open_in_place(nonce, Aad::from(label), &mut text).ok()?.len();
        text.truncate(length);
        Some(text)
    }
}
