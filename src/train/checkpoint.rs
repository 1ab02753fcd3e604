//! A run at one moment, as one safetensors file. `docs/train.md` describes it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use half::f16;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::progress::best_epoch;
use super::schedule::LossScale;
use super::{Epoch, Settings};
use crate::error::require;
use crate::file::read_at_most;
use crate::gradient::State;
use crate::weights::stored::{check_finite, widen};
use crate::weights::{Tensor, Weights};
use crate::{Architecture, Error, ImageSize, Model, Result};

/// The newest format that this version reads, and the one that it writes.
const FORMAT: u64 = 1;
/// The only metadata key, as several would be written in a random order.
const KEY: &str = "checkpoint";
/// A key of the record. Format 1 allows a file without it.
const CHECKSUM: &str = "checksum";
/// Twice what the largest model's takes.
const MAX_FILE_GIB: u64 = 8;
const PARAMETERS: &str = "parameters";
const AVERAGE: &str = "average";
const BEST: &str = "best";
/// What a learner holds, and the prefix of its tensors.
pub(super) const STATES: [(State, &str); 5] = [
    (State::Parameters, PARAMETERS),
    (State::Gradients, "gradients"),
    (State::FirstMoments, "first_moments"),
    (State::SecondMoments, "second_moments"),
    (State::Average, AVERAGE),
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

impl Record {
    fn check(&self) -> Result<()> {
        require!(self.history.iter().zip(1..).all(|(own, epoch)| own.epoch == epoch), "its epochs are out of order");
        require!(self.position.loss_scale.is_none_or(|scale| scale.value > 0.0), "its loss scale is not over 0");
        self.settings.check()
    }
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

/// A changed bit in a value would otherwise go unseen.
fn checksum(mut tensors: Vec<(String, TensorView)>) -> u64 {
    tensors.sort_by(|one, other| one.0.cmp(&other.0));
    let mut hash = Xxh3Default::new();
    tensors.iter().for_each(|(_, tensor)| hash.update(tensor.data()));
    hash.digest()
}

fn damaged(cause: impl Display) -> Error {
    Error::Weights(format!("not a whole checkpoint of gdfc train ({cause})"))
}

impl Checkpoint {
    /// The error names the file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let failed = |error: &dyn Display| Error::File { path: path.as_ref().into(), problem: error.to_string() };
        let bytes = read_at_most(path.as_ref(), MAX_FILE_GIB << 30).map_err(|error| failed(&error))?;
        let bytes = bytes.ok_or_else(|| failed(&format_args!("a checkpoint may take {MAX_FILE_GIB} GiB at most")))?;
        Self::from_bytes(&bytes).map_err(|error| failed(&error))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
        let text = header.metadata().as_ref().and_then(|keys| keys.get(KEY));
        let json: serde_json::Value = text.ok_or_else(|| damaged("it has no record"))?.parse().map_err(damaged)?;
        if let Some(format) = json["format"].as_u64().filter(|&format| format > FORMAT) {
            return Err(Error::Weights(format!("checkpoint format {format} needs a newer gdfc; this reads {FORMAT}")));
        }
        let file = SafeTensors::deserialize(bytes).map_err(damaged)?;
        if json.get(CHECKSUM).is_some_and(|stated| *stated != checksum(file.tensors())) {
            return Err(damaged("its tensors do not have their checksum"));
        }
        Self::unpack(serde_json::from_value(json).map_err(damaged)?, &file).map_err(damaged)
    }

    /// A group that is missing would otherwise pass for zeros, or for weights that were never validated.
    fn unpack(record: Record, file: &SafeTensors) -> Result<Self> {
        record.check()?;
        let mut groups = BTreeMap::<_, Weights>::new();
        for (name, view) in file.iter() {
            let (prefix, rest) = name.split_once('/').unwrap_or((name, ""));
            let values = widen(name, view.dtype(), view.data())?;
            groups.entry(prefix).or_default().insert(rest, Tensor::new(view.shape().to_vec(), values)?);
        }
        let best = groups.remove(BEST);
        let states: BTreeMap<_, _> =
            STATES.iter().filter_map(|&(_, prefix)| Some((prefix, groups.remove(prefix)?))).collect();
        require!(groups.is_empty(), "it has tensors under {:?}", groups.keys().next().unwrap_or(&""));
        for prefix in [PARAMETERS, AVERAGE] {
            require!(states.contains_key(prefix), "it has no tensors under {prefix:?}");
        }
        let has_best_epoch = best_epoch(&record.history, record.settings.best).is_some();
        require!(best.is_some() == has_best_epoch, "its history and its tensors disagree on a best epoch");

        let (architecture, size) = (record.model.parse()?, record.imgsz.parse()?);
        let build = |weights| Model::new(architecture, record.names.clone(), size, weights);
        let (model, best) = (build(states[AVERAGE].clone())?, best.map(build).transpose()?);
        let graph = model.graph(size);
        states.values().try_for_each(|weights| weights.check(&graph))?;
        Self::of(model, record, states, best)
    }

    /// Refuses a value that is not finite, so that no checkpoint holds one.
    pub(super) fn of(
        model: Model,
        record: Record,
        states: BTreeMap<&'static str, Weights>,
        best: Option<Model>,
    ) -> Result<Self> {
        for (name, tensor) in states.values().chain(best.iter().map(Model::weights)).flat_map(Weights::iter) {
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
        record[CHECKSUM] = checksum(views.clone()).into();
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

#[cfg(test)]
mod tests {
    use super::*;

    fn unbegun() -> Checkpoint {
        let model = Model::seeded("yolo11-n".parse().unwrap(), 2).unwrap();
        let record = Record {
            model: model.architecture().to_string(),
            names: model.names().to_vec(),
            imgsz: model.image_size().to_string(),
            data: String::new(),
            data_fingerprints: [0; 2],
            source_fingerprint: None,
            arithmetic: String::new(),
            settings: Settings::default(),
            position: Position::default(),
            history: Vec::new(),
        };
        let states = [PARAMETERS, AVERAGE].map(|prefix| (prefix, model.weights().clone())).into();
        Checkpoint { record, model, states, best: None }
    }

    fn stray_tensor() -> Weights {
        let mut weights = Weights::default();
        weights.insert("stray", Tensor::new(vec![1], vec![1.0]).unwrap());
        weights
    }

    fn epoch(epoch: usize) -> Epoch {
        let scores = crate::train::Validation { precision: 0.0, recall: 0.0, map50: 0.0, map50_95: 0.0, losses: None };
        Epoch { epoch, losses: [0.0; 3], lr: 0.0, skipped: 0, validation: Some(scores) }
    }

    #[test]
    fn a_damaged_checkpoint_is_refused_with_the_cause() {
        type Damage = fn(&mut Checkpoint);
        let damages: [(Damage, &str); 7] = [
            (|saved| drop(saved.states.remove(PARAMETERS)), "no tensors under \"parameters\""),
            (|saved| drop(saved.states.insert("other", stray_tensor())), "has tensors under \"other\""),
            (|saved| drop(saved.states.insert("gradients", stray_tensor())), "stray is not part of the model"),
            (|saved| saved.record.history.push(epoch(2)), "out of order"),
            (|saved| saved.record.history.push(epoch(1)), "disagree on a best epoch"),
            (|saved| saved.record.settings.epochs = 0, "epochs is 1 to a million"),
            (|saved| saved.record.model = "yolo99-n".into(), "yolo99"),
        ];
        let whole = unbegun();
        assert!(!Checkpoint::from_bytes(&whole.to_bytes().unwrap()).unwrap().has_begun());
        for (damage, cause) in damages {
            let mut saved = whole.clone();
            damage(&mut saved);
            let message = Checkpoint::from_bytes(&saved.to_bytes().unwrap()).map(drop).unwrap_err().to_string();
            assert!(message.starts_with("not a whole checkpoint") && message.contains(cause), "{message}");
        }
    }

    #[test]
    fn a_changed_bit_is_refused_unless_the_file_states_no_checksum() {
        let mut bytes = unbegun().to_bytes().unwrap();
        let last_value = bytes.len() - size_of::<f32>();
        bytes[last_value] ^= 1;
        let message = Checkpoint::from_bytes(&bytes).map(drop).unwrap_err().to_string();
        assert!(message.contains("do not have their checksum"), "{message}");

        let key = bytes.windows(CHECKSUM.len()).position(|found| found == CHECKSUM.as_bytes()).unwrap();
        bytes[key] = b'_';
        assert!(Checkpoint::from_bytes(&bytes).is_ok());
    }

    #[test]
    #[cfg(unix)]
    fn a_file_past_the_limit_is_refused_unread() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len((MAX_FILE_GIB << 30) + 1).unwrap();
        assert!(Checkpoint::load(file.path()).map(drop).unwrap_err().to_string().ends_with("8 GiB at most"));
    }
}
