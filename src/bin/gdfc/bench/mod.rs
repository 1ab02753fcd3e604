//! `gdfc bench`: latency and throughput of several models side by side.

pub mod case;
mod cold_start;
mod compare;
mod entry;
mod lockstep;
mod ops;
mod tables;
pub mod timing;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use gdfc::data::DataSet;
use gdfc::train::Resources;
use gdfc::{Architecture, Ceilings, Detector, DetectorOptions, ImageSize, Model, Runner};
use tempfile::NamedTempFile;

use crate::files::ReportOptions;
use crate::machine::Machine;
use crate::options::{
    DeviceOptions, SourceOptions, ThresholdOptions, WrongUsage, count_up_to, seeded_model, trained_model,
};
use crate::terminal;
use crate::train::drill::{self, Drill, DrillOptions};
use crate::train::{Cache, cache};
use case::{Case, Identity, Subject};
use cold_start::ColdStart;
use compare::Earlier;
use entry::{Entry, Settings};
use timing::Schedule;

const FILES: [&str; 1] = ["bench.json"];
const DEFAULT_MODELS: [&str; 2] = ["gdfc-yolo-s", "yolo11-s"];

/// Time models side by side: the network alone, from a frame to its boxes, and from a file to its boxes; or a
/// training step
#[derive(Args)]
#[command(after_help = "Examples:\n  gdfc bench\n  \
                        gdfc bench --model gdfc-yolo-n yolo11-n --batch 1,8 --json > old.json\n  \
                        gdfc bench --weights best.safetensors --source field.jpg --fps 30\n  \
                        gdfc bench --ops --batch 32\n  \
                        gdfc bench --train --model gdfc-yolo-n yolo11-n --imgsz 224")]
pub struct Bench {
    /// Architectures, with seeded weights unless --weights gives a file for each. The last is the baseline
    /// [default: gdfc-yolo-s yolo11-s]
    #[arg(long, value_name = "NAME", num_args = 1..)]
    model: Vec<Architecture>,

    /// Safetensors or Ultralytics .pt files
    #[arg(long, value_name = "FILE", num_args = 1..)]
    weights: Vec<PathBuf>,

    /// Classes of the models with seeded weights [default: 7]
    #[arg(long, value_name = "N", value_parser = count_up_to(Model::MAX_CLASSES))]
    nc: Option<usize>,

    /// Input sizes, such as 640 or 384x640 [default: the weights', else 640]
    #[arg(long, value_name = "SIZE", num_args = 1.., value_delimiter = ',')]
    imgsz: Vec<ImageSize>,

    /// Batch sizes; 16 with --train
    #[arg(long, value_name = "N", num_args = 1.., value_delimiter = ',', default_value = "1")]
    #[arg(value_parser = count_up_to(Runner::MAX_BATCH), default_value_if("train", "true", drill::BATCH))]
    batch: Vec<usize>,

    #[command(flatten)]
    source: SourceOptions,

    #[command(flatten)]
    device: DeviceOptions,

    #[command(flatten)]
    thresholds: ThresholdOptions,

    #[command(flatten)]
    drill: DrillOptions,

    /// With --train, the gigabytes of decoded photos to keep, as in gdfc train; false streams all [default: ram]
    #[arg(long, value_name = "GB", value_parser = cache, requires = "train")]
    cache: Option<Cache>,

    /// Time dynamic convolution, SCSA, DySample and wavelet convolution alone, at each shape that the models give them
    #[arg(long, conflicts_with_all = ["weights", "source", "train", "fps", "conf", "iou", "max_det"])]
    ops: bool,

    /// Also feed frames at this rate, as a camera does, and time each from its arrival
    #[arg(long, value_name = "RATE", value_parser = frame_rate, conflicts_with = "train")]
    fps: Option<f64>,

