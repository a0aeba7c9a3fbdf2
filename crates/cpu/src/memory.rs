//! Memory from the system, and the one way in which threads share a buffer for writing.

use std::{marker::PhantomData, ops::Range, ptr, slice};

use bytemuck::Pod;
use memmap2::{MmapMut, MmapRaw};
use oxherd_graph::Error;

const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes, aligned for any vector, which take memory only once they are touched.
#[derive(Default)]
pub struct Buffer {
    map: Option<MmapRaw>,
    bytes: Range<usize>,
}

impl Buffer {
    /// A buffer of which little may ever be used.
    pub fn sparse(size: usize) -> Result<Self, Error> {
        let map = MmapMut::map_anon(size).map_err(|cause| {
            Error::Memory(format!("cannot allocate {} MiB of memory: {cause}", size.div_ceil(1 << 20)))
        })?;
        Ok(Self { map: Some(map.into()), bytes: 0..size })
    }

    /// A buffer that will be used in full. It asks for huge pages, which fault in far faster.
    pub fn dense(size: usize) -> Result<Self, Error> {
        if size < HUGE_PAGE || !cfg!(target_os = "linux") {
            return Self::sparse(size);
        }
        let mut buffer = Self::sparse(size.saturating_add(HUGE_PAGE))?;
        let start = buffer.items::<u8>().as_ptr().align_offset(HUGE_PAGE);
        buffer.bytes = start..start + size;
        #[cfg(target_os = "linux")]
        if let Some(map) = &buffer.map {
            // Only advice: a kernel without huge pages refuses it.
            let _ = map.advise_range(memmap2::Advice::HugePage, start, size / HUGE_PAGE * HUGE_PAGE);
        }
        Ok(buffer)
    }

    #[inline]
    pub fn items<T: Pod>(&self) -> &[T] {
        // SAFETY: writing needs either `&mut self` or `share`, whose caller rules this call out.
        unsafe { self.share(0..self.bytes.len()).read(0..self.bytes.len() / size_of::<T>()) }
    }

    #[inline]
    pub fn items_mut<T: Pod>(&mut self) -> &mut [T] {
        // SAFETY: `self` is borrowed exclusively.
        unsafe { self.share(0..self.bytes.len()).part(0..self.bytes.len() / size_of::<T>()) }
    }

    /// Some of the bytes, as items that several threads can write.
    ///
    /// # Safety
    /// While the result is in use, those bytes are reached only by the rules of [`Disjoint`].
    #[inline(always)]
    pub unsafe fn share<T: Pod>(&self, bytes: Range<usize>) -> Disjoint<'_, T> {
        assert!(bytes.start <= bytes.end && bytes.end <= self.bytes.len());
        let start = self.map.as_ref().map_or(ptr::dangling_mut(), |map| {
            map.as_mut_ptr().wrapping_add(self.bytes.start + bytes.start).cast::<T>()
        });
        assert!(start.is_aligned());
        Disjoint { start, len: bytes.len() / size_of::<T>(), borrow: PhantomData }
    }

    /// Gives the system back the memory of its pages that lie within these bytes.
    pub fn discard(&mut self, bytes: Range<usize>) {
        let size = region::page::size();
        let start = (self.bytes.start + bytes.start).next_multiple_of(size);
        let length = ((self.bytes.start + bytes.end) / size * size).saturating_sub(start);
        #[cfg(unix)]
        if let Some(map) = self.map.as_ref().filter(|_| length > 0) {
            // SAFETY: `self` is borrowed exclusively, so nothing sees the bytes turn to zeros.
            let _ = unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, length) };
        }
        #[cfg(not(unix))]
        let _ = length;
    }

    /// The first `count` items. If it has fewer, the buffer is replaced and its contents are lost.
    pub fn at_least<T: Pod>(&mut self, count: usize) -> Result<&mut [T], Error> {
        if self.items::<T>().len() < count {
            *self = Self::default();
            *self = Self::dense(count.saturating_mul(size_of::<T>()))?;
        }
        Ok(&mut self.items_mut()[..count])
    }
}

/// Keeps bytes in memory until the guard is dropped.
pub fn lock(bytes: &[u8]) -> Result<region::LockGuard, Error> {
    region::lock(bytes.as_ptr(), bytes.len()).map_err(|cause| {
        let size = bytes.len().div_ceil(1 << 20);
        Error::Memory(format!(
            "cannot lock {size} MiB of weights in memory: {cause}; raise the limit with `ulimit -l`, or do not lock them"
        ))
    })
}

/// How many more bytes this process can keep resident, where the system says.
pub fn available() -> Option<u64> {
    let mut system = sysinfo::System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    let in_cgroup = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    Some(system.available_memory()).filter(|&bytes| bytes > 0).into_iter().chain(in_cgroup).min()
}

/// A slice that several threads write at once, each in parts of its own.
#[derive(Clone)]
pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a thread reaches the items only through `part`, whose callers keep their parts apart.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(items: &'a mut [T]) -> Self {
        Self { start: items.as_mut_ptr(), len: items.len(), borrow: PhantomData }
    }

    /// A view of some of the items, under the same rules.
    #[inline(always)]
    pub fn narrow(&self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        Self { start: self.start.wrapping_add(range.start), len: range.len(), borrow: PhantomData }
    }

    /// Where an item is, or would be.
    #[inline(always)]
    pub fn address(&self, index: usize) -> *const T {
        self.start.wrapping_add(index)
    }

    /// Some of the items, to write.
    ///
    /// # Safety
    /// No other part that overlaps this one may be in use while it is.
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        let Self { start, len, .. } = self.narrow(range);
        // SAFETY: the range is in bounds, and the caller vouches that it is not shared.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }

    /// Some of the items, to read.
    ///
    /// # Safety
    /// No part that overlaps this one may be written while it is in use.
    #[inline(always)]
    pub unsafe fn read(&self, range: Range<usize>) -> &'a [T] {
        let Self { start, len, .. } = self.narrow(range);
        // SAFETY: the range is in bounds, and the caller vouches that nothing writes it.
        unsafe { slice::from_raw_parts(start, len) }
    }
}
