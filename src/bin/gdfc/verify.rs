//! `gdfc verify`: does this device compute the right thing?

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use gdfc::verify::{Check, Leaf, Outputs, cases, training_checks};
use gdfc::{Detector, DetectorOptions, Device, Runner, Thresholds};
use safetensors::tensor::{Dtype, TensorView};
use serde::Serialize;

use crate::files::{create_folder, ensure_free, write_atomically};
use crate::options::{DeviceOptions, ModelOptions, WrongUsage, count_up_to};
use crate::terminal;

const SHIPPED_LAYERS: &str = "shipped/layers";
const MODEL_LAYERS: &str = "model/layers";

/// What a check gave, or why it was skipped.
type Outcome = Result<gdfc::Result<Check>, &'static str>;

/// Check this device's inference and training kernels against PyTorch's stored results and the CPU path
#[derive(Args)]
#[command(after_help = "Examples:\n  gdfc verify\n  gdfc verify --device cuda --model gdfc-yolo-s --only model/\n  \
                        gdfc verify --only step/\n  gdfc verify --only wavelet --dump tensors/")]
pub struct Verify {
    #[command(flatten)]
    model: ModelOptions,

    #[command(flatten)]
    device: DeviceOptions,

    /// Images a run of the chosen model
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count_up_to(Runner::MAX_BATCH))]
    batch: usize,

    /// Run only the checks with this text in their name
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,

    /// Write every check's tensors to this folder, as safetensors
    #[arg(long, visible_alias = "out", value_name = "DIR")]
    dump: Option<PathBuf>,

    /// Replace files that are already in DIR
    #[arg(long, requires = "dump")]
    overwrite: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Print the op cases as JSON, and run nothing
    #[arg(long, exclusive = true)]
    list: bool,

    /// Print the training checks as JSON, and run nothing
    #[arg(long, exclusive = true)]
    list_training: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Passed,
    Failed,
    Skipped,
}

#[derive(Serialize)]
struct Line {
    name: String,
    status: Status,
    comparisons: usize,
    /// Of the first failure, or else the nearest to its tolerance. Null in JSON if it is not finite.
    error: Option<f64>,
    detail: String,
}

#[derive(Serialize)]
struct Report {
    device: String,
    model: String,
    weights: String,
    passed: bool,
    checks: Vec<Line>,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        if self.list {
            return terminal::print_json(&cases());
        }
        if self.list_training {
            return terminal::print_json(&training_checks());
        }
        let (model, size) = self.model.load()?;
        let (device, threads, batch) = (self.device.resolve()?, self.device.threads, self.batch);
        if let Some(folder) = &self.dump {
            create_folder(folder)?;
            let names = cases().into_iter().map(|case| case.name()).chain([SHIPPED_LAYERS.into(), MODEL_LAYERS.into()]);
            let names = names.chain(training_checks().into_iter().map(|check| check.name));
            for name in names.filter(|name| self.picks(name)) {
                let files = [device, Device::Cpu].map(|device| dump_file(folder, &name, device));
                files.iter().try_for_each(|file| ensure_free(file, self.overwrite))?;
            }
        }

        let mut checks = Vec::new();
        for case in cases() {
            checks.extend(self.perform(&case.name(), || Ok(Check::case(&case, device, threads)))?);
        }
        checks.extend(self.perform(SHIPPED_LAYERS, || Ok(Check::shipped(device, threads)))?);
        let layers = || match device {
            Device::Cpu => Err("the CPU path is this check's reference"),
            _ => Ok(Check::layers(&model, size, batch, device, threads)),
        };
        checks.extend(self.perform(MODEL_LAYERS, layers)?);
        let options = DetectorOptions { device, image_size: Some(size), batch, threads, ..DetectorOptions::default() };
        let frames = || Ok(Detector::new(&model, &options).and_then(|detector| check_frames(detector, batch)));
        checks.extend(self.perform("model/frame to boxes", frames)?);
        for check in training_checks() {
            let run = || check.reason_to_skip(device).map_or_else(|| Ok(check.run(device, threads)), Err);
            checks.extend(self.perform(&check.name, run)?);
        }

