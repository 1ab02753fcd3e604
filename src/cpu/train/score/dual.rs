//! Numbers that carry their derivatives, so that a formula is its own gradient rule. Corners follow PyTorch.

use std::ops::{Add, Div, Mul, Neg, Sub};

/// A value and its slopes along `N` variables. With none, it costs what an `f32` does.
#[derive(Clone, Copy)]
pub struct Dual<const N: usize> {
    pub value: f32,
    pub slopes: [f32; N],
}

impl<const N: usize> From<f32> for Dual<N> {
    fn from(value: f32) -> Self {
        Self { value, slopes: [0.0; N] }
    }
}

impl<const N: usize> Dual<N> {
    pub fn variables(values: [f32; N]) -> [Self; N] {
        std::array::from_fn(|own| Self { value: values[own], slopes: std::array::from_fn(|at| f32::from(at == own)) })
    }

    fn through(self, value: f32, slope: f32) -> Self {
        Self { value, slopes: self.slopes.map(|inner| inner * slope) }
    }

    fn joined(self, other: Self, value: f32, [own, others]: [f32; 2]) -> Self {
        Self { value, slopes: std::array::from_fn(|at| self.slopes[at] * own + other.slopes[at] * others) }
    }

    pub fn square(self) -> Self {
        self * self
    }

    pub fn exp(self) -> Self {
        let power = self.value.exp();
        self.through(power, power)
    }

    pub fn atan(self) -> Self {
        self.through(self.value.atan(), 1.0 / (1.0 + self.value * self.value))
    }

    pub fn abs(self) -> Self {
        self.max(-self)
    }

    pub fn at_least_zero(self) -> Self {
        if self.value < 0.0 { 0.0.into() } else { self }
    }

    /// Equal values share the slope.
    pub fn max(self, other: Self) -> Self {
        let share = if self.value == other.value { 0.5 } else { f32::from(self.value > other.value) };
        self.joined(other, self.value.max(other.value), [share, 1.0 - share])
    }

    pub fn min(self, other: Self) -> Self {
        -(-self).max(-other)
    }
}

impl<const N: usize> Neg for Dual<N> {
    type Output = Self;

    fn neg(self) -> Self {
        self.through(-self.value, -1.0)
    }
}

macro_rules! operator {
    ($name:ident, $method:ident, |$a:ident, $b:ident| $slopes:expr) => {
        impl<const N: usize, Other: Into<Self>> $name<Other> for Dual<N> {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                let other = other.into();
                let ($a, $b) = (self.value, other.value);
                self.joined(other, $a.$method($b), $slopes)
            }
        }
    };
}
operator!(Add, add, |a, b| [1.0, 1.0]);
operator!(Sub, sub, |a, b| [1.0, -1.0]);
operator!(Mul, mul, |a, b| [b, a]);
operator!(Div, div, |a, b| [1.0 / b, -(a / b) / b]);
