//! Tells other tasks and architectures by their marks, so that the refusal names them.

use std::collections::HashSet;

use super::modules::Module;
use super::refuse;
use crate::Result;

const SUPPORTED: &str = "only YOLO11 and YOLOv8 detection checkpoints load";

/// What a model is, if one of its classes or a part of a tensor's name is one of these. The first match wins.
const MARKS: [(&str, &[&str]); 14] = [
    ("a YOLOE model", &["YOLOEModel", "YOLOESegModel"]),
    ("a YOLO-World model", &["WorldModel", "WorldDetect"]),
    ("a segmentation model", &["SegmentationModel", "Segment", "proto"]),
    ("a pose model", &["PoseModel", "Pose"]),
    ("an oriented-box (OBB) model", &["OBBModel", "OBB"]),
    ("a classification model", &["ClassificationModel", "Classify"]),
    ("an RT-DETR model", &["RTDETRDetectionModel", "RTDETRDecoder", "dec_score_head"]),
    ("a YOLOv10 model", &["v10Detect"]),
    ("an end-to-end model, such as YOLO26", &["one2one_cv2"]),
    ("a YOLO12 model", &["A2C2f"]),
    ("a YOLOv9 model", &["RepNCSPELAN4"]),
    ("a YOLOv7 model", &["SPPCSPC", "IDetect"]),
    ("a YOLOv5 model", &["C3"]),
    ("a pose or oriented-box (OBB) model", &["cv4"]),
];

const ULTRALYTICS_CLASSES: [&str; 14] = [
    "DetectionModel",
    "Conv",
    "DWConv",
    "Bottleneck",
    "C2f",
    "C3k",
    "C3k2",
    "SPPF",
    "C2PSA",
    "PSABlock",
    "Attention",
    "Concat",
    "Detect",
    "DFL",
];
const TORCH_CLASSES: [&str; 8] =
    ["Sequential", "ModuleList", "Conv2d", "BatchNorm2d", "SiLU", "Identity", "MaxPool2d", "Upsample"];

pub fn refuse_marked<'a>(modules: &[Module], tensor_names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut found: HashSet<_> = tensor_names.flat_map(|name| name.split('.')).collect();
    found.extend(modules.iter().map(|module| module.class));
    match MARKS.iter().find(|(_, marks)| marks.iter().any(|mark| found.contains(mark))) {
        Some((what, _)) => refuse!("this is {what}: {SUPPORTED}"),
        None => Ok(()),
    }
}

/// `strides` are those of the maps that the head reads.
pub fn refuse_other_levels(strides: &[f32]) -> Result<()> {
    let what = match strides {
        [8.0, 16.0, 32.0] => return Ok(()),
        [4.0, ..] => "a P2 variant",
        [.., 64.0] => "a P6 variant",
        _ => "a variant",
    };
    let strides = &strides[..strides.len().min(8)];
    refuse!("this is {what} that detects at strides {strides:?}, not 8, 16 and 32: {SUPPORTED}")
}

pub fn refuse_unknown_classes(modules: &[Module]) -> Result<()> {
    for Module { path, package, class, .. } in modules {
        // Ultralytics has moved its classes between its own packages over the years.
        let known = package.starts_with("ultralytics.") && ULTRALYTICS_CLASSES.contains(class)
            || package.starts_with("torch.nn.") && TORCH_CLASSES.contains(class);
        if !known {
            let place = if path.is_empty() { "the model" } else { path };
            let (package, class) = (package.escape_debug(), class.escape_debug());
            refuse!("{place} is of class {package}.{class}, which neither architecture has: {SUPPORTED}");
        }
    }
    Ok(())
}
