//! Finds the blocks of the PEM format, and tells public ones from private ones.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::looks;

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";
const MAX_LABEL_LEN: usize = 64;
/// Every line of a key's base64 but the last is at least this long.
const MIN_BODY_LINE_LEN: usize = 40;
/// The most that stands between two such lines, or before the first: headers, quotes, line numbers.
const MAX_GAP_IN_KEY: usize = 160;
/// A block whose label has one of these is public, unless the label says `PRIVATE` too.
const PUBLIC_LABELS: [&str; 7] =
    ["CERTIFICATE", "PUBLIC KEY", "PARAMETERS", "CRL", "PKCS7", "SIGNATURE", "OCSP"];
const PUBLIC_SSH_KEY_STARTS: [&str; 5] =
    ["ssh-rsa AAAA", "ssh-ed25519 AAAA", "ssh-dss AAAA", "ecdsa-sha2-nistp", "sk-ssh-ed25519@"];

/// The label of the block that starts `text`, or as much of it as there is.
fn label(text: &str) -> Option<&str> {
    let rest = text.strip_prefix(BEGIN)?;
    let is_in_label = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b' ';
    Some(&rest[..rest.bytes().take(MAX_LABEL_LEN).take_while(is_in_label).count()])
}

fn is_private_label(label: &str) -> bool {
    label.contains("PRIVATE KEY") || label.contains("Static key")
}

/// The length of the block that starts `text`, if its last line is there.
pub(in crate::keyfile) fn complete_len(text: &str) -> Option<usize> {
    let last_label = text.find(END)? + END.len();
    Some(last_label + text[last_label..].find(DASHES)? + DASHES.len())
}

/// The length of the private key that starts `text`. One without an end takes all of `text`.
pub(super) fn private_block_len(text: &str) -> Option<usize> {
    label(text).is_some_and(is_private_label).then(|| complete_len(text).unwrap_or(text.len()))
}

/// The private keys in a script or a document. A first line that is only quoted, as in a pattern that
/// looks for keys, starts none. A key that has been cut off ends with its last line of base64.
pub(in crate::keyfile) fn private_blocks(text: &str) -> Vec<Range<usize>> {
    let mut blocks = Vec::<Range<usize>>::new();
    for (start, _) in text.match_indices(BEGIN) {
        let rest = &text[start..];
        let is_new = blocks.last().is_none_or(|last| last.end <= start);
        if !is_new || !label(rest).is_some_and(is_private_label) {
            continue;
        }
        let is_in_body = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        let (mut end, mut has_body) = (BEGIN.len(), false);
        for word in rest.split(|c| !is_in_body(c)).filter(|word| !word.is_empty()) {
            let place = common::text::place_in(rest, word);
            if place.start > end + MAX_GAP_IN_KEY {
                break;
            } else if has_body && rest[..place.end].ends_with(END.trim_end()) {
                end = complete_len(rest).unwrap_or(end);
                break;
            } else if word.len() >= MIN_BODY_LINE_LEN || has_body && word.ends_with('=') {
                (end, has_body) = (place.end, true);
            }
        }
        blocks.extend(has_body.then_some(start..start + end));
    }
    blocks
}

pub(in crate::keyfile) fn has_private_label(text: &str) -> bool {
    text.match_indices(BEGIN).any(|(at, _)| label(&text[at..]).is_some_and(is_private_label))
        || text.contains("BEGIN SSH2 ENCRYPTED PRIVATE KEY")
}

/// Whether `text` has the last line of a block.
pub(in crate::keyfile) fn has_end(text: &str) -> bool {
    text.contains(END)
}

/// The complete public blocks, each with the line ending after it.
pub(in crate::keyfile) fn public_blocks(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut starts = text.match_indices(BEGIN).map(|(at, _)| at).peekable();
    let blocks = std::iter::from_fn(move || {
        Some(starts.next()?..starts.peek().copied().unwrap_or(text.len()))
    });
    blocks.filter_map(move |Range { start, end }| {
        let block = &text[start..end];
        let label = label(block).filter(|label| !label.contains("PRIVATE"))?;
        let len = complete_len(block)?;
        let line_ending = block[len..].bytes().take(2).take_while(|byte| b"\r\n".contains(byte));
        let is_public = PUBLIC_LABELS.iter().any(|public| label.contains(public));
        is_public.then(|| start..start + len + line_ending.count())
    })
}

/// Whether `text` is certificates or public keys, with no key between or after them.
pub(in crate::keyfile) fn is_public(text: &str) -> bool {
    let (mut from, mut outside) = (0, Vec::new());
    for block in public_blocks(text) {
        outside.push(&text[from..block.start]);
        from = block.end;
    }
    outside.push(&text[from..]);
    // Bundles describe each certificate in lines of several words, with hashes and serial numbers.
    let is_description = |line: &str| {
        let line = line.trim();
        let is_bare_key = !line.contains([' ', ':']) && looks::is_random_key(line);
        !is_bare_key
            && !line.contains(BEGIN)
            && !line.split([' ', '=']).any(looks::is_providers_key)
    };
    let is_ssh_key = |line: &str| PUBLIC_SSH_KEY_STARTS.iter().any(|start| line.starts_with(start));
    match from {
        0 => !text.is_empty() && text.trim().lines().all(is_ssh_key),
        _ => outside.into_iter().flat_map(str::lines).all(is_description),
    }
}

/// Whether `text` is public blocks in base64, as a kubeconfig has them.
pub(super) fn is_encoded_public(text: &str) -> bool {
    text.starts_with("LS0tLS1CRUdJTi")
        && BASE64_STANDARD.decode(text).is_ok_and(|pem| str::from_utf8(&pem).is_ok_and(is_public))
}
