//! Batch norm with SiLU and a residual, and their gradient.

use super::arrays::Reader;
use super::op::{Image, Op, Setup, Whole, put};
use crate::autodiff::step::{Array, Moments, Norm, Normalise, NormaliseGradient};
use crate::cpu::gemm::spans;
use crate::cpu::raw::{Matrix, MatrixMut};
use crate::cpu::simd::*;
use crate::cpu::storage::carve;
use crate::graph::BATCH_NORM_EPSILON;

/// Floats of a map that are taken a vector of channels at a time. Short sums also round less.
const STRIP_FLOATS: usize = 2048;

fn strip_pixels(map: Matrix) -> usize {
    (STRIP_FLOATS / map.columns()).max(16)
}

/// Taking a vector of channels at a time hides the order of the pixels from the processor's own prefetching.
#[inline(always)]
fn fetch_next_strip<const MAPS: usize>(strips: [Matrix; MAPS], pixel: usize) {
    for strip in strips {
        strip.prefetch(pixel + strip.rows(), 0);
    }
}

/// Evaluates `$work` for each vector of channels of each strip of pixels.
macro_rules! for_each_strip {
    ($isa:expr, $map:expr, |$simd:ident, $pixels:ident, $channel:ident| $work:expr) => {{
        let (rows, columns) = ($map.rows(), $map.columns());
        vectorised!($isa.dividing(columns), $simd => for pixels in spans(rows, strip_pixels($map)) {
            for $channel in (0..columns).step_by(lanes_of($simd)) {
                let $pixels = pixels.clone();
                $work
            }
        })
    }};
}

/// Each image's shares of two sums a channel, added up.
fn totals(notes: Matrix, channels: usize) -> Vec<f64> {
    let mut totals = vec![0.0; 2 * channels];
    for image in 0..notes.rows() {
        totals.iter_mut().zip(notes.row(image)).for_each(|(total, &share)| *total += f64::from(share));
    }
    totals
}

pub struct Measuring {
    isa: Isa,
    step: Moments,
    pixels: usize,
}

impl Measuring {
    pub fn new(setup: &Setup, step: Moments) -> Self {
        Self { isa: setup.isa, step, pixels: setup.program.shape(step.input).pixels() }
    }
}

impl Op for Measuring {
    /// A pivot, then the sums of each value's distance from it and of the square of that, which so lose little to
    /// cancellation.
    fn notes(&self) -> usize {
        3 * self.step.input.channels
    }

    fn run(&self, Image { maps, notes, .. }: Image) {
        let (input, channels) = (maps.read(self.step.input), self.step.input.channels);
        let (pivots, sums) = notes.split_at_mut(channels);
        pivots.copy_from_slice(input.row(self.pixels / 2));
        sums.fill(0.0);
        for_each_strip!(self.isa, input, |simd, pixels, channel| {
            let (pivot, strip) = (load(simd, pivots, channel), input.part(pixels, channel..channel + lanes_of(simd)));
            let (mut sum, mut squares) = (splat(simd, 0.0), splat(simd, 0.0));
            for pixel in 0..strip.rows() {
                let distance = load(simd, strip.row(pixel), 0) - pivot;
                (sum, squares) = (sum + distance, squares + distance * distance);
            }
            put(simd, sum, sums, channel, true);
            put(simd, squares, sums, channels + channel, true);
        });
    }

    fn finish(&self, Whole { arrays, notes, .. }: Whole) {
        let (channels, pixels) = (self.step.input.channels, self.pixels as f64);
        let (mut sums, mut squares) = (vec![0.0; channels], vec![0.0; channels]);
        for image in 0..notes.rows() {
            let [pivots, firsts, seconds] = [0, 1, 2].map(|part| &notes.row(image)[part * channels..][..channels]);
            for channel in 0..channels {
                let [pivot, first, second] = [pivots, firsts, seconds].map(|part| f64::from(part[channel]));
                sums[channel] += first + pixels * pivot;
                squares[channel] += second + pivot * (2.0 * first + pixels * pivot);
            }
        }
        let count = pixels * notes.rows() as f64;
        let moments = |channel: usize| {
            let mean = sums[channel] / count;
            [mean as f32, (squares[channel] / count - mean * mean).abs() as f32]
        };
        let Moments { mean, variance, running_mean, running_variance, .. } = self.step;
        let unbiased = (count / (count - 1.0).max(1.0)) as f32;
        for (part, (own, running, factor)) in
            [(mean, running_mean, 1.0), (variance, running_variance, unbiased)].into_iter().enumerate()
        {
            arrays.split(own).0.iter_mut().enumerate().for_each(|(channel, value)| *value = moments(channel)[part]);
            for (channel, running) in arrays.split(running).0.iter_mut().enumerate() {
                if moments(channel).iter().all(|moment| moment.is_finite()) {
                    *running += Moments::MOMENTUM * (factor * moments(channel)[part] - *running);
                }
            }
        }
    }
}

