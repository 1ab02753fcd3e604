//! 3x3 convolution with fewer products, by a [`Scheme`] applied down and across.
//!
//! A task spreads the input patches of a few square tiles, multiplies each point by its own weights, and collects the
//! products into outputs, a panel of channels at a time. Nothing transformed leaves the task's scratch memory.

use std::marker::PhantomData;
use std::ops::Range;

use super::Method;
use super::patches::Patches;
use super::schemes::Scheme;
use crate::Result;
use crate::cpu::gemm::{Finish, Start, even_step, spans};
use crate::cpu::op::Setup;
use crate::cpu::packed::{Packed, lone_tap, multiply_in_steps};
use crate::cpu::raw::{Matrix, MatrixMut, Team, Tile, prefetch_all};
use crate::cpu::simd::*;
use crate::cpu::storage::{LINE, carve};
use crate::graph::Shape;
use crate::plan::step::Filter;

/// Most tiles transformed at a time.
const GROUP: usize = 30;

/// One pair of the scheme's weights.
struct Tap {
    /// Of each of the filter's own taps.
    shares: [f32; 9],
    points: Vec<usize>,
}

pub struct Winograd<T, const POINTS: usize, const TILE: usize> {
    isa: Isa,
    /// A tap for each pair of the scheme's weights, down and across, or the filter's own if it sums them as it goes.
    weights: Packed,
    /// In the order in which `weights` lie, and then those that need a sum.
    taps: Vec<Tap>,
    bias: Vec<f32>,
    patches: Patches,
    output: Shape,
    /// Pixels and outputs of a task.
    task: [usize; 2],
    scheme: PhantomData<T>,
}

impl<T: Scheme<POINTS, TILE>, const POINTS: usize, const TILE: usize> Winograd<T, POINTS, TILE> {
    pub fn new(_: T, setup: &mut Setup, filter: &Filter, input: Shape) -> Result<Self> {
        let mut weights = Packed::new(setup.isa, filter)?;
        let tap_of = |point: usize| T::WEIGHT_OF[point / POINTS] * T::WEIGHTS.len() + T::WEIGHT_OF[point % POINTS];
        let pairs = T::WEIGHTS.iter().flat_map(|down| T::WEIGHTS.iter().map(move |across| (down, across)));
        let mut taps = Vec::from_iter(pairs.enumerate().map(|(index, (down, across))| Tap {
            shares: std::array::from_fn(|tap| down[tap / 3] * across[tap % 3]),
            points: (0..POINTS * POINTS).filter(|&point| tap_of(point) == index).collect(),
        }));
        if T::SUMS_AS_IT_GOES {
            taps.sort_by_key(|tap| lone_tap(&tap.shares).unwrap_or(usize::MAX));
        } else {
            weights = weights.combine_taps(&Vec::from_iter(taps.iter().map(|tap| tap.shares)))?;
        }

        let patches = Patches::new(input, T::STRIDE);
        let output @ Shape { height, width, .. } = patches.output(filter.outputs());
        let (down, across) = (height.div_ceil(TILE), width.div_ceil(TILE));
        let [tiles, outputs] = weights.share_out(setup.threads, down * across, across, 2 * GROUP);
        let (inputs, panel_width) = (input.channels, weights.panel_width());
        setup.need_scratch(GROUP * (POINTS * POINTS * (inputs + panel_width) + 2 * LINE) + inputs * panel_width);
        Ok(Self {
            isa: setup.isa,
            weights,
            taps,
            bias: filter.bias.clone(),
            patches,
            output,
            task: [tiles / across * TILE * width, outputs],
            scheme: PhantomData,
        })
    }

    /// The top left output of each tile in these rows that holds a `wanted` pixel.
    fn tiles(&self, rows: Range<usize>, wanted: Option<&[bool]>) -> impl Iterator<Item = [usize; 2]> + Clone {
        let Shape { height, width, .. } = self.output;
        let all = rows.step_by(TILE).flat_map(move |y| (0..width).step_by(TILE).map(move |x| [y, x]));
        all.filter(move |&[y, x]| {
            let in_row = |wanted: &[bool], y: usize| wanted[y * width..][x..width.min(x + TILE)].contains(&true);
            wanted.is_none_or(|wanted| (y..height.min(y + TILE)).any(|y| in_row(wanted, y)))
        })
    }

