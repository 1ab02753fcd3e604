//! Launches `kernels/attention.cu` for the forward pass, and `kernels/train/attention.cu` for the gradient.

use super::launch::Builder;
use super::params::AttentionGradientParams;
use crate::Result;
use crate::cuda::abi::{ATTENTION_KEY_TILE, ATTENTION_SHAPES, AttentionParams};
use crate::cuda::launchers::attention::{config, unbound_params};
use crate::cuda::program::Config;
use crate::gradient::step::{Attention, AttentionGradient};

/// The smallest kernel that holds a head. A batch has blocks enough without splitting the keys.
fn variant(builder: &Builder, &Attention { heads, .. }: &Attention) -> Result<[usize; 3]> {
    let fits =
        |&[key, value, split]: &[usize; 3]| heads.key_channels <= key && heads.value_channels <= value && split == 1;
    ATTENTION_SHAPES.iter().copied().find(fits).ok_or_else(|| builder.unsupported("no kernel holds so wide a head"))
}

pub fn forward(builder: &mut Builder, step: &Attention) -> Result<()> {
    let (&Attention { input, heads, output, notes }, shape) = (step, builder.shape(step.input));
    builder.summary.shape = Some(builder.shape(output));
    builder.launch(config(variant(builder, step)?, shape, heads, builder.program.batch), move |binder| {
        AttentionParams {
            input: binder.read_map(input),
            output: binder.write_map(output),
            log_totals: binder.write_array(notes),
            ..unbound_params(shape, heads)
        }
    });
    Ok(())
}

pub fn gradient(
    builder: &mut Builder,
    &AttentionGradient { forward, output_gradient, target }: &AttentionGradient,
) -> Result<()> {
    let (shape, variant @ [key, value, _]) = (builder.shape(forward.input), variant(builder, &forward)?);
    let config = config(variant, shape, forward.heads, builder.program.batch);
    let notes = builder.scratch::<f32>(2 * config.blocks() * ATTENTION_KEY_TILE);
    // The keys' launch also gives the values' gradient.
    let flops = builder.summary.flops / 2;
    for owner in ["queries", "keys"] {
        (builder.summary.flops, builder.summary.shape) = (flops, Some(shape));
        let kernel = format!("attention_{owner}_gradient_{key}x{value}");
        builder.launch(Config { file: "train/attention", kernel, ..config }, move |binder| AttentionGradientParams {
            forward: AttentionParams {
                input: binder.read_map(forward.input),
                output: binder.read_map(forward.output),
                log_totals: binder.read_array(forward.notes),
                ..unbound_params(shape, forward.heads)
            },
            output_gradient: binder.read_map(output_gradient),
            target: binder.target(target),
            notes: binder.write(notes),
        });
    }
    Ok(())
}
