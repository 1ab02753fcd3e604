//! The loop: steps, updates, validation, and when to stop.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::checkpoint::{Position, Record, STATES, Tally, rounded, with_weights};
use super::progress::{best_epoch, epochs_without_gain};
use super::schedule::{LossScale, Schedule};
use super::validation::{Validator, detectors};
use super::{Budget, Checkpoint, Ending, Epoch, Loader, Progress, Resources, Sets, Settings, Start, Watch};
use crate::data::Fault;
use crate::error::require;
use crate::gradient::{Example, Learner, State, Truth};
use crate::weights::{Tensor, Weights};
use crate::{Device, Error, Model, Photo, Result};

/// So many updates in a row whose gradients are not finite end a run. The loss scale reaches its least before that.
const MOST_FAILURES: usize = 40;

/// One run of training. It can stop after any step, and go on from a [`Checkpoint`] to the same bytes.
pub struct Trainer {
    descent: Descent,
    loader: Loader,
    validator: Validator,
    /// For its architecture, names and size.
    model: Model,
    best: Option<Model>,
    budget: Budget,
    faults: Vec<Fault>,
}

/// What a step changes.
struct Descent {
    learner: Learner,
    record: Record,
    steps_an_epoch: usize,
    /// Of the last step's examples.
    truths: Vec<Vec<Truth>>,
    is_loss_finite: bool,
}

fn diverged(symptom: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("training has diverged ({symptom}): begin again with a lower lr0 or a longer warm-up"))
}

fn overflowed(error: Error) -> Error {
    if let Error::NotFinite { layer } = error { diverged(format_args!("layer {layer} overflows")) } else { error }
}

fn for_validation(error: Error) -> Error {
    let Error::Cuda { action, cause } = error else { return error };
    let cure = "a smaller model or image size needs less memory, but a smaller batch does not";
    Error::Cuda { action: format!("{action} for validation"), cause: format!("{cause}; {cure}") }
}

impl Trainer {
    /// Checks that the batch fits, and reads every photo.
    pub fn new(start: &Start, sets: &Sets, settings: &Settings, resources: &Resources, watch: Watch) -> Result<Self> {
        let (model, size) = (&start.model, start.model.image_size());
        require!(model.names() == sets.names(), "the model's classes are not those of the set");
        let resources = Resources { device: resources.device.resolve()?.0, ..*resources };
        let (graph, arithmetic) = (model.graph(size), resources.arithmetic(settings.amp)?);
        settings.check()?;
        let samples = sets.training_samples(settings.fraction);
        // What is refused is refused before the photos are read.
        let early = Settings { warmup_steps: None, ..settings.clone() }.resolved(model, samples.len())?;
        // These hold validation's room on a card while the step's memory is weighed and taken.
        let held_out = &sets.val.splits[0].samples;
        let stand_ins = (resources.device != Device::Cpu).then(|| detectors(model, &resources, held_out.len()));
        let _stand_ins = stand_ins.transpose().map_err(for_validation)?;
        let budget = resources.budget(&graph, &early)?;

        let loader = Loader::new(&samples, size, budget.cache, resources.threads, watch)?;
        let left = budget.cache - loader.cached_bytes;
        let validator = Validator::new(held_out, size, left, resources, watch)?;
        let faults = [&sets.train.faults, &sets.val.faults, &loader.faults, &validator.faults];
        let faults = faults.into_iter().flatten().cloned().collect();

        let settings = settings.resolved(model, loader.photos())?;
        let learner = Learner::new(&graph, model.weights(), &resources.learner(&settings))?;
        let steps_an_epoch = loader.photos().div_ceil(settings.batch);
        let loss_scale = (resources.device != Device::Cpu).then_some(LossScale::FIRST);
        let record = Record {
            model: model.architecture().to_string(),
            names: model.names().to_vec(),
            imgsz: size.to_string(),
            data: sets.path.to_string_lossy().into(),
            data_fingerprints: [loader.fingerprint, validator.fingerprint],
            source_fingerprint: start.carried.as_ref().map(|carried| carried.source),
            arithmetic,
            settings,
            position: Position { loss_scale, ..Position::default() },
            history: Vec::new(),
        };
        let descent = Descent { learner, record, steps_an_epoch, truths: Vec::new(), is_loss_finite: true };
        Ok(Self { descent, loader, validator, model: model.clone(), best: None, budget, faults })
    }