    fn run_group(&self, input: Matrix, tiles: &[[usize; 2]], task: &mut Tile, finish: Finish, mut scratch: &mut [f32]) {
        let (count, inputs, panel_width) = (tiles.len(), input.columns(), self.weights.panel_width());
        // Both are `[tile][point][channel]`. The extra line keeps the tiles from all falling in one set of the cache.
        let mut points = carve(&mut scratch, count, POINTS * POINTS * inputs + LINE);
        let mut products = carve(&mut scratch, count, POINTS * POINTS * panel_width + LINE);
        vectorised!(self.isa.dividing(inputs), simd => self.spread(simd, input, tiles, &mut points));

        let points = points.freeze();
        for panel in spans(task.columns.len(), panel_width) {
            let outputs = task.columns.start + panel.start..task.columns.start + panel.end;
            for (index, tap) in self.taps.iter().enumerate() {
                let weights = match T::SUMS_AS_IT_GOES {
                    true => self.weights.combined_tap(&tap.shares, outputs.clone(), scratch),
                    false => self.weights.panel(outputs.clone()).with_rows(index * inputs..(index + 1) * inputs),
                };
                for &point in &tap.points {
                    let input = points.with_columns(point * inputs..(point + 1) * inputs);
                    let products = products.part(0..count, point * panel.len()..(point + 1) * panel.len());
                    multiply_in_steps(self.isa, input, weights, products, Start::Zero, Finish::default());
                }
            }
            let products = products.reborrow().freeze();
            let finish = finish.part(task.rows.clone(), outputs.clone());
            let values = task.values.part(0..task.rows.len(), panel);
            let mut part = Tile { rows: task.rows.clone(), columns: outputs, values };
            vectorised!(self.isa.dividing(part.columns.len()), simd => {
                self.collect(simd, products, tiles, &mut part, finish)
            });
        }
    }

