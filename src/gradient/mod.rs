//! Runs a graph forward and backward on either device.
//!
//! `rules` rewrites each op as a few `step`s, and `tape` adds the steps that give their gradients. So a gradient rule
//! is stated once, and an `engine` only has to run steps. [`Differentiator`] takes the gradients of any graph, and
//! [`Learner`] trains a detector a batch at a time.

mod batch;
mod differentiator;
pub(crate) mod engine;
mod learner;
pub(crate) mod program;
mod rules;
pub(crate) mod step;
mod tape;
mod touched;
mod update;

pub use batch::{BoxLoss, Collage, Example, Loss, LossSums, Piece, Pixels, Truth};
pub use differentiator::{Differentiator, DifferentiatorOptions, Gradients};
pub use learner::{Learner, LearnerOptions, MemoryNeed, State};
pub use update::{Group, Optimizer, Update};
