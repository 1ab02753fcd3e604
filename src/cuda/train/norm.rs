//! Launches `kernels/train/norm.cu`.

use bytemuck::Zeroable;

use super::launch::{Binder, Builder, config};
use super::params::{
    COLUMN_THREADS, Columns, MomentsParams, NORM_PIXELS, NORM_RESIDENT_BLOCKS, NormArrays, NormParams,
    NormTotalsParams, SHARE_CHANNELS,
};
use super::sums::ShareBuffer;
use crate::autodiff::step::{Moments, Norm, Normalise, NormaliseGradient, Target};
use crate::cuda::abi::CHUNK;
use crate::cuda::program::Config;
use crate::graph::BATCH_NORM_EPSILON;
use crate::plan::View;

const FILE: &str = "train/norm";

/// One pass over a map. `NormParams` explains the names.
#[derive(Clone, Copy)]
struct Pass {
    input: View,
    other: Option<View>,
    norm: Option<Norm>,
    silu: bool,
    corrections: Option<View>,
    target: Option<Target>,
}

impl Pass {
    fn over(input: View) -> Self {
        Self { input, other: None, norm: None, silu: false, corrections: None, target: None }
    }

    fn columns(self) -> Columns {
        Columns::covering(self.input.channels / CHUNK)
    }

    fn grid(self, builder: &Builder) -> [usize; 3] {
        self.columns().grid(builder, pixels(builder, self.input).div_ceil(NORM_PIXELS), NORM_RESIDENT_BLOCKS)
    }

    fn launch(self, builder: &mut Builder, kernel: &str, shares: Option<ShareBuffer>) {
        let pixels = pixels(builder, self.input) as i32;
        builder.summary.shape = Some(builder.shape(self.input));
        builder.launch(config(FILE, kernel, self.grid(builder), COLUMN_THREADS), move |binder| NormParams {
            columns: self.columns(),
            pixels,
            input: binder.read_map(self.input),
            other: binder.read_map(self.other),
            norm: self.norm.map_or(NormArrays::zeroed(), |norm| arrays(binder, norm)),
            silu: self.silu.into(),
            corrections: binder.read(self.corrections),
            target: binder.target(self.target),
            shares: binder.write_shares(shares),
        });
    }

    fn sum(self, builder: &mut Builder, kernel: &str) -> ShareBuffer {
        let shares = ShareBuffer::new(builder, self.grid(builder)[1], self.input.channels);
        self.launch(builder, kernel, Some(shares));
        shares
    }
}

fn pixels(builder: &Builder, map: View) -> usize {
    builder.program.batch * builder.shape(map).pixels()
}

fn arrays(binder: &mut Binder, norm: Norm) -> NormArrays {
    let [mean, variance, weight, bias] =
        [norm.mean, norm.variance, norm.weight, norm.bias].map(|array| binder.read_array(array));
    NormArrays { mean, variance, weight, bias, epsilon: BATCH_NORM_EPSILON }
}

fn totalling(kernel: &str, map: View) -> Config {
    config(FILE, kernel, [map.channels / SHARE_CHANNELS, 1, 1], COLUMN_THREADS)
}

/// `measured` are the sums that the convolution before has taken, if there was one.
pub fn moments(builder: &mut Builder, &step: &Moments, measured: Option<ShareBuffer>) {
    let shares = measured.unwrap_or_else(|| Pass::over(step.input).sum(builder, "moments_shares"));
    let pixels = pixels(builder, step.input) as f32;
    builder.launch(totalling("moments", step.input), move |binder| MomentsParams {
        shares: binder.read_shares(shares),
        pixels,
        momentum: Moments::MOMENTUM,
        mean: binder.write_array(step.mean),
        variance: binder.write_array(step.variance),
        running_mean: binder.write_array(step.running_mean),
        running_variance: binder.write_array(step.running_variance),
    });
}

pub fn forward(builder: &mut Builder, &Normalise { input, norm, silu, residual, output }: &Normalise) {
    let target = Some(Target { view: output, add: false });
    Pass { other: residual, norm, silu, target, ..Pass::over(input) }.launch(builder, "normalise", None);
}

pub fn gradient(builder: &mut Builder, step: &NormaliseGradient) {
    let &NormaliseGradient { input, norm, silu, output_gradient, target, affine_gradients } = step;
    let pass = Pass { other: Some(output_gradient), norm, silu, ..Pass::over(input) };
    let is_corrected = target.is_some() && norm.is_some_and(|norm| norm.of_batch);
    let corrections = is_corrected.then(|| builder.scratch::<f32>(2 * input.channels));
    if let Some(norm) = norm.filter(|_| is_corrected || affine_gradients.is_some()) {
        let (shares, pixels) = (pass.sum(builder, "norm_gradient_shares"), pixels(builder, input) as f32);
        builder.launch(totalling("norm_gradient_totals", input), move |binder| NormTotalsParams {
            shares: binder.read_shares(shares),
            pixels,
            norm: arrays(binder, norm),
            weight_gradient: binder.write_array(affine_gradients.map(|[weight, _]| weight)),
            bias_gradient: binder.write_array(affine_gradients.map(|[_, bias]| bias)),
            corrections: binder.write(corrections),
        });
    }
    if target.is_some() {
        Pass { corrections, target, ..pass }.launch(builder, "norm_gradient", None);
    }
}
