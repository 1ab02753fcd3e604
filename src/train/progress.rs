//! How far a run is, and what each epoch gave.

use std::ops::ControlFlow;

use serde::{Deserialize, Serialize};

use super::Best;

/// Hears of every photo read and every step. To stop the work, it breaks.
pub type Watch<'a> = &'a mut dyn FnMut(Progress) -> ControlFlow<()>;

#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// Photos of one split, before the first step.
    Reading {
        done: usize,
        total: usize,
    },
    /// Steps of this epoch, with their mean box, class and distribution losses.
    Training {
        done: usize,
        total: usize,
        losses: [f64; 3],
    },
    Validating {
        done: usize,
        total: usize,
    },
}

/// It holds no time, so equal runs have equal epochs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Epoch {
    /// From 1.
    pub epoch: usize,
    /// Box, class and distribution, as means over the steps whose loss was finite.
    pub losses: [f64; 3],
    /// The filters' learning rate at its last step.
    pub lr: f64,
    /// Updates that were left out, as their gradients were not finite.
    pub skipped: usize,
    pub validation: Option<Validation>,
}

/// The scores of the averaged weights, as they are saved.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub precision: f64,
    pub recall: f64,
    pub map50: f64,
    pub map50_95: f64,
    /// Measured only for [`Best::Loss`].
    pub losses: Option<[f64; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Every epoch has run.
    Complete,
    /// There was no new best for [`Settings::patience`](super::Settings::patience) epochs.
    NoGain,
}

/// Of equals the latest, which has learnt the most.
pub(super) fn best_epoch(history: &[Epoch], best: Best) -> Option<&Epoch> {
    let fitness = |validation: Validation| match best {
        Best::Map => Some(validation.map50_95),
        Best::Loss => Some(-validation.losses?.iter().sum::<f64>()),
    };
    let scored = history.iter().filter_map(|epoch| Some((epoch, fitness(epoch.validation?)?)));
    scored.max_by(|(_, one), (_, other)| one.total_cmp(other)).map(|(epoch, _)| epoch)
}
