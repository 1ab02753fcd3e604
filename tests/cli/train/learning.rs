//! That it learns, and what it leaves to show for it.

use std::fs;

use gdfc::train::Start;
use gdfc::{Model, Photo};
use image::{ImageFormat, RgbImage};
use safetensors::SafeTensors;
use serde_json::Value;

use super::{FILES, SMALL, contents, drawn_set, epochs, small_set, text, train};
use crate::support::{Scratch, encode, numbers};

#[test]
fn a_fresh_model_learns_drawn_spots_and_scores_the_same_once_saved() {
    let scratch = drawn_set(&["<rust> & \"co\"", "=scab"], "64", [400, 32]);
    let before = contents(&scratch, "set");
    let recipe = "--epochs 4 --batch 8 --nbs 8 --lr0 0.002 --warmup-steps 20 --scale 0.1";
    let run = train(&scratch, &format!("--data set --model gdfc-yolo-n --imgsz 64 {recipe} --out run --json"));
    let run = run.exits(0).says("from scratch").says("a batch of 8 needs");
    assert!(run.stderr.contains(" photos/s ") && !run.stderr.contains("warning"), "{run:?}");
    let report = run.json();
    let best = &report["best"]["validation"];
    assert!(best["map50"].as_f64() > Some(0.9) && report["ended"] == "complete", "{report:#}");
    // The spots are large, so the whole photo would often pass for one at an IoU of 0.5, but not above.
    assert!(best["map50_95"].as_f64() > Some(0.5), "{report:#}");
    assert!(epochs(&report).iter().all(|epoch| epoch["validation"]["map50_95"].as_f64() <= best["map50_95"].as_f64()));

    for (file, expected) in [("best", best), ("last", &epochs(&report)[3]["validation"])] {
        let scores = scratch.run(&format!("val --device cpu --data set --weights run/{file}.safetensors --json"));
        let scores = scores.exits(0).json();
        for figure in ["precision", "recall", "map50", "map50_95"] {
            assert_eq!(scores[figure], expected[figure], "{figure} of {file}");
        }
    }
    assert_eq!(Model::load(scratch.path("run/best.safetensors")).unwrap().names(), ["<rust> & \"co\"", "=scab"]);
    assert_eq!(contents(&scratch, "set"), before);
    assert!(contents(&scratch, "run").keys().eq(FILES));

    let table = text(&scratch, "run/results.csv");
    let rows = Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split(','))));
    let column = |name| {
        let place = rows[0].iter().position(|&own| own == name).unwrap();
        Vec::from_iter(rows[1..].iter().map(|row| row[place].parse::<f64>().ok()))
    };
    let reported = |pointer| Vec::from_iter(epochs(&report).iter().map(|epoch| epoch.pointer(pointer)?.as_f64()));
    assert_eq!(column("metrics/mAP50(B)"), reported("/validation/map50"));
    assert_eq!(column("train/cls_loss"), reported("/losses/1"));
    let plot = text(&scratch, "run/results.svg");
    let plot = roxmltree::Document::parse(&plot).unwrap();
    assert!(rows[0][1..].iter().all(|&name| plot.descendants().any(|node| node.text().map(str::trim) == Some(name))));
    // Three pictures of 64 pixels each way, and the gaps.
    assert_eq!(Photo::open(scratch.path("run/batch.jpg")).unwrap().full_size(), [200, 200]);
}

#[test]
fn every_tensor_moves_in_one_step_without_the_help_of_decay() {
    // A fresh network's boxes are 15 cells across, so each of these sides is matched at one of its three levels.
    let photo = RgbImage::from_fn(480, 480, |x, y| [(x / 2) as u8, (y / 2) as u8, (x * y % 251) as u8].into());
    let (photo, rows) = (encode(photo, ImageFormat::Bmp), "0 0.5 0.5 1 1\n0 0.3 0.3 0.5 0.5\n0 0.8 0.8 0.25 0.25\n");
    let scratch = Scratch::with(&[
        ("set/data.yaml", b"train: photos\nval: photos\nnames: [spot]"),
        ("set/photos/a.bmp", &photo),
        ("set/photos/a.txt", rows.as_bytes()),
    ]);
    for model in ["gdfc-yolo-n", "pyolo-n"] {
        let recipe = "--epochs 1 --batch 2 --weight-decay 0 --warmup-steps 0 --scale 0 --translate 0";
        train(&scratch, &format!("--data set --model {model} --imgsz 480 {recipe} --out {model}")).exits(0);
        let start = Start::fresh(model.parse().unwrap(), &["spot".into()], "480".parse().unwrap(), 0).unwrap();
        let bytes = scratch.read(&format!("{model}/checkpoint.bin"));
        let saved = SafeTensors::deserialize(&bytes).unwrap();
        let still = start.model.weights().iter().filter(|(name, first)| {
            saved.tensor(&format!("parameters/{name}")).unwrap().data() == bytemuck::cast_slice::<_, u8>(first.values())
        });
        assert_eq!(Vec::from_iter(still.map(|(name, _)| name)), [""; 0], "{model}");
    }
}

