//! The checks that `gdfc verify` and the tests share.

use super::{Case, Difference, Expected, Leaf, Outputs, plain, relative_error, tolerance};
use crate::error::require;
use crate::weights::Weights;
use crate::{Detection, Detections, Detector, Device, Frame, ImageSize, Model, Result, Thresholds};

const OPS: &[u8] = include_bytes!("../../tests/expected/ops.safetensors");
const SHIPPED: &[u8] = include_bytes!("../../tests/expected/shipped.safetensors");

/// Something run on a device and compared. A device that cannot run it at all gives an error instead.
#[derive(Clone, Debug)]
pub struct Check {
    /// Earliest tensor first.
    pub differences: Vec<Difference>,
    /// What the device computed, then what the CPU path did if it was the reference.
    pub runs: Vec<Outputs>,
}

/// So many [`Leaf`]s, as the input of a network of this size.
pub fn leaf_input(batch: usize, size: ImageSize) -> Vec<f32> {
    Leaf::batch(batch).iter().flat_map(|leaf| plain::network_input(leaf.frame(), size)).collect()
}

impl Check {
    /// How many leaves [`Check::shipped`] runs.
    pub const SHIPPED_BATCH: usize = 2;

    /// An op case against PyTorch, and on a GPU also element by element against the CPU path.
    pub fn case(case: &Case, device: Device, threads: Option<usize>) -> Result<Self> {
        let (graph, input) = (case.graph(), case.input_values());
        let weights = Weights::seeded(&graph);
        let run = |device| Outputs::of(&graph, &weights, &input, device, threads);
        let mut check = Self::against_pytorch(run(device)?, &Expected::from_bytes(OPS)?, &format!("{}/", case.name()));
        if check.runs[0].device != Device::Cpu {
            check.runs.push(run(Device::Cpu)?);
            check.differences.extend(check.runs[0].worst_elements(&check.runs[1]));
        }
        Ok(check)
    }

    /// The shipped model at its own size, layer by layer against PyTorch.
    pub fn shipped(device: Device, threads: Option<usize>) -> Result<Self> {
        let model = Model::shipped()?;
        let (graph, input) = (model.graph(model.image_size()), leaf_input(Self::SHIPPED_BATCH, model.image_size()));
        let outputs = Outputs::of(&graph, model.weights(), &input, device, threads)?;
        Ok(Self::against_pytorch(outputs, &Expected::from_bytes(SHIPPED)?, ""))
    }

    /// Each map against its sketch, which is stored under `prefix` and its name.
    pub fn against_pytorch(outputs: Outputs, expected: &Expected, prefix: &str) -> Self {
        Self { differences: outputs.against_sketches(expected, prefix), runs: vec![outputs] }
    }

    /// Any model on a GPU, layer by layer against the CPU path.
    pub fn layers(model: &Model, size: ImageSize, batch: usize, gpu: Device, threads: Option<usize>) -> Result<Self> {
        require!(gpu.resolve()?.0 != Device::Cpu, "the CPU path cannot be checked against itself");
        let (graph, input) = (model.graph(size), leaf_input(batch, size));
        let run = |device| Outputs::of(&graph, model.weights(), &input, device, threads);
        let runs = vec![run(gpu)?, run(Device::Cpu)?];
        Ok(Self { differences: runs[0].relative_errors(&runs[1]), runs })
    }

    /// At most a batch of frames, at each of the thresholds, against a plain letterbox and a plain NMS around the
    /// detector's own network. The network's rounding is then the same on both sides, so no tie needs excusing.
    pub fn frames(detector: &mut Detector, frames: &[Frame], thresholds: &[Thresholds]) -> Result<Self> {
        let (size, batch) = (detector.image_size(), detector.batch());
        require!(frames.len() <= batch, "{} frames do not fit a batch of {batch}", frames.len());
        require!(!frames.iter().any(Frame::is_on_device), "the plain letterbox cannot read device memory");
        let mut input: Vec<_> = frames.iter().flat_map(|&frame| plain::network_input(frame, size)).collect();
        input.resize(batch * size.height() * size.width() * 3, 0.0);

        // Detection goes first, so that it cannot pass on what the plain run left in memory.
        let mut results = Vec::new();
        for &limits in thresholds {
            detector.set_thresholds(limits)?;
            results.push(detector.detect_batch(frames)?);
        }
        let runner = detector.runner();
        runner.set_input(&input)?;
        runner.run()?;
        let predictions = runner.predictions()?;

        let mut differences = Vec::new();
        for (limits, results) in thresholds.iter().zip(results) {
            for (image, (&frame, found)) in frames.iter().zip(results).enumerate() {
                let expected = plain::detections(&predictions, image, frame, size, limits);
                differences.push(Difference {
                    tensor: format!("frame {image}'s list of {} at {limits:?}", found.boxes.len()),
                    against: format!("plain NMS's list of {}", expected.boxes.len()),
                    error: worst_box(&found, &expected),
                    tolerance: tolerance(Device::Cpu),
                });
            }
        }
        Ok(Self { differences, runs: Vec::new() })
    }

    /// A check that compared nothing does not pass.
    pub fn passes(&self) -> bool {
        !self.differences.is_empty() && self.failures().next().is_none()
    }

    pub fn failures(&self) -> impl Iterator<Item = &Difference> {
        self.differences.iter().filter(|difference| !difference.passes())
    }

    /// The first failure, which is where a fault starts, or else the difference nearest to its tolerance.
    pub fn headline(&self) -> Option<&Difference> {
        let share = |difference: &Difference| difference.error / difference.tolerance;
        self.failures().next().or_else(|| self.differences.iter().max_by(|a, b| share(a).total_cmp(&share(b))))
    }
}

/// The largest relative error of a box and its score, and infinite unless both lists have the same classes in order.
fn worst_box(found: &Detections, expected: &Detections) -> f64 {
    let outline = |all: &Detections| (all.truncated, all.boxes.iter().map(|one| one.class).collect::<Vec<_>>());
    if outline(found) != outline(expected) {
        return f64::INFINITY;
    }
    let error = |(a, b): (&Detection, &Detection)| {
        relative_error(&a.bounds, &b.bounds) + relative_error(&[a.score], &[b.score])
    };
    found.boxes.iter().zip(&expected.boxes).map(error).map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
}
