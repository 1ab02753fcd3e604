//! Turns a program's steps into launches.

use super::launch::Builder;
use super::schedule::{Phases, Schedule};
use super::{arrays, attention, collage, conv, depthwise, elementwise, max_pool, norm, sample, score, update};
use crate::Result;
use crate::autodiff::program::Program;
use crate::autodiff::step::{Step, Work};
use crate::cuda::Card;

pub fn lower(program: &Program, card: &Card) -> Result<Schedule> {
    let (mut builder, (forward, backward)) = (Builder::new(program, card), program.steps.split_at(program.backward));
    if matches!(forward.last(), Some(Step { work: Work::Score(_), .. })) {
        collage::lower(&mut builder);
    }
    let collages = builder.launches.len();
    lower_steps(&mut builder, forward)?;
    let forward = collages..builder.launches.len();
    lower_steps(&mut builder, backward)?;
    let backward = forward.end..builder.launches.len();
    update::lower(&mut builder);
    let update = backward.end..builder.launches.len();
    Ok(Schedule::new(builder, Phases { forward, backward, update }))
}

fn lower_steps(builder: &mut Builder, steps: &[Step]) -> Result<()> {
    // What a convolution has summed for the step after it.
    let mut measured = None;
    for (index, Step { layer, flops, work }) in steps.iter().enumerate() {
        (builder.summary.layers, builder.summary.flops) = (vec![layer.clone()], *flops);
        match work {
            Work::Score(step) => score::lower(builder, step),
            Work::Conv(step) => {
                let next = steps.get(index + 1).map(|next| &next.work);
                let measures = matches!(next, Some(Work::Moments(moments)) if moments.input == step.output);
                measured = conv::forward(builder, step, measures)?;
            }
            Work::ConvInputGradient(step) => conv::input_gradient(builder, step),
            Work::ConvFilterGradient(step) => conv::filter_gradient(builder, step)?,
            Work::Depthwise(step) => depthwise::forward(builder, step),
            Work::DepthwiseFilterGradient(step) => depthwise::filter_gradient(builder, step),
            Work::Moments(step) => norm::moments(builder, step, measured.take()),
            Work::Normalise(step) => norm::forward(builder, step),
            Work::NormaliseGradient(step) => norm::gradient(builder, step),
            Work::Attention(step) => attention::forward(builder, step)?,
            Work::AttentionGradient(step) => attention::gradient(builder, step)?,
            Work::Combine(step) => elementwise::combine(builder, step)?,
            Work::Pool(step) => elementwise::pool(builder, step)?,
            Work::Resize(step) => elementwise::resize(builder, step)?,
            Work::MaxPool(step) => max_pool::forward(builder, step)?,
            Work::MaxPoolGradient(step) => max_pool::gradient(builder, step)?,
            Work::Sample(step) => sample::forward(builder, step)?,
            Work::SampleGradient(step) => sample::gradient(builder, step)?,
            Work::Contract(step) => arrays::contract(builder, step)?,
            Work::Apply(step) => arrays::apply(builder, step)?,
            Work::ApplyGradient(step) => arrays::apply_gradient(builder, step)?,
        }
    }
    Ok(())
}
