//! Keeps a process that mostly waits small.

/// Call this before any thread starts. A fresh page costs more than all that is then done with it, so
/// freed blocks are kept for the next use, until [`trim`].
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

/// Gives the heap's free memory back to the kernel. Call it once the start is over.
pub fn trim() {
    // SAFETY: it may be called at any time.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
