//! What is stored of one run of PyTorch, and how far another run lies from it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use crate::error::require;
use crate::graph::Shape;
use crate::verify::compare::sketch;
use crate::verify::{Check, Difference, Expected, Outputs};
use crate::{Device, FeatureMap, Result};

/// For FP32 against PyTorch's FP64.
pub const FP32_TOLERANCE: f64 = 1e-3;
/// What FP32 alone costs, and so the least that counts as PyTorch's mixed-precision error.
const FP32_ERROR: f64 = 1e-5;
/// A smaller tensor is stored whole.
const SKETCH_LENGTH: usize = 16;

static STORED: LazyLock<Expected> = LazyLock::new(|| {
    Expected::from_bytes(include_bytes!("../../../tests/expected/gradients.safetensors")).expect("a sound file")
});

/// A run's tensors by name, which is the order that they are stored in.
pub type Tensors = BTreeMap<String, Vec<f32>>;

/// What PyTorch's autocast computed in.
#[derive(Clone, Copy)]
pub enum Precision {
    Fp16,
    Bf16,
}

pub fn distance(actual: &[f32], expected: &[f32]) -> f64 {
    actual.iter().zip(expected).map(|(&a, &e)| (f64::from(a) - f64::from(e)).powi(2)).sum::<f64>().sqrt()
}

/// One tensor of a run.
pub struct Entry<'a> {
    pub name: &'a str,
    pub values: &'a [f32],
    /// What errors are relative to: the norm of PyTorch's tensor or, if that is truly zero, of its median tensor.
    pub size: f64,
    /// Against PyTorch in FP64.
    error: f64,
    /// The largest of PyTorch's own in several runs, for each [`Precision`].
    mixed_errors: [f32; 2],
}

impl Entry<'_> {
    pub fn twice_pytorchs_error(&self, precision: Precision) -> f64 {
        2.0 * f64::from(self.mixed_errors[precision as usize]).max(FP32_ERROR)
    }

    pub fn against_pytorch(&self, tolerance: f64) -> Difference {
        Difference { tensor: self.name.into(), against: "PyTorch".into(), error: self.error, tolerance }
    }
}

/// Pairs each of `tensors` with its part of the record.
pub fn entries<'a>(record: &str, tensors: &'a Tensors) -> Result<Vec<Entry<'a>>> {
    let mut stored = STORED.values(record);
    let length = |values: &Vec<f32>| 3 + values.len().min(SKETCH_LENGTH);
    require!(stored.len() == tensors.values().map(length).sum::<usize>(), "what is stored for {record} does not fit");
    let entry = |(name, values): (&'a String, &'a Vec<f32>)| {
        let own = stored.split_off(..length(values)).and_then(<[f32]>::split_first_chunk);
        let (&[size, fp16, bf16], expected) = own.expect("the lengths add up");
        let gap = match values.len() > SKETCH_LENGTH {
            true => distance(&sketch::<SKETCH_LENGTH>(values), expected),
            false => distance(values, expected),
        };
        Entry { name, values, size: size.into(), error: gap / f64::from(size), mixed_errors: [fp16, bf16] }
    };
    Ok(tensors.iter().map(entry).collect())
}

/// Each of a run's tensors is one row.
pub fn check(differences: Vec<Difference>, runs: impl IntoIterator<Item = (Device, Tensors)>) -> Check {
    let row = |values: Vec<f32>| FeatureMap { shape: Shape { height: 1, width: 1, channels: values.len() }, values };
    let outputs = |(device, tensors): (Device, Tensors)| Outputs {
        device,
        maps: tensors.into_iter().map(|(name, values)| (name, row(values))).collect(),
    };
    Check { differences, runs: runs.into_iter().map(outputs).collect() }
}
