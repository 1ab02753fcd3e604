//! The inner loop of training's convolutions: a matrix product whose left operand is read through two tables of
//! offsets. Each sum adds its terms in the order of the depth.

use std::ops::Range;

use crate::cpu::gemm::{Start, load_vectors};
use crate::cpu::raw::{Matrix, MatrixMut};
use crate::cpu::simd::*;

/// Offsets into a slice.
pub struct Offsets {
    values: Vec<u32>,
    largest: usize,
}

impl Offsets {
    pub fn new(offsets: impl Iterator<Item = usize>) -> Self {
        let values: Vec<_> = offsets.map(|offset| u32::try_from(offset).expect("a band is small")).collect();
        Self { largest: values.iter().max().map_or(0, |&largest| largest as usize), values }
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }
}

/// Proof that the processor multiplies pairs of BF16 values, at twice the rate of FP32.
#[derive(Clone, Copy)]
pub struct Bf16(#[cfg(target_arch = "x86_64")] fearless_simd::Avx512);

impl Bf16 {
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub fn detect(isa: Isa) -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        return isa.0.as_avx512().filter(|_| is_x86_feature_detected!("avx512bf16")).map(Self);
        #[cfg(not(target_arch = "x86_64"))]
        None
    }
}

/// As many sums as fit in registers: `output[targets[r]] = start + sum of left[rows[r] + depth[d]] * right[d]`.
/// Each row of `left` and `right` is one such operand, and the products of all are added.
pub struct Block<'a> {
    pub left: Matrix<'a>,
    pub rows: &'a [u32],
    pub depth: (&'a Offsets, Range<usize>),
    /// As many values as the output is wide, for each step of the depth.
    pub right: Matrix<'a>,
    pub output: MatrixMut<'a>,
    pub targets: &'a [u32],
    pub start: Start<'a>,
}

impl Block<'_> {
    /// With `pairs`, each cell of both operands holds two BF16 values, and the vectors are AVX-512's.
    #[inline(never)]
    pub fn run<S: Simd, const ROWS: usize, const VECTORS: usize>(&mut self, simd: S, pairs: Option<Bf16>) {
        match pairs {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: a `Bf16` exists only where the processor has these instructions.
            Some(Bf16(avx512)) if lanes::<S>() == 16 => unsafe { self.run_pairs::<ROWS, VECTORS>(avx512) },
            _ => {
                assert!(pairs.is_none());
                vectorised!(@with simd => self.accumulate::<S, ROWS, VECTORS>(simd, #[inline(always)] |sum, a, b| {
                    a.mul_add(b, sum)
                }));
            }
        }
    }

    /// It names all that [`fearless_simd::Avx512`] does, or that token's operations could not be inlined.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512bf16,adx,aes,avx512bitalg,avx512bw,avx512cd,avx512dq,avx512f,avx512ifma")]
    #[target_feature(enable = "avx512vbmi,avx512vbmi2,avx512vl,avx512vnni,avx512vpopcntdq,bmi1,bmi2,cmpxchg16b,fma")]
    #[target_feature(enable = "fxsr,gfni,lzcnt,movbe,pclmulqdq,popcnt,rdrand,rdseed,sha,vaes,vpclmulqdq")]
    #[target_feature(enable = "xsave,xsavec,xsaveopt,xsaves")]
    fn run_pairs<const ROWS: usize, const VECTORS: usize>(&mut self, simd: fearless_simd::Avx512) {
        use std::arch::x86_64::{__m512, __m512bh, _mm512_dpbf16_ps};
        self.accumulate::<_, ROWS, VECTORS>(simd, |sum, a, b| {
            // SAFETY: both types are 64 bytes of any value.
            let [a, b] = unsafe { std::mem::transmute::<[__m512; 2], [__m512bh; 2]>([a.into(), b.into()]) };
            _mm512_dpbf16_ps(sum.into(), a, b).simd_into(simd)
        });
    }

    #[inline(always)]
    fn accumulate<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        add_product: impl Fn(Vector<S>, Vector<S>, Vector<S>) -> Vector<S>,
    ) {
        let (width, (table, span)) = (VECTORS * lanes::<S>(), self.depth.clone());
        let (depth, mut output) = (&table.values[span], self.output.reborrow());
        assert!(self.rows.len() == self.targets.len() && !self.rows.is_empty() && output.columns() == width);

        // A ragged block repeats its last row.
        let last = self.rows.len() - 1;
        let mut sums = [[splat(simd, 0.0); VECTORS]; ROWS];
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                output.reborrow().freeze().prefetch(self.targets[row.min(last)] as usize + ROWS, vector * lanes::<S>());
            }
            match self.start {
                Start::Zero => {}
                Start::Bias(bias) => sums[row] = load_vectors(simd, bias),
                Start::Output => sums[row] = load_vectors(simd, output.row(self.targets[row.min(last)] as usize)),
            }
        }
        for operand in 0..self.left.rows() {
            let mut inputs: [&[f32]; ROWS] = [&[]; ROWS];
            for row in 0..ROWS {
                inputs[row] = &self.left.row(operand)[self.rows[row.min(last)] as usize..][..=table.largest];
            }
            for (&offset, right) in depth.iter().zip(self.right.row(operand)[..depth.len() * width].chunks_exact(width))
            {
                let weights: [_; VECTORS] = load_vectors(simd, right);
                for row in 0..ROWS {
                    // SAFETY: no offset is past `largest`, and each input was just cut to reach that far.
                    let value = splat(simd, *unsafe { inputs[row].get_unchecked(offset as usize) });
                    for vector in 0..VECTORS {
                        sums[row][vector] = add_product(sums[row][vector], value, weights[vector]);
                    }
                }
            }
        }
        for row in 0..ROWS {
            let values = output.row(self.targets[row.min(last)] as usize);
            for vector in 0..VECTORS {
                store(sums[row][vector], values, vector * lanes::<S>());
            }
        }
    }
}
