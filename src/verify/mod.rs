//! Checks a device against PyTorch's stored results and against the CPU path. `docs/verify.md` has the method.

mod case;
mod cases;
mod check;
mod compare;
mod leaf;
#[cfg(test)]
mod letterbox_tests;
mod outputs;
pub(crate) mod plain;
mod subject;
#[cfg(feature = "train")]
mod training;

pub use case::{Case, Pattern};
pub use cases::cases;
pub use check::{Check, leaf_input};
pub use compare::{Difference, Expected, relative_error, tolerance};
pub use leaf::Leaf;
pub use outputs::Outputs;
pub use subject::Subject;
#[cfg(feature = "train")]
pub use training::{
    CollageCase, GradientCase, KnownMiss, StepCase, TrainingCheck, TrainingSubject, UpdateCase, training_checks,
};
