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

/// Higher is better. `None` without a validation.
fn fitness(epoch: &Epoch, best: Best) -> Option<f64> {
    match best {
        Best::Map => Some(epoch.validation?.map50_95),
        Best::Loss => Some(-epoch.validation?.losses?.iter().sum::<f64>()),
    }
}

/// Of equals the latest, which has learnt the most.
pub(super) fn best_epoch(history: &[Epoch], best: Best) -> Option<&Epoch> {
    let scored = history.iter().filter_map(|epoch| Some((epoch, fitness(epoch, best)?)));
    scored.max_by(|(_, one), (_, other)| one.total_cmp(other)).map(|(epoch, _)| epoch)
}

/// How long ago the best score was first reached, if the last epoch was validated. A model that finds nothing yet has
/// not begun to wait.
pub(super) fn epochs_without_gain(history: &[Epoch], best: Best) -> Option<usize> {
    let latest = history.last().filter(|epoch| epoch.validation.is_some())?;
    let record = fitness(best_epoch(history, best)?, best).filter(|&score| score != 0.0)?;
    Some(latest.epoch - history.iter().find(|epoch| fitness(epoch, best) == Some(record))?.epoch)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The best epoch and the wait, given each epoch's mAP50-95.
    fn judged(scores: &[Option<f64>]) -> [Option<usize>; 2] {
        let validation = |map50_95| Validation { precision: 0.0, recall: 0.0, map50: 0.0, map50_95, losses: None };
        let epoch = |(epoch, score): (usize, &Option<f64>)| Epoch {
            epoch,
            losses: [0.0; 3],
            lr: 0.0,
            skipped: 0,
            validation: score.map(validation),
        };
        let history = Vec::from_iter((1..).zip(scores).map(epoch));
        [best_epoch(&history, Best::Map).map(|best| best.epoch), epochs_without_gain(&history, Best::Map)]
    }

    #[test]
    fn a_level_score_is_no_gain_unless_it_is_zero() {
        assert_eq!(judged(&[0.2, 0.5, 0.4, 0.3].map(Some)), [Some(2), Some(2)]);
        assert_eq!(judged(&[0.2, 0.5, 0.5, 0.5].map(Some)), [Some(4), Some(2)]);
        assert_eq!(judged(&[0.0, 0.0, 0.0].map(Some)), [Some(3), None]);
        assert_eq!(judged(&[Some(0.5), None, Some(0.4), None]), [Some(1), None]);
    }
}
