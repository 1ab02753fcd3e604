//! Steps on small arrays, and their gradients.

use super::Tape;
use crate::autodiff::step::{AXES, Apply, ApplyGradient, Array, Contract, Function, Strided, Work};

/// An array seen as a box of values.
#[derive(Clone, Debug)]
pub struct Tensor {
    pub array: Array,
    pub first: usize,
    pub sides: Vec<usize>,
    strides: Vec<isize>,
    /// Something wants its gradient.
    pub live: bool,
}

/// A tensor with a letter for each axis.
type Lettered = (&'static str, Tensor);

impl Tensor {
    pub(super) fn new(array: Array, sides: &[usize], live: bool) -> Self {
        let strides = (1..=sides.len()).map(|next| sides[next..].iter().product::<usize>() as isize).collect();
        Self { array, first: 0, sides: sides.to_vec(), strides, live }
    }

    /// The whole array, cut another way.
    pub fn reshape(&self, sides: &[usize]) -> Self {
        assert_eq!(sides.iter().product::<usize>(), self.array.length);
        Self::new(self.array, sides, self.live)
    }

    /// `count` indices along one axis, from `first` on.
    pub fn slice(&self, axis: usize, first: usize, count: usize) -> Self {
        let mut part = self.clone();
        part.first = part.first.wrapping_add_signed(first as isize * part.strides[axis]);
        part.sides[axis] = count;
        part
    }

    /// The whole array through any sides and strides.
    pub fn strided(&self, axes: &[[usize; 2]]) -> Self {
        let (sides, strides) = axes.iter().map(|&[side, stride]| (side, stride as isize)).unzip();
        Self { sides, strides, first: 0, ..*self }
    }

    fn reversed(&self, axis: usize) -> Self {
        let mut turned = self.slice(axis, self.sides[axis] - 1, self.sides[axis]);
        turned.strides[axis] *= -1;
        turned
    }

    fn gradient(&self) -> Self {
        Self { array: self.array.gradient(), ..self.clone() }
    }
}

/// A formula's operands.
#[derive(Clone)]
struct Operands {
    left: Lettered,
    right: Option<Lettered>,
    addend: Option<Lettered>,
}

impl Operands {
    /// Also returns the result's letters.
    fn parse(formula: &'static str, tensors: &[&Tensor]) -> (Self, &'static str) {
        let (terms, result) = formula.split_once(" = ").expect("a formula has a result");
        let (product, addend) = terms.split_once(" + ").map_or((terms, None), |(rest, last)| (rest, Some(last)));
        let (left, right) = product.split_once(" * ").map_or((product, None), |(rest, last)| (rest, Some(last)));
        let mut tensors = tensors.iter().map(|&tensor| tensor.clone());
        let mut take = |letters| (letters, tensors.next().expect("one tensor an operand"));
        (Self { left: take(left), right: right.map(&mut take), addend: addend.map(&mut take) }, result)
    }

    fn of(left: Lettered, right: Option<Lettered>) -> Self {
        Self { left, right, addend: None }
    }

    fn all(&self) -> impl Iterator<Item = &Lettered> + Clone {
        [&self.left].into_iter().chain(&self.right).chain(&self.addend)
    }
}

fn axes_of((letters, tensor): &Lettered) -> impl Iterator<Item = (char, usize)> + Clone {
    assert_eq!(letters.len(), tensor.sides.len());
    letters.chars().zip(tensor.sides.iter().copied())
}

impl Tape {
    /// Evaluates a formula such as `nc * ec + e = ne`, in which letters that the result lacks are summed over. The
    /// product is multiplied by `scale`.
    pub fn contract(&mut self, formula: &'static str, tensors: &[&Tensor], scale: f32) -> Tensor {
        let (operands, result) = Operands::parse(formula, tensors);
        let side = |letter| operands.all().flat_map(axes_of).find(|axis| axis.0 == letter).expect("a known letter").1;
        let output = self.work(&result.chars().map(side).collect::<Vec<_>>());
        Tensor { live: self.contract_into(formula, tensors, scale, &output), ..output }
    }

    /// [`Tape::contract`] into a part of some work array. Returns whether that is now live.
    pub fn contract_into(&mut self, formula: &'static str, tensors: &[&Tensor], scale: f32, output: &Tensor) -> bool {
        let (operands, result) = Operands::parse(formula, tensors);
        self.emit_contract(&operands, scale, (result, output.clone()), false);
        let (live, flowing) = (operands.all().any(|(_, tensor)| tensor.live), (result, output.gradient()));
        self.record(move |tape| {
            let Operands { left, right, addend } = operands;
            let shares = [(Some(left.clone()), right.clone(), scale), (right, Some(left), scale), (addend, None, 1.0)];
            for (own, other, scale) in shares {
                if let Some((letters, tensor)) = own.filter(|(_, tensor)| tensor.live) {
                    tape.emit_contract(
                        &Operands::of(flowing.clone(), other),
                        scale,
                        (letters, tensor.gradient()),
                        true,
                    );
                }
            }
        });
        live
    }

    /// Adds the sum of a formula's one operand to the gradient of `tensor`.
    pub(super) fn add_to_gradient(&mut self, formula: &'static str, operand: &Tensor, tensor: &Tensor) {
        let (operands, result) = Operands::parse(formula, &[operand]);
        self.emit_contract(&operands, 1.0, (result, tensor.gradient()), true);
    }

    fn emit_contract(&mut self, operands: &Operands, scale: f32, output: Lettered, add: bool) {
        let mut axes: Vec<(char, usize)> = Vec::new();
        for axis in axes_of(&output).chain(operands.all().flat_map(axes_of)) {
            match axes.iter().find(|known| known.0 == axis.0) {
                Some(known) => assert_eq!(*known, axis),
                None => axes.push(axis),
            }
        }
        axes.retain(|&(_, side)| side > 1);
        axes.splice(0..0, vec![(' ', 1); AXES - axes.len()]);
        let strided = |(letters, tensor): &Lettered| Strided {
            array: tensor.array,
            first: tensor.first,
            strides: std::array::from_fn(|axis| letters.find(axes[axis].0).map_or(0, |own| tensor.strides[own])),
        };
        self.emit(Work::Contract(Contract {
            sides: std::array::from_fn(|axis| axes[axis].1),
            left: strided(&operands.left),
            right: operands.right.as_ref().map(strided),
            addend: operands.addend.as_ref().map(strided),
            scale,
            output: strided(&output),
            add,
        }));
    }

    /// A function of each set of a whole array, which `sides` cut as [`Apply`] says.
    pub fn apply(&mut self, function: Function, input: &Tensor, sides: [usize; 4]) -> Tensor {
        let output = Tensor { live: input.live, ..self.work(&input.sides) };
        let forward = Apply { function, sides, input: input.reshape(&sides).array, output: output.array };
        self.emit(Work::Apply(forward));
        if input.live {
            let [output_gradient, input_gradient] = [output.array, input.array].map(Array::gradient);
            let backward = ApplyGradient { forward, output_gradient, input_gradient };
            self.record(move |tape| tape.emit(Work::ApplyGradient(backward)));
        }
        output
    }

    pub fn sigmoid(&mut self, input: &Tensor) -> Tensor {
        self.apply(Function::Sigmoid, input, [input.sides[0], 1, 1, input.array.length / input.sides[0]])
    }

    /// Filters `[image][line][channel]` along its lines with zero padding, by `[tap][channel]`.
    pub fn filter_lines(&mut self, input: &Tensor, taps: &Tensor, bias: Option<&Tensor>) -> Tensor {
        let windows = self.windows(input, taps.sides[0]);
        let output = match bias {
            Some(bias) => self.contract("nltc * tc + c = nlc", &[&windows, taps, bias], 1.0),
            None => self.contract("nltc * tc = nlc", &[&windows, taps], 1.0),
        };
        if input.live {
            // Windows overlap, so the usual rule would scatter. The reversed filter gathers the same sums.
            let (input, reversed, flowing) = (input.gradient(), taps.reversed(0), output.gradient());
            self.record(move |tape| {
                let windows = tape.windows(&flowing, reversed.sides[0]);
                tape.emit_contract(&Operands::of(("nltc", windows), Some(("tc", reversed))), 1.0, ("nlc", input), true);
            });
        }
        Tensor { live: output.live || input.live, ..output }
    }

    /// `[image][line][tap][channel]`, from a zero-padded copy.
    fn windows(&mut self, input: &Tensor, taps: usize) -> Tensor {
        let [images, lines, channels] = input.sides[..] else { unreachable!("lines have three axes") };
        let padded = self.work(&[images, lines + taps - 1, channels]);
        let inside = ("nlc", padded.slice(1, taps / 2, lines));
        self.emit_contract(&Operands::of(("nlc", input.clone()), None), 1.0, inside, false);
        padded.strided(&[[images, (lines + taps - 1) * channels], [lines, channels], [taps, channels], [channels, 1]])
    }
}
