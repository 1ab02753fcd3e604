//! A run at one moment, as one safetensors file. `docs/train.md` describes it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use half::f16;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use super::progress::best_epoch;
use super::schedule::LossScale;
use super::{Epoch, Settings};
use crate::gradient::State;
use crate::weights::stored::{check_finite, widen};
use crate::weights::{Tensor, Weights};
use crate::{Architecture, Error, ImageSize, Model, Result};

/// The newest format that this version reads, and the one that it writes.
const FORMAT: u64 = 1;
/// The only metadata key, as several would be written in a random order.
const KEY: &str = "checkpoint";
const BEST: &str = "best";
/// What a learner holds, and the prefix of its tensors.
pub(super) const STATES: [(State, &str); 5] = [
    (State::Parameters, "parameters"),
    (State::Gradients, "gradients"),
    (State::FirstMoments, "first_moments"),
    (State::SecondMoments, "second_moments"),
    (State::Average, "average"),
];

/// Everything but the tensors.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    pub model: String,
    pub names: Vec<String>,
    pub imgsz: String,
    pub data: String,
    /// Of the training and the validation photos, with their boxes.
    pub data_fingerprints: [u64; 2],
    /// Of the model that was fine-tuned.
    pub source_fingerprint: Option<u64>,
    pub arithmetic: String,
    pub settings: Settings,
    pub position: Position,
    pub history: Vec<Epoch>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Position {
    /// Updates that took effect.
    pub updates: usize,
    /// Steps since the last update.
    pub pending: usize,
    /// Updates in a row that were left out.
    pub failures: usize,
    /// On a GPU.
    pub loss_scale: Option<LossScale>,
    pub epoch: Tally,
}

/// Of the epoch under way.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub steps: usize,
    pub finite_steps: usize,
    pub loss_sums: [f64; 3],
    pub skipped: usize,
}

#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub(super) record: Record,
    /// Named, sized and built as the run's, with the averaged weights in full precision.
    pub(super) model: Model,
    /// By prefix. A state that is all zeros is left out.
    pub(super) states: BTreeMap<&'static str, Weights>,
    pub(super) best: Option<Model>,
}

/// The same model with other weights.
pub(super) fn with_weights(model: &Model, weights: Weights) -> Result<Model> {
    Model::new(model.architecture(), model.names().to_vec(), model.image_size(), weights)
}

/// Rounded to FP16, which halves the file. A tensor that would overflow stays as it is.
pub(super) fn rounded(model: &Model) -> Result<Model> {
    let mut weights = Weights::default();
    for (name, tensor) in model.weights().iter() {
        let values: Vec<_> = tensor.values().iter().map(|&value| f16::from_f32(value).to_f32()).collect();
        let fits = values.iter().all(|value| value.is_finite());
        weights.insert(name, if fits { Tensor::new(tensor.shape().to_vec(), values)? } else { tensor.clone() });
    }
    with_weights(model, weights)
}

fn damaged(cause: impl Display) -> Error {
    Error::Weights(format!("not a whole checkpoint of gdfc train ({cause})"))
}

impl Checkpoint {
    /// The error names the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let failed = |error: &dyn Display| Error::File { path: path.as_ref().into(), problem: error.to_string() };
        Self::from_bytes(&std::fs::read(&path).map_err(|error| failed(&error))?).map_err(|error| failed(&error))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
        let text = header.metadata().as_ref().and_then(|keys| keys.get(KEY));
        let json: serde_json::Value = text.ok_or_else(|| damaged("it has no record"))?.parse().map_err(damaged)?;
        if let Some(format) = json["format"].as_u64().filter(|&format| format > FORMAT) {
            return Err(Error::Weights(format!("checkpoint format {format} needs a newer gdfc; this reads {FORMAT}")));
        }
        let record: Record = serde_json::from_value(json).map_err(damaged)?;
        record.settings.check().map_err(damaged)?;

