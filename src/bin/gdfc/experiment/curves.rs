//! How the box losses converge, as in the GDFC-YOLO paper's Figure 16.

use anyhow::Result;
use gdfc::train::{Epoch, Validation};

use crate::plot::{Axis, Line, lines};

type Curve = (&'static str, &'static str, fn(Validation) -> Option<f64>);

/// Each one's file, its axis, and its value.
pub const CURVES: [Curve; 5] = [
    ("curve-box-loss.svg", "validation box loss", |scores| Some(scores.losses?[0])),
    ("curve-precision.svg", "precision", |scores| Some(scores.precision)),
    ("curve-recall.svg", "recall", |scores| Some(scores.recall)),
    ("curve-map50.svg", "mAP50", |scores| Some(scores.map50)),
    ("curve-map50-95.svg", "mAP50-95", |scores| Some(scores.map50_95)),
];

/// Each file's name and contents. The last run is drawn bold. Only `--best loss` measures the first curve.
pub fn pictures(runs: &[(&str, &[Epoch])]) -> Result<Vec<(&'static str, String)>> {
    let mut pictures = Vec::new();
    for (file, label, value) in CURVES {
        let line = |&(name, history): &(&str, &[Epoch])| Line {
            name: name.into(),
            points: history.iter().filter_map(|epoch| Some((epoch.epoch as f64, value(epoch.validation?)?))).collect(),
        };
        let all: Vec<_> = runs.iter().map(line).collect();
        let points = all.iter().flat_map(|line| line.points.iter().copied());
        let Some((last, top)) = points.reduce(|(last, top), (x, y)| (x.max(last), y.max(top))) else { continue };
        let axes = [Axis { label: "epoch", range: 0.0..last }, Axis { label, range: 0.0..1.05 * top.max(0.01) }];
        let (main, others) = all.split_last().expect("some line has a point");
        pictures
            .push((file, lines(["Box losses", "On the validation split, with the first seed"], axes, main, others)?));
    }
    Ok(pictures)
}
