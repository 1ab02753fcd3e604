//! Launches `kernels/attention.cu`.

use bytemuck::Zeroable;

use super::{Candidate, Estimate, Problem};
use crate::cuda::abi::{ATTENTION_KEY_TILE, ATTENTION_SHAPES, ATTENTION_WARPS, AttentionParams, CHUNK, WARP_SIZE};
use crate::cuda::cost::{BlockWork, MEMORY_LATENCY};
use crate::cuda::program::{Config, Launch};
use crate::graph::{Heads, Shape};
use crate::plan::step::Attention;

/// For one of [`ATTENTION_SHAPES`].
pub fn config([key, value, split]: [usize; 3], input: Shape, heads: Heads, batch: usize) -> Config {
    Config {
        file: "attention",
        kernel: format!("attention_{key}x{value}_split{split}"),
        grid: [input.pixels().div_ceil(16 * ATTENTION_WARPS / split), heads.count, batch],
        threads: ATTENTION_WARPS * WARP_SIZE,
        shared_bytes: 2 * ATTENTION_KEY_TILE * 2 * (key + value + CHUNK),
    }
}

/// All its addresses are null.
pub fn unbound_params(input: Shape, heads: Heads) -> AttentionParams {
    AttentionParams {
        height: input.height as i32,
        width: input.width as i32,
        key_channels: heads.key_channels as i32,
        value_channels: heads.value_channels as i32,
        scale: std::f32::consts::LOG2_E / (heads.key_channels as f32).sqrt(),
        ..AttentionParams::zeroed()
    }
}

pub fn candidates<'a>(problem: Problem<'a>, step: &'a Attention) -> Vec<Candidate<'a>> {
    let &Attention { input, output, heads, .. } = step;
    let shape = problem.shape(input);

    let candidate = |&[key, value, split]: &[usize; 3]| {
        if heads.key_channels > key || heads.value_channels > value {
            return None;
        }
        let queries = 16 * ATTENTION_WARPS / split;
        let config = config([key, value, split], shape, heads, problem.batch);
        let (scores, tiles) = ((queries * shape.pixels()) as f64, shape.pixels().div_ceil(ATTENTION_KEY_TILE) as f64);
        let tensor_steps = scores * (key + value) as f64 / 2048.0;
        let instructions = 1.5 * tensor_steps + scores / 4.0 + 600.0 * tiles + 60.0 * queries as f64;
        let work = BlockWork {
            instructions,
            tensor_steps,
            memory_passes: 2.0 * tensor_steps,
            l2_bytes: (2 * shape.pixels() * (key + value)) as f64,
            critical_path: (tiles * MEMORY_LATENCY).max(instructions / 2.0),
        };
        let estimate = Estimate { registers: 128, work, map_bytes: problem.bytes([input, output]) };
        problem.candidate(format!("attention {key}x{value}/{split}"), config, estimate, move |config, constants| {
            let position = step.position.as_ref().map(|filter| constants.add_pair(&filter.weights, &filter.bias));
            Launch::new(config, move |binder| AttentionParams {
                input: binder.read_map(input),
                output: binder.write_map(output),
                position: binder.pair(position),
                ..unbound_params(shape, heads)
            })
        })
    };
    ATTENTION_SHAPES.iter().filter_map(candidate).collect()
}
