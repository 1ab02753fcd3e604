//! `gdfc val`.

use safetensors::Dtype;
use serde_json::{Value, json};

use crate::labels::{coco, voc};
use crate::support::{LEAF, Run, Scratch, Tensors, assert_near, blank, leaf_pixels, numbers};

fn val(scratch: &Scratch, arguments: &str) -> Run {
    scratch.run(&format!("val --device cpu {arguments}"))
}

fn class_of(found: &Value) -> usize {
    found["class"].as_u64().unwrap() as usize
}

/// The leaf in three formats, with its disease labelled where `predict` finds it, and a rust that is not there.
fn leaf_sets() -> (Scratch, Value) {
    let found =
        Scratch::with(&[("a.jpg", LEAF)]).predict("a.jpg --json --conf 0.01").exits(0).json()["detections"][0].clone();
    let name = found["name"].as_str().unwrap();
    assert_ne!(name, "Beans_Rust");
    let size = <[u32; 2]>::from(leaf_pixels().dimensions());
    let boxes = [(name, numbers(&found["box"]).try_into().unwrap()), ("Beans_Rust", [0.0, 0.0, 9.0, 9.0])];
    let row = |class: usize| gdfc::data::Label::new(class, boxes[class].1).to_yolo(size.map(|side| side as usize));
    let scratch = Scratch::with(&[
        ("yolo/a.jpg", LEAF),
        ("yolo/a.txt", format!("{}\n{}\n", row(0), row(1)).as_bytes()),
        ("yolo/classes.txt", format!("{}\nBeans_Rust\nunused\n", name.to_lowercase()).as_bytes()),
        ("voc/a.jpg", LEAF),
        ("voc/a.xml", voc(size, &boxes).as_bytes()),
        ("coco/a.jpg", LEAF),
        ("coco/set.json", coco("a.jpg", size, &boxes).to_string().as_bytes()),
    ]);
    (scratch, found)
}

#[test]
fn every_format_scores_the_same_with_classes_matched_by_name() {
    let (scratch, found) = leaf_sets();
    let class = class_of(&found);
    let scores = val(&scratch, "--data yolo --json").exits(0).json();
    for key in ["precision", "recall", "f1", "map50", "map50_95"] {
        assert_eq!(
            [&scores[key], &scores["classes"][class][key], &scores["classes"][1][key]],
            [0.5, 1.0, 0.0],
            "{key}"
        );
    }
    assert_eq!((&scores["images"], &scores["instances"]), (&json!(1), &json!(2)));
    assert_eq!(
        (&scores["classes"][class]["name"], &scores["classes"][if class == 0 { 2 } else { 0 }]["map50"]),
        (&found["name"], &Value::Null)
    );
    for data in ["voc", "coco", "coco/set.json"] {
        assert_eq!(val(&scratch, &format!("--data {data} --json")).exits(0).json(), scores, "{data}");
    }
}

#[test]
fn a_model_and_a_set_that_disagree_are_refused() {
    let set = |names: &str| {
        Scratch::with(&[
            ("a.png", &blank()),
            ("a.txt", b"1 0.5 0.5 0.5 0.5"),
            ("data.yaml", format!("val: .\n{names}").as_bytes()),
        ])
    };
    val(&set("names: [Beans_Rust, blight]"), "--data .")
        .exits(1)
        .says("the set has boxes of `blight`, but the model's");
    val(&set("nc: 2"), "--data .").exits(1).says("disagree on classes");
    assert_eq!(val(&set("nc: 9"), "--data . --json").exits(0).json()["classes"][1]["instances"], 1);
}

#[test]
fn val_sees_what_predict_sees_whatever_the_batch_and_keeps_every_class() {
    let (scratch, found) = leaf_sets();
    std::fs::write(scratch.path("voc/b.png"), blank()).unwrap();
    val(&scratch, "--data voc --out one").exits(0);
    val(&scratch, "--data voc --out two --batch 2 --threads 1").exits(0);
    assert_eq!(scratch.read("one/predictions.json"), scratch.read("two/predictions.json"));

    let all: Vec<Value> = serde_json::from_slice(&scratch.read("one/predictions.json")).unwrap();
    let [x, y, width, height] = numbers(&all[0]["bbox"])[..] else { panic!() };
    assert_near(&[x, y, x + width, y + height], &numbers(&found["box"]), 1e-4);
    assert_eq!(
        (&all[0]["score"], &all[0]["category_id"], &all[0]["image_id"]),
        (&found["score"], &json!(class_of(&found) + 1), &json!(1))
    );
    let same_anchor = |a: &Value, b: &Value| a["bbox"] == b["bbox"] && a["category_id"] != b["category_id"];
    assert!(all.iter().any(|a| all.iter().any(|b| same_anchor(a, b))));
    val(&scratch, "--data voc --max-det 1").exits(0).says("more boxes than --max-det");
}

#[test]
fn a_coco_set_keeps_its_ids() {
    let (scratch, _) = leaf_sets();
    val(&scratch, "--data coco --out scores").exits(0);
    let all: Vec<Value> = serde_json::from_slice(&scratch.read("scores/predictions.json")).unwrap();
    assert_eq!((&all[0]["image_id"], &all[0]["category_id"]), (&json!(7), &json!(10)));
    assert!(all.iter().all(|found| found["category_id"] == 10 || found["category_id"] == 11));
}

