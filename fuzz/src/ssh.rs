//! The messages of the SSH agent, and which of them get a signature.
//!
//! Input: whether commits may be signed, and a message.

use proxy::fuzzing::ssh::{Binding, Purpose, Request, Rules, filter_identities};

use crate::input::Input;

/// An Ed25519 key whose bytes are all `k`, and its fingerprint.
const KEY: &[u8] = b"\0\0\0\x0bssh-ed25519\0\0\0\x20kkkkkkkkkkkkkkkkkkkkkkkkkkkkkkkk";
const FINGERPRINT: &str = "SHA256:sArVyTbDlP2ByuRNM59Xf/iwOUmdy69sxylyNl3iUQQ";

pub fn check(data: &[u8]) -> Option<()> {
    let mut input = Input(data);
    let ([may_sign_commits, ..], message) = (input.flags(), input.0);
    if let Some(kept) = filter_identities(message, |key| key == KEY) {
        assert_eq!(filter_identities(&kept, |_| true).as_ref(), Some(&kept));
        filter_identities(&kept, |key| key == KEY || panic!("another key is listed"));
    }
    match Request::parse(message)? {
        Request::Bind { host_key, session, signature, is_forwarding } => {
            drop(Binding::new(host_key, session, signature, is_forwarding))
        }
        Request::Sign { key, data } => {
            let rules = Rules {
                keys: &[FINGERPRINT.into()],
                may_sign_commits,
                known_hosts: "",
                targets: &[],
            };
            let is_commit = may_sign_commits && data.starts_with(b"SSHSIG\0\0\0\x03git");
            match rules.judge(key, data, None) {
                Ok(Purpose::Commit) => assert!(is_commit && key.ends_with(&KEY[KEY.len() - 32..])),
                Ok(Purpose::Login { .. }) => panic!("a login to no known host is signed"),
                Err(_) => {}
            }
        }
        _ => {}
    }
    Some(())
}
