//! A model made ready for one device, input size and batch size.

use std::ffi::c_void;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::FrameTimes;
use crate::backend::{Findings, Job, Queue, SLOTS};
use crate::boxes::selection::Selection;
use crate::error::require;
use crate::frame::letterbox::Letterbox;
use crate::plan::IMAGE_CHANNELS;
use crate::{Detections, Device, Error, Frame, ImageSize, Memory, Model, Result, Runner, RunnerOptions, Thresholds};

#[derive(Clone, Copy, Debug)]
pub struct DetectorOptions {
    pub device: Device,
    /// `None` takes the model's own.
    pub image_size: Option<ImageSize>,
    /// How many frames run at once.
    pub batch: usize,
    /// For the CPU path. `None` takes one a core.
    pub threads: Option<usize>,
    pub thresholds: Thresholds,
}

impl Default for DetectorOptions {
    fn default() -> Self {
        Self { device: Device::Auto, image_size: None, batch: 1, threads: None, thresholds: Thresholds::default() }
    }
}

/// Finds boxes in frames. Make one a thread.
pub struct Detector {
    model: Model,
    image_size: ImageSize,
    pub(crate) selection: Selection,
    runner: Runner,
    slots: [Slot; SLOTS],
    /// The slots in flight are these, modulo their number.
    submitted: Range<usize>,
    /// For each frame of the last results, `[box][class]`. Later entries only keep their memory.
    class_scores: Vec<Vec<f32>>,
}

/// One batch on its way.
#[derive(Default)]
struct Slot {
    /// One for each place in the batch.
    letterboxes: Vec<Letterbox>,
    findings: Findings,
    /// The one that it was started on. [`Detector::runner`] lets a caller put another in its place.
    runner: u64,
}

impl Detector {
    /// How many batches can have been submitted and not yet waited for.
    pub const MAX_IN_FLIGHT: usize = SLOTS;

    pub fn new(model: &Model, options: &DetectorOptions) -> Result<Self> {
        let DetectorOptions { device, image_size, batch, threads, thresholds } = *options;
        let options = RunnerOptions { device, batch, threads, ..RunnerOptions::default() };
        Self::with_runner_options(model, image_size.unwrap_or(model.image_size()), thresholds, &options)
    }

    /// For profilers, which also choose how maps are kept and kernels launched.
    pub fn with_runner_options(
        model: &Model,
        image_size: ImageSize,
        thresholds: Thresholds,
        options: &RunnerOptions,
    ) -> Result<Self> {
        thresholds.check()?;
        let runner = Runner::new(&model.graph(image_size), model.weights(), options)?;
        Ok(Self {
            model: model.clone(),
            image_size,
            selection: thresholds.into(),
            runner,
            slots: Default::default(),
            submitted: 0..0,
            class_scores: Vec::new(),
        })
    }

