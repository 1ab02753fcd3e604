//! Help, wrong usage, `info` and `doctor`.

use safetensors::Dtype;
use serde_json::json;

use crate::support::{LEAF, Scratch, Tensors, assert_near};

/// The command's own tests go through every help's examples.
#[test]
fn help_goes_to_standard_output_only_when_it_is_asked_for() {
    let scratch = Scratch::with(&[]);
    assert!(scratch.run("data split --help").exits(0).stdout.contains("Example:\n  gdfc data split "));
    assert_eq!(scratch.run("").exits(2).says("Example:").stdout, "");
}

#[test]
fn wrong_usage_exits_with_2_and_says_why() {
    let scratch = Scratch::with(&[("a.jpg", LEAF), ("w", &Tensors::shipped().save(Dtype::F16, &[]))]);
    for (arguments, why) in [
        ("predict", "were not provided"),
        ("predict a.jpg --imgsz 100", "multiple of 32"),
        ("predict a.jpg --conf 25", "0 to 1"),
        ("predict a.jpg --iou nan", "0 to 1"),
        ("predict a.jpg --max-det 0", "at least 1"),
        ("predict a.jpg --batch 0", "1..=1024"),
        ("predict a.jpg --threads 0", "1..=1024"),
        ("predict a.jpg --device gpu", "auto, cpu, cuda"),
        ("predict a.jpg --json --csv", "cannot be used with"),
        ("predict a.jpg --save-txt", "were not provided"),
        ("predict a.jpg --overwrite", "were not provided"),
        ("predict a.jpg --out o --save-conf", "were not provided"),
        ("predict a.jpg --model yolo11-s", "needs --weights"),
        ("predict a.jpg --model yolo11-n --weights w", "contradicts w, which has the architecture gdfc-yolo-n"),
        ("info --nc 3", "the shipped model has 9 classes"),
        ("info --weights w --nc 3", "contradicts w"),
        ("info --model yolo12-s", "unknown model"),
        ("bench --weights w --model gdfc-yolo-n yolo11-n", "one --model for each file"),
        ("bench --duration=-1", "negative"),
        ("bench --fps 0", "a frame rate is"),
        ("bench --ops --fps 30", "cannot be used with"),
        ("bench --tolerance 3", "were not provided"),
        ("profile --device cpu --plain-launches", "no effect on the CPU"),
        ("profile --untimed --iterations 2", "cannot be used with"),
    ] {
        assert_eq!(scratch.run(arguments).exits(2).says(why).stdout, "", "{arguments}");
    }
    assert_eq!(scratch.files(), ["a.jpg", "w"]);
}

#[test]
fn info_gives_the_reference_sizes_and_its_layers_add_up() {
    let info = Scratch::with(&[]).run("info --model gdfc-yolo-s --json").exits(0).json();
    assert_eq!(info["parameters"], 9_233_725);
    assert_near(&[info["gflops"].as_f64().unwrap()], &[22.5], 0.05);
    let layers = info["layers"].as_array().unwrap();
    assert_eq!((layers.len(), &layers[0]["output"]), (24, &json!([320, 320, 32])));
    for key in ["parameters", "gflops"] {
        let sum = layers.iter().map(|layer| layer[key].as_f64().unwrap()).sum();
        assert_near(&[sum], &[info[key].as_f64().unwrap()], 1e-6);
    }
}

#[test]
fn info_describes_the_shipped_model_unless_told_otherwise() {
    let scratch = Scratch::with(&[]);
    let text = scratch.run("info").exits(0).stdout;
    assert!(
        ["gdfc-yolo-n", "at 320 x 320", "1  Beans_Rust", "model.23"].iter().all(|part| text.contains(part)),
        "{text}"
    );
    let info = scratch.run("info --model yolo11-n --nc 2 --imgsz 64x96 --json").exits(0).json();
    assert_eq!([&info["classes"], &info["imgsz"]], [&json!(["class0", "class1"]), &json!([64, 96])]);
}

#[test]
fn doctor_names_the_device_that_auto_takes() {
    let scratch = Scratch::with(&[("a.jpg", LEAF)]);
    let findings = scratch.run("doctor --json").exits(0).json();
    let device = findings["auto"]["device"].as_str().unwrap();
    assert!(scratch.run("doctor").exits(0).stdout.contains(&format!("auto     {device} - ")));
    scratch.run("predict a.jpg --imgsz 32").exits(0).says(&format!("device: {device} - "));
}
