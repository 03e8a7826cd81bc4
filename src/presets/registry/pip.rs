//! pip has no command that prints its defaults, so its own option parser is asked.

use anyhow::Result;
use serde::Deserialize;

use super::{Host, Setup};

const QUESTION: &str = "
import json
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
command = create_command('download')
options = command.parse_args([])[0]
indexes = [options.index_url, *options.extra_index_urls]
print(json.dumps({
    'indexes': indexes,
    'downloads': [PyPI.file_storage_domain for url in indexes if url.startswith(PyPI.url)],
    'trusted': options.trusted_hosts,
    'files': [file for _, files in command.parser.config.iter_config_files() for file in files],
}))";
/// A user's name of this length is likely to be the token itself.
const TOKEN_LIKE: usize = 16;

#[derive(Deserialize)]
struct Answer {
    indexes: Vec<String>,
    downloads: Vec<String>,
    trusted: Vec<String>,
    files: Vec<std::path::PathBuf>,
}

pub(super) fn setup(host: &Host<'_>) -> Result<Setup> {
    let answer: Answer = serde_json::from_value(host.ask("python3", &["-c", QUESTION])?)?;
    answer.files.iter().try_for_each(|file| host.settings(file).map(drop))?;
    let mut setup = Setup { hosts: answer.downloads.into_iter().collect(), ..Setup::default() };
    let mut inside = Vec::new();
    for index in answer.indexes.iter().filter(|index| !index.starts_with("file:")) {
        let url = setup.add_registry(index)?;
        let mut part = |text: &str, is_secret: bool| {
            let text = if is_secret {
                setup.add_token("PYTHON_INDEX_TOKEN", text.into(), vec![url.parent()])
            } else {
                text.into()
            };
            percent_encoding::utf8_percent_encode(&text, percent_encoding::NON_ALPHANUMERIC)
                .to_string()
        };
        inside.push(url.with_login(&url.login.as_ref().map_or(
            String::new(),
            |(user, password)| {
                let is_token =
                    password.len() < 4 || user.len() >= TOKEN_LIKE && !user.contains('@');
                let password = part(password, password.len() >= 4);
                format!("{}:{password}", part(user, is_token))
            },
        )));
    }
    let (first, others) = inside.split_at(inside.len().min(1));
    let lists = [
        ("PIP_INDEX_URL", first),
        ("PIP_EXTRA_INDEX_URL", others),
        ("PIP_TRUSTED_HOST", &answer.trusted),
    ];
    setup.env.extend(
        lists
            .iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(name, list)| (*name, list.join(" "))),
    );
    Ok(setup)
}
