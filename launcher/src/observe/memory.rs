//! Reads a call's arguments out of its process.

use std::ffi::OsString;
use std::io::IoSliceMut;
use std::os::unix::ffi::OsStringExt;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

/// No page is smaller, so a read within one of these succeeds or fails whole.
const PAGE: usize = 4096;
/// The kernel's limit for one argument of a program.
const LONGEST_TEXT: usize = 128 << 10;

/// Keeps the last stretch that it has read, as a program's arguments lie side by side.
pub struct Memory {
    thread: Pid,
    start: usize,
    bytes: Vec<u8>,
}

/// Fails where no process may read another's memory, as under Yama's strictest setting.
pub fn check_access(process: Pid) -> nix::Result<()> {
    match Memory::of(process).from(0) {
        Ok(_) | Err(Errno::EFAULT) => Ok(()),
        Err(errno) => Err(errno),
    }
}

impl Memory {
    pub fn of(thread: Pid) -> Self {
        Self { thread, start: 0, bytes: Vec::new() }
    }

    /// A C string.
    pub fn text(&mut self, address: u64) -> Option<OsString> {
        let mut text = Vec::new();
        while text.len() < LONGEST_TEXT {
            let bytes = self.from((address as usize).checked_add(text.len())?).ok()?;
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
            *byte = *self.from((address as usize).checked_add(offset)?).ok()?.first()?;
        }
        Some(array)
    }

    /// One of a row of 64-bit words.
    pub fn word(&mut self, address: u64, index: usize) -> Option<u64> {
        self.array(address.checked_add(8 * index as u64)?).map(u64::from_ne_bytes)
    }

    /// Up to the end of the page.
    fn from(&mut self, address: usize) -> nix::Result<&[u8]> {
        if address.checked_sub(self.start).is_none_or(|offset| offset >= self.bytes.len()) {
            let mut bytes = vec![0; PAGE - address % PAGE];
            let remote = [RemoteIoVec { base: address, len: bytes.len() }];
            process_vm_readv(self.thread, &mut [IoSliceMut::new(&mut bytes)], &remote)?;
            (self.start, self.bytes) = (address, bytes);
        }
        Ok(&self.bytes[address - self.start..])
    }
}
