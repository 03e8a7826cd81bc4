//! Gives a held call its [`Answer`], in the form that this system call has for its result.

use std::ffi::{CStr, OsString};
use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_writev};
use nix::unistd::Pid;

use super::file_call::Answer;
use super::kernel;

/// The most that is read of a directory for one call.
const MAX_LISTING_BYTES: usize = 64 << 10;
/// Where `struct linux_dirent64` has its length, and where its name starts.
const ENTRY_LENGTH_OFFSET: usize = 16;
const ENTRY_NAME_OFFSET: usize = 19;

/// How a system call returns what it was asked for.
#[derive(Clone, Copy, Default)]
pub(super) enum ResultForm {
    /// As its return value alone.
    #[default]
    Number,
    Descriptor {
        close_on_exec: bool,
    },
    /// As a `struct stat` at this address.
    Stat(u64),
    /// As a `struct statx`, with the fields that `mask` asks for.
    Statx {
        address: u64,
        mask: u32,
    },
    /// As entries of the directory that `process` has open as `fd`.
    Entries {
        process: Pid,
        fd: i32,
        address: u64,
        len: usize,
    },
}

/// A call that waits for its answer.
pub(super) struct Held<'a> {
    pub listener: BorrowedFd<'a>,
    pub id: u64,
    pub thread: Pid,
    pub form: ResultForm,
}

impl Held<'_> {
    /// Fails if the calling thread has died.
    pub fn reply(&self, answer: Answer) -> nix::Result<()> {
        let result = match (answer, self.form) {
            (Answer::Continue, _) => return kernel::proceed(self.listener, self.id),
            (Answer::Fail(errno), _) => Err(errno),
            (Answer::Done, _) => Ok(0),
            (Answer::File(file), ResultForm::Descriptor { close_on_exec }) => {
                kernel::add_descriptor(self.listener, self.id, file.as_fd(), close_on_exec)
            }
            (Answer::File(file), ResultForm::Stat(address)) => {
                kernel::raw_stat(file.as_fd()).and_then(|status| self.write(address, &status))
            }
            (Answer::File(file), ResultForm::Statx { address, mask }) => {
                kernel::raw_statx(file.as_fd(), mask)
                    .and_then(|status| self.write(address, &status))
            }
            (Answer::Omit(names), ResultForm::Entries { process, fd, address, len }) => {
                next_entries(process, fd, len, &names)
                    .and_then(|entries| self.write(address, &entries).and(Ok(entries.len() as i64)))
            }
            (Answer::File(_) | Answer::Omit(_), _) => Err(Errno::EIO),
        };
        kernel::finish(self.listener, self.id, result)
    }

    /// Writes to the caller's memory, and returns 0 as the call's result.
    fn write(&self, address: u64, bytes: &[u8]) -> nix::Result<i64> {
        // Once the thread has died, its ID could pass to a process of the host.
        kernel::check_still_held(self.listener, self.id)?;
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        match process_vm_writev(self.thread, &[IoSlice::new(bytes)], &remote)? {
            written if written == bytes.len() => Ok(0),
            _ => Err(Errno::EFAULT),
        }
    }
}

/// Reads on in a directory of the caller's. The result is empty only at the directory's end.
fn next_entries(process: Pid, fd: i32, len: usize, omitted: &[OsString]) -> nix::Result<Vec<u8>> {
    // The copy shares its position with the caller's descriptor.
    let directory = kernel::copy_descriptor(process, fd)?;
    loop {
        let entries = kernel::raw_entries(directory.as_fd(), len.min(MAX_LISTING_BYTES))?;
        let kept = without(&entries, omitted);
        if entries.is_empty() || !kept.is_empty() {
            return Ok(kept);
        }
    }
}

fn without(mut entries: &[u8], omitted: &[OsString]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(entries.len());
    while let Some(&[low, high]) = entries.get(ENTRY_LENGTH_OFFSET..ENTRY_LENGTH_OFFSET + 2) {
        let (entry, rest) = entries.split_at(u16::from_ne_bytes([low, high]).into());
        let name = CStr::from_bytes_until_nul(&entry[ENTRY_NAME_OFFSET..]).unwrap_or_default();
        if !omitted.iter().any(|omitted| omitted.as_encoded_bytes() == name.to_bytes()) {
            kept.extend(entry);
        }
        entries = rest;
    }
    kept
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_listing_goes_on_past_a_batch_that_is_all_omitted() {
        let directory = tempfile::tempdir().unwrap();
        let omitted = ["a", "b", "c", ".", ".."].map(OsString::from);
        for name in ["a", "b", "c", "kept"] {
            fs::write(directory.path().join(name), "").unwrap();
        }
        let open = File::open(&directory).unwrap();
        // There is room for one entry at a time.
        let next = || next_entries(Pid::this(), open.as_raw_fd(), 24, &omitted).unwrap();
        assert!(next()[ENTRY_NAME_OFFSET..].starts_with(b"kept\0"));
        assert!(next().is_empty());
    }
}
