//! No option is accepted and ignored: each reaches the settings, and each setting reaches the work.

use std::ops::ControlFlow;

use gdfc::Model;
use gdfc::train::{Loader, Resources, Schedule, Sets, Settings};
use serde_json::{Value, json};

use super::{SMALL, epochs, small_set, text, train};

/// A value other than its default for each setting, but for `warmup_epochs`, which excludes `warmup_steps`.
fn unusual() -> serde_json::Map<String, Value> {
    let text = r#"{
        "epochs": 3, "patience": 7, "batch": 3, "nbs": 6, "optimizer": "sgd", "lr0": 0.003, "lrf": 0.2, "cos_lr": true,
        "momentum": 0.7, "weight_decay": 0.01, "warmup_steps": 4, "warmup_momentum": 0.5, "warmup_bias_lr": 0.02,
        "clip": 5.5, "ema_decay": 0.5, "ema_ramp": 3.5, "freeze": [0, 2], "seed": 9, "amp": false, "box_loss": "piou2",
        "piou_lambda": 1.1, "box": 5.5, "cls": 0.7, "dfl": 1.1, "hsv_h": 0.1, "hsv_s": 0.2, "hsv_v": 0.3,
        "translate": 0.2, "scale": 0.3, "fliplr": 0.1, "flipud": 0.6, "mosaic": 0.5, "close_mosaic": 1,
        "fraction": 0.6, "val_period": 2, "best": "loss"
    }"#;
    serde_json::from_str(text).unwrap()
}

#[test]
fn each_option_reaches_the_settings() {
    let scratch = small_set();
    let option = |(name, value): (&String, &Value)| {
        format!("--{} {} ", name.replace('_', "-"), value.to_string().trim_matches(['"', '[', ']']))
    };
    let options = String::from_iter(unusual().iter().map(option));
    let run =
        train(&scratch, &format!("--data set --model yolo11-n --imgsz 64x96 {options} --cache false --out run --json"));
    let report = run.exits(0).says("6 training photos stream from disk").says("FP32").json();
    let mut expected = Value::from(unusual());
    expected["warmup_epochs"] = Value::Null;
    assert_eq!(report["settings"], expected);
    let saved: Value = text(&scratch, "run/settings.json").parse().unwrap();
    assert!(unusual().iter().all(|(name, value)| saved[name] == *value) && saved["imgsz"] == "64x96", "{saved:#}");
    assert_eq!(
        Vec::from_iter(epochs(&report).iter().map(|epoch| epoch["validation"].is_object())),
        [false, true, true]
    );
    // The same command resumes.
    train(&scratch, &format!("--resume {options} --out run")).exits(0);
}

#[test]
fn each_setting_changes_the_batches_the_learner_or_the_updates() {
    let (scratch, model) = (small_set(), Model::seeded("yolo11-n".parse().unwrap(), 2).unwrap());
    let samples = Sets::open(scratch.path("set")).unwrap().training_samples(1.0);
    let loader =
        Loader::new(&samples, "64".parse().unwrap(), 1 << 20, None, &mut |_| ControlFlow::Continue(())).unwrap();
    let work = |fields: Value| {
        let settings = serde_json::from_value::<Settings>(fields).unwrap().resolved(&model, samples.len()).unwrap();
        let schedule = Schedule { settings: &settings, steps_an_epoch: 4 };
        let updates = (0..schedule.steps()).map(|step| (schedule.is_due(step, 2), schedule.update(step, step, 1.0)));
        let examples = loader.epoch(&settings, 1, 0, |batches| Vec::from_iter(batches.flat_map(Result::unwrap)));
        let examples = Vec::from_iter(examples.into_iter().map(|example| (example.collage.hsv, example.truths)));
        format!("{examples:?} {:?} {:?}", Resources::default().learner(&settings), Vec::from_iter(updates))
    };
    let (usual, all) = (serde_json::to_value(Settings::default()).unwrap(), work(unusual().into()));
    // Whole runs test these four.
    let others = ["patience", "fraction", "val_period", "best"];
    for name in usual.as_object().unwrap().keys().filter(|name| !others.contains(&name.as_str())) {
        let mut fields = Value::from(unusual());
        fields[name] = usual[name].clone();
        match name.as_str() {
            "optimizer" => fields["warmup_momentum"] = Value::Null,
            "box_loss" => fields["piou_lambda"] = Value::Null,
            "warmup_epochs" => (fields["warmup_epochs"], fields["warmup_steps"]) = (json!(0.5), Value::Null),
            _ => {}
        }
        assert!(work(fields) != all, "{name} changes nothing");
    }
}

#[test]
fn an_option_that_cannot_hold_is_refused() {
    let scratch = small_set();
    for (options, complaint) in [
        ("--epochs 0", "epochs is 1 to"),
        ("--lr0 nan", "not a finite number"),
        ("--scale 1", "scale is at least 0 and under 1"),
        ("--time 0", "hours over 0"),
        ("--cache disk", "ram, false or a number"),
        ("--optimizer adam", "unknown variant"),
        ("--warmup-steps 5 --warmup-epochs 1", "cannot be used with"),
        ("--warmup-steps 0 --warmup-bias-lr 0.1", "without a warm-up"),
        ("--optimizer adamw --warmup-momentum 0.5", "is SGD's"),
        ("--piou-lambda 1.1", "needs the box loss piou2"),
        ("--mosaic 0.5 --close-mosaic 5 --epochs 5", "leaves no epoch"),
        ("--freeze 24", "nothing learns"),
    ] {
        train(&scratch, &format!("--data set {SMALL} --out run {options}")).exits(2).says(complaint);
    }
    // The usual ten epochs without mosaics would be the whole of this run.
    let brief = train(&scratch, &format!("--data set {SMALL} --out run --mosaic 1 --epochs 2 --time 1e-12 --json"));
    assert_eq!(brief.exits(0).json()["settings"]["close_mosaic"], 0);
}
