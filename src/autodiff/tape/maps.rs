//! Steps on maps, and their gradients.

use super::{Tape, Tensor};
use crate::autodiff::step::*;
use crate::graph::Heads;
use crate::plan::View;

/// A map times at most two gates, each with the window that one of its cells covers.
#[derive(Clone)]
pub struct Product {
    pub map: View,
    pub gates: Vec<(Tensor, [usize; 2])>,
}

impl From<View> for Product {
    fn from(map: View) -> Self {
        Self { map, gates: Vec::new() }
    }
}

impl Product {
    fn term(&self) -> Term {
        let cells = |index| self.gates.get(index).map(|(gate, window): &(Tensor, _)| (gate.array, *window));
        let gates = [0, 1].map(|index| cells(index).map(|(array, window)| Cells { array, window }));
        Term { scale: 1.0, map: Some(self.map), gates }
    }
}

fn is_live(tensor: Option<&Tensor>) -> bool {
    tensor.is_some_and(|tensor| tensor.live)
}

impl Tape {
    /// `weights` are `[image][tap][input][output]`, or without the first axis if all images share them. `multiply_adds`
    /// leave the padding out.
    pub fn conv(
        &mut self,
        input: View,
        (weights, bias): (&Tensor, Option<Tensor>),
        stride: usize,
        multiply_adds: usize,
        output: View,
    ) {
        let size = weights.sides[weights.sides.len() - 3].isqrt();
        let filter = Filter { weights: weights.array, size, stride, per_image: weights.sides.len() == 4 };
        let forward = Conv { input, filter, bias: bias.as_ref().map(|bias| bias.array), output };
        self.emit_counted(Work::Conv(forward), multiply_adds);
        let learns = weights.live;
        let live = self.is_live(input) || learns || is_live(bias.as_ref());
        self.on_gradient(output, live, move |tape, output_gradient| {
            if learns {
                let filter = Filter { weights: filter.weights.gradient(), ..filter };
                let step = ConvFilterGradient { input, output_gradient, filter };
                tape.emit_counted(Work::ConvFilterGradient(step), multiply_adds);
            }
            if let Some(target) = tape.target(input) {
                let step = ConvInputGradient { output_gradient, filter, target };
                tape.emit_counted(Work::ConvInputGradient(step), multiply_adds);
            }
            tape.add_bias_gradient(output_gradient, bias);
        });
    }

    /// `taps` are `[tap][channel]`.
    pub fn depthwise(&mut self, input: View, taps: &Tensor, bias: Option<Tensor>, output: View) {
        let (size, multiply_adds) = (taps.sides[0].isqrt(), taps.sides[0] * self.shape(input).elements());
        let (target, bias_array) = (Target { view: output, add: false }, bias.as_ref().map(|bias| bias.array));
        let forward = Depthwise { input, taps: taps.array, size, turned: false, bias: bias_array, target };
        self.emit_counted(Work::Depthwise(forward), multiply_adds);
        let learns = taps.live;
        let live = self.is_live(input) || learns || is_live(bias.as_ref());
        self.on_gradient(output, live, move |tape, output_gradient| {
            if learns {
                let taps_gradient = forward.taps.gradient();
                let step = DepthwiseFilterGradient { input, output_gradient, size, taps_gradient };
                tape.emit_counted(Work::DepthwiseFilterGradient(step), multiply_adds);
            }
            if let Some(target) = tape.target(input) {
                let step = Depthwise { input: output_gradient, turned: true, bias: None, target, ..forward };
                tape.emit_counted(Work::Depthwise(step), multiply_adds);
            }
            tape.add_bias_gradient(output_gradient, bias);
        });
    }

    fn add_bias_gradient(&mut self, input: View, bias: Option<Tensor>) {
        let Some(bias) = bias.filter(|bias| bias.live) else { return };
        let (shape, sums) = (self.shape(input), self.work(&[self.batch, input.channels]));
        let output = Cells { array: sums.array, window: [shape.height, shape.width] };
        self.emit(Work::Pool(Pool { input, factor: None, gate: None, scale: 1.0, output, add: false }));
        self.add_to_gradient("nc = c", &sums, &bias);
    }

