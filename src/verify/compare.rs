//! How far one run's tensors lie from another's, or from PyTorch's stored ones.

use std::fmt;

use serde::Serialize;

use super::Outputs;
use crate::weights::{Weights, noise};
use crate::{Device, FeatureMap, Result};

/// Numbers in a sketch. With 64, a sketch misjudges an error by about an eighth.
const SKETCH_LENGTH: usize = 64;

/// The relative error that a device may show: FP32's summation order on the CPU, FP16's storage on a GPU.
pub fn tolerance(device: Device) -> f64 {
    if device == Device::Cpu { 1e-4 } else { 1e-2 }
}

/// The L2 norm of the difference over that of `expected`. NaN if either holds one, or if their lengths differ.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    if actual.len() != expected.len() {
        return f64::NAN;
    }
    let difference: f64 = actual.iter().zip(expected).map(|(&a, &e)| (f64::from(a) - f64::from(e)).powi(2)).sum();
    let size: f64 = expected.iter().map(|&e| f64::from(e).powi(2)).sum();
    (difference / (size + f64::MIN_POSITIVE)).sqrt()
}

/// Adds each value, with a seeded sign, to a seeded one of a few sums (a count sketch). That keeps L2 distances on
/// average, and a lone wrong element moves its sum by its whole error. Equal errors rarely cancel.
pub(super) fn sketch<const LENGTH: usize>(values: &[f32]) -> [f32; LENGTH] {
    let mut sums = [0.0; LENGTH];
    for (&value, draw) in values.iter().zip(noise("sketch")) {
        let slot = ((draw + 1.0) * LENGTH as f32) as usize;
        sums[slot / 2] += f64::from(if slot.is_multiple_of(2) { value } else { -value });
    }
    sums.map(|sum| sum as f32)
}

/// How far one tensor is from what it should be.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub tensor: String,
    /// What it was compared with, and how.
    pub against: String,
    pub error: f64,
    pub tolerance: f64,
}

impl Difference {
    /// NaN never passes.
    pub fn passes(&self) -> bool {
        self.error < self.tolerance
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { tensor, against, error, tolerance } = self;
        write!(f, "{tensor} is {error:.1e} from {against} (tolerance {tolerance:.0e})")
    }
}

/// The contents of a file that `reference/expected.py` wrote.
#[derive(Clone, Debug)]
pub struct Expected(Weights);

impl Expected {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(Self(Weights::from_safetensors(bytes)?))
    }

    /// Empty if there is no such tensor, which no comparison passes.
    pub fn values(&self, name: &str) -> &[f32] {
        self.0.get(name).map_or(&[], |tensor| tensor.values())
    }
}

impl Outputs {
    pub(super) fn against_sketches(&self, expected: &Expected, prefix: &str) -> Vec<Difference> {
        let tolerance = tolerance(self.device);
        let compare = |(name, map): &(String, FeatureMap)| {
            let error =
                relative_error(&sketch::<SKETCH_LENGTH>(&map.values), expected.values(&format!("{prefix}{name}")));
            Difference { tensor: name.clone(), against: "PyTorch".into(), error, tolerance }
        };
        self.maps.iter().map(compare).collect()
    }

    /// The relative error of each map that both runs stored.
    pub(super) fn relative_errors(&self, cpu: &Outputs) -> Vec<Difference> {
        let tolerance = tolerance(self.device);
        let compare = |(name, actual, expected): (&str, &FeatureMap, &FeatureMap)| {
            let error = relative_error(&actual.values, &expected.values);
            Difference { tensor: name.into(), against: "the CPU path".into(), error, tolerance }
        };
        self.paired_with(cpu).map(compare).collect()
    }

    /// Each shared map's worst element, relative to the largest expected one: a norm dilutes a few wrong elements.
    pub(super) fn worst_elements(&self, cpu: &Outputs) -> Vec<Difference> {
        let tolerance = tolerance(self.device);
        let compare = |(name, actual, expected): (&str, &FeatureMap, &FeatureMap)| {
            let gaps = actual.values.iter().zip(&expected.values).map(|(a, e)| (a - e).abs());
            let (index, gap) = gaps.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((0, f32::NAN));
            let largest = expected.values.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
            let (shape, pixel) = (actual.shape, index / actual.shape.channels);
            let against = format!(
                "the CPU path at image {}, row {}, column {}, channel {}",
                pixel / shape.pixels(),
                pixel / shape.width % shape.height,
                pixel % shape.width,
                index % shape.channels
            );
            Difference { tensor: name.into(), against, error: f64::from(gap / largest), tolerance }
        };
        self.paired_with(cpu).map(compare).collect()
    }

    fn paired_with<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = (&'a str, &'a FeatureMap, &'a FeatureMap)> {
        self.maps.iter().filter_map(|(name, map)| Some((name.as_str(), map, other.get(name)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_and_missing_values_never_pass() {
        for (actual, expected) in
            [(&[f32::NAN][..], &[1.0][..]), (&[1.0], &[f32::NAN]), (&[1.0], &[]), (&[1.0], &[0.0])]
        {
            let error = relative_error(actual, expected);
            assert!(!Difference { tensor: String::new(), against: String::new(), error, tolerance: 1.0 }.passes());
        }
    }

    #[test]
    fn sketches_keep_the_size_of_a_lone_or_a_widespread_error() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let expected: Vec<_> = (0..random.usize(100..5000)).map(|_| random.f32() - 0.2).collect();
            let mut actual = expected.clone();
            for _ in 0..[1, 16, 4096][random.usize(..3)] {
                actual[random.usize(..expected.len())] += 0.1;
            }
            let sketch = sketch::<SKETCH_LENGTH>;
            let ratio = relative_error(&sketch(&actual), &sketch(&expected)) / relative_error(&actual, &expected);
            assert!((0.5..2.0).contains(&ratio), "{ratio}");
        }
    }
}
