//! Gives an agent the image that the user pastes or drags into its terminal.
//!
//! Nothing inside can ask for an image. The supervisor relays the terminal, and so sees the user's
//! gesture first (`input`). It fetches that one image (`clipboard`, `dropped`), logs it, and copies
//! it into the sandbox's `/tmp`. In place of the gesture, the agent gets a paste of the copy's path,
//! which agents take as an attachment. `output` follows what the command tells the terminal.

mod clipboard;
mod dropped;
mod image;
mod input;
mod output;
mod wanted;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use approvals::RunContext;
use common::{in_root, lock};
use launcher::FileSystem;
use lens::{Action, Body, FileEvent};
use nix::fcntl::{OFlag, ResolveFlag, openat};
use nix::sys::stat::Mode;
use workspace::View;

use image::{Image, Refusal};
use input::{Gesture, InputScanner, PASTE_END, PASTE_START};
use output::OutputScanner;

pub use input::ends_within_paste;
pub use wanted::is_wanted;

/// The directory inside that gets the copies.
const DIRECTORY: &str = "/tmp";
/// What the log has in place of a path, for an image from the clipboard.
const CLIPBOARD: &str = "clipboard";

/// Turns the user's gestures into images inside the sandbox.
pub struct ImagePaste {
    context: Arc<RunContext>,
    view: Arc<View>,
    file_system: Arc<FileSystem>,
    input: Mutex<InputScanner>,
    output: Mutex<OutputScanner>,
    has_named_missing_program: AtomicBool,
}

impl ImagePaste {
    pub fn new(context: Arc<RunContext>, view: Arc<View>, file_system: Arc<FileSystem>) -> Self {
        let (input, output, has_named_missing_program) = Default::default();
        Self { context, view, file_system, input, output, has_named_missing_program }
    }

    /// Call it with all that the command writes to its terminal, before the user's terminal gets it.
    pub fn watch_output(&self, bytes: &[u8]) {
        lock(&self.output).push(bytes);
    }

    /// Writes to `to` what was read from the user's terminal, with a path in place of each gesture.
    /// `arrival` is when the first of the keys came.
    pub fn forward(&self, keys: &[u8], arrival: Instant, mut to: &File) -> io::Result<()> {
        let mut input = lock(&self.input);
        let (mut bytes, mut done) = (Vec::new(), 0);
        for (at, gesture) in input.scan(keys, arrival) {
            let takes_pastes = lock(&self.output).takes_pastes();
            if takes_pastes && let Some(text) = self.text_for(gesture) {
                bytes.extend(
                    [&keys[done..at.start], PASTE_START, text.as_bytes(), PASTE_END].concat(),
                );
                done = at.end;
            }
        }
        bytes.extend(&keys[done..]);
        let written = to.write_all(&bytes);
        input.note_forwarded(Instant::now());
        written
    }

    /// What the agent gets in place of the gesture. `None` if the gesture is not about an image.
    fn text_for(&self, gesture: Gesture<'_>) -> Option<String> {
        let (source, image) = match gesture {
            Gesture::PasteKey => (CLIPBOARD.into(), clipboard::read(&self.context).transpose()?),
            Gesture::Paste(text) => {
                let named = dropped::images_in(text, &self.context);
                let paths = Vec::from_iter(
                    named.iter().filter(|path| dropped::is_outside(path, &self.view)),
                );
                let is_copied = !named.is_empty() && lock(&self.output).may_have_copied(text);
                let image = match &paths[..] {
                    [] => {
                        return dropped::without_links(&named, &self.context)
                            .filter(|_| !is_copied);
                    }
                    _ if is_copied => Err(Refusal::CopiedByCommand),
                    [path] => dropped::read(path, &self.context),
                    _ => Err(Refusal::Several),
                };
                (paths[0].to_string_lossy().into_owned(), image)
            }
        };
        // Ctrl-V has other uses, as in an editor that the agent has opened.
        if matches!(image, Err(Refusal::NoProgram(_)))
            && self.has_named_missing_program.swap(true, Ordering::Relaxed)
        {
            return None;
        }
        let outcome = image.and_then(|image| self.release(&image, &source).map_err(Refusal::Copy));
        Some(outcome.unwrap_or_else(|refusal| self.refuse(&refusal, source)))
    }

    /// Logs the image, then copies it in, and returns its path inside.
    fn release(&self, image: &Image, source: &str) -> io::Result<String> {
        let name = format!("sandbox-image-{}.{}", common::new_id()?, image.extension);
        let path = format!("{DIRECTORY}/{name}");
        self.context.journal.record(Body::File(FileEvent {
            action: Action::Allowed,
            op: "paste".into(),
            path: path.clone(),
            from: Some(source.into()),
            rule: Some("the user pasted it".into()),
            ..FileEvent::default()
        }))?;
        let (root, links) = (self.file_system.root(), ResolveFlag::RESOLVE_NO_SYMLINKS);
        let directory = in_root::locate(root, Path::new(DIRECTORY), OFlag::O_DIRECTORY, links)?;
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = openat(directory, name.as_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?;
        File::from(file).write_all(&image.bytes)?;
        Ok(path)
    }

    /// Logs the refusal, and returns it as text for the agent's prompt. A full-screen agent would
    /// draw over a message anywhere else.
    fn refuse(&self, refusal: &Refusal, source: String) -> String {
        let _ = self.context.journal.record(Body::File(FileEvent {
            action: Action::Blocked,
            op: "paste".into(),
            path: source,
            reason: Some(refusal.to_string()),
            ..FileEvent::default()
        }));
        common::text::escape(&format!("[sandbox: no image was pasted: {refusal}]"))
    }
}
