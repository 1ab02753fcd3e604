//! The options that several commands share. Each holds as given, or is an error.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::RangedU64ValueParser;
use gdfc::data::DataSet;
use gdfc::{Architecture, Device, ImageSize, Model, Photo, Runner, Thresholds, Tiling};

use crate::terminal;

/// As in the GDFC-YOLO paper, so that sizes compare with its tables.
const SEEDED_CLASSES: usize = 7;

/// Options that contradict each other. The command exits as for any other wrong usage.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongUsage(pub String);

impl WrongUsage {
    pub const STATUS: u8 = 2;
}

/// Parses a count from 1 to `most`.
pub fn count_up_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

/// Picks one model, for commands that also work without trained weights.
#[derive(Args)]
pub struct ModelOptions {
    /// A safetensors file or an Ultralytics .pt [default: the shipped model]
    #[arg(long, value_name = "FILE")]
    pub weights: Option<PathBuf>,

    /// An architecture such as gdfc-yolo-s, yolo11-n or gdfc-yolo-s:df-neck=off, with seeded weights unless
    /// --weights is given
    #[arg(long, value_name = "NAME")]
    pub model: Option<Architecture>,

    /// Classes of a model with seeded weights [default: 7]
    #[arg(long, value_name = "N", value_parser = count_up_to(Model::MAX_CLASSES))]
    pub nc: Option<usize>,

    /// The network's input: 640, or height by width as 384x640, in multiples of 32 [default: the weights', else 640]
    #[arg(long, value_name = "SIZE")]
    pub imgsz: Option<ImageSize>,
}

impl ModelOptions {
    /// The model, and the input size to run it at.
    pub fn load(&self) -> Result<(Model, ImageSize)> {
        let model = match self.model {
            Some(architecture) if self.weights.is_none() => seeded_model(architecture, self.nc)?,
            _ => trained_model(self.weights.as_deref(), self.model, self.nc)?,
        };
        let size = self.imgsz.unwrap_or(model.image_size());
        Ok((model, size))
    }

    /// Where the weights come from, for people to read.
    pub fn weights_origin(&self) -> String {
        match (&self.weights, self.model) {
            (Some(file), _) => file.display().to_string(),
            (None, Some(_)) => "seeded".into(),
            (None, None) => "shipped".into(),
        }
    }
}

/// Picks one model, for commands that need trained weights.
#[derive(Args)]
pub struct TrainedOptions {
    /// A safetensors file or an Ultralytics .pt [default: the shipped model]
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,

    /// Fail unless the weights are of this architecture, such as gdfc-yolo-s
    #[arg(long, value_name = "NAME")]
    model: Option<Architecture>,

    /// The network's input: 640, or height by width as 384x640, in multiples of 32 [default: the weights', else 640]
    #[arg(long, value_name = "SIZE")]
    pub imgsz: Option<ImageSize>,
}

impl TrainedOptions {
    pub fn load(&self) -> Result<Model> {
        trained_model(self.weights.as_deref(), self.model, None)
    }
}

pub fn seeded_model(architecture: Architecture, classes: Option<usize>) -> Result<Model> {
    Ok(Model::seeded(architecture, classes.unwrap_or(SEEDED_CLASSES))?)
}

/// The model in `file`, or else the shipped one. It must agree with what `--model` and `--nc` say of it.
pub fn trained_model(file: Option<&Path>, architecture: Option<Architecture>, classes: Option<usize>) -> Result<Model> {
    let model = load_weights(file)?;
    let contradiction = |option: &str, given: &dyn Display, found: &dyn Display| {
        WrongUsage(match file {
            Some(file) => format!("{option} {given} contradicts {}, which has {found}", file.display()),
            None => format!("{option} {given} needs --weights: the shipped model has {found}"),
        })
    };
    if let Some(given) = architecture {
        let found = model.architecture();
        ensure!(given.describes(found), contradiction("--model", &given, &format_args!("the architecture {found}")));
    }
    if let Some(given) = classes {
        let found = model.names().len();
        ensure!(given == found, contradiction("--nc", &given, &format_args!("{found} classes")));
    }
    Ok(model)
}