        let mut groups = BTreeMap::<_, Weights>::new();
        let file = SafeTensors::deserialize(bytes).map_err(damaged)?;
        for (name, view) in file.iter() {
            let (prefix, rest) = name.split_once('/').ok_or_else(|| damaged(name.escape_debug()))?;
            let values = widen(name, view.dtype(), view.data())?;
            groups.entry(prefix).or_default().insert(rest, Tensor::new(view.shape().to_vec(), values)?);
        }
        let (architecture, size) = (record.model.parse()?, record.imgsz.parse()?);
        let model = |weights| Model::new(architecture, record.names.clone(), size, weights).map_err(damaged);
        let best = groups.remove(BEST).map(model).transpose()?;
        let states: BTreeMap<_, _> =
            STATES.iter().filter_map(|&(_, prefix)| Some((prefix, groups.remove(prefix)?))).collect();
        Self::of(model(states.get("average").cloned().unwrap_or_default())?, record, states, best).map_err(damaged)
    }

    /// Refuses a value that is not finite, so that no checkpoint holds one.
    pub(super) fn of(
        model: Model,
        record: Record,
        states: BTreeMap<&'static str, Weights>,
        best: Option<Model>,
    ) -> Result<Self> {
        for (name, tensor) in states.values().flat_map(Weights::iter) {
            check_finite(name, tensor)?;
        }
        Ok(Self { record, model, states, best })
    }

    /// Equal runs give equal bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let failed = |error: &dyn Display| Error::Weights(format!("cannot write the checkpoint: {error}"));
        let mut record = serde_json::to_value(&self.record).map_err(|error| failed(&error))?;
        record["format"] = FORMAT.into();
        let states = self.states.iter().map(|(&prefix, weights)| (prefix, weights));
        let mut views = Vec::new();
        for (prefix, weights) in states.chain(self.best.iter().map(|best| (BEST, best.weights()))) {
            for (name, tensor) in weights.iter() {
                let view = TensorView::new(Dtype::F32, tensor.shape().to_vec(), bytemuck::cast_slice(tensor.values()));
                views.push((format!("{prefix}/{name}"), view.map_err(|error| failed(&error))?));
            }
        }
        safetensors::serialize(views, Some([(KEY.into(), record.to_string())].into())).map_err(|error| failed(&error))
    }

    pub fn architecture(&self) -> Architecture {
        self.model.architecture()
    }

    pub fn image_size(&self) -> ImageSize {
        self.model.image_size()
    }

    /// Where the set was.
    pub fn data(&self) -> &Path {
        Path::new(&self.record.data)
    }

    /// With every choice made.
    pub fn settings(&self) -> &Settings {
        &self.record.settings
    }

    /// The kind of device, and what else decides how sums are rounded: `cpu: avx2, FP32`, or `cuda:` and the card.
    pub fn arithmetic(&self) -> &str {
        &self.record.arithmetic
    }

    /// Whether the run fine-tunes this model.
    pub fn began_with(&self, source: &Model) -> Result<bool> {
        Ok(self.record.source_fingerprint == Some(super::start::fingerprint(source)?))
    }

    pub fn has_begun(&self) -> bool {
        self.record.position.epoch.steps > 0 || !self.record.history.is_empty()
    }

    /// The epochs that are over.
    pub fn history(&self) -> &[Epoch] {
        &self.record.history
    }

    pub fn best_epoch(&self) -> Option<&Epoch> {
        best_epoch(self.history(), self.settings().best)
    }

    /// The averaged weights, rounded to FP16.
    pub fn last(&self) -> Result<Model> {
        rounded(&self.model)
    }

    /// [`Checkpoint::last`] as it was after [`Checkpoint::best_epoch`], or as it is if none has been validated.
    pub fn best(&self) -> Result<Model> {
        self.best.clone().map_or_else(|| self.last(), Ok)
    }
}
