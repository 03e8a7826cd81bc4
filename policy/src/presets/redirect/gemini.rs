//! Gemini CLI is redirected by variables, which it also takes from the first `.env` file that it finds.

use std::path::{Path, PathBuf};

use anyhow::Result;
use common::text::shown;

use super::reader::Reader;
use crate::settings::Format;

const SYSTEM: &str = "/etc/gemini-cli/settings.json";
/// The ways to sign in with which it sends its key to another service.
const OTHER_SERVICES: [&str; 2] = ["gateway", "vertex-ai"];

pub fn read(reader: &mut Reader<'_>) -> Result<()> {
    let (home, here) = (
        reader.path_in("GEMINI_CLI_HOME").unwrap_or(reader.home().into()),
        &reader.project.directory,
    );
    let env_files = |place: &Path| [place.join(".gemini/.env"), place.join(".env")];
    let first = here.ancestors().chain([&*home]).flat_map(env_files).find(|file| file.is_file());
    first.iter().try_for_each(|file| reader.dotenv(file))?;
    for file in [
        PathBuf::from(SYSTEM),
        home.join(".gemini/settings.json"),
        here.join(".gemini/settings.json"),
    ] {
        let settings = reader.settings(&file, Format::Json)?;
        if OTHER_SERVICES.iter().any(|kind| settings["security"]["auth"]["selectedType"] == *kind) {
            reader.other_service(format!("security.auth.selectedType in {}", shown(&file)));
        }
    }
    Ok(())
}
