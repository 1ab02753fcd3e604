//! Turns a graph into a `program` of steps that runs it forward and backward.
//!
//! `rules` rewrites each op as a few `step`s, and `tape` adds the steps that give their gradients. So a gradient rule
//! is stated once, and an `engine` only has to run steps.

mod batch;
pub mod engine;
pub mod program;
mod rules;
pub mod step;
mod tape;
mod touched;
mod update;

pub use batch::{BoxLoss, Collage, Example, Loss, LossSums, Piece, Pixels, Truth};
pub use engine::MemoryNeed;
pub use update::{Group, Optimizer, Update};
