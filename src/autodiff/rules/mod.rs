//! Writes each op of a graph on the tape, which gives its gradient.

mod gated;
mod parameters;
mod spatial;

use std::collections::HashSet;

use super::program::{Home, Port, Program, Request};
use super::step::{Blocks, Level, Moments, Norm, Normalise, Score, Target, Work};
use super::tape::Tape;
use crate::error::require;
use crate::graph::{BatchNorm, Graph, Node, Op, Shape, Value};
use crate::plan::{CHANNEL_ALIGNMENT, IMAGE_CHANNELS, View};
use crate::{Error, Result};

struct Rules<'a> {
    graph: &'a Graph,
    request: &'a Request,
    /// A watched concat or slice is a copy. As a view, it would share its gradient with other readers of that memory.
    watched: &'a [Value],
    tape: Tape,
    homes: Vec<Home>,
    /// Where each node's value lies, or is to be written.
    views: Vec<Option<View>>,
    /// Batch norms and SiLUs that wait to share a step with the one node that reads them.
    waiting: Vec<Option<Pending>>,
}

/// A [`Normalise`] that has no output yet.
#[derive(Clone, Copy)]
struct Pending {
    input: View,
    norm: Option<Norm>,
    learns: bool,
    silu: bool,
}

impl Program {
    pub fn new(graph: &Graph, request: &Request) -> Result<Self> {
        graph.check()?;
        let (nodes, tape) = (graph.nodes(), Tape::new(request.batch));
        require!(nodes.len() > 1, "the graph has no ops");
        let mut names = HashSet::new();
        for name in graph.parameters().iter().map(|parameter| &parameter.name) {
            require!(names.insert(name), "two layers have the parameter {name}: give each a name of its own");
        }
        let find = |name: &String| {
            let label = graph.labels().iter().rfind(|(label, _)| label == name);
            label.map(|&(_, value)| value).ok_or_else(|| Error::Invalid(format!("no layer is labelled {name:?}")))
        };
        let watched: Vec<_> = request.watched.iter().map(find).collect::<Result<_>>()?;
        let (views, waiting) = (vec![None; nodes.len()], vec![None; nodes.len()]);
        let mut rules = Rules { graph, request, watched: &watched, tape, homes: Vec::new(), views, waiting };

        rules.place_concats()?;
        let mut readers = vec![Vec::new(); nodes.len()];
        nodes.iter().for_each(|node| node.inputs.iter().for_each(|input| readers[input.0].push(&node.op)));
        for (index, node) in nodes.iter().enumerate() {
            rules.tape.layer.clone_from(&node.layer);
            let is_watched = watched.contains(&Value(index));
            let reader = readers[index].first().copied().filter(|_| readers[index].len() == 1 && !is_watched);
            rules.write(Value(index), reader)?;
            if is_watched {
                let view = rules.view(Value(index));
                rules.tape.mark(view);
            }
        }
        rules.finish()
    }
}

fn unsupported(node: &Node, problem: &str) -> Error {
    Error::Unsupported { layer: node.layer.clone(), problem: problem.into() }
}

/// Fails unless all of `counts` are multiples of the channel alignment.
fn check_aligned(node: &Node, what: &str, counts: impl IntoIterator<Item = usize>) -> Result<()> {
    let aligned = counts.into_iter().all(|count| count.is_multiple_of(CHANNEL_ALIGNMENT));
    aligned.then_some(()).ok_or_else(|| unsupported(node, &format!("{what} must be a multiple of {CHANNEL_ALIGNMENT}")))
}