    /// `learns` is about the norm's weight and bias.
    pub fn normalise(&mut self, forward: Normalise, learns: bool) {
        let Normalise { input, norm, silu, residual, output } = forward;
        self.emit(Work::Normalise(forward));
        let live = self.is_live(input) || learns || residual.is_some_and(|residual| self.is_live(residual));
        self.on_gradient(output, live, move |tape, output_gradient| {
            if let Some(residual) = residual {
                tape.owe(residual, Product::from(output_gradient).term());
            }
            let affine_gradients = norm.filter(|_| learns).map(|norm| [norm.weight, norm.bias].map(Array::gradient));
            let target = tape.target(input);
            if target.is_some() || learns {
                let step = NormaliseGradient { input, norm, silu, output_gradient, target, affine_gradients };
                tape.emit(Work::NormaliseGradient(step));
            }
        });
    }

    pub fn combine(&mut self, products: Vec<Product>, output: View) {
        let terms = products.iter().map(Product::term).collect();
        self.emit(Work::Combine(Combine { terms, target: Target { view: output, add: false } }));
        let live = products.iter().any(|own| self.is_live(own.map) || own.gates.iter().any(|(gate, _)| gate.live));
        self.on_gradient(output, live, move |tape, flowing| {
            for product in products {
                let term = product.term();
                tape.owe(product.map, Term { map: Some(flowing), ..term });
                for (index, (gate, window)) in product.gates.iter().enumerate().filter(|(_, (gate, _))| gate.live) {
                    let (output, other) = (Cells { array: gate.array.gradient(), window: *window }, 1 - index);
                    let (factor, gate) = (Some(product.map), term.gates[other]);
                    tape.emit(Work::Pool(Pool { input: flowing, factor, gate, scale: 1.0, output, add: true }));
                }
            }
        });
    }

    /// Each whole window's mean, as `[image][window][channel]`.
    pub fn means(&mut self, input: View, window: [usize; 2]) -> Tensor {
        let (shape, scale) = (self.shape(input), ((window[0] * window[1]) as f32).recip());
        let mut means =
            self.work(&[self.batch, (shape.height / window[0]) * (shape.width / window[1]), shape.channels]);
        let output = Cells { array: means.array, window };
        self.emit(Work::Pool(Pool { input, factor: None, gate: None, scale, output, add: false }));
        means.live = self.is_live(input);
        let spread = Cells { array: output.array.gradient(), window };
        self.record(move |tape| tape.owe(input, Term { scale, map: None, gates: [Some(spread), None] }));
        means
    }

    /// With `target.add`, the output is the sum of two steps, which share its gradient.
    pub fn resize(&mut self, input: View, blocks: Blocks, grows: bool, target: Target) {
        let multiply_adds = if blocks == Blocks::Haar { 4 * self.shape(input).elements() } else { 0 };
        self.emit_counted(Work::Resize(Resize { input, blocks, grows, target }), multiply_adds);
        self.on_gradient(target.view, self.is_live(input), move |tape, flowing| {
            let step = Resize { input: flowing, blocks, grows: !grows, target: tape.claim(input) };
            tape.emit_counted(Work::Resize(step), multiply_adds);
        });
    }

    pub fn max_pool(&mut self, input: View, down: bool, output: View) {
        let forward = MaxPool { input, down, output };
        self.emit(Work::MaxPool(forward));
        self.on_gradient(output, self.is_live(input), move |tape, output_gradient| {
            let target = tape.claim(input);
            tape.emit(Work::MaxPoolGradient(MaxPoolGradient { forward, output_gradient, target }));
        });
    }

    pub fn attention(&mut self, input: View, heads: Heads, multiply_adds: usize, output: View) {
        let notes = self.work(&[self.batch, heads.count, self.shape(input).pixels()]).array;
        let forward = Attention { input, heads, output, notes };
        self.emit_counted(Work::Attention(forward), multiply_adds);
        self.on_gradient(output, self.is_live(input), move |tape, output_gradient| {
            let step = AttentionGradient { forward, output_gradient, target: tape.claim(input) };
            tape.emit_counted(Work::AttentionGradient(step), 2 * multiply_adds);
        });
    }

    pub fn sample(&mut self, forward: Sample) {
        self.emit(Work::Sample(forward));
        let live = [forward.input, forward.offsets].into_iter().chain(forward.scope).any(|view| self.is_live(view));
        self.on_gradient(forward.output, live, move |tape, output_gradient| {
            let (target, offsets_gradient) = (tape.target(forward.input), tape.claim(forward.offsets).view);
            let scope_gradient = forward.scope.map(|scope| tape.claim(scope).view);
            let step = SampleGradient { forward, output_gradient, target, offsets_gradient, scope_gradient };
            tape.emit(Work::SampleGradient(step));
        });
    }
}
