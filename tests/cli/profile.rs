//! `gdfc profile`. No test here depends on how long anything takes.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Run, Scratch, assert_near};

const SMALL: &str = "--model gdfc-yolo-n --imgsz 64x32";

fn kernels(profile: &Value) -> &[Value] {
    profile["kernels"].as_array().unwrap()
}

fn sum(profile: &Value, key: &str) -> f64 {
    kernels(profile).iter().map(|kernel| kernel[key].as_f64().unwrap()).sum()
}

fn layers(profile: &Value) -> Vec<&str> {
    let lists = kernels(profile).iter().map(|kernel| kernel["layers"].as_array().unwrap());
    lists.flatten().map(|layer| layer.as_str().unwrap()).collect()
}

/// Of a batch of two.
fn assert_covers_the_frame(scratch: &Scratch, profile: &Value) {
    let gflops = scratch.run(&format!("info {SMALL} --json")).exits(0).json()["gflops"].as_f64().unwrap();
    assert_near(&[sum(profile, "flops")], &[2e9 * gflops], 0.5);
    let names: Vec<_> = kernels(profile).iter().map(|kernel| &kernel["name"]).collect();
    assert_eq!([names[0], names[names.len() - 1]], ["letterbox", "nms"]);
    for op in ["dynamic_conv", "scsa", "dysample", "wavelet"] {
        assert!(kernels(profile).iter().any(|kernel| kernel["signature_ops"].as_array().unwrap().contains(&json!(op))));
    }
}

#[test]
fn rows_on_the_cpu_cover_the_frame_and_go_into_a_trace_and_a_roofline() {
    let scratch = Scratch::with(&[]);
    let arguments = format!("profile --device cpu {SMALL} --batch 2 --iterations 3 --json --out p");
    let profile = scratch.run(&arguments).exits(0).json();
    assert_covers_the_frame(&scratch, &profile);
    // The rows' clock starts after the frame's and stops before it.
    assert!(sum(&profile, "microseconds") <= profile["frame_microseconds"].as_f64().unwrap() + 1e-3);
    assert!(kernels(&profile).iter().all(|kernel| kernel["microseconds"].as_f64() > Some(0.0)));

    let stem = &kernels(&profile)[1];
    assert_eq!(json!([stem["layers"], stem["shape"]]), json!([["model.0"], [32, 16, 16]]));
    assert_eq!(stem["bytes"], 4 * (2 * (64 * 32 * 4 + 32 * 16 * 16) + 16 * 9 * 4));
    let floors = [("flops", "flops_per_second"), ("bytes", "bytes_per_second")]
        .map(|(work, rate)| 1e6 * stem[work].as_f64().unwrap() / profile["ceilings"][rate].as_f64().unwrap());
    let allowed = stem["roofline_share"].as_f64().unwrap() * stem["microseconds"].as_f64().unwrap();
    assert_near(&[allowed], &[floors[0].max(floors[1])], 1e-3);

    assert_eq!(scratch.files(), ["p/profile.json", "p/roofline.svg", "p/trace.json"]);
    let trace: Value = serde_json::from_slice(&scratch.read("p/trace.json")).unwrap();
    let slices: Vec<_> = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect();
    assert_eq!((slices.len(), &slices[1]["name"]), (kernels(&profile).len(), &json!("model.0")));
    let [start, length] =
        ["ts", "dur"].map(|key| Vec::from_iter(slices.iter().map(|slice| slice[key].as_f64().unwrap())));
    assert!((1..slices.len()).all(|next| start[next - 1] + length[next - 1] <= start[next]));
    let dots = kernels(&profile).iter().filter(|kernel| kernel["flops"] != 0 && !kernel["roofline_share"].is_null());
    assert!(String::from_utf8(scratch.read("p/roofline.svg")).unwrap().matches("<circle").count() > dots.count());
    scratch.run(&arguments).exits(1).says("exists already");
}

#[test]
fn a_layer_runs_alone() {
    let scratch = Scratch::with(&[]);
    let alone = |layer: &str| scratch.run(&format!("profile --device cpu {SMALL} --json --layer {layer}"));
    let block = alone("model.2").exits(0).json();
    assert!(layers(&block).len() > 3 && layers(&block).iter().all(|layer| layer.starts_with("model.2.")));
    assert!(sum(&block, "microseconds") > 0.0 && block["frame_microseconds"].is_null());
    for end in ["letterbox", "nms"] {
        let profile = alone(&format!("{end} --untimed")).exits(0).json();
        assert!(matches!(kernels(&profile), [only] if only["name"] == end && only["microseconds"].is_null()));
    }
    alone("model.99").exits(2).says("no launch computes \"model.99\"");
}

