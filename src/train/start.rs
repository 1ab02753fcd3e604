//! The weights that a run begins with: fresh, or as many as fit from another model.

use xxhash_rust::xxh3::xxh3_64;

use super::fresh;
use crate::data::match_classes;
use crate::graph::{Graph, block_of};
use crate::weights::{Tensor, Weights};
use crate::{Architecture, ImageSize, Model, Result};

#[derive(Clone, Debug)]
pub struct Start {
    pub model: Model,
    /// `None` from scratch.
    pub carried: Option<Carried>,
}

/// What fine-tuning takes from the model that it starts from.
#[derive(Clone, Debug, Default)]
pub struct Carried {
    /// Names of the tensors that carried over whole.
    pub kept: Vec<String>,
    /// Names of the others.
    pub fresh: Vec<String>,
    /// Classes whose rows of the head's last layers carried over.
    pub classes: Vec<String>,
    pub(super) source: u64,
}

/// The head is the last layer.
pub(super) fn head_number(graph: &Graph) -> usize {
    let head = graph.nodes().last().and_then(|node| block_of(&node.layer).strip_prefix("model.")?.parse().ok());
    head.expect("a model's layers are numbered")
}

pub(super) fn fingerprint(model: &Model) -> Result<u64> {
    Ok(xxh3_64(&model.to_safetensors()?))
}

impl Start {
    /// With one class a name.
    pub fn fresh(architecture: Architecture, names: &[String], size: ImageSize, seed: u64) -> Result<Self> {
        crate::model::check_classes(names.len())?;
        let weights = fresh::weights(&architecture.graph(names.len(), size), seed)?;
        Ok(Self { model: Model::new(architecture, names.to_vec(), size, weights)?, carried: None })
    }

    /// Takes every tensor of `source` whose name and shape fit, and its head's rows for classes of the same name.
    pub fn carrying(self, source: &Model) -> Result<Self> {
        let (model, size) = (&self.model, self.model.image_size());
        let [own_head, source_head] = [model, source].map(|of| format!("model.{}.", head_number(&of.graph(size))));
        let classes = match_classes(model.names(), &vec![false; model.names().len()], source.names())?;
        let (mut weights, mut carried) = (Weights::default(), Carried::default());
        for (name, fresh) in model.weights().iter() {
            // BiFPN moves the head to another number.
            let in_head = name.strip_prefix(&own_head);
            let found = source.weights().get(&in_head.map_or(name.into(), |rest| format!("{source_head}{rest}")));
            let has_class_rows = in_head.is_some_and(|rest| {
                matches!(rest.split('.').collect::<Vec<_>>()[..], ["cv3", _, "2", "weight" | "bias"])
            });
            let (tensor, is_whole) = match found {
                Some(found) if has_class_rows && have_rows(model, source, &own_head, &source_head) => {
                    let known = model.names().iter().zip(&classes).filter(|(_, class)| class.is_some());
                    carried.classes = known.map(|(name, _)| name.clone()).collect();
                    (with_rows(fresh, found, &classes)?, classes.iter().all(Option::is_some))
                }
                Some(found) if !has_class_rows && found.shape() == fresh.shape() => (found.clone(), true),
                _ => (fresh.clone(), false),
            };
            weights.insert(name, tensor);
            if is_whole { &mut carried.kept } else { &mut carried.fresh }.push(name.into());
        }
        carried.source = fingerprint(source)?;
        let model = Model::new(model.architecture(), model.names().to_vec(), size, weights)?;
        Ok(Self { model, carried: Some(carried) })
    }
}

/// A class's row means nothing on features of another width.
fn have_rows(model: &Model, source: &Model, own_head: &str, source_head: &str) -> bool {
    let width = |of: &Model, head: &str| of.weights()[&format!("{head}cv3.0.2.weight")].shape()[1];
    width(model, own_head) == width(source, source_head)
}

/// `classes` has the row of `found`, if any, for each row of `fresh`.
fn with_rows(fresh: &Tensor, found: &Tensor, classes: &[Option<usize>]) -> Result<Tensor> {
    let width = fresh.values().len() / classes.len();
    let rows = fresh.values().chunks(width).zip(classes);
    let values = rows.flat_map(|(row, class)| class.map_or(row, |class| &found.values()[class * width..][..width]));
    Tensor::new(fresh.shape().to_vec(), values.copied().collect())
}
