//! Reads the image file that the user has dropped on the terminal, which then pastes its path.

use std::path::{Path, PathBuf};

use approvals::RunContext;
use common::paths;
use common::text::shell_words;
use url::Url;
use workspace::View;

use super::image::{EXTENSIONS, Image, MAX_MEGABYTES, Refusal};

/// The image files that `text` names. Empty if `text` has anything but paths of images, so that a
/// pasted log or message releases nothing.
pub fn images_in(text: &str, context: &RunContext) -> Vec<PathBuf> {
    let text = text.trim();
    let image_at = |word: &str| {
        let path = path_in(word, &context.project.state.home)?;
        let extension = path.extension()?.to_str()?.to_ascii_lowercase();
        (EXTENSIONS.contains(&extension.as_str()) && path.is_file()).then_some(path)
    };
    // Some terminals do not quote a path that has spaces.
    image_at(text)
        .map(|path| vec![path])
        .or_else(|| shlex::split(text)?.iter().map(|word| image_at(word)).collect())
        .unwrap_or_default()
}

/// Whether the sandbox lacks the file. One in a directory that it has is left to the mounts and the masks.
pub fn is_outside(path: &Path, view: &View) -> bool {
    paths::resolve(path).is_ok_and(|path| view.access(&path.real).is_none())
}

/// The real paths of `images`, if one is named through a link of the user's, which the sandbox may lack.
pub fn without_links(images: &[PathBuf], context: &RunContext) -> Option<String> {
    let resolve = |path: &PathBuf| context.project.resolve(path, &context.writable).ok();
    let resolved: Vec<_> = images.iter().map(resolve).collect::<Option<_>>()?;
    let words: Vec<_> = resolved.iter().map(|path| path.real.to_str()).collect::<Option<_>>()?;
    resolved.iter().any(|path| !path.links.is_empty()).then(|| shell_words(&words))
}

pub fn read(path: &Path, context: &RunContext) -> Result<Image, Refusal> {
    let path = context.project.resolve(path, &context.writable).or(Err(Refusal::PlantedLink))?;
    Image::new(paths::read(&path.real, MAX_MEGABYTES)?)
}

fn path_in(word: &str, home: &Path) -> Option<PathBuf> {
    match word.strip_prefix("~/") {
        Some(rest) => Some(home.join(rest)),
        None if word.starts_with("file://") => Url::parse(word).ok()?.to_file_path().ok(),
        None => word.starts_with('/').then(|| word.into()),
    }
}
