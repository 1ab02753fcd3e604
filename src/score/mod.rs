//! Scores detections against labels by the COCO protocol, as pycocotools does.
//!
//! ```
//! use gdfc::Detection;
//! use gdfc::data::Label;
//! use gdfc::score::{Outcome, Scores};
//!
//! let labels = vec![Label::new(0, [10.0, 10.0, 50.0, 50.0])];
//! let detections = vec![Detection { class: 0, score: 0.9, bounds: [10.0, 10.0, 50.0, 41.0] }];
//! let scores = Scores::of(&[Outcome { labels, detections }], 1, None)?;
//! assert_eq!((scores.overall.map50, scores.overall.map50_95), (Some(1.0), Some(0.6)));
//! # Ok::<(), gdfc::Error>(())
//! ```

mod bootstrap;
mod confusion;
mod finding;
mod matching;
mod ranking;
#[cfg(test)]
mod tests;

use serde::Serialize;

use crate::data::Label;
use crate::error::require;
use crate::{Detection, Result};
pub use bootstrap::{COVERAGE, Headline, Interval, resample};
pub use finding::{CONFIDENCE, default_options, find_all};
use matching::{IOU_STEPS, Judged};
use ranking::{Counts, Ranking};

/// COCO counts only so many detections of one class in one photo, the best.
pub const MAX_DETECTIONS: usize = 100;
/// Precision is sampled at this many recalls, from 0 to 1.
pub const RECALL_STEPS: usize = 101;
/// F1 is sampled at this many thresholds, from 0 to 1.
pub const THRESHOLD_STEPS: usize = 1001;

/// What is in one photo, and what was found there. Equal scores rank in the order of photos, then of detections.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub labels: Vec<Label>,
    pub detections: Vec<Detection>,
}

/// The figures of one class, or their means over the classes that have instances. `None` means that there are none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Figures {
    /// For a class, the photos that have it.
    pub images: usize,
    /// Crowd boxes are not counted.
    pub instances: usize,
    /// At IoU 0.5 and [`Scores::threshold`], as are `recall` and `f1`. It is 0 if nothing was found.
    pub precision: Option<f64>,
    pub recall: Option<f64>,
    /// The harmonic mean of `precision` and `recall`.
    pub f1: Option<f64>,
    pub map50: Option<f64>,
    pub map75: Option<f64>,
    pub map50_95: Option<f64>,
    /// `map50_95` for boxes of up to 32 x 32 pixels, up to 96 x 96, and larger.
    pub map_small: Option<f64>,
    pub map_medium: Option<f64>,
    pub map_large: Option<f64>,
}

/// Empty where there are no instances.
#[derive(Clone, Debug, Default)]
pub struct Curves {
    /// The best precision at IoU 0.5 with at least each of the [`RECALL_STEPS`] recalls.
    pub precision_by_recall: Vec<f64>,
    /// F1 of the detections whose score exceeds each of the [`THRESHOLD_STEPS`] thresholds.
    pub f1_by_threshold: Vec<f64>,
}

#[derive(Clone, Debug)]
pub struct Scores {
    /// Precision, recall, F1 and the matrix all count the detections whose score exceeds this.
    pub threshold: f32,
    pub overall: Figures,
    pub overall_curves: Curves,
    pub classes: Vec<Figures>,
    pub class_curves: Vec<Curves>,
    /// `[detected class][true class]`, with background last. A class's row adds up to its detections, its column to its
    /// instances, and the diagonal holds the true positives behind precision and recall.
    pub confusion: Vec<Vec<usize>>,
}

