//! How the CUDA back end uses a card, and the kernels that no op case reaches.

mod disassembly;
mod fit;
mod resources;
mod simulator;
#[cfg(feature = "train")]
mod stem;
#[cfg(feature = "train")]
mod training;
