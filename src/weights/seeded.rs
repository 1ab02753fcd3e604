//! Weights from a formula, for timing and checking a model that nobody has trained.

use super::{Tensor, Weights};
use crate::graph::{Graph, Parameter};

pub(crate) fn fnv1a(bytes: impl Iterator<Item = u8>) -> u32 {
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// An endless run of numbers spread evenly over -1..1, fixed by `name`.
pub fn noise(name: &str) -> impl Iterator<Item = f32> + use<> {
    // FNV-1a of the name starts a Weyl sequence, which MurmurHash3's finaliser scrambles.
    let seed = fnv1a(name.bytes());
    (0u32..).map(move |index| {
        let x = seed.wrapping_add(index.wrapping_mul(0x9e37_79b9));
        let x = (x ^ (x >> 16)).wrapping_mul(0x85eb_ca6b);
        let x = (x ^ (x >> 13)).wrapping_mul(0xc2b2_ae35);
        ((x ^ (x >> 16)) >> 8) as f32 / (1 << 23) as f32 - 1.0
    })
}

impl Weights {
    /// Each tensor is [`noise`] of its name, scaled so that a model of any depth keeps maps near unit size that depend
    /// on its input. `reference/seeded.py` has the same formula.
    pub fn seeded(graph: &Graph) -> Self {
        let mut weights = Self::default();
        for Parameter { name, shape, .. } in graph.parameters() {
            let (centre, spread) = range(name, shape);
            let mut values: Vec<_> = noise(name).take(shape.iter().product()).map(|x| centre + spread * x).collect();
            if let [.., _, inputs @ (2..), rows @ (1..), columns @ (1..)] = shape[..] {
                values.chunks_mut(inputs * rows * columns).for_each(remove_mean);
            }
            weights.insert(name, Tensor { shape: shape.clone(), values });
        }
        weights
    }
}

/// A dense filter that sums to zero ignores its inputs' common level, which would otherwise drown the picture.
fn remove_mean(filter: &mut [f32]) {
    let mean = filter.iter().map(|&weight| f64::from(weight)).sum::<f64>() / filter.len() as f64;
    filter.iter_mut().for_each(|weight| *weight -= mean as f32);
}

/// The middle of a tensor's values, and how far they stray from it.
fn range(name: &str, shape: &[usize]) -> (f32, f32) {
    let filter = |gain: f32, inputs: &[usize]| (0.0, gain * (3.0 / inputs.iter().product::<usize>() as f32).sqrt());
    let inputs = &shape[1..];
    match name.split('.').collect::<Vec<_>>()[..] {
        // Here SiLU passes a small signal whole and damps a large one, so a map's size settles.
        [.., "bn", "bias"] => (1.5, 0.25),
        [.., "bn", "weight"] => (1.05, 0.25),
        // Pixels vary little.
        ["model", "0", "conv", "weight"] => filter(6.0, inputs),
        // YOLOv8's neck, whose layers have two digits, is the one place where a bottleneck is not added to its input.
        ["model", layer, "m", _, "cv2", "conv", "weight"] if layer.len() > 1 && shape.first() == shape.get(1) => {
            filter(1.25, inputs)
        }
        // ECA's gates stay mostly open, as many follow one another.
        [.., "attn", "conv", "weight"] if let Some(&taps) = shape.get(2) => (1.5 / taps as f32, 1.5 / taps as f32),
        // These end a branch that is added to its input.
        [.., "m", _, "cv2", "conv", "weight"] if shape.get(3) == Some(&3) => filter(0.5, inputs),
        [.., "proj", "conv", "weight"] | [.., "ffn", "1", "conv", "weight"] => filter(0.5, inputs),
        // SCSA's three gates leave about an eighth.
        [.., "routing", "weight"] => filter(4.0, inputs),
        [.., "experts"] => filter(4.0, &inputs[1..]),
        // Up to 2.5 pixels, and more that depends on the input.
        [.., "offset", "bias"] => (0.0, 10.0),
        [.., "offset", "weight"] | [.., "qkv", "conv", "weight"] => filter(1.5, inputs),
        [.., "band_scale"] => (0.5, 0.25),
        // Few scores pass a threshold, as with trained weights.
        [.., "cv3", _, "2", "bias"] => (-6.0, 0.5),
        [.., "bias" | "running_mean"] => (0.0, 0.25),
        _ if inputs.is_empty() => (1.0, 0.25),
        _ => filter(1.0, inputs),
    }
}
