//! `gdfc bench`. No test here depends on how long anything takes.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use gdfc::verify::Outputs;
use gdfc::weights::{Tensor, Weights};
use gdfc::{Device, Model};
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use crate::support::{Run, Scratch, Tensors, assert_near, blank, numbers};

const STAGES: [&str; 3] = ["network", "frame_to_boxes", "file_to_boxes"];

fn bench(scratch: &Scratch, arguments: &str) -> Run {
    scratch.run(&format!("bench --device cpu --duration 0 --warmup 0 {arguments}"))
}

fn median(entry: &Value, stage: &str) -> f64 {
    entry[format!("{stage}_ms")]["median"].as_f64().unwrap()
}

#[test]
fn each_model_and_batch_gets_an_entry_whose_figures_follow_from_its_samples() {
    let arguments =
        "--model gdfc-yolo-n yolo11-n --batch 1,3 --imgsz 32x64 --iterations 4 --threads 1 --conf 0.5 --json";
    let entries = bench(&Scratch::with(&[]), arguments).exits(0).says("seeded").json();
    let entries = entries.as_array().unwrap();
    let cases: Vec<_> = entries.iter().map(|e| (e["model"].as_str().unwrap(), e["batch"].as_f64().unwrap())).collect();
    assert_eq!(cases, [("gdfc-yolo-n", 1.0), ("gdfc-yolo-n", 3.0), ("yolo11-n", 1.0), ("yolo11-n", 3.0)]);
    for (entry, (_, batch)) in entries.iter().zip(cases) {
        let facts =
            json!([entry["device"], entry["imgsz"], entry["threads"], entry["version"], entry["settings"]["conf"]]);
        assert_eq!(facts, json!(["cpu", [32, 64], 1, env!("CARGO_PKG_VERSION"), 0.5]));
        for times in STAGES.map(|stage| &entry[format!("{stage}_ms")]) {
            let mut samples = numbers(&times["samples"]);
            samples.sort_by(f64::total_cmp);
            assert!(samples.len() == 4 && samples[0] > 0.0, "{times}");
            assert_eq!(
                json!([times["median"], times["p90"], times["p99"]]),
                json!([samples[1], samples[3], samples[3]])
            );
        }
        let seconds = median(entry, "frame_to_boxes") / 1e3;
        assert_near(&[entry["images_per_second"].as_f64().unwrap() * seconds], &[batch], 1e-9);
        assert!(entry["cold_start_ms"].as_f64() > Some(0.0) && entry["peak_card_bytes"].is_null());
    }
    for (entry, baseline) in entries.iter().zip(&entries[2..]) {
        assert!(entry["speedup"]["baseline"] == "yolo11-n" && baseline["speedup"].is_null());
        let found = STAGES.map(|stage| entry["speedup"][stage].as_f64().unwrap());
        assert_near(&found, &STAGES.map(|stage| median(baseline, stage) / median(entry, stage)), 1e-9);
    }
}

#[test]
fn the_two_small_models_race_unless_told_otherwise_and_each_has_its_own_peak_memory() {
    let scratch = Scratch::with(&[("w", &Tensors::shipped().save(Dtype::F16, &[("imgsz", "64")]))]);
    let table = bench(&scratch, "--iterations 1 --imgsz 32 --out s").exits(0).stdout;
    let rows: Vec<_> = table.lines().filter(|row| row.contains("network")).collect();
    assert!(rows.len() == 2 && rows[0].starts_with("gdfc-yolo-s") && rows[0].ends_with("x yolo11-s"), "{table}");

    let trained = bench(&scratch, "--iterations 1 --weights w --json").exits(0);
    let entry = &trained.json()[0];
    assert_eq!(json!([entry["model"], entry["weights"], entry["imgsz"]]), json!(["gdfc-yolo-n", "w", [64, 64]]));
    assert!(!trained.stderr.contains("seeded"));
    if cfg!(target_os = "linux") {
        let saved: Value = serde_json::from_slice(&scratch.read("s/bench.json")).unwrap();
        let [small, nano] = [&saved[0], entry].map(|entry| entry["peak_host_bytes"].as_u64().unwrap());
        assert!(small > 4 * 9_233_725 && nano < small, "{small} and {nano} bytes");
    }
    bench(&scratch, "--imgsz 32 --out s").exits(1).says("exists already");
}

#[test]
fn a_photo_of_the_users_is_timed_and_paced() {
    let scratch = Scratch::with(&[("blank.png", &blank()), ("broken.jpg", b"no photo")]);
    let brief = "--model yolo11-n --imgsz 32 --iterations 3 --json";
    let entry = &bench(&scratch, &format!("{brief} --source blank.png --fps 1000000 --batch 2")).exits(0).json()[0];
    assert_eq!(json!([entry["frame"], entry["paced"]["latency_ms"]["runs"]]), json!([[30, 40], 3]));
    // No network keeps up with a frame a microsecond.
    assert!(entry["paced"]["dropped_frames"].as_u64().is_some_and(|frames| frames > 0 && frames % 2 == 0));
    bench(&scratch, &format!("{brief} --source broken.jpg")).exits(1).says("broken.jpg");
}

