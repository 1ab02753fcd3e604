//! The queue on which a back end copies and launches.

use std::time::Duration;

use bytemuck::Pod;
use cudarc::driver::result::{self, DriverError, event, stream};
use cudarc::driver::sys;

use super::{Context, Doing, KernelGraph};
use crate::Result;

/// Each method waits for its work, even when a part of it fails, so borrowed memory is never used after it returns.
pub struct Stream {
    context: &'static Context,
    raw: sys::CUstream,
}

// SAFETY: the driver lets a stream move between threads.
unsafe impl Send for Stream {}

impl Stream {
    pub fn new(context: &'static Context) -> Result<Self> {
        Ok(Self {
            context,
            raw: context.run(|| stream::create(stream::StreamKind::NonBlocking)).doing("create a stream")?,
        })
    }

    pub fn context(&self) -> &'static Context {
        self.context
    }

    pub fn raw(&self) -> sys::CUstream {
        self.raw
    }

    fn complete(&self, enqueue: impl FnOnce() -> Result<(), DriverError>) -> Result<(), DriverError> {
        // SAFETY: we own the stream.
        self.context.run(|| enqueue().and(unsafe { stream::synchronize(self.raw) }))
    }

    /// The driver refuses a range outside any allocation, and a wrong one inside cannot harm the host.
    pub fn write<T: Pod>(&self, address: u64, values: &[T]) -> Result<()> {
        // SAFETY: `values` outlives the copy.
        self.complete(|| unsafe { result::memcpy_htod_async(address, values, self.raw) }).doing("copy to the card")
    }

    pub fn fill(&self, address: u64, byte: u8, count: usize) -> Result<()> {
        // SAFETY: it touches only the card's memory.
        self.complete(|| unsafe { result::memset_d8_async(address, byte, count, self.raw) })
            .doing("fill memory on the card")
    }

    pub fn read<T: Pod>(&self, address: u64, length: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); length];
        // SAFETY: `values` outlives the copy, and any bytes are a valid `T`.
        self.complete(|| unsafe { result::memcpy_dtoh_async(&mut values, address, self.raw) })
            .doing("copy from the card")?;
        Ok(values)
    }

    /// Runs a graph, after copying `upload`'s bytes to its address.
    pub fn run(&self, graph: &KernelGraph, upload: Option<(u64, &[u8])>) -> Result<()> {
        // SAFETY: the bytes outlive the copy, and whoever built the graph vouched for its kernels.
        let ran = self.complete(|| unsafe {
            upload.map_or(Ok(()), |(address, bytes)| result::memcpy_htod_async(address, bytes, self.raw))?;
            graph.enqueue(self.raw)
        });
        ran.doing("run the network")
    }

    /// Runs a graph between two events.
    pub fn time(&self, graph: &KernelGraph) -> Result<Duration> {
        let timed = self.context.run(|| {
            let event = || Event::new(self.context, sys::CUevent_flags::CU_EVENT_DEFAULT);
            let (start, end) = (event()?, event()?);
            // SAFETY: both events outlive the wait, and whoever built the graph vouched for its kernels.
            self.complete(|| unsafe {
                event::record(start.raw, self.raw)?;
                graph.enqueue(self.raw)?;
                event::record(end.raw, self.raw)
            })?;
            // SAFETY: both have been recorded.
            unsafe { event::elapsed(start.raw, end.raw) }
        });
        Ok(Duration::from_secs_f32(timed.doing("time a launch")?.max(0.0) / 1e3))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: we own it, and it is idle.
        let _ = self.context.run(|| unsafe { stream::destroy(self.raw) });
    }
}

pub(super) struct Event {
    context: &'static Context,
    pub raw: sys::CUevent,
}

// SAFETY: the driver lets an event move between threads.
unsafe impl Send for Event {}

impl Event {
    /// The context must be current.
    pub fn new(context: &'static Context, flags: sys::CUevent_flags) -> Result<Self, DriverError> {
        Ok(Self { context, raw: event::create(flags)? })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: we own it.
        let _ = self.context.run(|| unsafe { event::destroy(self.raw) });
    }
}
