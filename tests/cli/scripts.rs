//! `scripts/counts` and `scripts/gpu-check`, the second with stand-ins for the programs that it runs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use crate::support::{Run, Scratch, assert_near};

fn script(scratch: &Scratch, name: &str, arguments: &str) -> Command {
    let mut command = Command::new(format!("{}/scripts/{name}", env!("CARGO_MANIFEST_DIR")));
    command.current_dir(scratch.path("")).args(arguments.split_whitespace());
    command
}

fn counts(arguments: &str) -> Run {
    let scratch = Scratch::with(&[]);
    let mut command = script(&scratch, "counts", &format!("--model gdfc-yolo-n --imgsz 32 {arguments}"));
    Run::of(command.arg("--binary").arg(env!("CARGO_BIN_EXE_gdfc")))
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn counts_add_up_and_each_limit_can_be_missed() {
    let lenient = "--check --min-sector-use 0 --max-extra-passes 99 --min-tensor-use 0";
    let report = counts(&format!("--json --batch 2 {lenient}")).exits(0).says("every limit holds").json();
    let (kernels, totals) = (report["kernels"].as_array().unwrap(), &report["totals"]);
    let number = |value: &Value| value.as_f64().unwrap();
    assert_eq!(totals["launches"], kernels.len() + 1);
    assert!((20.0..number(&totals["launches"])).contains(&number(&totals["chain"])), "{totals}");
    let maps: f64 = kernels.iter().map(|kernel| number(&kernel["map_bytes"])).sum();
    assert_near(&[number(&totals["map_mb"])], &[maps / 2e6], 1e-9);
    // Whatever is useful was issued.
    for kernel in kernels.iter().filter(|kernel| kernel["issued_tensor_flops"] != 0) {
        assert!(number(&kernel["matrix_flops"]) <= number(&kernel["issued_tensor_flops"]), "{kernel}");
    }

    let strict =
        "--max-launches 9 --max-chain 8 --max-map-mb 0.01 --min-sector-use 2 --max-extra-passes 0 --min-tensor-use 2";
    let missed = counts(&format!("--check {strict}")).exits(1).says("launches, over 9").says("chain, over 8");
    let missed = missed.says("MB of maps a photo, over 0.01");
    let dysample = missed.stderr.lines().find(|line| line.contains("model.11)")).unwrap();
    assert!(
        ["sector bytes", "shared passes", "tensor FLOPs"].iter().all(|fault| dysample.contains(fault)),
        "{dysample}"
    );
    assert!(missed.stdout.contains("with the upload"));
    counts("--max-chain 8").exits(2).says("a limit needs --check");
}

/// `profile` never ends, `predict` fails, and the rest print their arguments.
const STAND_IN: &str = "#!/bin/sh\ncase $1 in profile) sleep 600 ;; predict) exit 3 ;; esac\necho \"ran $*\"\n";

fn gpu_check(scratch: &Scratch, arguments: &str) -> Run {
    fs::write(scratch.path("gdfc"), STAND_IN).unwrap();
    fs::set_permissions(scratch.path("gdfc"), fs::Permissions::from_mode(0o755)).unwrap();
    Run::of(&mut script(scratch, "gpu-check", &format!("--binary gdfc --python ./none --out out {arguments}")))
}

fn verdict<'a>(report: &'a str, step: &str) -> &'a str {
    let summary = report.split_once("== summary").unwrap().1;
    summary.lines().find_map(|line| line.strip_prefix(step)?.strip_prefix(' ')).unwrap().trim()
}

#[test]
fn gpu_check_outlives_a_failed_step_and_says_what_it_skipped() {
    let scratch = Scratch::with(&[]);
    let shown = gpu_check(&scratch, "--only ^(predict|bench|peers-eager)$").exits(1).stdout;
    let report = String::from_utf8(scratch.read("out/report.txt")).unwrap();
    assert!(report.ends_with(&shown) && report.contains("\nran bench --device cuda --imgsz 640"), "{report}");
    assert_eq!(verdict(&report, "predict"), "FAILED with status 3");
    assert!(verdict(&report, "bench").starts_with("passed"));
    assert_eq!(verdict(&report, "peers-eager"), "skipped: ./none is not installed");
    gpu_check(&scratch, "").exits(1).says("exists already");
    let report = gpu_check(&Scratch::with(&[]), "--only ^peers-eager$ --python false").stdout;
    assert_eq!(verdict(&report, "peers-eager"), "skipped: false has no PyTorch");
}

#[test]
fn gpu_check_stops_a_step_that_hangs_and_keeps_its_deadline() {
    let report = gpu_check(&Scratch::with(&[]), "--only ^profile --seconds 2").exits(1).stdout;
    assert!(report.contains("FAILED: stopped after"), "{report}");
    assert_eq!(verdict(&report, "profile-yolo11-s-32"), "skipped: out of time");
}

#[test]
fn gpu_check_rehearses_only_on_the_simulator() {
    gpu_check(&Scratch::with(&[]), "--rehearse").exits(1).says("go together");
    gpu_check(&Scratch::with(&[]), "--only nothing").exits(1).says("no step's name matches");
}
