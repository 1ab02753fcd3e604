//! `gdfc predict`: from photos and folders to boxes.
//!
//! Photos flow through four stages that run at once: decode, detect, save, print.

mod arrivals;
mod listing;
mod outputs;
mod pipe;
mod sources;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Args;
use gdfc::overlap::{in_batches, overlap, workers};
use gdfc::score::default_options;
use gdfc::{Detections, DetectorOptions, Detectors, Model, Photo, Runner, Thresholds, Tiling};

use crate::options::{DeviceOptions, ThresholdOptions, TileOptions, TrainedOptions, WrongUsage, count_up_to};
use crate::terminal::{self, ClosedPipe};
use listing::{Format, Listing};
use outputs::{OutputOptions, Saved};
use pipe::PipeOptions;
use sources::Input;

/// Find diseases in photos, folders of photos or raw frames
#[derive(Args)]
#[command(after_help = "Examples:\n  gdfc predict leaf.jpg\n  gdfc predict photos/ --out annotated/\n  \
                        gdfc predict photos/ --conf 0.5 --csv > findings.csv\n  \
                        gdfc predict drone.jpg --tile\n  \
                        ffmpeg -v error -i walk.mp4 -s 1280x720 -pix_fmt rgb24 -f rawvideo - |\n    \
                        gdfc predict - --width 1280 --height 720 --pixel-format rgb")]
pub struct Predict {
    /// JPEG, PNG, WebP, TIFF or BMP photos, or folders to search for them, subfolders included; or - for raw frames
    /// on standard input, which give a line of JSON each
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,

    #[command(flatten)]
    model: TrainedOptions,

    /// Photos, frames or tiles that go through the network at once [default: 1, or 16 tiles on a GPU]
    #[arg(long, value_name = "N", value_parser = count_up_to(Runner::MAX_BATCH))]
    batch: Option<usize>,

    #[command(flatten)]
    device: DeviceOptions,

    #[command(flatten)]
    thresholds: ThresholdOptions,

    #[command(flatten)]
    tiles: TileOptions,

    /// Print a line of JSON for each photo
    #[arg(long)]
    json: bool,

    /// Print CSV, with a row for each box
    #[arg(long, conflicts_with = "json")]
    csv: bool,

    #[command(flatten)]
    outputs: OutputOptions,

    #[command(flatten)]
    pipe: PipeOptions,
}

/// What there is to say of a photo that could be read.
struct Finding<'a> {
    input: &'a Input,
    width: usize,
    height: usize,
    detections: Detections,
}

/// Why a photo has no finding.
enum Failure {
    /// It cannot be read. The rest go on.
    Photo(gdfc::Error),
    /// The model or the device failed, which ends the run.
    Detector(gdfc::Error),
}

type Detected<'a> = Result<(Finding<'a>, Photo), Failure>;

#[derive(Default)]
struct Tally {
    photos: usize,
    boxes: usize,
    failures: usize,
}

impl Predict {
    pub fn run(self) -> Result<()> {
        let (thresholds, tiling) = (self.thresholds.checked()?, self.tiles.checked()?);
        let model = || self.model.load();
        if !self.sources.iter().any(|source| source.as_os_str() == "-") {
            self.pipe.ensure_unused()?;
            return self.run_on_photos(&model()?, thresholds, tiling);
        }
        let is_plain = self.sources.len() == 1 && !self.csv && self.outputs.out.is_none();
        ensure!(
            is_plain,
            WrongUsage("raw frames give JSON lines alone: - takes no other SOURCE, --csv or --out".into())
        );
        let pipe = self.pipe.checked(self.batch.filter(|_| tiling.is_none()).unwrap_or(1))?;
        pipe.run(&model()?, &self.detector_options(thresholds, tiling)?, tiling)
    }

    fn detector_options(&self, thresholds: Thresholds, tiling: Option<Tiling>) -> Result<DetectorOptions> {
        let device = self.device.resolve()?;
        let batch = self.batch.unwrap_or(if tiling.is_some() { default_options(device).batch } else { 1 });
        Ok(DetectorOptions { device, image_size: self.model.imgsz, batch, threads: self.device.threads, thresholds })
    }

