//! Launches `kernels/train/max_pool.cu`.

use bytemuck::Zeroable;

use super::elementwise::over_spots;
use super::launch::Builder;
use super::params::LinePoolParams;
use crate::autodiff::step::{MaxPool, MaxPoolGradient};

const FILE: &str = "train/max_pool";

pub fn forward(builder: &mut Builder, step: &MaxPool) {
    let (&MaxPool { input, down, output }, shape) = (step, builder.shape(step.input));
    let config = over_spots(builder, FILE, "line_max", shape);
    builder.launch(config, move |binder| LinePoolParams {
        input: binder.read_map(input),
        output: binder.write_map(output),
        sides: shape.into(),
        down: down.into(),
        ..Zeroable::zeroed()
    });
}

pub fn gradient(builder: &mut Builder, step: &MaxPoolGradient) {
    let &MaxPoolGradient { forward: MaxPool { input, down, output }, output_gradient, target } = step;
    let shape = builder.shape(input);
    let config = over_spots(builder, FILE, "line_max_gradient", shape);
    builder.launch(config, move |binder| LinePoolParams {
        input: binder.read_map(input),
        output: binder.read_map(output),
        output_gradient: binder.read_map(output_gradient),
        target: binder.target(target),
        sides: shape.into(),
        down: down.into(),
    });
}
