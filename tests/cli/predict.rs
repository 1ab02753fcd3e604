//! What `gdfc predict` reads and prints.

use gdfc::{Detections, Detector, DetectorOptions, Device, Model, Photo};
use image::ImageFormat;
use safetensors::Dtype;
use serde_json::{Value, json};

use crate::support::{LEAF, Run, Scratch, Tensors, assert_near, blank, encode, leaf_pixels, numbers};

/// As the command prints them, with the shortest digits that give each `f32` back.
pub fn as_json(found: &Detections, model: &Model) -> Value {
    let number = |value: f32| value.to_string().parse::<f64>().unwrap();
    let boxes = found.boxes.iter().map(|found| {
        let name = &model.names()[found.class];
        json!({"class": found.class, "name": name, "score": number(found.score), "box": found.bounds.map(number)})
    });
    boxes.collect()
}

/// What the library finds in the drawn leaf. The reference tests hold the library to PyTorch.
fn leaf_boxes() -> Value {
    let (model, options) = (Model::shipped().unwrap(), DetectorOptions { device: Device::Cpu, ..Default::default() });
    let found = Detector::new(&model, &options).unwrap().detect(Photo::decode(LEAF).unwrap().frame()).unwrap();
    assert!(!found.boxes.is_empty());
    as_json(&found, &model)
}

