//! One study's results, for people and for programs.

use anyhow::Result;
use gdfc::gradient::BoxLoss;
use gdfc::score::Interval;
use serde::Serialize;

use super::measure::Scored;
use super::studies::{Row, Study};
use crate::files::csv_lines;

const FIGURES: [&str; 4] = ["precision", "recall", "map50", "map50_95"];
const HEADER: [&str; 12] = [
    "",
    "Model",
    "Threshold",
    "P",
    "R",
    "mAP50",
    "mAP50-95",
    "mAP50 gain",
    "mAP50-95 gain",
    "M parameters",
    "GFLOPs",
    "FPS",
];

#[derive(Serialize)]
pub struct Table {
    pub study: String,
    title: String,
    rows: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    label: String,
    model: String,
    box_loss: BoxLoss,
    thresholds: Vec<f32>,
    precision: Figure,
    recall: Figure,
    map50: Figure,
    map50_95: Figure,
    parameters: usize,
    gflops: f64,
    fps: f64,
}

#[derive(Clone, Copy, Serialize)]
struct Figure {
    #[serde(flatten)]
    own: Estimate,
    /// Over the first row, which has none.
    gain: Option<Estimate>,
}

#[derive(Clone, Copy, Serialize)]
struct Estimate {
    value: f64,
    #[serde(flatten)]
    interval: Interval,
}

impl Line {
    fn figures(&self) -> [Figure; 4] {
        [self.precision, self.recall, self.map50, self.map50_95]
    }

    fn thresholds(&self) -> String {
        Vec::from_iter(self.thresholds.iter().map(f32::to_string)).join(" ")
    }

    fn cells(&self) -> [String; HEADER.len()] {
        let [precision, recall, map50, map50_95] = self.figures().map(|Figure { own, .. }| {
            format!("{:.3} ({:.3} to {:.3})", own.value, own.interval.low, own.interval.high)
        });
        let [gain50, gain50_95] = [self.map50.gain, self.map50_95.gain].map(|gain| {
            gain.map_or(String::new(), |Estimate { value, interval }| {
                let verdict = if interval.holds_zero() { ", within noise" } else { "" };
                format!("{value:+.3} ({:+.3} to {:+.3}){verdict}", interval.low, interval.high)
            })
        });
        let [parameters, gflops] = [self.parameters as f64 / 1e6, self.gflops].map(|size| format!("{size:.2}"));
        let fps = format!("{:.0}", self.fps);
        [
            self.label.clone(),
            self.model.clone(),
            self.thresholds(),
            precision,
            recall,
            map50,
            map50_95,
            gain50,
            gain50_95,
            parameters,
            gflops,
            fps,
        ]
    }
}

impl Table {
    /// Each row comes with its scores and its frames a second.
    pub fn new(study: Study, rows: &[(&Row, &Scored, f64)]) -> Self {
        let (first, baseline, _) = rows[0];
        let line = |&(row, scored, fps): &(&Row, &Scored, f64)| {
            let [precision, recall, map50, map50_95] = std::array::from_fn(|figure| {
                let own = scored.resamples.iter().map(|own| own[figure]);
                let gains = own.clone().zip(&baseline.resamples).map(|(own, base)| own - base[figure]);
                let value = scored.figures[figure];
                let gain = Estimate { value: value - baseline.figures[figure], interval: Interval::of(gains) };
                let gain = (row.variant != first.variant).then_some(gain);
                Figure { own: Estimate { value, interval: Interval::of(own) }, gain }
            });
            let graph = scored.model.graph(scored.model.image_size());
            Line {
                label: row.label.clone(),
                model: row.variant.architecture.to_string(),
                box_loss: row.variant.box_loss,
                thresholds: scored.thresholds.clone(),
                precision,
                recall,
                map50,
                map50_95,
                parameters: graph.parameter_count(),
                gflops: graph.flops() as f64 / 1e9,
                fps,
            }
        };
        Self { study: study.name(), title: study.title(), rows: rows.iter().map(line).collect() }
    }

    pub fn markdown(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::ASCII_MARKDOWN).set_header(HEADER);
        format!("## {}\n\n{}\n", self.title, table.add_rows(self.rows.iter().map(Line::cells)))
    }

    pub fn csv(&self) -> Result<Vec<u8>> {
        let parts = ["", "_low", "_high", "_gain", "_gain_low", "_gain_high"];
        let figures = FIGURES.iter().flat_map(|figure| parts.map(|part| format!("{figure}{part}")));
        let header = ["row", "model", "box_loss", "thresholds", "parameters", "gflops", "fps"].map(String::from);
        let row = |line: &Line| {
            let loss = format!("{:?}", line.box_loss).to_lowercase();
            let sizes = [line.parameters as f64, line.gflops, line.fps].map(|size| size.to_string());
            let estimates = line.figures().into_iter().flat_map(|figure| [Some(figure.own), figure.gain]);
            let numbers = estimates.flat_map(|estimate| {
                let numbers = estimate.map(|Estimate { value, interval }| [value, interval.low, interval.high]);
                numbers.map(|numbers| numbers.map(|number| number.to_string())).unwrap_or_default()
            });
            [line.label.clone(), line.model.clone(), loss, line.thresholds()]
                .into_iter()
                .chain(sizes)
                .chain(numbers)
                .collect()
        };
        csv_lines([header.into_iter().chain(figures).collect()].into_iter().chain(self.rows.iter().map(row)))
    }
}