#[test]
fn compare_fails_on_a_regression_and_on_nothing_to_compare() {
    let old = |batch, network: f64| {
        let [network, slow] = [network, 1e9].map(|median| json!({"median": median}));
        let entry = json!({
            "model": "yolo11-n", "batch": batch, "imgsz": [32, 32], "network_ms": network, "frame_to_boxes_ms": slow,
        });
        format!("[{entry}]")
    };
    let files = [("slow", old(1, 1e9)), ("fast", old(1, 1e-9)), ("other", old(2, 1e9)), ("junk", "{}".into())];
    let scratch = Scratch::with(&files.each_ref().map(|(name, text)| (*name, text.as_bytes())));
    let against =
        |file| bench(&scratch, &format!("--model yolo11-n --imgsz 32 --iterations 1 --json --compare {file}"));
    let own = against("slow").exits(0).says("another device or thread count").stdout;
    let slower = against("fast").exits(1).says("SLOWER  yolo11-n at 32x32, batch 1, network").says("1 of 2 medians");
    assert_eq!(slower.json()[0]["model"], "yolo11-n");
    against("other").exits(1).says("none of these");
    against("junk").exits(1).says("not the output of gdfc bench");
    against("missing").exits(1).says("cannot read missing");

    std::fs::write(scratch.path("own"), own).unwrap();
    let again = against("own --tolerance 4000000000").exits(0).says("file to boxes:");
    assert!(!again.stderr.contains("another device"));
}

