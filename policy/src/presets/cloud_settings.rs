//! Finds the user's own settings for the AWS CLI and for gcloud, and reads single values from them.

use std::path::PathBuf;

use common::paths;
use ini::{Ini, ParseOption};

use crate::host_command::tainted_by;
use crate::project::Project;
use crate::system::nonempty_variable;

const MAX_MEGABYTES: u64 = 4;

/// The AWS CLI's config file, and then its credentials file.
pub fn aws_files(project: &Project) -> [PathBuf; 2] {
    let file = |variable, default| locate(project, variable, default);
    [
        file("AWS_CONFIG_FILE", ".aws/config"),
        file("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
    ]
}

/// A setting of an AWS profile. With no `profile`, it is the one that the CLI would use.
pub fn aws_setting(project: &Project, profile: Option<&str>, key: &str) -> Option<String> {
    let profile =
        profile.map(String::from).or_else(|| variable("AWS_PROFILE")).unwrap_or("default".into());
    let [config, credentials] = aws_files(project);
    setting(project, credentials, &[&profile], key)
        .or_else(|| setting(project, config, &[&format!("profile {profile}"), &profile], key))
}

/// The command lines that the AWS CLI may run for a credential, in any profile.
pub fn aws_processes(project: &Project) -> Vec<String> {
    let texts =
        Vec::from_iter(aws_files(project).into_iter().filter_map(|file| read(project, file)));
    let lines = texts.iter().flat_map(|text| text.lines());
    lines
        .filter(|line| line.trim_start().starts_with("credential_process"))
        .map(String::from)
        .collect()
}

/// The directory of gcloud's settings and logins.
pub fn gcloud_directory(project: &Project) -> PathBuf {
    locate(project, "CLOUDSDK_CONFIG", ".config/gcloud")
}

/// The project in a configuration of gcloud's, or in its active one.
pub(crate) fn gcloud_project(project: &Project, configuration: Option<&str>) -> Option<String> {
    let directory = gcloud_directory(project);
    let active =
        || read(project, directory.join("active_config")).map(|text| text.trim().to_owned());
    let name = configuration
        .map(String::from)
        .or_else(|| variable("CLOUDSDK_ACTIVE_CONFIG_NAME"))
        .or_else(active);
    let file =
        directory.join(format!("configurations/config_{}", name.as_deref().unwrap_or("default")));
    setting(project, file, &["core"], "project")
}

pub(crate) fn variable(name: &str) -> Option<String> {
    nonempty_variable(name)?.into_string().ok()
}

fn locate(project: &Project, variable: &str, default: &str) -> PathBuf {
    let named =
        nonempty_variable(variable).map(|path| project.absolute(path.as_ref(), "/".as_ref()));
    named.unwrap_or_else(|| project.state.home.join(default))
}

fn setting(project: &Project, file: PathBuf, sections: &[&str], key: &str) -> Option<String> {
    let options =
        ParseOption { enabled_quote: false, enabled_escape: false, ..ParseOption::default() };
    let settings = Ini::load_from_str_opt(&read(project, file)?, options).ok()?;
    let value = sections.iter().find_map(|section| settings.get_from(Some(*section), key))?;
    Some(value.to_owned()).filter(|value| !value.is_empty())
}

/// These settings choose hosts, so a file that a sandbox could have written does not count.
fn read(project: &Project, file: PathBuf) -> Option<String> {
    if tainted_by(project, &[], &file).is_some() {
        return None;
    }
    let bytes = paths::read(&paths::resolve(&file).ok()?.real, MAX_MEGABYTES).ok()?;
    Some(String::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}').into())
}
