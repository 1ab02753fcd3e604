//! Launches `kernels/train/sums.cu`, and lays out the blocks and the shares that its header describes.

use bytemuck::Zeroable;

use super::launch::{Binder, Builder, config};
use super::params::{AddPartsParams, COLUMN_THREADS, Columns, Shares};
use crate::autodiff::step::Array;
use crate::cuda::abi::WARP_SIZE;
use crate::plan::View;

impl Columns {
    /// As many side by side as there are groups, up to a warp.
    pub fn covering(groups: usize) -> Self {
        Self::at_most(WARP_SIZE, groups)
    }

    fn at_most(columns: usize, groups: usize) -> Self {
        Self { bits: groups.next_power_of_two().min(columns).ilog2() as i32, groups: groups as i32 }
    }

    /// For rows of threads that each take item after item: enough blocks for all items, or to fill the card once.
    pub fn grid(self, builder: &Builder, items: usize, resident_blocks: usize) -> [usize; 3] {
        let filling = (resident_blocks * builder.card.multiprocessors / self.blocks()).max(1);
        let strips = items.div_ceil(COLUMN_THREADS >> self.bits);
        [self.blocks(), strips.div_ceil(strips.div_ceil(filling)), 1]
    }

    fn blocks(self) -> usize {
        (self.groups as usize).div_ceil(1 << self.bits)
    }
}

/// Room for each block's share of two sums a channel.
#[derive(Clone, Copy)]
pub struct ShareBuffer {
    view: View,
    blocks: usize,
}

impl ShareBuffer {
    pub fn new(builder: &mut Builder, blocks: usize, channels: usize) -> Self {
        Self { view: builder.scratch::<f32>(2 * blocks * channels), blocks }
    }
}

impl Binder<'_> {
    pub fn read_shares(&mut self, ShareBuffer { view, blocks }: ShareBuffer) -> Shares {
        Shares { data: self.read(view), blocks: blocks as i32 }
    }

    pub fn write_shares(&mut self, shares: Option<ShareBuffer>) -> Shares {
        shares.map_or(Shares::zeroed(), |own| Shares { data: self.write(own.view), blocks: own.blocks as i32 })
    }
}

/// Adds to `total` each of the arrays of its length that lie one after another in `parts`.
pub fn add_parts(builder: &mut Builder, parts: View, total: Array) {
    /// Loads that a thread has in flight.
    const ROW_PARTS: usize = 8;
    let count = parts.channels / total.length;
    // A small filter has many parts, and needs many rows. Even then a row reads a whole cache line.
    let rows = count.div_ceil(ROW_PARTS).next_power_of_two().min(WARP_SIZE);
    let columns = Columns::at_most(COLUMN_THREADS / rows, total.length / 4);
    builder.launch(config("train/sums", "add_parts", [columns.blocks(), 1, 1], COLUMN_THREADS), move |binder| {
        AddPartsParams { columns, parts: binder.read(parts), count: count as i32, total: binder.write_array(total) }
    });
}
