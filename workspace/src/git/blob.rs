//! Compares a tracked file with its entry in the index, and reads its committed content.
//!
//! The command can forge the entry. That gains it nothing: an ID matches a file only for one who knows
//! the whole content, and an object is read only from files that the command could read itself.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::PathBuf;

use super::format::index::{Entry, Status};
use super::git_directory::{GitDirectory, open_regular};
use super::objects::Objects;
use crate::tree::{Handle, Tree};

/// A larger file is not compared, because the command would wait too long while it is read.
const MAX_COMPARED_BYTES: u64 = 256 << 20;

/// A regular file's entry in an index.
pub(crate) struct Blob {
    pub(super) entry: Entry,
    pub(super) git_directory: PathBuf,
}

impl Blob {
    /// The object's ID.
    pub fn id(&self) -> &[u8] {
        self.entry.id.as_bytes()
    }

    /// Whether `file` holds this object, perhaps with CRLF line ends. `bytes` is the file's content,
    /// if the caller has read it. The status in the entry plays no part: anyone can copy it from `stat`.
    pub fn is_content_of(&self, file: &Handle, bytes: Option<&[u8]>) -> bool {
        let len = file.metadata.len();
        let outcome = match bytes {
            Some(bytes) => self.matches(bytes.len() as u64, || Ok(bytes)),
            None if len > MAX_COMPARED_BYTES => return false,
            // The extra byte makes the hash differ if the file has grown.
            None => self.matches(len, || Ok(BufReader::new(open_regular(file)?.take(len + 1)))),
        };
        outcome.unwrap_or(false)
    }

    /// Whether the index records the status that `file` has, so that git takes it for unchanged.
    pub fn has_status_of(&self, file: &Handle) -> bool {
        self.entry.status == Status::of(&file.metadata)
    }

    /// Reads the object as git would check it out. `like` is the content of the checked-out file.
    pub fn read(&self, tree: &Tree, max_bytes: u64, like: Option<&[u8]>) -> io::Result<Vec<u8>> {
        let git_directory = GitDirectory::at(tree, self.git_directory.clone())?;
        let content = Objects::new(tree, &git_directory)?.read("blob", &self.entry.id)?;
        if content.len() as u64 > max_bytes {
            return Err(ErrorKind::FileTooLarge.into());
        }
        // git leaves a binary file as it is, and also one that was committed with carriage returns.
        if content.contains(&0) || content.contains(&b'\r') {
            return Ok(content);
        }
        let converted = Vec::from_iter(content.split(|&byte| byte == b'\n')).join(&b"\r\n"[..]);
        // The recorded length tells what git did, even if an editor has changed the line ends since.
        let has_crlf = match self.entry.status.len as usize {
            len if len == content.len() => false,
            len if len == converted.len() => true,
            _ => like.is_some_and(|like| like.windows(2).any(|pair| pair == b"\r\n")),
        };
        Ok(if has_crlf { converted } else { content })
    }

    /// `open` yields the `len` bytes to compare, and is called again for each pass over them.
    fn matches<R: BufRead>(&self, len: u64, open: impl Fn() -> io::Result<R>) -> io::Result<bool> {
        let algorithm = self.entry.id.algorithm;
        let (mut hash, mut converted_len) = (algorithm.start("blob", len), 0);
        each_part(open()?, |part, is_cr_of_crlf| {
            hash.update(part);
            converted_len += if is_cr_of_crlf { 0 } else { part.len() as u64 };
        })?;
        let is_same = hash.finish().as_ref() == self.id();
        if is_same || converted_len == len {
            return Ok(is_same);
        }
        let mut hash = algorithm.start("blob", converted_len);
        each_part(open()?, |part, is_cr_of_crlf| {
            if !is_cr_of_crlf {
                hash.update(part);
            }
        })?;
        Ok(hash.finish().as_ref() == self.id())
    }
}

/// Calls `visit` with all of `input`, in parts. Each carriage return is a part of its own, and the
/// second argument says whether it is followed by a line feed.
fn each_part(mut input: impl BufRead, mut visit: impl FnMut(&[u8], bool)) -> io::Result<()> {
    while let buffer @ [first, ..] = input.fill_buf()? {
        if *first == b'\r' {
            input.consume(1);
            visit(b"\r", input.fill_buf()?.starts_with(b"\n"));
        } else {
            let len = buffer.iter().position(|&byte| byte == b'\r').unwrap_or(buffer.len());
            visit(&buffer[..len], false);
            input.consume(len);
        }
    }
    Ok(())
}
