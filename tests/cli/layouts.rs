//! Finding a set's splits, photos and classes from the path that the user gives.

use serde_json::{Value, json};

use crate::labels::{assert_start, coco, read, voc};
use crate::support::{Scratch, blank};

const ROW: &str = "0 0.5 0.5 0.5 0.5\n";
const BOXES: [(&str, [f64; 4]); 1] = [("rust", [10.0, 7.5, 30.0, 22.5])];

/// A file with no text is a photo.
fn files(files: &[(&str, &str)]) -> Scratch {
    let photo = blank();
    let contents = files.iter().map(|&(name, text)| (name, if text.is_empty() { &photo } else { text.as_bytes() }));
    Scratch::with(&Vec::from_iter(contents))
}

/// Each split's name, photos and boxes.
#[track_caller]
fn splits(scratch: &Scratch, data: &str) -> String {
    let report = scratch.run(&format!("data check {data} --json")).exits(0).json();
    let split =
        |split: &Value| format!("{} {} {}", split["name"].as_str().unwrap(), split["images"], split["instances"]);
    Vec::from_iter(report["splits"].as_array().unwrap().iter().map(split)).join(", ")
}

fn yolo_set(yaml: &str) -> Scratch {
    files(&[
        ("set/data.yaml", yaml),
        ("set/train/images/a.png", ""),
        ("set/train/labels/a.txt", ROW),
        ("set/valid/images/b.png", ""),
        ("set/valid/labels/b.txt", "0 0.5 0.5 0.5 0.5\n1 0.2 0.2 0.1 0.1\n"),
        ("set/lists/val.txt", "../valid/images/b.png\n"),
        ("set/train.txt", "./train/images/a.png\n"),
    ])
}

#[test]
fn paths_in_yaml_resolve_from_its_folder_in_every_form() {
    for yaml in [
        "train: train/images\nval: valid/images\ntest:\nnames: [rust, 404]",
        "train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['rust', '404']",
        "path: .\ntrain: [train]\nval: [valid/images]\nnames:\n  1: 404\n  0: rust",
        "path: ../datasets/elsewhere\ntrain: train.txt\nvalid: lists/val.txt\nnames:\n- rust\n- 404",
        "train: Project-1/train/images\nval: Valid\\Images\nnames: {0: rust, 1: 404}",
    ] {
        let scratch = yolo_set(yaml);
        for data in ["set", "set/data.yaml"] {
            assert_eq!(splits(&scratch, data), "train 1 1, val 1 2", "{yaml}");
        }
        assert_start(&read(&scratch, "set").0, &["rust", "rust", "404"]);
    }
}

#[test]
fn a_missing_split_lists_what_was_tried_and_stops_only_its_own_val() {
    let scratch = yolo_set("val: valid/images\ntest: ../test/images\nnames: [Beans_Rust, Strawberry_Gray_Mold]");
    let tried = "`test` is `../test/images`, which does not exist; tried set/../test/images, set/test/images";
    scratch.run("val --device cpu --data set --split test").exits(1).says(tried);
    assert!(scratch.run("data check set").exits(1).stdout.contains(tried));
    scratch.run("val --device cpu --data set").exits(0);
    scratch.run("val --device cpu --data set --split train").exits(1).says("no split `train`, only val, test");
}

#[test]
fn a_bad_description_names_its_fault() {
    for (yaml, message) in [
        ("val: valid\nnames: [a, b", "data.yaml: not valid YAML"),
        ("val: valid\nnc: 3\nnames: [a, b]", "`nc` is 3, but `names` lists 2"),
        ("val: valid\nnames: {1: a, 2: b}", "lacks 0"),
        ("val: valid", "`names`: it must be a list"),
        ("val: valid\nnc: 99999999999", "4096 classes at most"),
        ("names: [a, b]", "no `train`, `val` or `test`"),
        ("val: valid\nnames: [a, b]\nkpt_shape: [17, 3]", "poses"),
        (&" ".repeat(17 << 20), "16 MiB at most"),
    ] {
        yolo_set(yaml).run("data check set").exits(1).says(message);
    }
    files(&[("a.png", ""), ("a.txt", ROW)]).run("data check .").exits(1).says("classes have no names");
    files(&[("a.png", "")]).run("data check .").exits(1).says("no photo has labels");
    files(&[("a.json", "{}")]).run("data check a.json").exits(1).says("not COCO JSON");
    files(&[("a.png", "")]).run("data check a.png").exits(1).says("a data set is a folder");
}

