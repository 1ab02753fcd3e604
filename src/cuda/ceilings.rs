//! Launches `kernels/ceilings.cu`, to find the most arithmetic and traffic that a card gives.

use half::f16;

use super::abi::{CEILING_CHAINS, CEILING_THREADS, CHUNK, CeilingParams, MMA_FLOPS, Ptr, WARP_SIZE};
use super::driver::{Context, DeviceMemory, KernelGraph, KernelNode, Launching, Stream};
use super::usable_card;
use crate::backend::best_rate;
use crate::weights::noise;
use crate::{Ceilings, Result};

/// What one block of the copy moves.
const BLOCK_VALUES: usize = CEILING_THREADS * CHUNK;

/// How much work the two kernels get.
struct Load {
    copy_blocks: usize,
    mma_blocks: usize,
    rounds: usize,
}

impl Load {
    /// As little as still runs every line.
    const TOKEN: Self = Self { copy_blocks: CEILING_CHAINS, mma_blocks: 2, rounds: 5 };

    fn flops(&self) -> usize {
        self.mma_blocks * CEILING_THREADS / WARP_SIZE * self.rounds * CEILING_CHAINS * MMA_FLOPS
    }
}

pub fn measure(ordinal: usize) -> Result<Option<Ceilings>> {
    let card = usable_card(ordinal)?;
    // Each way 512 MB, or less on a small card; and products for some milliseconds.
    let copy_blocks = (card.memory_bytes / 32).min(512 << 20) / (2 * BLOCK_VALUES);
    let full = Load { copy_blocks, mma_blocks: 8 * card.multiprocessors, rounds: 4096 };
    let load = if card.is_simulated() { Load::TOKEN } else { full };
    let pattern: Vec<_> = noise("ceilings").take(CEILING_CHAINS * BLOCK_VALUES).map(f16::from_f32).collect();
    let bench = Bench::new(Context::of(&card)?, load, &pattern)?;

    let (copy, mma) = (bench.copy()?, bench.mma()?);
    let bytes_per_second = best_rate(2 * 2 * BLOCK_VALUES * bench.load.copy_blocks, || bench.stream.time(&copy))?;
    let flops_per_second = best_rate(bench.load.flops(), || bench.stream.time(&mma))?;
    Ok((!card.is_simulated()).then_some(Ceilings { flops_per_second, bytes_per_second }))
}

struct Bench {
    stream: Stream,
    load: Load,
    source: DeviceMemory,
    target: DeviceMemory,
}

impl Bench {
    /// Fills the source with `pattern`, over and over.
    fn new(context: &'static Context, load: Load, pattern: &[f16]) -> Result<Self> {
        let values = load.copy_blocks * BLOCK_VALUES;
        let (source, target) = (DeviceMemory::new(context, 2 * values)?, DeviceMemory::new(context, 2 * values)?);
        let (stream, piece) = (Stream::new(context)?, pattern.repeat(load.copy_blocks.div_ceil(256)));
        for first in (0..values).step_by(piece.len()) {
            stream.write(source.address + 2 * first as u64, &piece[..piece.len().min(values - first)])?;
        }
        Ok(Self { stream, load, source, target })
    }

    fn copy(&self) -> Result<KernelGraph> {
        self.graph("ceiling_copy", self.load.copy_blocks)
    }

    fn mma(&self) -> Result<KernelGraph> {
        self.graph("ceiling_mma", self.load.mma_blocks)
    }

    fn graph(&self, kernel: &str, blocks: usize) -> Result<KernelGraph> {
        let (source, target) = (Ptr::new(self.source.address), Ptr::new(self.target.address));
        let node = KernelNode {
            function: self.stream.context().function("ceilings", kernel)?,
            grid: [blocks, 1, 1],
            threads: CEILING_THREADS,
            shared_bytes: 0,
            params: Box::new(CeilingParams { source, target, rounds: self.load.rounds as i32 }),
            parents: Vec::new(),
            layers: Vec::new(),
        };
        // SAFETY: both kernels take this struct, the copy's memory is more than the loop needs, and callers run the
        // graph on this bench's own stream.
        unsafe { KernelGraph::new(self.stream.context(), vec![node], Launching::Plain) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bench(pattern: &[f16]) -> Bench {
        Bench::new(Context::of(&usable_card(0).unwrap()).unwrap(), Load::TOKEN, pattern).unwrap()
    }

    #[test]
    #[ignore = "needs a GPU or the simulator: run scripts/test"]
    fn the_copy_moves_every_byte_that_it_counts() {
        let pattern: Vec<_> = noise("copy").take(1000).map(f16::from_f32).collect();
        let (bench, values) = (bench(&pattern), Load::TOKEN.copy_blocks * BLOCK_VALUES);
        bench.stream.run(&bench.copy().unwrap(), None).unwrap();
        let copied = bench.stream.read::<f16>(bench.target.address, values).unwrap();
        assert!(copied.iter().eq(pattern.iter().cycle().take(values)));
    }

    /// With all operands one, each multiply-add raises some sum by one.
    #[test]
    #[ignore = "needs a GPU or the simulator: run scripts/test"]
    fn the_loop_does_every_product_that_it_counts() {
        let bench = bench(&[f16::ONE; BLOCK_VALUES]);
        bench.stream.run(&bench.mma().unwrap(), None).unwrap();
        let totals = bench.stream.read::<f32>(bench.target.address, Load::TOKEN.mma_blocks * CEILING_THREADS).unwrap();
        assert_eq!(totals.iter().map(|&total| 2 * total as usize).sum::<usize>(), Load::TOKEN.flops());
    }
}
