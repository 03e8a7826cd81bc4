//! The words with which a name says that its value is a secret. All words are in lower case.

/// These also count at the end of a longer word, as in `PGPASSWORD`.
#[rustfmt::skip]
const ENDINGS: [&str; 11] = [
    "password", "passwd", "pass", "pwd", "passphrase", "secret", "token", "apikey", "accesskey",
    "privatekey", "secretkey",
];
#[rustfmt::skip]
const WORDS: [&str; 17] = [
    "pw", "psw", "pswd", "passwords", "passcode", "pin", "secrets", "salt", "pepper", "psk",
    "otp", "totp", "mnemonic", "authorization", "bearer", "plaintext", "bcrypt",
];
/// These often name a credential, but also a method, a file or an entry of a map.
const LIKELY_ENDINGS: [&str; 4] = ["key", "auth", "credential", "credentials"];
const LOOK_ALIKES: [&str; 8] =
    ["bypass", "compass", "askpass", "monkey", "hotkey", "turkey", "pubkey", "publickey"];

/// True for `password`, but not for `key`.
pub(crate) fn is_secret(word: &str) -> bool {
    WORDS.contains(&word) || ends_in(word, &ENDINGS)
}

/// True for `key` and `sshkey`, but not for `monkey`.
pub(crate) fn is_key(word: &str) -> bool {
    ends_in(word, &["key"])
}

/// True for both `password` and `key`.
pub(crate) fn is_credential(word: &str) -> bool {
    is_secret(word) || ends_in(word, &LIKELY_ENDINGS) || word == "pat"
}

fn ends_in(word: &str, endings: &[&str]) -> bool {
    endings.iter().any(|ending| word.ends_with(ending)) && !LOOK_ALIKES.contains(&word)
}
