//! The arrays that rlkit and Python share. They take turns: Python touches them only between a
//! request and its reply.

use std::fs::File;
use std::io;

use memmap2::MmapRaw;
use serde::Deserialize;

/// A file with no name, so that nothing is left behind however the processes end.
pub(super) fn anonymous_file() -> io::Result<File> {
    #[cfg(target_os = "linux")]
    if let Ok(descriptor) = rustix::fs::memfd_create(c"rlkit", rustix::fs::MemfdFlags::CLOEXEC) {
        return Ok(descriptor.into());
    }
    tempfile::tempfile()
}

/// Where each array starts, in bytes. python/rlkit/_bridge/rows.py lays them out.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Offsets {
    progress: usize,
    pub run: usize,
    pub seeds: usize,
    pub actions: usize,
    pub observations: usize,
    pub finals: usize,
    pub rewards: usize,
    pub scores: usize,
    pub outcomes: usize,
    pub absent: usize,
    pub ends: usize,
    pub masks: usize,
    pub final_masks: usize,
    pub info: usize,
    pub hindsight: usize,
}

/// Numbers for which every bit pattern is a value.
pub(super) trait Plain: Copy {}
impl Plain for u8 {}
impl Plain for i64 {}
impl Plain for f32 {}
impl Plain for f64 {}

pub(super) struct Memory {
    map: MmapRaw,
    pub at: Offsets,
}

impl Memory {
    pub fn map(file: &File, at: Offsets) -> io::Result<Self> {
        Ok(Self { map: MmapRaw::map_raw(file)?, at })
    }

    /// The address of `count` numbers from element `first` of the array at `offset`.
    fn span<T: Plain>(&self, offset: usize, first: usize, count: usize) -> *mut T {
        let fits = offset + (first + count) * size_of::<T>() <= self.map.len();
        assert!(fits && offset.is_multiple_of(align_of::<T>()), "the bridge's arrays do not fit");
        self.map.as_mut_ptr().wrapping_add(offset).cast::<T>().wrapping_add(first)
    }

    pub fn read<T: Plain>(&self, offset: usize, first: usize, out: &mut [T]) {
        // SAFETY: `span` checks bounds and alignment, and any bits make a valid `T`.
        unsafe { self.span::<T>(offset, first, out.len()).copy_to(out.as_mut_ptr(), out.len()) }
    }

    pub fn write<T: Plain>(&mut self, offset: usize, first: usize, values: &[T]) {
        // SAFETY: `span` checks bounds and alignment, and no reference into the map exists.
        unsafe {
            self.span::<T>(offset, first, values.len()).copy_from(values.as_ptr(), values.len())
        }
    }

    /// Which environment is at work, and a count of replayed steps and closes. Python may be writing them.
    pub fn progress(&self) -> [i64; 2] {
        // SAFETY: `span` checks bounds and alignment. A torn value could only misname an environment.
        unsafe { self.span::<i64>(self.at.progress, 0, 2).cast::<[i64; 2]>().read_volatile() }
    }
}
