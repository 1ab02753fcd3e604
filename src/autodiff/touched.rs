//! Lists what each step reads and writes, for ordering steps and placing their buffers.

use super::step::{Array, Norm, Touched, Work};
use crate::plan::{Access, View};

/// Lists values and options alike.
macro_rules! all {
    ($kind:ty: $($item:expr),*) => { [$(Option::<$kind>::from($item)),*].into_iter().flatten().collect::<Vec<$kind>>() };
}

fn arrays_of(norm: Option<Norm>) -> Vec<Array> {
    norm.iter().flat_map(|norm| [norm.mean, norm.variance, norm.weight, norm.bias]).collect()
}

impl Work {
    pub fn touched(&self) -> Touched {
        let (reads, writes, array_reads, array_writes) = match self {
            Work::Conv(s) => (vec![s.input], vec![s.output], all![Array: s.filter.weights, s.bias], vec![]),
            Work::ConvInputGradient(s) => {
                (vec![s.output_gradient], vec![s.target.view], vec![s.filter.weights], vec![])
            }
            Work::ConvFilterGradient(s) => (vec![s.input, s.output_gradient], vec![], vec![], vec![s.filter.weights]),
            Work::Depthwise(s) => (vec![s.input], vec![s.target.view], all![Array: s.taps, s.bias], vec![]),
            Work::DepthwiseFilterGradient(s) => {
                (vec![s.input, s.output_gradient], vec![], vec![], vec![s.taps_gradient])
            }
            Work::Moments(s) => {
                (vec![s.input], vec![], vec![], vec![s.mean, s.variance, s.running_mean, s.running_variance])
            }
            Work::Normalise(s) => (all![View: s.input, s.residual], vec![s.output], arrays_of(s.norm), vec![]),
            Work::NormaliseGradient(s) => (
                vec![s.input, s.output_gradient],
                all![View: s.target.map(|target| target.view)],
                arrays_of(s.norm),
                s.affine_gradients.into_iter().flatten().collect(),
            ),
            Work::Combine(s) => (
                s.terms.iter().filter_map(|term| term.map).collect(),
                vec![s.target.view],
                s.terms.iter().flat_map(|term| term.gates).flatten().map(|gate| gate.array).collect(),
                vec![],
            ),
            Work::Pool(s) => {
                let gate = s.gate.map(|gate| gate.array);
                (all![View: s.input, s.factor], vec![], all![Array: gate], vec![s.output.array])
            }
            Work::Resize(s) => (vec![s.input], vec![s.target.view], vec![], vec![]),
            Work::MaxPool(s) => (vec![s.input], vec![s.output], vec![], vec![]),
            Work::MaxPoolGradient(s) => {
                (vec![s.forward.input, s.forward.output, s.output_gradient], vec![s.target.view], vec![], vec![])
            }
            Work::Attention(s) => (vec![s.input], vec![s.output], vec![], vec![s.notes]),
            Work::AttentionGradient(s) => {
                let reads = vec![s.forward.input, s.forward.output, s.output_gradient];
                (reads, vec![s.target.view], vec![s.forward.notes], vec![])
            }
            Work::Sample(s) => (all![View: s.input, s.offsets, s.scope], vec![s.output], vec![], vec![]),
            Work::SampleGradient(s) => (
                all![View: s.forward.input, s.forward.offsets, s.forward.scope, s.output_gradient],
                all![View: s.target.map(|target| target.view), s.offsets_gradient, s.scope_gradient],
                vec![],
                vec![],
            ),
            Work::Contract(s) => {
                let operands = [Some(s.left), s.right, s.addend].into_iter().flatten();
                (vec![], vec![], operands.map(|operand| operand.array).collect(), vec![s.output.array])
            }
            Work::Apply(s) => (vec![], vec![], vec![s.input], vec![s.output]),
            Work::ApplyGradient(s) => {
                (vec![], vec![], vec![s.forward.input, s.forward.output, s.output_gradient], vec![s.input_gradient])
            }
            Work::Score(s) => (
                s.levels.iter().flat_map(|level| level.logits).collect(),
                s.levels.iter().filter_map(|level| level.gradients).flatten().collect(),
                vec![],
                vec![s.sums],
            ),
        };
        Touched { maps: Access { reads, writes }, array_reads, array_writes }
    }
}
