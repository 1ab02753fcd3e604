//! An architecture with its weights and class names, and the files that hold one.

#[cfg(feature = "checkpoints")]
mod checkpoint;
mod file;

use std::path::Path;
use std::sync::Arc;

use self::file::Metadata;
use crate::error::require;
use crate::file::read_at_most;
use crate::graph::Graph;
use crate::weights::Weights;
use crate::{Architecture, Error, ImageSize, Result};

const SHIPPED: &[u8] = include_bytes!("../../weights/gdfc-yolo-n.safetensors");

/// Immutable, cheap to clone, and shared by any number of [`Detector`](crate::Detector)s and threads.
#[derive(Clone, Debug)]
pub struct Model {
    architecture: Architecture,
    names: Arc<[String]>,
    image_size: ImageSize,
    weights: Arc<Weights>,
}

impl Model {
    pub const MAX_CLASSES: usize = 4096;
    /// Several times the largest model in FP32.
    pub const MAX_FILE_BYTES: u64 = 1 << 30;

    /// The default model, which is built into the library: nine bean and strawberry diseases.
    pub fn shipped() -> Result<Self> {
        Self::from_bytes(SHIPPED)
    }

    /// Reads a safetensors file or, with the `checkpoints` feature, an Ultralytics `.pt`. Its name plays no part.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let failed = |problem: String| Error::File { path: path.into(), problem };
        let bytes = read_at_most(path, Self::MAX_FILE_BYTES).map_err(|error| failed(error.to_string()))?;
        let bytes = bytes.ok_or_else(|| failed("weights may take 1 GiB at most".into()))?;
        Self::from_bytes(&bytes).map_err(|error| failed(error.to_string()))
    }

    /// Reads the contents of a file as [`load`](Self::load) does.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        read_model(bytes)
    }

    /// The contents of a safetensors file that gives back exactly this model. Equal models give equal bytes.
    pub fn to_safetensors(&self) -> Result<Vec<u8>> {
        file::write_safetensors(self)
    }

    /// What the metadata leaves out, the tensors or the defaults tell.
    pub(crate) fn described(weights: Weights, metadata: Metadata) -> Result<Self> {
        let classes = class_count(&weights)?;
        let names = metadata.names.unwrap_or_else(|| numbered_names(classes));
        if names.len() != classes {
            return Err(Error::Weights(format!("`names` lists {}, but there are {classes} classes", names.len())));
        }
        let architecture = metadata.architecture.map_or_else(|| recognise(&weights), Ok)?;
        Self::new(architecture, names, metadata.image_size.unwrap_or_default(), weights)
    }

    /// Fails unless the weights are exactly those of the architecture with one class a name.
    pub fn new(
        architecture: Architecture,
        names: Vec<String>,
        image_size: ImageSize,
        weights: Weights,
    ) -> Result<Self> {
        check_classes(names.len())?;
        let fit = weights.check(&architecture.graph(names.len(), image_size));
        fit.map_err(|error| Error::Weights(format!("these are not {architecture}'s weights: {error}")))?;
        Ok(Self { architecture, names: names.into(), image_size, weights: Arc::new(weights) })
    }

    /// A model with [`Weights::seeded`], good for timing and checking but not for detecting.
    pub fn seeded(architecture: Architecture, classes: usize) -> Result<Self> {
        check_classes(classes)?;
        let weights = Weights::seeded(&architecture.graph(classes, ImageSize::default()));
        Self::new(architecture, numbered_names(classes), ImageSize::default(), weights)
    }

    pub fn architecture(&self) -> Architecture {
        self.architecture
    }

    /// One a class.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The size stored with the weights, else 640.
    pub fn image_size(&self) -> ImageSize {
        self.image_size
    }

    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    pub fn graph(&self, size: ImageSize) -> Graph {
        self.architecture.graph(self.names.len(), size)
    }
}

/// The number that PyTorch pickled at the start of its files before version 1.6.
const OLD_TORCH_MAGIC: [u8; 10] = [0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];

/// Tells the formats apart by their first bytes.
fn read_model(bytes: &[u8]) -> Result<Model> {
    let is_old_torch = || bytes.windows(OLD_TORCH_MAGIC.len()).take(16).any(|found| found == OLD_TORCH_MAGIC);
    match bytes {
        #[cfg(feature = "checkpoints")]
        [b'P', b'K', 3, 4, ..] => checkpoint::load(bytes),
        #[cfg(not(feature = "checkpoints"))]
        [b'P', b'K', 3, 4, ..] => Err(Error::Weights(
            "a PyTorch checkpoint needs gdfc's `checkpoints` feature: turn it on, or use `gdfc convert`".into(),
        )),
        _ if is_old_torch() => Err(Error::Weights(
            "saved in the format of PyTorch before 1.6: load it in a newer PyTorch and save it again".into(),
        )),
        _ => file::read_safetensors(bytes),
    }
}

pub(crate) fn check_classes(classes: usize) -> Result<()> {
    require!(
        (1..=Model::MAX_CLASSES).contains(&classes),
        "a model has 1 to {} classes, not {classes}",
        Model::MAX_CLASSES
    );
    Ok(())
}

fn numbered_names(classes: usize) -> Vec<String> {
    (0..classes).map(|class| format!("class{class}")).collect()
}

/// The length of the head's last class bias.
fn class_count(weights: &Weights) -> Result<usize> {
    let bias = weights.iter().find(|(name, _)| name.ends_with(".cv3.0.2.bias"));
    let (_, bias) = bias.ok_or_else(|| Error::Weights("not a detector: no tensor is named *.cv3.0.2.bias".into()))?;
    check_classes(bias.values().len())?;
    Ok(bias.values().len())
}

/// No architecture has fewer. A file with under half as many lacks more than it has, so it resembles none.
const FEWEST_TENSORS: usize = 200;

/// The first architecture that fits, or else the nearest, so that the error lists only the real differences.
fn recognise(weights: &Weights) -> Result<Architecture> {
    let (classes, tensors) = (class_count(weights)?, weights.iter().count());
    let unknown = || Error::Weights("the tensors resemble none of YOLO11, YOLOv8, GDFC-YOLO and PYOLO".into());
    if tensors < FEWEST_TENSORS / 2 {
        return Err(unknown());
    }
    let last_filters = weights.iter().find(|(name, _)| name.ends_with(".cv3.0.2.weight"));
    let class_width = last_filters.and_then(|(_, filters)| filters.shape().get(1).copied());
    let distance =
        |architecture: Architecture| weights.mismatches(&architecture.graph(classes, ImageSize::default())).len();
    let mut nearest = None;
    for plain in Architecture::all() {
        let widened = class_width.and_then(|width| plain.with_class_width(width).ok()).unwrap_or(plain);
        let away = distance(widened);
        nearest = nearest.filter(|&(least, _, _)| least <= away).or(Some((away, plain, widened)));
        if away == 0 {
            break;
        }
    }
    let (away, plain, widened) = nearest.filter(|&(away, _, _)| away < tensors).ok_or_else(unknown)?;
    Ok(if distance(plain) <= away { plain } else { widened })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_architecture_has_fewer_tensors_than_recognising_assumes() {
        let tensors = |architecture: Architecture| architecture.graph(1, ImageSize::default()).parameters().len();
        assert!(Architecture::all().map(tensors).min() >= Some(FEWEST_TENSORS));
    }
}
