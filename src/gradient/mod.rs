//! Runs a graph forward and backward on either device.
//!
//! [`Differentiator`] takes the gradients of any graph, and [`Learner`] trains a detector a batch at a time.

mod differentiator;
mod learner;
#[cfg(test)]
mod tests;

pub use differentiator::{Differentiator, DifferentiatorOptions, Gradients};
pub use learner::{Learner, LearnerOptions, State};

pub use crate::autodiff::{
    BoxLoss, Collage, Example, Group, Loss, LossSums, MemoryNeed, Optimizer, Piece, Pixels, Truth, Update,
};
