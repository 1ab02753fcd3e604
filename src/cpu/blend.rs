//! BiFPN's weighted sum and ECA's gating, which both add up maps times a gain for each channel. If only a 1x1
//! convolution reads the result, it takes each band from the thread's scratch, and the map is never stored.

use std::ops::Range;

use super::gemm::Start;
use super::op::{Context, Op, Setup};
use super::packed::Packed;
use super::raw::MatrixMut;
use super::scsa::take_means;
use super::simd::*;
use super::storage::Inputs;
use crate::Result;
use crate::graph::Shape;
use crate::plan::step::{self, Epilogue};
use crate::plan::{View, Work};

/// Few enough that a band stays in the cache, and a whole number of the product's row blocks.
const BAND_PIXELS: usize = 48;

/// A map's share of the result.
struct Term {
    source: View,
    upsampled: bool,
    /// Its first channel in the result.
    first: usize,
    gains: Vec<f32>,
}

pub struct Blend {
    isa: Isa,
    shape: Shape,
    terms: Vec<Term>,
    /// ECA's filter and its means, which set the first term's gains for each image.
    eca: Option<(Vec<f32>, Vec<f32>)>,
    reader: Option<(Packed, Vec<f32>, Epilogue)>,
    output: View,
}

/// Whether `conv` can take over the weighted sum or ECA that comes just before it. `readers` are all views read.
pub fn can_absorb(conv: &step::Conv, before: &Work, readers: &[View]) -> bool {
    let (Work::WeightedSum(step::WeightedSum { output, .. }) | Work::Eca(step::Eca { output, .. })) = before else {
        return false;
    };
    let is_plain = conv.filter.size == 1 && conv.coarse.is_none() && conv.outputs.len() == 1;
    is_plain && conv.input.contains(*output) && readers.iter().filter(|read| read.overlaps(*output)).count() == 1
}

impl Blend {
    pub fn weighted_sum(setup: &mut Setup, sum: step::WeightedSum, reader: Option<step::Conv>) -> Result<Self> {
        let sources =
            sum.coarse.map(|view| (view, true)).into_iter().chain(sum.inputs.iter().map(|&view| (view, false)));
        let term = |((source, upsampled), share): ((View, bool), f32)| Term {
            source,
            upsampled,
            first: 0,
            gains: vec![share; source.channels],
        };
        Self::new(setup, sources.zip(sum.shares.clone()).map(term).collect(), None, sum.output, reader)
    }

    pub fn eca(
        setup: &mut Setup,
        step::Eca { input, output, taps }: step::Eca,
        reader: Option<step::Conv>,
    ) -> Result<Self> {
        setup.need_staging(setup.shape(input).height * input.channels);
        let term = Term { source: input, upsampled: false, first: 0, gains: vec![0.0; input.channels] };
        Self::new(setup, vec![term], Some((taps, vec![0.0; input.channels])), output, reader)
    }

    fn new(
        setup: &mut Setup,
        mut terms: Vec<Term>,
        eca: Option<(Vec<f32>, Vec<f32>)>,
        own: View,
        reader: Option<step::Conv>,
    ) -> Result<Self> {
        // The reader's other channels pass through unchanged.
        let whole = reader.as_ref().map_or(own, |conv| conv.input);
        terms.iter_mut().for_each(|term| term.first = own.first - whole.first);
        for rest in [whole.first..own.first, own.end()..whole.end()].into_iter().filter(|rest| !rest.is_empty()) {
            let source = whole.part(rest.start - whole.first, rest.len());
            terms.push(Term {
                source,
                upsampled: false,
                first: rest.start - whole.first,
                gains: vec![1.0; rest.len()],
            });
        }
        setup.need_scratch(BAND_PIXELS * whole.channels);
        let isa = terms.iter().fold(setup.isa, |isa, term| isa.dividing(term.gains.len()));
        let output = reader.as_ref().map_or(own, |conv| conv.outputs[0]);
        let reader = reader
            .map(|conv| Packed::new(setup.isa, &conv.filter).map(|packed| (packed, conv.filter.bias, conv.epilogue)));
        Ok(Self { isa, shape: setup.shape(whole), terms, eca, reader: reader.transpose()?, output })
    }

    fn fill(&self, inputs: &Inputs, pixels: Range<usize>, mut band: MatrixMut) {
        let width = self.shape.width;
        vectorised!(self.isa, simd => for (index, term) in self.terms.iter().enumerate() {
            let (source, starts) = (inputs.read(term.source), index == 0 || self.terms[index - 1].first != term.first);
            for (row, pixel) in pixels.clone().enumerate() {
                let from = source.row(if term.upsampled { pixel / width / 2 * (width / 2) + pixel % width / 2 } else { pixel });
                let to = &mut band.row(row)[term.first..];
                for channel in (0..from.len()).step_by(lanes_of(simd)) {
                    let before = if starts { splat(simd, 0.0) } else { load(simd, to, channel) };
                    store(load(simd, from, channel).mul_add(load(simd, &term.gains, channel), before), to, channel);
                }
            }
        });
    }
}

impl Op for Blend {
    fn run(&mut self, Context { team, storage, staging, .. }: Context) {
        let (output, inputs) = storage.write(self.output);
        if let Some((taps, means)) = &mut self.eca {
            let Term { source, gains, .. } = &mut self.terms[0];
            take_means(self.isa, team, inputs.read(*source), self.shape.width, staging, means);
            for (channel, gain) in gains.iter_mut().enumerate() {
                let mean = |tap: usize| means.get((channel + tap).wrapping_sub(taps.len() / 2)).unwrap_or(&0.0);
                *gain =
                    1.0 / (1.0 + (-taps.iter().enumerate().map(|(tap, weight)| weight * mean(tap)).sum::<f32>()).exp());
            }
        }
        team.for_each(output.bands(BAND_PIXELS), |tile, scratch| {
            let Some((weights, bias, epilogue)) = &self.reader else {
                return self.fill(&inputs, tile.rows, tile.values);
            };
            let mut band = MatrixMut::new(scratch, tile.rows.len(), self.shape.channels);
            self.fill(&inputs, tile.rows.clone(), band.reborrow());
            let finish = inputs.finish(*epilogue).part(tile.rows, tile.columns);
            weights.multiply(band.freeze(), 0, tile.values, Start::Bias(bias), finish);
        });
    }
}
