//! The one layer that calls the NVIDIA driver. Each owner frees what it holds, and each call leaves the calling
//! thread's current context as it found it.

mod context;
mod flight;
mod graph;
mod memory;
mod nvtx;
mod query;
mod stream;
mod tensor_map;

pub use context::{Context, Function};
pub use flight::Flight;
pub use graph::{KernelGraph, KernelNode, Launching};
pub use memory::{DeviceMemory, HostMemory, peak_allocated_bytes};
pub use query::{cards, version};
pub use stream::Stream;
pub use tensor_map::Boxes;

use cudarc::driver::DriverError;

use crate::{Error, Result};

/// Turns a driver's refusal into an error that says what was being done.
trait Doing<T> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T>;
}

impl<T> Doing<T> for Result<T, DriverError> {
    fn doing(self, action: impl std::fmt::Display) -> Result<T> {
        self.map_err(|error| {
            let words = error.error_string().map_or("unknown error".into(), |words| words.to_string_lossy());
            Error::Cuda { action: action.to_string(), cause: format!("{words} ({:?})", error.0) }
        })
    }
}
