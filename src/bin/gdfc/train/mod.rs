//! `gdfc train`: from a labelled set to a trained model.

pub mod drill;
pub mod folder;
pub mod monitor;
pub mod recipe;
mod results;
pub mod session;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use gdfc::data::Severity;
use gdfc::train::{Checkpoint, Ending, Resources, Sets, Settings, Start, Trainer};
use gdfc::{Architecture, Device, ImageSize};
use serde_json::json;

use crate::data::ensure_outside;
use crate::data::faults::Faults;
use crate::files::is_same_file;
use crate::options::{DeviceOptions, WrongUsage, load_weights};
use crate::terminal::{self, printable};
use folder::Folder;
use monitor::{Monitor, Stop};
use recipe::{Recipe, contradiction, finite};

/// Train or fine-tune a model on a labelled set
#[derive(Args)]
#[command(after_help = "Examples:\n  gdfc train --data field/ --model gdfc-yolo-n --imgsz 320 --out run/\n  \
                        gdfc train --data wheat/ --weights run/best.safetensors --epochs 50 --out tuned/\n  \
                        gdfc train --resume --out run/")]
pub struct Train {
    /// The set's folder, data.yaml or classes.txt. It needs the splits train and val
    #[arg(long, value_name = "SET", required_unless_present = "resume")]
    data: Option<PathBuf>,

    /// An architecture such as gdfc-yolo-s, trained from scratch unless --weights is given [default: the weights']
    #[arg(long, value_name = "NAME")]
    model: Option<Architecture>,

    /// Start from whatever fits of this safetensors file or Ultralytics .pt [default without --model: the shipped
    /// model]
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,

    /// The network's input: 640, or height by width as 384x640, in multiples of 32 [default: the weights', else 640]
    #[arg(long, value_name = "SIZE")]
    imgsz: Option<ImageSize>,

    /// Where the weights, the results and the checkpoint go
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Go on with the run in DIR, or begin it if there is none
    #[arg(long)]
    resume: bool,

    /// Replace the run in DIR
    #[arg(long, conflicts_with = "resume")]
    overwrite: bool,

    #[command(flatten)]
    means: Means,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    recipe: Recipe,
}

/// What a run may use of the machine. Of these, only the device changes a result.
#[derive(Args)]
pub struct Means {
    /// Stop after this many hours, in a way that can be resumed
    #[arg(long, value_name = "HOURS", value_parser = hours)]
    pub time: Option<Duration>,

    /// Gigabytes of decoded photos to keep; the rest stream from disk. ram takes half of the free memory, false none
    #[arg(long, value_name = "GB", default_value = "ram", value_parser = cache)]
    cache: Cache,

    #[command(flatten)]
    pub device: DeviceOptions,
}

impl Means {
    pub fn resources(&self, device: Device) -> Resources {
        Resources { device, threads: self.device.threads, cache: self.cache.0 }
    }
}

/// As [`Resources::cache`].
#[derive(Clone, Copy)]
pub struct Cache(pub Option<u64>);

pub fn cache(text: &str) -> Result<Cache> {
    Ok(Cache(match text.to_lowercase().as_str() {
        "ram" | "true" => None,
        "false" => Some(0),
        _ => {
            let gigabytes = finite(text).ok().filter(|&gigabytes| gigabytes >= 0.0);
            Some((gigabytes.context("it is ram, false or a number of gigabytes")? * 1e9) as u64)
        }
    }))
}

fn hours(text: &str) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(finite(text)? * 3600.0).ok().filter(|time| !time.is_zero());
    time.context("it is a number of hours over 0")
}

impl Train {
    pub fn run(self) -> Result<()> {
        // The set is opened first where it is known, so that no folder is made inside it.
        let given_sets = self.data.as_ref().map(Sets::open).transpose()?;
        if let Some(sets) = &given_sets {
            if !self.resume {
                self.recipe.over(&Settings::default())?;
            }
            for (set, name) in
                [&sets.train, &sets.val].into_iter().flat_map(|set| folder::FILES.map(|name| (set, name)))
            {
                ensure_outside(set, &self.out.join(name))?;
            }
        }
        let nothing_to_resume = || format!("{} holds no checkpoint to resume", self.out.display());
        ensure!(given_sets.is_some() || self.out.is_dir(), nothing_to_resume());
        let folder = Folder::take(&self.out)?;
        let mut monitor = Monitor::new(self.means.time)?;
        let trainer = match if self.resume { folder::checkpoint_in(&self.out)? } else { None } {
            Some(checkpoint) => self.resume(&checkpoint, given_sets, &mut monitor),
            None => self.begin(&given_sets.with_context(nothing_to_resume)?, &mut monitor),
        };
        monitor.clear();
        let mut trainer = trainer?;
        let faults = Faults::new(trainer.faults().to_vec());
        faults.note();
        session::introduce(&trainer);

        let saved = session::run(&mut trainer, &folder, &mut monitor)?;
        let printed = self.report(&saved, trainer.ending(), monitor.stop(), &folder, &faults);
        if trainer.ending().is_none() {
            let how = format!("go on with: gdfc train --resume --out {}", self.out.display());
            if monitor.stop() == Some(Stop::Signal) {
                bail!("interrupted; {how}");
            }
            terminal::note(format_args!("the time is up; {how}"));
        }
        faults.ensure_no_errors().and(printed)
    }

