//! pip has no command that prints its defaults, so its own option parser is asked. uv has settings
//! of its own.

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::setup::{Host, Setup, variables};

/// Python runs without its `site` step, as an editable install makes that import from the workspace.
/// So the places of its packages are found here.
const PLACES: &str = "
import json, os, site, sys
top = os.path.dirname(os.path.dirname(sys.executable))
is_virtual = os.path.exists(os.path.join(top, 'pyvenv.cfg'))
places = site.getsitepackages([top]) if is_virtual else [site.getusersitepackages()]
print(json.dumps([top if is_virtual else sys.prefix, *places, *site.getsitepackages()]))";
const QUESTION: &str = "
import json, sys
sys.prefix = sys.argv[1]
sys.path += sys.argv[2:]
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
command = create_command('install')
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
    let places: Vec<String> = serde_json::from_value(host.ask("python3", &["-ISc", PLACES])?)?;
    let arguments: Vec<_> =
        ["-ISc", QUESTION].into_iter().chain(places.iter().map(String::as_str)).collect();
    let answer: Answer = serde_json::from_value(
        host.ask("python3", &arguments).context("the python3 on your PATH may have no pip")?,
    )?;
    answer.files.iter().try_for_each(|file| host.settings(file).map(drop))?;
    let mut setup = Setup { hosts: answer.downloads.into_iter().collect(), ..Setup::default() };
    let (first, others) = answer.indexes.split_at(answer.indexes.len().min(1));
    let (uv_first, uv_others) = uv_indexes(host)?;
    for (name, indexes) in [
        ("PIP_INDEX_URL", first),
        ("PIP_EXTRA_INDEX_URL", others),
        ("UV_DEFAULT_INDEX", uv_first.as_slice()),
        ("UV_INDEX", &uv_others),
    ] {
        let inside: Vec<_> =
            indexes.iter().map(|index| add_index(&mut setup, index)).collect::<Result<_>>()?;
        setup.env.extend((!inside.is_empty()).then(|| (name, inside.join(" "))));
    }
    setup.env.extend(
        (!answer.trusted.is_empty()).then(|| ("PIP_TRUSTED_HOST", answer.trusted.join(" "))),
    );
    Ok(setup)
}

/// Returns its URL for inside.
fn add_index(setup: &mut Setup, index: &str) -> Result<String> {
    if index.starts_with(['/', '.']) || index.starts_with("file:") {
        return Ok(index.into());
    }
    let url = setup.add_registry(index)?;
    let mut part = |text: &str, is_secret: bool| {
        let text = if is_secret {
            setup.add_token("PYTHON_INDEX_TOKEN", text.into(), vec![url.parent()])
        } else {
            text.into()
        };
        percent_encoding::utf8_percent_encode(&text, percent_encoding::NON_ALPHANUMERIC).to_string()
    };
    Ok(url.with_login(&url.login.as_ref().map_or(String::new(), |(user, password)| {
        let is_token = password.len() < 4 || user.len() >= TOKEN_LIKE && !user.contains('@');
        let password = part(password, password.len() >= 4);
        format!("{}:{password}", part(user, is_token))
    })))
}

/// The default one and the others. Without them, uv would ask the public index for a private name.
fn uv_indexes(host: &Host<'_>) -> Result<(Option<String>, Vec<String>)> {
    let variables = variables();
    let words = |names: [&str; 2]| {
        let lists = names.into_iter().filter_map(|name| variables.get(name));
        // An index may have a name in front.
        let urls = lists.flat_map(|list| list.split_whitespace());
        Vec::from_iter(urls.map(|word| {
            word.split_once('=')
                .filter(|(name, _)| !name.contains('/'))
                .map_or(word, |(_, url)| url)
                .to_owned()
        }))
    };
    let (mut first, mut others) =
        (words(["UV_DEFAULT_INDEX", "UV_INDEX_URL"]), words(["UV_INDEX", "UV_EXTRA_INDEX_URL"]));
    let config = host.toml(&host.project.state.config.join("uv/uv.toml"))?;
    let (list, text) = (
        |value: &Value| value.as_array().cloned().unwrap_or_default(),
        |value: &Value| value.as_str().map(String::from),
    );
    for index in list(&config["index"]).iter().filter(|index| index["explicit"] != true) {
        if index["default"] == true { &mut first } else { &mut others }.extend(text(&index["url"]));
    }
    for table in [&config, &config["pip"]] {
        first.extend(text(&table["index-url"]));
        others.extend(list(&table["extra-index-url"]).iter().filter_map(text));
    }
    Ok((first.into_iter().next(), others))
}
