//! How to run a graph, and the limits on that.

use super::Device;
use crate::Result;
use crate::error::require;

pub const MAX_BATCH: usize = 1024;
pub const MAX_THREADS: usize = 1024;

/// How a plan's maps are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Memory {
    /// In one allocation, reusing the space of maps that are no longer needed.
    #[default]
    Arena,
    /// Each in an allocation of its own, so that all can be read after a run and checkers see an overrun.
    Separate,
}

#[derive(Clone, Copy, Debug)]
pub struct RunnerOptions {
    pub device: Device,
    /// Images a run, 1 to [`Runner::MAX_BATCH`](crate::Runner::MAX_BATCH).
    pub batch: usize,
    /// For the CPU path. `None` takes one a core.
    pub threads: Option<usize>,
    pub memory: Memory,
    /// On a GPU, launches kernels one by one rather than as a graph. It is slower, and suits profilers.
    pub plain_launches: bool,
    /// On a GPU, gives each layer a launch of its own, so that [`Runner::layer`](crate::Runner::layer) can read it. It
    /// is slower.
    pub unfused: bool,
}

impl Default for RunnerOptions {
    fn default() -> Self {
        Self {
            device: Device::Auto,
            batch: 1,
            threads: None,
            memory: Memory::Arena,
            plain_launches: false,
            unfused: false,
        }
    }
}

pub fn check_threads(threads: Option<usize>) -> Result<()> {
    let sensible = threads.is_none_or(|threads| (1..=MAX_THREADS).contains(&threads));
    require!(sensible, "the thread count is 1 to {MAX_THREADS}");
    Ok(())
}

pub fn check_batch(batch: usize) -> Result<()> {
    require!((1..=MAX_BATCH).contains(&batch), "a batch has 1 to {MAX_BATCH} images, not {batch}");
    Ok(())
}