    /// Goes on from a checkpoint, with the set that it was trained on. The bytes are those of an unbroken run if
    /// [`Trainer::arithmetic`] is the checkpoint's.
    pub fn resume(checkpoint: &Checkpoint, sets: &Sets, resources: &Resources, watch: Watch) -> Result<Self> {
        let Checkpoint { record: saved, model, states, best } = checkpoint;
        let refusal = |what: &str| format!("the set's {what} are not those that the run began with");
        require!(sets.names() == saved.names, "{}", refusal("classes"));
        // The warm-up's steps are settled. With other photos, its epochs would contradict them and hide the true cause.
        let settings = Settings { warmup_epochs: None, ..saved.settings.clone() };
        let mut trainer = Self::new(&Start { model: model.clone(), carried: None }, sets, &settings, resources, watch)?;
        let Descent { learner, record, steps_an_epoch, .. } = &mut trainer.descent;
        for (split, name) in ["training", "validation"].into_iter().enumerate() {
            let is_same = record.data_fingerprints[split] == saved.data_fingerprints[split];
            require!(is_same, "{}", refusal(&format!("{name} photos or boxes")));
        }
        require!(saved.position.epoch.steps <= *steps_an_epoch, "the checkpoint is past the end of its epoch");
        for (state, weights) in STATES.iter().filter_map(|&(state, prefix)| Some((state, states.get(prefix)?))) {
            learner.import(state, weights)?;
        }
        // Pending gradients carry the old scale, so it stays until they are applied, whatever the device.
        let loss_scale =
            saved.position.loss_scale.or(record.position.loss_scale.filter(|_| saved.position.pending == 0));
        record.position = Position { loss_scale, ..saved.position };
        record.settings.warmup_epochs = saved.settings.warmup_epochs;
        (record.history, record.source_fingerprint) = (saved.history.clone(), saved.source_fingerprint);
        trainer.best.clone_from(best);
        Ok(trainer)
    }

    /// Moves the run's end. From here on, the learning rate and the mosaics are those of a run planned so.
    pub fn set_length(&mut self, epochs: usize, patience: usize) -> Result<()> {
        let Record { settings, history, position, .. } = &mut self.descent.record;
        let begun = history.len() + usize::from(position.epoch.steps > 0);
        require!(epochs >= begun, "the run has reached epoch {begun}, so it cannot end after {epochs}");
        let changed = Settings { epochs, patience, ..settings.clone() };
        changed.check().map(|()| *settings = changed)
    }

    /// With every choice made.
    pub fn settings(&self) -> &Settings {
        &self.descent.record.settings
    }

    /// See [`Checkpoint::arithmetic`].
    pub fn arithmetic(&self) -> &str {
        &self.descent.record.arithmetic
    }

    /// What is wrong with the set. What an error names is left out.
    pub fn faults(&self) -> &[Fault] {
        &self.faults
    }

    pub fn loader(&self) -> &Loader {
        &self.loader
    }