#[test]
fn the_lowest_validation_loss_picks_the_best_and_a_rise_stops_the_run() {
    let scratch = small_set();
    let recipe = "--epochs 30 --patience 1 --best loss --nbs 4 --lr0 0.01 --warmup-steps 0";
    let run = train(&scratch, &format!("--data set {SMALL} {recipe} --out run --json")).exits(0);
    let report = run.json();
    let loss = |epoch: &Value| numbers(&epoch["validation"]["losses"]).iter().sum::<f64>();
    let losses = Vec::from_iter(epochs(&report).iter().map(loss));
    let [earlier @ .., last] = &losses[..] else { unreachable!() };
    assert!(report["ended"] == "patience" && report["best"]["epoch"] == earlier.len(), "{report:#}");
    assert!(earlier.is_sorted_by(|before, after| before > after) && last > earlier.last().unwrap(), "{losses:?}");
    assert!(text(&scratch, "run/results.csv").contains("val/box_loss"));

    assert_ne!(scratch.read("run/best.safetensors"), scratch.read("run/last.safetensors"));

    train(&scratch, "--resume --out run").exits(0).says("stopped early").says("the run has ended");
    let further = losses.len() + 1;
    let report = train(&scratch, &format!("--resume --out run --patience 0 --epochs {further} --json")).exits(0).json();
    assert_eq!(epochs(&report).len(), further);
}

#[test]
fn awkward_labels_are_named_and_the_rest_is_learnt() {
    let scratch = small_set();
    let crowd = (0..400)
        .map(|index| format!("1 {} {} 0.5 0.5\n", 0.3 + (index % 20) as f64 / 50.0, 0.3 + (index / 20) as f64 / 50.0));
    for (file, rows) in [
        ("train/0.txt", "0 0.5 0.5 0 0.4\n0 0.5 0.5 0.4 0\n".into()),
        ("train/1.txt", "0 0.5 0.5 1e-9 0.9\n1 0.5 0.5 0.8 0.8\n".into()),
        ("train/2.txt", String::new()),
        ("train/3.txt", String::from_iter(crowd)),
        ("train/4.jpg", "no photo".into()),
        ("val/10.txt", "0 0.5 0.5 0 0\n1 0.5 0.5 1e-9 1e-9\n1 0.5 0.5 1e-9 0.9\n".into()),
    ] {
        fs::write(scratch.path("set").join(file), rows).unwrap();
    }
    let run = train(&scratch, &format!("--data set {SMALL} --epochs 1 --best loss --box-loss piou2 --out run --json"));
    let report = run.exits(1).says("4.jpg").says("photos: 9 to train on").says("errors in the data set: 1").json();
    assert_eq!([&report["warnings"], &report["best"]["skipped"]], [3, 0]);
    for losses in [&report["best"]["losses"], &report["best"]["validation"]["losses"]] {
        assert!(numbers(losses).iter().all(|loss| loss.is_finite()), "{report:#}");
    }
}

#[test]
fn a_run_whose_objects_are_too_small_to_match_says_so_once() {
    let scratch = small_set();
    (0..10).for_each(|index| fs::write(scratch.path(format!("set/train/{index}.txt")), "0 0.5 0.5 0.1 0.1").unwrap());
    train(&scratch, &format!("--data set {SMALL} --epochs 2 --out run"))
        .exits(0)
        .says("hardly any box is being matched");
}
