//! Runs a gradient program on a card: one graph of kernels for a step, and one for an update.
//!
//! `lower` has each step's launcher add its launches to a `launch::Builder`. `schedule` orders those by what they touch
//! and places their buffers, `storage` allocates them, and `engine` runs the graphs.

mod arrays;
mod attention;
mod collage;
mod contract;
mod conv;
mod depthwise;
mod elementwise;
mod engine;
mod launch;
mod lower;
mod max_pool;
mod norm;
mod params;
mod sample;
mod schedule;
mod score;
mod storage;
mod sums;
mod update;
mod upload;

use super::driver::Context;
use super::usable_card;
use crate::autodiff::MemoryNeed;
use crate::autodiff::engine::Engine;
use crate::autodiff::program::Program;
use crate::{Memory, Result};

pub fn compile(program: &Program, ordinal: usize, memory: Memory) -> Result<Box<dyn Engine>> {
    let context = Context::of(&usable_card(ordinal)?)?;
    Ok(Box::new(engine::CudaEngine::new(context, program, lower::lower(program, &context.card)?, memory)?))
}

pub fn memory_need(program: &Program, ordinal: usize, memory: Memory) -> Result<MemoryNeed> {
    let context = Context::of(&usable_card(ordinal)?)?;
    let bytes = engine::need(program, &lower::lower(program, &context.card)?, memory);
    Ok(MemoryNeed { bytes: bytes as u64, available: Some(context.free_bytes()? as u64) })
}
