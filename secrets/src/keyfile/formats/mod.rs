//! A reader for each syntax. It reports the settings and the comments of a text to a [`Masker`], in
//! order, and returns `None` if the text is malformed.

mod dotenv;
mod git_config;
mod hcl;
mod ini;
mod json;
mod lines;
mod logins;
mod nesting;
mod shell;
mod source;
mod toml;
mod xml;
mod yaml;

use super::kind::Syntax;
use super::masker::Masker;
use nesting::Nesting;

pub(super) fn read(syntax: Syntax, masker: &mut Masker<'_>) -> Option<()> {
    match syntax {
        Syntax::Dotenv => dotenv::read(masker),
        Syntax::Shell => shell::read(masker),
        Syntax::Ini => ini::read(masker),
        Syntax::Json => json::read(masker, Nesting::new()),
        Syntax::TerraformState => json::read(masker, Nesting::of_terraform_state()),
        Syntax::Yaml => yaml::read(masker),
        Syntax::Toml => toml::read(masker),
        Syntax::Hcl => hcl::read(masker),
        Syntax::Xml => xml::read(masker),
        Syntax::GitConfig => git_config::read(masker),
        Syntax::Source => source::read(masker),
        Syntax::Text => source::read_text(masker),
        Syntax::Code => source::read_code(masker),
        Syntax::Netrc => logins::read_netrc(masker),
        Syntax::Pgpass => logins::read_pgpass(masker),
        Syntax::Htpasswd => logins::read_htpasswd(masker),
        Syntax::UrlList => logins::read_urls(masker),
    }
}
