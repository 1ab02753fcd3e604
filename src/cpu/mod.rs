//! The CPU back end: FP32, vectorised and threaded. A batch runs an image at a time, with all threads on each step.
//!
//! Each op family has a file. They share the matrix product in `gemm` and the arithmetic in `simd`.

#![deny(unsafe_code)]
// Kernels index several arrays of registers in step, which iterators would obscure.
#![allow(clippy::needless_range_loop)]

mod attention;
mod blend;
pub(crate) mod ceilings;
mod conv;
mod decode;
mod depthwise;
mod dynamic_conv;
mod dysample;
mod gemm;
mod launch;
mod letterbox;
mod max_pool;
mod nms;
mod op;
mod packed;
#[allow(unsafe_code)]
mod raw;
mod scsa;
pub(crate) mod simd;
mod storage;
#[cfg(test)]
mod tests;
#[cfg(feature = "train")]
pub(crate) mod train;
mod wavelet;

use std::time::Duration;

use self::decode::Anchors;
use self::launch::{Launch, Ledger};
use self::op::{Context, Op, Setup};
use self::raw::Team;
use self::simd::Isa;
use self::storage::{Floats, Storage, zeroed};
use crate::backend::{Backend, Findings, Found, Job, Queue};
use crate::boxes::selection::Selection;
use crate::error::require;
use crate::frame::letterbox::Letterbox;
use crate::graph::Shape;
use crate::overlap::cores;
use crate::plan::{Head, IMAGE_CHANNELS, Plan, View};
use crate::{Frame, LaunchInfo, Memory, Predictions, Result};

pub(crate) struct CpuBackend {
    isa: Isa,
    memory: Memory,
    /// For each launch of the network.
    ops: Vec<Vec<Box<dyn Op>>>,
    ledger: Ledger,
    team: Team,
    storage: Storage,
    /// Maps that exist only a band at a time, inside a launch.
    unstored: Vec<View>,
    staging: Floats,
    input_shape: Shape,
    /// One for each image of the batch.
    anchors: Vec<Anchors>,
    candidates: Vec<usize>,
}

fn thread_count(chosen: Option<usize>) -> usize {
    chosen.unwrap_or_else(cores)
}

impl CpuBackend {
    pub fn new(plan: Plan, batch: usize, memory: Memory, threads: Option<usize>) -> Result<Self> {
        Self::with_isa(plan, batch, memory, thread_count(threads), Isa::choose()?)
    }

    fn with_isa(plan: Plan, batch: usize, memory: Memory, threads: usize, isa: Isa) -> Result<Self> {
        let Plan { buffers, steps, input, head, .. } = plan;
        let launches = Launch::all(steps);
        let accesses: Vec<_> = launches.iter().map(Launch::access).collect();
        let unstored = launches.iter().filter_map(Launch::unstored).collect();
        let storage = Storage::new(&buffers, input, &accesses, batch, memory)?;
        let head = head.unwrap_or(Head { anchors: 0, classes: 0 });
        let anchors = (0..batch).map(|_| Anchors::new(head)).collect::<Result<_>>()?;

        let input_shape = buffers[input.buffer];
        let scratch = letterbox::scratch(input_shape.width);
        let mut setup = Setup { isa, threads, buffers: &buffers, staging: 0, scratch };
        let (network, ops) = Launch::compile_all(launches, &mut setup, batch, head)?.into_iter().unzip();
        let takes_frames = head.anchors > 0 && input.channels == IMAGE_CHANNELS;
        let ledger = Ledger::new(network, takes_frames.then(|| launch::ends(input_shape, head, batch)));
        let (team, staging) = (Team::new(threads, setup.scratch)?, Floats::zeroed(setup.staging)?);
        let candidates = Vec::with_capacity(head.anchors);
        Ok(Self { isa, memory, ops, ledger, team, storage, unstored, staging, input_shape, anchors, candidates })
    }

    fn run_image(&mut self, image: usize, confidence: Option<f32>) {
        *self.anchors[image].finite.get_mut() = true;
        for launch in 0..self.ops.len() {
            self.run_launch(launch, image, confidence);
            self.ledger.book(self.ledger.network.start + launch);
        }
    }

    fn run_launch(&mut self, launch: usize, image: usize, confidence: Option<f32>) {
        let Self { ops, team, storage, staging, anchors, .. } = self;
        for op in &mut ops[launch] {
            op.run(Context { team, storage, staging, anchors: &mut anchors[image], confidence });
        }
    }

