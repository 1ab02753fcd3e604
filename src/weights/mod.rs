//! Named tensors, in PyTorch's layouts.

#[cfg(feature = "checkpoints")]
mod checkpoint;
mod file;
pub(crate) mod seeded;

use std::collections::{BTreeMap, HashSet};

pub(crate) use file::{Metadata, write_safetensors};
#[cfg(feature = "train")]
pub(crate) use file::{check_finite, widen};
pub use seeded::noise;

use crate::error::require;
use crate::graph::Graph;
use crate::{Error, Model, Result};

/// The number that PyTorch pickled at the start of its files before version 1.6.
const OLD_TORCH_MAGIC: [u8; 10] = [0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];

/// Tells the formats apart by their first bytes.
pub(crate) fn read_model(bytes: &[u8]) -> Result<Model> {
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

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    shape: Vec<usize>,
    values: Vec<f32>,
}

impl Tensor {
    pub fn new(shape: Vec<usize>, values: Vec<f32>) -> Result<Self> {
        let count = shape.iter().try_fold(1usize, |count, &side| count.checked_mul(side));
        require!(count == Some(values.len()), "{} values do not fill a tensor of shape {shape:?}", values.len());
        Ok(Self { shape, values })
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }
}

#[derive(Clone, Debug, Default)]
pub struct Weights {
    tensors: BTreeMap<String, Tensor>,
}

impl Weights {
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.tensors.get(name)
    }

    pub fn insert(&mut self, name: &str, tensor: Tensor) {
        self.tensors.insert(name.into(), tensor);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// Every way in which these tensors differ from the graph's parameters.
    pub(crate) fn mismatches(&self, graph: &Graph) -> Vec<String> {
        let wrong = graph.parameters().iter().filter_map(|wanted| match self.get(&wanted.name) {
            None => Some(format!("{} is missing", wanted.name)),
            Some(found) if found.shape == wanted.shape => None,
            Some(found) => Some(format!("{} has shape {:?}, not {:?}", wanted.name, found.shape, wanted.shape)),
        });
        let wanted: HashSet<_> = graph.parameters().iter().map(|parameter| &parameter.name).collect();
        let extra = self.tensors.keys().filter(|name| !wanted.contains(name));
        wrong.chain(extra.map(|name| format!("{} is not part of the model", name.escape_debug()))).collect()
    }

    /// Fails with all the mismatches at once.
    pub fn check(&self, graph: &Graph) -> Result<()> {
        let mismatches = self.mismatches(graph);
        if mismatches.is_empty() {
            return Ok(());
        }
        Err(Error::Weights(format!(
            "{} tensors do not fit the model:\n  {}",
            mismatches.len(),
            mismatches.join("\n  ")
        )))
    }
}

impl std::ops::Index<&str> for Weights {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        &self.tensors[name]
    }
}
