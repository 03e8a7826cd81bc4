//! Reads a system call's arguments from the memory of the calling process.

use std::ffi::OsString;
use std::io::IoSliceMut;
use std::os::unix::ffi::OsStringExt;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// No page is smaller, so a read within one aligned block of this size succeeds or fails as a
/// whole.
const MIN_PAGE_BYTES: usize = 4096;
/// The first read of a call is kept to this length, since it is nearly always of one short path.
const FIRST_READ_BYTES: usize = 256;
/// The kernel's limit for one argument of a program.
const MAX_STRING_BYTES: usize = 128 << 10;

/// A reader of one thread's memory. It caches the last block, because a program's arguments lie
/// side by side.
pub(super) struct Memory {
    thread: Pid,
    /// The address at which `bytes` starts.
    start: usize,
    bytes: Vec<u8>,
}

/// Fails where no process may read another's memory, as under Yama's strictest setting.
pub(super) fn check_access(process: Pid) -> nix::Result<()> {
    match Memory::of(process).rest_of_page(0) {
        Ok(_) | Err(Errno::EFAULT) => Ok(()),
        Err(errno) => Err(errno),
    }
}

impl Memory {
    pub fn of(thread: Pid) -> Self {
        Self { thread, start: 0, bytes: Vec::new() }
    }

    /// Reads a string up to its NUL.
    pub fn c_string(&mut self, address: u64) -> Option<OsString> {
        let mut text = Vec::new();
        while text.len() < MAX_STRING_BYTES {
            let bytes = self.rest_of_page((address as usize).checked_add(text.len())?).ok()?;
            let end = bytes.iter().position(|&byte| byte == 0);
            text.extend(&bytes[..end.unwrap_or(bytes.len())]);
            if end.is_some() {
                return Some(OsString::from_vec(text));
            }
        }
        None
    }

    pub fn array<const N: usize>(&mut self, address: u64) -> Option<[u8; N]> {
        let mut array = [0; N];
        for (offset, byte) in array.iter_mut().enumerate() {
            *byte = *self.rest_of_page((address as usize).checked_add(offset)?).ok()?.first()?;
        }
        Some(array)
    }

    /// Reads element `index` of an array of 64-bit numbers.
    pub fn u64_at(&mut self, address: u64, index: usize) -> Option<u64> {
        self.array(address.checked_add(8 * index as u64)?).map(u64::from_ne_bytes)
    }

    /// Returns some bytes from `address` on, and none past the end of its page.
    fn rest_of_page(&mut self, address: usize) -> nix::Result<&[u8]> {
        if address.checked_sub(self.start).is_none_or(|offset| offset >= self.bytes.len()) {
            let limit = if self.bytes.is_empty() { FIRST_READ_BYTES } else { MIN_PAGE_BYTES };
            let mut bytes = vec![0; limit.min(MIN_PAGE_BYTES - address % MIN_PAGE_BYTES)];
            let remote = [RemoteIoVec { base: address, len: bytes.len() }];
            process_vm_readv(self.thread, &mut [IoSliceMut::new(&mut bytes)], &remote)?;
            (self.start, self.bytes) = (address, bytes);
        }
        Ok(&self.bytes[address - self.start..])
    }
}
