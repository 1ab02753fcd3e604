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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Architecture, ImageSize};

    /// A tensor of each kind, with its mean and deviation over ten networks of `reference/models.py` with two classes.
    const GDFC_YOLO: &[(&str, f64, f64)] = &[
        ("model.7.conv.weight", 0.0, 0.017),
        ("model.7.bn.weight", 1.0, 0.0),
        ("model.7.bn.bias", 0.0, 0.0),
        ("model.7.bn.running_mean", 0.0, 0.0),
        ("model.7.bn.running_var", 1.0, 0.0),
        ("model.8.m.0.m.0.scsa.strips.3.weight", 0.0, 0.194),
        ("model.8.m.0.m.0.scsa.norm_h.weight", 1.0, 0.0),
        ("model.8.m.0.m.0.scsa.norm.bias", 0.0, 0.0),
        ("model.8.m.0.m.0.scsa.q.weight", 0.0, 0.573),
        ("model.8.m.0.m.0.dynamic.experts", 0.0, 0.0721),
        ("model.8.m.0.m.0.dynamic.routing.weight", 0.0, 0.0709),
        ("model.11.offset.weight", 0.0, 0.000998),
        ("model.11.offset.bias", 0.0, 0.0),
        ("model.11.scope.weight", 0.0, 0.0),
        ("model.22.m.0.m.0.mid.base_scale", 1.0, 0.0),
        ("model.22.m.0.m.0.mid.band_scale", 0.1, 0.0),
        ("model.22.m.0.m.0.mid.base.bias", 0.0, 0.117),
        ("model.22.m.0.m.0.mid.bands.weight", 0.0, 0.116),
        ("model.23.cv2.0.2.weight", 0.0, 0.0721),
        ("model.23.cv2.0.2.bias", 2.0, 0.0),
        ("model.23.cv3.0.2.bias", -7.8478, 0.0),
        ("model.23.cv3.2.2.bias", -5.0752, 0.0),
    ];
    const PYOLO: &[(&str, f64, f64)] = &[
        ("model.8.m.0.attn.qkv.weight", 0.0, 0.051),
        ("model.8.m.0.attn.qkv.bias", 0.0, 0.0513),
        ("model.17.weight", 1.0, 0.0),
        ("model.34.cv3.1.2.bias", -6.4615, 0.0),
    ];

    #[test]
    fn fresh_weights_have_pytorchs_statistics() {
        for (model, expected) in [("gdfc-yolo-n:dysample-range=dynamic", GDFC_YOLO), ("pyolo-n", PYOLO)] {
            let drawn = weights(&model.parse::<Architecture>().unwrap().graph(2, ImageSize::default()), 0).unwrap();
            for &(name, mean, deviation) in expected {
                let offsets = || drawn[name].values().iter().map(|&value| f64::from(value) - mean);
                let count = offsets().count() as f64;
                let spread = (offsets().map(|offset| offset * offset).sum::<f64>() / count).sqrt();
                // Three standard errors of a mean, and the table's rounding.
                let tolerance = deviation * (3.0 / count.sqrt() + 0.005) + 1e-5 * mean.abs();
                assert!((offsets().sum::<f64>() / count).abs() <= tolerance, "the mean of {name}");
                assert!((spread - deviation).abs() <= tolerance, "{name} deviates by {spread}, not {deviation}");
            }
        }
    }
}