    fn letterbox(&mut self, image: usize, frame: &Frame, letterbox: &Letterbox) {
        let Shape { height, width, channels } = self.input_shape;
        let input = raw::MatrixMut::new(self.storage.select_frame(image), height, width * channels);
        letterbox::fill(self.isa, &mut self.team, frame, letterbox, input);
    }

    fn suppress(&mut self, image: usize, selection: &Selection, found: &mut Found) {
        nms::suppress(&self.anchors[image], selection, &mut self.candidates, found);
    }
}

impl Backend for CpuBackend {
    fn write_input(&mut self, values: &[f32]) -> Result<()> {
        for (image, values) in values.chunks(self.input_shape.elements()).enumerate() {
            self.storage.select_image(image).copy_from_slice(values);
        }
        Ok(())
    }

    fn run(&mut self) -> Result<()> {
        for image in 0..self.anchors.len() {
            self.storage.select_image(image);
            self.run_image(image, None);
        }
        Ok(())
    }

    fn read(&mut self, view: View) -> Result<Option<Vec<f32>>> {
        if self.unstored.iter().any(|unstored| unstored.overlaps(view)) {
            return Ok(None);
        }
        let pixels = self.storage.read(view).rows();
        let mut values = zeroed(self.anchors.len() * pixels * view.channels)?;
        for (image, values) in values.chunks_mut(pixels * view.channels).enumerate() {
            self.storage.select_image(image);
            let map = self.storage.read(view);
            values.chunks_mut(view.channels).enumerate().for_each(|(pixel, to)| to.copy_from_slice(map.row(pixel)));
        }
        Ok(Some(values.into()))
    }

    fn predictions(&mut self) -> Result<Predictions> {
        let (batch, anchors, classes) = (self.anchors.len(), self.anchors[0].boxes.len(), self.anchors[0].classes);
        let (mut boxes, mut scores) = (zeroed(batch * anchors)?, zeroed(batch * anchors * classes)?);
        for (image, decoded) in self.anchors.iter().enumerate() {
            boxes[image * anchors..][..anchors].copy_from_slice(&decoded.boxes);
            scores[image * anchors * classes..][..anchors * classes].copy_from_slice(&decoded.scores);
        }
        Ok(Predictions { anchors, classes, boxes: boxes.into(), scores: scores.into() })
    }

    /// The caller's thread is one of the workers, so there is nothing to overlap: the job is done at once.
    fn start(&mut self, job: Job, _: usize, _: Queue, findings: &mut Findings) -> Result<()> {
        self.ledger.start();
        // Maps that are kept to be read must be whole.
        let confidence = (self.memory == Memory::Arena).then(|| job.selection.least_confidence());
        for (image, (frame, letterbox)) in job.frames.iter().zip(job.letterboxes).enumerate() {
            self.letterbox(image, frame, letterbox);
            self.ledger.book(0);
            self.run_image(image, confidence);
            if !*self.anchors[image].finite.get_mut() {
                // Later maps have taken the input's place.
                self.letterbox(image, frame, letterbox);
                findings.suspect_inputs = self.storage.select_frame(image).into();
                break;
            }
            self.suppress(image, job.selection, &mut findings.frames_mut()[image]);
            self.ledger.book(self.ledger.network.end);
        }
        Ok(())
    }

    fn finish(&mut self, _: usize, _: &mut Findings) -> Result<()> {
        Ok(())
    }

    fn launches(&self) -> Result<Vec<LaunchInfo>> {
        Ok(self.ledger.launches.clone())
    }

    fn time_launch(&mut self, index: usize, repeats: usize, job: Option<Job>) -> Result<Duration> {
        let (network, count) = (self.ledger.network.clone(), self.ledger.launches.len());
        require!(index < count, "there are only {count} launches");
        require!(network.contains(&index) || job.is_some(), "only a detector can time the letterbox or NMS");
        let mut result = Found::default();
        self.ledger.start();
        for image in (0..self.anchors.len()).cycle().take(repeats * self.anchors.len()) {
            match job {
                Some(job) if index < network.start => {
                    self.letterbox(image, &job.frames[image], &job.letterboxes[image])
                }
                Some(job) if index == network.end => self.suppress(image, job.selection, &mut result),
                _ => {
                    self.storage.select_image(image);
                    self.run_launch(index - network.start, image, None);
                }
            }
        }
        self.ledger.book(index);
        Ok(self.ledger.times[index].div_f64(repeats as f64))
    }

    fn time_frame(&mut self) -> Result<Vec<Duration>> {
        Ok(self.ledger.times.clone())
    }
}
