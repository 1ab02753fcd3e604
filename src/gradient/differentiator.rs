//! Takes the gradients of any graph.

use crate::autodiff::engine::{Engine, Pass, Placement};
use crate::autodiff::program::{Port, Program, Request};
use crate::autodiff::step::Space;
use crate::backend::{check_batch, check_threads};
use crate::error::require;
use crate::graph::Graph;
use crate::plan::View;
use crate::weights::Weights;
use crate::{Device, FeatureMap, Memory, Result, dispatch};

#[derive(Clone, Debug)]
pub struct DifferentiatorOptions {
    pub device: Device,
    pub batch: usize,
    /// For the CPU path. `None` takes one a core.
    pub threads: Option<usize>,
    pub memory: Memory,
    /// Batch norm uses the batch's statistics, as in training, and not its running ones.
    pub batch_statistics: bool,
    /// Labels of the graph. If any are given, only their gradients are taken.
    pub watched: Vec<String>,
}

impl Default for DifferentiatorOptions {
    fn default() -> Self {
        Self {
            device: Device::Auto,
            batch: 1,
            threads: None,
            memory: Memory::Arena,
            batch_statistics: false,
            watched: Vec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Gradients {
    /// The input's, or else one for each watched label.
    pub maps: Vec<FeatureMap>,
    /// With the weights' names and layouts. They are zero for running statistics, and for all if labels are watched.
    pub parameters: Weights,
}

/// A graph and its weights, compiled to run forward and backward. Maps are `[image][row][column][channel]`.
///
/// A GPU keeps maps and their gradients in FP16, so choose output gradients of about unit size.
pub struct Differentiator {
    graph: Graph,
    program: Program,
    engine: Box<dyn Engine>,
    /// A forward pass has left what a backward pass needs.
    ready: bool,
}

impl Differentiator {
    pub fn new(graph: &Graph, weights: &Weights, options: &DifferentiatorOptions) -> Result<Self> {
        let DifferentiatorOptions { device, batch, threads, memory, batch_statistics, ref watched } = *options;
        check_batch(batch)?;
        check_threads(threads)?;
        require!(watched.is_empty() || !batch_statistics, "watching labels needs the running statistics");
        let (input_gradient, watched) = (watched.is_empty(), watched.clone());
        let frozen = if input_gradient { Vec::new() } else { vec![String::new()] };
        let request = Request { batch, loss: None, batch_statistics, frozen, input_gradient, watched };
        let program = Program::new(graph, &request)?;
        let engine = dispatch::compile_program(
            &program,
            Placement { device: device.resolve()?.0, threads, memory, amp: false },
        )?;
        let mut differentiator = Self { graph: graph.clone(), program, engine, ready: false };
        differentiator.set_weights(weights)?;
        Ok(differentiator)
    }

    pub fn set_weights(&mut self, weights: &Weights) -> Result<()> {
        weights.check(&self.graph)?;
        self.ready = false;
        self.program.import(&mut *self.engine, Space::Parameters, weights)
    }

    /// Returns the graph's result, or each level's box logits and class logits if it ends by decoding.
    pub fn forward(&mut self, input: &[f32]) -> Result<Vec<FeatureMap>> {
        self.write(self.program.input, self.program.input.view, input)?;
        self.engine.run(Pass::Forward)?;
        self.ready = true;
        self.program.outputs.clone().into_iter().map(|port| self.read(port, Some(port.view))).collect()
    }

    /// The watched labels' values in the last forward pass.
    pub fn watched(&mut self) -> Result<Vec<FeatureMap>> {
        require!(self.ready, "read the watched labels between a forward and a backward pass");
        self.program.watched.clone().into_iter().map(|port| self.read(port, Some(port.view))).collect()
    }

    /// Takes some scalar's gradient by each result of the last [`Differentiator::forward`], and returns that scalar's
    /// other gradients.
    pub fn backward(&mut self, output_gradients: &[impl AsRef<[f32]>]) -> Result<Gradients> {
        require!(self.ready, "each backward pass needs a forward pass before it");
        let outputs = self.program.outputs.clone();
        require!(output_gradients.len() == outputs.len(), "the graph has {} results", outputs.len());
        for (port, values) in outputs.into_iter().zip(output_gradients) {
            port.gradient.map_or(Ok(()), |view| self.write(port, view, values.as_ref()))?;
        }
        self.ready = false;
        let gradients = self.program.whole(Space::Gradients);
        self.engine.write(gradients, &vec![0.0; gradients.length])?;
        self.engine.run(Pass::Backward)?;

        let ports =
            if self.program.watched.is_empty() { vec![self.program.input] } else { self.program.watched.clone() };
        Ok(Gradients {
            maps: ports.into_iter().map(|port| self.read(port, port.gradient)).collect::<Result<_>>()?,
            parameters: self.program.export(&mut *self.engine, Space::Gradients)?,
        })
    }

    fn write(&mut self, Port { shape, .. }: Port, view: View, values: &[f32]) -> Result<()> {
        let expected = self.program.batch * shape.elements();
        require!(values.len() == expected, "a map of this graph needs {expected} values, not {}", values.len());
        let mut padded = vec![0.0; self.program.batch * shape.pixels() * view.channels];
        for (to, from) in padded.chunks_mut(view.channels).zip(values.chunks(shape.channels)) {
            to[..from.len()].copy_from_slice(from);
        }
        self.engine.write_map(view, &padded)
    }

    /// Zeros for a gradient that no result depends on.
    fn read(&mut self, Port { shape, .. }: Port, view: Option<View>) -> Result<FeatureMap> {
        let Some(view) = view else {
            return Ok(FeatureMap { shape, values: vec![0.0; self.program.batch * shape.elements()] });
        };
        let padded = self.engine.read_map(view)?;
        let values = padded.chunks(view.channels).flat_map(|pixel| &pixel[..shape.channels]).copied().collect();
        Ok(FeatureMap { shape, values })
    }
}