#[test]
fn the_protocol_is_named_and_one_threshold_stands_behind_precision_recall_and_the_matrix() {
    let (scratch, found) = leaf_sets();
    let class = class_of(&found);
    let table = val(&scratch, "--data voc --report-conf 0.002").exits(0).stdout;
    assert!(table.contains("COCO protocol") && table.contains("count scores over 0.002"), "{table}");

    let scores = val(&scratch, "--data voc --report-conf 0.002 --json --out scores").exits(0).json();
    let rows = |name: &str| -> Vec<Vec<f64>> {
        let text = String::from_utf8(scratch.read(name)).unwrap();
        text.lines().skip(1).map(|row| row.split(',').skip(1).map(|cell| cell.parse().unwrap()).collect()).collect()
    };
    let (matrix, spot) = (rows("scores/confusion_matrix.csv"), &scores["classes"][class]);
    assert!(matrix[class][9] > 0.0, "a low threshold lets false boxes in");
    assert_eq!(spot["precision"], matrix[class][class] / matrix[class].iter().sum::<f64>());
    assert_eq!(spot["recall"], matrix[class][class] / matrix.iter().map(|row| row[class]).sum::<f64>());
    assert_near(&[rows("scores/f1_curve.csv")[2][0]], &[scores["f1"].as_f64().unwrap()], 1e-6);
    assert_eq!(rows("scores/pr_curve.csv")[100], if class > 1 { [0.5, 0.0, 1.0] } else { [0.5, 1.0, 0.0] });
    for picture in ["pr_curve", "f1_curve", "confusion_matrix"] {
        let svg = String::from_utf8(scratch.read(&format!("scores/{picture}.svg"))).unwrap();
        assert!(roxmltree::Document::parse(&svg).is_ok() && svg.contains(found["name"].as_str().unwrap()), "{picture}");
    }
    val(&scratch, "--data voc --conf 0.5 --report-conf 0.2").exits(2);
}

#[test]
fn a_changed_label_counts_at_once_as_nothing_is_cached() {
    let (scratch, _) = leaf_sets();
    let before = scratch.files();
    assert_eq!(val(&scratch, "--data yolo --json").exits(0).json()["map50"], 0.5);
    // The same length and date, which is all that a cache looks at.
    let (path, mut rows) = (scratch.path("yolo/a.txt"), scratch.read("yolo/a.txt"));
    let date = path.metadata().unwrap().modified().unwrap();
    rows[0] = b'1';
    std::fs::write(&path, rows).unwrap();
    std::fs::File::options().write(true).open(&path).unwrap().set_modified(date).unwrap();
    assert_eq!(val(&scratch, "--data yolo --json").exits(0).json()["classes"][1]["instances"], 2);
    assert_eq!(scratch.files(), before);
}

#[test]
fn a_broken_photo_is_named_and_the_rest_are_scored() {
    let (scratch, _) = leaf_sets();
    std::fs::write(scratch.path("voc/0.jpg"), &LEAF[..2000]).unwrap();
    let scores = val(&scratch, "--data voc --json").exits(1).says("0.jpg: the photo is cut off").json();
    assert_eq!((&scores["images"], &scores["map50"], &scores["errors"]), (&json!(1), &json!(0.5), &json!(1)));
}

#[test]
fn a_set_is_read_only_and_reports_are_not_replaced_unasked() {
    let (scratch, _) = leaf_sets();
    // Trainers have been known to mend a JPEG with trailing bytes in place.
    std::fs::write(scratch.path("voc/a.jpg"), [LEAF, b"trailer"].concat()).unwrap();
    let state = || {
        Vec::from_iter(
            scratch.files().into_iter().filter(|name| !name.starts_with("out")).map(|name| (scratch.read(&name), name)),
        )
    };
    let before = state();
    for (number, command) in ["val --device cpu --data voc", "data check voc", "data split voc"].iter().enumerate() {
        for inside in ["voc", "voc/new", "new/../voc/new"] {
            scratch.run(&format!("{command} --out {inside}")).exits(2).says("read-only");
        }
        scratch.run(&format!("{command} --out out{number}")).exits(0);
        scratch.run(&format!("{command} --out out{number}")).exits(1).says("choose another --out");
    }
    val(&scratch, "--data voc --out out0 --overwrite").exits(0);
    assert_eq!(state(), before);
}

#[test]
fn class_names_stay_text_in_every_report() {
    let name = "=1,\"</text><script>&\x1b[2J锈";
    let names = Vec::from_iter((0..9).map(|class| format!("{name}{class}")));
    let weights = Tensors::shipped().save(Dtype::F16, &[("names", &json!(names).to_string()), ("imgsz", "64")]);
    let scratch = Scratch::with(&[
        ("w", &weights),
        ("s/a.png", &blank()),
        ("s/a.txt", b"0 0.5 0.5 1 1"),
        ("s/classes.txt", names[0].as_bytes()),
    ]);
    let table = val(&scratch, "--data s --weights w --out out").exits(0).stdout;
    assert!(table.contains(r"\u{1b}[2J锈0") && !table.contains('\x1b'), "{table}");
    for report in ["pr_curve", "f1_curve", "confusion_matrix"] {
        let svg = String::from_utf8(scratch.read(&format!("out/{report}.svg"))).unwrap();
        let svg = roxmltree::Document::parse(&svg).unwrap();
        assert!(svg.descendants().any(|node| node.text().is_some_and(|text| text.contains("</text><script>&"))));
        let csv = scratch.read(&format!("out/{report}.csv"));
        assert!(csv::Reader::from_reader(&csv[..]).headers().unwrap().iter().any(|cell| cell == format!("'{name}0")));
    }
}
