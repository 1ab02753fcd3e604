//! One model or op at one shape and batch size, and the stages of it that are timed.

use std::fmt;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use gdfc::verify::leaf_input;
use gdfc::{Detections, Detector, DetectorOptions, Model, Photo};
use serde::{Deserialize, Serialize};

use super::ops::LoneOp;
use super::timing::Paced;
use crate::signature::Signature;
use crate::terminal::sides;
use crate::train::drill::Drill;

/// A batch takes turns among so many different inputs.
pub const DISTINCT_IMAGES: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// From an input already on the device to every anchor's box and scores, left there.
    Network,
    /// From RGB bytes in the host's memory to final boxes in it: upload, letterbox, network, NMS and download.
    FrameToBoxes,
    /// The same, after reading and decoding the batch's photos one by one.
    FileToBoxes,
    /// From a planned batch to updated weights: drawing the collages, forward, loss, backward and the update.
    Step,
    /// The same, with each batch from the loader.
    LoadingAndStep,
    /// Planning a batch, and decoding those of its photos that are not cached.
    Loader,
}

impl Stage {
    pub const DETECTION: [Stage; 3] = [Stage::Network, Stage::FrameToBoxes, Stage::FileToBoxes];
    pub const TRAINING: [Stage; 3] = [Stage::Step, Stage::LoadingAndStep, Stage::Loader];

    pub fn name(self) -> &'static str {
        ["network", "frame to boxes", "file to boxes", "step", "loading and step", "loader"][self as usize]
    }

    /// As in JSON.
    pub fn key(self) -> String {
        self.name().replace(' ', "_")
    }

    /// Among the three of its kind.
    pub fn place(self) -> usize {
        self as usize % Self::DETECTION.len()
    }

    /// The loader works ahead, so its batches are timed in one stream, and count by their mean.
    pub fn is_streamed(self) -> bool {
        matches!(self, Self::LoadingAndStep | Self::Loader)
    }
}

/// What makes two measurements the same case.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub model: String,
    pub batch: usize,
    /// Height and width.
    pub imgsz: [usize; 2],
    /// For one op alone, with its input's height, width and channels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op: Option<Signature>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<[usize; 3]>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub train: bool,
}

impl Identity {
    pub fn of(model: &Model, options: &DetectorOptions) -> Self {
        let size = options.image_size.unwrap_or(model.image_size());
        let (model, batch) = (model.architecture().to_string(), options.batch);
        Self { model, batch, imgsz: [size.height(), size.width()], op: None, input: None, train: false }
    }

    /// Those that are reported. The first is the device's work alone.
    pub fn stages(&self) -> [Stage; 3] {
        if self.train { Stage::TRAINING } else { Stage::DETECTION }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.train { "training " } else { "" })?;
        match self.op.zip(self.input) {
            Some((op, input)) => write!(f, "{} at {}, batch {}", op.name(), sides(&input), self.batch),
            None => write!(f, "{} at {}, batch {}", self.model, sides(&self.imgsz), self.batch),
        }
    }
}

pub struct WholeModel {
    pub model: Model,
    pub detector: Detector,
    /// One for each place in the batch, as one shared photo would stay in the cache.
    pub photos: Vec<Photo>,
    file: PathBuf,
    results: Vec<Detections>,
}

pub enum Subject {
    Model(Box<WholeModel>),
    Op(Box<LoneOp>),
    Training(Model, Box<Drill>),
}

/// The timed runs of one stage.
#[derive(Default)]
pub struct Series {
    pub samples: Vec<Duration>,
    pub spent: Duration,
    /// Of a streamed stage: how many batches `spent` covers.
    pub batches: usize,
}

pub struct Case {
    pub identity: Identity,
    pub weights: String,
    pub subject: Subject,
    /// The network's input for the first [`DISTINCT_IMAGES`].
    pub input: Vec<f32>,
    /// By [`Stage::place`].
    pub series: [Series; 3],
    pub paced: Option<Paced>,
}

impl Case {
    /// `input` is [`DISTINCT_IMAGES`] long, except that training needs none.
    pub fn new(identity: Identity, weights: &str, mut subject: Subject, input: Vec<f32>) -> Result<Self> {
        let batch =
            || Vec::from_iter(input.chunks(input.len() / DISTINCT_IMAGES).cycle().take(identity.batch)).concat();
        match &mut subject {
            Subject::Model(whole) => whole.detector.runner().set_input(&batch())?,
            Subject::Op(op) => op.runner.set_input(&batch())?,
            Subject::Training(..) => {}
        }
        Ok(Self { identity, weights: weights.into(), subject, input, series: Default::default(), paced: None })
    }

    /// `photo` is what `file` holds.
    pub fn of_model(
        model: &Model,
        weights: &str,
        options: &DetectorOptions,
        photo: &Photo,
        file: &Path,
    ) -> Result<Self> {
        let detector = Detector::new(model, options)?;
        let input = leaf_input(DISTINCT_IMAGES, detector.image_size());
        let photos = vec![photo.clone(); options.batch];
        let whole = WholeModel { model: model.clone(), detector, photos, file: file.into(), results: Vec::new() };
        Self::new(Identity::of(model, options), weights, Subject::Model(whole.into()), input)
    }

    /// Those that take turns with other cases.
    pub fn stages(&self) -> &'static [Stage] {
        match self.subject {
            Subject::Model(_) => &Stage::DETECTION,
            Subject::Op(_) => &[Stage::Network],
            Subject::Training(..) => &[Stage::Step],
        }
    }

    /// Runs one batch, and says how long the caller waited for it; or for an op, how long the device worked.
    pub fn time(&mut self, stage: Stage) -> Result<Duration> {
        let WholeModel { detector, photos, file, results, .. } = match &mut self.subject {
            Subject::Model(whole) => &mut **whole,
            Subject::Op(op) => return op.time(),
            Subject::Training(_, drill) => return drill.time_step(),
        };
        let start = Instant::now();
        if stage == Stage::FileToBoxes {
            photos.iter_mut().try_for_each(|photo| Photo::open(&file).map(|read| *photo = read))?;
        }
        match stage {
            Stage::Network => detector.runner().run()?,
            _ => detector.detect_into(&Vec::from_iter(photos.iter().map(Photo::frame)), results)?,
        }
        Ok(start.elapsed())
    }

    pub fn run_untimed(&mut self) -> Result<()> {
        match &mut self.subject {
            Subject::Model(_) => {
                [Stage::Network, Stage::FileToBoxes].into_iter().try_for_each(|stage| self.time(stage).map(drop))
            }
            Subject::Op(op) => Ok(op.runner.run()?),
            Subject::Training(_, drill) => drill.feed(true, || ControlFlow::Break(())),
        }
    }
}
