//! A run's history and settings, as files. They hold no times, so equal runs give equal bytes.

use anyhow::Result;
use gdfc::train::{Best, Checkpoint, Epoch};
use serde_json::json;

use crate::files::csv_lines;
use crate::plot::{Line, panels};
use crate::terminal::pretty_json;

type Column = (&'static str, fn(&Epoch) -> Option<f64>);

/// Named as Ultralytics names them, so that scripts for its files read ours.
const COLUMNS: [Column; 11] = [
    ("train/box_loss", |epoch| Some(epoch.losses[0])),
    ("train/cls_loss", |epoch| Some(epoch.losses[1])),
    ("train/dfl_loss", |epoch| Some(epoch.losses[2])),
    ("lr/pg0", |epoch| Some(epoch.lr)),
    ("metrics/precision(B)", |epoch| Some(epoch.validation?.precision)),
    ("metrics/recall(B)", |epoch| Some(epoch.validation?.recall)),
    ("metrics/mAP50(B)", |epoch| Some(epoch.validation?.map50)),
    ("metrics/mAP50-95(B)", |epoch| Some(epoch.validation?.map50_95)),
    ("val/box_loss", |epoch| Some(epoch.validation?.losses?[0])),
    ("val/cls_loss", |epoch| Some(epoch.validation?.losses?[1])),
    ("val/dfl_loss", |epoch| Some(epoch.validation?.losses?[2])),
];

fn columns(checkpoint: &Checkpoint) -> impl Iterator<Item = &Column> {
    COLUMNS.iter().filter(|(name, _)| checkpoint.settings().best == Best::Loss || !name.starts_with("val/"))
}

pub fn table(checkpoint: &Checkpoint) -> Result<Vec<u8>> {
    let header = ["epoch"].into_iter().chain(columns(checkpoint).map(|&(name, _)| name)).map(String::from).collect();
    let rows = checkpoint.history().iter().map(|epoch| {
        let cells = columns(checkpoint).map(|(_, value)| value(epoch).map_or(String::new(), |value| value.to_string()));
        [epoch.epoch.to_string()].into_iter().chain(cells).collect()
    });
    csv_lines([header].into_iter().chain(rows))
}

pub fn plot(checkpoint: &Checkpoint) -> Result<String> {
    let lines = columns(checkpoint).map(|&(name, value)| Line {
        name: name.into(),
        points: checkpoint.history().iter().filter_map(|epoch| Some((epoch.epoch as f64, value(epoch)?))).collect(),
    });
    let best = checkpoint.best_epoch().map_or(String::new(), |best| format!("; the best is epoch {}", best.epoch));
    let subtitle = format!("{} at {}{best}", checkpoint.architecture(), checkpoint.image_size());
    panels::panels(["Training", &subtitle], "epoch", &Vec::from_iter(lines))
}

pub fn settings(checkpoint: &Checkpoint) -> Result<Vec<u8>> {
    let mut all = serde_json::to_value(checkpoint.settings())?;
    all["model"] = json!(checkpoint.architecture().to_string());
    all["imgsz"] = json!(checkpoint.image_size().to_string());
    all["data"] = json!(checkpoint.data().to_string_lossy());
    all["arithmetic"] = json!(checkpoint.arithmetic());
    Ok((pretty_json(&all)? + "\n").into())
}
