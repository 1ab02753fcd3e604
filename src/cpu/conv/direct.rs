//! Convolution as one matrix product. A 1x1 multiplies the map as it lies; a 3x3 first gathers a task's patches.

use super::Method;
use super::patches::Patches;
use crate::Result;
use crate::cpu::gemm::{Finish, ROW_STEP, Start};
use crate::cpu::op::Setup;
use crate::cpu::packed::Packed;
use crate::cpu::raw::{Matrix, MatrixMut, Team, Tile};
use crate::cpu::simd::*;
use crate::graph::Shape;
use crate::plan::IMAGE_CHANNELS;
use crate::plan::step::Filter;

/// Most pixels a task. More would spread the reading of the weights further, but push the sums out of the cache.
const TASK_PIXELS: usize = 5 * ROW_STEP;
/// The channels of an image that are not padding.
const COLOURS: usize = 3;

pub struct Direct {
    isa: Isa,
    pub weights: Packed,
    bias: Vec<f32>,
    patches: Patches,
    size: usize,
    /// Pixels and outputs of a task.
    tile: [usize; 2],
}

impl Direct {
    pub fn new(setup: &mut Setup, filter: &Filter, input: Shape, stride: usize) -> Result<Self> {
        let weights = match input.channels {
            IMAGE_CHANNELS => Packed::new(setup.isa, &super::part_of(filter, 0..filter.outputs(), 0..COLOURS))?,
            _ => Packed::new(setup.isa, filter)?,
        };
        let patches = Patches::new(input, stride);
        let pixels = patches.output(filter.outputs()).pixels();
        let tile = weights.share_out(setup.threads, pixels, ROW_STEP, TASK_PIXELS);
        setup.need_scratch(if filter.size == 1 { 0 } else { tile[0] * filter.depth() });
        Ok(Self { isa: setup.isa, weights, bias: filter.bias.clone(), patches, size: filter.size, tile })
    }

    /// Starts each pixel's sums from those of the pixel that covers it in `coarse`, a map of half the size.
    pub fn run_from_coarse(&self, team: &mut Team, input: Matrix, coarse: Matrix, output: MatrixMut, finish: Finish) {
        let width = self.patches.input.width;
        team.for_each(output.tiles(self.tile[0], self.tile[1]), |mut tile, scratch| {
            for (row, pixel) in tile.rows.clone().enumerate() {
                let sums = coarse.row(pixel / width / 2 * (width / 2) + pixel % width / 2);
                tile.values.row(row).copy_from_slice(&sums[tile.columns.clone()]);
            }
            self.run_tile(input, tile, Start::Output, finish, scratch);
        });
    }

    fn run_tile(&self, input: Matrix, tile: Tile, start: Start, finish: Finish, scratch: &mut [f32]) {
        let finish = finish.part(tile.rows.clone(), tile.columns.clone());
        let input = if self.size == 1 {
            input.with_rows(tile.rows)
        } else {
            let mut gathered = MatrixMut::new(scratch, tile.rows.len(), 9 * input.columns());
            let (isa, first) = (self.isa.dividing(input.columns()), tile.rows.start);
            match input.columns() {
                IMAGE_CHANNELS => self.gather_colours(input, first, &mut gathered),
                _ => vectorised!(isa, simd => self.gather(simd, input, first, &mut gathered)),
            }
            gathered.freeze().with_columns(0..self.weights.depth())
        };
        self.weights.multiply(input, tile.columns.start, tile.values, start, finish);
    }

    /// The row and column of each output pixel from `first` on.
    #[inline(always)]
    fn positions(&self, first: usize) -> impl Iterator<Item = [usize; 2]> {
        let width = self.patches.output(0).width;
        let next = move |&[y, x]: &[usize; 2]| Some(if x + 1 == width { [y + 1, 0] } else { [y, x + 1] });
        std::iter::successors(Some([first / width, first % width]), next)
    }

    /// Fills each row of `gathered` with the patch of one output pixel.
    #[inline(always)]
    fn gather<S: Simd>(&self, simd: S, input: Matrix, first: usize, gathered: &mut MatrixMut) {
        let channels = input.columns();
        for (row, position) in (0..gathered.rows()).zip(self.positions(first)) {
            let (patch, row) = (self.patches.at::<3>(input, position), gathered.row(row));
            for channel in (0..channels).step_by(lanes::<S>()) {
                for tap in 0..9 {
                    store(load(simd, patch[tap / 3][tap % 3], channel), row, tap * channels + channel);
                }
            }
        }
    }

    /// Copies whole pixels of an image, each over the padding of the one before.
    fn gather_colours(&self, input: Matrix, first: usize, gathered: &mut MatrixMut) {
        let input = input.with_columns(0..IMAGE_CHANNELS);
        for (row, position) in (0..gathered.rows()).zip(self.positions(first)) {
            let (patch, row) = (self.patches.at::<3>(input, position), &mut gathered.row(row)[..9 * IMAGE_CHANNELS]);
            for tap in 0..9 {
                row[tap * COLOURS..][..IMAGE_CHANNELS].copy_from_slice(&patch[tap / 3][tap % 3][..IMAGE_CHANNELS]);
            }
        }
    }
}

impl Method for Direct {
    fn name(&self) -> String {
        format!("direct {}x{}", self.tile[0], self.tile[1])
    }

    fn run(&self, team: &mut Team, input: Matrix, output: MatrixMut, finish: Finish, _: Option<&[bool]>) {
        team.for_each(output.tiles(self.tile[0], self.tile[1]), |tile, scratch| {
            let start = Start::Bias(&self.bias[tile.columns.clone()]);
            self.run_tile(input, tile, start, finish, scratch);
        });
    }

    fn mark_needed(&self, _: &[bool], needed: &mut [bool]) {
        needed.fill(true);
    }
}
