//! The two limits of a device's roofline, measured on it.

use std::time::Duration;

use serde::Serialize;

use crate::Result;

/// What the best of a few tries reached.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ceilings {
    /// Of a loop that touches no memory: FP16 `mma.sync` with FP32 sums on a GPU, FP32 multiply-adds on the CPU.
    pub flops_per_second: f64,
    /// Read plus written, by a copy far larger than the caches.
    pub bytes_per_second: f64,
}

impl Ceilings {
    /// The least time in which this much work can be done.
    pub fn floor(&self, flops: u64, bytes: u64) -> Duration {
        Duration::from_secs_f64((flops as f64 / self.flops_per_second).max(bytes as f64 / self.bytes_per_second))
    }
}

/// `amount` a second, in the fastest of a few runs.
pub(crate) fn best_rate(amount: usize, mut run: impl FnMut() -> Result<Duration>) -> Result<f64> {
    const TRIES: usize = 6;
    (0..TRIES).try_fold(0.0, |best: f64, _| Ok(best.max(amount as f64 / run()?.as_secs_f64())))
}
