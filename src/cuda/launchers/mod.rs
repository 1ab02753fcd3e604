//! One launcher a kernel file. Each lists the ways in which its kernel can run some ops, and builds the one that is
//! picked.

pub mod attention;
mod chain;
pub mod compare;
mod conv_implicit_gemm;
mod conv_wgmma;
mod dysample;
pub mod ends;
mod max_pool;
pub mod scsa;
mod wavelet;

use std::ops::Range;

use super::Card;
use super::cost::BlockWork;
use super::ops::{Kind, Ops};
use super::program::{Config, Constants, Launch, check_pixels};
use crate::Result;
use crate::graph::Shape;
use crate::plan::View;

/// The most ops that one launch can take.
pub const LONGEST_RUN: usize = super::abi::CHAIN_MAX_STAGES;

#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub ops: &'a Ops,
    pub batch: usize,
    pub card: &'a Card,
}

type Build<'a> = dyn Fn(Config, &mut Constants) -> Launch + 'a;

/// One way to run some ops.
pub struct Candidate<'a> {
    /// Tells it from the others for the same ops.
    pub name: String,
    /// From the cost model.
    pub clocks: f64,
    /// What its tensor cores compute, padding and recomputed halos included.
    pub tensor_flops: f64,
    /// The share of shared-memory passes that bank conflicts add.
    pub conflicts: f64,
    /// False for a Hopper-only kernel that no real card has verified. Only `tune` picks one, after checking it.
    pub proven: bool,
    pub config: Config,
    /// Packs its weights and describes its launch.
    pub build: Box<Build<'a>>,
}

/// What the cost model needs to know of a candidate.
struct Estimate {
    registers: usize,
    work: BlockWork,
    /// For one image.
    map_bytes: usize,
}

impl<'a> Problem<'a> {
    pub fn new(ops: &'a Ops, batch: usize, card: &'a Card) -> Result<Self> {
        check_pixels(batch, ops.buffers.shapes.iter().copied())?;
        Ok(Self { ops, batch, card })
    }

    fn shape(self, view: View) -> Shape {
        self.ops.buffers.shape(view)
    }

    fn bytes(self, views: impl IntoIterator<Item = View>) -> usize {
        views.into_iter().map(|view| self.ops.buffers.bytes(view)).sum()
    }

    /// `None` if it does not fit the card.
    fn candidate(
        self,
        name: String,
        config: Config,
        estimate: Estimate,
        build: impl Fn(Config, &mut Constants) -> Launch + 'a,
    ) -> Option<Candidate<'a>> {
        let clocks =
            self.card.launch_clocks(&config, estimate.registers, &estimate.work, self.batch * estimate.map_bytes)?;
        let tensor_flops = config.blocks() as f64 * estimate.work.tensor_steps * super::abi::MMA_FLOPS as f64;
        Some(Candidate { name, clocks, tensor_flops, conflicts: 0.0, proven: true, config, build: Box::new(build) })
    }
}

/// Every way to run these ops in one launch.
pub fn candidates(problem: Problem, run: Range<usize>) -> Vec<Candidate> {
    let mut all = chain::candidates(problem, run.clone());
    if let [op] = &problem.ops.list[run] {
        all.extend(match &op.kind {
            Kind::Layer(layer) if problem.card.has_wgmma() => [conv_implicit_gemm::candidates, conv_wgmma::candidates]
                .iter()
                .flat_map(|list| list(problem, layer))
                .collect(),
            Kind::Layer(layer) => conv_implicit_gemm::candidates(problem, layer),
            Kind::StripGates(gates) => gates.candidate(problem).into_iter().collect(),
            Kind::ChannelGates(gates) => gates.candidate(problem).into_iter().collect(),
            Kind::DySample(step) => dysample::candidates(problem, step),
            Kind::Wavelet(step) => wavelet::candidates(problem, step),
            Kind::MaxPool(step) => max_pool::candidates(problem, step),
            Kind::Attention(step) => attention::candidates(problem, step),
        });
    }
    all
}

/// The side of the fewest equal tiles, none longer than `limit`, that cover `length`.
fn even_tile(length: usize, limit: usize) -> usize {
    length.div_ceil(length.div_ceil(limit))
}
