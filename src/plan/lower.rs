//! Matches groups of graph nodes to steps, from the result backwards, so that each step absorbs all that it can.
//!
//! Every value starts in a buffer of its own number, and a concat starts as copies.

use super::fold::{self, Folder, padded};
use super::step::{self, Epilogue};
use super::{CHANNEL_ALIGNMENT, Head, IMAGE_CHANNELS, Plan, Step, Tap, View, Work};
use crate::graph::{self, Graph, Heads, Node, Op, SAMPLE_GROUPS, Shape, Value};
use crate::weights::Weights;
use crate::{Error, Result};

const MAX_CHAINED_POOLS: usize = 3;

pub fn lower(graph: &Graph, weights: &Weights) -> Result<Plan> {
    let nodes = graph.nodes();
    let mut buffers: Vec<_> = nodes.iter().map(|n| Shape { channels: padded(n.shape.channels), ..n.shape }).collect();
    buffers[0].channels = fold::padded_input(nodes[0].shape.channels);
    let mut uses = vec![0; nodes.len()];
    nodes.iter().flat_map(|node| &node.inputs).for_each(|input| uses[input.0] += 1);

    let folder = Folder { graph, weights };
    let absorbed = vec![false; nodes.len()];
    let mut lowering = Lowering { graph, folder, buffers, uses, absorbed, members: Vec::new(), steps: Vec::new() };
    for value in (1..nodes.len()).rev().map(Value) {
        if !lowering.absorbed[value.0] {
            lowering.lower(value).map_err(|problem| Error::Unsupported {
                layer: graph.node(value).layer.clone(),
                problem: problem.into(),
            })?;
        }
    }

    let last = &nodes[nodes.len() - 1];
    let head = Head { anchors: last.shape.width, classes: last.shape.channels.saturating_sub(4) };
    let stored = |value: Value| !lowering.absorbed[value.0] && !matches!(graph.node(value).op, Op::Decode { .. });
    let taps = graph.labels().iter().filter(|(_, value)| stored(*value)).map(|(name, value)| Tap {
        name: name.clone(),
        shape: graph.node(*value).shape,
        parts: vec![lowering.view(*value)],
    });
    Ok(Plan {
        taps: taps.collect(),
        input: lowering.view(Value(0)),
        head: matches!(last.op, Op::Decode { .. }).then_some(head),
        buffers: lowering.buffers,
        steps: lowering.steps.into_iter().rev().collect(),
    })
}

/// Why a node cannot be lowered.
type Refusal = &'static str;

/// The nodes after a convolution that its step can absorb, and the node before them.
struct Tail {
    source: Value,
    norm: Option<graph::BatchNorm>,
    silu: bool,
    addend: Option<Value>,
}

struct Lowering<'a> {
    graph: &'a Graph,
    folder: Folder<'a>,
    buffers: Vec<Shape>,
    uses: Vec<usize>,
    /// Values that exist only inside a step.
    absorbed: Vec<bool>,
    /// The nodes of the step being matched.
    members: Vec<Value>,
    /// Last first.
    steps: Vec<Step>,
}

