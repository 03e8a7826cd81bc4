//! Tells a file that is a private key from a certificate, a public key or a document.

use memchr::memmem;

use super::values::{looks, pem};

/// Text that only a private key has, besides the PEM labels.
const PRIVATE_TEXTS: [&str; 6] = [
    "PuTTY-User-Key-File-",
    "AGE-SECRET-KEY-",
    "Private-Key: (",
    "Private-key-format:",
    "(private-key",
    "(protected-private-key",
];
/// How the files start that share an extension with keys.
const HARMLESS_STARTS: [&[u8]; 5] = [
    // A presentation of Keynote's is a zip archive.
    b"PK\x03\x04",
    b"version https://git-lfs.",
    b"\0GITCRYPT\0",
    b"$ANSIBLE_VAULT;",
    b"untrusted comment: minisign public key",
];
/// The object identifiers that mark a key in a keystore: PKCS #12's plain key, encrypted key and
/// secret, and the encrypted keys of JKS and JCEKS.
const KEYSTORE_KEY_IDS: [&[u8]; 5] = [
    b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x01",
    b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x02",
    b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x05",
    b"\x2b\x06\x01\x04\x01\x2a\x02\x11\x01\x01",
    b"\x2b\x06\x01\x04\x01\x2a\x02\x13\x01",
];
/// The start of the identifiers of the schemes that encrypt a key with a password (PKCS #5 and #12).
const PASSWORD_SCHEME_IDS: [&[u8]; 2] =
    [b"\x2a\x86\x48\x86\xf7\x0d\x01\x05", b"\x2a\x86\x48\x86\xf7\x0d\x01\x0c"];
/// A text with this many words, none of them random, is a document. A recovery phrase has up to 25.
const MIN_DOCUMENT_WORDS: usize = 64;

const DER_INTEGER: u8 = 0x02;
const DER_SEQUENCE: u8 = 0x30;

/// Whether the content is plainly a private key.
pub(super) fn is_private(bytes: &[u8]) -> bool {
    let has = |needle: &[u8]| memmem::find(bytes, needle).is_some();
    // A program has these texts and identifiers too, if it handles keys.
    if (!bytes.contains(&0) || bytes.starts_with(b"b0VIM")) && has_private_text(bytes) {
        return true;
    }
    match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => {
            KEYSTORE_KEY_IDS.into_iter().any(has)
        }
        // OpenPGP's packet for a secret key, in its old and new forms.
        [0x94, _, 4..=6, ..] | [0x95, _, _, 4..=6, ..] | [0xc5, _, 4..=6, ..] => true,
        [0xc5, 192..=223, _, 4..=6, ..] => true,
        _ => match der_content(bytes) {
            // A private key starts with its version, and a PKCS #12 file with the version 3.
            Some([DER_INTEGER, 1, 0 | 1, ..]) => true,
            Some([DER_INTEGER, 1, 3, ..]) => KEYSTORE_KEY_IDS.into_iter().any(has),
            Some([DER_SEQUENCE, ..]) => PASSWORD_SCHEME_IDS.into_iter().any(has),
            _ => bytes.starts_with(b"\0GITCRYPTKEY"),
        },
    }
}

/// Whether the content has the text that marks a private key.
pub(super) fn has_private_text(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    pem::has_private_label(&text) || PRIVATE_TEXTS.iter().any(|mark| text.contains(mark))
}

/// Whether the content is plainly no private key.
pub(super) fn is_public(bytes: &[u8]) -> bool {
    if HARMLESS_STARTS.iter().any(|start| bytes.starts_with(start)) {
        return true;
    }
    if is_private(bytes) {
        return false;
    }
    match (bytes, str::from_utf8(bytes)) {
        (_, Ok(text)) if !text.contains('\0') => {
            let is_document = || {
                text.split_whitespace().count() >= MIN_DOCUMENT_WORDS && !looks::has_random(text)
            };
            pem::is_public(text) || is_document()
        }
        // OpenPGP's packet for a public key.
        ([0x98, _, 4..=6, ..] | [0x99, _, _, 4..=6, ..] | [0xc6, _, 4..=6, ..], _) => true,
        ([0xc6, 192..=223, _, 4..=6, ..], _) => true,
        // A certificate or a public key. Random bytes can start like one, but with another length.
        _ => matches!(der_content(bytes), Some([DER_SEQUENCE, ..])) && has_der_length(bytes),
    }
}

/// The certificates and public keys in a file, so that a client can still trust its server.
pub(super) fn public_part(bytes: &[u8]) -> Vec<u8> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).unwrap_or_default();
    pem::public_blocks(text).flat_map(|block| text[block].bytes()).collect()
}

/// Whether the content is a single word, as in a file that holds just a password.
pub(super) fn is_one_word(bytes: &[u8]) -> bool {
    !bytes.trim_ascii().iter().any(u8::is_ascii_whitespace)
}

/// What follows the header of a DER sequence.
fn der_content(bytes: &[u8]) -> Option<&[u8]> {
    match bytes {
        [DER_SEQUENCE, 0..=0x80, rest @ ..]
        | [DER_SEQUENCE, 0x81, _, rest @ ..]
        | [DER_SEQUENCE, 0x82, _, _, rest @ ..] => Some(rest),
        _ => None,
    }
}

/// Whether a DER sequence ends where the file does.
fn has_der_length(bytes: &[u8]) -> bool {
    match bytes {
        [_, 0x82, high, low, rest @ ..] => {
            rest.len() == usize::from(u16::from_be_bytes([*high, *low]))
        }
        [_, 0x81, len, rest @ ..] | [_, len, rest @ ..] => rest.len() == usize::from(*len),
        _ => false,
    }
}