#[test]
fn the_sample_folder_gives_a_table_and_auto_says_what_it_took() {
    let scratch = Scratch::with(&[]);
    let run = Run::of(scratch.command("predict").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/samples")));
    let run = run.exits(0).says("device: ");
    let lines: Vec<_> = run.stdout.lines().collect();
    assert!(lines[0].split_whitespace().eq(["image", "name", "score", "left", "top", "right", "bottom"]));
    assert!(lines[1].contains(&format!("drawn-leaf.jpg  {}", leaf_boxes()[0]["name"].as_str().unwrap())), "{run:#?}");
    assert!(scratch.files().is_empty());
}

#[test]
fn json_has_a_line_a_photo_with_the_librarys_boxes() {
    let scratch = Scratch::with(&[("leaf.jpg", LEAF), ("blank.png", &blank())]);
    let lines = scratch.predict("leaf.jpg blank.png --json").exits(0).json_lines();
    assert_eq!(lines.len(), 2);
    assert_eq!([&lines[0]["width"], &lines[0]["height"]], [640, 480]);
    assert_eq!(lines[0]["detections"], leaf_boxes());
    assert_eq!(
        lines[1],
        json!({"image": "blank.png", "width": 40, "height": 30, "detections": [], "truncated": false})
    );
    assert_eq!(scratch.files(), ["blank.png", "leaf.jpg"]);
}

#[test]
fn csv_agrees_with_json_and_keeps_photos_without_boxes() {
    let scratch = Scratch::with(&[("leaf.jpg", LEAF), ("blank.png", &blank())]);
    let best = &scratch.predict("leaf.jpg --json").exits(0).json()["detections"][0];
    let run = scratch.predict("blank.png leaf.jpg --csv").exits(0);
    let lines: Vec<_> = run.stdout.lines().collect();
    assert_eq!(lines[..2], ["image,width,height,class,name,score,left,top,right,bottom", "blank.png,40,30,,,,,,,"]);
    let cells = lines[2]
        .strip_prefix(&format!("leaf.jpg,640,480,{},{},", best["class"], best["name"].as_str().unwrap()))
        .unwrap()
        .split(',');
    let cells: Vec<f64> = cells.map(|cell| cell.parse().unwrap()).collect();
    assert_near(&cells[..1], &[best["score"].as_f64().unwrap()], 1e-4);
    assert_near(&cells[1..], &numbers(&best["box"]), 0.1);
}

#[test]
fn folders_are_searched_in_depth_and_by_name() {
    let blank = blank();
    let photos = ["in/100%, wet.png", "in/a.JPG", "in/b/c/x.JPG.jpg", "in/b/y.jpeg", "in/é 锈.png"];
    let others = ["in/._a.JPG", "in/.cache/z.png", "in/labels.txt", "in/phone.HEIC", "no-extension"];
    let files: Vec<_> = photos.iter().rev().chain(&others).map(|&name| (name, &blank[..])).collect();
    let run = Scratch::with(&files).predict("no-extension in --json --threads 3").exits(0).says("in/phone.HEIC");
    assert_eq!(run.images(), [&["no-extension"][..], &photos].concat());
}

#[test]
fn bad_photos_are_named_and_the_rest_go_on() {
    let files = [("in/a.jpg", &LEAF[..LEAF.len() / 2]), ("in/b.jpg", LEAF), ("in/c.jpg", b"text"), ("in/d.jpg", LEAF)];
    let scratch = Scratch::with(&files);
    for batch in [1, 3] {
        let run = scratch.predict(&format!("in missing.jpg --json --batch {batch}")).exits(1);
        let run = run.says("in/a.jpg: the photo is cut off").says("in/c.jpg: not a JPEG").says("missing.jpg: ");
        assert_eq!(run.says("3 of 5 inputs failed").images(), ["in/b.jpg", "in/d.jpg"]);
    }
}

#[test]
fn a_folder_without_photos_is_a_failure() {
    Scratch::with(&[("in/notes.txt", b"")]).predict("in").exits(1).says("no photos");
}

#[test]
fn photos_that_are_shrunk_as_they_are_read_and_run_side_by_side_give_the_boxes_of_whole_ones() {
    let large = image::imageops::resize(&leaf_pixels(), 1413, 1071, image::imageops::FilterType::Nearest);
    let large = encode(large, ImageFormat::Bmp);
    let names: Vec<_> = (0..16).map(|number| format!("in/{number}.jpg")).collect();
    let photos = names.iter().zip([LEAF, &large].into_iter().cycle());
    let scratch = Scratch::with(&Vec::from_iter(photos.map(|(name, bytes)| (&**name, bytes))));
    let found = |options: &str| -> Vec<_> {
        let lines = scratch.predict(&format!("in --json --conf 0.01 {options}")).exits(0).json_lines();
        lines.iter().map(|line| ["image", "width", "height", "detections"].map(|key| line[key].clone())).collect()
    };
    // A picture needs the whole photo.
    let whole = found("--threads 1 --out out");
    assert!(whole.iter().all(|[.., detections]| detections[0].is_object()));
    assert_eq!(found("--threads 2"), whole);
}

#[test]
fn a_result_depends_neither_on_its_batch_nor_on_the_threads() {
    let turned = encode(image::imageops::rotate90(&leaf_pixels()), ImageFormat::Bmp);
    let scratch = Scratch::with(&[("a.jpg", LEAF), ("b.png", &blank()), ("c.bmp", &turned)]);
    let boxes = |options: &str| -> Vec<f64> {
        let lines = scratch.predict(&format!(". --json --conf 0.01 {options}")).exits(0).json_lines();
        lines.iter().flat_map(|line| line["detections"].as_array().unwrap()).flat_map(|d| numbers(&d["box"])).collect()
    };
    let alone = boxes("--threads 1");
    assert!(alone.len() >= 8);
    assert_near(&boxes("--batch 2 --threads 3"), &alone, 0.01);
}

#[test]
fn thresholds_and_size_take_effect_and_the_cap_says_that_it_cut() {
    let scratch = Scratch::with(&[("leaf.jpg", LEAF)]);
    let run = |options: &str| scratch.predict(&format!("leaf.jpg --json {options}")).exits(0);
    let boxes = |run: &Run| run.json()["detections"].as_array().unwrap().clone();
    let (plain, unsuppressed) = (boxes(&run("")), boxes(&run("--iou 1")));
    assert!(unsuppressed.len() > plain.len().max(2));
    assert!(unsuppressed.is_sorted_by(|a, b| a["score"].as_f64() >= b["score"].as_f64()));
    assert!(boxes(&run("--conf 1")).is_empty());
    assert_ne!(boxes(&run("--imgsz 160x256")), plain);

    let capped = run("--iou 1 --max-det 2").says("leaf.jpg: there are more boxes than --max-det");
    assert_eq!((&boxes(&capped)[..], &capped.json()["truncated"]), (&unsuppressed[..2], &json!(true)));
    assert_eq!(run(&format!("--iou 1 --max-det {}", unsuppressed.len())).json()["truncated"], false);
}

#[cfg(unix)]
#[test]
fn names_stay_text() {
    let (file, class) = ("=1+1,\"\x1b[2J\n.jpg", "@SUM(A1)\x1b[31m\u{9b}2J\u{202e}");
    let names = serde_json::to_string(&[class; 9]).unwrap();
    let weights = Tensors::shipped()
        .save(Dtype::F16, &[("names", &names), ("imgsz", &Model::shipped().unwrap().image_size().to_string())]);
    let scratch = Scratch::with(&[(file, LEAF), ("w", &weights)]);
    let run = |format: &str| Run::of(scratch.command(&format!("predict --device cpu --weights w {format}")).arg(file));

    let printed = run("--json").exits(0);
    assert!(printed.stdout.is_ascii(), "{printed:#?}");
    let line = printed.json();
    assert_eq!([&line["image"], &line["detections"][0]["name"]], [file, class]);
    let csv = run("--csv").exits(0).stdout;
    let row = csv::Reader::from_reader(csv.as_bytes()).records().next().unwrap().unwrap();
    assert_eq!([&row[0], &row[4]], [format!("./{file}"), format!("'{class}")]);
    let table = run("--iou 1 --max-det 1").exits(0);
    assert!(table.stdout.contains(r"\u{1b}[2J\n.jpg") && table.stderr.contains(r"\u{1b}[2J\n.jpg"), "{table:#?}");
    assert!(![table.stdout, table.stderr, scratch.run("info --weights w").exits(0).stdout].concat().contains('\x1b'));
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_that_is_not_utf8_is_read_and_saved() {
    use std::os::unix::ffi::OsStrExt;
    let name = std::ffi::OsStr::from_bytes(b"caf\xe9.png");
    let scratch = Scratch::with(&[]);
    std::fs::write(scratch.path(name), blank()).unwrap();
    assert_eq!(scratch.predict(". --json --out out").exits(0).images(), ["./caf\u{fffd}.png"]);
    assert!(scratch.path("out").join(name).with_extension("jpg").is_file());
}

#[test]
fn a_closed_pipe_ends_quietly_but_files_are_still_written() {
    let blank = blank();
    let scratch = Scratch::with(&[("in/a.png", &blank), ("in/b.png", &blank), ("in/c.png", &blank)]);
    let into_closed_pipe = |arguments| scratch.run_into_closed_pipe(arguments).exits(0);
    for arguments in ["predict in --device cpu", "info", "doctor"] {
        assert_eq!(into_closed_pipe(arguments).stderr, "");
    }
    into_closed_pipe("predict in --device cpu --threads 1 --out out");
    assert_eq!(scratch.files()[3..], ["out/a.jpg", "out/b.jpg", "out/c.jpg"]);
}

#[cfg(target_os = "linux")]
#[test]
fn results_that_cannot_be_written_are_a_failure() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let scratch = Scratch::with(&[("a.png", &blank())]);
    Run::of(scratch.command("predict a.png --device cpu").stdout(full))
        .exits(1)
        .says("cannot write to standard output");
}
