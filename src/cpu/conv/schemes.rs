//! Winograd's minimal filtering along one direction: `TILE` outputs of three taps from `POINTS` products.
//!
//! At stride 2 the outer taps see only the even inputs and form a two-tap filter, which has such a scheme of its own.
//! The middle tap multiplies the odd inputs as they are.

use crate::cpu::simd::*;

/// It reads `POINTS` inputs, too.
pub trait Scheme<const POINTS: usize, const TILE: usize>: Send + Sync + 'static {
    const STRIDE: usize;
    /// The weights of the products, each as shares of the three taps.
    const WEIGHTS: &[[f32; 3]];
    /// Whether those are so cheap to make that each task does so, and only the filter itself takes memory.
    const SUMS_AS_IT_GOES: bool = false;
    /// Which of those each product uses.
    const WEIGHT_OF: [usize; POINTS];

    fn spread<S: Simd>(inputs: [Vector<S>; POINTS]) -> [Vector<S>; POINTS];
    fn collect<S: Simd>(products: [Vector<S>; POINTS]) -> [Vector<S>; TILE];
}

/// Interpolates at 0, 1, -1 and infinity.
#[derive(Clone, Copy)]
pub struct Two;

impl Scheme<4, 2> for Two {
    const STRIDE: usize = 1;
    const WEIGHTS: &[[f32; 3]] = &[[1.0, 0.0, 0.0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0.0, 0.0, 1.0]];
    const WEIGHT_OF: [usize; 4] = [0, 1, 2, 3];

    #[inline(always)]
    fn spread<S: Simd>([a, b, c, d]: [Vector<S>; 4]) -> [Vector<S>; 4] {
        [a - c, b + c, c - b, d - b]
    }

    #[inline(always)]
    fn collect<S: Simd>([a, b, c, d]: [Vector<S>; 4]) -> [Vector<S>; 2] {
        [a + b + c, b - c + d]
    }
}

/// Interpolates at 0, 1, -1, 2, -1/2 and infinity, which rounds less than the usual 2 and -2.
#[derive(Clone, Copy)]
pub struct Four;

impl Scheme<6, 4> for Four {
    const STRIDE: usize = 1;
    const WEIGHTS: &[[f32; 3]] = &[
        [1.0, 0.0, 0.0],
        [-1.0 / 3.0, -1.0 / 3.0, -1.0 / 3.0],
        [1.0 / 3.0, -1.0 / 3.0, 1.0 / 3.0],
        [1.0 / 15.0, 2.0 / 15.0, 4.0 / 15.0],
        [-16.0 / 15.0, 8.0 / 15.0, -4.0 / 15.0],
        [0.0, 0.0, 1.0],
    ];
    const WEIGHT_OF: [usize; 6] = [0, 1, 2, 3, 4, 5];

    #[inline(always)]
    fn spread<S: Simd>([a, b, c, d, e, f]: [Vector<S>; 6]) -> [Vector<S>; 6] {
        let (odd, even) = (d - b, e - c);
        [
            odd.mul_add(-1.5, c.mul_add(-2.0, a + e)),
            c.mul_add(-2.5, d.mul_add(-0.5, e - b)),
            d.mul_add(-2.5, c.mul_add(0.5, e + b)),
            odd.mul_add(0.5, even),
            odd.mul_add(-2.0, even),
            even.mul_add(-1.5, d.mul_add(-2.0, b + f)),
        ]
    }

    #[inline(always)]
    fn collect<S: Simd>([a, b, c, d, e, f]: [Vector<S>; 6]) -> [Vector<S>; 4] {
        let (sum, difference) = (b + c, b - c);
        [
            a + sum + (d + e),
            d.mul_add(2.0, e.mul_add(-0.5, difference)),
            d.mul_add(4.0, e.mul_add(0.25, sum)),
            d.mul_add(8.0, e.mul_add(-0.125, difference + f)),
        ]
    }
}

/// Interpolates the outer taps at 0, 1 and infinity.
#[derive(Clone, Copy)]
pub struct StridedTwo;

impl Scheme<5, 2> for StridedTwo {
    const STRIDE: usize = 2;
    const WEIGHTS: &[[f32; 3]] = &[[1.0, 0.0, 0.0], [1.0, 0.0, 1.0], [0.0, 0.0, 1.0], [0.0, 1.0, 0.0]];
    const SUMS_AS_IT_GOES: bool = true;
    const WEIGHT_OF: [usize; 5] = [0, 1, 2, 3, 3];

    #[inline(always)]
    fn spread<S: Simd>([a, p, b, q, c]: [Vector<S>; 5]) -> [Vector<S>; 5] {
        [a - b, b, c - b, p, q]
    }

    #[inline(always)]
    fn collect<S: Simd>([a, b, c, p, q]: [Vector<S>; 5]) -> [Vector<S>; 2] {
        [a + b + p, b + c + q]
    }
}

/// Interpolates the outer taps at 0, 1, -1, 2 and infinity.
#[derive(Clone, Copy)]
pub struct StridedFour;

impl Scheme<9, 4> for StridedFour {
    const STRIDE: usize = 2;
    const WEIGHTS: &[[f32; 3]] = &[
        [0.5, 0.0, 0.0],
        [-0.5, 0.0, -0.5],
        [-1.0 / 6.0, 0.0, 1.0 / 6.0],
        [1.0 / 6.0, 0.0, 1.0 / 3.0],
        [0.0, 0.0, 1.0],
        [0.0, 1.0, 0.0],
    ];
    const WEIGHT_OF: [usize; 9] = [0, 1, 2, 3, 4, 5, 5, 5, 5];

    #[inline(always)]
    fn spread<S: Simd>([a, p, b, q, c, r, d, s, e]: [Vector<S>; 9]) -> [Vector<S>; 9] {
        let odd = d - b;
        let (at_one, at_minus_one) = (b.mul_add(-2.0, d - c), b.mul_add(2.0, c.mul_add(-3.0, d)));
        [(a - c).mul_add(2.0, odd), at_one, at_minus_one, odd, odd.mul_add(-2.0, e - c), p, q, r, s]
    }

    #[inline(always)]
    fn collect<S: Simd>([a, b, c, d, e, p, q, r, s]: [Vector<S>; 9]) -> [Vector<S>; 4] {
        let (sum, difference) = (b + c, b - c);
        [a + sum + (d + p), d.mul_add(2.0, difference + q), d.mul_add(4.0, sum + r), d.mul_add(8.0, difference + e) + s]
    }
}
