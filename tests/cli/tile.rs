//! `--tile`, in `gdfc predict` and `gdfc val`. The library's own tests cover the tiles' places and the merge.

use gdfc::data::Label;
use gdfc::{Detector, DetectorOptions, Device, Frame, Model, PixelFormat, Thresholds, Tiling};
use image::imageops::{FilterType, replace, resize};
use image::{ImageFormat, RgbImage};
use serde_json::{Value, json};

use crate::predict::as_json;
use crate::support::{LEAF, Scratch, encode, leaf_pixels, numbers};

const SIZE: [usize; 2] = [2080, 480];
/// Tiles of 640 start at 0, 480, 960 and 1440, so the leaf lies across two seams.
const LEFT: i64 = 800;
const TILES: &str = "--tile --tile-size 640";

fn field() -> RgbImage {
    let mut field = RgbImage::from_pixel(SIZE[0] as u32, SIZE[1] as u32, [114; 3].into());
    replace(&mut field, &leaf_pixels(), LEFT, 0);
    field
}

fn detections(scratch: &Scratch, arguments: &str) -> Vec<Value> {
    scratch.predict(&format!("{arguments} --json")).exits(0).json()["detections"].as_array().unwrap().clone()
}

fn iou(a: &[f64], b: &[f64]) -> f64 {
    let area = |edges: &[f64]| (edges[2] - edges[0]).max(0.0) * (edges[3] - edges[1]).max(0.0);
    let shared = area(&[a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(a) + area(b) - shared)
}

#[test]
fn a_leaf_across_seams_gets_one_box_in_predict_and_val() {
    let scratch = Scratch::with(&[("leaf.jpg", LEAF), ("set/field.bmp", &encode(field(), ImageFormat::Bmp))]);
    let alone = &detections(&scratch, "leaf.jpg --conf 0.01")[0];
    let mut bounds = numbers(&alone["box"]);
    [0, 2].into_iter().for_each(|edge| bounds[edge] += LEFT as f64);

    let found = detections(&scratch, &format!("set/field.bmp {TILES} --conf 0.05"));
    let is_leaf = |found: &&Value| found["class"] == alone["class"] && iou(&numbers(&found["box"]), &bounds) > 0.7;
    assert_eq!(found.iter().filter(is_leaf).count(), 1, "{found:#?} for {bounds:?}");
    assert_eq!(found, detections(&scratch, &format!("set/field.bmp {TILES} --conf 0.05 --batch 3 --out out")));

    let row = Label::new(0, bounds.try_into().unwrap()).to_yolo(SIZE);
    std::fs::write(scratch.path("set/field.txt"), row).unwrap();
    std::fs::write(scratch.path("set/classes.txt"), alone["name"].as_str().unwrap()).unwrap();
    let scores = scratch.run(&format!("val --device cpu --data set {TILES} --json")).exits(0).json();
    assert_eq!(scores["tile"], json!({"width": 640, "height": 640, "overlap": 0.25}));
    assert_eq!(scores["recall"], 1.0);
}

#[test]
fn a_photo_within_one_tile_gives_its_usual_boxes() {
    let scratch = Scratch::with(&[("leaf.jpg", LEAF)]);
    let usual = detections(&scratch, "leaf.jpg");
    assert!(!usual.is_empty());
    assert_eq!(detections(&scratch, &format!("leaf.jpg {TILES}")), usual);
}

#[test]
fn the_command_gives_the_librarys_boxes_and_the_detector_is_left_as_it_was() {
    let (model, picture) = (Model::shipped().unwrap(), resize(&field(), 520, 120, FilterType::Triangle));
    let thresholds = Thresholds { confidence: 0.01, ..Thresholds::default() };
    let options =
        DetectorOptions { device: Device::Cpu, image_size: "96x128".parse().ok(), thresholds, ..Default::default() };
    let mut detector = Detector::new(&model, &options).unwrap();
    let frame = Frame::new(&picture, 520, 120, PixelFormat::Rgb).unwrap();
    let found = Tiling::new(None, 0.5).unwrap().detect(&mut detector, frame).unwrap();
    assert!(!found.boxes.is_empty() && detector.thresholds() == thresholds && detector.in_flight() == 0);

    let scratch = Scratch::with(&[("a.bmp", &encode(picture.clone(), ImageFormat::Bmp))]);
    let printed = detections(&scratch, "a.bmp --tile --tile-overlap 0.5 --imgsz 96x128 --conf 0.01");
    assert_eq!(json!(printed), as_json(&found, &model));
}

#[test]
fn tile_options_hold_or_are_wrong_usage() {
    let scratch = Scratch::with(&[]);
    for command in ["predict a.jpg", "val --data set"] {
        for (options, why) in [
            ("--tile-size 640", "were not provided"),
            ("--tile-overlap 0.3", "were not provided"),
            ("--tile --tile-size 8", "32 to 65535"),
            ("--tile --tile-overlap 1", "0.1 to 0.75"),
            ("--tile --tile-overlap nan", "0.1 to 0.75"),
        ] {
            scratch.run(&format!("{command} {options}")).exits(2).says(why);
        }
    }
}

#[test]
fn a_cap_or_thresholds_by_class_only_choose_among_the_merged_boxes() {
    let (model, photo) = (Model::shipped().unwrap(), gdfc::Photo::decode(LEAF).unwrap());
    let mut detector = Detector::new(&model, &DetectorOptions { device: Device::Cpu, ..Default::default() }).unwrap();
    let tiled = |detector: &mut Detector| Tiling::new(Some(256), 0.25).unwrap().detect(detector, photo.frame());
    let low = Thresholds { confidence: 0.05, ..Thresholds::default() };
    detector.set_thresholds(low).unwrap();
    let all = tiled(&mut detector).unwrap().boxes;
    assert!(all.len() > 1 && all.last().unwrap().score < Thresholds::default().confidence);
    detector.set_thresholds(Thresholds { max_detections: 1, ..low }).unwrap();
    assert_eq!(tiled(&mut detector).unwrap().boxes, all[..1]);

    detector.set_thresholds(Thresholds::default()).unwrap();
    detector.set_class_confidences(&vec![low.confidence; model.names().len()]).unwrap();
    assert_eq!(tiled(&mut detector).unwrap().boxes, all);
    detector.keep_class_scores(true);
    assert!(tiled(&mut detector).unwrap_err().to_string().contains("no class scores"));
}
