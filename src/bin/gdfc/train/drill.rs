//! The training step and its loader, as `gdfc bench --train` and `gdfc profile --train` run them.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use gdfc::data::{DataSet, Sample};
use gdfc::gradient::{Example, Learner, Update};
use gdfc::train::{Loader, Method, Resources, Schedule, Settings, drawn_photo};
use gdfc::{ImageSize, Model};
use serde::Serialize;
use tempfile::TempDir;

use super::recipe::word;
use crate::data::faults::Faults;

/// That of `gdfc train`, as the default of a command's `--batch`.
pub const BATCH: &str = "16";
/// Without a set there are so many batches of drawn photos, within a limit on their pixels.
const DRAWN_BATCHES: usize = 4;
const MOST_DRAWN_PIXELS: usize = 128 * 640 * 640;

#[derive(Args)]
pub struct DrillOptions {
    /// Measure a training step: augmentation, forward, loss, backward, clipping, AdamW and the weights' average
    #[arg(long, conflicts_with_all = ["source", "conf", "iou", "max_det"])]
    pub train: bool,

    /// With --train, take the photos and classes from this set's training split [default: drawn photos]
    #[arg(long, value_name = "SET", requires = "train", conflicts_with = "nc")]
    data: Option<PathBuf>,

    /// With --train, mixed precision as in gdfc train [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = word::<bool>)]
    #[arg(requires = "train")]
    amp: Option<bool>,
}

impl DrillOptions {
    /// The training split of `--data`, or its only one.
    pub fn set(&self) -> Result<Option<DataSet>> {
        let open = |path| DataSet::open_split(path, Some("train")).or_else(|_| DataSet::open_split(path, None));
        let set = self.data.as_ref().map(open).transpose()?;
        set.iter().for_each(|set| Faults::new(set.faults.clone()).note());
        Ok(set)
    }
}

/// What decides how much work a step is, and the memory that it was planned to take.
#[derive(Clone, Serialize)]
pub struct Workload {
    /// Null for drawn photos.
    data: Option<String>,
    amp: bool,
    pub arithmetic: String,
    photos: usize,
    cached_photos: usize,
    pub memory_need_bytes: u64,
}

pub struct Drill {
    pub learner: Learner,
    /// The first batch.
    pub examples: Vec<Example>,
    pub workload: Workload,
    loader: Loader,
    settings: Settings,
    course: Course,
    /// What is not cached streams from here.
    _drawn: Option<TempDir>,
}

struct Course {
    updates: usize,
    loss_scale: f32,
}

impl Drill {
    /// With the defaults of `gdfc train`, except that every step has an update.
    pub fn new(
        model: &Model,
        size: ImageSize,
        batch: usize,
        set: Option<&DataSet>,
        options: &DrillOptions,
        resources: &Resources,
    ) -> Result<Self> {
        let amp = options.amp.unwrap_or(true);
        let usual = Settings { batch, nbs: batch, amp, optimizer: Method::AdamW, ..Settings::default() };
        // The warm-up never ends, so the weights hardly move, and a late step is as much work as the first.
        let endless = Settings { epochs: Settings::MAX_COUNT, warmup_steps: Some(u32::MAX as usize), ..usual };
        let (graph, settings) = (model.graph(size), endless.resolved(model, batch)?);
        let (arithmetic, budget) = (resources.arithmetic(amp)?, resources.budget(&graph, &settings)?);

        let (samples, drawn) = match set.cloned() {
            Some(mut set) => (set.adopt_names(model.names()).map(|()| set.splits.remove(0).samples)?, None),
            None => {
                let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
                let count = (DRAWN_BATCHES * batch).min(MOST_DRAWN_PIXELS / (size.width() * size.height()));
                let samples = draw_set(folder.path(), count, size, model.names().len());
                (samples.context("cannot write the drawn photos")?, Some(folder))
            }
        };
        let loader = Loader::new(&samples, size, budget.cache, resources.threads, &mut |_| ControlFlow::Continue(()))?;
        let examples = loader.epoch(&settings, 0, 0, |batches| batches.next()).context("there is no batch")??;
        let workload = Workload {
            data: options.data.as_ref().map(|path| path.display().to_string()),
            amp,
            arithmetic,
            photos: loader.photos(),
            cached_photos: loader.cached_photos(),
            memory_need_bytes: budget.need,
        };
        // Most runs need the files no longer, and so leave none when they are killed.
        let drawn = drawn.filter(|_| loader.cached_photos() < loader.photos());
        let learner = Learner::new(&graph, model.weights(), &resources.learner(&settings))?;
        Ok(Self {
            learner,
            examples,
            workload,
            loader,
            settings,
            course: Course { updates: 0, loss_scale: 1.0 },
            _drawn: drawn,
        })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// One step and its update, on the first batch.
    pub fn time_step(&mut self) -> Result<Duration> {
        let start = Instant::now();
        self.course.learn(&mut self.learner, &self.examples, &self.settings)?;
        Ok(start.elapsed())
    }

    /// Afterwards the weights are spoilt, and no other step can be timed.
    pub fn time_launches(&mut self) -> Result<Vec<Duration>> {
        Ok(self.learner.time_launches(&self.examples, &self.course.update(&self.settings))?)
    }

    /// Goes through epochs as `gdfc train` does, with or without their steps, until `after_batch` breaks.
    pub fn feed(&mut self, learns: bool, mut after_batch: impl FnMut() -> ControlFlow<()>) -> Result<()> {
        let Self { learner, loader, settings, course, .. } = self;
        for epoch in (0..settings.epochs - settings.close_mosaic).cycle() {
            let flow = loader.epoch(settings, epoch, 0, |batches| -> Result<_> {
                for batch in batches {
                    let examples = std::hint::black_box(batch?);
                    if learns {
                        course.learn(learner, &examples, settings)?;
                    }
                    if after_batch().is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                Ok(ControlFlow::Continue(()))
            });
            if flow?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Course {
    fn update(&self, settings: &Settings) -> Update {
        let schedule = Schedule { settings, steps_an_epoch: 1 };
        schedule.update(self.updates.min(settings.epochs - 1), self.updates, self.loss_scale)
    }

    /// An overflow spares the update, so the scale falls fast, and the steps that are timed are whole ones.
    fn learn(&mut self, learner: &mut Learner, examples: &[Example], settings: &Settings) -> Result<()> {
        learner.step(examples, self.loss_scale)?;
        if learner.update(&self.update(settings))?.is_finite() {
            self.updates += 1;
        } else {
            self.loss_scale /= 64.0;
        }
        ensure!(self.loss_scale > 1e-4, "the gradients of these weights are not finite, so no whole step can be timed");
        Ok(())
    }
}

/// As JPEG and YOLO text, so that they take the road that any set does.
fn draw_set(folder: &Path, count: usize, size: ImageSize, classes: usize) -> Result<Vec<Sample>> {
    fs::write(folder.join("classes.txt"), String::from_iter((0..classes).map(|class| format!("spot {class}\n"))))?;
    for index in 0..count {
        let (photo, labels) = drawn_photo(index, size, classes);
        let rows = labels.iter().map(|label| label.to_yolo(photo.full_size()) + "\n");
        fs::write(folder.join(format!("{index}.txt")), String::from_iter(rows))?;
        fs::write(folder.join(format!("{index}.jpg")), photo.to_jpeg()?)?;
    }
    Ok(DataSet::open(folder)?.splits.remove(0).samples)
}
