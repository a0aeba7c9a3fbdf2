//! The calls that differ between operating systems, and all of the crate's `unsafe`.

use std::fs::File;
use std::io;

use memmap2::Mmap;

/// Maps a whole file for reading. No page is read until it is touched.
pub(crate) fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the mapping is read-only, and is seen only as bytes, for which any content is valid.
    // No program can stop another from changing a mapped file; this crate's writer replaces files
    // by renaming, which leaves existing mappings intact.
    unsafe { Mmap::map(file) }
}

#[cfg(unix)]
pub(crate) fn read_at(file: &File, buf: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, buf, offset)
}

#[cfg(windows)]
pub(crate) fn read_at(file: &File, buf: &mut [u8], offset: u64) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, buf, offset)
}

/// Makes reads bypass the page cache, or use it again.
#[cfg(target_os = "linux")]
pub(crate) fn set_direct(file: &File, on: bool) -> io::Result<()> {
    use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
    let mut flags = fcntl_getfl(file)?;
    flags.set(OFlags::DIRECT, on);
    Ok(fcntl_setfl(file, flags)?)
}

#[cfg(target_os = "macos")]
pub(crate) fn set_direct(file: &File, on: bool) -> io::Result<()> {
    Ok(rustix::fs::fcntl_nocache(file, on)?)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub(crate) fn set_direct(_: &File, _: bool) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Keeps the pages under `bytes` in memory until they are unmapped.
#[cfg(unix)]
pub(crate) fn lock(bytes: &[u8]) -> io::Result<()> {
    // POSIX lets a system insist on an address that starts a page.
    let lead = bytes.as_ptr().addr() % rustix::param::page_size();
    let start = bytes.as_ptr().wrapping_sub(lead).cast_mut().cast();
    // SAFETY: the range covers only pages that `bytes` lies in, so it is mapped and readable, and
    // locking neither reads nor changes its content.
    Ok(unsafe { rustix::mm::mlock(start, lead + bytes.len()) }?)
}

#[cfg(windows)]
pub(crate) fn lock(bytes: &[u8]) -> io::Result<()> {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetProcessWorkingSetSize(process: isize, least: *mut usize, most: *mut usize) -> i32;
        fn SetProcessWorkingSetSize(process: isize, least: usize, most: usize) -> i32;
        fn VirtualLock(address: *const u8, size: usize) -> i32;
    }
    const THIS_PROCESS: isize = -1;
    // A process may lock only as much as its least working set, so that grows first.
    let (mut least, mut most, more) = (0, 0, bytes.len() + (64 << 10));
    // SAFETY: the two out-pointers are live locals, and locking neither reads nor changes `bytes`.
    let locked = unsafe {
        GetProcessWorkingSetSize(THIS_PROCESS, &raw mut least, &raw mut most) != 0
            && SetProcessWorkingSetSize(THIS_PROCESS, least + more, most + more) != 0
            && VirtualLock(bytes.as_ptr(), bytes.len()) != 0
    };
    if locked { Ok(()) } else { Err(io::Error::last_os_error()) }
}
