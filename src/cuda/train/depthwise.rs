//! Launches `kernels/train/depthwise.cu`.

use bytemuck::Zeroable;

use super::launch::{Builder, config};
use super::params::{
    COLUMN_THREADS, Columns, DEPTHWISE_RESIDENT_BLOCKS, DEPTHWISE_SHAPES, DepthwiseParams, PATCH_ROWS,
};
use super::sums::add_parts;
use crate::autodiff::step::{Depthwise, DepthwiseFilterGradient};
use crate::cuda::program::Config;
use crate::plan::View;

/// The parameters have no addresses yet.
fn lay_out(builder: &mut Builder, name: &str, input: View, size: usize) -> (Config, DepthwiseParams) {
    let [_, thread_channels] = DEPTHWISE_SHAPES.iter().find(|[own, _]| *own == size).expect("a step's size is listed");
    let (shape, columns) = (builder.shape(input), Columns::covering(input.channels / thread_channels));
    let patches = builder.program.batch * shape.height.div_ceil(PATCH_ROWS) * shape.width;
    let grid = columns.grid(builder, patches, DEPTHWISE_RESIDENT_BLOCKS);
    let [height, width, patches] = [shape.height, shape.width, patches].map(|count| count as i32);
    builder.summary.shape = Some(shape);
    let params = DepthwiseParams { columns, height, width, patches, ..DepthwiseParams::zeroed() };
    (config("train/depthwise", format!("depthwise_{name}_{size}"), grid, COLUMN_THREADS), params)
}

pub fn forward(builder: &mut Builder, &Depthwise { input, taps, size, turned, bias, target }: &Depthwise) {
    let (config, params) = lay_out(builder, "filter", input, size);
    builder.launch(config, move |binder| DepthwiseParams {
        input: binder.read_map(input),
        taps: binder.read_array(taps),
        turned: turned.into(),
        bias: binder.read_array(bias),
        target: binder.target(target),
        ..params
    });
}

pub fn filter_gradient(builder: &mut Builder, step: &DepthwiseFilterGradient) {
    let &DepthwiseFilterGradient { input, output_gradient, size, taps_gradient } = step;
    let (config, params) = lay_out(builder, "filter_gradient", input, size);
    let parts = builder.scratch::<f32>(config.grid[1] * taps_gradient.length);
    builder.launch(config, move |binder| DepthwiseParams {
        input: binder.read_map(input),
        output_gradient: binder.read_map(output_gradient),
        parts: binder.write(parts),
        ..params
    });
    add_parts(builder, parts, taps_gradient);
}
