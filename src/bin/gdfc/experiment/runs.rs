//! Trains one variant to its end, from wherever its folder has got to.

use std::path::Path;

use anyhow::{Result, bail};
use gdfc::ImageSize;
use gdfc::data::Fault;
use gdfc::gradient::BoxLoss;
use gdfc::train::{Checkpoint, Resources, Sets, Settings, Start, Trainer};

use super::studies::Variant;
use crate::train::folder::{self, Folder};
use crate::train::monitor::Monitor;
use crate::train::recipe::contradiction;
use crate::train::session;

/// What all runs share, so that each has the same budget.
pub struct Budget {
    pub sets: Sets,
    pub size: ImageSize,
    pub settings: Settings,
    pub resources: Resources,
}

impl Budget {
    fn settings(&self, Variant { box_loss, .. }: Variant, seed: u64) -> Settings {
        let piou_lambda = self.settings.piou_lambda.filter(|_| box_loss == BoxLoss::Piou2);
        Settings { box_loss: Some(box_loss), piou_lambda, seed, ..self.settings.clone() }
    }

    fn start(&self, variant: Variant, seed: u64) -> Result<Start> {
        Ok(Start::fresh(variant.architecture, self.sets.names(), self.size, seed)?)
    }

    /// Refuses now what would otherwise fail hours later.
    pub fn check(&self, variant: Variant) -> Result<()> {
        let (model, photos) = (self.start(variant, 0)?.model, self.sets.training_samples(self.settings.fraction).len());
        let settings = self.settings(variant, 0).resolved(&model, photos)?;
        Ok(self.resources.budget(&model.graph(self.size), &settings).map(drop)?)
    }

    /// Returns the finished run and what is wrong with the set, or `None` if the monitor stopped it.
    pub fn spend(
        &self,
        variant: Variant,
        seed: u64,
        path: &Path,
        monitor: &mut Monitor,
    ) -> Result<Option<(Checkpoint, Vec<Fault>)>> {
        let (start, wanted, folder) = (self.start(variant, seed)?, self.settings(variant, seed), Folder::take(path)?);
        let mut watch = |progress| monitor.watch(progress);
        let trainer = match folder::checkpoint_in(path)? {
            Some(saved) if saved.architecture() != variant.architecture => {
                bail!(contradiction("model", variant.architecture, saved.architecture()))
            }
            Some(saved) if saved.image_size() != self.size => {
                bail!(contradiction("imgsz", self.size, saved.image_size()))
            }
            Some(saved) => Trainer::resume(&saved, &self.sets, &self.resources, &mut watch),
            None => {
                folder::ensure_unused(path)?;
                Trainer::new(&start, &self.sets, &wanted, &self.resources, &mut watch)
            }
        };
        monitor.clear();
        let mut trainer = match trainer {
            Err(_) if monitor.stop().is_some() => return Ok(None),
            other => other?,
        };
        ensure_same(&wanted.resolved(&start.model, trainer.loader().photos())?, trainer.settings())?;
        let saved = session::run(&mut trainer, &folder, monitor)?;
        Ok(trainer.ending().map(|_| (saved, trainer.faults().to_vec())))
    }
}

fn ensure_same(wanted: &Settings, found: &Settings) -> Result<()> {
    let (wanted, found) = (serde_json::to_value(wanted)?, serde_json::to_value(found)?);
    match wanted.as_object().into_iter().flatten().find(|&(name, value)| found[name] != *value) {
        Some((name, value)) => bail!(contradiction(&name.replace('_', "-"), value, &found[name])),
        None => Ok(()),
    }
}
