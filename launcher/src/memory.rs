//! Keeps a process that mostly waits small.

use std::ffi::{c_int, c_void};

/// Call this before any thread starts. A fresh page costs more than all that is then done with it, so
/// freed blocks are kept for the next use, until [`shed`].
pub fn tune() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set numbers, and no other thread allocates.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
        // Each large block, such as hyper takes for a head, would first merge all the small ones.
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

/// Gives back free memory, and unmaps the code and constants that have been used so far. They stay in
/// the page cache, and what is needed again is mapped again.
pub fn shed() {
    // SAFETY: it may be called at any time.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
    // SAFETY: the callback has the type that it asks for, and takes no data.
    unsafe { libc::dl_iterate_phdr(Some(unmap_constant_segments), std::ptr::null_mut()) };
}

unsafe extern "C" fn unmap_constant_segments(
    object: *mut libc::dl_phdr_info,
    _: usize,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the loader passes an object that stays loaded for this call, with this many headers.
    let (base, headers, page) = unsafe {
        let object = &*object;
        let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        (object.dlpi_addr, headers, libc::sysconf(libc::_SC_PAGESIZE) as u64)
    };
    let is_constant =
        |own: &&libc::Elf64_Phdr| own.p_type == libc::PT_LOAD && own.p_flags & libc::PF_W == 0;
    for segment in headers.iter().filter(is_constant) {
        // Only whole pages: a neighbour may share the first and the last.
        let start = (base + segment.p_vaddr).next_multiple_of(page);
        let length =
            (base + segment.p_vaddr + segment.p_filesz).saturating_sub(start) / page * page;
        // SAFETY: position-independent code is never written to, so these pages come back from the
        // file as they were.
        unsafe { libc::madvise(start as *mut c_void, length as usize, libc::MADV_DONTNEED) };
    }
    0
}
