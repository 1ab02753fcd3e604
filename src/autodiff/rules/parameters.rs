//! Gives each parameter a home in the layout that its steps read, so that no step has to rearrange it.

use super::Rules;
use crate::autodiff::Group;
use crate::autodiff::program::Home;
use crate::autodiff::tape::Tensor;
use crate::graph::{Parameter, ParameterId};

impl Rules<'_> {
    pub(super) fn group(&self, id: ParameterId) -> Group {
        let Parameter { name, shape, trainable } = self.graph.parameter(id);
        let holds = |layer: &String| {
            layer.is_empty() || name.strip_prefix(layer.as_str()).is_some_and(|rest| rest.starts_with('.'))
        };
        match shape.len() {
            _ if !trainable || self.request.frozen.iter().any(holds) => Group::Fixed,
            _ if name.ends_with(".bias") => Group::Biases,
            1 => Group::Scales,
            _ => Group::Filters,
        }
    }

    /// Puts a parameter into `storage`. `axes` are as a [`Home`] has them.
    pub(super) fn house(&mut self, id: ParameterId, storage: &Tensor, axes: &[[usize; 2]]) {
        let Parameter { name, shape, .. } = self.graph.parameter(id).clone();
        let offset = storage.array.offset + storage.first;
        self.homes.push(Home { name, shape, offset, axes: axes.to_vec() });
    }

    /// A parameter in zero-padded storage of its own.
    pub(super) fn parameter(&mut self, id: ParameterId, sides: &[usize], axes: &[[usize; 2]]) -> Tensor {
        let storage = self.tape.parameters(sides, self.group(id));
        self.house(id, &storage, axes);
        storage
    }

    pub(super) fn count(&self, id: ParameterId) -> usize {
        self.graph.parameter(id).shape.iter().product()
    }

    pub(super) fn vector(&mut self, id: ParameterId, length: usize) -> Tensor {
        self.parameter(id, &[length], &[[self.count(id), 1]])
    }

    /// `[tap][input][output]`, after an axis of experts if it has one.
    pub(super) fn filter(&mut self, id: ParameterId, inputs: usize, outputs: usize) -> Tensor {
        let shape = self.graph.parameter(id).shape.clone();
        let (experts, &[own_outputs, own_inputs, rows, columns]) = shape.split_last_chunk().expect("a filter");
        let (taps, tap) = (rows * columns, inputs * outputs);
        let axes = [[experts.iter().product(), taps * tap], [own_outputs, 1], [own_inputs, outputs], [taps, tap]];
        self.parameter(id, &[experts, &[taps, inputs, outputs]].concat(), &axes)
    }

    /// `[tap][band and channel]`, from filters that PyTorch has channel by channel, with the bands of each together.
    pub(super) fn taps(&mut self, id: ParameterId, bands: usize, channels: usize) -> Tensor {
        let filters = self.graph.parameter(id).shape[0];
        let taps = self.count(id) / filters;
        let axes = [[filters / bands, 1], [bands, channels], [taps, bands * channels]];
        self.parameter(id, &[taps, bands * channels], &axes)
    }
}
