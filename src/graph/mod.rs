//! A network as data: unfused ops over feature maps, with parameters named as in the weights file.
//!
//! A graph describes one image and knows nothing of devices or batch sizes. It keeps every op that training
//! needs apart (batch norm, activation, sum); the planner fuses them for inference.

mod layers;
mod op;

pub use op::{Affine, BatchNorm, Conv, DySample, DynamicConv, Heads, Sampling, Scsa, Wavelet};
pub use op::{BATCH_NORM_EPSILON, BOX_BINS, Op, SAMPLE_GROUPS, SCSA_HEADS, SCSA_STRIPS, SCSA_WINDOW};

use crate::{Error, Result};

/// The sides of one image's feature map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
}

impl Shape {
    pub fn pixels(self) -> usize {
        self.height * self.width
    }

    pub fn elements(self) -> usize {
        self.pixels() * self.channels
    }
}

/// The output of one node. It has a meaning only in the graph that made it: another may panic at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Value(pub(crate) usize);

/// A handle on one of a graph's [`Parameter`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParameterId(usize);

/// A tensor that the weights must supply, in PyTorch's layout.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    pub shape: Vec<usize>,
    /// False for batch norm's running statistics.
    pub trainable: bool,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// The path of the PyTorch module that this op belongs to, such as `model.2.m.0.cv1`.
    pub layer: String,
    pub op: Op,
    pub inputs: Vec<Value>,
    pub shape: Shape,
}

/// `model.2` for `model.2.m.0.cv1`.
pub fn block_of(path: &str) -> &str {
    path.match_indices('.').nth(1).map_or(path, |(end, _)| &path[..end])
}

/// Nodes in an order in which they can run. The first is the input and the last is the result.
#[derive(Clone, Debug)]
pub struct Graph {
    nodes: Vec<Node>,
    parameters: Vec<Parameter>,
    labels: Vec<(String, Value)>,
}

impl Graph {
    /// An empty graph and its input.
    pub fn new(input: Shape) -> (Self, Value) {
        let node = Node { layer: "input".into(), op: Op::Input, inputs: Vec::new(), shape: input };
        (Self { nodes: vec![node], parameters: Vec::new(), labels: Vec::new() }, Value(0))
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }

    pub fn channels(&self, value: Value) -> usize {
        self.node(value).shape.channels
    }

    pub fn parameters(&self) -> &[Parameter] {
        &self.parameters
    }

    pub fn parameter(&self, id: ParameterId) -> &Parameter {
        &self.parameters[id.0]
    }

    /// How many numbers training adjusts.
    pub fn parameter_count(&self) -> usize {
        self.parameters.iter().filter(|p| p.trainable).map(|p| p.shape.iter().product::<usize>()).sum()
    }

    /// Floating-point operations of one node for one image, a multiply-add counting as two.
    pub fn node_flops(&self, node: &Node) -> u64 {
        2 * node.op.multiply_adds(&self.input_shapes(&node.inputs), node.shape) as u64
    }

    pub fn flops(&self) -> u64 {
        self.nodes.iter().map(|node| self.node_flops(node)).sum()
    }

    /// Names a value, so that [`Runner::layer`](crate::Runner::layer) can fetch it. Returns the value.
    pub fn label(&mut self, name: &str, value: Value) -> Value {
        self.labels.push((name.into(), value));
        value
    }

    pub fn labels(&self) -> &[(String, Value)] {
        &self.labels
    }

    /// Names the first node whose inputs do not suit it. Building never fails, so that models read as diagrams.
    pub fn check(&self) -> Result<()> {
        self.nodes.iter().try_for_each(|node| {
            let fault = node.op.fault(&self.input_shapes(&node.inputs), node.shape);
            fault.map_or(Ok(()), |fault| Err(Error::Invalid(format!("layer {}: {fault}", node.layer))))
        })
    }

    fn input_shapes(&self, inputs: &[Value]) -> Vec<Shape> {
        inputs.iter().map(|&input| self.node(input).shape).collect()
    }

    fn push(&mut self, layer: &str, op: Op, inputs: &[Value]) -> Value {
        let shape = op.output_shape(&self.input_shapes(inputs));
        self.nodes.push(Node { layer: layer.into(), op, inputs: inputs.to_vec(), shape });
        Value(self.nodes.len() - 1)
    }

    fn declare(&mut self, layer: &str, name: &str, shape: &[usize]) -> ParameterId {
        let trainable = !name.starts_with("running_");
        self.parameters.push(Parameter { name: format!("{layer}.{name}"), shape: shape.to_vec(), trainable });
        ParameterId(self.parameters.len() - 1)
    }
}
