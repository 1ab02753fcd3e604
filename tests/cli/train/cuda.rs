//! A whole run on a GPU.

use super::{checkpoint, contents, drawn_set, epochs};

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
