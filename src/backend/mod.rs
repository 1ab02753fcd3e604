//! What the CPU and CUDA back ends have in common.

mod ceilings;
mod device;
mod launch;
mod options;

use std::ffi::c_void;
use std::time::Duration;

pub use ceilings::Ceilings;
pub(crate) use ceilings::best_rate;
pub use device::Device;
pub use launch::{FrameTimes, GpuLaunch, LaunchInfo};
pub(crate) use options::{MAX_BATCH, MAX_THREADS, check_batch, check_threads};
pub use options::{Memory, RunnerOptions};

use crate::boxes::selection::Selection;
use crate::frame::letterbox::Letterbox;
use crate::plan::View;
use crate::{Detections, Frame, Result};

/// Every anchor's box and scores, before any threshold.
#[derive(Clone, Debug, PartialEq)]
pub struct Predictions {
    pub anchors: usize,
    pub classes: usize,
    /// `[image][anchor]`: left, top, right and bottom, in pixels of the network's input.
    pub boxes: Vec<[f32; 4]>,
    /// `[image][anchor][class]`.
    pub scores: Vec<f32>,
}

/// How many batches can be on their way at once: one that runs, and one that is uploaded meanwhile.
pub const SLOTS: usize = 2;

/// At most a batch of frames, and what to keep of them.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub frames: &'a [Frame<'a>],
    pub letterboxes: &'a [Letterbox],
    pub selection: &'a Selection,
}

/// Where a GPU runs a job.
#[derive(Clone, Copy)]
pub enum Queue {
    /// On the back end's stream, waiting for the end. It takes the fewest driver calls.
    Waiting,
    Own,
    /// A stream that the caller of [`Detector::submit_on`](crate::Detector::submit_on) vouched for.
    Callers(*mut c_void),
}

/// One frame's boxes after NMS, in pixels of the input.
#[derive(Clone, Default)]
pub struct Found {
    pub detections: Detections,
    /// `[box][class]`, if they were asked for.
    pub class_scores: Vec<f32>,
}

impl Found {
    /// Leaves room for the busiest frame at once, so that no later one allocates.
    pub fn clear(&mut self, boxes: usize, scores_each: usize) {
        self.detections.boxes.clear();
        self.detections.boxes.reserve(boxes);
        self.detections.truncated = false;
        self.class_scores.clear();
        // An uncapped list is never near full, and with many classes its scores could take gigabytes.
        self.class_scores.reserve((boxes * scores_each).min(1 << 20));
    }
}

/// What came of a job.
#[derive(Default)]
pub struct Findings {
    /// As many as any job has had, so that their memory is reused.
    all: Vec<Found>,
    frames: usize,
    /// If a prediction was not finite: letterboxed frames, of which one is the cause. Otherwise empty.
    pub suspect_inputs: Vec<f32>,
}

impl Findings {
    pub fn reset(&mut self, frames: usize) {
        self.all.resize_with(frames.max(self.all.len()), Found::default);
        (self.frames, self.suspect_inputs) = (frames, Vec::new());
    }

    pub fn frames(&self) -> &[Found] {
        &self.all[..self.frames]
    }

    pub fn frames_mut(&mut self) -> &mut [Found] {
        &mut self.all[..self.frames]
    }
}

/// A plan compiled for one device and batch size. Maps cross this boundary as `[image][row][column][channel]`.
pub trait Backend: Send {
    /// Sets the plan's input for the whole batch, padding channels included. It stays until it is set again.
    fn write_input(&mut self, values: &[f32]) -> Result<()>;

    /// Runs every step for the whole batch and waits for the end.
    fn run(&mut self) -> Result<()>;

    /// A view's values after a run with [`Memory::Separate`], or `None` if this back end never stores them.
    fn read(&mut self, view: View) -> Result<Option<Vec<f32>>>;

    /// What the last [`Backend::run`] decoded. The plan must have a head.
    fn predictions(&mut self) -> Result<Predictions>;

    /// Starts a job in a free one of the [`SLOTS`]: letterbox, plan and NMS. Frames in host memory are done with on
    /// return. `findings` have been reset for the job, and either this call or [`Backend::finish`] fills them.
    fn start(&mut self, job: Job, slot: usize, queue: Queue, findings: &mut Findings) -> Result<()>;

    /// Allocates what [`Backend::start`] would for this job in the first slot, and runs nothing.
    #[cfg(feature = "train")]
    fn reserve(&mut self, _job: Job) -> Result<()> {
        Ok(())
    }

    /// Waits for a slot's job, and frees the slot.
    fn finish(&mut self, slot: usize, findings: &mut Findings) -> Result<()>;

    /// Every launch from frame to boxes, in order; or from input to output, if the plan is not a detector's.
    fn launches(&self) -> Result<Vec<LaunchInfo>>;

    /// Runs one launch alone `repeats` times in a row and returns the mean, by the device's clock. It works on what
    /// earlier runs left in memory, so the letterbox and NMS need the `job` of the last [`Backend::start`].
    fn time_launch(&mut self, index: usize, repeats: usize, job: Option<Job>) -> Result<Duration>;

    /// The time of every launch for the last [`Backend::start`], as [`FrameTimes`] has it.
    fn time_frame(&mut self) -> Result<Vec<Duration>>;
}

#[cfg(test)]
impl dyn Backend {
    pub fn detect(&mut self, frame: Frame, size: crate::ImageSize, thresholds: crate::Thresholds) -> Findings {
        let (letterboxes, mut findings) = ([crate::frame::plain::fitted(frame, size)], Findings::default());
        findings.reset(1);
        let job = Job { frames: &[frame], letterboxes: &letterboxes, selection: &thresholds.into() };
        self.start(job, 0, Queue::Waiting, &mut findings).and_then(|()| self.finish(0, &mut findings)).unwrap();
        findings
    }
}