fn inverse_deviation(variance: f32) -> f32 {
    (variance + BATCH_NORM_EPSILON).sqrt().recip()
}

/// A norm as `(x - mean) * scale + bias`, with a row for each of the three.
fn affine<'a>(isa: Isa, norm: Option<Norm>, arrays: Reader, channels: usize, mut scratch: &'a mut [f32]) -> Matrix<'a> {
    let mut rows: MatrixMut = carve(&mut scratch, 3, channels);
    let Some(Norm { mean, variance, weight, bias, .. }) = norm else {
        [0.0, 1.0, 0.0].into_iter().enumerate().for_each(|(row, value)| rows.row(row).fill(value));
        return rows.freeze();
    };
    rows.row(0).copy_from_slice(arrays.get(mean));
    rows.row(2).copy_from_slice(arrays.get(bias));
    let scales = rows.row(1).iter_mut().zip(arrays.get(weight).iter().zip(arrays.get(variance)));
    vectorised!(isa, _simd => for (scale, (weight, &variance)) in scales {
        *scale = weight * inverse_deviation(variance);
    });
    rows.freeze()
}

#[inline(always)]
fn load_rows<S: Simd, const ROWS: usize>(simd: S, rows: Matrix, channel: usize) -> [Vector<S>; ROWS] {
    let mut vectors = [splat(simd, 0.0); ROWS];
    for row in 0..ROWS {
        vectors[row] = load(simd, rows.row(row), channel);
    }
    vectors
}

pub struct Normalising {
    isa: Isa,
    step: Normalise,
}

impl Normalising {
    pub fn new(setup: &mut Setup, step: Normalise) -> Self {
        setup.need_scratch(3 * step.input.channels);
        Self { isa: setup.isa, step }
    }
}

impl Op for Normalising {
    fn run(&self, Image { maps, arrays, scratch, .. }: Image) {
        let Normalise { input, norm, silu, residual, output } = self.step;
        let (mut output, inputs) = maps.write(output);
        let (input, residual) = (inputs.read(input), residual.map(|view| inputs.read(view)));
        let affine = affine(self.isa, norm, arrays, input.columns(), scratch);
        for_each_strip!(self.isa, input, |simd, pixels, channel| {
            let ([mean, scale, bias], channels) = (load_rows(simd, affine, channel), channel..channel + lanes_of(simd));
            let finish = crate::cpu::gemm::Finish { silu, residual }.part(pixels.clone(), channels.clone());
            let (input, mut output) = (input.part(pixels.clone(), channels.clone()), output.part(pixels, channels));
            for pixel in 0..input.rows() {
                fetch_next_strip([input, output.reborrow().freeze()], pixel);
                let normed = (load(simd, input.row(pixel), 0) - mean).mul_add(scale, bias);
                store(finish.apply(simd, normed, pixel, 0), output.row(pixel), 0);
            }
        });
    }
}

/// The input less its mean, and the gradient by the norm's output.
#[inline(always)]
fn before_silu<S: Simd>(
    simd: S,
    silu: bool,
    [mean, scale, bias]: [Vector<S>; 3],
    pixel: [&[f32]; 2],
) -> [Vector<S>; 2] {
    let (centred, flowing) = (load(simd, pixel[0], 0) - mean, load(simd, pixel[1], 0));
    if !silu {
        return [centred, flowing];
    }
    let normed = centred.mul_add(scale, bias);
    let sigmoid = gate::<S>(splat(simd, 1.0), normed);
    [centred, flowing * (normed - normed * sigmoid).mul_add(sigmoid, sigmoid)]
}

/// The first half of the gradient: the two sums over the batch that the second needs.
struct Summing {
    isa: Isa,
    step: NormaliseGradient,
    norm: Norm,
    pixels: usize,
    /// What the batch's statistics add to the input's gradient: a constant, and a factor on the centred input.
    corrections: Array,
}

