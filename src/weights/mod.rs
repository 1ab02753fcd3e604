//! Named tensors, in PyTorch's layouts.

pub(crate) mod seeded;
pub(crate) mod stored;

use std::collections::{BTreeMap, HashSet};

pub use seeded::noise;

use crate::error::require;
use crate::graph::Graph;
use crate::{Error, Result};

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

    #[cfg(feature = "checkpoints")]
    pub(crate) fn values_mut(&mut self, name: &str) -> Option<&mut [f32]> {
        self.tensors.get_mut(name).map(|tensor| &mut tensor.values[..])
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