#[test]
fn compare_says_how_the_workload_differs() {
    let scratch = Scratch::with(&[("a.png", &blank())]);
    let run = |arguments: &str| bench(&scratch, &format!("--model yolo11-n --imgsz 32 --iterations 1 {arguments}"));
    assert_eq!(run("--conf 0.3 --out old --json").exits(0).json()[0]["classes"], 7);
    let against = |arguments| run(&format!("--compare old/bench.json --tolerance 4000000000 {arguments}")).exits(0);
    assert!(!against("--conf 0.3").stderr.contains("workload"));
    against("--conf 0.3 --nc 2").says("batch 1 has another workload now: weights_hash ").says(", classes 7 to 2\n");

    let model = Model::seeded("yolo11-n".parse().unwrap(), 7).unwrap();
    std::fs::write(scratch.path("w"), model.to_safetensors().unwrap()).unwrap();
    against("--weights w --source a.png --iou 0.6 --max-det 5")
        .says(r#"now: source null to "a.png", frame [480,640] to [30,40], "#)
        .says("conf 0.3 to 0.25, iou 0.7 to 0.6, max_det 300 to 5\n");

    run("--weights w --out old --overwrite").exits(0);
    let mut tensors = Tensors::of(model.weights());
    tensors.values("model.0.bn.bias")[0] += 1.0;
    std::fs::write(scratch.path("w"), tensors.save(Dtype::F32, &[("model", "yolo11-n")])).unwrap();
    against("--weights w").says("another workload now: weights_hash ");
}

#[test]
fn ops_run_alone_at_each_shape_of_the_model() {
    let scratch = Scratch::with(&[]);
    let entries = bench(&scratch, "--ops --imgsz 64 --batch 2 --iterations 1 --json").exits(0).json();
    let of = |op: &str| Vec::from_iter(entries.as_array().unwrap().iter().filter(|entry| entry["op"] == op));
    let shapes = |op| json!(Vec::from_iter(of(op).iter().map(|entry| &entry["input"])));
    assert_eq!(shapes("scsa"), json!([[2, 2, 128], [4, 4, 64], [8, 8, 64], [16, 16, 32]]));
    assert_eq!(shapes("dynamic_conv"), shapes("scsa"));
    assert_eq!(shapes("dysample"), json!([[2, 2, 512], [4, 4, 256]]));
    assert_eq!(shapes("wavelet"), json!([[2, 2, 128], [4, 4, 64], [8, 8, 32]]));

    let (entry, bytes) = (of("dysample")[0], 2 * (4 + 16) * 512 * 4);
    assert_eq!(entry["bytes"], bytes);
    let share = 1e3 * f64::from(bytes) / median(entry, "network") / entry["copy_bytes_per_second"].as_f64().unwrap();
    assert_near(&[entry["copy_share"].as_f64().unwrap()], &[share], 1e-9);
    bench(&scratch, "--ops --model yolo11-n").exits(2).says("--ops needs a model with");
}

#[test]
fn lockstep_shares_tensors_that_belong_together_and_times_the_turns_asked_for() {
    let scratch = Scratch::with(&[]);
    let mut command = scratch.command("bench --lockstep --device cpu --model yolo11-n --nc 2 --imgsz 32x64 --batch 3");
    let mut gdfc = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(gdfc.stdout.take().unwrap()).lines();
    let mut answer = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();

    let file = answer()[0]["tensors"].as_str().unwrap().to_owned();
    let (bytes, mut weights) = (std::fs::read(&file).unwrap(), Weights::default());
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let values = |name| bytemuck::pod_collect_to_vec::<u8, f32>(tensors.tensor(name).unwrap().data());
    for (name, view) in tensors.iter().filter(|(name, _)| name.starts_with("model.")) {
        weights.insert(name, Tensor::new(view.shape().into(), values(name)).unwrap());
    }
    assert_eq!(tensors.tensor("input").unwrap().shape(), [2, 32, 64, 3]);
    let graph = Model::seeded("yolo11-n".parse().unwrap(), 2).unwrap().graph("32x64".parse().unwrap());
    let again = Outputs::of(&graph, &weights, &values("input"), Device::Cpu, None).unwrap();
    for name in ["boxes", "scores"] {
        assert_eq!(again.get(name).unwrap().values, values(name), "{name}");
    }

    let mut requests = gdfc.stdin.take().unwrap();
    for _ in 0..2 {
        writeln!(requests, r#"{{"case": 0, "seconds": 0}}"#).unwrap();
        assert_eq!(numbers(&answer()).len(), 1);
    }
    writeln!(requests, r#"{{"case": 1, "seconds": 0}}"#).unwrap();
    assert_eq!(gdfc.wait().unwrap().code(), Some(1));
    assert!(!std::path::Path::new(&file).exists());
}

#[test]
fn training_is_timed_alone_with_its_loader_and_as_the_loader_alone() {
    let scratch = Scratch::with(&[]);
    let brief = "--train --imgsz 64 --batch 2 --iterations 3 --threads 1";
    let entries =
        bench(&scratch, &format!("{brief} --model gdfc-yolo-n yolo11-n --amp false --json --out old")).exits(0).json();
    let [entry, baseline] = [&entries[0], &entries[1]];
    let facts = json!([entry["train"], entry["amp"], entry["photos"], entry["cached_photos"], entry["network_ms"]]);
    assert_eq!(facts, json!([true, false, 8, 8, null]));
    for stage in ["step", "loading_and_step", "loader"] {
        assert!(median(entry, stage) > 0.0 && entry[format!("{stage}_ms")]["runs"] == 3, "{entry}");
    }
    let seconds = numbers(&entry["loading_and_step_ms"]["samples"]).iter().sum::<f64>() / 1e3;
    assert_near(&[entry["images_per_second"].as_f64().unwrap() * seconds], &[6.0], 1e-6);
    assert_near(
        &[entry["speedup"]["step"].as_f64().unwrap()],
        &[median(baseline, "step") / median(entry, "step")],
        1e-9,
    );
    if cfg!(target_os = "linux") {
        // The weights, their gradients, two moments and the average.
        let least = Some(5 * 4 * 2_500_000);
        assert!(entry["peak_host_bytes"].as_u64() > least && entry["memory_need_bytes"].as_u64() > least, "{entry}");
    }

    let again =
        format!("{brief} --model yolo11-n --amp false --cache false --compare old/bench.json --tolerance 4000000000");
    let table = bench(&scratch, &again).exits(0).says("now: cached_photos 8 to 0\n").says("batch 2, loader:").stdout;
    assert!(table.contains("loading and step") && table.contains("planned MB"), "{table}");
    bench(&scratch, "--imgsz 64 --batch 2 --compare old/bench.json").exits(1).says("none of these");
    for options in ["--train --conf 0.5", "--train --fps 5", "--train --ops", "--amp false", "--data set", "--cache 1"]
    {
        bench(&scratch, options).exits(2);
    }
}

#[test]
fn a_training_peer_gets_the_batch_and_the_loss_of_the_users_set() {
    let scratch = crate::train::drawn_set(&["rust", "scab", "blotch"], "64", [5, 1]);
    let mut command =
        scratch.command("bench --train --lockstep --device cpu --threads 1 --model yolo11-n --imgsz 32x64 --data set");
    let mut gdfc = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(gdfc.stdout.take().unwrap()).lines();
    let mut answer = || serde_json::from_str::<Value>(&lines.next().unwrap().unwrap()).unwrap();
    let offer = answer()[0].take();
    assert_eq!(json!([offer["batch"], offer["classes"], offer["photos"], offer["data"]]), json!([16, 3, 5, "set"]));

    let bytes = std::fs::read(offer["tensors"].as_str().unwrap()).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap();
    let [input, truths, loss] = ["input", "truths", "loss"].map(|name| tensors.tensor(name).unwrap().shape().to_vec());
    assert!(input == [16, 32, 64, 3] && truths[0] >= 16 && truths[1] == 6 && loss == [3], "{input:?} {truths:?}");
    writeln!(gdfc.stdin.take().unwrap(), r#"{{"case": 0, "seconds": 0}}"#).unwrap();
    assert_eq!(numbers(&answer()).len(), 1);
    assert!(gdfc.wait().unwrap().success());
}
