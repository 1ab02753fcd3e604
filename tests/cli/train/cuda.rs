//! A whole run on a GPU.

use super::{checkpoint, contents, drawn_set, epochs};
use crate::support::Run;

/// Two steps an epoch. The first epoch has mosaics, and each first step leaves gradients that wait for their update.
const RUN: &str =
    "--data set --model gdfc-yolo-n --imgsz 64 --batch 2 --nbs 4 --warmup-steps 0 --epochs 2 --close-mosaic 1";

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn a_resumed_run_ends_as_an_unbroken_one() {
    let scratch = drawn_set(&["rust", "scab"], "96x128", [4, 1]);
    let train =
        |options: &str| scratch.run(&format!("train --device cuda --threads 1 --json {options}")).exits(0).json();
    assert_eq!(epochs(&train(&format!("{RUN} --out whole"))).len(), 2);
    let whole = checkpoint(&scratch, "whole");
    assert!(whole.arithmetic().starts_with("cuda"));
    // Both updates were made, and validation ran.
    assert!(
        whole.history().iter().all(|epoch| epoch.skipped == 0 && epoch.validation.is_some()),
        "{:?}",
        whole.history()
    );

    assert_eq!(train(&format!("{RUN} --out broken --time 1e-12"))["ended"], "time");
    assert_eq!(train("--resume --out broken")["ended"], "complete");
    assert_eq!(contents(&scratch, "broken"), contents(&scratch, "whole"));
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn the_memory_that_validation_takes_is_not_free_for_the_batch() {
    let names = Vec::from_iter((0..128).map(|class| format!("spot{class}")));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let [alone, sixteen] = [1, 16].map(|held_out| {
        let scratch = drawn_set(&names, "32", [1, held_out]);
        let run = scratch.run("train --device cuda --data set --model yolo11-n --imgsz 1280 --batch 512 --out run");
        let said = run.exits(1).says(" fits").stderr;
        said.split_once(" GB are free").unwrap().0.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    });
    // What a photo takes besides its maps, which are smaller: its upload, and a key for each score that NMS sorts.
    let (upload, keys) = (2560 * 2560 * 3, 8 * (33_600 * names.len()).next_power_of_two());
    assert!(alone - sixteen > (15 * (upload + keys)) as f64 / 1e9, "{alone} {sixteen}");
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn a_card_too_small_for_validation_says_what_would_help() {
    let scratch = drawn_set(&["rust"], "32", [1, 1]);
    let mut command = scratch.command(&format!("train --device cuda {RUN} --out run"));
    Run::of(command.env("GDFC_SIM_FAIL", "cuMemAlloc:1")).exits(1).says("for validation").says("image size");
}
