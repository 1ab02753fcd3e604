//! Turns steps into ops, groups those into phases, and runs them.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::op::{Batch, Image, Op, Setup, Whole};
use super::{State, attention, contract, conv, depthwise, ends, gating, max_pool, norm, resize, sample, sets};
use crate::LaunchInfo;
use crate::autodiff::engine::Pass;
use crate::autodiff::step::{Array, Step, Touched, Work};
use crate::cpu::launch::{bare, bytes};
use crate::cpu::raw::Matrix;
use crate::cpu::storage::LINE;

struct Launch {
    op: Box<dyn Op>,
    notes: Range<usize>,
    info: LaunchInfo,
    /// Nanoseconds that threads have spent on its images.
    busy: AtomicU64,
}

pub struct Phases {
    launches: Vec<Launch>,
    /// The launches of each phase.
    phases: Vec<(Range<usize>, Pass)>,
    /// Floats of notes for one image.
    pub notes: usize,
    /// One a launch, while they are being timed.
    times: Option<Vec<Duration>>,
}

/// A step's name and ops. Each op but the first needs the one before it finished.
fn compile(setup: &mut Setup, packing: &mut conv::Packing, work: &Work) -> (&'static str, Vec<Box<dyn Op>>) {
    fn one(op: impl Op + 'static) -> Vec<Box<dyn Op>> {
        vec![Box::new(op)]
    }
    match *work {
        Work::Conv(step) => ("conv", one(conv::Sweep::forward(setup, packing, step))),
        Work::ConvInputGradient(step) => ("conv_input_gradient", one(conv::Sweep::backward(setup, packing, step))),
        Work::ConvFilterGradient(step) => ("conv_filter_gradient", one(conv::FilterGradient::new(setup, step))),
        Work::Depthwise(step) => ("depthwise", one(depthwise::Filtering::new(setup, step))),
        Work::DepthwiseFilterGradient(step) => {
            ("depthwise_filter_gradient", one(depthwise::FilterGradient::new(setup, step)))
        }
        Work::Moments(step) => ("moments", one(norm::Measuring::new(setup, step))),
        Work::Normalise(step) => ("normalise", one(norm::Normalising::new(setup, step))),
        Work::NormaliseGradient(step) => ("normalise_gradient", norm::gradient(setup, step)),
        Work::Combine(ref step) => ("combine", one(gating::Combining::new(setup, step.clone()))),
        Work::Pool(step) => ("pool", one(gating::Pooling::new(setup, step))),
        Work::Resize(step) => ("resize", one(resize::Resizing::new(setup, step))),
        Work::MaxPool(step) => ("max_pool", one(max_pool::Pooling::new(setup, step, None))),
        Work::MaxPoolGradient(step) => {
            let gradients = Some((step.output_gradient, step.target));
            ("max_pool_gradient", one(max_pool::Pooling::new(setup, step.forward, gradients)))
        }
        Work::Attention(step) => ("attention", one(attention::Attending::new(setup, step, None))),
        Work::AttentionGradient(step) => {
            let gradients = Some((step.output_gradient, step.target));
            ("attention_gradient", one(attention::Attending::new(setup, step.forward, gradients)))
        }
        Work::Sample(step) => ("sample", one(sample::Sampling::new(setup, step))),
        Work::SampleGradient(step) => ("sample_gradient", one(sample::Gradient::new(setup, step))),
        Work::Contract(step) => ("contract", one(contract::Contracting::new(setup, step))),
        Work::Apply(step) => ("apply", one(sets::Applying(setup.isa, step))),
        Work::ApplyGradient(step) => ("apply_gradient", one(sets::Gradient(step))),
        Work::Score(ref step) => ("score", ends::score(setup, step)),
    }
}

fn describe(setup: &Setup, name: &str, step: &Step, touched: &Touched) -> LaunchInfo {
    let program = setup.program;
    let maps: usize = touched.maps.distinct_views().into_iter().map(|view| program.shape(view).elements()).sum();
    LaunchInfo {
        layers: vec![step.layer.clone()],
        shape: touched.maps.writes.last().or(touched.maps.reads.last()).map(|&view| program.shape(view)),
        flops: step.flops,
        weight_bytes: bytes(touched.array_reads.iter().chain(&touched.array_writes).map(|array| array.length).sum()),
        ..bare(name, program.batch * maps)
    }
}

