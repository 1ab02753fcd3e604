//! Memory on the card, and pinned host memory that kernels can reach.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::Pod;
use cudarc::driver::{result, sys};

use super::{Context, Doing};
use crate::Result;

static ALLOCATED: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The most that this process has held on its cards at once. The driver's own memory for contexts and code is not in
/// it.
pub fn peak_allocated_bytes() -> usize {
    PEAK.load(Relaxed)
}

pub struct DeviceMemory {
    context: &'static Context,
    pub bytes: usize,
    pub address: u64,
}

impl DeviceMemory {
    pub fn new(context: &'static Context, bytes: usize) -> Result<Self> {
        // SAFETY: nothing reads the memory before a copy or a kernel has written it.
        let address = context.run(|| unsafe { result::malloc_sync(bytes.max(1)) });
        let address = address.doing(format_args!("allocate {} MB on the card", bytes.div_ceil(1_000_000)))?;
        PEAK.fetch_max(ALLOCATED.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        Ok(Self { context, bytes, address })
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: we own it, and every use of a stream ends by waiting for it.
        let _ = self.context.run(|| unsafe { result::free_sync(self.address) });
        ALLOCATED.fetch_sub(self.bytes, Relaxed);
    }
}

/// Starts as zeros. The card touches it only while a [`Stream`](super::Stream) call is waiting, or during a
/// [`Flight`](super::Flight), whose starter keeps off it.
pub struct HostMemory<T> {
    context: &'static Context,
    start: *mut T,
    length: usize,
    /// Where kernels find it.
    pub address: u64,
}

// SAFETY: it owns its allocation, like a `Vec`.
unsafe impl<T: Send> Send for HostMemory<T> {}

impl<T: Pod> HostMemory<T> {
    pub fn new(context: &'static Context, length: usize) -> Result<Self> {
        let bytes = length.max(1) * size_of::<T>();
        // SAFETY: the allocation is `bytes` long and page-aligned, and `memory` frees it even if the last call fails.
        let memory = context.run(|| unsafe {
            let start = result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP)?;
            start.cast::<u8>().write_bytes(0, bytes);
            let mut memory = Self { context, start: start.cast(), length, address: 0 };
            sys::cuMemHostGetDevicePointer_v2(&mut memory.address, start, 0).result()?;
            Ok(memory)
        });
        memory.doing(format_args!("pin {} MB of host memory", bytes.div_ceil(1_000_000)))
    }
}

impl<T: Pod> std::ops::Deref for HostMemory<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it is initialised, any bytes are a valid `T`, and the card is not using it.
        unsafe { std::slice::from_raw_parts(self.start, self.length) }
    }
}

impl<T: Pod> std::ops::DerefMut for HostMemory<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.length) }
    }
}

impl<T> Drop for HostMemory<T> {
    fn drop(&mut self) {
        // SAFETY: we own it, and every use of a stream ends by waiting for it.
        let _ = self.context.run(|| unsafe { result::free_host(self.start.cast()) });
    }
}
