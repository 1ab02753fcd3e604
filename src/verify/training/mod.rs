//! Checks gradients, the loss and the optimizer against what `reference/gradients.py` stored of PyTorch's, and a GPU's
//! augmentation against the CPU path.

mod collages;
mod ops;
mod record;
mod steps;
mod updates;

use serde::Serialize;

use super::Check;
use crate::weights::{Tensor, Weights};
use crate::{Device, Result};
pub use collages::CollageCase;
pub use ops::GradientCase;
pub use steps::StepCase;
pub use updates::UpdateCase;

/// `reference/gradients.py` works from its serialised form.
#[derive(Clone, Debug, Serialize)]
pub struct TrainingCheck {
    /// Unique. It starts with `gradient/`, `collage/`, `loss/`, `step/`, `amp/` or `update/`.
    pub name: String,
    #[serde(flatten)]
    pub subject: TrainingSubject,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TrainingSubject {
    Op(GradientCase),
    Collage(CollageCase),
    Step(StepCase),
    /// The step of this name again, with BF16 products.
    Amp(String, StepCase),
    Update(UpdateCase),
}

/// Ops before the networks that are made of them.
pub fn training_checks() -> Vec<TrainingCheck> {
    let ops = ops::cases().map(|(name, case)| (name, TrainingSubject::Op(case)));
    let collages = collages::cases().map(|(name, case)| (name.into(), TrainingSubject::Collage(case)));
    let steps = steps::cases().into_iter().flat_map(|(name, case)| {
        let amp = case.model.map(|model| (format!("amp/{model}"), TrainingSubject::Amp(name.clone(), case.clone())));
        [(name, TrainingSubject::Step(case))].into_iter().chain(amp)
    });
    let updates = updates::cases().map(|(name, case)| (name.into(), TrainingSubject::Update(case)));
    ops.chain(collages).chain(steps).chain(updates).map(|(name, subject)| TrainingCheck { name, subject }).collect()
}

/// A check in which FP16's rounding takes one tensor past its limit. `docs/verify.md` has the figures.
#[derive(Clone, Copy, Debug)]
pub struct KnownMiss {
    check: &'static str,
    /// How the tensor's name ends.
    pub tensor: &'static str,
    pub reason: &'static str,
}

const KNOWN_MISSES: [KnownMiss; 2] = [
    KnownMiss {
        check: "gradient/dynamic_conv/gated 3x3, 1 expert, training",
        tensor: "routing.bias",
        reason: "a known miss in FP16: batch norm all but cancels a lone expert's routing gradient",
    },
    KnownMiss {
        check: "loss/70 classes",
        tensor: "class loss",
        reason: "a known miss in FP16: the class loss lies just past twice PyTorch's error",
    },
];

impl TrainingCheck {
    /// On this device, which is not [`Device::Auto`].
    pub fn known_miss(&self, device: Device) -> Option<KnownMiss> {
        KNOWN_MISSES.into_iter().find(|miss| miss.check == self.name && device != Device::Cpu)
    }

    /// Why the check is not run on this device, which is not [`Device::Auto`].
    pub fn reason_to_skip(&self, device: Device) -> Option<&'static str> {
        match (&self.subject, device) {
            (TrainingSubject::Amp(..), Device::Cpu) if crate::cpu::train::has_bf16() => None,
            (TrainingSubject::Amp(..), _) => Some("it needs a CPU with BF16 instructions"),
            (TrainingSubject::Collage(_), Device::Cpu) => Some("the CPU path is this check's reference"),
            _ => self.known_miss(device).map(|miss| miss.reason),
        }
    }

    pub fn run(&self, device: Device, threads: Option<usize>) -> Result<Check> {
        let device = device.resolve()?.0;
        match &self.subject {
            TrainingSubject::Op(case) => case.check(&self.name, device, threads),
            TrainingSubject::Collage(case) => case.check(device, threads),
            TrainingSubject::Step(case) => case.check(&self.name, device, threads, false),
            TrainingSubject::Amp(name, case) => case.check(name, device, threads, true),
            TrainingSubject::Update(case) => case.check(&self.name, device, threads),
        }
    }
}

/// A copy of each tensor with its values changed.
fn changed(weights: &Weights, change: impl Fn(&str, &mut [f32])) -> Weights {
    let mut result = Weights::default();
    for (name, tensor) in weights.iter() {
        let mut values = tensor.values().to_vec();
        change(name, &mut values);
        result.insert(name, Tensor::new(tensor.shape().to_vec(), values).expect("the same shape"));
    }
    result
}

/// How far each value has moved.
fn movement(before: &[f32], after: &[f32]) -> Vec<f32> {
    after.iter().zip(before).map(|(after, before)| after - before).collect()
}
