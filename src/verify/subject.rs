//! What an op case runs. Parameters are named as in the PyTorch twins of `reference/cases.py`.

use serde::Serialize;

use crate::graph::{BOX_BINS, Graph, Heads, Sampling, Value};
use crate::models::blocks::{self, add_position, norm_and_activate, pointwise};
use crate::models::gdfc::{gdc_block, wave_bottleneck};
use crate::models::pyolo::{attended_bottleneck, gated_bottleneck};

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "kind")]
#[non_exhaustive]
pub enum Subject {
    /// With batch norm.
    Conv {
        filters: usize,
        size: usize,
        stride: usize,
        silu: bool,
    },
    /// A 1x1 convolution with a bias.
    Linear {
        filters: usize,
    },
    /// Two convolutions of one input, which the planner merges, joined in the opposite order.
    Siblings {
        filters: [usize; 2],
        size: usize,
        stride: usize,
    },
    /// A 1x1 convolution whose output is cut before channel `cut` and joined in the opposite order.
    Split {
        filters: usize,
        cut: usize,
    },
    /// A 1x1 convolution of an upsampled map of `coarse` channels and the input.
    Upsampled {
        coarse: usize,
        filters: usize,
    },
    /// With batch norm and SiLU, or `bare`.
    Depthwise {
        size: usize,
        bare: bool,
    },
    /// The sum of the input's two halves.
    Add,
    Silu,
    BatchNorm,
    /// The input's two halves in the opposite order.
    Copy,
    Scsa,
    /// With batch norm and SiLU, after SCSA if `gated`.
    DynamicConv {
        filters: usize,
        size: usize,
        experts: usize,
        gated: bool,
    },
    DySample {
        shuffle_first: bool,
        dynamic_range: bool,
    },
    Eca,
    /// Of equal parts of the input, or if `lifted`, of a shrunk and upsampled map and the input. A 1x1 may follow.
    WeightedSum {
        maps: usize,
        lifted: bool,
        filters: Option<usize>,
    },
    Ec2f {
        filters: usize,
        depth: usize,
    },
    AttendedBottleneck,
    Wavelet,
    Haar,
    InverseHaar,
    /// Each pool of the one before, all joined.
    MaxPools {
        count: usize,
    },
    /// The input holds queries, keys and values. With `position`, their depthwise convolution is added.
    Attention {
        key: usize,
        value: usize,
        position: bool,
    },
    /// One level, whose box branch reads the first `box_inputs` channels and whose class branch reads the rest.
    Decode {
        box_inputs: usize,
        classes: usize,
    },
    Bottleneck,
    WaveBottleneck,
    Gdc,
    /// Around bottlenecks.
    C3k,
    /// Around GDC blocks, or else bottlenecks.
    Stage {
        filters: usize,
        depth: usize,
        gdc: bool,
    },
    Sppf,
    C2psa {
        depth: usize,
    },
    /// On the input and two maps that convolutions shrink from it.
    Head {
        classes: usize,
    },
}

