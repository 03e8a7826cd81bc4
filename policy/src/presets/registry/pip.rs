//! Finds the indexes of pip and of uv. pip has no command that prints its defaults, so its own
//! option parser is asked. uv has settings of its own.

use std::path::{Path, PathBuf};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cache::{self, Answer};
use super::error::RegistryError;
use super::host::{Host, variables};
use super::setup::Setup;

/// Prints Python's prefix and its directories of packages. Python's `site` step would find those
/// itself, but is skipped: after an editable install it imports code from the workspace.
const FIND_PACKAGES: &str = "
import json, os, site, sys
top = os.path.dirname(os.path.dirname(sys.executable))
is_virtual = os.path.exists(os.path.join(top, 'pyvenv.cfg'))
places = site.getsitepackages([top]) if is_virtual else [site.getusersitepackages()]
print(json.dumps([top if is_virtual else sys.prefix, *places, *site.getsitepackages()]))";
/// Takes the output of [`FIND_PACKAGES`] as its arguments, and prints a [`PipSettings`].
const ASK_PIP: &str = "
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
/// In an index's URL, a user's name of this length is likely to be the token itself.
const MIN_TOKEN_LEN: usize = 16;
/// A shorter password is only a filler beside a token, and is too short to be a secret.
const MIN_PASSWORD_LEN: usize = 4;

#[derive(Serialize, Deserialize)]
struct PipSettings {
    /// The default index, and then the others.
    indexes: Vec<String>,
    /// The hosts that packages are downloaded from, besides the indexes.
    downloads: Vec<String>,
    /// `--trusted-host`
    trusted: Vec<String>,
    /// pip's settings files.
    files: Vec<PathBuf>,
}

impl Answer for PipSettings {
    const PROGRAM: &str = "python3";

    fn files(&self) -> Vec<&Path> {
        self.files.iter().map(PathBuf::as_path).collect()
    }

    fn urls(&self) -> Vec<&str> {
        self.indexes.iter().map(String::as_str).collect()
    }
}

pub fn setup(host: &mut Host<'_>) -> Result<Setup, RegistryError> {
    let pip = cache::answer(host, || ask(host))?;
    // Reading a file checks that no sandbox could write it, and has it hidden if it holds a token.
    for file in &pip.files {
        host.read(file)?;
    }

    let mut setup = Setup { hosts: pip.downloads.into_iter().collect(), ..Setup::default() };
    let (default, others) = pip.indexes.split_at(pip.indexes.len().min(1));
    let (uv_default, uv_others) = uv_indexes(host)?;
    set_indexes(&mut setup, "PIP_INDEX_URL", default)?;
    set_indexes(&mut setup, "PIP_EXTRA_INDEX_URL", others)?;
    set_indexes(&mut setup, "UV_DEFAULT_INDEX", uv_default.as_slice())?;
    set_indexes(&mut setup, "UV_INDEX", &uv_others)?;
    if !pip.trusted.is_empty() {
        setup.env.push(("PIP_TRUSTED_HOST", pip.trusted.join(" ")));
    }
    Ok(setup)
}

fn ask(host: &Host<'_>) -> Result<PipSettings, RegistryError> {
    let directories: Vec<String> = host
        .ask("python3", &["-ISc", FIND_PACKAGES])
        .map_err(|cause| RegistryError::Query { program: "python3", cause })?;
    let mut arguments = vec!["-ISc", ASK_PIP];
    arguments.extend(directories.iter().map(String::as_str));
    host.ask("python3", &arguments).map_err(|cause| RegistryError::NoPip { cause })
}

/// Allows the indexes, and lists them in `variable`.
fn set_indexes(
    setup: &mut Setup,
    variable: &'static str,
    indexes: &[String],
) -> Result<(), RegistryError> {
    let urls =
        indexes.iter().map(|index| add_index(setup, index)).collect::<Result<Vec<_>, _>>()?;
    if !urls.is_empty() {
        setup.env.push((variable, urls.join(" ")));
    }
    Ok(())
}

/// Allows an index, and returns its URL for inside, with placeholders for its credentials.
fn add_index(setup: &mut Setup, index: &str) -> Result<String, RegistryError> {
    if index.starts_with(['/', '.']) || index.starts_with("file:") {
        return Ok(index.into());
    }
    let url = setup.add_registry(index)?;
    let Some((mut user, mut password)) = url.login.clone() else { return Ok(url.with_login("")) };
    let has_password = password.len() >= MIN_PASSWORD_LEN;
    if has_password {
        password = setup.add_token("PYTHON_INDEX_TOKEN", password, vec![url.parent()]);
    }
    if !has_password || user.len() >= MIN_TOKEN_LEN && !user.contains('@') {
        user = setup.add_token("PYTHON_INDEX_TOKEN", user, vec![url.parent()]);
    }
    let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
    Ok(url.with_login(&format!("{}:{}", encode(&user), encode(&password))))
}

/// uv's default index, and its others. Without them, uv would ask the public index for a private
/// package's name.
fn uv_indexes(host: &mut Host<'_>) -> Result<(Option<String>, Vec<String>), RegistryError> {
    let variables = variables();
    let urls_in = |names: [&str; 2]| {
        let lists = names.into_iter().filter_map(|name| variables.get(name));
        Vec::from_iter(lists.flat_map(|list| list.split_whitespace()).map(without_index_name))
    };
    let mut defaults = urls_in(["UV_DEFAULT_INDEX", "UV_INDEX_URL"]);
    let mut others = urls_in(["UV_INDEX", "UV_EXTRA_INDEX_URL"]);

    let config = host.read_toml(&host.project.state.config.join("uv/uv.toml"))?;
    let indexes = config["index"].as_array().into_iter().flatten();
    for index in indexes.filter(|index| index["explicit"] != true) {
        let list = if index["default"] == true { &mut defaults } else { &mut others };
        list.extend(index["url"].as_str());
    }
    for table in [&config, &config["pip"]] {
        defaults.extend(table["index-url"].as_str());
        let extra = table["extra-index-url"].as_array().into_iter().flatten();
        others.extend(extra.filter_map(Value::as_str));
    }
    Ok((defaults.first().map(|&url| url.into()), others.into_iter().map(String::from).collect()))
}

/// uv takes an index as `URL` or as `NAME=URL`.
fn without_index_name(word: &str) -> &str {
    match word.split_once('=') {
        Some((name, url)) if !name.contains('/') => url,
        _ => word,
    }
}
