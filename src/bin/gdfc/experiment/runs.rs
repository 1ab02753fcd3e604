//! Trains one variant to its end, from wherever its folder has got to.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gdfc::ImageSize;
use gdfc::data::{Fault, Split};
use gdfc::gradient::BoxLoss;
use gdfc::train::{Checkpoint, Resources, Sets, Settings, Start, Trainer};
use serde_json::{Value, json};

use super::studies::Variant;
use crate::data::faults::Faults;
use crate::files::write_together;
use crate::terminal::pretty_json;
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

    /// Returns the finished run, or `None` if the monitor stopped it. The first run tells what is wrong with the set.
    pub fn spend(
        &self,
        variant: Variant,
        seed: u64,
        path: &Path,
        monitor: &mut Monitor,
        faults: &mut Vec<Fault>,
    ) -> Result<Option<Checkpoint>> {
        let (start, wanted, folder) = (self.start(variant, seed)?, self.settings(variant, seed), Folder::take(path)?);
        let mut watch = |progress| monitor.watch(progress);
        let trainer = match folder::checkpoint_in(path)? {
            Some(saved) => Trainer::resume(&saved, &self.sets, &self.resources, &mut watch),
            None => {
                let is_unused = folder::ensure_unused(path).is_ok();
                ensure!(is_unused, "its checkpoint is gone: remove the folder to train it again");
                Trainer::new(&start, &self.sets, &wanted, &self.resources, &mut watch)
            }
        };
        monitor.clear();
        let mut trainer = match trainer {
            Err(_) if monitor.stop().is_some() => return Ok(None),
            other => other?,
        };
        if faults.is_empty() {
            faults.extend_from_slice(trainer.faults());
            Faults::new(faults.clone()).note();
        }
        let saved = session::run(&mut trainer, &folder, monitor)?;
        Ok(trainer.ending().map(|_| saved))
    }

    /// Writes itself down, or else must be what is written there, so that rows of any day compare.
    pub fn record(&self, file: &Path, scale: Option<&str>, test: &Split) -> Result<()> {
        let splits = [&self.sets.train.splits[0], &self.sets.val.splits[0], test];
        let mut own = serde_json::to_value(&self.settings)?;
        own["data"] = json!({"classes": self.sets.names(), "photos": splits.map(|split| split.samples.len())});
        own["imgsz"] = json!(self.size.to_string());
        own["model_scale"] = json!(scale);
        own["device"] = json!(self.resources.arithmetic(self.settings.amp)?);
        let text = pretty_json(&own)? + "\n";
        if file.symlink_metadata().is_err() {
            return write_together([(file.into(), text.into_bytes())], false);
        }
        let read = || -> Result<Value> { Ok(serde_json::from_reader(BufReader::new(File::open(file)?))?) };
        let found = read().with_context(|| format!("cannot read {}", file.display()))?;
        match own.as_object().into_iter().flatten().find(|&(name, value)| found[name] != *value) {
            Some((name, value)) => bail!(contradiction(&name.replace('_', "-"), value, &found[name])),
            None => Ok(()),
        }
    }
}
