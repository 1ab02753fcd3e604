//! What `gdfc val` prints.

use gdfc::data::{DataSet, Severity};
use gdfc::score::{Figures, MAX_DETECTIONS, Scores};
use gdfc::{Detectors, Thresholds};
use serde::Serialize;

use crate::data::faults::Faults;
use crate::terminal::{self, printable};

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    overall: Figures,
    protocol: &'static str,
    /// Behind precision, recall, F1 and the matrix.
    threshold: f32,
    split: &'a str,
    imgsz: [usize; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    tile: Option<Tile>,
    conf: f32,
    iou: f32,
    max_det: usize,
    /// Photos in which `max_det` left boxes out.
    truncated: usize,
    errors: usize,
    warnings: usize,
    classes: Vec<Class<'a>>,
}

/// The smallest tiles.
#[derive(Serialize)]
struct Tile {
    width: usize,
    height: usize,
    overlap: f32,
}

#[derive(Serialize)]
struct Class<'a> {
    class: usize,
    name: &'a str,
    #[serde(flatten)]
    figures: Figures,
}

impl<'a> Report<'a> {
    pub fn new(
        scores: &Scores,
        set: &'a DataSet,
        thresholds: &Thresholds,
        detectors: &Detectors,
        truncated: usize,
        faults: &Faults,
    ) -> Self {
        let classes = set.names.iter().zip(&scores.classes).enumerate();
        let size = detectors.image_size;
        let tile = detectors.tiling.map(|tiling| {
            let [width, height] = tiling.tile_size(size);
            Tile { width, height, overlap: tiling.overlap() }
        });
        Self {
            overall: scores.overall,
            protocol: "COCO",
            threshold: scores.threshold,
            split: &set.splits[0].name,
            imgsz: [size.height(), size.width()],
            tile,
            conf: thresholds.confidence,
            iou: thresholds.iou,
            max_det: thresholds.max_detections,
            truncated,
            errors: faults.count(Severity::Error),
            warnings: faults.count(Severity::Warning),
            classes: classes.map(|(class, (name, &figures))| Class { class, name, figures }).collect(),
        }
    }

    /// Classes without instances have no figures, and no row.
    pub fn table(&self) -> String {
        let row = |name: &str, of: &Figures| {
            let shares =
                [of.precision, of.recall, of.f1, of.map50, of.map50_95, of.map_small, of.map_medium, of.map_large];
            let shares = shares.map(|share| terminal::figure(share, 3));
            [name.into(), of.images.to_string(), of.instances.to_string()].into_iter().chain(shares).collect()
        };
        let scored = self.classes.iter().filter(|class| class.figures.instances > 0);
        let rows = [row("all", &self.overall)].into_iter().chain(scored.map(|class| row(class.name, &class.figures)));
        let header = ["class", "photos", "boxes", "P", "R", "F1", "mAP50", "mAP50-95", "small", "medium", "large"];
        let Self { threshold, imgsz: [height, width], conf, iou, .. } = self;
        let tiles =
            self.tile.as_ref().map_or(String::new(), |tile| format!(", in tiles of {}x{}", tile.height, tile.width));
        format!(
            "{}\n\nSplit {} at {height}x{width}{tiles}. mAP is by the COCO protocol: scores over {conf}, \
             NMS at IoU {iou}, the best {MAX_DETECTIONS} boxes of a class in a photo.\n\
             P, R, F1 and the confusion matrix count scores over {threshold}, at IoU 0.5.",
            terminal::columns(header.map(|name| (name, name == "class")).into(), rows),
            printable(self.split)
        )
    }
}
