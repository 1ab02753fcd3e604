//! A graph's forward and backward steps for one batch size, and where its parameters lie.

use std::ops::Range;

use super::engine::Engine;
use super::step::{Array, Space, Step};
use super::{Group, Loss};
use crate::Result;
use crate::graph::Shape;
use crate::plan::View;
use crate::weights::{Tensor, Weights};

/// What to differentiate.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub batch: usize,
    /// Without one, the caller supplies the outputs' gradients.
    pub loss: Option<Loss>,
    /// Batch norms that are not frozen use the batch's statistics, and not their running ones.
    pub batch_statistics: bool,
    /// Layers, with all inside them, whose parameters get no gradient. The empty name stands for all.
    pub frozen: Vec<String>,
    pub input_gradient: bool,
    /// Labels whose values and gradients can be read afterwards.
    pub watched: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    /// For one image.
    pub shape: Shape,
    /// FP32 on a GPU too, and made without BF16 on the CPU, as either would move DySample's samples across pixel edges.
    /// Only a convolution writes one, and its gradient is an ordinary map.
    pub precise: bool,
}

/// A value of the graph that the caller can reach.
#[derive(Clone, Copy, Debug)]
pub struct Port {
    /// The graph's shape, without padding.
    pub shape: Shape,
    pub view: View,
    pub gradient: Option<View>,
}

/// Where one of the graph's parameters lies.
#[derive(Clone, Debug)]
pub struct Home {
    pub name: String,
    pub shape: Vec<usize>,
    pub offset: usize,
    /// The sides of PyTorch's tensor, regrouped but in its order, each with its stride here.
    pub axes: Vec<[usize; 2]>,
}

impl Home {
    /// The place of each value, in PyTorch's order.
    fn places(&self) -> Vec<usize> {
        self.axes.iter().fold(vec![self.offset], |places, &[side, stride]| {
            places.into_iter().flat_map(|place| (0..side).map(move |index| place + index * stride)).collect()
        })
    }
}

#[derive(Clone, Debug)]
pub struct Program {
    pub batch: usize,
    /// Those that no step touches need no memory.
    pub buffers: Vec<Buffer>,
    /// In an order in which they can run.
    pub steps: Vec<Step>,
    /// The first step of the backward pass. A score is the last before it.
    pub backward: usize,
    pub input: Port,
    /// The graph's result, or each level's box and class logits if it ends by decoding.
    pub outputs: Vec<Port>,
    pub watched: Vec<Port>,
    /// Buffers that the caller reads or writes, and that so share memory with no other.
    pub kept: Vec<usize>,
    pub homes: Vec<Home>,
    /// They cover the parameters in order, and start on [`Array::ALIGNMENT`].
    pub segments: Vec<(Range<usize>, Group)>,
    pub work_length: usize,
}

impl Program {
    pub fn shape(&self, view: View) -> Shape {
        Shape { channels: view.channels, ..self.buffers[view.buffer].shape }
    }

    pub fn whole(&self, space: Space) -> Array {
        let length = match space {
            Space::Work | Space::WorkGradients => self.work_length,
            _ => self.segments.last().map_or(0, |(range, _)| range.end),
        };
        Array { space, offset: 0, length }
    }

    /// `weights` have been checked against the graph.
    pub fn import(&self, engine: &mut dyn Engine, space: Space, weights: &Weights) -> Result<()> {
        let mut values = vec![0.0; self.whole(space).length];
        for home in &self.homes {
            home.places().into_iter().zip(weights[&home.name].values()).for_each(|(at, &value)| values[at] = value);
        }
        engine.write(self.whole(space), &values)
    }

    pub fn export(&self, engine: &mut dyn Engine, space: Space) -> Result<Weights> {
        let (values, mut weights) = (engine.read(self.whole(space))?, Weights::default());
        for home in &self.homes {
            let own = home.places().into_iter().map(|at| values[at]).collect();
            weights.insert(&home.name, Tensor::new(home.shape.clone(), own)?);
        }
        Ok(weights)
    }
}
