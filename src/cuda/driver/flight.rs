//! Work that goes on after the call that queued it has returned.

use std::ptr::from_mut;

use cudarc::driver::result::{self, event, stream};
use cudarc::driver::sys::{self, CUevent_flags, CUevent_wait_flags, CUpointer_attribute};

use super::stream::Event;
use super::{Context, Doing, KernelGraph, Stream};
use crate::Result;

/// An upload on a stream of its own, where it can overlap earlier kernels, and the graph that follows it.
pub struct Flight {
    uploads: Stream,
    uploaded: Event,
    done: Event,
    pub is_under_way: bool,
}

impl Flight {
    pub fn new(context: &'static Context) -> Result<Self> {
        let event = || context.run(|| Event::new(context, CUevent_flags::CU_EVENT_DISABLE_TIMING));
        let [uploaded, done] = [event(), event()].map(|event| event.doing("create an event"));
        Ok(Self { uploads: Stream::new(context)?, uploaded: uploaded?, done: done?, is_under_way: false })
    }

    /// Queues the copy of `bytes` to `address`, and `graph` on `queue` after both it and `earlier`. If this fails,
    /// nothing of it is still running.
    ///
    /// # Safety
    /// `queue` must be a live stream of this context. Until [`Flight::finish`] or the drop, `bytes` and all that the
    /// graph touches must stay allocated, and the host must keep off them.
    pub unsafe fn start(
        &mut self,
        queue: sys::CUstream,
        earlier: Option<&Flight>,
        (address, bytes): (u64, &[u8]),
        graph: &KernelGraph,
    ) -> Result<()> {
        let uploads = self.uploads.raw();
        // SAFETY: the caller's promise; the events are ours.
        let queue_all = || unsafe {
            result::memcpy_htod_async(address, bytes, uploads)?;
            event::record(self.uploaded.raw, uploads)?;
            for before in [&self.uploaded].into_iter().chain(earlier.map(|earlier| &earlier.done)) {
                stream::wait_event(queue, before.raw, CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT)?;
            }
            graph.enqueue(queue)?;
            event::record(self.done.raw, queue)
        };
        // SAFETY: both streams are live.
        let drain = |_: &_| _ = [uploads, queue].map(|used| unsafe { stream::synchronize(used) });
        self.uploads.context().run(|| queue_all().inspect_err(drain)).doing("queue the network")?;
        self.is_under_way = true;
        Ok(())
    }

    /// Waits for what was last queued. That fails only after a fault, which has stopped the card.
    pub fn finish(&mut self) -> Result<()> {
        let outcome = self.settle();
        self.is_under_way = false;
        outcome
    }

    /// Waits as [`Flight::finish`] does, but leaves the flight under way.
    pub fn settle(&self) -> Result<()> {
        if !self.is_under_way {
            return Ok(());
        }
        // SAFETY: the event is ours, and has been recorded.
        self.uploads.context().run(|| unsafe { event::synchronize(self.done.raw) }).doing("run the network")
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

impl Context {
    /// Whether kernels can use this address. A kernel that tries a wrong one breaks the context for the whole process.
    pub fn reaches(&self, address: u64) -> bool {
        let (mut seen_as, question) = (0u64, CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER);
        // SAFETY: the answer to this question is one address.
        let ask = || unsafe { sys::cuPointerGetAttribute(from_mut(&mut seen_as).cast(), question, address) }.result();
        self.run(ask).is_ok() && seen_as == address
    }
}
