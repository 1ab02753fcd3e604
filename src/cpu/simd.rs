//! The choice of instruction set, and the vector arithmetic that ops share.
//!
//! A kernel is one `#[inline(always)]` function, generic over [`Simd`], that [`vectorised!`] compiles for each set.
//! A closure inside it must be `#[inline(always)]` too if it holds vector code, or it may be compiled for none.

use std::f32::consts::{LN_2, LOG2_E};

use fearless_simd::Level;
pub use fearless_simd::prelude::*;

use super::storage::LINE;
use crate::{Error, Result};

/// Names a narrower instruction set to use than the processor's best.
const SETTING: &str = "GDFC_SIMD";

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Isa(pub Level);

impl Isa {
    /// With their names, best first.
    pub fn available() -> Vec<(&'static str, Self)> {
        let best = Level::new();
        #[cfg(target_arch = "x86_64")]
        let levels = [
            ("avx512", best.as_avx512().map(Simd::level)),
            ("avx2", best.as_avx2().map(Simd::level)),
            ("sse2", best.as_sse2().map(Simd::level)),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let levels = [(if cfg!(target_arch = "aarch64") { "neon" } else { "portable" }, Some(best))];
        levels.into_iter().filter_map(|(name, level)| Some((name, Self(level?)))).collect()
    }

    pub fn choose() -> Result<Self> {
        Ok(Self::chosen()?.1)
    }

    /// With its name.
    pub fn chosen() -> Result<(&'static str, Self)> {
        let available = Self::available();
        let Some(wanted) = std::env::var_os(SETTING).filter(|name| !name.is_empty()) else { return Ok(available[0]) };
        available.iter().find(|(name, _)| wanted == *name).copied().ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|&(name, _)| name).collect();
            Error::Invalid(format!("{SETTING} is {wanted:?}, but this processor has {}", names.join(", ")))
        })
    }

    /// The best set whose vectors divide `channels`, which is a multiple of 8.
    pub fn dividing(self, channels: usize) -> Self {
        #[cfg(target_arch = "x86_64")]
        let narrower = self.0.as_avx2().map_or(self, |avx2| Self(avx2.level()));
        #[cfg(not(target_arch = "x86_64"))]
        let narrower = self;
        if channels.is_multiple_of(LINE) { self } else { narrower }
    }
}

/// Evaluates an expression with `$simd` bound to an [`Isa`]'s token. Unlike `dispatch!`, it builds no SSE4.2 copy.
macro_rules! vectorised {
    ($isa:expr, $simd:ident => $work:expr) => {{
        let level: fearless_simd::Level = $isa.0;
        #[cfg(target_arch = "x86_64")]
        let result = match (level.as_avx512(), level.as_avx2(), level.as_sse2()) {
            (Some($simd), ..) => $crate::cpu::simd::vectorised!(@with $simd => $work),
            (_, Some($simd), _) => $crate::cpu::simd::vectorised!(@with $simd => $work),
            (.., Some($simd)) => $crate::cpu::simd::vectorised!(@with $simd => $work),
            _ => unreachable!("every x86-64 has SSE2"),
        };
        #[cfg(not(target_arch = "x86_64"))]
        let result = fearless_simd::dispatch!(level, $simd => $work);
        result
    }};
    (@with $simd:ident => $work:expr) => {
        fearless_simd::Simd::vectorize($simd, #[inline(always)] || $work)
    };
}
pub(super) use vectorised;

pub type Vector<S> = <S as Simd>::f32s;

#[inline(always)]
pub const fn lanes<S: Simd>() -> usize {
    Vector::<S>::LEN
}

/// [`lanes`] where the token's type has no name.
#[inline(always)]
pub fn lanes_of<S: Simd>(_: S) -> usize {
    lanes::<S>()
}

#[inline(always)]
pub fn splat<S: Simd>(simd: S, value: f32) -> Vector<S> {
    Vector::<S>::splat(simd, value)
}

#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f32], first: usize) -> Vector<S> {
    Vector::<S>::from_slice(simd, &values[first..][..lanes::<S>()])
}