    /// Take each time from at least this many runs
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = count_up_to(10_000_000))]
    iterations: usize,

    /// Take each time from runs that add up to at least this
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = seconds)]
    duration: Duration,

    /// Run untimed for at least this long first
    #[arg(long, alias = "warmUp", value_name = "MILLISECONDS", default_value_t = 200)]
    warmup: u64,

    /// Exit with 1 if a median is slower than in this output of an earlier --json
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,

    /// How much slower --compare lets a median be
    #[arg(long, value_name = "PERCENT", default_value_t = 5, requires = "compare")]
    tolerance: u32,

    /// Print JSON, with every sample
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    report: ReportOptions,

    /// Share each network's tensors with another program, and time the turns that it asks for, as benches/peers does
    #[arg(long, conflicts_with_all = ["fps", "conf", "iou", "max_det", "compare", "out"])]
    #[arg(conflicts_with_all = ["iterations", "duration", "warmup"])]
    lockstep: bool,

    /// How this command runs itself to measure a cold start.
    #[arg(long = cold_start::OPTION, value_name = "CASE", hide = true)]
    cold_start_of: Option<usize>,
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

fn frame_rate(text: &str) -> Result<f64> {
    let rate = text.parse()?;
    ensure!((0.01..=1e6).contains(&rate), "a frame rate is 0.01 to 1000000");
    Ok(rate)
}

/// What to run: a model's place in the options, an input size unless it is the model's own, and a batch size.
type Combination = (usize, Option<ImageSize>, usize);

impl Bench {
    pub fn run(mut self) -> Result<()> {
        let thresholds = self.thresholds.checked()?;
        let paired = self.weights.is_empty() || self.model.is_empty() || self.model.len() == self.weights.len();
        ensure!(paired, WrongUsage("with --weights, give one --model for each file, or none".into()));
        if self.model.is_empty() && self.weights.is_empty() {
            self.model = DEFAULT_MODELS.iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
        }
        let set = self.drill.set()?;
        if let Some(set) = set.as_ref().filter(|_| self.weights.is_empty()) {
            self.nc = Some(set.names.len());
        }
        let began = Instant::now();
        let machine = Machine::of(&self.device)?;
        let options = |&(_, image_size, batch): &Combination| DetectorOptions {
            device: machine.device,
            image_size,
            batch,
            threads: machine.threads,
            thresholds,
        };
        let combinations = self.combinations();
        if let Some(index) = self.cold_start_of {
            let combination = combinations.get(index).context("there is no such case")?;
            return self.start_cold(combination.0, &options(combination), set.as_ref(), began);
        }

        let models = (0..self.model_count()).map(|index| self.load(index)).collect::<Result<Vec<_>>>()?;
        let earlier = self.compare.as_deref().map(|file| Earlier::read(file, &machine)).transpose()?;
        self.report.prepare(&FILES)?;
        let (photo, leaf) = (self.source.photo()?, self.source.source.is_none().then(leaf_file).transpose()?);
        let file = self.source.source.as_deref().or(leaf.as_ref().map(NamedTempFile::path)).expect("one is there");
        let mut cases = Vec::new();
        for combination in &combinations {
            let ((model, weights), options) = (&models[combination.0], options(combination));
            if self.ops {
                ops::add_cases(&mut cases, model, &options)?;
            } else if self.drill.train {
                cases.push(self.training_case(model, weights, &options, set.as_ref())?);
            } else {
                cases.push(Case::of_model(model, weights, &options, &photo, file)?);
            }
        }
        ensure!(!cases.is_empty(), WrongUsage("--ops needs a model with one of those ops, such as gdfc-yolo-s".into()));
        if let Some(earlier) = &earlier {
            earlier.check_overlap(&cases)?;
        }

        let ceilings = if self.ops { Ceilings::measure(machine.device, machine.threads)? } else { None };
        let settings = Settings::new(
            &self.schedule(),
            Some(thresholds).filter(|_| !self.drill.train),
            self.source.source.as_deref(),
        );
        let describe = |case: &Case| Entry::new(case, &machine, &settings, ceilings);
        let is_timed = machine.times_withheld.is_none();
        if self.lockstep {
            let mut entries: Vec<_> = cases.iter().map(describe).collect();
            if self.drill.train {
                self.add_cold_starts(&mut entries, is_timed)?;
            }
            return lockstep::serve(&mut cases, entries, is_timed);
        }
        self.measure(&mut cases, &machine)?;
        let mut entries: Vec<_> = cases.iter().map(describe).collect();
        // The card gets its memory back before other processes ask for theirs.
        drop(cases);
        if !self.ops {
            self.add_cold_starts(&mut entries, is_timed)?;
            entry::add_speedups(&mut entries, combinations.len() / models.len());
        }

        entries
            .iter()
            .flat_map(|entry| &entry.warnings)
            .for_each(|text| terminal::note(format_args!("warning: {text}")));
        let saved = self.report.write(&FILES, || Ok([terminal::pretty_json(&entries)?.into()]));
        let shown = if self.json { terminal::print_json(&entries) } else { terminal::print(tables::text(&entries)) };
        earlier.map_or(Ok(()), |earlier| earlier.check(&entries, self.tolerance)).and(saved).and(shown)
    }

