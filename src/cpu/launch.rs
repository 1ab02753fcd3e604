//! Turns steps into launches, and keeps what a profile shows of each.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::blend::{self, Blend};
use super::op::{Op, Setup};
use super::{attention, conv, decode, depthwise, dynamic_conv, dysample, max_pool, scsa, wavelet};
use crate::graph::Shape;
use crate::plan::step::Filter;
use crate::plan::{Access, Head, Step, View, Work};
use crate::{LaunchInfo, Result};

/// A step, and the earlier ones that it has taken over: a decoding step's box branch, or a 1x1's weighted sum or ECA.
pub struct Launch {
    step: Step,
    absorbed: Vec<Step>,
}

/// A launch's description, and the ops that run it.
type Compiled = (LaunchInfo, Vec<Box<dyn Op>>);

impl Launch {
    pub fn all(mut steps: Vec<Step>) -> Vec<Self> {
        let readers: Vec<_> = steps.iter().flat_map(|step| step.work.access().reads).collect();
        let mut launches = Vec::new();
        while let Some(step) = steps.pop() {
            let absorbed = match &step.work {
                Work::Decode(level) => decode::take_box_branch(&mut steps, level, &readers),
                Work::Conv(conv) => {
                    steps.pop_if(|last| blend::can_absorb(conv, &last.work, &readers)).into_iter().collect()
                }
                _ => Vec::new(),
            };
            launches.push(Self { step, absorbed });
        }
        launches.reverse();
        launches
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.absorbed.iter().chain([&self.step])
    }

    pub fn unstored(&self) -> Option<View> {
        self.absorbed
            .first()
            .filter(|_| matches!(self.step.work, Work::Conv(_)))
            .map(|step| step.work.access().writes[0])
    }

    pub fn access(&self) -> Access {
        let mut all = Access::default();
        for Access { reads, writes } in self.steps().map(|step| step.work.access()) {
            let is_stored = |view: &View| Some(*view) != self.unstored();
            all.reads.extend(reads.into_iter().filter(is_stored));
            all.writes.extend(writes.into_iter().filter(is_stored));
        }
        all
    }

    fn weights(&self) -> usize {
        self.steps().map(|step| filter_weights(&step.work)).sum()
    }

    /// Packs the largest filters first, so that smaller ones reuse the memory that those leave.
    pub fn compile_all(launches: Vec<Self>, setup: &mut Setup, batch: usize, head: Head) -> Result<Vec<Compiled>> {
        let mut numbered = Vec::from_iter(launches.into_iter().enumerate());
        numbered.sort_by_key(|(_, launch)| std::cmp::Reverse(launch.weights()));
        let compiled = numbered.into_iter().map(|(index, launch)| Ok((index, launch.compile(setup, batch, head)?)));
        Ok(compiled.collect::<Result<BTreeMap<_, _>>>()?.into_values().collect())
    }

