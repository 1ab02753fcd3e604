//! What an engine is asked to run: the few kinds of step that all ops and their gradients are made of.
//!
//! There are two kinds of data. *Maps* are channel views of NHWC buffers, for the whole batch: FP32 on the CPU and FP16
//! on a GPU. Channel counts and offsets are multiples of 8, but for an RGB input of 4 that only a convolution and its
//! filter gradient read. *Arrays* are small, and FP32 everywhere. Padding holds zeros and keeps them by itself.
//!
//! A step that writes a gradient array always adds to it. Every sum must come out the same on every run.

use super::Loss;
use crate::graph::Heads;
use crate::plan::{Access, View};

/// A flat run of FP32 values that starts as zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// In the layouts that the steps read, running statistics included.
    Parameters,
    /// This and the next three are laid out as the parameters are. Only an update empties the gradients.
    Gradients,
    FirstMoments,
    SecondMoments,
    Average,
    /// What steps compute on the way. No part is reused, so what no step writes stays zero.
    Work,
    /// Laid out as the work is, and emptied before each backward pass.
    WorkGradients,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Array {
    pub space: Space,
    /// A multiple of [`Array::ALIGNMENT`].
    pub offset: usize,
    pub length: usize,
}

impl Array {
    pub const ALIGNMENT: usize = 16;

    pub fn range(self) -> std::ops::Range<usize> {
        self.offset..self.offset + self.length
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.space == other.space && self.offset < other.range().end && other.offset < self.range().end
    }

    pub(super) fn gradient(self) -> Self {
        Self { space: if self.space == Space::Work { Space::WorkGradients } else { Space::Gradients }, ..self }
    }
}

/// A map that a step overwrites, or adds to.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub view: View,
    pub add: bool,
}

/// A dense filter: 1x1, or 3x3 at stride 1 or 2, zero-padded by half its size.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    /// `[row][column][input][output]`, over the padded channels of both maps.
    pub weights: Array,
    pub size: usize,
    pub stride: usize,
    /// Each image has weights of its own, one set after another.
    pub per_image: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Conv {
    pub input: View,
    pub filter: Filter,
    pub bias: Option<Array>,
    pub output: View,
}

#[derive(Clone, Copy, Debug)]
pub struct ConvInputGradient {
    pub output_gradient: View,
    pub filter: Filter,
    pub target: Target,
}

#[derive(Clone, Copy, Debug)]
pub struct ConvFilterGradient {
    pub input: View,
    pub output_gradient: View,
    /// Its weights are the gradient.
    pub filter: Filter,
}

/// One 1x1, 3x3 or 5x5 filter a channel, at stride 1. Turned by half a circle, it gives its own input's gradient.
#[derive(Clone, Copy, Debug)]
pub struct Depthwise {
    pub input: View,
    /// `[row][column][channel]`.
    pub taps: Array,
    pub size: usize,
    pub turned: bool,
    pub bias: Option<Array>,
    pub target: Target,
}

#[derive(Clone, Copy, Debug)]
pub struct DepthwiseFilterGradient {
    pub input: View,
    pub output_gradient: View,
    pub size: usize,
    pub taps_gradient: Array,
}

/// Each channel's mean and biased variance over the batch. It directly follows the step that writes a convolution's
/// output, so an engine can fuse the two.
#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub input: View,
    pub mean: Array,
    pub variance: Array,
    /// These move by [`Moments::MOMENTUM`] towards the mean and the unbiased variance, where both are finite.
    pub running_mean: Array,
    pub running_variance: Array,
}

impl Moments {
    pub const MOMENTUM: f32 = 0.03;
}

/// `(x - mean) / sqrt(variance + BATCH_NORM_EPSILON) * weight + bias`, with one of each a channel.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    pub mean: Array,
    pub variance: Array,
    pub weight: Array,
    pub bias: Array,
    /// The mean and variance are the batch's own, so the gradient flows through them too.
    pub of_batch: bool,
}

/// Batch norm, then SiLU, then a sum.
#[derive(Clone, Copy, Debug)]
pub struct Normalise {
    pub input: View,
    pub norm: Option<Norm>,
    pub silu: bool,
    pub residual: Option<View>,
    pub output: View,
}

#[derive(Clone, Copy, Debug)]
pub struct NormaliseGradient {
    pub input: View,
    pub norm: Option<Norm>,
    pub silu: bool,
    pub output_gradient: View,
    pub target: Option<Target>,
    /// Of the norm's weight and bias.
    pub affine_gradients: Option<[Array; 2]>,
}

/// One value a channel for each window of a map: `[image][window down][window across][channel]`. Windows do not
/// overlap, and a remainder at the right or bottom is in none.
#[derive(Clone, Copy, Debug)]
pub struct Cells {
    pub array: Array,
    /// Height and width.
    pub window: [usize; 2],
}

/// `scale` times a map, if any, times each gate's cell at the pixel. It is zero where a gate has no cell.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    pub scale: f32,
    pub map: Option<View>,
    pub gates: [Option<Cells>; 2],
}

/// The sum of at most [`Combine::MAX_TERMS`] terms, which is zero for none: copying, adding, gating and spreading.
#[derive(Clone, Debug)]
pub struct Combine {
    pub terms: Vec<Term>,
    pub target: Target,
}

impl Combine {
    pub const MAX_TERMS: usize = 4;
}

/// For each cell, `scale` times the sum over its window of a map, times a second map and a gate if given.
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub input: View,
    pub factor: Option<View>,
    /// It has a cell for every pixel.
    pub gate: Option<Cells>,
    pub scale: f32,
    pub output: Cells,
    pub add: bool,
}

