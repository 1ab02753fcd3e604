//! A filter's gradient: its taps and inputs are the product's rows, and the pixels are the depth. In BF16 a cell pairs a
//! pixel of the map's upper half with the one below it in the lower.

use std::ops::Range;

use super::product::{Arithmetic, Left, one_row};
use super::{BAND_FLOATS, Plane};
use crate::autodiff::step::ConvFilterGradient;
use crate::cpu::gemm::{Start, even_step, spans};
use crate::cpu::raw::{Matrix, MatrixMut, Offsets};
use crate::cpu::simd::Isa;
use crate::cpu::train::op::{Image, Op, Setup, Whole, add_notes, hand_over_notes};
use crate::graph::Shape;

/// Rows of the gradient in one task of a postponed product, and the pixels that it takes at a time.
const TASK_ROWS: usize = 96;
const TASK_DEPTH: usize = 128;

pub struct FilterGradient {
    step: ConvFilterGradient,
    isa: Isa,
    arithmetic: Arithmetic,
    plane: Plane,
    output: Shape,
    /// Rows of the output, or of one half of it, in all and in a band.
    height: usize,
    band: usize,
    /// From a patch's corner to each tap and input, and their numbers.
    rows: Vec<u32>,
    targets: Vec<u32>,
    corners: Offsets,
    /// The operands are smaller than the filter, so an image leaves them, and not its product, in its notes.
    postponed: bool,
}

impl FilterGradient {
    pub fn new(setup: &mut Setup, step: ConvFilterGradient) -> Self {
        let (map, output) = (setup.program.shape(step.input), setup.program.shape(step.output_gradient));
        let arithmetic = Arithmetic::new(
            setup,
            output.channels,
            (map.width * map.channels).is_multiple_of(crate::plan::CHANNEL_ALIGNMENT),
        );
        let (size, height) = (step.filter.size, output.height.div_ceil(arithmetic.halves()));
        let plane = Plane { map, border: size / 2, cells: map.channels, step: step.filter.stride };
        let rows: Vec<_> = plane.cells_of((0..size * size).map(|tap| [tap / size, tap % size])).collect();

        let row_floats = plane.step * plane.pitch() + output.width * output.channels;
        let postponed = !step.filter.per_image && height * row_floats < rows.len() * output.channels;
        // A band must be deep enough to pay for loading and storing its sums.
        let most = (BAND_FLOATS / row_floats).max(128usize.div_ceil(output.width));
        let band = if postponed { height } else { even_step(height, most, 1) };
        let (corners, targets) = (Offsets::new(plane.corners([band, output.width])), (0..rows.len() as u32).collect());
        let (isa, rows) = (setup.isa, rows.into_iter().map(|offset| offset as u32).collect());
        let op = Self { step, isa, arithmetic, plane, output, height, band, rows, targets, corners, postponed };
        setup.need_scratch(op.operand_floats());
        op
    }

    fn operand_floats(&self) -> usize {
        self.plane.floats(self.band) + self.corners.count() * self.output.channels
    }

    fn stage(&self, input: Matrix, gradient: Matrix, band: Range<usize>, operands: &mut [f32]) {
        let (plane, right) = operands.split_at_mut(self.plane.floats(self.band));
        let (firsts, width) = ([band.start, band.start + self.height], self.output.width);
        self.plane.fill(self.arithmetic, firsts.map(|first| (input, first)), band.len(), plane);

        // The lower half may be a row short.
        let paired = band.len().min(self.output.height.saturating_sub(firsts[1]));
        for (rows, has_lower) in
            [(0..paired, true), (paired..band.len(), false)].into_iter().filter(|r| !r.0.is_empty())
        {
            let part = |first: usize| gradient.with_rows((first + rows.start) * width..(first + rows.end) * width);
            let halves = [Some(part(firsts[0])), has_lower.then(|| part(firsts[1]))];
            self.arithmetic.stage_right(halves, rows.start * width..rows.end * width, self.corners.count(), right);
        }
    }

    /// Adds the share of each row's band to some rows of the gradient, in one panel.
    fn multiply(
        &self,
        operands: Matrix,
        pixels: usize,
        [rows, panel]: [Range<usize>; 2],
        sums: MatrixMut,
        start: Start,
    ) {
        let plane = self.plane.floats(self.band);
        let right = operands.with_columns(plane + panel.start * self.corners.count()..operands.columns());
        let (targets, depth) = (&self.targets[..rows.len()], (&self.corners, 0..pixels));
        let left = Left { values: operands.with_columns(0..plane), rows: &self.rows[rows], targets, depth };
        self.arithmetic.multiply(left, right, sums, start);
    }
}

impl Op for FilterGradient {
    fn notes(&self) -> usize {
        if self.postponed { self.operand_floats() } else { self.rows.len() * self.output.channels }
    }

    fn run(&self, Image { maps, notes, scratch, .. }: Image) {
        let (input, gradient) = (maps.read(self.step.input), maps.read(self.step.output_gradient));
        if self.postponed {
            return self.stage(input, gradient, 0..self.height, notes);
        }
        let (rows, mut sums) = (0..self.rows.len(), MatrixMut::new(notes, self.rows.len(), self.output.channels));
        for band in spans(self.height, self.band) {
            self.stage(input, gradient, band.clone(), scratch);
            let start = if band.start == 0 { Start::Zero } else { Start::Output };
            for panel in self.arithmetic.panels() {
                let sums = sums.part(rows.clone(), panel.clone());
                self.multiply(one_row(scratch), band.len() * self.output.width, [rows.clone(), panel], sums, start);
            }
        }
    }

    fn finish(&self, whole: Whole) {
        let gradient = self.step.filter.weights;
        if self.step.filter.per_image {
            return hand_over_notes(whole, gradient, true);
        } else if !self.postponed {
            return add_notes(self.isa, whole, gradient);
        }
        let Whole { team, arrays, notes } = whole;
        let sums = MatrixMut::new(arrays.split(gradient).0, self.rows.len(), self.output.channels);
        team.for_each(sums.bands(even_step(self.rows.len(), TASK_ROWS, 6)), |mut task, _| {
            for panel in self.arithmetic.panels() {
                for images in spans(notes.rows(), (TASK_DEPTH / self.corners.count()).max(1)) {
                    let (sums, at) = (task.values.part(0..task.rows.len(), panel.clone()), [&task.rows, &panel]);
                    self.multiply(
                        notes.with_rows(images),
                        self.corners.count(),
                        at.map(Range::clone),
                        sums,
                        Start::Output,
                    );
                }
            }
        });
    }

    fn choice(&self) -> String {
        format!("{}, by {}", self.arithmetic.name(), if self.postponed { "batch" } else { "image" })
    }
}
