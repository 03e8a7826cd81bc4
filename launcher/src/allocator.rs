//! Tunes glibc's allocator for a process that starts in a hurry and then mostly waits.
//!
//! With any other C library, both functions do nothing.

/// Makes the allocator keep freed blocks for reuse, until [`trim`]. Faulting in a fresh page costs
/// more than the work that is then done on the page.
///
/// Call this before any thread starts.
pub fn tune() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set numbers, and no other thread allocates.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
        // Turn fast bins off. With them, each large allocation, such as hyper's buffer for HTTP
        // headers, would first merge all the small free blocks.
        libc::mallopt(libc::M_MXFAST, 0);
    }
}

/// Gives the heap's free memory back to the kernel. Call it once start-up is over.
pub fn trim() {
    // SAFETY: `malloc_trim` may be called at any time.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
