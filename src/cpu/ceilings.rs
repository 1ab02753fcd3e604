//! The most arithmetic and traffic that the processor gives our threads.

use std::hint::black_box;
use std::time::Instant;

use super::raw::Team;
use super::simd::*;
use super::storage::Floats;
use super::thread_count;
use crate::backend::best_rate;
use crate::{Ceilings, Result};

/// Enough independent sums to hide a multiply-add's latency, and few enough for AVX2's registers.
const CHAINS: usize = 12;
const ROUNDS: usize = 100_000;
const TASKS_A_THREAD: usize = 32;
const COPIED_FLOATS: usize = 32 << 20;
const TASK_FLOATS: usize = 1 << 18;

pub fn measure(threads: Option<usize>) -> Result<Ceilings> {
    let (isa, threads) = (Isa::choose()?, thread_count(threads));
    let mut team = Team::new(threads, 0)?;
    let tasks = TASKS_A_THREAD * threads;
    let flops_per_second = best_rate(tasks * ROUNDS * CHAINS * 2 * vectorised!(isa, simd => lanes_of(simd)), || {
        let start = Instant::now();
        team.for_each(0..tasks, |_, _| vectorised!(isa, simd => multiply_add(simd)));
        Ok(start.elapsed())
    })?;

    let (mut source, mut target) = (Floats::zeroed(COPIED_FLOATS)?, Floats::zeroed(COPIED_FLOATS)?);
    // Pages that were never written are all one page.
    source.fill(1.0);
    let bytes_per_second = best_rate(2 * size_of_val(&*source), || {
        let (start, pieces) = (Instant::now(), target.chunks_mut(TASK_FLOATS).zip(source.chunks(TASK_FLOATS)));
        team.for_each(pieces, |(to, from), _| black_box(to).copy_from_slice(from));
        Ok(start.elapsed())
    })?;
    Ok(Ceilings { flops_per_second, bytes_per_second })
}

#[inline(always)]
fn multiply_add<S: Simd>(simd: S) {
    // The sums settle at 1, far from denormals and overflow.
    let half = splat(simd, black_box(0.5));
    let mut sums = [half; CHAINS];
    for sum in &mut sums {
        *sum = splat(simd, black_box(2.0));
    }
    for _ in 0..ROUNDS {
        for chain in 0..CHAINS {
            sums[chain] = sums[chain].mul_add(half, half);
        }
    }
    let mut total = half;
    for sum in sums {
        total += sum;
    }
    black_box(total);
}
