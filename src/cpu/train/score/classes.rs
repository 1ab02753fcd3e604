//! The class term as if no anchor had anything to find. The few that do correct it.

use crate::cpu::raw::{Matrix, MatrixMut};
use crate::cpu::simd::*;

/// Rows whose losses are summed in single precision.
const RUN: usize = 64;

/// `values` in the lanes from `first` on that hold a class, and zero in the padding.
#[inline(always)]
fn unpadded<S: Simd>(simd: S, values: Vector<S>, first: usize, classes: usize) -> Vector<S> {
    let lanes = Vector::<S>::from_fn(simd, |lane| lane as f32);
    lanes.simd_lt(classes as f32 - first as f32).select(values, splat(simd, 0.0))
}

/// `ln(1 + e^x)`.
#[inline(always)]
fn softplus<S: Simd>(simd: S, x: Vector<S>) -> Vector<S> {
    // `ln(1 + t)` is `2 atanh(t / (2 + t))`, and with `t` at most 1 seven terms of that series reach the last place.
    // The floor keeps the square from being a denormal.
    let small = exp(splat(simd, -40.0).max(-x.abs()));
    let ratio = small / (small + 2.0);
    let mut series = splat(simd, 2.0 / 13.0);
    for odd in [11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = series.mul_add(ratio * ratio, 2.0 / odd);
    }
    series.mul_add(ratio, (x + x.abs()) * 0.5)
}

#[inline(always)]
pub fn background_loss<S: Simd>(simd: S, logits: Matrix, classes: usize) -> f64 {
    let mut total = 0.0;
    for start in (0..logits.rows()).step_by(RUN) {
        let mut sum = splat(simd, 0.0);
        for row in start..logits.rows().min(start + RUN) {
            for first in (0..classes).step_by(lanes::<S>()) {
                sum += unpadded(simd, softplus(simd, load(simd, logits.row(row), first)), first, classes);
            }
        }
        total += f64::from(sum.reduce_sum());
    }
    total
}

#[inline(always)]
pub fn write_background_gradient<S: Simd>(simd: S, logits: Matrix, classes: usize, scale: f32, to: &mut MatrixMut) {
    for row in 0..logits.rows() {
        for first in (0..logits.columns()).step_by(lanes::<S>()) {
            let slope = gate::<S>(splat(simd, scale), load(simd, logits.row(row), first));
            store(unpadded(simd, slope, first, classes), to.row(row), first);
        }
    }
}