#[test]
fn folders_are_told_by_what_lies_in_them() {
    let (xml, json) = (voc([40, 30], &BOXES), coco("a.png", [40, 30], &BOXES).to_string());
    let (xml, json) = (xml.as_str(), json.as_str());
    type Case<'a> = (&'a [(&'a str, &'a str)], &'a str, &'a str);
    let cases: [Case; 7] = [
        (
            &[("images/a.png", ""), ("labels/a.txt", ROW), ("labels/classes.txt", "rust")],
            "labels/classes.txt",
            "all 1 1",
        ),
        (
            &[("images/val/x.JPG.png", ""), ("labels/val/x.JPG.txt", ROW), ("classes.txt", "rust")],
            "classes.txt",
            "val 1 1",
        ),
        (
            &[("TRAIN/e\u{301}.png", ""), ("TRAIN/é.xml", xml), ("TEST/b.png", ""), ("TEST/b.XML", xml)],
            ".",
            "train 1 1, test 1 1",
        ),
        (&[("JPEGImages/a.png", ""), ("Annotations/a.xml", xml), ("SegmentationClass/a.png", "")], ".", "all 1 1"),
        (&[("JPEGImages/a.png", ""), ("Annotations/a.xml", xml), ("ImageSets/Main/val.txt", "a\n")], ".", "val 1 1"),
        (&[("valid/a.png", ""), ("valid/_annotations.coco.json", json)], "valid/_annotations.coco.json", "val 1 1"),
        (
            &[("val2017/a.png", ""), ("annotations/instances_val2017.json", json)],
            "annotations/instances_val2017.json",
            "val 1 1",
        ),
    ];
    for (set, file, expected) in cases {
        let scratch = files(set);
        for data in [".", file] {
            assert_eq!(splits(&scratch, data), expected, "{data} of {set:?}");
            assert_start(&read(&scratch, data).1, &[]);
        }
    }
}

#[test]
fn each_folder_of_labels_may_have_its_own_classes_txt() {
    let scratch = files(&[
        ("train/a.png", ""),
        ("train/a.txt", ROW),
        ("train/classes.txt", "rust\nmould\n"),
        ("val/b.png", ""),
        ("val/b.txt", ROW),
        ("val/classes.txt", "mould\nrust\n"),
    ]);
    assert_start(&read(&scratch, "").0, &["rust", "mould"]);
    assert_eq!(scratch.run("data check . --json").exits(0).json()["names"], json!(["rust", "mould"]));
}

#[test]
fn a_path_with_two_readings_is_refused_unless_the_file_settles_it() {
    let scratch = files(&[
        ("set/valid/images/a.png", ""),
        ("set/valid/labels/a.txt", ROW),
        ("valid/images/b.png", ""),
        ("valid/labels/b.txt", "0 0.5 0.5 0.5 0.5\n0 0.2 0.2 0.1 0.1\n"),
    ]);
    let describe = |keys: &str| std::fs::write(scratch.path("set/data.yaml"), format!("names: [a]\n{keys}")).unwrap();
    let [inner, outer] = ["set/valid/images", "valid/images"]
        .map(|folder| scratch.path(folder).canonicalize().unwrap().display().to_string());
    for keys in ["val: ../valid/images", "path: .\nval: ['..\\valid\\images']"] {
        describe(keys);
        for command in ["data check set", "val --device cpu --data set/data.yaml"] {
            let run = scratch.run(command).exits(1).says(&format!("{inner} or {outer}: write `valid/images`"));
            assert_eq!(run.stdout, "");
        }
    }
    for (keys, expected) in [
        ("val: ../valid/images\nroboflow: {version: 1}", "val 1 1"),
        ("val: valid/images", "val 1 1"),
        (&format!("val: {outer}"), "val 1 2"),
    ] {
        describe(keys);
        assert_eq!(splits(&scratch, "set"), expected, "{keys}");
    }
}

