//! What goes wrong loses nothing.

use std::fs;

use super::{FILES, SMALL, checkpoint, contents, small_set, train};

#[test]
fn a_run_that_diverges_leaves_its_last_good_checkpoint() {
    let scratch = small_set();
    // Once the rate has warmed up a little, the decay overshoots, and the weights grow at every step.
    let recipe = "--epochs 50 --nbs 4 --optimizer adamw --lr0 1 --warmup-steps 100000 --weight-decay 40000";
    train(&scratch, &format!("--data set {SMALL} {recipe} --out run")).exits(1).says("training has diverged");
    assert!(contents(&scratch, "run").keys().eq(FILES));
    let saved = checkpoint(&scratch, "run");
    assert!(!saved.history().is_empty() && saved.history().iter().all(|epoch| epoch.losses[1].is_finite()));
    assert!(scratch.read("run/last.safetensors") == saved.last().unwrap().to_safetensors().unwrap());
    scratch.predict("set/val --weights run/best.safetensors").exits(0);
    scratch.predict("set/val --weights run/last.safetensors").exits(0);
}

#[test]
fn weights_that_overflow_are_not_saved_between_validations_and_the_first_weights_stay() {
    let scratch = small_set();
    let recipe = format!("--data set {SMALL} --epochs 4 --val-period 3 --optimizer sgd --lr0 1e6");
    train(&scratch, &format!("{recipe} --out lost")).exits(1).says("training has diverged");
    assert!(!checkpoint(&scratch, "lost").has_begun());

    train(&scratch, &format!("--data set {SMALL} --epochs 1 --out run")).exits(0);
    let before = contents(&scratch, "run");
    train(&scratch, &format!("{recipe} --weights run/best.safetensors --out run --overwrite"))
        .exits(2)
        .says("would replace");
    assert!(contents(&scratch, "run") == before);
}

#[test]
#[cfg(target_os = "linux")]
fn a_batch_that_cannot_fit_is_refused_before_any_work() {
    let scratch = small_set();
    // It would take terabytes.
    let run = train(&scratch, "--data set --model yolo11-n --imgsz 4096x2048 --batch 1024 --out run").exits(1);
    let cure = run.says("a batch of 1024 needs").stderr.rsplit_once("free: a batch of ").unwrap().1.to_owned();
    assert!((1..1024).contains(&cure.strip_suffix(" fits\n").unwrap().parse::<usize>().unwrap()));
    assert!(contents(&scratch, "run").is_empty());
}

#[test]
fn neither_an_earlier_run_nor_the_set_is_written_over() {
    let scratch = small_set();
    let begin = |options: &str| train(&scratch, &format!("--data set {SMALL} --epochs 1 {options}"));
    begin("--out run").exits(0);
    let before = contents(&scratch, "run");
    begin("--out run").exits(1).says("add --resume or --overwrite");
    begin("--out run --overwrite --freeze 99").exits(2).says("cannot freeze layer 24");
    begin("--out set/train/run").exits(2).says("read-only");
    assert!(!scratch.path("set/train/run").exists());
    train(&scratch, "--resume --out nowhere").exits(1).says("no checkpoint to resume");
    for option in ["--lr0 0.5", "--batch 2", "--imgsz 96", "--model yolov8-n"] {
        train(&scratch, &format!("--resume --out run {option}")).exits(2).says(option).says("contradicts");
    }

    fs::rename(scratch.path("set"), scratch.path("moved")).unwrap();
    train(&scratch, "--resume --out run").exits(1).says("if it has moved, give --data");
    fs::write(scratch.path("moved/train/0.txt"), "0 0.5 0.5 0.2 0.2").unwrap();
    train(&scratch, "--resume --out run --data moved").exits(1).says("training photos or boxes are not those");
    assert_eq!(contents(&scratch, "run"), before);

    fs::File::options().write(true).open(scratch.path("run/checkpoint.bin")).unwrap().set_len(1 << 20).unwrap();
    train(&scratch, "--resume --out run --data moved").exits(1).says("not a whole checkpoint");
    assert_eq!(contents(&scratch, "run")["best.safetensors"], before["best.safetensors"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_or_a_read_only_folder_loses_no_result() {
    // A write past this limit fails as one to a full disk does. Root has to give up its right to write anywhere.
    let full = "trap '' XFSZ && ulimit -f 2000";
    let read_only = r#"chmod 555 run && if [ -w run ]; then exec setpriv --bounding-set -dac_override "$0" "$@"; fi"#;
    let (scratch, anew) = (small_set(), format!("--data set {SMALL} --epochs 1 --out run --overwrite"));
    train(&scratch, &anew).exits(0);
    let (before, usual) = (contents(&scratch, "run"), scratch.path("run").metadata().unwrap().permissions());
    for (mishap, cause) in [(full, "File too large"), (read_only, "Permission denied")] {
        for options in [anew.as_str(), "--resume --out run --epochs 2"] {
            let run = crate::limits::limited(&scratch, mishap, &super::arguments(options));
            fs::set_permissions(scratch.path("run"), usual.clone()).unwrap();
            run.exits(1).says(&format!("cannot write run/checkpoint.bin: {cause}"));
            assert_eq!(contents(&scratch, "run"), before);
        }
    }
}
