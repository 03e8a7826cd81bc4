//! What counts as an image, and why one is not pasted.

use std::io;

/// The size of the largest image.
pub const MAX_MEGABYTES: u64 = 32;
/// The formats that models take, as MIME types, in the order of preference.
pub const TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/webp", "image/gif"];
/// The extensions of those formats' files.
pub const EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "webp", "gif"];

/// Bytes that start as an image does.
pub struct Image {
    pub bytes: Vec<u8>,
    pub extension: &'static str,
}

/// Why the agent does not get an image. The agent reads this too, so it names no path.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it is not a PNG, JPEG, WebP or GIF image")]
    NotAnImage,
    #[error("drag one image at a time")]
    Several,
    #[error("the command may have put that path on your clipboard; copy the file into the project")]
    CopiedByCommand,
    #[error("its path leads through a link that a sandbox could have made; drag the file itself")]
    PlantedLink,
    #[error("install {0} outside the sandbox, or drag the image's file here")]
    NoProgram(&'static str),
    #[error("cannot read it: {0}")]
    Read(#[from] io::Error),
    #[error("cannot copy it into the sandbox: {0}")]
    Copy(io::Error),
}

impl Image {
    /// Goes by the signature alone, as the process that holds the keys should decode no image.
    pub fn new(bytes: Vec<u8>) -> Result<Self, Refusal> {
        let has = |at: usize, part: &[u8]| bytes.get(at..at + part.len()) == Some(part);
        let extension = match () {
            () if has(0, b"\x89PNG\r\n\x1a\n") && has(12, b"IHDR") => "png",
            () if has(0, b"\xff\xd8\xff") => "jpg",
            () if has(0, b"RIFF") && has(8, b"WEBPVP8") => "webp",
            () if has(0, b"GIF87a") || has(0, b"GIF89a") => "gif",
            () => return Err(Refusal::NotAnImage),
        };
        Ok(Self { bytes, extension })
    }
}
