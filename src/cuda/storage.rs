//! Gives a list of launches their memory on the card, and makes graphs of them.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::driver::{Context, DeviceMemory, KernelGraph, KernelNode, Launching, Stream};
use super::program::{ALIGNMENT, Addresses, Buffers, Config, Constants, Launch};
use crate::plan::schedule::{Arena, Order};
use crate::plan::{Access, View};
use crate::{Memory, Result};

/// Returns the allocations and each buffer's address, which is zero for one that no launch touches.
pub fn allocate(
    context: &'static Context,
    arena: &Arena,
    sizes: impl IntoIterator<Item = usize>,
    memory: Memory,
) -> Result<(Vec<DeviceMemory>, Vec<u64>)> {
    match memory {
        Memory::Arena => {
            let whole = DeviceMemory::new(context, arena.size)?;
            let start = |offset: &Option<usize>| offset.map_or(0, |offset| whole.address + offset as u64);
            let starts = arena.offsets.iter().map(start).collect();
            Ok((vec![whole], starts))
        }
        Memory::Separate => {
            let used = arena.offsets.iter().zip(sizes);
            let each = used.map(|(offset, size)| offset.map(|_| DeviceMemory::new(context, size)).transpose());
            let each: Vec<Option<DeviceMemory>> = each.collect::<Result<_>>()?;
            let starts = each.iter().map(|own| own.as_ref().map_or(0, |own| own.address)).collect();
            Ok((each.into_iter().flatten().collect(), starts))
        }
    }
}

pub struct Storage {
    context: &'static Context,
    pub buffers: Buffers,
    batch: usize,
    pub addresses: Addresses,
    maps: Vec<DeviceMemory>,
    /// Held only to be freed.
    _constants: DeviceMemory,
}

impl Storage {
    /// `kept` are the buffers whose contents must outlast a run.
    pub fn new(
        stream: &Stream,
        buffers: Buffers,
        batch: usize,
        launches: &[Launch],
        constants: &Constants,
        memory: Memory,
        kept: &[usize],
    ) -> Result<Self> {
        let context = stream.context();
        let accesses: Vec<_> = launches.iter().map(|launch| launch.access(&buffers)).collect();
        let sizes: Vec<_> = buffers.shapes.iter().map(|shape| 2 * batch * shape.elements()).collect();
        let aligned: Vec<_> = sizes.iter().map(|size| size.next_multiple_of(ALIGNMENT)).collect();
        let arena = Arena::new(&aligned, &accesses, &Order::by_data(&accesses), kept);
        let (maps, starts) = allocate(context, &arena, sizes, memory)?;
        let constants = constants.upload(stream)?;
        let addresses = Addresses {
            sources: starts.clone(),
            targets: starts,
            constants: constants.address,
            ..Addresses::default()
        };
        Ok(Self { context, buffers, batch, addresses, maps, _constants: constants })
    }

    pub fn accesses(&self, launches: &[Launch]) -> Vec<Access> {
        launches.iter().map(|launch| launch.access(&self.buffers)).collect()
    }

    pub fn fill_maps(&self, stream: &Stream, byte: u8) -> Result<()> {
        self.maps.iter().try_for_each(|memory| stream.fill(memory.address, byte, memory.bytes))
    }

    /// Independent launches may run side by side.
    ///
    /// # Safety
    /// The launches must be among those that this storage was made for, and the graph must not run once this storage,
    /// or anything else that its addresses name, is gone.
    pub unsafe fn graph(&self, launches: &[Launch], launching: Launching) -> Result<KernelGraph> {
        let accesses = self.accesses(launches);
        // SAFETY: the caller's promise.
        unsafe { self.ordered_graph(launches.iter(), &self.addresses, &Order::by_data(&accesses), launching) }
    }

    /// One launch again and again.
    ///
    /// # Safety
    /// The addresses must give the launch its constants and room for each buffer that it names, while the graph runs.
    pub unsafe fn repeating_graph(
        &self,
        launch: &Launch,
        addresses: &Addresses,
        repeats: usize,
        launching: Launching,
    ) -> Result<KernelGraph> {
        // SAFETY: the caller's promise.
        unsafe {
            self.ordered_graph(std::iter::repeat_n(launch, repeats), addresses, &Order::sequential(repeats), launching)
        }
    }

    /// # Safety
    /// As for [`Storage::repeating_graph`].
    unsafe fn ordered_graph<'a>(
        &self,
        launches: impl Iterator<Item = &'a Launch>,
        addresses: &Addresses,
        order: &Order,
        launching: Launching,
    ) -> Result<KernelGraph> {
        let node = |(index, launch): (usize, &Launch)| {
            let Config { file, ref kernel, grid, threads, shared_bytes } = launch.config;
            let function = self.context.function(file, kernel)?;
            let params = launch.params(self.context, &self.buffers, addresses)?;
            let layers = launch.summary.layers.clone();
            Ok(KernelNode { function, grid, threads, shared_bytes, params, parents: order.parents(index), layers })
        };
        let nodes = launches.enumerate().map(node).collect::<Result<_>>()?;
        // SAFETY: each launcher pairs its kernel with that kernel's struct, and sizes its grid by the views it binds.
        unsafe { KernelGraph::new(self.context, nodes, launching) }
    }

    /// The bytes of the maps that a launch touches, each counted once.
    pub fn map_bytes(&self, access: &Access) -> usize {
        self.batch * access.distinct_views().into_iter().map(|view| self.buffers.bytes(view)).sum::<usize>()
    }

    /// Whether the launches write all of a view, rather than keeping some of it on the chip.
    pub fn is_written(&self, launches: &[Launch], view: View) -> bool {
        let accesses = self.accesses(launches);
        let writes = || accesses.iter().flat_map(|access| &access.writes);
        (0..view.channels).all(|channel| writes().any(|written| written.contains(view.part(channel, 1))))
    }

    pub fn start(&self, view: View) -> u64 {
        self.addresses.sources[view.buffer]
    }

    pub fn read_map(&self, stream: &Stream, view: View) -> Result<Vec<f32>> {
        let shape = self.buffers.shapes[view.buffer];
        let stored = stream.read::<f16>(self.start(view), self.batch * shape.elements())?;
        let own: Vec<_> =
            stored.chunks(shape.channels).flat_map(|pixel| &pixel[view.first..view.end()]).copied().collect();
        Ok(own.to_f32_vec())
    }
}
