//! Runs a gradient program on the CPU.

pub mod collage;
pub mod score;

use crate::gradient::MemoryNeed;
use crate::gradient::engine::{Engine, Placement};
use crate::gradient::program::Program;
use crate::{Error, Result};

pub fn compile(_: &Program, _: Placement) -> Result<Box<dyn Engine>> {
    Err(Error::Invalid("the CPU cannot train yet".into()))
}

pub fn memory_need(_: &Program, _: Placement) -> Result<MemoryNeed> {
    Err(Error::Invalid("the CPU cannot train yet".into()))
}
