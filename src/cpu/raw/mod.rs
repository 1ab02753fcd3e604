//! All of the CPU path's `unsafe`, behind interfaces that safe code cannot misuse: a wrong index panics.

#[cfg(feature = "train")]
mod gather;
mod matrix;
mod team;

#[cfg(feature = "train")]
pub use gather::{Bf16, Block, Offsets};
pub use matrix::{Matrix, MatrixMut, Tile};
pub use team::Team;

/// Starts fetching the cache line at `index`, which may lie past `values`.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    prefetch_at(values.as_ptr().wrapping_add(index).cast());
}

/// Stable Rust has this hint only for x86.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn prefetch_at(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and at any address it changes nothing that a program can see.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
}

#[inline(always)]
pub fn prefetch_all(values: &[f32]) {
    values.chunks(super::storage::LINE).for_each(|line| prefetch(line, 0));
}