    fn compile(mut self, setup: &mut Setup, batch: usize, head: Head) -> Result<Compiled> {
        let maps = self.access().distinct_views().into_iter().map(|view| setup.shape(view).elements()).sum::<usize>();
        let (shape, decoded) = match &self.step.work {
            Work::Decode(level) => {
                let anchors = Shape { channels: 4 + head.classes, ..setup.shape(level.box_input) };
                (Some(anchors), anchors.elements())
            }
            work => (work.access().writes.last().map(|&view| setup.shape(view)), 0),
        };
        let info = LaunchInfo {
            layers: self.steps().flat_map(|step| step.layers.clone()).collect(),
            shape,
            flops: batch as u64 * self.steps().map(|step| step.flops).sum::<u64>(),
            weight_bytes: bytes(self.weights()),
            skips_weak_boxes: matches!(self.step.work, Work::Decode(_)),
            ..bare("", batch * (maps + decoded))
        };

        let (name, ops): (_, Vec<Box<dyn Op>>) = match self.step.work {
            Work::Conv(step) => match self.absorbed.pop().map(|before| before.work) {
                Some(Work::WeightedSum(sum)) => {
                    ("weighted_sum_conv", vec![Box::new(Blend::weighted_sum(setup, sum, Some(step))?)])
                }
                Some(Work::Eca(eca)) => ("eca_conv", vec![Box::new(Blend::eca(setup, eca, Some(step))?)]),
                _ => ("conv", conv::compile(setup, step)?),
            },
            Work::WeightedSum(step) => ("weighted_sum", vec![Box::new(Blend::weighted_sum(setup, step, None)?)]),
            Work::Eca(step) => ("eca", vec![Box::new(Blend::eca(setup, step, None)?)]),
            Work::Depthwise(step) => ("depthwise", vec![Box::new(depthwise::Depthwise::new(setup, step))]),
            Work::Scsa(step) => ("scsa", vec![Box::new(scsa::Scsa::new(setup, step)?)]),
            Work::DynamicConv(step) => ("dynamic_conv", vec![Box::new(dynamic_conv::DynamicConv::new(setup, step)?)]),
            Work::DySample(step) => ("dysample", vec![Box::new(dysample::DySample::new(setup, step)?)]),
            Work::Wavelet(step) => ("wavelet", vec![Box::new(wavelet::Wavelet::new(setup, step))]),
            Work::MaxPool(step) => ("max_pool", vec![Box::new(max_pool::MaxPool::new(setup, step))]),
            Work::Attention(step) => ("attention", vec![Box::new(attention::Attention::new(setup, step))]),
            Work::Decode(step) => {
                let as_conv = |step: Step| if let Work::Conv(conv) = step.work { Some(conv) } else { None };
                let branch: Vec<_> = self.absorbed.into_iter().filter_map(as_conv).collect();
                ("decode", vec![Box::new(decode::Decode::new(setup, step, &branch)?)])
            }
        };
        let choice = ops.first().and_then(|op| op.choice()).unwrap_or_default();
        Ok((LaunchInfo { name: name.into(), choice, ..info }, ops))
    }
}

pub fn bytes(floats: usize) -> u64 {
    (floats * size_of::<f32>()) as u64
}

/// Biases and gates are too few to matter.
fn filter_weights(work: &Work) -> usize {
    let of = |filter: &Filter| filter.weights.len();
    match work {
        Work::Conv(step) => of(&step.filter),
        Work::Depthwise(step) => step.filter.weights.len(),
        Work::DynamicConv(step) => step.experts.iter().map(of).sum(),
        Work::DySample(step) => of(&step.offsets) + step.scope.as_ref().map_or(0, of),
        Work::Wavelet(step) => step.base.weights.len() + step.bands.len(),
        Work::Attention(step) => step.position.as_ref().map_or(0, |filter| filter.weights.len()),
        Work::Decode(step) => of(&step.box_filter) + of(&step.class_filter),
        Work::Scsa(_) | Work::Eca(_) | Work::WeightedSum(_) | Work::MaxPool(_) => 0,
    }
}

pub fn bare(name: &str, map_floats: usize) -> LaunchInfo {
    LaunchInfo {
        name: name.into(),
        layers: Vec::new(),
        choice: String::new(),
        shape: None,
        flops: 0,
        map_bytes: bytes(map_floats),
        weight_bytes: 0,
        skips_weak_boxes: false,
        gpu: None,
    }
}

/// The letterbox, and NMS, which reads each anchor's best class and score.
pub fn ends(input: Shape, head: Head, batch: usize) -> [LaunchInfo; 2] {
    [bare("letterbox", batch * input.elements()), bare("nms", batch * 2 * head.anchors)]
}

/// Every launch, and its time in the last frame. Reading the clock costs a frame a few microseconds in all.
pub struct Ledger {
    pub launches: Vec<LaunchInfo>,
    /// All but the letterbox and NMS.
    pub network: Range<usize>,
    pub times: Vec<Duration>,
    booked_until: Instant,
}

impl Ledger {
    pub fn new(mut launches: Vec<LaunchInfo>, ends: Option<[LaunchInfo; 2]>) -> Self {
        let mut network = 0..launches.len();
        if let Some([letterbox, nms]) = ends {
            launches.insert(0, letterbox);
            launches.push(nms);
            network = 1..launches.len() - 1;
        }
        Self { times: vec![Duration::ZERO; launches.len()], launches, network, booked_until: Instant::now() }
    }

    pub fn start(&mut self) {
        self.times.fill(Duration::ZERO);
        self.booked_until = Instant::now();
    }

    /// Gives this launch the time since the last booking.
    pub fn book(&mut self, launch: usize) {
        let now = Instant::now();
        self.times[launch] += now - std::mem::replace(&mut self.booked_until, now);
    }
}
