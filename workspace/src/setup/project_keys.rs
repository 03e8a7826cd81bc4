//! Finds the project's keys, which an agent may have read outside and written down.

use std::sync::Arc;

use common::paths;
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
        let with_password = |(name, value): (String, String)| {
            let login = keyfile::login_of_url(&value).and_then(|login| login.split_once(':'));
            let password = login.map(|(_, password)| (name.clone(), password.to_owned(), true));
            // Of a URL, the password may be all that counts as its key.
            let is_secret = keyfile::is_secret_name(&name)
                || String::from_utf8_lossy(&bytes).contains(&format!(":{value}@"));
            password.into_iter().chain([(name, value, is_secret)])
        };
        let in_file = keyfile::keys_in(found.kind, &bytes).unwrap_or_default();
        for (name, value, is_secret) in in_file.into_iter().flat_map(with_password) {
            let is_word = value.bytes().all(|byte| byte.is_ascii_lowercase());
            if keyfile::has_token(&value) || is_secret && value.len() >= MIN_KEY_LEN && !is_word {
                let placeholder =
                    masking.vault().note_masked(&file, &name, &value, found.kind.is_dotenv());
                keys.push((value, placeholder));
            }
        }
    }
    masking.with_keys(keys).map_err(std::io::Error::other)
}