impl Rules<'_> {
    /// Has a concat's parts written straight into it. A part that already lies elsewhere is copied later.
    fn place_concats(&mut self) -> Result<()> {
        for (index, node) in self.graph.nodes().iter().enumerate().filter(|(_, node)| matches!(node.op, Op::Concat)) {
            let whole = self.tape.map(node.shape);
            self.views[index] = Some(whole);
            let (parts, is_watched) = (self.parts(node, whole), self.watched.contains(&Value(index)));
            check_aligned(node, "the channels of each part", parts.iter().map(|(_, view)| view.first))?;
            for (part, view) in parts {
                if !is_watched && !matches!(self.graph.node(part).op, Op::Input | Op::Concat | Op::Slice { .. }) {
                    self.views[part.0].get_or_insert(view);
                }
            }
        }
        Ok(())
    }

    fn parts(&self, concat: &Node, whole: View) -> Vec<(Value, View)> {
        let part = |first: &mut usize, &input: &Value| {
            let channels = self.graph.channels(input);
            *first += channels;
            Some((input, whole.part(*first - channels, channels.next_multiple_of(CHANNEL_ALIGNMENT))))
        };
        concat.inputs.iter().scan(0, part).collect()
    }

    /// A value's place, once any step that it was waiting for has been written.
    fn view(&mut self, value: Value) -> View {
        let shape = self.graph.node(value).shape;
        let view = *self.views[value.0].get_or_insert_with(|| self.tape.map(shape));
        if let Some(pending) = self.waiting[value.0].take() {
            self.normalise(pending, None, view);
        }
        view
    }

    fn normalise(&mut self, Pending { input, norm, learns, silu }: Pending, residual: Option<View>, output: View) {
        self.tape.normalise(Normalise { input, norm, silu, residual, output }, learns);
    }

    /// `reader` is the op of the only node that needs this value, if there is just one.
    fn write(&mut self, value: Value, reader: Option<&Op>) -> Result<()> {
        let (node, is_watched) = (self.graph.node(value), self.watched.contains(&value));
        match node.op {
            Op::Input => self.input(node.shape, is_watched),
            Op::Decode { .. } if is_watched => return Err(unsupported(node, "decoding has no gradient to watch")),
            Op::Decode { .. } if value.0 + 1 == self.graph.nodes().len() => {}
            Op::Decode { .. } => return Err(unsupported(node, "decoding must end the graph")),
            Op::Slice { first, channels } => {
                let (whole, ends) =
                    (self.view(node.inputs[0]), first + channels == self.graph.channels(node.inputs[0]));
                check_aligned(node, "a slice's edges", [first, if ends { 0 } else { channels }])?;
                let part = whole.part(first, channels.next_multiple_of(CHANNEL_ALIGNMENT));
                if is_watched {
                    let copy = self.view(value);
                    self.tape.combine(vec![part.into()], copy);
                } else {
                    self.views[value.0] = Some(part);
                }
            }
            Op::Concat => {
                let whole = self.view(value);
                for (part, view) in self.parts(node, whole) {
                    let own = self.view(part);
                    if own != view {
                        self.tape.combine(vec![own.into()], view);
                    }
                }
            }
            Op::BatchNorm(norm) => {
                let pending = self.batch_norm(norm, node.inputs[0]);
                self.hold(value, pending, matches!(reader, Some(Op::Silu | Op::Add)));
            }
            Op::Silu => {
                let before = self.waiting[node.inputs[0].0].take();
                let plain = || Pending { input: self.view(node.inputs[0]), norm: None, learns: false, silu: false };
                let pending = Pending { silu: true, ..before.unwrap_or_else(plain) };
                self.hold(value, pending, matches!(reader, Some(Op::Add)));
            }
            Op::Add => {
                let [earlier, later] = [node.inputs[0].min(node.inputs[1]), node.inputs[0].max(node.inputs[1])];
                let (pending, earlier, output) = (self.waiting[later.0].take(), self.view(earlier), self.view(value));
                match pending {
                    Some(pending) => self.normalise(pending, Some(earlier), output),
                    None => {
                        let later = self.view(later);
                        self.tape.combine(vec![earlier.into(), later.into()], output);
                    }
                }
            }
            _ => {
                let inputs: Vec<_> = node.inputs.iter().map(|&input| self.view(input)).collect();
                let output = self.view(value);
                self.compute(node, &inputs, output)?;
            }
        }
        Ok(())
    }

    fn hold(&mut self, value: Value, pending: Pending, waits: bool) {
        self.waiting[value.0] = Some(pending);
        if !waits {
            self.view(value);
        }
    }

    /// An image is padded to 4 channels only, if nothing but a convolution needs it, and nothing its gradient.
    fn input(&mut self, shape: Shape, is_watched: bool) {
        let mut readers = self.graph.nodes().iter().filter(|node| node.inputs.contains(&Value(0)));
        let is_image = shape.channels == 3 && readers.all(|node| matches!(node.op, Op::Conv(_)));
        if self.request.input_gradient || is_watched {
            let view = self.view(Value(0));
            self.tape.mark(view);
        } else if is_image {
            self.views[0] = Some(self.tape.exact_map(Shape { channels: IMAGE_CHANNELS, ..shape }));
        }
    }

    fn batch_norm(&mut self, BatchNorm { affine, mean, variance }: BatchNorm, input: Value) -> Pending {
        let input = self.view(input);
        let [weight, bias, mean, variance] =
            [affine.weight, affine.bias, mean, variance].map(|id| self.vector(id, input.channels));
        let (learns, running) = (weight.live, [mean.array, variance.array]);
        let of_batch = learns && self.request.batch_statistics;
        let [mean, variance] =
            if of_batch { [(); 2].map(|()| self.tape.work(&[input.channels]).array) } else { running };
        if of_batch {
            let [running_mean, running_variance] = running;
            self.tape.emit(Work::Moments(Moments { input, mean, variance, running_mean, running_variance }));
        }
        let norm = Norm { mean, variance, weight: weight.array, bias: bias.array, of_batch };
        Pending { input, norm: Some(norm), learns, silu: false }
    }

    /// The ops that write their own output at once.
    fn compute(&mut self, node: &Node, inputs: &[View], output: View) -> Result<()> {
        let (x, multiply_adds) = (inputs[0], self.graph.node_flops(node) as usize / 2);
        let target = Target { view: output, add: false };
        match node.op {
            Op::Conv(conv) => {
                let weights = self.filter(conv.weight, x.channels, output.channels);
                let bias = conv.bias.map(|id| self.vector(id, output.channels));
                self.tape.conv(x, (&weights, bias), conv.stride, multiply_adds, output);
            }
            Op::Depthwise(conv) => {
                let taps = self.taps(conv.weight, 1, x.channels);
                self.tape.depthwise(x, &taps, None, output);
            }
            Op::MaxPool => {
                let along_rows = self.tape.map(node.shape);
                self.tape.max_pool(x, false, along_rows);
                self.tape.max_pool(along_rows, true, output);
            }
            Op::Upsample => self.tape.resize(x, Blocks::Repeat, true, target),
            Op::Haar | Op::InverseHaar => {
                let band = node.shape.channels.min(self.graph.channels(node.inputs[0]));
                check_aligned(node, "the channels of a band", [band])?;
                self.tape.resize(x, Blocks::Haar, matches!(node.op, Op::InverseHaar), target);
            }
            Op::Attention(heads) => {
                check_aligned(node, "a head's channels", [heads.key_channels, heads.value_channels])?;
                self.tape.attention(x, heads, multiply_adds, output);
            }
            Op::Scsa(scsa) => {
                check_aligned(node, "SCSA's channels", [node.shape.channels])?;
                self.scsa(scsa, x, output);
            }
            Op::DynamicConv(conv) => self.dynamic_conv(conv, x, multiply_adds, output),
            Op::Eca(taps) => {
                check_aligned(node, "ECA's channels", [node.shape.channels])?;
                self.eca(taps, x, output);
            }
            Op::WeightedSum(weights) => self.weighted_sum(weights, inputs, output),
            Op::DySample(sample) => self.dysample(node, sample, x, output)?,
            Op::Wavelet(wavelet) => self.wavelet(wavelet, x, output),
            Op::Input | Op::Decode { .. } | Op::Slice { .. } | Op::Concat | Op::BatchNorm(_) | Op::Silu | Op::Add => {
                unreachable!("`write` handles these")
            }
        }
        Ok(())
    }

    fn port(&mut self, value: Value) -> Port {
        Port { shape: self.graph.node(value).shape, view: self.view(value), gradient: None }
    }

    /// Scores or seeds the results, and adds the backward pass.
    fn finish(mut self) -> Result<Program> {
        let (last, watched) = (Value(self.graph.nodes().len() - 1), self.watched);
        let node = self.graph.node(last);
        let results = if let Op::Decode { .. } = node.op { node.inputs.clone() } else { vec![last] };
        let mut outputs: Vec<_> = results.into_iter().map(|value| self.port(value)).collect();
        // Each result's gradient is written, not added.
        if (0..outputs.len()).any(|later| outputs[..later].iter().any(|port| port.view.overlaps(outputs[later].view))) {
            return Err(unsupported(node, "each level needs box and class logits of its own"));
        }
        if outputs.iter().any(|port| self.tape.is_live(port.view)) {
            outputs.iter_mut().for_each(|port| port.gradient = Some(self.tape.seed(port.view)));
        }
        if let Some(loss) = self.request.loss {
            let Op::Decode { strides } = &node.op else {
                return Err(unsupported(node, "a loss needs a detector's head"));
            };
            if strides.contains(&0) {
                return Err(unsupported(node, "a level's stride is at least 1"));
            }
            let level = |(pair, &stride): (&[Port], _)| Level {
                logits: [pair[0].view, pair[1].view],
                gradients: pair[0].gradient.zip(pair[1].gradient).map(Into::into),
                stride,
            };
            let (levels, classes) = (outputs.chunks(2).zip(strides).map(level).collect(), node.shape.channels - 4);
            let sums = self.tape.work(&[self.request.batch, 4]).array;
            self.tape.emit(Work::Score(Score { levels, classes, loss, sums }));
        }

        let backward = self.tape.steps.len();
        self.tape.rewind();
        let mut finished = |value| {
            let port = self.port(value);
            Port { gradient: self.tape.gradient(port.view), ..port }
        };
        let (input, watched) = (finished(Value(0)), watched.iter().map(|&value| finished(value)).collect::<Vec<_>>());
        let ports = [&input].into_iter().chain(&watched).chain(outputs.iter().filter(|_| self.request.loss.is_none()));
        let kept = ports.flat_map(|port| [Some(port.view), port.gradient]).flatten().map(|view| view.buffer).collect();
        let Tape { batch, buffers, steps, segments, work_length, .. } = self.tape;
        let homes = self.homes;
        Ok(Program { batch, buffers, steps, backward, input, outputs, watched, kept, homes, segments, work_length })
    }
}
