//! Turns a program's steps into launches.

use super::launch::Builder;
use super::schedule::{Phases, Schedule};
use super::{arrays, attention, collage, conv, depthwise, elementwise, max_pool, norm, sample, score, update};
use crate::Result;
use crate::autodiff::program::Program;
use crate::autodiff::step::{Step, Work};
use crate::cuda::Card;
use crate::cuda::program::check_pixels;
use crate::error::require;

/// Keeps a coordinate's quotient by a window's side exact, as `Divisor` explains.
const LONGEST_SIDE: usize = 1 << 15;

pub fn lower(program: &Program, card: &Card) -> Result<Schedule> {
    check_sizes(program)?;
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

/// Refuses what would overflow the kernels' 32-bit indices. A large card has the memory for it.
fn check_sizes(program: &Program) -> Result<()> {
    let maps = || program.buffers.iter().map(|buffer| buffer.shape);
    check_pixels(program.batch, maps())?;
    let side = maps().map(|shape| shape.height.max(shape.width)).max().unwrap_or(0);
    require!(side <= LONGEST_SIDE, "a GPU takes gradients of maps of {LONGEST_SIDE} pixels a side at most, not {side}");
    let touched = program.steps.iter().map(|step| step.work.touched());
    let arrays = touched.flat_map(|touched| touched.array_reads.into_iter().chain(touched.array_writes));
    let length = arrays.map(|array| array.length).max().unwrap_or(0);
    require!(length < 1 << 31, "a batch's gates or filters must have under 2^31 values a layer on a GPU, not {length}");
    Ok(())
}

fn lower_steps(builder: &mut Builder, steps: &[Step]) -> Result<()> {
    // What a convolution has summed for the step after it.
    let mut measured = None;
    for (index, Step { layer, flops, work }) in steps.iter().enumerate() {
        (builder.summary.layers, builder.summary.flops) = (vec![layer.clone()], *flops);
        match work {
            Work::Score(step) => score::lower(builder, step)?,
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
            Work::Combine(step) => elementwise::combine(builder, step),
            Work::Pool(step) => elementwise::pool(builder, step),
            Work::Resize(step) => elementwise::resize(builder, step),
            Work::MaxPool(step) => max_pool::forward(builder, step),
            Work::MaxPoolGradient(step) => max_pool::gradient(builder, step),
            Work::Sample(step) => sample::forward(builder, step),
            Work::SampleGradient(step) => sample::gradient(builder, step),
            Work::Contract(step) => arrays::contract(builder, step)?,
            Work::Apply(step) => arrays::apply(builder, step),
            Work::ApplyGradient(step) => arrays::apply_gradient(builder, step),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::autodiff::program::Request;
    use crate::graph::{Graph, Shape};

    /// Of one dynamic convolution.
    fn refusal([batch, height, width, channels]: [usize; 4]) -> Option<String> {
        let (mut graph, x) = Graph::new(Shape { height, width, channels });
        graph.dynamic_conv("model.0", x, channels, 3, 2);
        let program = Program::new(&graph, &Request { batch, ..Request::default() }).unwrap();
        lower(&program, &Card::h100()).err().map(|error| error.to_string())
    }

    #[test]
    fn sizes_past_the_kernels_indices_are_refused() {
        for (why, fits, too_large) in [
            ("2^30 pixels", [63, 4096, 4096, 8], [64, 4096, 4096, 8]),
            ("pixels a side", [1, LONGEST_SIDE, 2, 8], [1, LONGEST_SIDE + 1, 2, 8]),
            ("2^31 values", [512, 2, 2, 512], [1024, 2, 2, 512]),
        ] {
            assert_eq!(refusal(fits), None, "{why}");
            assert!(refusal(too_large).is_some_and(|words| words.contains(why)), "{why}");
        }
    }
}
