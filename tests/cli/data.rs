//! `gdfc data check` and `gdfc data split`.

use std::fs;

use image::imageops::{FilterType, resize};
use image::{ImageFormat, RgbImage};
use jpeg_encoder::{ColorType, Encoder};
use serde_json::{Value, json};

use crate::labels::{read, voc};
use crate::support::{Scratch, blank, encode};

/// Soft blotches, unlike those of any other seed.
fn scene(seed: u64) -> RgbImage {
    let mut random = fastrand::Rng::with_seed(seed);
    let coarse = RgbImage::from_fn(10, 8, |_, _| [random.u8(..), random.u8(..), random.u8(..)].into());
    resize(&coarse, 120, 96, FilterType::Triangle)
}

/// Smaller, and a poor JPEG.
fn re_encoded(pixels: &RgbImage) -> Vec<u8> {
    let mut bytes = Vec::new();
    let smaller = resize(pixels, 91, 73, FilterType::Triangle);
    Encoder::new(&mut bytes, 50).encode(&smaller, 91, 73, ColorType::Rgb).unwrap();
    bytes
}

/// 100 VOC photos. Ten of `train`'s are in `test` again, re-encoded, and one under Roboflow's stem. One in ten is rare.
fn leaky_set() -> Scratch {
    let scratch = Scratch::with(&[]);
    let add = |name: &str, bytes: Vec<u8>, class: &str| {
        let path = scratch.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        fs::write(path.with_extension("xml"), voc([0, 0], &[(class, [3.0, 4.0, 50.0, 60.0])])).unwrap();
    };
    for seed in 0..88 {
        let class = if seed >= 78 { "=rare <&>" } else { "no" }.replace("<&>", "&lt;&amp;>");
        add(&format!("set/train/{seed}.png"), encode(scene(seed), ImageFormat::Png), &class);
    }
    (0..10).for_each(|seed| add(&format!("set/test/copy{seed}.jpg"), re_encoded(&scene(seed)), "no"));
    add("set/train/x_jpg.rf.0a1b.png", encode(scene(100), ImageFormat::Png), "no");
    add("set/test/x_jpg.rf.ffee.png", encode(scene(101), ImageFormat::Png), "no");
    scratch
}

fn groups(report: &Value) -> Vec<String> {
    let group = |group: &Value| {
        let photos = group["photos"].as_array().unwrap().iter().map(|photo| photo["image"].as_str().unwrap());
        format!("{} {}", group["across_splits"], Vec::from_iter(photos).join(" "))
    };
    report["duplicates"].as_array().unwrap().iter().map(group).collect()
}

#[test]
fn check_counts_and_finds_leaks_by_looks_and_by_roboflows_stem() {
    let scratch = leaky_set();
    let report = scratch.run("data check set --json").exits(0).json();
    let mut expected: Vec<_> =
        (0..10).map(|seed| format!("true set/train/{seed}.png set/test/copy{seed}.jpg")).collect();
    expected.push("true set/train/x_jpg.rf.0a1b.png set/test/x_jpg.rf.ffee.png".into());
    assert_eq!(groups(&report), expected);
    assert_eq!((&report["format"], &report["images"]), (&json!("voc"), &json!(100)));
    assert_eq!(report["splits"][0]["instances_by_class"], json!([10, 79]));
    let text = scratch.run("data check set").exits(0).stdout;
    assert!(text.contains("duplicates across splits: set/train/3.png (train), set/test/copy3.jpg (test)"), "{text}");
}

#[test]
fn check_gives_faults_by_file_and_line_and_plots_the_rest() {
    let rows = b"0 0.26 0.76 0.11 0.41\n0 x 0 0 0\n";
    let scratch = Scratch::with(&[("s/a.png", &blank()), ("s/a.txt", rows), ("s/classes.txt", b"\x1b[31mrust")]);
    let text = scratch.run("data check s --out report").exits(1).says("errors in the data set: 1").stdout;
    assert!(text.contains("error: s/a.txt:2: `x` is not a number") && !text.contains('\x1b'), "{text}");
    let fault = json!({"severity": "error", "file": "s/a.txt", "line": 2, "problem": "`x` is not a number"});
    assert_eq!(scratch.run("data check s --json").exits(1).json()["faults"], json!([fault]));
    for (plot, cell) in [("centres", "0.2625,0.7625,1"), ("sizes", "0.1125,0.4125,1")] {
        let text = |kind| String::from_utf8(scratch.read(&format!("report/{plot}.{kind}"))).unwrap();
        assert_eq!(Vec::from_iter(text("csv").lines().skip(1).filter(|row| !row.ends_with(",0"))), [cell]);
        assert!(roxmltree::Document::parse(&text("svg")).is_ok());
    }
}