    /// Never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.runner.options().device
    }

    pub fn image_size(&self) -> ImageSize {
        self.image_size
    }

    pub fn batch(&self) -> usize {
        self.runner.options().batch
    }

    pub fn thresholds(&self) -> Thresholds {
        self.selection.thresholds
    }

    /// Takes effect with the next frame, and leaves batches in flight as they were submitted.
    pub fn set_thresholds(&mut self, thresholds: Thresholds) -> Result<()> {
        thresholds.check()?;
        self.selection.thresholds = thresholds;
        Ok(())
    }

    /// Gives each class a threshold of its own in the place of [`Thresholds::confidence`], from the next frame on.
    /// An empty list goes back to that.
    pub fn set_class_confidences(&mut self, confidences: &[f32]) -> Result<()> {
        let (classes, given) = (self.model.names().len(), confidences.len());
        require!(given == 0 || given == classes, "the model's {classes} classes need as many thresholds, not {given}");
        confidences.iter().try_for_each(|&confidence| Thresholds { confidence, ..Thresholds::default() }.check())?;
        confidences.clone_into(&mut self.selection.class_confidences);
        Ok(())
    }

    /// Whether frames from now on give [`Detector::class_scores`].
    pub fn keep_class_scores(&mut self, keep: bool) {
        self.selection.keeps_class_scores = keep;
    }

    /// Every class's score for each box of one frame of the last results, as `[box][class]`. It is empty unless
    /// [`Detector::keep_class_scores`] asked for them.
    pub fn class_scores(&self, frame: usize) -> &[f32] {
        self.class_scores.get(frame).map_or(&[], Vec::as_slice)
    }

    /// The network alone, without letterbox or NMS.
    pub fn runner(&mut self) -> &mut Runner {
        &mut self.runner
    }

    pub fn detect(&mut self, frame: Frame) -> Result<Detections> {
        let mut results = [Detections::default()];
        self.run_batches(&[frame], &mut results)?;
        let [result] = results;
        Ok(result)
    }

    /// Detects in any number of frames, a batch at a time. A result does not depend on its neighbours.
    pub fn detect_batch(&mut self, frames: &[Frame]) -> Result<Vec<Detections>> {
        let mut results = Vec::new();
        self.detect_into(frames, &mut results)?;
        Ok(results)
    }

    /// [`Detector::detect_batch`] reusing the memory of `results`, so that a steady stream allocates nothing.
    pub fn detect_into(&mut self, frames: &[Frame], results: &mut Vec<Detections>) -> Result<()> {
        results.resize_with(frames.len(), Detections::default);
        self.run_batches(frames, results)
    }

    /// Starts on at most a batch of frames, and returns without waiting for a GPU. The upload overlaps the work on the
    /// batch before. Frames in host memory may be reused at once. On the CPU the work is done here.
    pub fn submit(&mut self, frames: &[Frame]) -> Result<()> {
        self.enqueue(frames, Queue::Own)
    }

    /// [`Detector::submit`] on the caller's `CUstream` or `cudaStream_t`, after all that is queued there already. Null
    /// is CUDA's default stream. On the CPU the stream plays no part.
    ///
    /// # Safety
    /// The stream must be live during this call, belong to the primary context of the detector's card (the one that the
    /// CUDA runtime uses), and not be capturing.
    pub unsafe fn submit_on(&mut self, frames: &[Frame], stream: *mut c_void) -> Result<()> {
        self.enqueue(frames, Queue::Callers(stream))
    }

    /// How many batches have been submitted and not yet waited for.
    pub fn in_flight(&self) -> usize {
        self.submitted.len()
    }

    /// Waits for the oldest submitted batch, and makes `results` one for each of its frames. Even after an error that
    /// batch is no longer in flight.
    pub fn wait(&mut self, results: &mut Vec<Detections>) -> Result<()> {
        let slot = self.submitted.next().ok_or_else(|| Error::Invalid("no frames have been submitted".into()))? % SLOTS;
        require!(self.slots[slot].runner == self.runner.id, "the frames were submitted to another runner");
        results.resize_with(self.slots[slot].findings.frames().len(), Detections::default);
        self.class_scores.iter_mut().for_each(Vec::clear);
        self.finish(slot, results, 0)
    }

    /// Detects in one whole batch, and says where the time went.
    pub fn time_frames(&mut self, frames: &[Frame]) -> Result<FrameTimes> {
        self.fit_whole_batch(frames)?;
        let (mut results, start) = (vec![Detections::default(); frames.len()], Instant::now());
        self.run_batches(frames, &mut results)?;
        Ok(FrameTimes { whole: start.elapsed(), launches: self.runner.backend.time_frame()? })
    }

    /// [`Runner::time_launch`] for the letterbox and NMS too. `frames` are the whole batch that was last detected in.
    pub fn time_launch(&mut self, frames: &[Frame], index: usize, repeats: usize) -> Result<Duration> {
        self.fit_whole_batch(frames)?;
        let job = Job { frames, letterboxes: &self.slots[0].letterboxes, selection: &self.selection };
        self.runner.time_launch_of(index, repeats, Some(job))
    }

    /// Takes now the memory that a whole batch of such frames needs.
    #[cfg(feature = "train")]
    pub(crate) fn reserve(&mut self, frame: Frame) -> Result<()> {
        let frames = &vec![frame; self.batch()];
        self.fit_whole_batch(frames)?;
        self.runner.backend.reserve(Job { frames, letterboxes: &self.slots[0].letterboxes, selection: &self.selection })
    }

    pub(crate) fn require_idle(&self) -> Result<()> {
        require!(self.submitted.is_empty(), "wait for the submitted frames first");
        Ok(())
    }

    fn fit_whole_batch(&mut self, frames: &[Frame]) -> Result<()> {
        let batch = self.batch();
        require!(frames.len() == batch, "timing takes one whole batch of {batch} frames, not {}", frames.len());
        self.require_idle()?;
        self.fit(frames, 0)
    }

    fn fit(&mut self, frames: &[Frame], slot: usize) -> Result<()> {
        // `runner` lends it mutably, so a caller can put any other in its place.
        require!(self.runner.detects_at(self.image_size), "the runner is not a detector's of size {}", self.image_size);
        let readable = self.device() != Device::Cpu || !frames.iter().any(Frame::is_on_device);
        require!(readable, "a detector on the CPU cannot read a frame in device memory");
        let letterboxes = &mut self.slots[slot].letterboxes;
        letterboxes.resize_with(frames.len().max(letterboxes.len()), Letterbox::default);
        for (letterbox, frame) in letterboxes.iter_mut().zip(frames) {
            letterbox.fit(frame.width(), frame.height(), self.image_size);
        }
        Ok(())
    }

    fn run_batches(&mut self, frames: &[Frame], results: &mut [Detections]) -> Result<()> {
        self.require_idle()?;
        self.class_scores.iter_mut().for_each(Vec::clear);
        let batch = self.batch();
        for (index, (frames, results)) in frames.chunks(batch).zip(results.chunks_mut(batch)).enumerate() {
            self.start(frames, 0, Queue::Waiting)?;
            self.finish(0, results, index * batch)?;
        }
        Ok(())
    }

    fn enqueue(&mut self, frames: &[Frame], queue: Queue) -> Result<()> {
        let (batch, given) = (self.batch(), frames.len());
        require!((1..=batch).contains(&given), "this detector's batch takes 1 to {batch} frames, not {given}");
        require!(self.in_flight() < SLOTS, "{SLOTS} batches are in flight already: wait for the oldest first");
        // One batch at a time never needs the second slot's memory.
        if self.submitted.is_empty() {
            self.submitted = 0..0;
        }
        self.start(frames, self.submitted.end % SLOTS, queue)?;
        self.submitted.end += 1;
        Ok(())
    }

    fn start(&mut self, frames: &[Frame], slot: usize, queue: Queue) -> Result<()> {
        self.fit(frames, slot)?;
        let Slot { letterboxes, findings, runner } = &mut self.slots[slot];
        *runner = self.runner.id;
        findings.reset(frames.len());
        let job = Job { frames, letterboxes: &letterboxes[..frames.len()], selection: &self.selection };
        self.runner.backend.start(job, slot, queue, findings)
    }

    /// `results` are those of the call's frames from `first` on.
    fn finish(&mut self, slot: usize, results: &mut [Detections], first: usize) -> Result<()> {
        self.runner.backend.finish(slot, &mut self.slots[slot].findings)?;
        let Slot { letterboxes, findings, .. } = &self.slots[slot];
        if !findings.suspect_inputs.is_empty() {
            return Err(self.explain_non_finite(&findings.suspect_inputs)?);
        }
        self.class_scores.resize_with(self.class_scores.len().max(first + results.len()), Vec::new);
        let outputs = results.iter_mut().zip(&mut self.class_scores[first..]);
        for ((result, class_scores), (found, letterbox)) in outputs.zip(findings.frames().iter().zip(letterboxes)) {
            refill(&mut result.boxes, &found.detections.boxes);
            result.boxes.iter_mut().for_each(|found| found.bounds = letterbox.to_frame(found.bounds));
            result.truncated = found.detections.truncated;
            refill(class_scores, &found.class_scores);
        }
        Ok(())
    }

    /// Runs letterboxed frames again, one by one with every map kept, to find the layer where it started.
    fn explain_non_finite(&self, inputs: &[f32]) -> Result<Error> {
        let graph = self.model.graph(self.image_size);
        let options = RunnerOptions { batch: 1, memory: Memory::Separate, unfused: true, ..*self.runner.options() };
        let mut runner = Runner::new(&graph, self.model.weights(), &options)?;
        let last = &graph.nodes()[graph.nodes().len() - 1].layer;
        for input in inputs.chunks(self.image_size.height() * self.image_size.width() * IMAGE_CHANNELS) {
            runner.backend.write_input(input)?;
            runner.backend.run()?;
            match runner.blame_non_finite(last)? {
                Error::NotFinite { layer } if layer == *last => {}
                blame => return Ok(blame),
            }
        }
        Ok(Error::NotFinite { layer: last.clone() })
    }
}

/// Copies the spare room too, which is there so that a busier frame allocates nothing.
fn refill<T: Copy>(target: &mut Vec<T>, source: &Vec<T>) {
    target.clear();
    target.reserve(source.capacity());
    target.extend(source);
}
