use std::collections::HashSet;

use fastrand::Rng;
use serde::Deserialize;

use super::*;

/// `reference/coco_scores.py` made this.
#[derive(Deserialize)]
struct Fixture {
    photos: Vec<StoredPhoto>,
    /// AP50-95, AP50, AP75 and the three sizes: overall, then for each class.
    figures: Vec<[Option<f64>; 6]>,
}

#[derive(Deserialize)]
struct StoredPhoto {
    /// Class, box, crowd and area.
    labels: Vec<(usize, [f64; 4], bool, f64)>,
    detections: Vec<(usize, f32, [f32; 4])>,
}

fn fixture() -> (Vec<Outcome>, Vec<[Option<f64>; 6]>) {
    let Fixture { photos, figures } = serde_json::from_str(include_str!("../../tests/expected/scores.json")).unwrap();
    let outcome = |StoredPhoto { labels, detections }| Outcome {
        labels: labels.into_iter().map(|(class, bounds, crowd, area)| Label { class, bounds, crowd, area }).collect(),
        detections: detections.into_iter().map(|(class, score, bounds)| Detection { class, score, bounds }).collect(),
    };
    (photos.into_iter().map(outcome).collect(), figures)
}

/// But for the order of their sums.
fn is_near(a: Option<f64>, b: Option<f64>) -> bool {
    a.zip(b).map_or(a == b, |(a, b)| (a - b).abs() < 1e-12)
}

#[test]
fn average_precision_is_pycocotools() {
    let (outcomes, expected) = fixture();
    let scores = Scores::of(&outcomes, expected.len() - 1, None).unwrap();
    for (row, (found, expected)) in [scores.overall].iter().chain(&scores.classes).zip(expected).enumerate() {
        let found = [found.map50_95, found.map50, found.map75, found.map_small, found.map_medium, found.map_large];
        assert!(found.iter().zip(expected).all(|(&a, b)| is_near(a, b)), "row {row}: {found:?}, not {expected:?}");
    }
}

const CLASSES: usize = 3;

/// Labels that overlap, some of them crowds, each found up to twice, with many equal scores.
fn random_outcome(random: &mut Rng) -> Outcome {
    let mut outcome = Outcome::default();
    for index in 0..random.usize(1..7) {
        let [left, top, width, height] = [0.0, 0.0, 20.0, 20.0].map(|least| least + 30.0 * random.f64());
        let label = Label::new(random.usize(..CLASSES), [left, top, left + width, top + height]);
        outcome.labels.push(Label { crowd: index > 0 && random.u8(..6) == 0, ..label });
        for _ in 0..random.usize(..3) {
            let (class, reach) = (if random.u8(..5) == 0 { 0 } else { label.class }, 16.0 * random.f64());
            let bounds = label.bounds.map(|edge| (edge + reach * (random.f64() - 0.5)) as f32);
            outcome.detections.push(Detection { class, score: f32::from(random.u8(1..10)) / 10.0, bounds });
        }
    }
    outcome
}

/// One class at one IoU, straight from the definition.
fn plain_average_precision(outcomes: &[Outcome], class: usize, least_iou: f64) -> Option<f64> {
    let labels = outcomes.iter().flat_map(|outcome| &outcome.labels);
    let instances = labels.filter(|label| label.class == class && !label.crowd).count();
    let mut ranked = Vec::new();
    for (photo, outcome) in outcomes.iter().enumerate() {
        ranked.extend(outcome.detections.iter().filter(|found| found.class == class).map(|found| (photo, found)));
    }
    ranked.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score));

    let (mut taken, mut points) = (HashSet::new(), Vec::new());
    for (photo, found) in ranked {
        let labels = &outcomes[photo].labels;
        let iou = |at: usize| matching::overlap(found.bounds, &labels[at]);
        let near = Vec::from_iter((0..labels.len()).filter(|&at| labels[at].class == class && iou(at) >= least_iou));
        let free = near.iter().filter(|&&at| !labels[at].crowd && !taken.contains(&(photo, at)));
        match free.max_by(|&&a, &&b| iou(a).total_cmp(&iou(b))) {
            Some(&at) => _ = taken.insert((photo, at)),
            None if near.iter().any(|&at| labels[at].crowd) => continue,
            None => {}
        }
        points.push([instances, points.len() + 1].map(|whole| taken.len() as f64 / whole as f64));
    }
    let best_precision = |step: u8| {
        let reaching = points.iter().filter(|[recall, _]| *recall >= f64::from(step) * 0.01);
        reaching.map(|&[_, precision]| precision).fold(0.0, f64::max)
    };
    (instances > 0).then(|| (0..=100).map(best_precision).sum::<f64>() / 101.0)
}