impl Phases {
    pub fn new(setup: &mut Setup) -> Self {
        let (program, mut packing) = (setup.program, conv::Packing::default());
        let compiled: Vec<_> = program.steps.iter().map(|step| compile(setup, &mut packing, &step.work)).collect();

        let mut all = Self { launches: Vec::new(), phases: Vec::new(), notes: LINE, times: None };
        all.push(Box::new(packing), bare("pack", 0), Some(Pass::Forward));
        let input = program.batch * program.shape(program.input.view).elements();
        all.push(Box::new(ends::Drawing::new(setup)), bare("collage", input), Some(Pass::Forward));

        let mut unfinished: Vec<Array> = Vec::new();
        for (index, (step, (name, ops))) in program.steps.iter().zip(compiled).enumerate() {
            let pass = if index < program.backward { Pass::Forward } else { Pass::Backward };
            let touched = step.work.touched();
            let is_unfinished = |read: &Array| unfinished.iter().any(|written| written.overlaps(*read));
            // A step without maps does all in its `finish`, and those run in order.
            let waits = !touched.maps.writes.is_empty() || !touched.maps.reads.is_empty();
            let waits = index == program.backward || (waits && touched.array_reads.iter().any(is_unfinished));
            for (part, op) in ops.into_iter().enumerate() {
                let starts_phase = waits || part > 0;
                if starts_phase {
                    unfinished.clear();
                }
                unfinished.extend(&touched.array_writes);
                let info = LaunchInfo { choice: op.choice(), ..describe(setup, name, step, &touched) };
                all.push(op, info, starts_phase.then_some(pass));
            }
        }
        all
    }

    fn push(&mut self, op: Box<dyn Op>, info: LaunchInfo, new_phase: Option<Pass>) {
        let (count, before) = (self.launches.len(), self.launches.last().filter(|_| new_phase.is_none()));
        let first = before.map_or(0, |before| before.notes.end.next_multiple_of(LINE));
        let notes = first..first + op.notes();
        self.notes = self.notes.max(notes.end.next_multiple_of(LINE));
        self.phases.extend(new_phase.map(|pass| (count..count, pass)));
        self.phases.last_mut().expect("the first op starts a phase").0.end += 1;
        self.launches.push(Launch { op, notes, info, busy: AtomicU64::new(0) });
    }

    pub fn run(&mut self, pass: Pass, State { team, maps, notes, arrays }: &mut State, batch: Batch) {
        for (number, (range, _)) in self.phases.iter().filter(|phase| phase.1 == pass).enumerate() {
            let (launches, clock) = (&self.launches[range.clone()], self.times.as_ref().map(|_| Instant::now()));
            let (reader, images) = (arrays.reader(), maps.iter_mut().zip(notes.chunks_mut(self.notes)));
            let mut images = Vec::from_iter(images.enumerate());
            // Threads work inwards from both ends. In every other phase they start from the images that they took last,
            // which their caches still hold.
            if number % 2 == 1 {
                let middle = if team.threads() == 1 { 0 } else { images.len() / 2 };
                let (front, back) = images.split_at_mut(middle);
                [front, back].into_iter().for_each(<[_]>::reverse);
            }
            team.for_each(images.into_iter(), |(index, (maps, notes)), scratch| {
                for launch in launches {
                    let (notes, start) = (&mut notes[launch.notes.clone()], clock.map(|_| Instant::now()));
                    launch.op.run(Image { index, maps, arrays: reader, notes, scratch, batch });
                    start.map(|start| launch.busy.fetch_add(start.elapsed().as_nanos() as u64, Relaxed));
                }
            });

            // The time that the images took is shared out by what each launch kept the threads busy for.
            let busy = |launch: &Launch| launch.busy.load(Relaxed) as f64;
            let pace =
                clock.map(|clock| clock.elapsed().div_f64(launches.iter().map(busy).sum::<f64>().max(1.0) / 1e9));
            let notes = Matrix::new(notes, maps.len(), self.notes);
            for (index, launch) in range.clone().zip(launches) {
                let start = clock.map(|_| Instant::now());
                launch.op.finish(Whole { team, arrays, notes: notes.with_columns(launch.notes.clone()) });
                if let (Some(times), Some(pace), Some(start)) = (&mut self.times, pace, start) {
                    times[index] = start.elapsed() + pace.mul_f64(busy(launch) / 1e9);
                }
            }
        }
    }

    pub fn launches(&self) -> impl Iterator<Item = LaunchInfo> {
        self.launches.iter().map(|launch| launch.info.clone())
    }

    pub fn start_timing(&mut self) {
        self.launches.iter_mut().for_each(|launch| *launch.busy.get_mut() = 0);
        self.times = Some(vec![Duration::ZERO; self.launches.len()]);
    }

    pub fn stop_timing(&mut self) -> Vec<Duration> {
        self.times.take().unwrap_or_default()
    }
}
