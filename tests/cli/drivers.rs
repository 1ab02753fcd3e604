//! The command on machines whose GPU is missing, unfit or failing, and on one where it works.

use serde_json::{Value, json};

use crate::support::{LEAF, Run, Scratch, assert_near, blank, numbers};

fn run_with(settings: &[(&str, &str)], arguments: &str) -> Run {
    // Empty libraries, for a search path of ".": the loader stops at them, so they hide a real driver too.
    let files = [("leaf.jpg", LEAF), ("blank.png", &blank()), ("libcuda.so", b""), ("libcuda.so.1", b"")];
    Run::of(Scratch::with(&files).command(arguments).envs(settings.iter().copied()))
}

/// `cuda` fails with one line that gives the cause, `auto` takes the CPU and gives it too, and so does `doctor`.
fn assert_no_gpu(settings: &[(&str, &str)], cause: &str) {
    for command in ["predict leaf.jpg", "bench --model yolo11-n"] {
        let refused = run_with(settings, &format!("{command} --device cuda")).exits(1).says(cause);
        assert_eq!((refused.stderr.lines().count(), &refused.stdout[..]), (1, ""), "{refused:#?}");
    }
    let fallen_back = run_with(settings, "predict leaf.jpg --json").exits(0).says("device: cpu").says(cause);
    assert_eq!(fallen_back.stdout, run_with(&[], "predict leaf.jpg --json --device cpu").stdout);
    let auto = &run_with(settings, "doctor --json").exits(0).json()["auto"];
    assert!(auto["device"] == "cpu" && auto["why"].as_str().unwrap().contains(cause), "{auto}");
}

#[test]
fn a_missing_driver() {
    assert_no_gpu(&[("LD_LIBRARY_PATH", ".")], "no NVIDIA driver");
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn an_old_driver() {
    assert_no_gpu(&[("GDFC_SIM_DRIVER_VERSION", "11040")], "too old: it supports CUDA 11.4");
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn a_driver_without_a_card() {
    assert_no_gpu(&[("GDFC_SIM_CARD", "none")], "sees no card");
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn a_card_without_kernels() {
    assert_no_gpu(&[("GDFC_SIM_CARD", "gtx1080")], "compute capability 6.1");
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn auto_passes_over_an_unfit_card_and_cuda_does_not() {
    let two_cards = [("GDFC_SIM_CARD", "gtx1080,rtx3060")];
    let findings = run_with(&two_cards, "doctor --json").exits(0).json();
    assert_eq!(findings["auto"]["device"], "cuda:1");
    assert!(findings["cards"][0]["problem"].is_string() && findings["cards"][1]["problem"].is_null());
    run_with(&two_cards, "predict leaf.jpg --imgsz 32").exits(0).says("device: cuda:1");
    run_with(&two_cards, "predict leaf.jpg --device cuda").exits(1).says("GTX 1080");
    run_with(&two_cards, "predict leaf.jpg --device cuda:2").exits(1).says("there is no cuda:2");
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn a_failing_driver_call_ends_the_run_with_one_error() {
    for failure in ["cuMemAlloc:1", "cuGraphLaunch:2"] {
        let arguments = "predict leaf.jpg leaf.jpg leaf.jpg --imgsz 32 --device cuda";
        run_with(&[("GDFC_SIM_FAIL", failure)], arguments).exits(1).says("error: CUDA failed to");
    }
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn a_gpu_needs_no_compiler_and_leaves_no_engine_behind() {
    let scratch = Scratch::with(&[("leaf.jpg", LEAF)]);
    let places = ["PATH", "HOME", "TMPDIR", "XDG_CACHE_HOME", "GDFC_CACHE_DIR"].map(|name| (name, scratch.path("")));
    Run::of(scratch.command("predict leaf.jpg --imgsz 32 --device cuda").envs(places)).exits(0);
    assert_eq!(scratch.files(), ["leaf.jpg"]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_command_links_nothing_that_reaches_a_network() {
    let arguments = ["--dynamic", "--undefined-only", env!("CARGO_BIN_EXE_gdfc")];
    let listed = Run::of(std::process::Command::new("nm").args(arguments)).exits(0).stdout;
    let imports = |function| listed.contains(&format!(" {function}@"));
    assert!(imports("dlopen") && !["socket", "connect", "getaddrinfo"].into_iter().any(imports), "{listed}");
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn the_gpu_finds_what_the_cpu_finds() {
    let on = |device| run_with(&[], &format!("predict blank.png leaf.jpg --batch 2 --json --device {device}")).exits(0);
    let [cpu, gpu] = ["cpu", "cuda"].map(|device| on(device).json_lines());
    assert_eq!(gpu[0], cpu[0]);
    let [expected, found] = [&cpu, &gpu].map(|lines| &lines[1]["detections"][0]);
    assert_eq!(found["class"], expected["class"]);
    // FP16 may move a box by 1% of its side and a score by 0.02.
    assert_near(&numbers(&found["box"]), &numbers(&expected["box"]), 4.0);
    assert_near(&[found["score"].as_f64().unwrap()], &[expected["score"].as_f64().unwrap()], 0.02);
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn bench_withholds_simulated_times() {
    let bench = "bench --device cuda --model yolo11-n --imgsz 32 --json";
    let entry = &run_with(&[], bench).exits(0).says("withheld").json()[0];
    let untimed = json!({"median": null, "p90": null, "p99": null, "runs": 0, "samples": []});
    assert_eq!([&entry["network_ms"], &entry["frame_to_boxes_ms"], &entry["file_to_boxes_ms"]], [&untimed; 3]);
    assert_eq!([&entry["images_per_second"], &entry["cold_start_ms"]], [&Value::Null; 2]);
    // Its weights alone take this in FP16.
    assert!(entry["peak_card_bytes"].as_u64() > Some(5_000_000) && entry["driver"] == "13.0", "{entry}");
    let ops = run_with(&[], "bench --device cuda --model gdfc-yolo-n --imgsz 32 --ops --json").exits(0).json();
    assert!(ops[0]["network_ms"] == untimed && ops[0]["copy_bytes_per_second"].is_null(), "{ops}");
    run_with(&[], &format!("{bench} --compare old.json")).exits(1).says("--compare needs times");
    assert!(entry["times_withheld"].is_string());
    run_with(&[], &format!("{bench} --threads 2")).exits(2).says("--threads has no effect on cuda:0");
}