impl Subject {
    pub(super) fn build(self, g: &mut Graph, layer: &str, x: Value) -> Value {
        let channels = g.channels(x);
        let part = |name: &str| format!("{layer}.{name}");
        let cut_in_two =
            |g: &mut Graph, y, cut| [g.slice(layer, y, 0, cut), g.slice(layer, y, cut, g.channels(y) - cut)];
        let swap = |g: &mut Graph, [first, second]: [Value; 2]| g.concat(layer, &[second, first]);
        match self {
            Self::Conv { filters, size, stride, silu: true } => blocks::conv(g, layer, x, filters, size, stride),
            Self::Conv { filters, size, stride, silu: false } => {
                let y = g.conv(&part("conv"), x, filters, size, stride);
                g.batch_norm(&part("bn"), y)
            }
            Self::Linear { filters } => g.linear(layer, x, filters),
            Self::Siblings { filters, size, stride } => {
                let both = [0, 1].map(|i| blocks::conv(g, &part(&i.to_string()), x, filters[i], size, stride));
                swap(g, both)
            }
            Self::Split { filters, cut } => {
                let y = pointwise(g, &part("0"), x, filters);
                let parts = cut_in_two(g, y, cut);
                swap(g, parts)
            }
            Self::Upsampled { coarse, filters } => {
                let coarse = blocks::conv(g, &part("0"), x, coarse, 3, 2);
                let upsampled = g.upsample(layer, coarse);
                let joined = g.concat(layer, &[upsampled, x]);
                pointwise(g, &part("1"), joined, filters)
            }
            Self::Depthwise { size, bare: true } => g.depthwise(layer, x, size),
            Self::Depthwise { size, bare: false } => {
                let y = g.depthwise(&part("conv"), x, size);
                norm_and_activate(g, layer, y)
            }
            Self::Add => {
                let [first, second] = cut_in_two(g, x, channels / 2);
                g.add(layer, first, second)
            }
            Self::Silu => g.silu(layer, x),
            Self::BatchNorm => g.batch_norm(layer, x),
            Self::Copy => {
                let halves = cut_in_two(g, x, channels / 2);
                swap(g, halves)
            }
            Self::Scsa => g.scsa(layer, x),
            Self::DynamicConv { filters, size, experts, gated } => {
                let x = if gated { g.scsa(&part("0"), x) } else { x };
                let y = g.dynamic_conv(&part("1"), x, filters, size, experts);
                norm_and_activate(g, &part("1"), y)
            }
            Self::DySample { shuffle_first, dynamic_range } => {
                g.dysample(layer, x, Sampling { shuffle_first, dynamic_range })
            }
            Self::Eca => g.eca(layer, x),
            Self::WeightedSum { maps, lifted, filters } => {
                let inputs = if lifted {
                    let coarse = blocks::conv(g, &part("0"), x, channels, 3, 2);
                    vec![g.upsample(layer, coarse), x]
                } else {
                    (0..maps).map(|index| g.slice(layer, x, index * channels / maps, channels / maps)).collect()
                };
                let sum = g.weighted_sum(&part("1"), &inputs);
                filters.map_or(sum, |filters| pointwise(g, &part("2"), sum, filters))
            }
            Self::Ec2f { filters, depth } => blocks::stage(g, layer, x, filters, filters / 2, depth, &gated_bottleneck),
            Self::AttendedBottleneck => attended_bottleneck(g, layer, x),
            Self::Wavelet => g.wavelet_conv(layer, x),
            Self::Haar => g.haar(layer, x),
            Self::InverseHaar => g.inverse_haar(layer, x),
            Self::MaxPools { count } => {
                let mut pools = vec![g.max_pool(layer, x)];
                (1..count).for_each(|index| pools.push(g.max_pool(layer, pools[index - 1])));
                g.concat(layer, &pools)
            }
            Self::Attention { key, value, position } => {
                let heads = Heads { count: channels / (2 * key + value), key_channels: key, value_channels: value };
                let attended = g.attention(layer, x, heads);
                if position { add_position(g, layer, x, heads, attended) } else { attended }
            }
            Self::Decode { box_inputs, classes } => {
                let [boxes, scores] = cut_in_two(g, x, box_inputs);
                let level = (g.linear(&part("0"), boxes, 4 * BOX_BINS), g.linear(&part("1"), scores, classes), 8);
                g.decode(layer, &[level])
            }
            Self::Bottleneck => bottleneck(g, layer, x),
            Self::WaveBottleneck => wave_bottleneck(g, layer, x),
            Self::Gdc => gdc_block(g, layer, x),
            Self::C3k => blocks::c3k(g, layer, x, &bottleneck),
            Self::Stage { filters, depth, gdc } => {
                blocks::stage(g, layer, x, filters, filters / 2, depth, if gdc { &gdc_block } else { &bottleneck })
            }
            Self::Sppf => blocks::sppf(g, layer, x, true),
            Self::C2psa { depth } => blocks::c2psa(g, layer, x, depth),
            Self::Head { classes } => {
                let medium = blocks::conv(g, &part("0"), x, channels, 3, 2);
                let large = blocks::conv(g, &part("1"), medium, 2 * channels, 3, 2);
                blocks::head(g, &part("2"), [x, medium, large], classes, blocks::ClassLayers::Separable, None)
            }
        }
    }
}

fn bottleneck(g: &mut Graph, layer: &str, x: Value) -> Value {
    blocks::bottleneck(g, layer, x, g.channels(x) / 2, None)
}