impl Scores {
    /// Without a `threshold`, takes the sampled one with the best overall F1, and the highest of equals.
    pub fn of(outcomes: &[Outcome], classes: usize, threshold: Option<f32>) -> Result<Self> {
        let (judged, rankings) = rank(outcomes, classes)?;
        let scored = || rankings.iter().filter(|ranking| ranking.instances() > 0);

        let thresholds = || (0..THRESHOLD_STEPS).map(|step| step as f32 / (THRESHOLD_STEPS - 1) as f32);
        let overall_f1 = |threshold: f32| {
            let counts: Vec<_> = scored().map(|ranking| ranking.counts_over(threshold)).collect();
            let mean_of = |figure: fn(&Counts) -> f64| mean(counts.iter().map(figure)).unwrap_or(0.0);
            f1(mean_of(Counts::precision), mean_of(Counts::recall))
        };
        let f1_by_threshold: Vec<_> = thresholds().map(overall_f1).collect();
        let best = thresholds().zip(&f1_by_threshold).filter(|(_, f1)| **f1 > 0.0).max_by(|a, b| a.1.total_cmp(b.1));
        let threshold = threshold.or(best.map(|(threshold, _)| threshold)).unwrap_or(0.0);

        let curves = |ranking: &Ranking| {
            let f1_at = |counts: Counts| f1(counts.precision(), counts.recall());
            let curves = ranking.precision_by_recall(0, 0).map(|precision| Curves {
                precision_by_recall: precision.into(),
                f1_by_threshold: thresholds().map(|threshold| f1_at(ranking.counts_over(threshold))).collect(),
            });
            curves.unwrap_or_default()
        };
        let class_curves: Vec<_> = rankings.iter().map(curves).collect();
        let mean_precision = |step| mean(class_curves.iter().flat_map(|c| c.precision_by_recall.get(step).copied()));
        let precision_by_recall = (0..RECALL_STEPS).flat_map(mean_precision).collect();
        let figures: Vec<_> = rankings.iter().map(|ranking| Figures::of_class(ranking, threshold)).collect();
        Ok(Self {
            threshold,
            overall: Figures::overall(&figures, outcomes.len()),
            overall_curves: Curves { precision_by_recall, f1_by_threshold },
            classes: figures,
            class_curves,
            confusion: confusion::matrix(outcomes, &judged, classes, threshold),
        })
    }
}

impl Figures {
    fn of_class(ranking: &Ranking, threshold: f32) -> Self {
        let counts = (ranking.instances() > 0).then(|| ranking.counts_over(threshold));
        let average = |size, step| ranking.precision_by_recall(size, step).and_then(mean);
        let over_ious = |size| mean((0..IOU_STEPS).flat_map(|step| average(size, step)));
        Self {
            images: ranking.images,
            instances: ranking.instances(),
            precision: counts.map(|counts| counts.precision()),
            recall: counts.map(|counts| counts.recall()),
            f1: counts.map(|counts| f1(counts.precision(), counts.recall())),
            map50: average(0, 0),
            map75: average(0, 5),
            map50_95: over_ious(0),
            map_small: over_ious(1),
            map_medium: over_ious(2),
            map_large: over_ious(3),
        }
    }

    fn overall(classes: &[Self], images: usize) -> Self {
        let mean_of = |figure: fn(&Self) -> Option<f64>| mean(classes.iter().flat_map(figure));
        let (precision, recall) = (mean_of(|class| class.precision), mean_of(|class| class.recall));
        Self {
            images,
            instances: classes.iter().map(|class| class.instances).sum(),
            precision,
            recall,
            f1: precision.zip(recall).map(|(precision, recall)| f1(precision, recall)),
            map50: mean_of(|class| class.map50),
            map75: mean_of(|class| class.map75),
            map50_95: mean_of(|class| class.map50_95),
            map_small: mean_of(|class| class.map_small),
            map_medium: mean_of(|class| class.map_medium),
            map_large: mean_of(|class| class.map_large),
        }
    }
}

/// Each photo's judged detections, and each class's ranking.
fn rank(outcomes: &[Outcome], classes: usize) -> Result<(Vec<Vec<Judged>>, Vec<Ranking>)> {
    check(outcomes, classes)?;
    let judged: Vec<_> = outcomes.iter().map(|outcome| matching::judge(outcome, classes)).collect();
    let rankings = Ranking::of_classes(outcomes, &judged, classes);
    require!(rankings.iter().any(|ranking| ranking.instances() > 0), "there is no labelled box to score against");
    Ok((judged, rankings))
}

fn check(outcomes: &[Outcome], classes: usize) -> Result<()> {
    for Outcome { labels, detections } in outcomes {
        let highest = labels.iter().map(|label| label.class).chain(detections.iter().map(|found| found.class)).max();
        require!(highest < Some(classes), "class {} is not among the {classes} being scored", highest.unwrap_or(0));
        require!(detections.iter().all(|found| found.score.is_finite()), "a detection's score is not finite");
    }
    Ok(())
}

fn f1(precision: f64, recall: f64) -> f64 {
    if precision + recall > 0.0 { 2.0 * precision * recall / (precision + recall) } else { 0.0 }
}

fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.into_iter().fold((0.0, 0), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}
