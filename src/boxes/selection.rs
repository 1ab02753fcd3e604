//! Which boxes a detector keeps, and what it tells of them.

use crate::Thresholds;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub thresholds: Thresholds,
    /// One a class, in the place of [`Thresholds::confidence`]; or none.
    pub class_confidences: Vec<f32>,
    pub keeps_class_scores: bool,
}

impl Selection {
    pub fn confidence(&self, class: usize) -> f32 {
        self.class_confidences.get(class).copied().unwrap_or(self.thresholds.confidence)
    }

    /// What a score of any class must exceed.
    pub fn least_confidence(&self) -> f32 {
        self.class_confidences.iter().copied().reduce(f32::min).unwrap_or(self.thresholds.confidence)
    }
}

impl From<Thresholds> for Selection {
    fn from(thresholds: Thresholds) -> Self {
        Self { thresholds, ..Self::default() }
    }
}
