//! What a back end runs for a frame, launch by launch.

use std::time::Duration;

use crate::graph::Shape;

/// A kernel launch on a GPU, or one threaded pass on the CPU. Amounts are for the whole batch.
#[derive(Clone, Debug)]
pub struct LaunchInfo {
    /// The kernel, as a profiler shows it.
    pub name: String,
    /// The layers fused in it. Empty for the letterbox and NMS, which are no part of the network.
    pub layers: Vec<String>,
    /// The tile or method that was picked.
    pub choice: String,
    /// The last map that it computes, for one image.
    pub shape: Option<Shape>,
    /// Those of its layers, without padding or recomputed halos.
    pub flops: u64,
    /// Its input and output maps, each counted once.
    pub map_bytes: u64,
    pub weight_bytes: u64,
    /// In a frame it computes only the boxes whose scores pass, and so does fewer than `flops`.
    pub skips_weak_boxes: bool,
    pub gpu: Option<GpuLaunch>,
}

#[derive(Clone, Debug)]
pub struct GpuLaunch {
    pub grid: [usize; 3],
    pub threads: usize,
    /// Static and dynamic, for one block.
    pub shared_bytes: usize,
    /// For one thread, as is `local_bytes`, which is zero unless the kernel spills.
    pub registers: usize,
    pub local_bytes: usize,
    /// How many blocks fit one multiprocessor.
    pub resident_blocks: usize,
    /// The earlier launches that it waits for.
    pub parents: Vec<usize>,
}

/// Where the time of one batch of frames went.
#[derive(Clone, Debug)]
pub struct FrameTimes {
    /// From frames to boxes, by the caller's clock.
    pub whole: Duration,
    /// One a launch. The CPU times each where it runs within the frame. A GPU overlaps them there, so it runs each
    /// again, alone and several times in a row.
    pub launches: Vec<Duration>,
}
