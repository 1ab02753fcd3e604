//! Gives a schedule its memory on the card, and makes graphs of its launches.

use std::ops::Range;

use super::launch::Addresses;
use super::schedule::Schedule;
use crate::cuda::driver::{DeviceMemory, KernelGraph, KernelNode, Launching, Stream};
use crate::cuda::program::Config;
use crate::cuda::storage::allocate;
use crate::{Memory, Result};

pub struct Storage {
    pub schedule: Schedule,
    pub addresses: Addresses,
    /// Held only to be freed.
    _allocations: Vec<DeviceMemory>,
}

impl Storage {
    pub fn new(stream: &Stream, schedule: Schedule, memory: Memory) -> Result<Self> {
        let sizes = schedule.extents.iter().map(|extent| extent.bytes());
        let (mut allocations, buffers) = allocate(stream.context(), &schedule.arena, sizes, memory)?;
        let mut addresses = Addresses { buffers, ..Addresses::default() };
        for (address, length) in addresses.spaces.iter_mut().zip(schedule.space_lengths) {
            let space = DeviceMemory::new(stream.context(), size_of::<f32>() * length)?;
            stream.fill(space.address, 0, space.bytes)?;
            *address = space.address;
            allocations.push(space);
        }
        Ok(Self { schedule, addresses, _allocations: allocations })
    }

    fn node(&self, stream: &Stream, index: usize, parents: Vec<usize>) -> Result<KernelNode> {
        let launch = &self.schedule.launches[index];
        let Config { file, ref kernel, grid, threads, shared_bytes } = launch.config;
        let (function, layers) = (stream.context().function(file, kernel)?, launch.summary.layers.clone());
        let params = launch.params(&self.schedule.extents, &self.addresses);
        Ok(KernelNode { function, grid, threads, shared_bytes, params, parents, layers })
    }

    /// Independent launches may run side by side.
    ///
    /// # Safety
    /// The graph must not run once this storage, or anything else that its addresses name, is gone.
    pub unsafe fn graph(&self, stream: &Stream, launches: Range<usize>) -> Result<KernelGraph> {
        let node = |index| {
            let parents = self.schedule.order.parents(index).into_iter();
            self.node(stream, index, parents.filter_map(|parent| parent.checked_sub(launches.start)).collect())
        };
        let nodes = launches.clone().map(node).collect::<Result<_>>()?;
        // SAFETY: each launcher pairs its kernel with that kernel's struct, and sizes its grid by the views it binds.
        unsafe { KernelGraph::new(stream.context(), nodes, Launching::Graph) }
    }

    /// One launch again and again.
    ///
    /// # Safety
    /// As for [`Storage::graph`].
    pub unsafe fn repeating_graph(&self, stream: &Stream, index: usize, repeats: usize) -> Result<KernelGraph> {
        let node = |repeat: usize| self.node(stream, index, repeat.checked_sub(1).into_iter().collect());
        // SAFETY: as for `graph`.
        unsafe { KernelGraph::new(stream.context(), (0..repeats).map(node).collect::<Result<_>>()?, Launching::Graph) }
    }
}