#[test]
fn a_training_step_has_rows_from_the_collage_to_the_update() {
    let scratch = Scratch::with(&[]);
    let run = |options: &str| scratch.run(&format!("profile --train --device cpu --threads 1 {SMALL} {options}"));
    let profile = run("--batch 2 --iterations 2 --json --out p").exits(0).json();
    let names: Vec<_> = kernels(&profile).iter().map(|kernel| &kernel["name"]).collect();
    assert_eq!([names[1], names[names.len() - 1]], ["collage", "update"]);
    // Each product is made once forward and twice backward.
    let gflops = scratch.run(&format!("info {SMALL} --json")).exits(0).json()["gflops"].as_f64().unwrap();
    assert_near(&[sum(&profile, "flops") / (2e9 * gflops)], &[3.0], 0.2);
    assert!(sum(&profile, "microseconds") > 0.0 && profile["frame_microseconds"].as_f64() > Some(0.0));
    assert_eq!(scratch.files(), ["p/profile.json", "p/roofline.svg", "p/trace.json"]);

    let stem = run("--untimed --layer model.0 --amp false --json --out p --overwrite").exits(0).json();
    assert_eq!(scratch.files(), ["p/profile.json"]);
    assert!(stem["batch"] == 16 && stem["train"]["amp"] == false, "{stem}");
    assert!(kernels(&stem).len() > 2 && layers(&stem).iter().all(|layer| layer.starts_with("model.0")), "{stem}");
    assert!(kernels(&stem).iter().all(|kernel| kernel["microseconds"].is_null()));
    run("--plain-launches").exits(2);
    run("--source a.jpg").exits(2);
}

#[test]
fn the_table_has_a_row_a_launch_and_only_the_devices_columns() {
    let table = Scratch::with(&[]).run(&format!("profile --device cpu {SMALL} --untimed")).exits(0).stdout;
    let rows = table.lines().skip(1).take_while(|row| !row.is_empty()).count();
    assert!(table.contains(&format!(" {rows} launches")) && table.contains("model.2.m.0.scsa .dynamic"), "{table}");
    assert!(!table.contains("registers") && !table.contains("ceilings"), "{table}");
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn the_simulator_gives_launches_but_no_times_ceilings_or_pictures() {
    let scratch = Scratch::with(&[]);
    let profile = scratch.run(&format!("profile --device cuda {SMALL} --batch 2 --json --out p")).exits(0).json();
    assert_covers_the_frame(&scratch, &profile);
    assert!(profile["ceilings"].is_null() && profile["frame_microseconds"].is_null());
    for kernel in kernels(&profile) {
        assert!(kernel["microseconds"].is_null() && kernel["roofline_share"].is_null(), "{kernel}");
        assert!(kernel["registers"].as_u64() > Some(0) && kernel["grid"].is_array(), "{kernel}");
    }
    assert_eq!(scratch.files(), ["p/profile.json"]);
}

/// It prints the ranges that it is given.
const PROFILER: &str = r#"
#include <stdio.h>
typedef void (*Function)(void);
struct Callbacks { size_t size; int (*table)(int, Function***, unsigned*); };
static int push(const char* name) { return fprintf(stderr, "push %s\n", name); }
static int pop(void) { return fprintf(stderr, "pop\n"); }
int InitializeInjectionNvtx2(const void* (*exports)(unsigned)) {
  Function** core;
  unsigned size;
  if (!((const struct Callbacks*)exports(1))->table(1, &core, &size) || size < 15) return 0;
  *core[9] = (Function)push;
  *core[11] = (Function)pop;
  return 1;
}"#;

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn a_profiler_sees_plain_launches_within_their_layers_ranges() {
    let scratch = Scratch::with(&[("profiler.c", PROFILER.as_bytes())]);
    let build = ["-shared", "-fPIC", "profiler.c", "-o", "profiler.so"];
    Run::of(Command::new("cc").args(build).current_dir(scratch.path(""))).exits(0);
    let under = |library, options| {
        let mut command = scratch.command(&format!("profile --device cuda {SMALL} --json {options}"));
        Run::of(command.env("NVTX_INJECTION64_PATH", scratch.path(library))).exits(0)
    };
    let plain = under("profiler.so", "--plain-launches");
    let pushed: Vec<_> = plain.stderr.lines().filter_map(|line| line.strip_prefix("push ")).collect();
    assert_eq!(pushed, layers(&plain.json()));
    assert_eq!(plain.stderr.lines().filter(|&line| line == "pop").count(), pushed.len());
    assert!(!under("profiler.so", "").stderr.contains("push"));
    assert!(!under("missing.so", "--plain-launches --layer model.11").stderr.contains("push"));
}
