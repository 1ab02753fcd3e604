//! Ultralytics' YOLO11 and YOLOv8 checkpoints, and plain state dicts, as `torch.save` writes them.

mod archive;
mod arithmetic;
mod foreign;
mod modules;
mod pickle;

use archive::Archive;
use modules::Module;
use pickle::{Object, Pickle};

use super::file::{MAX_TENSORS, Metadata};
use super::recognise;
use crate::weights::Weights;
use crate::weights::stored::is_ignored;
use crate::{Error, ImageSize, Model, Result};

/// Of a module's or tensor's name. It also limits how deep modules nest.
const MAX_PATH_BYTES: usize = 256;
const MAX_CLASS_NAME_BYTES: usize = 1024;

/// Returns [`Error::Weights`] with the formatted message.
macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::Error::Weights(format!($($message)+)))
    };
}
use refuse;

pub(crate) fn load(bytes: &[u8]) -> Result<Model> {
    let (mut archive, pickle) = Archive::open(bytes)?;
    let pickle = Pickle::parse(&pickle)?;
    let root = pickle.root();
    // Ultralytics scores and ships the moving average of the weights.
    let keys = if is_module(root) { &[][..] } else { &["ema", "model", "state_dict", "model_state_dict"] };
    let saved = keys.iter().find_map(|key| root.get(key).filter(|saved| saved.entries().len() > 0)).unwrap_or(root);

    let modules = if is_module(saved) { Module::list(saved)? } else { Vec::new() };
    let tensors = if modules.is_empty() { state_dict(saved)? } else { Module::tensors(&modules)? };
    foreign::refuse_marked(&modules, tensors.iter().map(|(name, _)| name.as_str()))?;
    if let Some(head) = modules.iter().find(|module| module.class == "Detect")
        && let Some(strides) = head.attributes.get("stride")
    {
        foreign::refuse_other_levels(archive.tensor("the head's stride", strides)?.values())?;
    }
    foreign::refuse_unknown_classes(&modules)?;

    let tensors = tensors.into_iter().filter(|(name, _)| !is_ignored(name));
    let mut weights = Weights::from_stored(tensors.map(|(name, pickled)| Ok((archive.tensor(&name, pickled)?, name))))?;
    arithmetic::adopt_epsilons(&modules, &mut weights)?;

    let mut architecture = recognise(&weights)?;
    if arithmetic::has_linear_sppf(&modules) {
        architecture = architecture.with_linear_sppf();
    }
    let settings = [root.get("train_args"), saved.get("args")];
    let metadata = Metadata {
        architecture: Some(architecture),
        names: saved.get("names").or_else(|| root.get("names")).map(class_names).transpose()?,
        image_size: settings.into_iter().find_map(|settings| settings?.get("imgsz")).map(image_size).transpose()?,
    };
    let model = Model::described(weights, metadata)?;
    if !modules.is_empty() {
        arithmetic::check(&modules, architecture, &model.graph(model.image_size()))?;
    }
    Ok(model)
}

fn is_module(object: Object) -> bool {
    object.get("_modules").is_some()
}

/// The tensors by name, without the prefix that a wrapper such as `DataParallel` puts before each.
fn state_dict(saved: Object<'_>) -> Result<Vec<(String, Object<'_>)>> {
    if saved.entries().len() > MAX_TENSORS {
        refuse!("a state dict may have {MAX_TENSORS} tensors at most");
    }
    let named =
        saved.entries().map(|(key, tensor)| Some((key.text().filter(|key| key.len() <= MAX_PATH_BYTES)?, tensor)));
    let named: Vec<_> = named.collect::<Option<_>>().unwrap_or_default();
    let Some(prefix) = named.iter().find_map(|(name, _)| name.strip_suffix("model.0.conv.weight")) else {
        refuse!("a PyTorch file, but with neither a YOLO model nor its state dict");
    };
    Ok(named.iter().map(|&(name, tensor)| (name.strip_prefix(prefix).unwrap_or(name).into(), tensor)).collect())
}

/// From a list, or from a dictionary whose keys are the class numbers in any order.
fn class_names(names: Object) -> Result<Vec<String>> {
    let text = |name: Object| match name.text() {
        Some(text) => (text.len() <= MAX_CLASS_NAME_BYTES).then(|| text.into()),
        // YAML reads the name `7` as a number.
        None => name.number().map(|number| number.to_string()),
    };
    let by_number = || {
        let count = Some(names.entries().len()).filter(|count| (1..=Model::MAX_CLASSES).contains(count))?;
        let mut ordered = vec![None; count];
        for (key, name) in names.entries() {
            *ordered.get_mut(text(key)?.parse::<usize>().ok()?)? = Some(name);
        }
        ordered.into_iter().collect()
    };
    let listed = names.elements(Model::MAX_CLASSES).or_else(by_number);
    listed.and_then(|listed| listed.into_iter().map(text).collect()).ok_or_else(|| {
        Error::Weights(format!(
            "`names` is not a list or a map from 0 up of at most {} names, each of at most {MAX_CLASS_NAME_BYTES} bytes",
            Model::MAX_CLASSES
        ))
    })
}

/// One side, or height and width. Each is rounded up to a multiple of 32, as Ultralytics does.
fn image_size(size: Object) -> Result<ImageSize> {
    let sides = size.elements(2).unwrap_or_else(|| vec![size]);
    let side = |side: Option<&Object>| side?.count()?.checked_next_multiple_of(32);
    let Some((height, width)) = side(sides.first()).zip(side(sides.last())) else {
        refuse!("`imgsz` is neither one whole number nor two");
    };
    ImageSize::new(height, width).map_err(|error| Error::Weights(format!("`imgsz`: {error}")))
}
