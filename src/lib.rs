//! Plant-disease detection with GDFC-YOLO, PYOLO, YOLO11 and YOLOv8, on hand-written CUDA kernels or a vectorised CPU
//! path.
//!
//! ```
//! use gdfc::{Detector, DetectorOptions, Frame, Model, PixelFormat};
//!
//! let model = Model::shipped()?;
//! let mut detector = Detector::new(&model, &DetectorOptions::default())?;
//!
//! let pixels = vec![90; 320 * 240 * 3];
//! for found in detector.detect(Frame::new(&pixels, 320, 240, PixelFormat::Rgb)?)?.boxes {
//!     println!("{} {:.2} {:?}", model.names()[found.class], found.score, found.bounds);
//! }
//! # Ok::<(), gdfc::Error>(())
//! ```

mod backend;
mod ceilings;
mod cpu;
pub mod cuda;
#[cfg(feature = "data")]
pub mod data;
mod detect;
mod device;
mod error;
#[cfg(feature = "train")]
pub mod explain;
mod file;
#[cfg(feature = "train")]
pub mod gradient;
pub mod graph;
mod launch;
mod model;
pub mod models;
pub mod overlap;
#[cfg(feature = "photos")]
mod photo;
mod plan;
mod runner;
#[cfg(feature = "data")]
pub mod score;
mod tile;
#[cfg(feature = "train")]
pub mod train;
pub mod verify;
pub mod weights;

pub use backend::{Memory, Predictions};
pub use ceilings::Ceilings;
pub use detect::{Detection, Detections, Detector, DetectorOptions, Frame, ImageSize, PixelFormat, Thresholds};
pub use device::Device;
pub use error::{Error, Result};
pub use launch::{FrameTimes, GpuLaunch, LaunchInfo};
pub use model::Model;
pub use models::Architecture;
#[cfg(feature = "photos")]
pub use photo::{Detectors, Found, Photo};
pub use runner::{FeatureMap, Runner, RunnerOptions};
pub use tile::Tiling;
