//! The ops: their attributes, shape rules and cost.

use super::{ParameterId, Shape};

/// Not stored with the weights, so it is part of the architecture.
pub const BATCH_NORM_EPSILON: f32 = 1e-3;
/// Each side of a box is a distribution over this many whole strides.
pub const BOX_BINS: usize = 16;
/// DySample moves each of this many channel groups on its own.
pub const SAMPLE_GROUPS: usize = 4;
/// Lengths of SCSA's 1-D filters, one for each quarter of the channels.
pub const SCSA_STRIPS: [usize; 4] = [3, 5, 7, 9];
/// Side of SCSA's pooling windows. The remainder is dropped, and a shorter map is one window.
pub const SCSA_WINDOW: usize = 7;
pub const SCSA_HEADS: usize = 4;
/// In one image's map, so that sizes worked out from it do not wrap around. Every model at every size has fewer.
const MAX_MAP_VALUES: usize = i32::MAX as usize;

/// A square convolution, zero-padded by half its size.
#[derive(Clone, Copy, Debug)]
pub struct Conv {
    pub weight: ParameterId,
    pub bias: Option<ParameterId>,
    pub filters: usize,
    pub size: usize,
    pub stride: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Affine {
    pub weight: ParameterId,
    pub bias: ParameterId,
}

#[derive(Clone, Copy, Debug)]
pub struct BatchNorm {
    pub affine: Affine,
    pub mean: ParameterId,
    pub variance: ParameterId,
}

/// How attention's input is laid out: head after head, each with its queries, keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    pub count: usize,
    pub key_channels: usize,
    pub value_channels: usize,
}

impl Heads {
    /// Input channels of one head.
    pub fn span(self) -> usize {
        2 * self.key_channels + self.value_channels
    }