#[test]
fn split_is_seeded_stratified_and_whole_and_keeps_duplicates_together() {
    let scratch = leaky_set();
    scratch.run("data split set --out a").exits(0);
    let report = scratch.run("data check a --json").exits(0).json();
    assert_eq!((&report["format"], &report["names"]), (&json!("yolo"), &json!(["=rare <&>", "no"])));
    let boxes = Vec::from_iter((0..3).map(|split| &report["splits"][split]["instances_by_class"]));
    assert_eq!(json!(boxes), json!([[8, 72], [1, 9], [1, 9]]));
    assert!(groups(&report).len() == 11 && groups(&report).iter().all(|group| group.starts_with("false")));

    let sorted_boxes = |data| Vec::from_iter(std::collections::BTreeSet::from_iter(read(&scratch, data).0));
    assert_eq!(sorted_boxes("a"), sorted_boxes("set"));
    let copy = scratch.files().into_iter().find(|name| name.ends_with("images/copy3.jpg")).unwrap();
    assert_eq!(scratch.read(&copy), scratch.read("set/test/copy3.jpg"));

    scratch.run("data split set --out b --threads 1").exits(0);
    scratch.run("data split set --out c --seed 1").exits(0);
    let listing =
        |out: &str| Vec::from_iter(scratch.files().iter().flat_map(|name| name.strip_prefix(out)).map(String::from));
    assert_eq!(listing("a/"), listing("b/"));
    assert_ne!(listing("a/"), listing("c/"));
}

#[test]
fn split_takes_other_shares_and_keeps_photos_of_one_name_apart() {
    let [first, second] = [1, 2].map(|seed| encode(scene(seed), ImageFormat::Png));
    let xml = voc([0, 0], &[("rust", [3.0, 4.0, 50.0, 60.0])]);
    let xml = xml.as_bytes();
    let scratch =
        Scratch::with(&[("s/x/a.png", &first), ("s/x/a.xml", xml), ("s/y/a.png", &second), ("s/y/a.xml", xml)]);
    scratch.run("data split s --out new --ratio 1:0:0").exits(0).says("shares its name");
    assert_eq!([scratch.read("new/train/images/a.png"), scratch.read("new/train/images/a-2.png")], [first, second]);
    assert_eq!(scratch.read("new/data.yaml"), b"train: train/images\nnc: 1\nnames: [\"rust\"]\n");
    scratch.run("data split s --out few").exits(0).says("too few distinct photos to give `val` any");
    scratch.run("data split s --out other --ratio 8:2").exits(2);
}

#[test]
fn split_renames_the_photos_that_a_search_of_the_copy_would_miss() {
    let set = json!({
        "images": [{"id": 1, "file_name": ".a.png"}, {"id": 2, "file_name": "b"}, {"id": 3, "file_name": "c.001"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}],
        "categories": [{"id": 1, "name": "rust"}],
    });
    let (set, blank) = (set.to_string(), blank());
    let scratch =
        Scratch::with(&[("s/set.json", set.as_bytes()), ("s/.a.png", &blank), ("s/b", &blank), ("s/c.001", &blank)]);
    scratch.run("data split s/set.json --out t --ratio 1:0:0").exits(0);
    assert_eq!(scratch.files()[5..8], ["_.a.png", "b.png", "c.001.png"].map(|name| format!("t/train/images/{name}")));
    let report = scratch.run("data check t --json").exits(0).json();
    assert_eq!([&report["images"], &report["instances"]], [3, 1]);
}

#[test]
fn any_class_name_survives_a_split_and_steers_no_path() {
    let name = "../../x\u{7f}\u{85}\u{2028}\u{ffff}\"锈";
    let classes = format!("{name}\n");
    let scratch =
        Scratch::with(&[("s/a.png", &blank()), ("s/a.txt", b"0 0.5 0.5 1 1"), ("s/classes.txt", classes.as_bytes())]);
    scratch.run("data split s --out t --ratio 1:0:0").exits(0);
    assert_eq!(scratch.files()[3..], ["t/data.yaml", "t/train/images/a.png", "t/train/labels/a.txt"]);
    assert_eq!(scratch.run("data check t --json").exits(0).json()["names"], json!([name]));
}