struct Spreading {
    isa: Isa,
    step: NormaliseGradient,
    corrections: Array,
}

pub fn gradient(setup: &mut Setup, step: NormaliseGradient) -> Vec<Box<dyn Op>> {
    let (isa, pixels) = (setup.isa, setup.program.shape(step.input).pixels());
    let corrections = setup.array(2 * step.input.channels);
    setup.need_scratch(3 * step.input.channels);
    let summed = step.norm.filter(|norm| norm.of_batch || step.affine_gradients.is_some());
    let summing = summed.map(|norm| Box::new(Summing { isa, step, norm, pixels, corrections }) as Box<dyn Op>);
    summing.into_iter().chain(step.target.map(|_| Box::new(Spreading { isa, step, corrections }) as _)).collect()
}

impl Op for Summing {
    fn notes(&self) -> usize {
        self.corrections.length
    }

    fn run(&self, Image { maps, arrays, notes, scratch, .. }: Image) {
        let (input, flowing) = (maps.read(self.step.input), maps.read(self.step.output_gradient));
        let affine = affine(self.isa, self.step.norm, arrays, input.columns(), scratch);
        notes.fill(0.0);
        for_each_strip!(self.isa, input, |simd, pixels, channel| {
            let (affine, channels) = (load_rows(simd, affine, channel), channel..channel + lanes_of(simd));
            let (strip, flowing) = (input.part(pixels.clone(), channels.clone()), flowing.part(pixels, channels));
            let (mut sum, mut products) = (splat(simd, 0.0), splat(simd, 0.0));
            for pixel in 0..strip.rows() {
                fetch_next_strip([strip, flowing], pixel);
                let [centred, own] = before_silu(simd, self.step.silu, affine, [strip.row(pixel), flowing.row(pixel)]);
                (sum, products) = (sum + own, own.mul_add(centred, products));
            }
            put(simd, sum, notes, channel, true);
            put(simd, products, notes, input.columns() + channel, true);
        });
    }

    fn finish(&self, Whole { arrays, notes, .. }: Whole) {
        let channels = self.step.input.channels;
        let mut totals = totals(notes, channels);
        let (sums, products) = totals.split_at_mut(channels);
        let variances = arrays.reader().get(self.norm.variance);
        products.iter_mut().zip(variances).for_each(|(sum, &variance)| *sum *= f64::from(inverse_deviation(variance)));
        for (gradient, totals) in self.step.affine_gradients.into_iter().flatten().zip([&*products, sums]) {
            arrays.split(gradient).0.iter_mut().zip(totals).for_each(|(to, &total)| *to += total as f32);
        }
        if self.norm.of_batch {
            let (corrections, reader) = arrays.split(self.corrections);
            let (weights, variances) = (reader.get(self.norm.weight), reader.get(self.norm.variance));
            for channel in 0..channels {
                let inverse = inverse_deviation(variances[channel]);
                let share = -weights[channel] * inverse / (self.pixels * notes.rows()) as f32;
                corrections[channel] = share * sums[channel] as f32;
                corrections[channels + channel] = share * inverse * products[channel] as f32;
            }
        }
    }

    fn choice(&self) -> String {
        "sums".into()
    }
}

impl Op for Spreading {
    fn run(&self, Image { maps, arrays, scratch, .. }: Image) {
        let Some(target) = self.step.target else { return };
        let (mut output, inputs) = maps.write(target.view);
        let (input, flowing) = (inputs.read(self.step.input), inputs.read(self.step.output_gradient));
        let affine = affine(self.isa, self.step.norm, arrays, input.columns(), scratch);
        let corrections = Matrix::new(arrays.get(self.corrections), 2, input.columns());
        for_each_strip!(self.isa, input, |simd, pixels, channel| {
            let (affine, channels) = (load_rows(simd, affine, channel), channel..channel + lanes_of(simd));
            let [constant, factor] = load_rows(simd, corrections, channel);
            let [strip, flowing] = [input, flowing].map(|map| map.part(pixels.clone(), channels.clone()));
            let mut output = output.part(pixels, channels);
            for pixel in 0..strip.rows() {
                fetch_next_strip([strip, flowing, output.reborrow().freeze()], pixel);
                let [centred, own] = before_silu(simd, self.step.silu, affine, [strip.row(pixel), flowing.row(pixel)]);
                put(simd, own.mul_add(affine[1], centred.mul_add(factor, constant)), output.row(pixel), 0, target.add);
            }
        });
    }
}
