//! What the CPU and CUDA do for a [`Program`](super::program::Program).

use std::time::Duration;

use super::step::Array;
use super::{Example, Update};
use crate::plan::View;
use crate::{Device, LaunchInfo, Memory, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// The steps before [`Program::backward`](super::program::Program::backward).
    Forward,
    /// The rest, once after each forward pass.
    Backward,
}

/// How to run a program. The device is never [`Device::Auto`].
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub device: Device,
    pub threads: Option<usize>,
    pub memory: Memory,
    /// A CPU that has BF16 products may use them in convolutions.
    pub amp: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct MemoryNeed {
    pub bytes: u64,
    /// What a card has free. `None` for the CPU, where the caller knows best what else needs memory.
    pub available: Option<u64>,
}

/// A program compiled for one device. Maps cross this boundary as `[image][row][column][channel]`.
pub trait Engine: Send {
    fn write(&mut self, array: Array, values: &[f32]) -> Result<()>;

    fn read(&mut self, array: Array) -> Result<Vec<f32>>;

    /// For a view of one of [`Program::kept`](super::program::Program::kept).
    fn write_map(&mut self, view: View, values: &[f32]) -> Result<()>;

    fn read_map(&mut self, view: View) -> Result<Vec<f32>>;

    /// For a program with no [`Score`](super::step::Score).
    fn run(&mut self, pass: Pass) -> Result<()>;

    /// Draws one example an image into the input, as RGB over 255, and runs every step.
    fn learn(&mut self, examples: &[Example], loss_scale: f32) -> Result<()>;

    /// Applies and empties the gradients, and returns their norm before clipping. If that is not finite, it only
    /// empties them.
    fn update(&mut self, update: &Update) -> Result<f32>;

    /// Every launch of [`Engine::learn`] and then of [`Engine::update`], in order.
    fn launches(&self) -> Result<Vec<LaunchInfo>>;

    /// The time of each of those for this batch. The parameters and the optimizer's state are spoilt afterwards.
    fn time_launches(&mut self, examples: &[Example], update: &Update) -> Result<Vec<Duration>>;
}