#[derive(Args)]
pub struct DeviceOptions {
    /// auto, cpu, cuda or cuda:N. auto says what it took; cuda never falls back to the CPU
    #[arg(long, default_value = "auto")]
    pub device: Device,

    /// Threads for work on the CPU [default: one a core]
    #[arg(long, value_name = "N", value_parser = count_up_to(Runner::MAX_THREADS))]
    pub threads: Option<usize>,
}

impl DeviceOptions {
    /// The device to run on, never `Auto`. For `auto`, says on standard error which it is and why.
    pub fn resolve(&self) -> Result<Device> {
        let (device, why) = self.device.resolve()?;
        if self.device == Device::Auto {
            terminal::note(format_args!("device: {device} - {why}"));
        }
        Ok(device)
    }
}

/// The photo that a measurement starts from.
#[derive(Args)]
pub struct SourceOptions {
    /// The photo to detect in [default: a drawn leaf of 640 x 480]
    #[arg(long, value_name = "PHOTO")]
    pub source: Option<PathBuf>,
}

impl SourceOptions {
    pub const DRAWN_LEAF: &[u8] = include_bytes!("../../../samples/drawn-leaf.jpg");

    pub fn photo(&self) -> Result<Photo> {
        Ok(self.source.as_ref().map_or_else(|| Photo::decode(Self::DRAWN_LEAF), Photo::open)?)
    }
}

#[derive(Args)]
pub struct ThresholdOptions {
    /// Keep boxes whose score exceeds this
    #[arg(long, default_value_t = Thresholds::default().confidence)]
    conf: f32,

    /// Drop a box whose IoU with a better one of its class exceeds this
    #[arg(long, default_value_t = Thresholds::default().iou)]
    iou: f32,

    /// Keep at most this many boxes a photo, the best ones
    #[arg(long, value_name = "N", default_value_t = Thresholds::default().max_detections)]
    max_det: usize,
}

impl ThresholdOptions {
    pub fn checked(&self) -> Result<Thresholds> {
        let thresholds =
            Thresholds { confidence: self.conf, iou: self.iou, max_detections: self.max_det, every_class: false };
        thresholds.check().map_err(|error| WrongUsage(error.to_string()))?;
        let most = DataSet::MAX_BOXES;
        ensure!(self.max_det <= most, WrongUsage(format!("--max-det may be {most} at most")));
        Ok(thresholds)
    }
}

#[derive(Args)]
pub struct TileOptions {
    /// Search each photo in overlapping tiles, for things too small to see once it is shrunk to --imgsz
    #[arg(long)]
    tile: bool,

    /// The longer side of the smallest tiles, in the photo's pixels [default: that of --imgsz]
    #[arg(long, value_name = "N", requires = "tile")]
    tile_size: Option<usize>,

    /// The share of a side that neighbouring tiles have in common, 0.1 to 0.75
    #[arg(long, value_name = "SHARE", requires = "tile", default_value_t = Tiling::DEFAULT_OVERLAP)]
    tile_overlap: f32,
}

impl TileOptions {
    pub fn checked(&self) -> Result<Option<Tiling>> {
        let tiling = self.tile.then(|| Tiling::new(self.tile_size, self.tile_overlap)).transpose();
        Ok(tiling.map_err(|error| WrongUsage(error.to_string()))?)
    }
}

/// Those in `file`, or else the shipped model. What is wrong with a file may be a list.
pub fn load_weights(file: Option<impl AsRef<Path>>) -> Result<Model> {
    file.map_or_else(Model::shipped, Model::load).map_err(|error| match error {
        gdfc::Error::File { path, problem } => {
            terminal::Listing(format!("{}: {problem}", terminal::printable(&path.to_string_lossy()))).into()
        }
        error => error.into(),
    })
}
