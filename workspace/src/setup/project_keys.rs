//! Finds the project's keys, which an agent may have read outside and written down.

use std::sync::Arc;

use common::paths;
use percent_encoding::percent_decode;
use policy::RunSpec;
use secrets::keyfile;

use super::masking::Masking;
use crate::key_files::KeyFiles;
use crate::view::View;

/// A shorter key of the project's would be replaced in too many places where it is none.
const MIN_KEY_LEN: usize = 6;

/// The keys in the project's key files are masked wherever they stand, whatever stands beside them.
pub fn with_project_keys<'a>(
    spec: &RunSpec,
    view: &Arc<View>,
    masking: &Masking<'a>,
) -> std::io::Result<Masking<'a>> {
    let mut keys = Vec::new();
    for (file, found) in KeyFiles::new(spec, view.clone(), &[])?.all() {
        let bytes = paths::read(&file, 1).unwrap_or_default();
        let decoded = percent_decode(&bytes).decode_utf8_lossy();
        for (name, value) in keyfile::keys_in(found.kind, &bytes).unwrap_or_default() {
            // Of a URL, only the password is the key, whatever the variable's name is.
            let is_secret =
                keyfile::is_secret_name(&name) || decoded.contains(&format!(":{value}@"));
            let is_word = value.bytes().all(|byte| byte.is_ascii_lowercase());
            if keyfile::has_token(&value) || is_secret && value.len() >= MIN_KEY_LEN && !is_word {
                let placeholder =
                    masking.vault().note_masked(&file, &name, &value, found.kind.is_dotenv());
                keys.extend(encoded_forms(&bytes, &value).map(|form| (form, placeholder.clone())));
                keys.push((value, placeholder));
            }
        }
    }
    masking.with_keys(keys).map_err(std::io::Error::other)
}

/// How the URLs in `file` spell `value`, if they use percent-encoding for it.
fn encoded_forms(file: &[u8], value: &str) -> impl Iterator<Item = String> {
    let parts = file.split(|byte| b":@/?&=;#\"'".contains(byte) || byte.is_ascii_whitespace());
    parts
        .filter(|part| part.contains(&b'%') && percent_decode(part).eq(value.bytes()))
        .map(|part| String::from_utf8_lossy(part).into_owned())
}