#[inline(always)]
pub fn store<S: Simd>(vector: impl SimdBase<S, Element = f32>, values: &mut [f32], first: usize) {
    vector.store_slice(&mut values[first..][..vector.as_slice().len()]);
}

/// Two factors whose product is `2^(x * scale)`. NaN stays NaN. `x` is held to -64..64, short of any denormal.
#[inline(always)]
fn power_of_two<S: Simd, V: SimdFloat<S, Element = f32>>(x: V, scale: f32) -> [V; 2] {
    // Adding this rounds to a whole number and leaves it, plus the exponent's bias, in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    // A fit of `2^f` on -0.5..0.5, highest power first.
    const POLYNOMIAL: [f32; 6] = [0.0013300285, 0.009669714, 0.0555056, 0.24022281, LN_2, 1.0];

    let simd = x.token();
    let x = V::splat(simd, 64.0).min(V::splat(simd, -64.0).max(x));
    let rounded = x.mul_add(scale, ROUNDER);
    let fraction = x.mul_sub(scale, rounded - ROUNDER);
    let mut power = V::splat(simd, POLYNOMIAL[0]);
    for &coefficient in &POLYNOMIAL[1..] {
        power = power.mul_add(fraction, coefficient);
    }
    [power, V::from_bits(rounded.to_bits() << 23)]
}

/// To a few units in the last place.
#[inline(always)]
pub fn exp<S: Simd, V: SimdFloat<S, Element = f32>>(x: V) -> V {
    let [fractional, whole] = power_of_two(x, LOG2_E);
    fractional * whole
}

/// `value * sigmoid(x)`.
#[inline(always)]
pub fn gate<S: Simd>(value: Vector<S>, x: Vector<S>) -> Vector<S> {
    let [fractional, whole] = power_of_two(x, -LOG2_E);
    value / fractional.mul_add(whole, 1.0)
}

/// `values` are whole vectors.
#[inline(always)]
pub fn apply_sigmoid<S: Simd>(simd: S, values: &mut [f32]) {
    for values in values.chunks_exact_mut(lanes::<S>()) {
        store(gate::<S>(splat(simd, 1.0), load(simd, values, 0)), values, 0);
    }
}

/// The softmax of `scale * values`, which are whole vectors. Pad them with minus infinity.
#[inline(always)]
pub fn apply_softmax<S: Simd>(simd: S, values: &mut [f32], scale: f32) {
    let mut largest = splat(simd, f32::MIN);
    for values in values.chunks_exact(lanes::<S>()) {
        largest = largest.max(load(simd, values, 0));
    }
    let (largest, mut sum) = (largest.reduce_max(), splat(simd, 0.0));
    for values in values.chunks_exact_mut(lanes::<S>()) {
        let power = exp((load(simd, values, 0) - largest) * scale);
        store(power, values, 0);
        sum += power;
    }
    let share = 1.0 / sum.reduce_sum();
    values.iter_mut().for_each(|value| *value *= share);
}

/// `to += scale * from`, in whole vectors.
#[inline(always)]
pub fn add_scaled<S: Simd>(simd: S, to: &mut [f32], from: &[f32], scale: f32) {
    for (to, from) in to.chunks_exact_mut(lanes::<S>()).zip(from.chunks_exact(lanes::<S>())) {
        store(load(simd, from, 0).mul_add(scale, load(simd, to, 0)), to, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_is_accurate_and_keeps_nan() {
        for (name, isa) in Isa::available() {
            let exp = |x: f32| vectorised!(isa, simd => exp(splat(simd, x))[0]);
            for x in (-2000..=2000).map(|step| step as f32 * 0.01) {
                let error = (f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs();
                // Rounding `x * log2(e)` costs more the larger `x` is.
                assert!(error < 3e-7 + 1e-7 * f64::from(x.abs()), "{name}: exp({x}) is off by {error}");
            }
            assert!(exp(f32::NAN).is_nan() && exp(f32::INFINITY).is_finite() && exp(f32::NEG_INFINITY) < 1e-27);
        }
    }
}
