//! The CUDA back end: our own kernels, launched through the driver alone as one graph a frame.
//!
//! `ops` splits the plan's steps into what kernels do. Each of the `launchers` offers ways to run some of those, with
//! an estimate from `cost`, and `choose` picks the cheapest cover. `program` holds the resulting launches, and
//! `backend` gives them memory and runs them. `tune` replaces the estimates with measurements.

mod abi;
mod backend;
pub(crate) mod ceilings;
mod choose;
mod cost;
mod driver;
mod every_class;
mod fragments;
mod images;
mod launchers;
mod ops;
mod probe;
mod program;
mod slot;
mod storage;
#[cfg(feature = "train")]
pub(crate) mod train;
mod tune;
mod upload;

pub(crate) use backend::CudaBackend;
pub use driver::peak_allocated_bytes;
pub use probe::{Card, Driver, compiled_architectures, driver, first_usable_card, usable_card};
pub use tune::{Trial, Tuned, tune};
