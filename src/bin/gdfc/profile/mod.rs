//! `gdfc profile`: every launch of one frame or training step against the device's roofline.

mod kernel;
mod pictures;
mod report;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use gdfc::data::DataSet;
use gdfc::train::Resources;
use gdfc::{Ceilings, Detector, Device, FrameTimes, ImageSize, Memory, Model, Runner, RunnerOptions};

use crate::files::ReportOptions;
use crate::machine::Machine;
use crate::options::{DeviceOptions, ModelOptions, SourceOptions, ThresholdOptions, WrongUsage, count_up_to};
use crate::terminal;
use crate::train::drill::{self, Drill, DrillOptions, Workload};
use kernel::{Kernel, microseconds};
use report::Report;

const FILES: [&str; 3] = ["profile.json", "trace.json", "roofline.svg"];

/// Show every kernel of one frame or training step: its layers, tile, time, FLOPs, bytes and share of the roofline
#[derive(Args)]
#[command(after_help = "Examples:\n  gdfc profile --model gdfc-yolo-s --out profile/\n  \
                        gdfc profile --model gdfc-yolo-s --layer model.11\n  \
                        gdfc profile --train --model gdfc-yolo-n --imgsz 320\n  \
                        nsys profile --trace cuda,nvtx gdfc profile --plain-launches --untimed")]
pub struct Profile {
    #[command(flatten)]
    model: ModelOptions,

    #[command(flatten)]
    source: SourceOptions,

    #[command(flatten)]
    device: DeviceOptions,

    #[command(flatten)]
    thresholds: ThresholdOptions,

    #[command(flatten)]
    drill: DrillOptions,

    /// Frames a run; 16 with --train
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count_up_to(Runner::MAX_BATCH))]
    #[arg(default_value_if("train", "true", drill::BATCH))]
    batch: usize,

    /// Time this many frames or steps, or this many runs of --layer
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = count_up_to(Runner::MAX_REPEATS))]
    iterations: usize,

    /// After one whole frame, run alone the launches of this layer or block, such as model.2.cv1, model.2 or nms.
    /// With --train, show only their rows
    #[arg(long, value_name = "NAME")]
    layer: Option<String>,

    /// Launch kernels one by one, within NVTX ranges named by layer, rather than as a CUDA graph
    #[arg(long, conflicts_with = "train")]
    plain_launches: bool,

    /// Run one frame or step and measure nothing, for a profiler that does its own timing
    #[arg(long, conflicts_with = "iterations")]
    untimed: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    report: ReportOptions,
}

/// The rows of a profile, and their times if they were taken.
struct Measured {
    kernels: Vec<Kernel>,
    /// Empty, or one for each of `kernels`.
    times: Vec<Duration>,
    whole: Option<Duration>,
    ceilings: Option<Ceilings>,
    train: Option<Workload>,
}

impl Profile {
    pub fn run(mut self) -> Result<()> {
        let set = self.drill.set()?;
        if let Some(set) = set.as_ref().filter(|_| self.model.model.is_some() && self.model.weights.is_none()) {
            self.model.nc = Some(set.names.len());
        }
        let (model, size) = self.model.load()?;
        let mut machine = Machine::of(&self.device)?;
        ensure!(
            !self.plain_launches || machine.device != Device::Cpu,
            WrongUsage("--plain-launches has no effect on the CPU".into())
        );
        if self.untimed {
            machine.times_withheld = Some("--untimed was given");
        }
        let Measured { mut kernels, times, whole, ceilings, train } = if self.drill.train {
            self.step(&model, size, set.as_ref(), &machine)?
        } else {
            self.frame(&model, size, &machine)?
        };
        if let Some(ceilings) = &ceilings {
            kernels.iter_mut().zip(times).for_each(|(kernel, time)| kernel.set_time(time, ceilings));
        }

        let report = Report {
            model: model.architecture().to_string(),
            weights: self.model.weights_origin(),
            machine,
            batch: self.batch,
            imgsz: [size.height(), size.width()],
            train,
            ceilings,
            frame_microseconds: whole.map(microseconds),
            kernels,
        };
        let saved = self.save(&report);
        saved.and(if self.json { terminal::print_json(&report) } else { terminal::print(report.text()) })
    }

