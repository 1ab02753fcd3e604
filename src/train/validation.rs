//! Scores a model on the validation photos, by the same road as `gdfc val`.

use std::ops::ControlFlow;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3Default;

use super::augment::letterboxed;
use super::loader::{changed, fitted, hash_labelled, read_all};
use super::{Progress, Resources, Settings, Validation, Watch};
use crate::data::{Fault, Loaded, Sample};
use crate::error::require;
use crate::gradient::{Learner, LossSums, State};
use crate::overlap::{in_batches, overlap, workers};
use crate::score::{Outcome, Scores, default_options, find_all};
use crate::{DetectorOptions, Detectors, ImageSize, Model, Result};

pub struct Validator {
    /// Those that can be read, each with its decoded photo if the cache had room.
    photos: Vec<(Sample, Option<Arc<Loaded>>)>,
    size: ImageSize,
    resources: Resources,
    /// Made when the loss is first measured.
    measurer: Option<Learner>,
    pub faults: Vec<Fault>,
    pub cached_bytes: u64,
    pub fingerprint: u64,
}

impl Validator {
    pub fn new(samples: &[Sample], size: ImageSize, cache: u64, resources: Resources, watch: Watch) -> Result<Self> {
        let (mut photos, mut cached_bytes, mut hash, mut boxes) = (Vec::new(), 0, Xxh3Default::new(), 0);
        let faults = read_all(samples, size, resources.threads, watch, |sample, loaded, (pixels, truths)| {
            hash_labelled(&mut hash, pixels.key, &truths);
            boxes += truths.len();
            let bytes = loaded.photo.rgb().len() as u64;
            let cached = (cached_bytes + bytes <= cache).then(|| Arc::new(loaded)).inspect(|_| cached_bytes += bytes);
            photos.push((sample.clone(), cached));
        })?;
        let cause = faults.first().map_or(String::new(), |fault| format!("; {fault}"));
        require!(boxes > 0, "there is no labelled box to validate on{cause}");
        Ok(Self { photos, size, resources, measurer: None, faults, cached_bytes, fingerprint: hash.digest() })
    }

    pub fn photos(&self) -> usize {
        self.photos.len()
    }

    /// `None` if `watch` stopped it.
    pub fn validate(&mut self, model: &Model, settings: &Settings, watch: Watch) -> Result<Option<Validation>> {
        // They outlast the making of the measurer, whose photos would otherwise take their room on a card.
        let detectors = detectors(model, &self.resources, self.photos.len())?;
        let Some(outcomes) = self.outcomes(&detectors, watch)? else { return Ok(None) };
        let ControlFlow::Continue(losses) = self.losses(model, settings, watch)? else { return Ok(None) };
        let [precision, recall, map50, map50_95] = Scores::of(&outcomes, model.names().len(), None)?.overall.headline();
        Ok(Some(Validation { precision, recall, map50, map50_95, losses }))
    }

    /// Fails as validating would if the model overflows, at the cost of one photo.
    pub fn try_out(&self, model: &Model) -> Result<()> {
        detectors(model, &self.resources, 1)?.detect(&[&load(&self.photos[0], self.size)?.photo]).map(drop)
    }

    fn outcomes(&self, detectors: &Detectors, watch: Watch) -> Result<Option<Vec<Outcome>>> {
        let (threads, total) = (self.resources.threads, self.photos.len());
        let (mut outcomes, mut failure) = (Vec::new(), Ok(()));
        let size = self.size;
        let load = |photo| load(photo, size);
        std::thread::scope(|scope| {
            let loading = overlap(scope, workers(threads, total), self.photos.iter(), &load);
            let loaded = loading.map_while(|loaded| loaded.map_err(|error| failure = Err(error)).ok());
            find_all(detectors, loaded.map(|loaded| ((), loaded)), |(), loaded: Arc<Loaded>, found| {
                outcomes.push(Outcome { labels: loaded.labels.clone(), detections: found.boxes });
                watch(Progress::Validating { done: outcomes.len(), total })
            })
        })?;
        failure.map(|()| (outcomes.len() == total).then_some(outcomes))
    }

    /// With all the photos as one batch, if the settings ask for it.
    fn losses(
        &mut self,
        model: &Model,
        settings: &Settings,
        watch: Watch,
    ) -> Result<ControlFlow<(), Option<[f64; 3]>>> {
        let Some(options) = self.resources.measurer(settings) else { return Ok(ControlFlow::Continue(None)) };
        let measurer = match &mut self.measurer {
            Some(measurer) => measurer,
            none => none.insert(Learner::new(&model.graph(self.size), model.weights(), &options)?),
        };
        measurer.import(State::Parameters, model.weights())?;
        let (size, total, mut sums) = (self.size, self.photos.len(), Vec::<LossSums>::new());
        let example = |photo| {
            let (pixels, truths) = fitted(&*load(photo, size)?, size);
            Ok(letterboxed((pixels, &truths), size))
        };
        std::thread::scope(|scope| {
            let examples = overlap(scope, workers(self.resources.threads, total), self.photos.iter(), &example);
            for batch in in_batches(examples, options.batch) {
                let mut batch = batch.into_iter().collect::<Result<Vec<_>>>()?;
                let real = batch.len();
                batch.resize(options.batch, batch[0].clone());
                sums.extend(&measurer.step(&batch, 1.0)?[..real]);
                if watch(Progress::Validating { done: sums.len(), total }).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            let losses = options.loss.terms(&sums).map(f64::from);
            require!(losses.iter().all(|loss| loss.is_finite()), "the validation loss is not finite");
            Ok(ControlFlow::Continue(Some(losses)))
        })
    }
}

/// For validating on so many photos, with all the memory that this takes on a card.
pub fn detectors(model: &Model, resources: &Resources, photos: usize) -> Result<Detectors> {
    let options = DetectorOptions { threads: resources.threads, ..default_options(resources.device) };
    Detectors::new(model, options, photos)?.reserved()
}

fn load((sample, cached): &(Sample, Option<Arc<Loaded>>), size: ImageSize) -> Result<Arc<Loaded>> {
    cached.clone().or_else(|| sample.load_shrunk(size).ok().map(Arc::new)).ok_or_else(|| changed(sample))
}
