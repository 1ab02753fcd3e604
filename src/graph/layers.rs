//! One method an op: it declares the op's parameters under `layer`, with PyTorch's names, and adds the node.

use super::{Affine, BatchNorm, Conv, DySample, DynamicConv, Graph, Heads, Op, Sampling, Scsa, Value, Wavelet};
use super::{SAMPLE_GROUPS, SCSA_STRIPS};

const WAVELET_SIZE: usize = 5;

impl Graph {
    /// A convolution without bias, as batch norm brings one.
    pub fn conv(&mut self, layer: &str, x: Value, filters: usize, size: usize, stride: usize) -> Value {
        let weight = self.declare(layer, "weight", &[filters, self.channels(x), size, size]);
        self.push(layer, Op::Conv(Conv { weight, bias: None, filters, size, stride }), &[x])
    }

    /// A 1x1 convolution with a bias.
    pub fn linear(&mut self, layer: &str, x: Value, filters: usize) -> Value {
        let Affine { weight, bias } = self.affine(layer, &[filters, self.channels(x), 1, 1]);
        self.push(layer, Op::Conv(Conv { weight, bias: Some(bias), filters, size: 1, stride: 1 }), &[x])
    }

    pub fn depthwise(&mut self, layer: &str, x: Value, size: usize) -> Value {
        let filters = self.channels(x);
        let weight = self.declare(layer, "weight", &[filters, 1, size, size]);
        self.push(layer, Op::Depthwise(Conv { weight, bias: None, filters, size, stride: 1 }), &[x])
    }

    pub fn batch_norm(&mut self, layer: &str, x: Value) -> Value {
        let shape = [self.channels(x)];
        let affine = self.affine(layer, &shape);
        let [mean, variance] = ["running_mean", "running_var"].map(|name| self.declare(layer, name, &shape));
        self.push(layer, Op::BatchNorm(BatchNorm { affine, mean, variance }), &[x])
    }

    pub fn silu(&mut self, layer: &str, x: Value) -> Value {
        self.push(layer, Op::Silu, &[x])
    }

    pub fn add(&mut self, layer: &str, a: Value, b: Value) -> Value {
        self.push(layer, Op::Add, &[a, b])
    }

    pub fn concat(&mut self, layer: &str, maps: &[Value]) -> Value {
        self.push(layer, Op::Concat, maps)
    }

    pub fn slice(&mut self, layer: &str, x: Value, first: usize, channels: usize) -> Value {
        self.push(layer, Op::Slice { first, channels }, &[x])
    }

    pub fn max_pool(&mut self, layer: &str, x: Value) -> Value {
        self.push(layer, Op::MaxPool, &[x])
    }

    pub fn upsample(&mut self, layer: &str, x: Value) -> Value {
        self.push(layer, Op::Upsample, &[x])
    }

    pub fn attention(&mut self, layer: &str, qkv: Value, heads: Heads) -> Value {
        self.push(layer, Op::Attention(heads), &[qkv])
    }

    pub fn scsa(&mut self, layer: &str, x: Value) -> Value {
        let channels = self.channels(x);
        let strips = std::array::from_fn(|quarter| {
            self.affine(&format!("{layer}.strips.{quarter}"), &[channels / 4, 1, SCSA_STRIPS[quarter]])
        });
        let [row_norm, column_norm, window_norm] =
            ["norm_h", "norm_w", "norm"].map(|name| self.affine(&format!("{layer}.{name}"), &[channels]));
        let [query, key, value] =
            ["q.weight", "k.weight", "v.weight"].map(|name| self.declare(layer, name, &[channels, 1, 1, 1]));
        self.push(layer, Op::Scsa(Scsa { strips, row_norm, column_norm, window_norm, query, key, value }), &[x])
    }

    pub fn dynamic_conv(&mut self, layer: &str, x: Value, filters: usize, size: usize, expert_count: usize) -> Value {
        let channels = self.channels(x);
        let routing = self.affine(&format!("{layer}.routing"), &[expert_count, channels]);
        let experts = self.declare(layer, "experts", &[expert_count, filters, channels, size, size]);
        self.push(layer, Op::DynamicConv(DynamicConv { routing, experts, expert_count, filters, size }), &[x])
    }

    pub fn dysample(&mut self, layer: &str, x: Value, Sampling { shuffle_first, dynamic_range }: Sampling) -> Value {
        let fewer = if shuffle_first { 4 } else { 1 };
        let shape = [8 * SAMPLE_GROUPS / fewer, self.channels(x) / fewer, 1, 1];
        let offset = self.affine(&format!("{layer}.offset"), &shape);
        let scope = dynamic_range.then(|| self.declare(layer, "scope.weight", &shape));
        self.push(layer, Op::DySample(DySample { offset, scope, shuffle_first }), &[x])
    }

    pub fn eca(&mut self, layer: &str, x: Value) -> Value {
        let taps = self.channels(x).max(1).ilog2().div_ceil(2) as usize | 1;
        let weight = self.declare(layer, "conv.weight", &[1, 1, taps]);
        self.push(layer, Op::Eca(weight), &[x])
    }

    pub fn weighted_sum(&mut self, layer: &str, maps: &[Value]) -> Value {
        let weight = self.declare(layer, "weight", &[maps.len()]);
        self.push(layer, Op::WeightedSum(weight), maps)
    }

    pub fn wavelet_conv(&mut self, layer: &str, x: Value) -> Value {
        let (channels, size) = (self.channels(x), WAVELET_SIZE);
        let wavelet = Wavelet {
            base: self.affine(&format!("{layer}.base"), &[channels, 1, size, size]),
            bands: self.declare(layer, "bands.weight", &[4 * channels, 1, size, size]),
            base_scale: self.declare(layer, "base_scale", &[channels]),
            band_scale: self.declare(layer, "band_scale", &[4 * channels]),
            size,
        };
        self.push(layer, Op::Wavelet(wavelet), &[x])
    }

    pub fn haar(&mut self, layer: &str, x: Value) -> Value {
        self.push(layer, Op::Haar, &[x])
    }

    pub fn inverse_haar(&mut self, layer: &str, bands: Value) -> Value {
        self.push(layer, Op::InverseHaar, &[bands])
    }

    /// Each level is its box logits, its class logits and its stride in input pixels.
    pub fn decode(&mut self, layer: &str, levels: &[(Value, Value, usize)]) -> Value {
        let inputs: Vec<_> = levels.iter().flat_map(|&(boxes, classes, _)| [boxes, classes]).collect();
        self.push(layer, Op::Decode { strides: levels.iter().map(|level| level.2).collect() }, &inputs)
    }

    /// A weight of this shape, and a bias along its first dimension.
    fn affine(&mut self, layer: &str, shape: &[usize]) -> Affine {
        Affine { weight: self.declare(layer, "weight", shape), bias: self.declare(layer, "bias", &shape[..1]) }
    }
}