        let count = |status| checks.iter().filter(|line| line.status == status).count();
        let [passed, failed, skipped] = [Status::Passed, Status::Failed, Status::Skipped].map(count);
        let nothing = format!("--only {:?} leaves nothing to check on {device}", self.only.as_deref().unwrap_or(""));
        ensure!(passed + failed > 0, WrongUsage(nothing));
        let (model, weights) = (model.architecture().to_string(), self.model.weights_origin());
        let shown = if self.json {
            terminal::print_json(&Report { device: device.to_string(), model, weights, passed: failed == 0, checks })
        } else {
            let subject = terminal::printable(&format!("{model} ({weights}) at {size}, batch {batch}"));
            terminal::print(format_args!("\n{device}: {passed} passed, {failed} failed, {skipped} skipped; {subject}"))
        };
        ensure!(failed == 0, "{failed} of {} checks failed on {device}", passed + failed);
        shown
    }

    fn picks(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|text| name.contains(text))
    }

    /// Runs, shows and dumps a check, unless `--only` leaves it out.
    fn perform(&self, name: &str, check: impl FnOnce() -> Outcome) -> Result<Option<Line>> {
        if !self.picks(name) {
            return Ok(None);
        }
        let bare = |status, detail| Line { name: name.into(), status, comparisons: 0, error: None, detail };
        let line = match check() {
            Err(reason) => bare(Status::Skipped, reason.into()),
            Ok(Err(error)) => bare(Status::Failed, error.to_string()),
            Ok(Ok(check)) => {
                if let Some(folder) = &self.dump {
                    for outputs in &check.runs {
                        write_atomically(&dump_file(folder, name, outputs.device), &tensors(outputs)?, self.overwrite)?;
                    }
                }
                let status = if check.passes() { Status::Passed } else { Status::Failed };
                let detail = check.headline().map_or("nothing was compared".into(), ToString::to_string);
                let error = check.headline().map(|difference| difference.error);
                Line { comparisons: check.differences.len(), error, ..bare(status, detail) }
            }
        };
        if !self.json {
            // A closed pipe must not end the run as a success: the last line reports it, after the verdict.
            let _ = terminal::print(row(&line));
        }
        Ok(Some(line))
    }
}

/// With no threshold as well, so that there are boxes to compare whatever the weights.
fn check_frames(mut detector: Detector, batch: usize) -> gdfc::Result<Check> {
    let (leaves, usual) = (Leaf::batch(batch), Thresholds::default());
    let frames: Vec<_> = leaves.iter().map(Leaf::frame).collect();
    let all = Thresholds { confidence: 0.0, ..usual };
    Check::frames(&mut detector, &frames, &[usual, all, Thresholds { every_class: true, ..all }])
}

fn row(Line { name, status, error, detail, .. }: &Line) -> String {
    match (status, error) {
        (Status::Passed, Some(error)) => format!("ok       {name:52} {error:.1e}"),
        (Status::Skipped, _) => format!("skipped  {name:52} {detail}"),
        _ => format!("FAILED   {name:52} {}", terminal::printable(detail)),
    }
}

fn dump_file(folder: &Path, check: &str, device: Device) -> PathBuf {
    let title = format!("{check} {device}");
    let words: Vec<_> = title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    folder.join(words.join("-")).with_extension("safetensors")
}

/// As safetensors, shaped images x rows x columns x channels.
fn tensors(outputs: &Outputs) -> Result<Vec<u8>> {
    let tensors = outputs.maps.iter().map(|(name, map)| {
        let shape =
            vec![map.values.len() / map.shape.elements(), map.shape.height, map.shape.width, map.shape.channels];
        Ok((name, TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(&map.values))?))
    });
    Ok(safetensors::serialize(tensors.collect::<Result<Vec<_>>>()?, None)?)
}
