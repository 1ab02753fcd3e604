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

#[cfg(feature = "train")]
mod autodiff;
mod backend;
mod boxes;
mod cpu;
pub mod cuda;
#[cfg(feature = "data")]
pub mod data;
mod detector;
mod dispatch;
mod error;
#[cfg(feature = "train")]
pub mod explain;
mod file;
mod frame;
#[cfg(feature = "train")]
pub mod gradient;
pub mod graph;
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

pub use backend::{Ceilings, Device, FrameTimes, GpuLaunch, LaunchInfo, Memory, Predictions, RunnerOptions};
pub use boxes::{Detection, Detections, Thresholds};
pub use detector::{Detector, DetectorOptions};
pub use error::{Error, Result};
pub use frame::{Frame, ImageSize, PixelFormat};
pub use model::Model;
pub use models::Architecture;
#[cfg(feature = "photos")]
pub use photo::{Detectors, Found, Photo};
pub use runner::{FeatureMap, Runner};
pub use tile::Tiling;
