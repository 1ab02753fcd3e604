//! `gdfc train`, on drawn photos.

mod augmentation;
mod cuda;
mod learning;
mod options;
mod repeating;
mod safety;
mod starts;

use std::collections::BTreeMap;
use std::fs;

use gdfc::train::{Checkpoint, drawn_photo};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::support::{Run, Scratch};

const FILES: [&str; 7] = [
    "batch.jpg",
    "best.safetensors",
    "checkpoint.bin",
    "last.safetensors",
    "results.csv",
    "results.svg",
    "settings.json",
];
/// Three steps an epoch on [`small_set`].
const SMALL: &str = "--model yolo11-n --imgsz 64 --batch 4";

/// In the folder `set`, with so many training and validation photos.
pub fn drawn_set(names: &[&str], size: &str, [train, val]: [usize; 2]) -> Scratch {
    let mut files = vec![("set/classes.txt".to_string(), names.join("\n").into_bytes())];
    for index in 0..train + val {
        let (photo, labels) = drawn_photo(index, size.parse().unwrap(), names.len());
        let stem = format!("set/{}/{index}", if index < train { "train" } else { "val" });
        let rows = String::from_iter(labels.iter().map(|label| label.to_yolo(photo.full_size()) + "\n"));
        files.extend([(format!("{stem}.jpg"), photo.to_jpeg().unwrap()), (format!("{stem}.txt"), rows.into_bytes())]);
    }
    Scratch::with(&Vec::from_iter(files.iter().map(|(name, bytes)| (name.as_str(), &bytes[..]))))
}

/// Its photos have to be resized and padded, and do not fill their last batch.
fn small_set() -> Scratch {
    drawn_set(&["rust", "scab"], "96x128", [10, 3])
}

/// One thread, as idle ones spin.
fn arguments(options: &str) -> String {
    format!("train --device cpu {options} {}", if options.contains("--threads") { "" } else { "--threads 1" })
}

fn train(scratch: &Scratch, options: &str) -> Run {
    scratch.run(&arguments(options))
}

/// A hash of every file under a folder, hidden ones too.
fn contents(scratch: &Scratch, folder: &str) -> BTreeMap<String, u64> {
    let (files, prefix) = (scratch.files(), format!("{folder}/"));
    files.iter().filter_map(|file| Some((file.strip_prefix(&prefix)?.into(), xxh3_64(&scratch.read(file))))).collect()
}

fn checkpoint(scratch: &Scratch, folder: &str) -> Checkpoint {
    Checkpoint::load(scratch.path(folder).join("checkpoint.bin")).unwrap()
}

fn text(scratch: &Scratch, file: &str) -> String {
    fs::read_to_string(scratch.path(file)).unwrap()
}

fn epochs(report: &Value) -> &[Value] {
    report["epochs"].as_array().unwrap()
}