    pub fn validation_photos(&self) -> usize {
        self.validator.photos()
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    /// What the decoded photos of both splits take.
    pub fn cached_bytes(&self) -> u64 {
        self.loader.cached_bytes + self.validator.cached_bytes
    }

    pub fn history(&self) -> &[Epoch] {
        &self.descent.record.history
    }

    /// `None` while there are epochs to run.
    pub fn ending(&self) -> Option<Ending> {
        let (Settings { epochs, patience, best, .. }, history) = (self.settings(), self.history());
        let waited = epochs_without_gain(history, *best).unwrap_or(0);
        if history.len() >= *epochs {
            return Some(Ending::Complete);
        }
        (*patience > 0 && waited >= *patience).then_some(Ending::NoGain)
    }

    /// Runs what is left of the next epoch, and validates. `None` if `watch` stopped it, or the run has ended.
    pub fn run_epoch(&mut self, watch: Watch) -> Result<Option<Epoch>> {
        if self.ending().is_some() {
            return Ok(None);
        }
        let (settings, epoch) = (self.settings().clone(), self.history().len() + 1);
        let descent = &mut self.descent;
        let flow = self.loader.epoch(&settings, epoch - 1, descent.record.position.epoch.steps, |batches| {
            for batch in batches {
                descent.step(batch?)?;
                let (tally, total) = (descent.record.position.epoch, descent.steps_an_epoch);
                if watch(Progress::Training { done: tally.steps, total, losses: mean_losses(tally) }).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        if flow.is_break() {
            return Ok(None);
        }
        let tally = descent.record.position.epoch;
        if tally.finite_steps == 0 {
            return Err(diverged(format_args!("no loss of epoch {epoch} was finite")));
        }

        let lr = descent.schedule().rate(epoch * descent.steps_an_epoch - 1, 0.0);
        let mut result = Epoch { epoch, losses: mean_losses(tally), lr, skipped: tally.skipped, validation: None };
        let mut validated = None;
        if epoch.is_multiple_of(settings.val_period) || epoch == settings.epochs {
            let model = rounded(&with_weights(&self.model, descent.learner.export(State::Average)?)?)?;
            result.validation = self.validator.validate(&model, &settings, watch).map_err(overflowed)?;
            if result.validation.is_none() {
                return Ok(None);
            }
            validated = Some(model);
        }
        descent.record.history.push(result);
        descent.record.position.epoch = Tally::default();
        if best_epoch(self.history(), settings.best).is_some_and(|best| best.epoch == epoch) {
            self.best = validated;
        }
        Ok(Some(result))
    }

    /// False right after a loss that was not finite, when the run may be lost and an earlier checkpoint is worth more.
    pub fn is_sound(&self) -> bool {
        self.descent.is_loss_finite
    }

    /// Fails if any value is not finite, or the averaged weights overflow on a photo.
    pub fn checkpoint(&mut self) -> Result<Checkpoint> {
        let Descent { learner, record, .. } = &mut self.descent;
        let mut states = BTreeMap::new();
        for (state, prefix) in STATES {
            let weights = learner.export(state)?;
            if weights.iter().flat_map(|(_, tensor)| tensor.values()).any(|value| value.to_bits() != 0) {
                states.insert(prefix, weights);
            }
        }
        let model = with_weights(&self.model, learner.export(State::Average)?)?;
        let is_tried =
            record.position.epoch.steps == 0 && record.history.last().is_none_or(|last| last.validation.is_some());
        let checkpoint = Checkpoint::of(model, record.clone(), states, self.best.clone()).map_err(diverged)?;
        if !is_tried {
            self.validator.try_out(&checkpoint.last()?).map_err(overflowed)?;
        }
        Ok(checkpoint)
    }

    /// The last step's first images as the network saw them, with their boxes.
    pub fn picture(&mut self) -> Result<Photo> {
        require!(!self.descent.truths.is_empty(), "there is no batch to show before the first step");
        Ok(super::picture::sheet(&self.descent.learner.input()?, &self.descent.truths, &self.model))
    }
}

fn mean_losses(tally: Tally) -> [f64; 3] {
    tally.loss_sums.map(|sum| sum / tally.finite_steps.max(1) as f64)
}

impl Descent {
    fn schedule(&self) -> Schedule<'_> {
        Schedule { settings: &self.record.settings, steps_an_epoch: self.steps_an_epoch }
    }

    fn step(&mut self, examples: Vec<Example>) -> Result<()> {
        let mut position = self.record.position;
        let step = self.record.history.len() * self.steps_an_epoch + position.epoch.steps;
        let loss_scale = position.loss_scale.map_or(1.0, |scale| scale.value);
        let losses = self.record.settings.loss().terms(&self.learner.step(&examples, loss_scale)?);
        self.truths = examples.into_iter().map(|example| example.truths).collect();
        self.is_loss_finite = losses.iter().all(|loss| loss.is_finite());
        position.epoch.steps += 1;
        position.pending += 1;
        if self.is_loss_finite {
            position.epoch.finite_steps += 1;
            position.epoch.loss_sums.iter_mut().zip(losses).for_each(|(sum, loss)| *sum += f64::from(loss));
        } else {
            self.mend_statistics()?;
        }

        if self.schedule().is_due(step, position.pending) || !self.is_loss_finite {
            let update = self.schedule().update(step, position.updates, loss_scale);
            let failed = !self.learner.update(&update)?.is_finite();
            position.pending = 0;
            position.updates += usize::from(!failed);
            position.epoch.skipped += usize::from(failed);
            position.failures = if failed { position.failures + 1 } else { 0 };
            position.loss_scale = match self.learner.device() {
                Device::Cpu => None,
                _ => Some(position.loss_scale.map_or(LossScale::FIRST, |scale| scale.after(failed))),
            };
        }
        self.record.position = position;
        if position.failures >= MOST_FAILURES {
            return Err(diverged(format_args!("the gradients of {MOST_FAILURES} updates in a row were not finite")));
        }
        Ok(())
    }

    /// A forward pass that overflowed has spoilt running statistics. Their averages stand in.
    fn mend_statistics(&mut self) -> Result<()> {
        let (average, mut mended) = (self.learner.export(State::Average)?, Weights::default());
        for (name, tensor) in self.learner.export(State::Parameters)?.iter() {
            let pairs = tensor.values().iter().zip(average[name].values());
            let values = pairs.map(|(&own, &average)| if own.is_finite() { own } else { average });
            mended.insert(name, Tensor::new(tensor.shape().to_vec(), values.collect())?);
        }
        self.learner.import(State::Parameters, &mended)
    }
}