impl Lowering<'_> {
    fn lower(&mut self, value: Value) -> Result<(), Refusal> {
        let node = self.graph.node(value);
        self.check_channels(node)?;
        let (input, output) = (self.view(node.inputs[0]), self.view(value));
        self.members = vec![value];
        let work = match &node.op {
            Op::Input | Op::Slice { .. } => return Ok(()),
            Op::Concat => {
                self.copy_parts(value);
                return Ok(());
            }
            Op::Decode { strides } if value.0 + 1 == self.uses.len() => return self.decode(node, strides),
            Op::Decode { .. } => return Err("decoding must be the graph's last op"),
            Op::Haar | Op::InverseHaar => return Err("a Haar transform on its own runs only in a `Differentiator`"),
            Op::Upsample => {
                return Err("an upsampled map must come first in a weighted sum, or in a pair that a 1x1 reads");
            }
            Op::MaxPool => self.max_pools(value),
            Op::Attention(heads) => Work::Attention(step::Attention { input, output, heads: *heads, position: None }),
            Op::Scsa(scsa) => Work::Scsa(step::Scsa { input, output, gates: self.folder.gates(*scsa) }),
            Op::DySample(dysample) => {
                let (offsets, scope) = self.folder.sample_filters(*dysample, input.channels);
                Work::DySample(step::DySample { input, output, offsets, scope })
            }
            Op::Eca(taps) => Work::Eca(step::Eca { input, output, taps: self.folder.values(*taps).to_vec() }),
            Op::WeightedSum(weight) => {
                let coarse = self.absorb_upsample(node.inputs[0]).map(|coarse| self.view(coarse));
                let inputs = node.inputs[coarse.iter().len()..].iter().map(|&input| self.view(input)).collect();
                Work::WeightedSum(step::WeightedSum { coarse, inputs, output, shares: self.folder.shares(*weight) })
            }
            Op::Wavelet(wavelet) => {
                let (base, bands) = self.folder.wavelet(*wavelet);
                Work::Wavelet(step::Wavelet { input, output, base, bands })
            }
            Op::Conv(_) | Op::Depthwise(_) | Op::DynamicConv(_) | Op::BatchNorm(_) | Op::Silu | Op::Add => {
                self.convolution(value)
            }
        };
        self.members.iter().try_for_each(|&member| self.check_channels(self.graph.node(member)))?;
        self.emit(work);
        Ok(())
    }

    /// Padding is harmless to convolutions, but would shift a concat and enter the statistics of the other ops.
    fn check_channels(&self, node: &Node) -> Result<(), Refusal> {
        let reads_image = node.inputs.iter().any(|&input| self.view(input).channels == IMAGE_CHANNELS);
        if reads_image && !matches!(node.op, Op::Conv(graph::Conv { size: 3, stride: 2, .. })) {
            return Err("only a 3x3 convolution at stride 2 can read an RGB image");
        }
        let counts = match node.op {
            Op::Slice { first, channels } => vec![first, channels],
            Op::Concat | Op::Scsa(_) => node.inputs.iter().map(|&input| self.graph.channels(input)).collect(),
            Op::Attention(heads) => vec![heads.key_channels, heads.value_channels],
            Op::DySample(_) if !node.shape.channels.is_multiple_of(SAMPLE_GROUPS * CHANNEL_ALIGNMENT) => {
                return Err("DySample needs a multiple of 32 channels");
            }
            _ => Vec::new(),
        };
        let aligned = counts.iter().all(|count| count.is_multiple_of(CHANNEL_ALIGNMENT));
        if aligned { Ok(()) } else { Err("this op needs channel counts that are multiples of 8") }
    }

    fn view(&self, value: Value) -> View {
        let node = self.graph.node(value);
        match node.op {
            Op::Slice { first, channels } => self.view(node.inputs[0]).part(first, channels),
            _ => View { buffer: value.0, first: 0, channels: self.buffers[value.0].channels },
        }
    }

    /// The node of `value`, if the step being matched may swallow it: it is the step's own, or has no other reader.
    fn private(&self, value: Value) -> Option<&Node> {
        (self.members.first() == Some(&value) || self.uses[value.0] == 1).then(|| self.graph.node(value))
    }

    /// Makes `value` part of the step being matched, and returns its first input.
    fn absorb(&mut self, value: Value) -> Value {
        if self.members.first() != Some(&value) {
            self.absorbed[value.0] = true;
            self.members.push(value);
        }
        self.graph.node(value).inputs[0]
    }

    fn emit(&mut self, work: Work) {
        self.members.sort();
        let nodes = self.members.drain(..).map(|member| self.graph.node(member)).collect::<Vec<_>>();
        let mut layers: Vec<String> = Vec::new();
        // Sums and joins carry their enclosing block's name, which would claim too much.
        for node in nodes.iter().filter(|node| nodes.len() == 1 || !matches!(node.op, Op::Add | Op::Concat)) {
            let layer = node.layer.trim_end_matches(".conv").trim_end_matches(".bn");
            if !layers.iter().any(|known| known == layer) {
                layers.push(layer.into());
            }
        }
        self.steps.push(Step { layers, flops: nodes.iter().map(|node| self.graph.node_flops(node)).sum(), work });
    }

    fn tail(&mut self, value: Value) -> Tail {
        let mut tail = Tail { source: value, norm: None, silu: false, addend: None };
        if let Node { op: Op::Add, inputs, .. } = self.graph.node(value) {
            // The later map's step does the sum, as the earlier map is ready by then.
            (tail.source, tail.addend) = (inputs[0].max(inputs[1]), Some(inputs[0].min(inputs[1])));
        }
        if let Some(Node { op: Op::Silu, .. }) = self.private(tail.source) {
            (tail.source, tail.silu) = (self.absorb(tail.source), true);
        }
        if let Some(&Node { op: Op::BatchNorm(norm), .. }) = self.private(tail.source) {
            (tail.source, tail.norm) = (self.absorb(tail.source), Some(norm));
        }
        tail
    }

    /// A convolution of any kind with its batch norm, SiLU and sum, or those three with no convolution before them.
    fn convolution(&mut self, value: Value) -> Work {
        let tail = self.tail(value);
        let output = self.view(value);
        let epilogue = Epilogue { silu: tail.silu, residual: tail.addend.map(|addend| self.view(addend)) };
        match self.private(tail.source).map(|node| node.op.clone()) {
            Some(Op::Conv(conv)) => {
                let input = self.absorb(tail.source);
                let filter = self.folder.filter(conv, tail.norm, self.view(input).channels);
                let (coarse, input) = if conv.size == 1 { self.split_upsampled(input) } else { (None, input) };
                let (coarse, input) = (coarse.map(|coarse| self.view(coarse)), self.view(input));
                Work::Conv(step::Conv { coarse, input, outputs: vec![output], filter, stride: conv.stride, epilogue })
            }
            Some(Op::Depthwise(conv)) => {
                let input = self.absorb(tail.source);
                let filter = self.folder.depthwise_filter(conv, tail.norm);
                let attention = tail.addend.filter(|_| !tail.silu && conv.size == 3);
                match attention.and_then(|attention| self.absorb_attention(attention, input)) {
                    Some((input, heads)) => {
                        Work::Attention(step::Attention { input, output, heads, position: Some(filter) })
                    }
                    None => Work::Depthwise(step::Depthwise { input: self.view(input), output, filter, epilogue }),
                }
            }
            Some(Op::DynamicConv(conv)) => {
                let (mut input, mut gates) = (self.absorb(tail.source), None);
                if let Some(&Node { op: Op::Scsa(scsa), .. }) = self.private(input) {
                    (input, gates) = (self.absorb(input), Some(self.folder.gates(scsa)));
                }
                let input = self.view(input);
                let (routing, experts) = self.folder.experts(conv, tail.norm, input.channels);
                Work::DynamicConv(step::DynamicConv { input, output, gates, routing, experts, epilogue })
            }
            _ => self.elementwise(tail.source, output, tail.norm, epilogue),
        }
    }

    fn elementwise(&self, input: Value, output: View, norm: Option<graph::BatchNorm>, epilogue: Epilogue) -> Work {
        let filter = fold::elementwise(&self.folder.scale_and_shift(self.graph.channels(input), None, norm));
        Work::Depthwise(step::Depthwise { input: self.view(input), output, filter, epilogue })
    }

    fn absorb_upsample(&mut self, value: Value) -> Option<Value> {
        matches!(self.private(value)?.op, Op::Upsample).then(|| self.absorb(value))
    }

    /// Sees through `concat(upsample(coarse), fine)`, so that the upsampled map is never stored.
    fn split_upsampled(&mut self, input: Value) -> (Option<Value>, Value) {
        if let Some(Node { op: Op::Concat, inputs, .. }) = self.private(input)
            && let [upsampled, fine] = inputs[..]
            && let Some(coarse) = self.absorb_upsample(upsampled)
        {
            self.absorb(input);
            return (Some(coarse), fine);
        }
        (None, input)
    }

    /// If `attention` is such an op and `values` are exactly its values, absorbs both and returns its input.
    fn absorb_attention(&mut self, attention: Value, values: Value) -> Option<(View, Heads)> {
        let &Node { op: Op::Attention(heads), ref inputs, .. } = self.private(attention)? else { return None };
        let Node { op: Op::Concat, inputs: parts, .. } = self.private(values)? else { return None };
        let qkv = self.view(inputs[0]);
        let expected = (0..heads.count).map(|head| qkv.part(heads.first_value_channel(head), heads.value_channels));
        parts.iter().map(|&part| self.view(part)).eq(expected).then(|| {
            self.absorb(attention);
            self.absorb(values);
            (qkv, heads)
        })
    }

    /// Joins the pool that was lowered just before, if that one reads this one.
    fn max_pools(&mut self, value: Value) -> Work {
        let (input, output) = (self.view(self.graph.node(value).inputs[0]), self.view(value));
        let mut outputs = vec![output];
        let reads_this = |step: &mut Step| matches!(&step.work, Work::MaxPool(next) if next.input == output && next.outputs.len() < MAX_CHAINED_POOLS);
        outputs.extend(self.steps.pop_if(reads_this).into_iter().flat_map(|next| next.work.access().writes));
        Work::MaxPool(step::MaxPool { input, outputs })
    }

    fn copy_parts(&mut self, concat: Value) {
        let mut end = self.graph.channels(concat);
        for &part in self.graph.node(concat).inputs.iter().rev() {
            let channels = self.graph.channels(part);
            end -= channels;
            self.members = vec![concat];
            self.emit(self.elementwise(part, self.view(concat).part(end, channels), None, Epilogue::default()));
        }
    }

    fn decode(&mut self, node: &Node, strides: &[usize]) -> Result<(), Refusal> {
        let mut first_anchor = node.shape.width;
        self.members.clear();
        for (level, &stride) in node.inputs.chunks(2).zip(strides).rev() {
            first_anchor -= self.graph.node(level[0]).shape.pixels();
            let (box_input, box_filter) = self.absorb_logits(level[0])?;
            let (class_input, class_filter) = self.absorb_logits(level[1])?;
            self.emit(Work::Decode(step::Decode {
                box_input,
                box_filter,
                class_input,
                class_filter,
                stride,
                first_anchor,
            }));
        }
        Ok(())
    }

    fn absorb_logits(&mut self, logits: Value) -> Result<(View, step::Filter), Refusal> {
        let Some(node @ &Node { op: Op::Conv(conv @ graph::Conv { size: 1, .. }), .. }) = self.private(logits) else {
            return Err("decoding must be the only reader of 1x1 convolutions");
        };
        self.check_channels(node)?;
        let input = self.absorb(logits);
        let input = self.view(input);
        Ok((input, self.folder.filter(conv, None, input.channels)))
    }
}
