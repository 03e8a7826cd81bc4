//! Gemini CLI is redirected by variables, which it also takes from the first `.env` file that it finds.

use std::path::{Path, PathBuf};

use common::text::escape_path;

use super::reader::{Reader, Result};
use crate::settings::Format;

const SYSTEM: &str = "/etc/gemini-cli/settings.json";
/// The ways to sign in with which Gemini CLI sends its key to another service.
const OTHER_SERVICES: [&str; 2] = ["gateway", "vertex-ai"];

pub fn read(reader: &mut Reader<'_>) -> Result<()> {
    let home = reader.path_in("GEMINI_CLI_HOME").unwrap_or(reader.home().into());
    let here = &reader.project.directory;
    let env_files = |directory: &Path| [directory.join(".gemini/.env"), directory.join(".env")];
    let mut env_files = here.ancestors().chain([&*home]).flat_map(env_files);
    if let Some(file) = env_files.find(|file| file.is_file()) {
        reader.dotenv(&file)?;
    }
    for file in [
        PathBuf::from(SYSTEM),
        home.join(".gemini/settings.json"),
        here.join(".gemini/settings.json"),
    ] {
        let settings = reader.settings(&file, Format::Json)?;
        if OTHER_SERVICES.iter().any(|kind| settings["security"]["auth"]["selectedType"] == *kind) {
            reader.other_service(format!("security.auth.selectedType in {}", escape_path(&file)));
        }
    }
    Ok(())
}
