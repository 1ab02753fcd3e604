//! The two steps between maps and their cells: combining gated maps, and pooling.

use super::arrays::Reader;
use super::op::{Image, Op, Setup, Whole, clear, hand_over_notes, put};
use crate::autodiff::step::{Cells, Combine, Pool};
use crate::cpu::raw::{Matrix, MatrixMut};
use crate::cpu::simd::*;
use crate::graph::Shape;

/// Finds the cell of each pixel.
struct Gate {
    cells: Cells,
    /// Whole windows down and across.
    count: [usize; 2],
    /// For each column that has a cell.
    columns: Vec<usize>,
}

impl Gate {
    fn new(cells: Cells, shape: Shape) -> Self {
        let count = [shape.height / cells.window[0], shape.width / cells.window[1]];
        Self { cells, count, columns: (0..count[1] * cells.window[1]).map(|x| x / cells.window[1]).collect() }
    }

    /// The cells of one row of an image, and each column's, of which there are none below the last whole window.
    #[inline(always)]
    fn row<'a>(&'a self, arrays: Reader<'a>, image: usize, y: usize, channels: usize) -> (Matrix<'a>, &'a [usize]) {
        let ([down, across], line) = (self.count, y / self.cells.window[0]);
        let cells = &arrays.get(self.cells.array)[(image * down + line.min(down - 1)) * across * channels..];
        (Matrix::new(cells, across, channels), if line < down { &self.columns } else { &[] })
    }
}

/// One vector of channels of a map's row, and the gates on it.
struct Factors<'a> {
    maps: [Option<Matrix<'a>>; 2],
    gates: [Option<(Matrix<'a>, &'a [usize])>; 2],
}

impl Factors<'_> {
    #[inline(always)]
    fn narrowed<S: Simd>(&self, _: S, channel: usize) -> Self {
        let mut narrowed = Self { ..*self };
        narrowed.maps.iter_mut().flatten().for_each(|map| *map = map.with_columns(channel..channel + lanes::<S>()));
        narrowed
            .gates
            .iter_mut()
            .flatten()
            .for_each(|gate| gate.0 = gate.0.with_columns(channel..channel + lanes::<S>()));
        narrowed
    }

    #[inline(always)]
    fn product<S: Simd>(&self, simd: S, mut value: Vector<S>, x: usize) -> Vector<S> {
        for index in 0..2 {
            if let Some(map) = self.maps[index] {
                value *= load(simd, map.row(x), 0);
            }
            if let Some((cells, columns)) = self.gates[index] {
                let Some(&cell) = columns.get(x) else { return splat(simd, 0.0) };
                value *= load(simd, cells.row(cell), 0);
            }
        }
        value
    }
}

pub struct Combining {
    isa: Isa,
    step: Combine,
    shape: Shape,
    /// For each term.
    gates: Vec<[Option<Gate>; 2]>,
}

impl Combining {
    pub fn new(setup: &Setup, step: Combine) -> Self {
        let shape = setup.program.shape(step.target.view);
        let gates = step.terms.iter().map(|term| term.gates.map(|gate| gate.map(|cells| Gate::new(cells, shape))));
        Self { isa: setup.isa.dividing(shape.channels), gates: gates.collect(), step, shape }
    }
}

impl Op for Combining {
    fn run(&self, Image { index, maps, arrays, .. }: Image) {
        let (Shape { height, width, channels }, add) = (self.shape, self.step.target.add);
        let (mut output, inputs) = maps.write(self.step.target.view);
        if self.step.terms.is_empty() && !add {
            clear(&mut output);
        }
        vectorised!(self.isa, simd => for y in 0..height {
            let pixels = y * width..(y + 1) * width;
            for (number, (term, gates)) in self.step.terms.iter().zip(&self.gates).enumerate() {
                let maps = [term.map.map(|view| inputs.read(view).with_rows(pixels.clone())), None];
                let gates = gates.each_ref().map(|gate| gate.as_ref().map(|gate| gate.row(arrays, index, y, channels)));
                for channel in (0..channels).step_by(lanes_of(simd)) {
                    let factors = Factors { maps, gates }.narrowed(simd, channel);
                    let mut output = output.part(pixels.clone(), channel..channel + lanes_of(simd));
                    for x in 0..width {
                        put(simd, factors.product(simd, splat(simd, term.scale), x), output.row(x), 0, add || number > 0);
                    }
                }
            }
        });
    }
}

pub struct Pooling {
    isa: Isa,
    step: Pool,
    shape: Shape,
    gate: Option<Gate>,
}

impl Pooling {
    pub fn new(setup: &Setup, step: Pool) -> Self {
        let shape = setup.program.shape(step.input);
        Self {
            isa: setup.isa.dividing(shape.channels),
            step,
            shape,
            gate: step.gate.map(|gate| Gate::new(gate, shape)),
        }
    }

    fn count(&self) -> [usize; 2] {
        [self.shape.height / self.step.output.window[0], self.shape.width / self.step.output.window[1]]
    }
}

impl Op for Pooling {
    fn notes(&self) -> usize {
        self.count().iter().product::<usize>() * self.shape.channels
    }

    fn run(&self, Image { index, maps, arrays, notes, .. }: Image) {
        let (Shape { width, channels, .. }, [down, across]) = (self.shape, self.count());
        let (window, mut cells) = (self.step.output.window, MatrixMut::new(notes, down * across, channels));
        let sources = [Some(self.step.input), self.step.factor].map(|view| view.map(|view| maps.read(view)));
        vectorised!(self.isa, simd => for y in 0..down * window[0] {
            let maps = sources.map(|map| map.map(|map| map.with_rows(y * width..(y + 1) * width)));
            let gates = [self.gate.as_ref().map(|gate| gate.row(arrays, index, y, channels)), None];
            let (first, add) = (y / window[0] * across, !y.is_multiple_of(window[0]));
            for channel in (0..channels).step_by(lanes_of(simd)) {
                let factors = Factors { maps, gates }.narrowed(simd, channel);
                for cell in 0..across {
                    let mut sum = splat(simd, 0.0);
                    for x in cell * window[1]..(cell + 1) * window[1] {
                        sum += factors.product(simd, splat(simd, self.step.scale), x);
                    }
                    put(simd, sum, cells.row(first + cell), channel, add);
                }
            }
        });
    }

    fn finish(&self, whole: Whole) {
        hand_over_notes(whole, self.step.output.array, self.step.add);
    }
}
