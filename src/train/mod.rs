//! Takes a labelled set to a trained model.
//!
//! A [`Trainer`] runs an epoch at a time, and tells a callback how far it is. It writes no file: a [`Checkpoint`] holds
//! all that a run has to show, and all that it needs to go on.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! use gdfc::ImageSize;
//! use gdfc::train::{Resources, Sets, Settings, Start, Trainer};
//!
//! let sets = Sets::open("field/data.yaml")?;
//! let start = Start::fresh("gdfc-yolo-n".parse()?, sets.names(), ImageSize::new(320, 320)?, 0)?;
//! let mut watch = |_| ControlFlow::Continue(());
//! let mut trainer = Trainer::new(&start, &sets, &Settings::default(), &Resources::default(), &mut watch)?;
//! while trainer.ending().is_none() {
//!     println!("{:?}", trainer.run_epoch(&mut watch)?);
//! }
//! std::fs::write("best.safetensors", trainer.checkpoint()?.best()?.to_safetensors()?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod augment;
mod checkpoint;
mod drawn;
mod fresh;
mod loader;
mod picture;
mod progress;
mod resources;
mod schedule;
mod sets;
mod settings;
mod start;
mod trainer;
mod validation;

pub use checkpoint::Checkpoint;
pub use drawn::drawn_photo;
pub use loader::Loader;
pub use progress::{Ending, Epoch, Progress, Validation, Watch};
pub use resources::{Budget, Resources};
pub use schedule::Schedule;
pub use sets::Sets;
pub use settings::{Best, Method, Settings};
pub use start::{Carried, Start};
pub use trainer::Trainer;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Random numbers that depend on nothing but the seed, what they are for, and their place, such as epoch and sample.
fn random(seed: u64, purpose: &str, place: &[usize]) -> fastrand::Rng {
    let bytes: Vec<_> = purpose.bytes().chain(place.iter().flat_map(|&index| (index as u64).to_le_bytes())).collect();
    fastrand::Rng::with_seed(xxh3_64_with_seed(&bytes, seed))
}

/// Evenly spread over `-reach..reach`.
fn within(random: &mut fastrand::Rng, reach: f64) -> f64 {
    (2.0 * random.f64() - 1.0) * reach
}
