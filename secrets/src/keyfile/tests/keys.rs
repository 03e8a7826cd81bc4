//! Files that are nothing but a key, and their look-alikes.

use super::{KEY, Recorder, kind, mask, shown};

pub fn block(label: &str) -> String {
    let body = if label.contains("PRIVATE") { KEY } else { "MIIBszCCAVmgAwIBAgIUa1b2c3d4" };
    format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
}

fn masked(path: &str, bytes: &[u8]) -> Option<Vec<u8>> {
    mask(kind(path), bytes, &Recorder::default())
}

#[test]
fn a_key_is_empty() {
    let age = format!("# public key: age1abc\nAGE-SECRET-KEY-1{KEY}\n");
    for (path, bytes) in [
        ("id_ed25519", block("OPENSSH PRIVATE KEY").as_bytes()),
        ("deploy_key", block("RSA PRIVATE KEY").as_bytes()),
        ("ada.asc", block("PGP PRIVATE KEY BLOCK").as_bytes()),
        ("AuthKey.p8", block("PRIVATE KEY").as_bytes()),
        ("keys.txt", age.as_bytes()),
        ("db_password.txt", b"hunter2\n"),
        ("config/master.key", b"0f3a9c51e7b24d68a1c09e5f7b3d2a46"),
        ("a.ppk", b"PuTTY-User-Key-File-3: ssh-ed25519\n"),
        ("a.p12", b"\x30\x82\x00\x05\x02\x01\x03\x30\x00"),
        ("a.der", b"\x30\x2e\x02\x01\x00\x30\x05"),
        ("a.gpg", b"\x95\x01\xd8\x04\x00"),
        ("aes.key", b"\x30\x11\x30\x9f\xee\x00"),
        (".git/git-crypt/keys/default", b"\0GITCRYPTKEY\0\0\0\x02"),
        (".a.pem.swp", format!("b0VIM\0{}", block("CERTIFICATE")).as_bytes()),
        ("sedAb12Cd", format!("PORT=1\nAPI_TOKEN={KEY}\n").as_bytes()),
    ] {
        assert_eq!(masked(path, bytes), Some(Vec::new()), "{path}");
    }
}

#[test]
fn what_is_public_stays() {
    let bundle = format!("# Serial: {KEY}\nSome Root\n====\n{}", block("CERTIFICATE")).repeat(2);
    for (path, bytes) in [
        ("ca.pem", bundle.as_bytes()),
        ("public.key", block("PUBLIC KEY").as_bytes()),
        ("dh.pem", block("DH PARAMETERS").as_bytes()),
        ("repo.key", block("PGP PUBLIC KEY BLOCK").as_bytes()),
        ("ada.key", b"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ada\n"),
        ("id_rsa.pub", b"ssh-rsa AAAAB3NzaC1yc2E ada\n"),
        ("talk.key", b"PK\x03\x04\0"),
        ("ca.pem", b"\x30\x82\x00\x02\x30\x00"),
        ("truststore.jks", b"\xfe\xed\xfe\xed\0\0\0\x02"),
        ("game.p8", b"pico-8 cartridge\n"),
        ("test_rsa", b"\x7fELF\0-----BEGIN PRIVATE KEY-----"),
        ("forgot_password.txt", b"Click the link.\n"),
        ("id_rsa", b""),
    ] {
        assert_eq!(masked(path, bytes), None, "{path}");
    }
}

#[test]
fn of_a_certificate_with_its_key_only_the_certificate_is_left() {
    let (certificate, key) = (block("CERTIFICATE"), block("EC PRIVATE KEY"));
    for text in [
        format!("{certificate}{key}{certificate}"),
        format!("{key}{certificate}{certificate}{KEY}"),
    ] {
        assert_eq!(shown("server.pem", &text), certificate.repeat(2));
        for cut in 0..text.len() - KEY.len() {
            assert!(!shown("server.pem", &text[..cut]).contains(&KEY[..2]));
            assert!(!shown("server.crt", &text[..cut]).contains(&KEY[..2]));
        }
    }
    assert_eq!(shown("server.pem", &format!("{certificate}{KEY}\n")), certificate);
}