    fn frame(&self, model: &Model, size: ImageSize, machine: &Machine) -> Result<Measured> {
        let (thresholds, photo) = (self.thresholds.checked()?, self.source.photo()?);
        let (&Self { batch, plain_launches, .. }, &Machine { device, threads, .. }) = (self, machine);
        // A launch that runs alone needs its input to outlast the frame.
        let memory = if self.layer.is_some() { Memory::Separate } else { Memory::Arena };
        let options = RunnerOptions { device, batch, threads, memory, plain_launches, unfused: false };
        let mut detector = Detector::with_runner_options(model, size, thresholds, &options)?;
        let (graph, launches) = (model.graph(size), detector.runner().launches()?.into_iter().enumerate());
        let mut kernels = self.picked(launches.map(|(index, launch)| Kernel::new(index, launch, &graph, batch)))?;

        self.report.prepare(&FILES)?;
        let frames = vec![photo.frame(); batch];
        // It also warms up, and gives a launch that runs alone its input.
        detector.detect_batch(&frames)?;
        let (ceilings, mut whole, mut times) = (ceilings(machine)?, None, Vec::new());
        if self.layer.is_some() {
            let repeats = if ceilings.is_some() { self.iterations } else { 1 };
            for kernel in &mut kernels {
                kernel.skips_weak_boxes = false;
                times.push(detector.time_launch(&frames, kernel.index, repeats)?);
            }
        } else if ceilings.is_some() {
            let runs = (0..self.iterations).map(|_| detector.time_frames(&frames));
            let typical = typical(runs.collect::<Result<_, _>>()?);
            (whole, times) = (Some(typical.whole), typical.launches);
        }
        Ok(Measured { kernels, times, whole, ceilings, train: None })
    }

    fn step(&self, model: &Model, size: ImageSize, set: Option<&DataSet>, machine: &Machine) -> Result<Measured> {
        // One batch needs no cache.
        let resources = Resources { device: machine.device, threads: machine.threads, cache: Some(0) };
        let mut drill = Drill::new(model, size, self.batch, set, &self.drill, &resources)?;
        let (graph, launches) = (model.graph(size), drill.learner.launches()?.into_iter().enumerate());
        let kernels = self.picked(launches.map(|(index, launch)| Kernel::of_training(index, launch, &graph)))?;

        self.report.prepare(&FILES)?;
        drill.time_step()?;
        let (ceilings, mut whole, mut times) = (ceilings(machine)?, None, Vec::new());
        if ceilings.is_some() {
            let steps = (0..self.iterations).map(|_| drill.time_step()).collect::<Result<Vec<_>>>()?;
            let runs = (0..self.iterations)
                .map(|_| drill.time_launches().map(|launches| FrameTimes { whole: launches.iter().sum(), launches }));
            let launches = typical(runs.collect::<Result<_>>()?).launches;
            times.extend(kernels.iter().map_while(|kernel| launches.get(kernel.index)));
            let steps = steps.into_iter().map(|whole| FrameTimes { whole, launches: Vec::new() });
            whole = self.layer.is_none().then(|| typical(steps.collect()).whole);
        }
        Ok(Measured { kernels, times, whole, ceilings, train: Some(drill.workload) })
    }

    /// Those that `--layer` asks for.
    fn picked(&self, kernels: impl Iterator<Item = Kernel>) -> Result<Vec<Kernel>> {
        let Some(layer) = &self.layer else { return Ok(kernels.collect()) };
        let kernels = Vec::from_iter(kernels.filter(|kernel| kernel.is_within(layer)));
        let unknown = format!("no launch computes {layer:?}: without --layer, the table lists every layer");
        ensure!(!kernels.is_empty(), WrongUsage(unknown));
        Ok(kernels)
    }

    /// Without times there is no trace or roofline.
    fn save(&self, report: &Report) -> Result<()> {
        let json = || terminal::pretty_json(report).map(Vec::from);
        let Some(ceilings) = report.ceilings else {
            return self.report.write(&[FILES[0]], || Ok([json()?])).and_then(|()| self.report.remove(&FILES[1..]));
        };
        self.report.write(&FILES, || {
            Ok([json()?, serde_json::to_vec(&pictures::trace(report))?, pictures::roofline(report, ceilings)?.into()])
        })
    }
}

/// `None` if nothing is to be timed.
fn ceilings(machine: &Machine) -> Result<Option<Ceilings>> {
    if let Some(why) = machine.times_withheld {
        terminal::note(format_args!("nothing is timed: {why}"));
        return Ok(None);
    }
    Ok(Ceilings::measure(machine.device, machine.threads)?)
}

/// The mean of the faster half of some runs. Like a median it ignores stalls, and unlike one it keeps sums.
fn typical(mut runs: Vec<FrameTimes>) -> FrameTimes {
    runs.sort_by_key(|run| run.whole);
    runs.truncate(runs.len().div_ceil(2));
    let mean = |of: &dyn Fn(&FrameTimes) -> Duration| runs.iter().map(of).sum::<Duration>() / runs.len() as u32;
    let launches = (0..runs[0].launches.len()).map(|index| mean(&|run| run.launches[index])).collect();
    FrameTimes { whole: mean(&|run| run.whole), launches }
}
