//! Launches `kernels/train/sample.cu`.

use bytemuck::Zeroable;
use half::f16;

use super::elementwise::over_spots;
use super::launch::{Binder, Builder, config};
use super::params::{SPOT_BLOCK, SampleLink, SampleParams, TEAM_BLOCK, Team};
use crate::autodiff::step::{Sample, SampleGradient};
use crate::cuda::abi::CHUNK;
use crate::graph::{SAMPLE_GROUPS, Shape};

const FILE: &str = "train/sample";
/// That share one offset's gradient. They read a line of the cache together.
const MOST_MEMBERS: usize = 8;

/// What a kernel needs to find where it samples.
fn placed(binder: &mut Binder, Sample { offsets, scope, .. }: Sample, shape: Shape) -> SampleParams {
    SampleParams {
        offsets: binder.read(offsets),
        scope: binder.read(scope),
        offsets_pitch: binder.pitch(offsets),
        scope_pitch: binder.pitch(scope),
        sides: shape.into(),
        ..Zeroable::zeroed()
    }
}

pub fn forward(builder: &mut Builder, &step: &Sample) {
    let (shape, doubled) = (builder.shape(step.input), builder.shape(step.output));
    let config = over_spots(builder, FILE, "sample", doubled);
    builder.launch(config, move |binder| SampleParams {
        input: binder.read_map(step.input),
        output: binder.write_map(step.output),
        ..placed(binder, step, shape)
    });
}

pub fn gradient(builder: &mut Builder, step: &SampleGradient) {
    let &SampleGradient { forward, output_gradient, target, offsets_gradient, scope_gradient } = step;
    let (shape, batch) = (builder.shape(forward.input), builder.program.batch);
    let (team, outputs) =
        (Team::new((shape.channels / SAMPLE_GROUPS / CHUNK).min(MOST_MEMBERS), 1), 4 * shape.pixels());
    let lists = SAMPLE_GROUPS * shape.pixels();
    let heads = target.map(|_| builder.scratch::<i32>(batch * lists));
    let links = target.map(|_| builder.scratch::<SampleLink>(batch * SAMPLE_GROUPS * outputs));
    if target.is_some() {
        let config = config(FILE, "sample_empty_lists", [lists.div_ceil(SPOT_BLOCK), batch, 1], SPOT_BLOCK);
        builder.prepare(config, move |binder| SampleParams {
            heads: binder.write(heads),
            sides: shape.into(),
            ..Zeroable::zeroed()
        });
    }

    let grid = [team.blocks(SAMPLE_GROUPS * outputs), batch, 1];
    builder.summary.shape = Some(shape);
    builder.launch(config(FILE, "sample_offsets_gradient", grid, TEAM_BLOCK), move |binder| SampleParams {
        input: binder.read_map(forward.input),
        output: binder.read_map(output_gradient),
        offsets_gradient: binder.write_map(offsets_gradient),
        scope_gradient: binder.write_map(scope_gradient),
        heads: binder.write(heads),
        links: binder.write(links),
        team,
        ..placed(binder, forward, shape)
    });
    let Some(target) = target else { return };
    // An output that is filed twice closes its list into a ring, which the next launch would follow for ever.
    builder.forbid_repeats();

    // The sum holds even if every output sends one pixel the largest FP16 number.
    let fixed_point = 2f32.powi(i64::MAX.ilog2() as i32 - f16::MAX_EXP - outputs.next_power_of_two().ilog2() as i32);
    let config = over_spots(builder, FILE, "sample_input_gradient", shape);
    builder.launch(config, move |binder| SampleParams {
        output: binder.read_map(output_gradient),
        target: binder.target(target),
        heads: binder.read(heads),
        links: binder.read(links),
        sides: shape.into(),
        fixed_point,
        ..Zeroable::zeroed()
    });
}
