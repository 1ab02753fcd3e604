//! Lays operands out for [`Block`], in FP32 or as pairs of BF16, and cuts a product into such blocks.

use std::ops::Range;

use crate::cpu::gemm::{Start, even_step, spans, widest_block};
use crate::cpu::raw::{Bf16, Block, Matrix, MatrixMut, Offsets};
use crate::cpu::simd::*;
use crate::cpu::storage::LINE;
use crate::cpu::train::op::Setup;
use crate::plan::CHANNEL_ALIGNMENT;

/// Depth taken at a time, so that a panel stays in the second-level cache.
const DEPTH_STEP: usize = 768;
/// How many floats ahead of a copy its source is fetched.
const AHEAD: usize = 1024;

#[derive(Clone, Copy)]
pub struct Arithmetic {
    isa: Isa,
    pairs: Option<Bf16>,
    /// Columns of the product.
    columns: usize,
}

/// The left operand, and the output row that each of its rows makes.
#[derive(Clone)]
pub struct Left<'a> {
    pub values: Matrix<'a>,
    pub rows: &'a [u32],
    pub targets: &'a [u32],
    pub depth: (&'a Offsets, Range<usize>),
}

impl Arithmetic {
    /// BF16 needs whole AVX-512 vectors of columns, and a depth that `can_pair`.
    pub fn new(setup: &Setup, columns: usize, can_pair: bool) -> Self {
        let pairs = setup.bf16.filter(|_| can_pair && columns.is_multiple_of(LINE));
        Self { isa: setup.isa.dividing(columns), pairs, columns }
    }

    /// Values in one cell of an operand.
    pub fn halves(self) -> usize {
        1 + usize::from(self.pairs.is_some())
    }

    pub fn name(self) -> String {
        if self.pairs.is_some() { "bf16" } else { "fp32" }.into()
    }

    /// The right operand lies as one `[depth][column]` for each of these ranges of columns.
    pub fn panels(self) -> impl Iterator<Item = Range<usize>> + Clone {
        let (widest, mut first) = (vectorised!(self.isa, simd => widest_block(simd)), 0);
        std::iter::from_fn(move || {
            let width = 1 << (self.columns - first).min(widest).checked_ilog2()?;
            first += width;
            Some(first - width..first)
        })
    }

    /// Fills rows from `first` on of a right operand of `depth` rows.
    pub fn stage_right(self, halves: [Option<Matrix>; 2], rows: Range<usize>, depth: usize, right: &mut [f32]) {
        for panel in self.panels() {
            let to = &mut right[panel.start * depth + rows.start * panel.len()..][..rows.len() * panel.len()];
            let halves = halves.map(|half| half.map(|half| half.with_columns(panel.clone())));
            self.stage(halves, to);
        }
    }

    /// Fills cells from two matrices of as many, or in FP32 from the first alone. A missing one is zeros.
    pub fn stage(self, [low, high]: [Option<Matrix>; 2], to: &mut [f32]) {
        let high = high.filter(|_| self.pairs.is_some());
        let masks = [low, high].map(|half| if half.is_some() { 0xffff_0000 } else { 0 });
        let (Some(low), Some(high)) = (low.or(high), high.or(low)) else { return to.fill(0.0) };
        let [low, high] = low.as_one_row().zip(high.as_one_row()).map_or([low, high], Into::into);
        let (columns, ahead) = (low.columns(), AHEAD.div_ceil(low.columns()));
        if !columns.is_multiple_of(CHANNEL_ALIGNMENT) {
            // An image of odd width, which is never paired.
            return to.copy_from_slice(low.row(0));
        }
        let ahead = if low.rows() == 1 { [0, AHEAD] } else { [ahead, 0] };
        vectorised!(self.isa.dividing(columns), simd => for (row, to) in to.chunks_exact_mut(columns).enumerate() {
            let [lows, highs] = [low.row(row), high.row(row)];
            let vectors = lows.chunks_exact(lanes_of(simd)).zip(highs.chunks_exact(lanes_of(simd)));
            for (index, (to, (lows, highs))) in to.chunks_exact_mut(lanes_of(simd)).zip(vectors).enumerate() {
                low.prefetch(row + ahead[0], index * lanes_of(simd) + ahead[1]);
                high.prefetch(row + ahead[0], index * lanes_of(simd) + ahead[1]);
                store(if self.pairs.is_some() { pair(simd, [lows, highs], masks) } else { load(simd, lows, 0) }, to, 0);
            }
        });
    }

    /// `output = start + left * right` for one panel, whose rows `right` has from the depth's first on.
    pub fn multiply(self, left: Left, right: Matrix, mut output: MatrixMut, start: Start) {
        let (span, width) = (left.depth.1.clone(), output.columns());
        for part in spans(span.len(), even_step(span.len(), DEPTH_STEP, 1)) {
            let depth = (left.depth.0, span.start + part.start..span.start + part.end);
            let start = if part.start == 0 { start } else { Start::Output };
            let Left { values, rows, targets, .. } = left;
            let right = right.with_columns(part.start * width..right.columns());
            let block = Block { left: values, rows, depth, right, output: output.reborrow(), targets, start };
            vectorised!(self.isa, simd => self.choose_blocks(simd, block));
        }
    }

    #[inline(always)]
    fn choose_blocks<S: Simd>(self, simd: S, all: Block) {
        let wide = widest_block(simd) == 4 * lanes::<S>();
        let fives = all.rows.len().next_multiple_of(5) + 1 < all.rows.len().next_multiple_of(6);
        match all.output.columns() / lanes::<S>() {
            4 if wide && fives => self.run_blocks::<S, 5, 4>(simd, all),
            4 if wide => self.run_blocks::<S, 6, 4>(simd, all),
            2 if wide => self.run_blocks::<S, 9, 2>(simd, all),
            2 => self.run_blocks::<S, 6, 2>(simd, all),
            _ => self.run_blocks::<S, 9, 1>(simd, all),
        }
    }

    #[inline(always)]
    fn run_blocks<S: Simd, const ROWS: usize, const VECTORS: usize>(self, simd: S, mut block: Block) {
        for (rows, targets) in block.rows.chunks(ROWS).zip(block.targets.chunks(ROWS)) {
            (block.rows, block.targets) = (rows, targets);
            block.run::<S, ROWS, VECTORS>(simd, self.pairs);
        }
    }
}

pub fn one_row(values: &[f32]) -> Matrix<'_> {
    Matrix::new(values, 1, values.len())
}

/// Rounds two vectors to BF16, and joins those that their masks keep.
#[inline(always)]
fn pair<S: Simd>(simd: S, halves: [&[f32]; 2], masks: [u32; 2]) -> Vector<S> {
    let low = (load(simd, halves[0], 0).to_bits() + 0x8000) & masks[0];
    let high = (load(simd, halves[1], 0).to_bits() + 0x8000) & masks[1];
    Vector::<S>::from_bits((low >> 16) | high)
}