    pub fn first_value_channel(self, head: usize) -> usize {
        head * self.span() + 2 * self.key_channels
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Scsa {
    pub strips: [Affine; 4],
    pub row_norm: Affine,
    pub column_norm: Affine,
    pub window_norm: Affine,
    pub query: ParameterId,
    pub key: ParameterId,
    pub value: ParameterId,
}

#[derive(Clone, Copy, Debug)]
pub struct DynamicConv {
    pub routing: Affine,
    pub experts: ParameterId,
    pub expert_count: usize,
    pub filters: usize,
    pub size: usize,
}

/// One of DySample's four variants. The default is its authors' and GDFC-YOLO's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sampling {
    /// The PL style: pixel shuffle, then the offsets' convolution. LP has them the other way round.
    pub shuffle_first: bool,
    /// A second convolution sets each offset's range, which is otherwise fixed.
    pub dynamic_range: bool,
}

impl Sampling {
    pub const ALL: [Self; 4] = [
        Self { shuffle_first: false, dynamic_range: false },
        Self { shuffle_first: true, dynamic_range: false },
        Self { shuffle_first: false, dynamic_range: true },
        Self { shuffle_first: true, dynamic_range: true },
    ];
}

#[derive(Clone, Copy, Debug)]
pub struct DySample {
    pub offset: Affine,
    pub scope: Option<ParameterId>,
    pub shuffle_first: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Wavelet {
    pub base: Affine,
    pub bands: ParameterId,
    pub base_scale: ParameterId,
    pub band_scale: ParameterId,
    pub size: usize,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Op {
    Input,
    Conv(Conv),
    /// One filter a channel, at stride 1.
    Depthwise(Conv),
    BatchNorm(BatchNorm),
    Silu,
    Add,
    /// Joins maps by channel.
    Concat,
    Slice {
        first: usize,
        channels: usize,
    },
    /// The largest value in each 5x5 window, at stride 1.
    MaxPool,
    /// Doubles the size by repeating pixels.
    Upsample,
    /// Scaled dot-product attention among pixels.
    Attention(Heads),
    /// Row and column gates, then a channel gate from attention among channels.
    Scsa(Scsa),
    /// Each image mixes the experts into a filter of its own.
    DynamicConv(DynamicConv),
    /// Doubles the size by sampling at learned positions.
    DySample(DySample),
    /// A channel gate from a 1-D filter along the channel means.
    Eca(ParameterId),
    /// BiFPN's fusion: a sum whose weights are clipped at zero and normalised.
    WeightedSum(ParameterId),
    /// A depthwise convolution, plus one on each Haar band brought back by the inverse transform.
    Wavelet(Wavelet),
    /// The orthonormal Haar transform: half the size, with the bands LL, LH, HL and HH one after another, each with all
    /// channels. An odd side is padded with zeros.
    Haar,
    InverseHaar,
    /// Takes box logits and class logits for each level, and gives a row of anchors: a box, then class scores.
    Decode {
        strides: Vec<usize>,
    },
}

impl Op {
    pub(super) fn output_shape(&self, inputs: &[Shape]) -> Shape {
        let x = inputs.first().copied().unwrap_or(Shape { height: 0, width: 0, channels: 0 });
        match self {
            Op::Conv(conv) => {
                let shrink = |side: usize| side.div_ceil(conv.stride.max(1));
                Shape { height: shrink(x.height), width: shrink(x.width), channels: conv.filters }
            }
            Op::Concat => Shape { channels: inputs.iter().map(|shape| shape.channels).sum(), ..x },
            Op::Slice { channels, .. } => Shape { channels: *channels, ..x },
            Op::Upsample | Op::DySample(_) => Shape { height: 2 * x.height, width: 2 * x.width, ..x },
            Op::Haar => Shape { height: x.height.div_ceil(2), width: x.width.div_ceil(2), channels: 4 * x.channels },
            Op::InverseHaar => Shape { height: 2 * x.height, width: 2 * x.width, channels: x.channels / 4 },
            Op::Attention(heads) => Shape { channels: heads.count.saturating_mul(heads.value_channels), ..x },
            Op::DynamicConv(conv) => Shape { channels: conv.filters, ..x },
            Op::Decode { .. } => {
                let anchors = inputs.iter().step_by(2).map(|level| level.pixels()).sum();
                Shape { height: 1, width: anchors, channels: 4 + inputs.last().map_or(0, |scores| scores.channels) }
            }
            _ => x,
        }
    }

    /// What is wrong with these inputs, if anything. Their own nodes have no fault, but an attribute can be any number.
    pub(super) fn fault(&self, inputs: &[Shape], output: Shape) -> Option<&'static str> {
        match output.height.saturating_mul(output.width).saturating_mul(output.channels) {
            0 => return Some("its map is empty"),
            1..=MAX_MAP_VALUES => {}
            _ => return Some("a map must have fewer than 2^31 values an image"),
        }
        let same_sides = |a: &Shape, b: &Shape| (a.height, a.width) == (b.height, b.width);
        let (holds, rule) = match self {
            Op::Conv(conv) => (
                matches!((conv.size, conv.stride), (1, 1) | (3, 1 | 2)),
                "a convolution is 1x1, or 3x3 at stride 1 or 2",
            ),
            Op::Depthwise(conv) => (matches!(conv.size, 1 | 3), "a depthwise convolution is 1x1 or 3x3"),
            Op::DynamicConv(conv) => (
                matches!(conv.size, 1 | 3) && conv.expert_count > 0,
                "a dynamic convolution is 1x1 or 3x3, with at least one expert",
            ),
            Op::InverseHaar => (inputs[0].channels.is_multiple_of(4), "the inverse Haar transform needs four bands"),
            Op::Add => (inputs[0] == inputs[1], "a sum needs maps of one shape"),
            Op::WeightedSum(_) => (
                matches!(inputs.len(), 2 | 3) && inputs.iter().all(|&x| x == output),
                "a weighted sum needs two or three maps of one shape",
            ),
            Op::Concat => (inputs.iter().all(|x| same_sides(x, &output)), "a concat needs maps of one size"),
            Op::Slice { first, channels } => {
                (first.saturating_add(*channels) <= inputs[0].channels, "the slice is out of range")
            }
            Op::Attention(heads) => (
                (1..inputs[0].channels).contains(&heads.key_channels)
                    && heads.count.saturating_mul(heads.span()) == inputs[0].channels,
                "the heads do not add up to the input's channels",
            ),
            Op::Decode { .. } => (
                inputs.chunks(2).all(|level| {
                    same_sides(&level[0], &level[1])
                        && (level[0].channels, level[1].channels) == (4 * BOX_BINS, output.channels - 4)
                }),
                "each level needs 64 box logits and the same classes, on maps of one size",
            ),
            _ => (true, ""),
        };
        (!holds).then_some(rule)
    }

    /// Those of convolutions and matrix products, which is how papers count.
    pub(super) fn multiply_adds(&self, inputs: &[Shape], output: Shape) -> usize {
        match self {
            Op::Conv(Conv { size, .. }) => output.elements() * size * size * inputs[0].channels,
            Op::Depthwise(Conv { size, .. }) => output.elements() * size * size,
            Op::DynamicConv(DynamicConv { size, expert_count, .. }) => {
                (output.pixels() + expert_count) * output.channels * size * size * inputs[0].channels
            }
            Op::Attention(heads) => output.pixels().pow(2) * heads.count * (heads.key_channels + heads.value_channels),
            Op::DySample(DySample { scope, shuffle_first, .. }) => {
                inputs[0].elements() * if *shuffle_first { 2 } else { 8 } * SAMPLE_GROUPS * (1 + scope.iter().len())
            }
            // The base and band filters, then four taps for each of the two transforms.
            Op::Wavelet(Wavelet { size, .. }) => output.elements() * 2 * (size * size + 4),
            Op::Haar | Op::InverseHaar => 4 * output.elements(),
            _ => 0,
        }
    }
}