    #[inline(always)]
    fn spread<S: Simd>(&self, simd: S, input: Matrix, tiles: &[[usize; 2]], points: &mut MatrixMut) {
        let channels = input.columns();
        for (tile, &corner) in tiles.iter().enumerate() {
            if let Some(&next) = tiles.get(tile + 1) {
                self.patches.at::<POINTS>(input, next).as_flattened().iter().for_each(|pixel| prefetch_all(pixel));
            }
            let patch = self.patches.at::<POINTS>(input, corner);
            for channel in (0..channels).step_by(lanes::<S>()) {
                let mut line = [splat(simd, 0.0); POINTS];
                let mut halfway = [line; POINTS];
                for row in 0..POINTS {
                    for column in 0..POINTS {
                        line[column] = load(simd, patch[row][column], channel);
                    }
                    halfway[row] = T::spread::<S>(line);
                }
                for column in 0..POINTS {
                    for row in 0..POINTS {
                        line[row] = halfway[row][column];
                    }
                    let line = T::spread::<S>(line);
                    for row in 0..POINTS {
                        store(line[row], points.row(tile), (row * POINTS + column) * channels + channel);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn collect<S: Simd>(&self, simd: S, products: Matrix, tiles: &[[usize; 2]], output: &mut Tile, finish: Finish) {
        let (Shape { height, width, .. }, channels) = (self.output, output.columns.len());
        for (tile, &[top, left]) in tiles.iter().enumerate() {
            for channel in (0..channels).step_by(lanes::<S>()) {
                let mut line = [splat(simd, 0.0); POINTS];
                let mut halfway = [[splat(simd, 0.0); TILE]; POINTS];
                for column in 0..POINTS {
                    for row in 0..POINTS {
                        line[row] = load(simd, products.row(tile), (row * POINTS + column) * channels + channel);
                    }
                    halfway[column] = T::collect::<S>(line);
                }
                let bias = load(simd, &self.bias, output.columns.start + channel);
                for row in 0..TILE.min(height - top) {
                    for column in 0..POINTS {
                        line[column] = halfway[column][row];
                    }
                    let sums = T::collect::<S>(line);
                    for column in 0..TILE {
                        if left + column < width {
                            let pixel = (top + row) * width + left + column - output.rows.start;
                            let value = finish.apply(simd, sums[column] + bias, pixel, channel);
                            store(value, output.values.row(pixel), channel);
                        }
                    }
                }
            }
        }
    }
}

impl<T: Scheme<POINTS, TILE>, const POINTS: usize, const TILE: usize> Method for Winograd<T, POINTS, TILE> {
    fn name(&self) -> String {
        format!("winograd {TILE}x{TILE}")
    }

    fn run(&self, team: &mut Team, input: Matrix, output: MatrixMut, finish: Finish, wanted: Option<&[bool]>) {
        let width = self.output.width;
        team.for_each(output.tiles(self.task[0], self.task[1]), |mut task, scratch| {
            let mut tiles = self.tiles(task.rows.start / width..task.rows.end / width, wanted);
            let (count, mut group) = (tiles.clone().count(), [[0; 2]; GROUP]);
            for members in spans(count, even_step(count.max(1), GROUP, 1)) {
                let group = &mut group[..members.len()];
                group.iter_mut().zip(&mut tiles).for_each(|(member, tile)| *member = tile);
                self.run_group(input, group, &mut task, finish, scratch);
            }
        });
    }

    fn mark_needed(&self, wanted: &[bool], needed: &mut [bool]) {
        let Shape { height, width, .. } = self.patches.input;
        let patch =
            |first: usize, end: usize| (first * T::STRIDE).saturating_sub(1)..end.min(first * T::STRIDE + POINTS - 1);
        needed.fill(false);
        for [top, left] in self.tiles(0..self.output.height, Some(wanted)) {
            patch(top, height).for_each(|y| needed[y * width..][patch(left, width)].fill(true));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Direct;
    use super::super::schemes::{Four, StridedFour, StridedTwo, Two};
    use super::*;

    /// Random ragged shapes, on every instruction set. With few outputs wanted, all that is not marked needed is NaN.
    fn agrees_with_direct<T: Scheme<POINTS, TILE> + Copy, const POINTS: usize, const TILE: usize>(scheme: T) {
        let mut random = fastrand::Rng::with_seed(1);
        for (name, isa) in Isa::available().into_iter().cycle().take(60) {
            let shape =
                Shape { height: random.usize(1..50), width: random.usize(1..50), channels: 8 * random.usize(1..7) };
            let (outputs, threads) = (8 * random.usize(1..20), random.usize(1..4));
            let pixels = shape.height.div_ceil(T::STRIDE) * shape.width.div_ceil(T::STRIDE);
            let wanted: Vec<_> = (0..pixels).map(|pixel| pixel == pixels / 2 || random.u8(..40) == 0).collect();
            let mut draw = |count: usize| (0..count).map(|_| random.f32() - 0.5).collect::<Vec<_>>();
            let (mut input, residual) = (draw(shape.elements()), draw(pixels * outputs));
            let (inputs, weights) = (shape.channels, draw(outputs * 9 * shape.channels));
            let filter = Filter { size: 3, inputs, weights, bias: draw(outputs) };

            let mut setup = Setup { isa, threads, buffers: &[], staging: 0, scratch: 0 };
            let direct = Direct::new(&mut setup, &filter, shape, T::STRIDE).unwrap();
            let winograd = Winograd::new(scheme, &mut setup, &filter, shape).unwrap();
            let mut team = Team::new(threads, setup.scratch).unwrap();
            let mut run = |method: &dyn Method, input: &[f32], wanted| {
                let mut values = vec![f32::NAN; pixels * outputs];
                let finish = Finish { silu: true, residual: Some(Matrix::new(&residual, pixels, outputs)) };
                let output = MatrixMut::new(&mut values, pixels, outputs);
                method.run(&mut team, Matrix::new(input, shape.pixels(), inputs), output, finish, wanted);
                values
            };

            let (expected, whole) = (run(&direct, &input, None), run(&winograd, &input, None));
            let worst = expected.iter().zip(&whole).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
            assert!(worst < 1e-4, "{name}: {shape:?} to {outputs} is off by {worst}");

            let mut needed = vec![true; shape.pixels()];
            winograd.mark_needed(&wanted, &mut needed);
            input
                .chunks_mut(inputs)
                .zip(needed)
                .filter(|(_, needed)| !needed)
                .for_each(|(pixel, _)| pixel.fill(f32::NAN));
            let sparse = run(&winograd, &input, Some(&wanted));
            let mut pairs = sparse.chunks(outputs).zip(whole.chunks(outputs)).zip(&wanted);
            assert!(
                pairs.all(|((sparse, whole), wanted)| !wanted || sparse == whole),
                "{name}: {shape:?} to {outputs}"
            );
        }
    }

    #[test]
    fn every_scheme_agrees_with_the_direct_method_whole_and_in_part() {
        agrees_with_direct(Two);
        agrees_with_direct(Four);
        agrees_with_direct(StridedTwo);
        agrees_with_direct(StridedFour);
    }
}
