//! Clipping, the optimizer and the moving average, in one pass over the parameters after one for the norm.

use std::ops::Range;

use crate::LaunchInfo;
use crate::autodiff::{Group, Optimizer, Update};
use crate::cpu::launch::{bare, bytes};
use crate::cpu::raw::Team;
use crate::cpu::simd::*;

const TASK_FLOATS: usize = 16 << 10;

pub fn launch(parameters: usize) -> LaunchInfo {
    LaunchInfo { weight_bytes: bytes(5 * parameters), ..bare("update", 0) }
}

/// `learned` is the parameters, their gradients, the two moments and the average. Returns the gradients' norm.
pub fn apply(
    isa: Isa,
    team: &mut Team,
    learned: [&mut [f32]; 5],
    segments: &[(Range<usize>, Group)],
    update: &Update,
) -> f32 {
    let [parameters, gradients, firsts, seconds, averages] = learned;
    let mut squares = vec![0.0; gradients.len().div_ceil(TASK_FLOATS)];
    team.for_each(gradients.chunks(TASK_FLOATS).zip(&mut squares), |(gradients, square), _| {
        *square = vectorised!(isa, simd => {
            let mut sum = splat(simd, 0.0);
            for gradients in gradients.chunks_exact(lanes_of(simd)) {
                let gradient = load(simd, gradients, 0) * update.loss_scale.recip();
                sum = gradient.mul_add(gradient, sum);
            }
            f64::from(sum.reduce_sum())
        });
    });
    let norm = squares.iter().sum::<f64>().sqrt() as f32;
    if !norm.is_finite() {
        gradients.fill(0.0);
        return norm;
    }

    let factor = update.shrinkage(norm) / update.loss_scale;
    let mut spaces = [parameters, gradients, firsts, seconds, averages].map(|space| space.chunks_mut(TASK_FLOATS));
    let tasks =
        (0..squares.len()).map(|task| (task, spaces.each_mut().map(|space| space.next().expect("equal lengths"))));
    team.for_each(tasks.collect::<Vec<_>>().into_iter(), |(task, mut spaces), _| {
        let (start, end) = (task * TASK_FLOATS, task * TASK_FLOATS + spaces[0].len());
        let own = &segments[segments.partition_point(|(range, _)| range.end <= start)..];
        for (range, group) in own.iter().take_while(|(range, _)| range.start < end) {
            let part =
                spaces.each_mut().map(|space| &mut space[range.start.max(start) - start..range.end.min(end) - start]);
            vectorised!(isa, simd => descend(simd, part, update, update.pace(*group), factor));
        }
    });
    norm
}

#[inline(always)]
fn descend<S: Simd>(simd: S, spaces: [&mut [f32]; 5], update: &Update, pace: Option<[f32; 2]>, factor: f32) {
    let [parameters, gradients, firsts, seconds, averages] = spaces;
    for at in (0..parameters.len()).step_by(lanes::<S>()) {
        let mut parameter = load(simd, parameters, at);
        if let Some([rate, decay]) = pace {
            let (gradient, first) = (load(simd, gradients, at) * factor, load(simd, firsts, at));
            match update.optimizer {
                Optimizer::Sgd { momentum } => {
                    let gradient = parameter.mul_add(decay, gradient);
                    let first = first.mul_add(momentum, gradient);
                    store(first, firsts, at);
                    parameter -= first.mul_add(momentum, gradient) * rate;
                }
                Optimizer::AdamW { betas, corrections } => {
                    let first = first.mul_add(betas[0], gradient * (1.0 - betas[0]));
                    let second = load(simd, seconds, at).mul_add(betas[1], gradient * gradient * (1.0 - betas[1]));
                    store(first, firsts, at);
                    store(second, seconds, at);
                    let spread = (second * corrections[1].recip()).sqrt() + Optimizer::ADAM_EPSILON;
                    parameter = parameter * (1.0 - rate * decay) - first * (rate / corrections[0]) / spread;
                }
            }
            store(parameter, parameters, at);
            store(splat(simd, 0.0), gradients, at);
        }
        let average = load(simd, averages, at);
        store((parameter - average).mul_add(1.0 - update.average_decay, average), averages, at);
    }
}
