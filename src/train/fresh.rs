//! Weights to train from scratch, drawn as PyTorch draws those of `reference/models.py`.

use std::collections::HashMap;
use std::f64::consts::TAU;

use super::{random, within};
use crate::Result;
use crate::graph::{Graph, Parameter};
use crate::weights::{Tensor, Weights};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Draw {
    Constant(f64),
    /// Up to this far from zero.
    Uniform(f64),
    /// With this deviation.
    Normal(f64),
}

/// A tensor depends on the seed, its name and its shape alone, so two models start alike where they are built alike.
pub fn weights(graph: &Graph, seed: u64) -> Result<Weights> {
    let shapes: HashMap<_, _> = graph.parameters().iter().map(|own| (own.name.as_str(), &own.shape[..])).collect();
    let mut weights = Weights::default();
    for Parameter { name, shape, .. } in graph.parameters() {
        // A bias is drawn as its weight is.
        let weight = name.strip_suffix("bias").map_or(&shape[..], |layer| shapes[format!("{layer}weight").as_str()]);
        let (draw, mut random) = (Draw::of(name, weight), random(seed, name, &[]));
        let values = (0..shape.iter().product()).map(|_: usize| match draw {
            Draw::Constant(value) => value,
            Draw::Uniform(reach) => within(&mut random, reach),
            Draw::Normal(deviation) => {
                deviation * (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (TAU * random.f64()).cos()
            }
        });
        weights.insert(name, Tensor::new(shape.clone(), values.map(|value| value as f32).collect())?);
    }
    Ok(weights)
}

impl Draw {
    fn of(name: &str, weight: &[usize]) -> Self {
        // Kaiming's uniform draw, with the slope of the square root of 5 that PyTorch gives it.
        let kaiming = |inputs: &[usize]| Self::Uniform((inputs.iter().product::<usize>() as f64).sqrt().recip());
        match name.split('.').collect::<Vec<_>>()[..] {
            ["model", _, "cv2", _, "2", "bias"] => Self::Constant(2.0),
            // Five objects in a photo of 640 x 640.
            ["model", _, "cv3", level, "2", "bias"] if let Ok(level) = level.parse::<u32>() => {
                Self::Constant((5.0 / weight[0] as f64 / f64::from(80 >> level).powi(2)).ln())
            }
            [.., "offset", "weight"] => Self::Normal(1e-3),
            [.., "offset", "bias"] | [.., "scope", "weight"] | [.., "running_mean"] => Self::Constant(0.0),
            [.., "band_scale"] => Self::Constant(0.1),
            [.., "experts"] => kaiming(&weight[2..]),
            _ if weight.len() > 1 => kaiming(&weight[1..]),
            // Norms, the wavelet's base scale and the weighted sum.
            [.., "bias"] => Self::Constant(0.0),
            _ => Self::Constant(1.0),
        }
    }
}
