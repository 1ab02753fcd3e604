//! A convolution, or its input's gradient, which is a convolution of the output's.

use super::packing::{Layout, Packing};
use super::product::{Arithmetic, Left, one_row};
use super::{BAND_FLOATS, Plane};
use crate::autodiff::step::{Array, Conv, ConvInputGradient, Filter, Target};
use crate::cpu::gemm::{Start, even_step, spans};
use crate::cpu::raw::Offsets;
use crate::cpu::storage::LINE;
use crate::cpu::train::op::{Image, Op, Setup};
use crate::graph::Shape;
use crate::plan::View;

/// Along one direction: the first output of a lattice, and its taps, each with its place in the patch.
type Phase = (usize, &'static [(usize, usize)]);

/// Outputs that use the same taps. A stride-2 gradient has four such lattices, and so multiplies no zeros.
struct Lattice {
    /// Rows and columns of patches.
    size: [usize; 2],
    /// For a whole band: each patch's corner in the plane, and its pixel in the band of the output.
    corners: Vec<u32>,
    targets: Vec<u32>,
    depth: Offsets,
    layout: Layout,
    packed: Option<Array>,
}

pub struct Sweep {
    input: View,
    target: Target,
    filter: Filter,
    bias: Option<Array>,
    arithmetic: Arithmetic,
    plane: Plane,
    lattices: Vec<Lattice>,
    /// Rows of patches in a band, and output pixels for each.
    band: usize,
    row_pixels: usize,
}

impl Sweep {
    pub fn forward(setup: &mut Setup, packing: &mut Packing, Conv { input, filter, bias, output }: Conv) -> Self {
        let taps: &[_] = if filter.size == 1 { &[(0, 0)] } else { &[(0, 0), (1, 1), (2, 2)] };
        let target = Target { view: output, add: false };
        Self { bias, ..Self::new(setup, packing, (input, filter, target), &[(0, taps)], false) }
    }

    pub fn backward(setup: &mut Setup, packing: &mut Packing, step: ConvInputGradient) -> Self {
        let phases: &[Phase] = match (step.filter.size, step.filter.stride) {
            (1, _) => &[(0, &[(0, 0)])],
            (_, 1) => &[(0, &[(2, 0), (1, 1), (0, 2)])],
            _ => &[(0, &[(1, 1)]), (1, &[(2, 1), (0, 2)])],
        };
        Self::new(setup, packing, (step.output_gradient, step.filter, step.target), phases, true)
    }

    fn new(
        setup: &mut Setup,
        packing: &mut Packing,
        (input, filter, target): (View, Filter, Target),
        phases: &[Phase],
        transposed: bool,
    ) -> Self {
        let (map, output @ Shape { height, width, .. }) =
            (setup.program.shape(input), setup.program.shape(target.view));
        let is_precise = setup.program.buffers[target.view.buffer].precise;
        let arithmetic = Arithmetic::new(setup, output.channels, map.channels.is_multiple_of(LINE) && !is_precise);
        let (step, spacing) = (if transposed { 1 } else { filter.stride }, phases.len());
        let plane = Plane { map, border: filter.size / 2, cells: map.channels / arithmetic.halves(), step };
        let band = even_step(height.div_ceil(spacing), BAND_FLOATS / (step * plane.pitch()), 1);

        let mut lattice = |&(top, down): &Phase, &(left, across): &Phase| {
            let size = [(height - top).div_ceil(spacing), (width - left).div_ceil(spacing)];
            let taps = || down.iter().flat_map(|row| across.iter().map(move |column| (row, column)));
            let (channels, order) = ([map.channels, output.channels], taps().map(|(y, x)| y.0 * filter.size + x.0));
            let layout = Layout { arithmetic, isa: setup.isa, channels, transposed, taps: order.collect() };
            let pixels = (0..band).flat_map(|y| (0..size[1]).map(move |x| spacing * (y * width + x)));
            let packed = packing.add(setup, filter.weights, &layout);
            setup.need_scratch(plane.floats(band) + packed.map_or(layout.floats() + layout.scratch(), |_| 0));
            Lattice {
                size,
                corners: plane.corners([band, size[1]]).map(|corner| corner as u32).collect(),
                targets: pixels.map(|pixel| (pixel + top * width + left) as u32).collect(),
                depth: Offsets::new(plane.cells_of(taps().map(|(y, x)| [y.1, x.1]))),
                layout,
                packed,
            }
        };
        let pairs = phases.iter().flat_map(|down| phases.iter().map(move |across| (down, across)));
        let lattices = pairs.map(|(down, across)| lattice(down, across)).collect();
        Self { input, target, filter, bias: None, arithmetic, plane, lattices, band, row_pixels: spacing * width }
    }
}

impl Op for Sweep {
    fn run(&self, Image { index, maps, arrays, scratch, batch: _, notes: _ }: Image) {
        let (mut output, inputs) = maps.write(self.target.view);
        let (input, cells) = (inputs.read(self.input), self.plane.cells);
        let halves = [0..cells, input.columns() - cells..input.columns()].map(|half| input.with_columns(half));
        let (plane, scratch) = scratch.split_at_mut(self.plane.floats(self.band));
        let own = self.filter.size.pow(2) * input.columns() * output.columns();
        let weights = &arrays.get(self.filter.weights)[if self.filter.per_image { index * own } else { 0 }..];
        let start = self.bias.map_or(Start::Zero, |bias| Start::Bias(arrays.get(bias)));
        let start = if self.target.add { Start::Output } else { start };

        for band in spans(self.lattices[0].size[0], self.band) {
            self.plane.fill(self.arithmetic, halves.map(|half| (half, band.start)), band.len(), plane);
            for Lattice { size, corners, targets, depth, layout, packed } in &self.lattices {
                let packed = packed.map(|packed| arrays.get(packed)).unwrap_or_else(|| {
                    let (packed, scratch) = scratch.split_at_mut(layout.floats());
                    if band.start == 0 || self.lattices.len() > 1 {
                        layout.pack(weights, packed, scratch);
                    }
                    packed
                });
                let count = (band.end.min(size[0]) - band.start) * size[1];
                let (rows, targets) = (&corners[..count], &targets[..count]);
                let left = Left { values: one_row(plane), rows, targets, depth: (depth, 0..depth.count()) };
                for panel in self.arithmetic.panels() {
                    let output = output.part(band.start * self.row_pixels..output.rows(), panel.clone());
                    let right = one_row(&packed[panel.start * depth.count()..]);
                    self.arithmetic.multiply(left.clone(), right, output, start.part(panel));
                }
            }
        }
    }

    fn choice(&self) -> String {
        self.arithmetic.name()
    }
}
