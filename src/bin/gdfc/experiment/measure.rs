//! Scores and times what an experiment has trained.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use gdfc::data::{Fault, Split};
use gdfc::score::{Headline, Scores, default_options, resample};
use gdfc::train::{Checkpoint, Epoch, Resources};
use gdfc::{DetectorOptions, Detectors, Model, Photo};

use super::runs::Budget;
use crate::bench::case::{Case, Stage};
use crate::bench::timing::Schedule;
use crate::val::Run;

pub const RESAMPLES: usize = 1000;
const TIMING: Schedule =
    Schedule { warm_up: Duration::from_millis(20), iterations: 10, duration: Duration::from_millis(200), fps: None };

/// The best weights of one run, on the split that is scored.
pub struct Scored {
    pub model: Model,
    pub history: Vec<Epoch>,
    pub photos: usize,
    /// Behind precision and recall, for each seed.
    pub thresholds: Vec<f32>,
    pub figures: Headline,
    pub resamples: Vec<Headline>,
}

impl Scored {
    /// The threshold is chosen on the validation photos, so that the test photos decide nothing.
    pub fn of(run: &Checkpoint, split: &Split, budget: &Budget, faults: &mut Vec<Fault>) -> Result<Self> {
        let (model, Resources { device, threads, .. }) = (run.best()?, budget.resources);
        let (classes, val) = (model.names().len(), &budget.sets.val.splits[0]);
        let options = DetectorOptions { threads, ..default_options(device) };
        let detectors = Detectors::new(&model, options, split.samples.len())?;
        let mut detect = |split: &Split| Run::of(&split.samples, &detectors, threads, faults).map(|run| run.outcomes);
        let on_val = detect(val)?;
        let threshold = Scores::of(&on_val, classes, None)?.threshold;
        let outcomes = if split.name == val.name { on_val } else { detect(split)? };
        let figures = Scores::of(&outcomes, classes, Some(threshold))?.overall.headline();
        let (resamples, history) = (resample(&outcomes, classes, threshold, RESAMPLES)?, run.history().to_vec());
        Ok(Self { model, history, photos: outcomes.len(), thresholds: vec![threshold], figures, resamples })
    }

    /// The mean over one variant's runs, with each resample drawing from those runs too, so that it also shows how much
    /// seeds differ. The model and the history are the first run's.
    pub fn pooled(mut runs: Vec<Self>, random: &mut Rng) -> Self {
        let mean = |all: &mut dyn Iterator<Item = Headline>| {
            all.fold([0.0; 4], |sums, one| std::array::from_fn(|figure| sums[figure] + one[figure] / runs.len() as f64))
        };
        let figures = mean(&mut runs.iter().map(|run| run.figures));
        let draw = |index| mean(&mut runs.iter().map(|_| runs[random.usize(..runs.len())].resamples[index]));
        let thresholds = runs.iter().flat_map(|run| run.thresholds.clone()).collect();
        Self { thresholds, figures, resamples: (0..RESAMPLES).map(draw).collect(), ..runs.swap_remove(0) }
    }
}

/// From frame to boxes at batch 1, as `gdfc bench` times it: the models take turns.
pub fn frames_a_second(models: &[&Model], file: &Path, resources: &Resources) -> Result<Vec<f64>> {
    let options = DetectorOptions { device: resources.device, threads: resources.threads, ..Default::default() };
    let photo = Photo::open(file)?;
    let mut cases: Vec<_> =
        models.iter().map(|model| Case::of_model(model, "", &options, &photo, file)).collect::<Result<_>>()?;
    TIMING.measure(&mut cases)?;
    let rate = |case: &mut Case| {
        let times = &mut case.series[Stage::FrameToBoxes.place()].samples;
        times.sort();
        times[times.len() / 2].as_secs_f64().recip()
    };
    Ok(cases.iter_mut().map(rate).collect())
}
