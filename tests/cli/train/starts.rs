//! Fine-tuning and freezing.

use std::fs;

use gdfc::Model;
use gdfc::train::Start;
use gdfc::weights::Tensor;
use half::f16;

use super::{small_set, train};
use crate::support::{Scratch, assert_near};

const BRIEF: &str = "--data set --imgsz 64 --batch 4 --epochs 1 --out run";

/// Saves fresh weights of another seed as `base`. Of their classes, the set has only the last.
fn base(scratch: &Scratch, architecture: &str) -> Model {
    let names = ["mildew", "blotch", "rust"].map(String::from);
    let model = Start::fresh(architecture.parse().unwrap(), &names, "96".parse().unwrap(), 5).unwrap().model;
    fs::write(scratch.path("base"), model.to_safetensors().unwrap()).unwrap();
    model
}

fn result(scratch: &Scratch) -> Model {
    Model::load(scratch.path("run/last.safetensors")).unwrap()
}

fn rounded(tensor: &Tensor) -> Vec<f64> {
    tensor.values().iter().map(|&value| f16::from_f32(value).to_f64()).collect()
}

#[test]
fn with_other_classes_a_known_one_keeps_its_row() {
    let scratch = small_set();
    let base = base(&scratch, "yolo11-n");
    let run = train(&scratch, &format!("{BRIEF} --weights base --lr0 1e-9")).exits(0).says("2 classes, from base");
    run.says("1 of 2 classes: rust").says("layers in part: 23 (").says("fresh layers: none");
    let tuned = result(&scratch);
    assert_eq!(tuned.names(), ["rust", "scab"]);
    let [before, after] = [&base, &tuned].map(|model| rounded(&model.weights()["model.23.cv3.1.2.weight"]));
    assert_near(&after[..64], &before[128..], 1e-4);
    assert!(before.chunks(64).all(|row| row != &after[64..]));

    train(&scratch, "--resume --out run --weights base").exits(0);
    train(&scratch, "--resume --out run --weights run/last.safetensors").exits(2).says("another start");
}

#[test]
fn a_baseline_becomes_its_variant_and_frozen_layers_stay_as_they_came() {
    // BiFPN moves the head from layer 22.
    for (baseline, variant, listed) in
        [("yolo11-n", "gdfc-yolo-n", "fresh layers: 11, "), ("yolov8-n", "pyolo-n", "layers in part: 8 (")]
    {
        let scratch = small_set();
        let base = base(&scratch, baseline);
        let options = format!("{BRIEF} --weights base --model {variant} --freeze 0,1,5 --warmup-steps 0 --nbs 4");
        train(&scratch, &options).exits(0).says("whole layers: 0, 1, ").says(listed).says("1 of 2 classes: rust");
        let tuned = result(&scratch);
        assert_eq!(tuned.architecture().to_string(), variant);
        for layer in [0, 1, 3, 5, 7] {
            for part in ["conv.weight", "bn.bias", "bn.running_mean"] {
                let [before, after] =
                    [&base, &tuned].map(|of| rounded(&of.weights()[&format!("model.{layer}.{part}")]));
                assert_eq!(before == after, [0, 1, 5].contains(&layer), "{part} of {variant}'s layer {layer}");
            }
        }
    }
}

#[test]
fn without_a_model_the_shipped_one_is_tuned() {
    let scratch = small_set();
    train(&scratch, &format!("{BRIEF} --freeze 10 --fraction 0.4"))
        .exits(0)
        .says("from the shipped model")
        .says("photos: 4 to");
    let (shipped, tuned) = (Model::shipped().unwrap(), result(&scratch));
    let is_kept = |name: &str| rounded(&shipped.weights()[name]) == rounded(&tuned.weights()[name]);
    assert!(is_kept("model.9.cv1.bn.running_mean") && !is_kept("model.10.cv1.bn.running_mean"));
}
