//! A model made ready for one device, input size and batch size.

use std::time::{Duration, Instant};

use super::letterbox::Letterbox;
use crate::backend::Job;
use crate::error::require;
use crate::launch::FrameTimes;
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
    thresholds: Thresholds,
    runner: Runner,
    /// One for each place in the batch.
    letterboxes: Vec<Letterbox>,
}

impl Detector {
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
            thresholds,
            runner,
            letterboxes: vec![Letterbox::default(); options.batch],
        })
    }

    /// Never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.runner.options().device
    }

    pub fn image_size(&self) -> ImageSize {
        self.image_size
    }

    /// Takes effect with the next frame. Only [`Thresholds::every_class`] needs memory of its own.
    pub fn set_thresholds(&mut self, thresholds: Thresholds) -> Result<()> {
        thresholds.check()?;
        self.thresholds = thresholds;
        Ok(())
    }

    /// The network alone, without letterbox or NMS.
    pub fn runner(&mut self) -> &mut Runner {
        &mut self.runner
    }

    pub fn detect(&mut self, frame: Frame) -> Result<Detections> {
        let mut results = [Detections::default()];
        self.run_batch(&[frame], &mut results)?;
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
        let batch = self.letterboxes.len();
        frames.chunks(batch).zip(results.chunks_mut(batch)).try_for_each(|(frames, out)| self.run_batch(frames, out))
    }

    /// Detects in one whole batch, and says where the time went.
    pub fn time_frames(&mut self, frames: &[Frame]) -> Result<FrameTimes> {
        self.fit_whole_batch(frames)?;
        let (mut results, start) = (vec![Detections::default(); frames.len()], Instant::now());
        self.run_batch(frames, &mut results)?;
        Ok(FrameTimes { whole: start.elapsed(), launches: self.runner.backend.time_frame()? })
    }

    /// [`Runner::time_launch`] for the letterbox and NMS too. `frames` are the whole batch that was last detected in.
    pub fn time_launch(&mut self, frames: &[Frame], index: usize, repeats: usize) -> Result<Duration> {
        self.fit_whole_batch(frames)?;
        let job = Job { frames, letterboxes: &self.letterboxes, thresholds: &self.thresholds };
        self.runner.time_launch_of(index, repeats, Some(job))
    }

    fn fit_whole_batch(&mut self, frames: &[Frame]) -> Result<()> {
        let batch = self.letterboxes.len();
        require!(frames.len() == batch, "timing takes one whole batch of {batch} frames, not {}", frames.len());
        self.fit(frames)
    }

    fn fit(&mut self, frames: &[Frame]) -> Result<()> {
        let readable = self.device() != Device::Cpu || !frames.iter().any(Frame::is_on_device);
        require!(readable, "a detector on the CPU cannot read a frame in device memory");
        for (letterbox, frame) in self.letterboxes.iter_mut().zip(frames) {
            letterbox.fit(frame.width(), frame.height(), self.image_size);
        }
        Ok(())
    }

    fn run_batch(&mut self, frames: &[Frame], results: &mut [Detections]) -> Result<()> {
        self.fit(frames)?;
        let letterboxes = &self.letterboxes[..frames.len()];
        if !self.runner.backend.detect(frames, letterboxes, &self.thresholds, results)? {
            return Err(self.explain_non_finite(frames)?);
        }
        for (result, letterbox) in results.iter_mut().zip(letterboxes) {
            result.boxes.iter_mut().for_each(|found| found.bounds = letterbox.to_frame(found.bounds));
        }
        Ok(())
    }

    /// Runs the frames again, one by one with every map kept, to find the layer where it started.
    fn explain_non_finite(&self, frames: &[Frame]) -> Result<Error> {
        let graph = self.model.graph(self.image_size);
        let options = RunnerOptions { batch: 1, memory: Memory::Separate, unfused: true, ..*self.runner.options() };
        let mut runner = Runner::new(&graph, self.model.weights(), &options)?;
        for (frame, letterbox) in frames.chunks(1).zip(self.letterboxes.chunks(1)) {
            if !runner.backend.detect(frame, letterbox, &self.thresholds, &mut [Detections::default()])? {
                break;
            }
        }
        runner.blame_non_finite(&graph.nodes()[graph.nodes().len() - 1].layer)
    }
}