#[test]
fn average_precision_of_random_sets_is_that_of_the_definition() {
    let mut middling = 0;
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let outcomes = Vec::from_iter((0..1 + seed % 8).map(|_| random_outcome(&mut random)));
        let Scores { overall, classes, .. } = Scores::of(&outcomes, CLASSES, None).unwrap();
        let plain = |class, step: u8| plain_average_precision(&outcomes, class, 0.5 + 0.05 * f64::from(step));
        let over_ious = |class| mean((0..10).flat_map(|step| plain(class, step)));

        let mut pairs = vec![(overall.map50_95, mean((0..CLASSES).flat_map(over_ious)))];
        for (class, own) in classes.iter().enumerate() {
            pairs.extend([
                (own.map50, plain(class, 0)),
                (own.map75, plain(class, 5)),
                (own.map50_95, over_ious(class)),
            ]);
        }
        assert!(pairs.iter().all(|&(found, expected)| is_near(found, expected)), "seed {seed}: {pairs:?}");
        middling += usize::from(overall.map50_95.is_some_and(|map| (0.05..0.95).contains(&map)));
    }
    assert!(middling > 100, "{middling}");
}

#[test]
fn precision_and_recall_are_those_of_the_matrix_at_any_threshold() {
    let (outcomes, expected) = fixture();
    for threshold in [None, Some(0.0), Some(0.25), Some(0.5), Some(0.9), Some(1.0)] {
        let Scores { classes, confusion, .. } = Scores::of(&outcomes, expected.len() - 1, threshold).unwrap();
        for (class, figures) in classes.iter().enumerate().filter(|(_, figures)| figures.instances > 0) {
            let (hits, found) = (confusion[class][class] as f64, confusion[class].iter().sum::<usize>().max(1));
            assert_eq!(confusion.iter().map(|row| row[class]).sum::<usize>(), figures.instances);
            assert_eq!(figures.precision, Some(hits / found as f64));
            assert_eq!(figures.recall, Some(hits / figures.instances as f64));
        }
    }
}

#[test]
fn a_worked_example() {
    let place = |column: u8| [f32::from(column) * 20.0, 0.0, f32::from(column) * 20.0 + 10.0, 10.0];
    let label = |class, column| Label::new(class, place(column).map(f64::from));
    let found = |class, score, column| Detection { class, score, bounds: place(column) };
    let outcome = Outcome {
        labels: vec![label(0, 0), label(0, 1), label(1, 2), label(1, 3), Label { crowd: true, ..label(0, 4) }],
        // A hit, one on the crowd, a hit, the wrong class, a second on one label, and one on nothing.
        detections: [(0, 0.9, 0), (0, 0.85, 4), (1, 0.8, 2), (0, 0.6, 3), (0, 0.5, 0), (1, 0.1, 9)]
            .map(|(class, score, column)| found(class, score, column))
            .into(),
    };
    let outcomes = [outcome];
    let scores = Scores::of(&outcomes, 2, Some(0.3)).unwrap();
    assert_eq!(scores.confusion, [[1, 1, 1], [0, 1, 0], [1, 0, 0]]);
    assert_eq!((scores.classes[0].precision, scores.classes[0].recall), (Some(1.0 / 3.0), Some(0.5)));
    assert_eq!((scores.overall.images, scores.overall.instances, scores.classes[0].images), (1, 4, 1));

    let best = Scores::of(&outcomes, 2, None).unwrap();
    assert_eq!((best.threshold, best.overall.precision, best.overall.recall), (0.799, Some(1.0), Some(0.5)));
    assert_eq!(best.overall.f1, Some(best.overall_curves.f1_by_threshold[799]));
}

#[test]
fn what_cannot_be_scored_is_refused() {
    let refusal = |outcome| Scores::of(&[outcome], 2, None).unwrap_err().to_string();
    assert!(refusal(Outcome::default()).contains("no labelled box"));
    assert!(refusal(Outcome { labels: vec![Label::new(2, [0.0; 4])], ..Outcome::default() }).contains("class 2"));
    let detections = vec![Detection { class: 0, score: f32::NAN, bounds: [0.0; 4] }];
    assert!(refusal(Outcome { detections, ..Outcome::default() }).contains("not finite"));
}
