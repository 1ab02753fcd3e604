//! `gdfc experiment`, at toy size.

use serde_json::Value;

use crate::support::{LEAF, Scratch};

const TOY: &str = "--data set --out out --model-scale n --imgsz 32 --epochs 1 --batch 2 --device cpu --json";

fn toy_set(splits: &[&str]) -> Scratch {
    let yaml =
        splits.iter().fold("names: [spot, rot]\n".to_string(), |yaml, name| yaml + &format!("{name}: {name}/images\n"));
    let mut files = vec![("set/data.yaml".to_string(), yaml.as_bytes())];
    for (split, index) in splits.iter().flat_map(|split| [(split, 0), (split, 1)]) {
        files.push((format!("set/{split}/images/{index}.jpg"), LEAF));
        files.push((format!("set/{split}/labels/{index}.txt"), [b"0 .5 .5 .6 .6", b"1 .4 .5 .7 .9"][index]));
    }
    Scratch::with(&Vec::from_iter(files.iter().map(|(name, bytes)| (name.as_str(), *bytes))))
}

fn rows(study: &Value) -> &[Value] {
    study["rows"].as_array().unwrap()
}

fn runs(scratch: &Scratch) -> Vec<String> {
    scratch.files().into_iter().filter(|file| file.ends_with("/checkpoint.bin")).collect()
}

#[test]
fn every_table_is_written_and_equal_rows_share_a_run() {
    let scratch = toy_set(&["train", "val", "test"]);
    let report = scratch.run(&format!("experiment {TOY}")).exits(0).json();
    assert_eq!((&report["split"], &report["complete"]), (&"test".into(), &true.into()));
    let studies = report["studies"].as_array().unwrap();
    let sizes = Vec::from_iter(studies.iter().map(|study| (study["study"].as_str().unwrap(), rows(study).len())));
    let expected =
        [("gdfc-yolo", 2), ("pyolo", 2), ("gdfc-ablation", 8), ("depth", 4), ("box-loss", 6), ("pyolo-ablation", 4)];
    assert_eq!((&sizes[..], runs(&scratch).len()), (&expected[..], 18));

    for (study, (name, count)) in studies.iter().zip(expected) {
        for (index, row) in rows(study).iter().enumerate() {
            assert!(["parameters", "gflops", "fps"].iter().all(|key| row[key].as_f64() > Some(0.0)), "{row}");
            assert_eq!(row["map50"]["gain"].is_null(), index == 0);
        }
        let csv = scratch.read(&format!("out/{name}.csv"));
        assert_eq!(csv::Reader::from_reader(&csv[..]).records().map(Result::unwrap).count(), count);
        assert!(String::from_utf8(scratch.read(&format!("out/{name}.md"))).unwrap().contains("one seed a row"));
    }
    let deeper = Vec::from_iter(rows(&studies[3])[1..].iter().map(|row| row["parameters"].as_u64()));
    assert!(deeper.is_sorted_by(|a, b| a < b), "{deeper:?}");
    assert_eq!(scratch.files().iter().filter(|file| file.starts_with("out/curve-")).count(), 5);
    let losses = ["ciou", "siou"].map(|loss| scratch.read(&format!("out/runs/yolo11-n_{loss}_seed-0/results.csv")));
    assert_ne!(losses[0], losses[1]);
}

#[test]
fn a_stopped_experiment_goes_on_only_with_its_own_budget() {
    let (scratch, command) = (toy_set(&["train", "val"]), format!("experiment gdfc-yolo {TOY} --seeds 2"));
    let stopped = scratch.run(&format!("{command} --time 1e-9")).exits(0).says("the time is up").json();
    assert_eq!((&stopped["complete"], runs(&scratch).len()), (&false.into(), 1));
    scratch.run(&command).exits(1).says("exists already");
    scratch.run(&format!("{command} --resume --lr0 0.5")).exits(2).says("--lr0 0.5 contradicts");
    scratch.run(&format!("{command} --resume --seed 7")).exits(2).says("--seed 7 contradicts");
    scratch.run(&format!("{command} --resume --box-loss giou")).exits(2).says("its own box loss");

    let report = scratch.run(&format!("{command} --resume")).exits(0).json();
    assert_eq!((&report["split"], &report["complete"], runs(&scratch).len()), (&"val".into(), &true.into(), 4));
    let alone =
        "train --data set --out alone --model yolo11-n --imgsz 32 --epochs 1 --batch 2 --device cpu --best loss";
    scratch.run(alone).exits(0);
    let [resumed, alone] =
        ["out/runs/yolo11-n_ciou_seed-0", "alone"].map(|run| scratch.read(&format!("{run}/best.safetensors")));
    assert!(resumed == alone);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_can_be_resumed_and_a_closed_pipe_hides_no_error() {
    let (scratch, command) = (toy_set(&["train", "val"]), format!("experiment gdfc-yolo {TOY} --resume --time 1e-9"));
    std::fs::write(scratch.path("set/train/labels/0.txt"), "0 .5 .5 .6 .6\n0 x 0 0 0").unwrap();
    crate::limits::limited(&scratch, crate::mishaps::FULL_DISK, &command).exits(1).says("cannot write out/runs/");
    assert_eq!(
        Vec::from_iter(scratch.files().into_iter().filter(|name| name.starts_with("out/"))),
        ["out/budget.json"]
    );
    scratch.run_into_closed_pipe(&command).exits(1).says("errors in the data set: 1");
    assert_eq!(runs(&scratch).len(), 1);
}
