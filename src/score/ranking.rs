//! One class's detections from all photos, best first, and the precision and recall along that list.

use super::matching::{Judged, SIZES, counts, trial};
use super::{Outcome, RECALL_STEPS};

#[derive(Clone, Copy)]
struct Entry {
    image: usize,
    score: f32,
    hits: u64,
    ignored: u64,
}

#[derive(Clone, Default)]
pub struct Ranking {
    /// Photos with an instance.
    pub images: usize,
    instances_by_size: [usize; SIZES.len()],
    entries: Vec<Entry>,
    /// The scores of the true and of the false positives at IoU 0.5, best first.
    true_scores: Vec<f32>,
    false_scores: Vec<f32>,
}

#[derive(Clone, Copy)]
pub struct Counts {
    true_positives: usize,
    false_positives: usize,
    instances: usize,
}

impl Counts {
    pub fn precision(&self) -> f64 {
        self.true_positives as f64 / (self.true_positives + self.false_positives).max(1) as f64
    }

    pub fn recall(&self) -> f64 {
        self.true_positives as f64 / self.instances as f64
    }
}

impl Ranking {
    pub fn of_classes(outcomes: &[Outcome], judged: &[Vec<Judged>], classes: usize) -> Vec<Self> {
        let (mut rankings, mut last_image) = (vec![Self::default(); classes], vec![None; classes]);
        for (image, (outcome, judged)) in outcomes.iter().zip(judged).enumerate() {
            for label in outcome.labels.iter().filter(|label| counts(label, 0)) {
                let ranking = &mut rankings[label.class];
                ranking.images += usize::from(last_image[label.class].replace(image) != Some(image));
                for (size, instances) in ranking.instances_by_size.iter_mut().enumerate() {
                    *instances += usize::from(counts(label, size));
                }
            }
            for &Judged { index, hits, ignored, .. } in judged {
                let found = &outcome.detections[index];
                rankings[found.class].entries.push(Entry { image, score: found.score, hits, ignored });
            }
        }
        for ranking in &mut rankings {
            ranking.entries.sort_by(|a, b| b.score.total_cmp(&a.score));
            ranking.list_scores();
        }
        rankings
    }

    /// For a set with so many copies of each photo, and so many instances in all. It tells no sizes apart.
    pub fn with_copies(&self, copies: &[usize], instances: usize) -> Self {
        let entries = self.entries.iter().flat_map(|&entry| std::iter::repeat_n(entry, copies[entry.image])).collect();
        let mut ranking = Self { entries, ..Self::default() };
        ranking.instances_by_size[0] = instances;
        ranking.list_scores();
        ranking
    }

    fn list_scores(&mut self) {
        let Self { entries, true_scores, false_scores, .. } = self;
        for entry in entries.iter().filter(|entry| entry.ignored & trial(0, 0) == 0) {
            if entry.hits & trial(0, 0) != 0 { &mut *true_scores } else { &mut *false_scores }.push(entry.score);
        }
    }

    pub fn instances(&self) -> usize {
        self.instances_by_size[0]
    }

    pub fn counts_over(&self, threshold: f32) -> Counts {
        let over = |scores: &[f32]| scores.partition_point(|&score| score > threshold);
        let (true_positives, false_positives) = (over(&self.true_scores), over(&self.false_scores));
        Counts { true_positives, false_positives, instances: self.instances() }
    }

    /// The best precision with at least each sampled recall, in one trial. `None` if there is nothing to find in it.
    pub fn precision_by_recall(&self, size: usize, step: usize) -> Option<[f64; RECALL_STEPS]> {
        let (instances, bit) = (self.instances_by_size[size], trial(size, step));
        if instances == 0 {
            return None;
        }
        // Precision peaks only at hits, so nothing else need be kept.
        let (mut at_hits, mut counted) = (Vec::new(), 0usize);
        for entry in &self.entries {
            counted += usize::from(entry.ignored & bit == 0);
            if entry.hits & bit != 0 {
                at_hits.push((at_hits.len() + 1) as f64 / counted as f64);
            }
        }
        let (mut curve, mut best) = ([0.0; RECALL_STEPS], 0.0f64);
        for (sample, precision) in curve.iter_mut().enumerate().rev() {
            let recall = sample as f64 * (1.0 / (RECALL_STEPS - 1) as f64);
            while !at_hits.is_empty() && at_hits.len() as f64 / instances as f64 >= recall {
                best = best.max(at_hits.pop()?);
            }
            *precision = best;
        }
        Some(curve)
    }
}
