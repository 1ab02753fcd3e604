//! Turns the tensors that a file stores into [`Weights`].

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use safetensors::{Dtype, SafeTensorError, SafeTensors};

use super::{Tensor, Weights};
use crate::graph::{BATCH_NORM_EPSILON, BOX_BINS};
use crate::{Error, Result};

/// The counters of PyTorch's batch norm and of the `thop` profiler.
const IGNORED_SUFFIXES: [&str; 3] = [".num_batches_tracked", "total_ops", "total_params"];
/// Ultralytics keeps the distances of the box bins, which our decoding has built in, as a tensor.
const BIN_TABLE_SUFFIX: &str = ".dfl.conv.weight";

pub fn damaged(error: SafeTensorError) -> Error {
    Error::Weights(format!("not a whole safetensors file or a PyTorch checkpoint; it may be cut off ({error})"))
}

pub fn is_ignored(name: &str) -> bool {
    IGNORED_SUFFIXES.iter().any(|end| name.ends_with(end))
}

pub fn widen(name: &str, dtype: Dtype, data: &[u8]) -> Result<Vec<f32>> {
    match dtype {
        Dtype::F32 => Ok(bytemuck::pod_collect_to_vec(data)),
        Dtype::F16 => Ok(bytemuck::pod_collect_to_vec::<_, f16>(data).to_f32_vec()),
        Dtype::BF16 => Ok(bytemuck::pod_collect_to_vec::<_, bf16>(data).to_f32_vec()),
        other => Err(Error::Weights(format!("tensor {name:?} is {other}, not F16, BF16 or F32"))),
    }
}

pub fn check_finite(name: &str, tensor: &Tensor) -> Result<()> {
    let finite = tensor.values.iter().fold(true, |finite, value| finite & value.is_finite());
    finite.then_some(()).ok_or_else(|| Error::Weights(format!("tensor {name:?} holds a value that is not finite")))
}

fn check_bin_table(name: &str, table: &Tensor) -> Result<()> {
    // A moving average of the constants drifts by its rounding errors.
    let in_place = |(bin, distance): (usize, &f32)| (distance - bin as f32).abs() < 0.01;
    let standard = table.values.len() == BOX_BINS && table.values.iter().enumerate().all(in_place);
    let fault = || Error::Weights(format!("tensor {name:?} is not 0 to {}: these are other box bins", BOX_BINS - 1));
    standard.then_some(()).ok_or_else(fault)
}

impl Weights {
    pub(crate) fn from_safetensors(bytes: &[u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).map_err(damaged)?;
        Self::from_stored(file.iter().filter(|(name, _)| !is_ignored(name)).map(|(name, view)| {
            Ok((Tensor { shape: view.shape().to_vec(), values: widen(name, view.dtype(), view.data())? }, name.into()))
        }))
    }

    /// From a file's tensors, each with its name.
    pub(crate) fn from_stored(tensors: impl Iterator<Item = Result<(Tensor, String)>>) -> Result<Self> {
        let mut weights = Self::default();
        for stored in tensors {
            let (tensor, name) = stored?;
            check_finite(&name, &tensor)?;
            if name.ends_with(BIN_TABLE_SUFFIX) {
                check_bin_table(&name, &tensor)?;
            } else {
                weights.insert(&name, tensor);
            }
        }
        weights.restore_folded_norms();
        Ok(weights)
    }

    /// A file saved with batch norm folded has a `conv.bias` in its place: make that a batch norm that only shifts.
    fn restore_folded_norms(&mut self) {
        let layers = self.tensors.keys().filter_map(|name| name.strip_suffix(".conv.bias"));
        let folded: Vec<_> =
            layers.filter(|layer| self.get(&format!("{layer}.bn.bias")).is_none()).map(String::from).collect();
        for layer in folded {
            let Some(bias) = self.tensors.remove(&format!("{layer}.conv.bias")) else { continue };
            for (name, value) in [("weight", 1.0), ("running_mean", 0.0), ("running_var", 1.0 - BATCH_NORM_EPSILON)] {
                let constant = Tensor { shape: bias.shape.clone(), values: vec![value; bias.values.len()] };
                self.insert(&format!("{layer}.bn.{name}"), constant);
            }
            self.insert(&format!("{layer}.bn.bias"), bias);
        }
    }
}
