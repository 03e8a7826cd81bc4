//! The proofs of MySQL's login methods.

use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use rsa::pkcs1::DecodeRsaPublicKey;
use rsa::pkcs8::DecodePublicKey;
use rsa::{Oaep, PublicKey};

pub(super) const NATIVE: &[u8] = b"mysql_native_password";
pub(super) const CACHING_SHA2: &[u8] = b"caching_sha2_password";
pub(super) const SHA256_PASSWORD: &[u8] = b"sha256_password";
pub(super) const CLEAR_TEXT: &[u8] = b"mysql_clear_password";

/// The proof for one of the two methods that need no further step, or `None` for any other.
pub(super) fn scramble(plugin: &[u8], password: &[u8], nonce: &[u8]) -> Option<Vec<u8>> {
    let algorithm: &'static Algorithm = match plugin {
        b"" | NATIVE => &SHA1_FOR_LEGACY_USE_ONLY,
        CACHING_SHA2 => &SHA256,
        _ => return None,
    };
    if password.is_empty() {
        return Some(Vec::new());
    }
    let once = digest(algorithm, password);
    let twice = digest(algorithm, once.as_ref());
    let salted =
        if plugin == CACHING_SHA2 { [twice.as_ref(), nonce] } else { [nonce, twice.as_ref()] };
    Some(xor(once.as_ref(), digest(algorithm, &salted.concat()).as_ref()))
}

/// Without TLS, the SHA-2 methods send the password under the server's RSA key.
pub(super) fn encrypt(password: &[u8], nonce: &[u8], key_pem: &[u8]) -> Option<Vec<u8>> {
    let pem = str::from_utf8(key_pem).ok()?.trim_matches(['\0', '\n']);
    let key =
        PublicKey::from_public_key_pem(pem).ok().or_else(|| PublicKey::from_pkcs1_pem(pem).ok())?;
    let masked = xor(&[password, b"\0"].concat(), nonce);
    key.encrypt(&mut rand::rng(), Oaep::<sha1::Sha1>::new(), &masked).ok()
}

fn xor(bytes: &[u8], mask: &[u8]) -> Vec<u8> {
    bytes.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()
}