    fn begin(&self, sets: &Sets, monitor: &mut Monitor) -> Result<Trainer> {
        if !self.overwrite {
            folder::ensure_unused(&self.out)?;
        }
        if let Some(file) = &self.weights {
            let is_own = folder::FILES.iter().any(|name| is_same_file(&self.out.join(name), file));
            ensure!(!is_own, WrongUsage("the run would replace its own --weights: choose another --out".into()));
        }
        let settings = self.recipe.over(&Settings::default())?;
        let fresh = |architecture, size| Start::fresh(architecture, sets.names(), size, settings.seed);
        let start = match (&self.weights, self.model) {
            (None, Some(architecture)) => fresh(architecture, self.imgsz.unwrap_or_default())?,
            (file, architecture) => {
                let source = load_weights(file.as_ref())?;
                // A plain name keeps the switches that the weights set for themselves.
                let architecture = architecture.filter(|given| !given.describes(source.architecture()));
                let size = self.imgsz.unwrap_or(source.image_size());
                fresh(architecture.unwrap_or(source.architecture()), size)?.carrying(&source)?
            }
        };
        let photos = sets.training_samples(settings.fraction).len();
        settings.resolved(&start.model, photos).map_err(|error| WrongUsage(error.to_string()))?;
        let origin = match (&self.weights, &start.carried) {
            (Some(file), _) => file.display().to_string(),
            (None, Some(_)) => "the shipped model".into(),
            (None, None) => "scratch".into(),
        };
        let (model, classes) = (&start.model, sets.names().len());
        terminal::note(format_args!(
            "{} at {}, {classes} classes, from {origin}",
            model.architecture(),
            model.image_size()
        ));
        start.carried.iter().for_each(|carried| session::list(carried, classes));
        session::warn_of_frozen_noise(start.carried.as_ref(), &settings.freeze);
        let resources = self.means.resources(self.means.device.resolve()?);
        Ok(Trainer::new(&start, sets, &settings, &resources, &mut |progress| monitor.watch(progress))?)
    }

    fn resume(&self, checkpoint: &Checkpoint, sets: Option<Sets>, monitor: &mut Monitor) -> Result<Trainer> {
        let settings = self.recipe.resuming(checkpoint.settings())?;
        let (architecture, size) = (checkpoint.architecture(), checkpoint.image_size());
        if let Some(given) = self.model.filter(|given| !given.describes(architecture)) {
            bail!(contradiction("model", given, architecture));
        }
        if let Some(given) = self.imgsz.filter(|&given| given != size) {
            bail!(contradiction("imgsz", given, size));
        }
        if let Some(file) = &self.weights {
            let conflict = contradiction("weights", file.display(), "another start; --resume needs no --weights");
            ensure!(checkpoint.began_with(&load_weights(Some(file))?)?, conflict);
        }
        let moved = "cannot open the run's set; if it has moved, give --data";
        let sets = sets.map_or_else(|| Sets::open(checkpoint.data()).context(moved), Ok)?;
        let stays_on_cpu = self.means.device.device == Device::Auto && checkpoint.arithmetic().starts_with("cpu");
        let resources = self.means.resources(if stays_on_cpu { Device::Cpu } else { self.means.device.resolve()? });

        let mut trainer = Trainer::resume(checkpoint, &sets, &resources, &mut |progress| monitor.watch(progress))?;
        monitor.clear();
        trainer.set_length(settings.epochs, settings.patience).map_err(|error| WrongUsage(error.to_string()))?;
        let (done, before, now) = (trainer.history().len(), checkpoint.arithmetic(), trainer.arithmetic());
        terminal::note(format_args!("{architecture} at {size}, resumed after {done} of {} epochs", settings.epochs));
        if before != now {
            terminal::note(format_args!(
                "warning: the run was on `{before}` and is now on `{now}`, so its bytes will differ \
                 from an unbroken one's"
            ));
        }
        if trainer.ending().is_some() {
            terminal::note("the run has ended: a larger --epochs or --patience extends it");
        }
        Ok(trainer)
    }

    fn report(
        &self,
        saved: &Checkpoint,
        ending: Option<Ending>,
        stop: Option<Stop>,
        folder: &Folder,
        faults: &Faults,
    ) -> Result<()> {
        let [best_file, last_file] = [folder::BEST, folder::LAST].map(|name| folder.file(name).display().to_string());
        let best = saved.best_epoch();
        if self.json {
            return terminal::print_json(&json!({
                "model": saved.architecture().to_string(),
                "imgsz": [saved.image_size().height(), saved.image_size().width()],
                "ended": match (ending, stop) {
                    (Some(Ending::Complete), _) => "complete",
                    (Some(Ending::NoGain), _) => "patience",
                    (None, Some(Stop::Time)) => "time",
                    (None, _) => "interrupted",
                },
                "best": best,
                "best_weights": best_file,
                "last_weights": last_file,
                "epochs": saved.history(),
                "settings": saved.settings(),
                "errors": faults.count(Severity::Error),
                "warnings": faults.count(Severity::Warning),
            }));
        }
        if ending == Some(Ending::NoGain) {
            terminal::note(format_args!("stopped early: no new best in {} epochs", saved.settings().patience));
        }
        let line = match best.and_then(|best| Some((best.epoch, best.validation?))) {
            Some((epoch, scores)) => {
                let (map50, map50_95, epochs) = (scores.map50, scores.map50_95, saved.history().len());
                format!("{best_file}: epoch {epoch} of {epochs}, mAP50 {map50:.3}, mAP50-95 {map50_95:.3}")
            }
            None => format!("{last_file}: not validated yet"),
        };
        terminal::print(printable(&line))
    }
}
