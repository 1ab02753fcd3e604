//! `gdfc val`: a model's scores on a labelled set. Photos take the same road as in `gdfc predict`.

mod coco;
mod pictures;
mod report;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;
use gdfc::data::{DataSet, Fault, Loaded, Sample};
use gdfc::overlap::{overlap, workers};
use gdfc::score::{Outcome, Scores, default_options, find_all};
use gdfc::{DetectorOptions, Detectors, Runner, Thresholds};

use crate::data::faults::Faults;
use crate::data::prepare_report;
use crate::files::ReportOptions;
use crate::options::{DeviceOptions, ThresholdOptions, TileOptions, TrainedOptions, WrongUsage, count_up_to};
use crate::terminal;
use report::Report;

const FILES: [&str; 8] = [
    "pr_curve.svg",
    "pr_curve.csv",
    "f1_curve.svg",
    "f1_curve.csv",
    "confusion_matrix.svg",
    "confusion_matrix.csv",
    "predictions.json",
    "labels.json",
];

/// Score a model on a labelled set, by the COCO protocol
#[derive(Args)]
#[command(
    mut_arg("conf", |conf| conf.default_value(gdfc::score::CONFIDENCE.to_string())),
    after_help = "Examples:\n  gdfc val --data field/data.yaml\n  \
                  gdfc val --data field/ --weights best.safetensors --split test --out scores/"
)]
pub struct Val {
    /// The set's folder, data.yaml, classes.txt or COCO file
    #[arg(long, value_name = "SET")]
    data: PathBuf,

    /// train, val or test [default: val, or the set's only split]
    #[arg(long, value_name = "NAME")]
    split: Option<String>,

    #[command(flatten)]
    model: TrainedOptions,

    /// Photos or tiles that go through the network at once [default: 16 on a GPU, else 1]
    #[arg(long, value_name = "N", value_parser = count_up_to(Runner::MAX_BATCH))]
    batch: Option<usize>,

    #[command(flatten)]
    device: DeviceOptions,

    #[command(flatten)]
    thresholds: ThresholdOptions,

    #[command(flatten)]
    tiles: TileOptions,

    /// Count precision, recall, F1 and the confusion matrix above this score [default: the one with the best F1]
    #[arg(long, value_name = "SCORE")]
    report_conf: Option<f32>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    report: ReportOptions,
}

/// The photos that could be read, and what was found in each.
#[derive(Default)]
pub struct Run<'a> {
    /// With their widths and heights.
    photos: Vec<(&'a Sample, [usize; 2])>,
    pub outcomes: Vec<Outcome>,
    /// How many photos had more boxes than `--max-det`.
    truncated: usize,
}

impl Val {
    pub fn run(self) -> Result<()> {
        let thresholds = Thresholds { every_class: true, ..self.thresholds.checked()? };
        let reachable = self.report_conf.is_none_or(|score| (thresholds.confidence..=1.0).contains(&score));
        ensure!(
            reachable,
            WrongUsage(format!("--report-conf must lie between --conf, {}, and 1", thresholds.confidence))
        );
        let tiling = self.tiles.checked()?;
        let model = self.model.load()?;
        let mut set = DataSet::open_split(&self.data, self.split.as_deref())?;
        set.adopt_names(model.names())?;
        prepare_report(&self.report, &set, &FILES)?;

        let (split, device, threads) = (&set.splits[0], self.device.resolve()?, self.device.threads);
        let batch = self.batch.unwrap_or(default_options(device).batch);
        let options = DetectorOptions { device, image_size: self.model.imgsz, batch, threads, thresholds };
        let detectors = Detectors::with_tiling(&model, options, split.samples.len(), tiling)?;

        let (start, mut faults) = (Instant::now(), set.faults.clone());
        let run = Run::of(&split.samples, &detectors, threads, &mut faults)?;
        let (detecting, faults) = (start.elapsed(), Faults::new(faults));
        faults.note();
        if run.truncated > 0 {
            let (count, most) = (run.truncated, thresholds.max_detections);
            terminal::note(format_args!(
                "photos with more boxes than --max-det: {count}; kept the best {most} of each"
            ));
        }
        let scores = Scores::of(&run.outcomes, set.names.len(), self.report_conf)?;
        let [detecting, scoring] = [detecting, start.elapsed() - detecting].map(|time| time.as_secs_f64());
        terminal::note(format_args!(
            "photos: {}, {detecting:.2} s to detect, {scoring:.2} s to score",
            run.photos.len()
        ));

        let saved = self.report.write(&FILES, || {
            let [pr_picture, pr_table] = pictures::precision_and_recall(&scores, &set.names)?;
            let [f1_picture, f1_table] = pictures::f1(&scores, &set.names)?;
            let [matrix_picture, matrix_table] = pictures::confusion(&scores, &set.names)?;
            let [predictions, labels] = coco::files(&run, split, &set.names)?;
            Ok([pr_picture, pr_table, f1_picture, f1_table, matrix_picture, matrix_table, predictions, labels])
        });
        let report = Report::new(&scores, &set, &thresholds, &detectors, run.truncated, &faults);
        let printed = if self.json { terminal::print_json(&report) } else { terminal::print(report.table()) };
        saved.and(faults.ensure_no_errors()).and(printed)
    }
}

impl<'a> Run<'a> {
    pub fn of(
        samples: &'a [Sample],
        detectors: &Detectors,
        threads: Option<usize>,
        faults: &mut Vec<Fault>,
    ) -> Result<Self> {
        let (mut run, mut unreadable) = (Self::default(), Vec::new());
        let load = |sample: &'a Sample| {
            let loaded = detectors.shrink_to().map_or_else(|| sample.load(), |size| sample.load_shrunk(size));
            loaded.map(|loaded| (sample, loaded))
        };
        std::thread::scope(|scope| -> Result<()> {
            let loading = overlap(scope, workers(threads, samples.len()), samples.iter(), &load);
            let loading = terminal::progress(samples.len()).wrap_iter(loading);
            let loaded = loading.flat_map(|loaded| loaded.map_err(|fault| unreadable.push(fault)));
            Ok(find_all(detectors, loaded, |sample, loaded: Loaded, found| {
                run.truncated += usize::from(found.truncated);
                run.photos.push((sample, loaded.photo.full_size()));
                run.outcomes.push(Outcome { labels: loaded.labels, detections: found.boxes });
                faults.extend(loaded.faults);
                ControlFlow::Continue(())
            })?)
        })?;
        faults.extend(unreadable);
        Ok(run)
    }
}