    fn run_on_photos(&self, model: &Model, thresholds: Thresholds, tiling: Option<Tiling>) -> Result<()> {
        let search = sources::search(&self.sources, self.outputs.out.as_deref());
        search.say_what_was_left_out();
        let inputs = search.inputs;
        ensure!(!inputs.is_empty(), "there are no photos to read");

        let options = self.detector_options(thresholds, tiling)?;
        let detectors = Detectors::with_tiling(model, options, inputs.len(), tiling)?;
        let outputs = self.outputs.plan(&inputs)?;
        let workers = workers(options.threads, inputs.len());

        let start = Instant::now();
        let listing = Listing::new(self.format(), &inputs, model.names());
        let shrink_to = detectors.shrink_to().filter(|_| !self.outputs.has_pictures());
        let open = |index: usize| {
            let input = &inputs[index];
            (input, shrink_to.map_or_else(|| Photo::open(&input.path), |size| Photo::open_shrunk(&input.path, size)))
        };
        let detect = |photos| detect(&detectors, photos);
        let save = |detected: Result<(_, _), Failure>| {
            let (finding, photo) = detected?;
            let saved = outputs.as_ref().map(|outputs| outputs.save(&finding, photo, model.names()));
            Ok((finding, saved.unwrap_or(Ok(Saved::default()))))
        };
        let tally = std::thread::scope(|scope| {
            let photos = overlap(scope, workers, 0..inputs.len(), &open);
            let detected = overlap(scope, detectors.lanes, in_batches(photos, detectors.batch), &detect).flatten();
            report(overlap(scope, workers, detected, &save), inputs.len(), &listing, outputs.is_some())
        })?;

        let Tally { photos, boxes, failures } = tally;
        if photos == inputs.len() {
            let seconds = start.elapsed().as_secs_f64();
            let written = outputs.map_or(String::new(), |outputs| format!("; saved in {}", outputs.folder.display()));
            terminal::note(format_args!("photos: {photos}, boxes: {boxes}, {seconds:.2} s{written}"));
        }
        let failures = failures + search.problems.len();
        ensure!(failures == 0, "{failures} of {} inputs failed, as named above", inputs.len() + search.problems.len());
        Ok(())
    }

    fn format(&self) -> Format {
        match (self.json, self.csv) {
            (true, _) => Format::Json,
            (_, true) => Format::Csv,
            _ => Format::Table,
        }
    }
}

/// Runs the photos that could be read as one batch, and keeps the others in their places.
fn detect<'a>(detectors: &Detectors, photos: Vec<(&'a Input, gdfc::Result<Photo>)>) -> Vec<Detected<'a>> {
    let readable: Vec<_> = photos.iter().flat_map(|(_, photo)| photo).collect();
    let mut results = match detectors.detect(&readable) {
        Ok(results) => results.into_iter(),
        Err(error) => return vec![Err(Failure::Detector(error))],
    };
    let detected = photos.into_iter().map(|(input, photo)| {
        let photo = photo.map_err(Failure::Photo)?;
        let detections = results.next().expect("each frame has a result");
        let [width, height] = photo.full_size();
        Ok((Finding { input, width, height, detections }, photo))
    });
    detected.collect()
}

/// Prints results as they come. If the reader leaves, the run goes on only if it has files to write.
fn report<'a>(
    results: impl Iterator<Item = Result<(Finding<'a>, Result<Saved>), Failure>>,
    count: usize,
    listing: &Listing,
    writes_files: bool,
) -> Result<Tally> {
    let progress = terminal::progress(count);
    let note = |message: String| progress.suspend(|| terminal::note(message));
    let shares_terminal = std::io::stdout().is_terminal();
    let mut tally = Tally::default();
    let mut text = listing.header()?;
    for result in results {
        match result {
            Ok((finding, saved)) => {
                let Detections { boxes, truncated } = &finding.detections;
                tally.boxes += boxes.len();
                if *truncated {
                    let path = finding.input.path.display();
                    note(format!("{path}: there are more boxes than --max-det; kept the best {}", boxes.len()));
                }
                let saved = saved.unwrap_or_else(|error| {
                    tally.failures += 1;
                    note(format!("error: {error:#}"));
                    Saved::default()
                });
                text.extend(listing.entry(&finding, &saved)?);
            }
            Err(Failure::Photo(error)) => {
                tally.failures += 1;
                note(format!("error: {error}"));
            }
            Err(Failure::Detector(error)) => return Err(error.into()),
        }
        let mut print = || terminal::write(&std::mem::take(&mut text));
        // Making way redraws the bar, which is too slow to do for every photo without need.
        let printed = if shares_terminal { progress.suspend(print) } else { print() };
        match printed {
            Err(error) if !error.is::<ClosedPipe>() => return Err(error),
            Err(_) if !writes_files => break,
            _ => tally.photos += 1,
        }
        progress.inc(1);
    }
    Ok(tally)
}