    fn training_case(
        &self,
        model: &Model,
        weights: &str,
        options: &DetectorOptions,
        set: Option<&DataSet>,
    ) -> Result<Case> {
        let DetectorOptions { device, threads, image_size, batch, .. } = *options;
        let resources = Resources { device, threads, cache: self.cache.and_then(|cache| cache.0) };
        let drill = Drill::new(model, image_size.unwrap_or(model.image_size()), batch, set, &self.drill, &resources)?;
        let identity = Identity { train: true, ..Identity::of(model, options) };
        Case::new(identity, weights, Subject::Training(model.clone(), drill.into()), Vec::new())
    }

    fn add_cold_starts(&self, entries: &mut [Entry], is_timed: bool) -> Result<()> {
        for (index, entry) in entries.iter_mut().enumerate() {
            // The time to a first training step would be mostly that of reading or drawing photos.
            entry.cold_start = Some(ColdStart::measure(index, is_timed && !self.drill.train)?);
        }
        Ok(())
    }

    fn start_cold(&self, model: usize, options: &DetectorOptions, set: Option<&DataSet>, began: Instant) -> Result<()> {
        if self.drill.train {
            let step = || self.training_case(&self.load(model)?.0, "", options, set)?.run_untimed();
            return ColdStart::perform(options.device, began, step);
        }
        ColdStart::perform(options.device, began, || {
            let mut detector = Detector::new(&self.load(model)?.0, options)?;
            detector.detect_batch(&vec![self.source.photo()?.frame(); options.batch])?;
            Ok(detector)
        })
    }

    fn model_count(&self) -> usize {
        self.model.len().max(self.weights.len())
    }

    /// Model by model.
    fn combinations(&self) -> Vec<Combination> {
        let sizes = if self.imgsz.is_empty() { vec![None] } else { self.imgsz.iter().copied().map(Some).collect() };
        let shapes = || sizes.iter().flat_map(|&size| self.batch.iter().map(move |&batch| (size, batch)));
        (0..self.model_count()).flat_map(|model| shapes().map(move |(size, batch)| (model, size, batch))).collect()
    }

    /// A model, with where its weights come from.
    fn load(&self, index: usize) -> Result<(Model, String)> {
        Ok(match self.weights.get(index) {
            Some(file) => {
                (trained_model(Some(file), self.model.get(index).copied(), self.nc)?, file.display().to_string())
            }
            None => (seeded_model(self.model[index], self.nc)?, "seeded".into()),
        })
    }

    fn schedule(&self) -> Schedule {
        let Self { iterations, duration, fps, .. } = *self;
        Schedule { warm_up: Duration::from_millis(self.warmup), iterations, duration, fps }
    }

    fn measure(&self, cases: &mut [Case], machine: &Machine) -> Result<()> {
        if let Some(why) = machine.times_withheld {
            terminal::note(format_args!("each case runs once and its times are withheld: {why}"));
            return cases.iter_mut().try_for_each(Case::run_untimed);
        }
        if self.weights.is_empty() && !self.ops && !self.drill.train {
            terminal::note(
                "warning: the weights are seeded: network times hold, but the others depend on what is found",
            );
        }
        self.schedule().measure(cases)
    }
}

/// The default photo, as a file to time the reading of.
fn leaf_file() -> Result<NamedTempFile> {
    let written = NamedTempFile::new().and_then(|file| std::fs::write(&file, SourceOptions::DRAWN_LEAF).map(|()| file));
    written.context("cannot write a temporary file")
}
