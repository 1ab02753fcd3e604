//! The optimizer, fed seeded gradients. It is FP32 on every device.

use serde::Serialize;

use super::record::{self, FP32_TOLERANCE, Tensors};
use super::{StepCase, changed, movement};
use crate::gradient::{Learner, LearnerOptions, Optimizer, State, Update};
use crate::verify::Check;
use crate::weights::noise;
use crate::{Device, Result};

#[derive(Clone, Debug, Serialize)]
pub struct UpdateCase {
    pub detector: StepCase,
    pub momentum: f32,
    /// AdamW's. Without it, SGD.
    pub second_beta: Option<f32>,
    pub rates: [f32; 3],
    pub decay: f32,
    pub clip: f32,
    pub average_decay: f32,
    /// For each update, what the noise of its gradients is multiplied by. Some are large enough to be clipped.
    pub gradient_sizes: [f32; 4],
}

pub fn cases() -> [(&'static str, UpdateCase); 2] {
    let sgd = UpdateCase {
        detector: StepCase { frozen: &["model.1"], ..StepCase::new(None) }.with_truths(&[]),
        momentum: 0.9,
        second_beta: None,
        rates: [0.02, 0.05, 0.1],
        decay: 0.3,
        clip: 10.0,
        average_decay: 0.8,
        gradient_sizes: [0.03, 1.0, 0.06, 0.4],
    };
    [("update/sgd", sgd.clone()), ("update/adamw", UpdateCase { second_beta: Some(0.99), ..sgd })]
}

impl UpdateCase {
    /// `count` includes this one.
    fn update(&self, count: i32) -> Update {
        let Self { momentum, rates, decay, clip, average_decay, .. } = *self;
        let optimizer = self.second_beta.map_or(Optimizer::Sgd { momentum }, |second| {
            let betas = [momentum, second];
            Optimizer::AdamW { betas, corrections: betas.map(|beta| 1.0 - beta.powi(count)) }
        });
        Update { optimizer, rates, decay, loss_scale: self.detector.loss_scale, clip, average_decay }
    }

    pub(super) fn check(&self, record: &str, device: Device, threads: Option<usize>) -> Result<Check> {
        let (graph, options) = (self.detector.graph()?, LearnerOptions { threads, ..self.detector.options(device) });
        let weights = self.detector.weights(&graph);
        let mut learner = Learner::new(&graph, &weights, &options)?;
        // From here even the average of what does not learn has to move.
        let average = changed(&weights, |_, values| values.iter_mut().for_each(|value| *value *= 0.75));
        learner.import(State::Average, &average)?;

        let mut tensors = Tensors::new();
        for (count, size) in (1..).zip(self.gradient_sizes) {
            let gradients = changed(&weights, |name, values| {
                let is_frozen = self.detector.frozen.iter().any(|layer| name.starts_with(&format!("{layer}.")));
                let size = if is_frozen || name.contains(".running_") { 0.0 } else { size * self.detector.loss_scale };
                values.iter_mut().zip(noise(&format!("{name} {count}"))).for_each(|(value, draw)| *value = size * draw);
            });
            learner.import(State::Gradients, &gradients)?;
            tensors.insert(format!("gradient norm {count}"), vec![learner.update(&self.update(count))?]);
        }
        for (what, state, start) in [("", State::Parameters, &weights), (" averaged", State::Average, &average)] {
            for (name, tensor) in learner.export(state)?.iter() {
                tensors.insert(format!("{name}{what}"), movement(start[name].values(), tensor.values()));
            }
        }
        let entries = record::entries(record, &tensors)?;
        let differences = entries.iter().map(|entry| entry.against_pytorch(FP32_TOLERANCE)).collect();
        Ok(record::check(differences, [(device, tensors)]))
    }
}