#[test]
fn a_split_without_photos_is_an_error_that_names_it() {
    let train = coco("a.png", [40, 30], &BOXES).to_string();
    let empty = json!({"images": [], "annotations": [], "categories": []}).to_string();
    let by_yaml = yolo_set("train: train/images\nval: valid/images\nnames: [a, b]");
    std::fs::remove_file(by_yaml.path("set/valid/images/b.png")).unwrap();
    let by_folder = files(&[
        ("set/classes.txt", "rust"),
        ("set/images/train/a.png", ""),
        ("set/labels/train/a.txt", ROW),
        ("set/labels/val/b.txt", ROW),
        ("set/labels/test/classes.txt", "rust"),
    ]);
    let by_coco = files(&[("set/a.png", ""), ("set/train.json", &train), ("set/val.json", &empty)]);
    for scratch in [by_yaml, by_folder, by_coco] {
        let problem = "the split `val` has no photos to read";
        let report = scratch.run("data check set --json").exits(1).json();
        assert_eq!(json!([report["images"], report["errors"], report["faults"][0]["problem"]]), json!([1, 1, problem]));
        scratch.run("val --device cpu --data set").exits(1).says(problem);
    }
}

#[test]
fn a_list_from_a_moved_set_finds_its_photos_with_one_warning() {
    let set = |list| {
        files(&[
            ("data.yaml", "train: train.txt\nnames: [rust]"),
            ("train.txt", list),
            ("images/train/a.png", ""),
            ("labels/train/a.txt", ROW),
            ("images/b.png", ""),
            ("labels/b.txt", ROW),
        ])
    };
    for list in [
        "/content/ds/images/train/a.png\n/content/ds/images/b.png",
        "data/images/train/a.png\ndata/images/b.png",
        "C:\\ds\\images\\train\\a.png\nimages/b.png",
    ] {
        let scratch = set(list);
        assert_eq!(splits(&scratch, "."), "train 2 2", "{list}");
        let faults = read(&scratch, "").1;
        assert_start(&faults, &["Warning train.txt:1: "]);
        assert!(faults[0].contains("took images/train/a.png"), "{faults:?}");
    }
    // The other `b.png` is not that split's.
    set("/content/ds/train/images/b.png").run("data check .").exits(1).says("train.txt:1: no such photo");
}

#[test]
fn a_coco_file_that_is_cut_off_is_reported_and_not_passed_over() {
    let whole = coco("a.png", [40, 30], &BOXES).to_string();
    let scratch = files(&[("a.png", ""), ("train.json", &whole)]);
    for length in [0, 20, whole.len() - 1] {
        std::fs::write(scratch.path("val.json"), &whole[..length]).unwrap();
        for command in ["data check .", "val --device cpu --data ."] {
            scratch.run(command).exits(1).says("val.json: not COCO JSON");
        }
    }
}

#[test]
fn roboflows_root_category_is_dropped_even_if_a_class_has_its_name() {
    let mut set = coco("a.png", [40, 30], &BOXES);
    set["categories"] = json!([
        {"id": 0, "name": "rust", "supercategory": "none"},
        {"id": 1, "name": "mould", "supercategory": "rust"},
        {"id": 10, "name": "rust", "supercategory": "rust"},
    ]);
    let report = files(&[("a.png", ""), ("a.json", &set.to_string())]).run("data check . --json").exits(0).json();
    assert_eq!(json!([report["names"], report["splits"][0]["instances_by_class"]]), json!([["mould", "rust"], [0, 1]]));
}

#[test]
fn a_hidden_copy_of_a_coco_file_is_no_split() {
    let [json, stale] = [&BOXES[..], &[]].map(|boxes| coco("a.png", [40, 30], boxes).to_string());
    let scratch = files(&[("a.png", ""), ("train.json", &json), (".ipynb_checkpoints/train-checkpoint.json", &stale)]);
    assert_eq!(splits(&scratch, "."), "train 1 1");
}

#[test]
fn endless_lists_and_paths_are_not_followed() {
    let (list, deep) = ("x\n".repeat(2_000_001), format!("names: [a]\ntrain: {}x", "train/".repeat(200_000)));
    for (set, cause) in [
        (&[("data.yaml", "names: [a]\ntrain: train.txt"), ("train.txt", &list)][..], "2000000 photos at most"),
        (&[("JPEGImages/a.png", ""), ("ImageSets/Main/val.txt", &list)], "2000000 photos at most"),
        (&[("data.yaml", &deep)], "which does not exist"),
    ] {
        files(set).run("data check .").exits(1).says(cause);
    }
}
