//! Launches `kernels/attention.cu` for the forward pass, and `kernels/train/attention.cu` for the gradient.

use bytemuck::Zeroable;
use half::f16;

use super::launch::Builder;
use super::params::AttentionGradientParams;
use crate::Result;
use crate::autodiff::step::{Attention, AttentionGradient};
use crate::cuda::abi::{ATTENTION_KEY_TILE, ATTENTION_SHAPES, AttentionParams, Map};
use crate::cuda::fragments::STEP;
use crate::cuda::launchers::attention::{config, unbound_params};
use crate::cuda::program::Config;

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
    let (heads, batch) = (forward.heads, builder.program.batch);
    let named = |kernel, variant| Config { file: "train/attention", kernel, ..config(variant, shape, heads, batch) };
    let noting = Config { shared_bytes: 0, ..named("attention_notes".into(), variant) };
    let notes = builder.scratch::<f32>(2 * noting.blocks() * ATTENTION_KEY_TILE);
    let pitch = shape.pixels().next_multiple_of(STEP);
    let slopes = builder.scratch::<f16>(batch * heads.count * shape.pixels() * pitch);
    let (unbound, pitch) = (unbound_params(shape, heads), pitch as i32);
    builder.prepare(noting, move |binder| AttentionGradientParams {
        forward: AttentionParams {
            output: binder.read_map(forward.output),
            log_totals: binder.read_array(forward.notes),
            ..unbound
        },
        output_gradient: binder.read_map(output_gradient),
        notes: binder.write(notes),
        ..Zeroable::zeroed()
    });

    // Of the gradient's four products, two are as deep as a key and two as a value. The queries' is one of the former.
    let queries_flops =
        builder.summary.flops * heads.key_channels as u64 / (2 * (heads.key_channels + heads.value_channels)) as u64;
    (builder.summary.flops, builder.summary.shape) = (builder.summary.flops - queries_flops, Some(shape));
    builder.launch(named(format!("attention_keys_gradient_{key}x{value}"), variant), move |binder| {
        AttentionGradientParams {
            forward: AttentionParams { input: binder.read_map(forward.input), ..unbound },
            output_gradient: binder.read_map(output_gradient),
            target: binder.target(target),
            notes: binder.read(notes),
            slopes: Map { data: binder.write(slopes), pitch },
        }
    });
    (builder.summary.flops, builder.summary.shape) = (queries_flops, Some(shape));
    let config = named(format!("attention_queries_gradient_{key}x{value}"), [key, ATTENTION_KEY_TILE, 1]);
    builder.launch(config, move |binder| AttentionGradientParams {
        forward: AttentionParams { input: binder.read_map(forward.input), ..unbound },
        target: binder.target(target),
        slopes: Map { data: binder.read(slopes), pitch },
        ..Zeroable::zeroed()
    });
    Ok(())
}