/// How the four pixels of a 2x2 block of a fine map, read row by row, relate to one pixel of a coarse map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocks {
    /// Shrinking adds the four, and growing repeats the one.
    Repeat,
    /// The coarse map has the bands LL, LH, HL and HH, each with all channels. Both ways multiply by half of
    /// `[1 1 1 1; 1 -1 1 -1; 1 1 -1 -1; 1 -1 -1 1]`.
    Haar,
}

/// Shrinking and growing are each other's gradient. Pixels past a fine map's odd side read as zero and are not written.
#[derive(Clone, Copy, Debug)]
pub struct Resize {
    pub input: View,
    pub blocks: Blocks,
    pub grows: bool,
    pub target: Target,
}

/// The largest of the five pixels around each, along its row or down its column.
#[derive(Clone, Copy, Debug)]
pub struct MaxPool {
    pub input: View,
    pub down: bool,
    pub output: View,
}

/// Each output's gradient goes to the first input that equals it. Along rows and then down, that is PyTorch's choice.
#[derive(Clone, Copy, Debug)]
pub struct MaxPoolGradient {
    pub forward: MaxPool,
    pub output_gradient: View,
    pub target: Target,
}

#[derive(Clone, Copy, Debug)]
pub struct Attention {
    pub input: View,
    pub heads: Heads,
    pub output: View,
    /// `[image][head][pixel]`: for the engine to keep what the gradient needs of each softmax.
    pub notes: Array,
}

#[derive(Clone, Copy, Debug)]
pub struct AttentionGradient {
    pub forward: Attention,
    pub output_gradient: View,
    pub target: Target,
}

/// DySample's sampling. Each group of channels has a multiple of 8.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub input: View,
    /// A precise map of the input's size, as `[x, y][group][output row 0..2][output column 0..2]`. A quarter of each
    /// is the shift in input pixels.
    pub offsets: View,
    /// The same for a dynamic range, half of whose sigmoid replaces that quarter.
    pub scope: Option<View>,
    pub output: View,
}

/// A position that was held to the border has no gradient.
#[derive(Clone, Copy, Debug)]
pub struct SampleGradient {
    pub forward: Sample,
    pub output_gradient: View,
    pub target: Option<Target>,
    /// Both are overwritten.
    pub offsets_gradient: View,
    pub scope_gradient: Option<View>,
}

pub const AXES: usize = 5;

/// An array's values at `first` plus each index times its stride.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    pub array: Array,
    pub first: usize,
    pub strides: [isize; AXES],
}

/// `output = scale * sum(left * right) + addend`, over a box of indices: products, sums, copies and transposes of
/// arrays. The axes along which the output has no stride are summed, and the addend has none there either.
#[derive(Clone, Copy, Debug)]
pub struct Contract {
    /// Unused axes come first, with a side of 1. The output's axes follow in its own order, then the summed ones.
    pub sides: [usize; AXES],
    pub left: Strided,
    pub right: Option<Strided>,
    pub addend: Option<Strided>,
    pub scale: f32,
    pub output: Strided,
    pub add: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Sigmoid,
    Softmax,
    /// Less the mean, over the root of the biased variance plus [`Gates::NORM_EPSILON`].
    ///
    /// [`Gates::NORM_EPSILON`]: crate::plan::step::Gates::NORM_EPSILON
    Standardise,
    /// Each value, clipped at zero, over the sum of those plus [`Function::SHARES_EPSILON`].
    Shares,
}

impl Function {
    pub const SHARES_EPSILON: f32 = 1e-4;
}

/// A function of each set of an array's values.
#[derive(Clone, Copy, Debug)]
pub struct Apply {
    pub function: Function,
    /// Both arrays are `[image][position][group][member]`. A set is one image's group, at all positions.
    pub sides: [usize; 4],
    pub input: Array,
    pub output: Array,
}

#[derive(Clone, Copy, Debug)]
pub struct ApplyGradient {
    pub forward: Apply,
    pub output_gradient: Array,
    pub input_gradient: Array,
}

/// One level of a detector's head.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    /// Box logits, then class logits.
    pub logits: [View; 2],
    /// Overwritten, padding included. `None` for all levels if nothing learns.
    pub gradients: Option<[View; 2]>,
    pub stride: usize,
}

/// Scores the head against the batch's truths. The gradients are those of the sum of [`Loss::terms`], times the batch
/// size and the loss scale.
#[derive(Clone, Debug)]
pub struct Score {
    pub levels: Vec<Level>,
    pub classes: usize,
    pub loss: Loss,
    /// `[image]`: the three terms and the weight of [`LossSums`](super::LossSums).
    pub sums: Array,
}

#[derive(Clone, Debug)]
pub enum Work {
    Conv(Conv),
    ConvInputGradient(ConvInputGradient),
    ConvFilterGradient(ConvFilterGradient),
    Depthwise(Depthwise),
    DepthwiseFilterGradient(DepthwiseFilterGradient),
    Moments(Moments),
    Normalise(Normalise),
    NormaliseGradient(NormaliseGradient),
    Combine(Combine),
    Pool(Pool),
    Resize(Resize),
    MaxPool(MaxPool),
    MaxPoolGradient(MaxPoolGradient),
    Attention(Attention),
    AttentionGradient(AttentionGradient),
    Sample(Sample),
    SampleGradient(SampleGradient),
    Contract(Contract),
    Apply(Apply),
    ApplyGradient(ApplyGradient),
    Score(Score),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub layer: String,
    /// For the whole batch, counted as [`Graph::flops`](crate::graph::Graph::flops) counts.
    pub flops: u64,
    pub work: Work,
}

/// All that a step touches. What it adds to is listed only as written.
#[derive(Clone, Debug, Default)]
pub struct Touched {
    pub maps: Access,
    pub array_reads: Vec<Array>,
    pub array_writes: Vec<Array>,
}
