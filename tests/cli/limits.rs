//! Input past the limits in docs/limits.md is refused within 2 GB of memory and a few seconds of processor time.
//! `checkpoints::limits` has more for pickles.

use std::process::Command;

use image::{ImageFormat, RgbImage};
use safetensors::Dtype;

use crate::labels::voc;
use crate::support::{Run, Scratch, Tensors, blank, encode};

/// `gdfc` under the limits that a shell script sets.
pub fn limited(scratch: &Scratch, script: &str, arguments: &str) -> Run {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{script} && exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_gdfc")]);
    Run::of(shell.args(arguments.split_whitespace()).current_dir(scratch.path("")))
}

/// The cap on time only turns a hang into a failure.
fn capped(scratch: &Scratch, arguments: &str) -> Run {
    limited(scratch, "ulimit -v 2000000 && ulimit -t 10", arguments)
}

#[track_caller]
fn assert_set_refused(name: &str, text: &str, cause: &str) {
    let scratch = Scratch::with(&[("a.png", &blank()), ("classes.txt", b"rust"), (name, text.as_bytes())]);
    let run = capped(&scratch, "data check . --threads 1").exits(1);
    assert!([&run.stdout, &run.stderr].iter().any(|said| said.contains(cause)), "{cause:?} in {run:#?}");
}

#[test]
fn yaml_cannot_nest_or_multiply_without_end() {
    let laughs: String = (1..30).map(|n| format!("k{n}: &k{n} [{}]\n", format!("*k{}, ", n - 1).repeat(9))).collect();
    for (yaml, cause) in [
        (format!("names: {}{}", "[".repeat(200), "]".repeat(200)), "nest 128 deep at most"),
        (format!("names: {}", "[".repeat(99_000)), "1024 brackets at most"),
        (format!("names: {}", "[".repeat(16_000_000)), "100000 lines and separators at most"),
        (format!("k0: &k0 x\n{laughs}"), "aliases or tags"),
        (format!("k: &k {}\nnames: [{}]", "x".repeat(1_000_000), "*k, ".repeat(4000)), "aliases or tags"),
        (format!("val: .\nnames: [{}]", "x, ".repeat(4097)), "4096 classes at most"),
        ("val: .\nnc: 4000000000".into(), "4096 classes at most"),
        ("#".repeat((16 << 20) + 1), "16 MiB at most"),
    ] {
        assert_set_refused("data.yaml", &yaml, cause);
    }
    let aliased = b"train: &all .\nval: *all\nnames: [rust]";
    capped(&Scratch::with(&[("a.png", &blank()), ("a.txt", b""), ("data.yaml", aliased)]), "data check .").exits(0);
}

#[test]
fn xml_cannot_nest_or_multiply_without_end() {
    let nested = |depth| format!("<annotation>{}{}</annotation>", "<a>".repeat(depth), "</a>".repeat(depth));
    let entity = format!("<!DOCTYPE a [<!ENTITY e '{}'>]><a>{}</a>", "x".repeat(1_000_000), "&e;".repeat(100_000));
    let attributes: String = (0..500_000).map(|number| format!(" a{number}=''")).collect();
    for (xml, cause) in [
        (nested(128), "nest 128 deep at most"),
        (nested(1_000_000), "nest 128 deep at most"),
        (entity, "may not declare entities"),
        (format!("<annotation{attributes}/>"), "attributes an element, at most"),
    ] {
        assert_set_refused("a.xml", &xml, cause);
    }
    capped(&Scratch::with(&[("a.png", &blank()), ("a.xml", nested(127).as_bytes())]), "data check .").exits(0);
}

#[test]
fn json_cannot_nest_or_list_without_end() {
    let deep = "[".repeat(1_000_000) + &"]".repeat(1_000_000);
    let coco = |images: &str, annotations: &str, categories: &str| {
        format!(r#"{{"images": [{images}], "annotations": [{annotations}], "categories": [{categories}]}}"#)
    };
    let (photo, rust) = (r#"{"id": 1, "file_name": "a.png"}"#, r#"{"id": 1, "name": "rust"}"#);
    let many = |entry: &str, count| vec![entry; count].join(",");
    let one_box = r#"{"image_id": 1, "category_id": 1, "bbox": [1, 1, 2, 2]}"#;
    for (json, cause) in [
        (coco(photo, "", &format!(r#"{{"id": {deep}}}"#)), "nest 128 deep at most"),
        (coco(photo, &format!(r#"{{"bbox": {deep}}}"#), rust), "nest 128 deep at most"),
        (coco(&many("0", 2_000_001), "", rust), "2000000 entries at most"),
        (coco(photo, &many("0", 1_000_000), rust), "100000 entries at most may be unreadable"),
        (coco(photo, "", &many(rust, 4097)), "4096 classes at most"),
        (coco(photo, "", &many(rust, 100_000)), "8192 entries at most"),
        (coco(photo, &many(one_box, 100_001), rust), "100000 boxes at most"),
    ] {
        assert_set_refused("set.json", &json, cause);
    }
}

#[test]
fn a_photo_has_only_so_many_boxes() {
    assert_set_refused("a.txt", &"x\n".repeat(8_000_000), "100000 boxes at most");
    assert_set_refused("a.xml", &voc([40, 30], &vec![("rust", [1.0, 1.0, 2.0, 2.0]); 100_001]), "100000 boxes at most");
    capped(&Scratch::with(&[]), "predict a.png --max-det 100001").exits(2).says("100000 at most");
}

#[test]
fn photos_and_weights_are_refused_before_they_are_read() {
    let mut bmp = encode(RgbImage::new(4, 4), ImageFormat::Bmp);
    bmp[18..26].copy_from_slice(&[60_000u32.to_le_bytes(); 2].concat());
    let tensors = |names: Vec<String>, length| {
        Tensors(names.into_iter().map(|name| (name, (vec![length], vec![0.0; length]))).collect())
    };
    let head = tensors(vec!["model.23.cv3.0.2.bias".into()], 4097);
    let scratch = Scratch::with(&[
        ("wide.bmp", &bmp),
        ("long.bmp", &bmp),
        ("long", b""),
        ("classes", &head.save(Dtype::F16, &[])),
        ("header", &head.save(Dtype::F16, &[("names", &"x".repeat(8 << 20))])),
        ("nested", &head.save(Dtype::F16, &[("names", &"[".repeat(1_000_000))])),
        ("tensors", &tensors((0..8193).map(|number| number.to_string()).collect(), 1).save(Dtype::F16, &[])),
    ]);
    for name in ["long.bmp", "long"] {
        std::fs::File::options().write(true).open(scratch.path(name)).unwrap().set_len(3 << 30).unwrap();
    }
    for (arguments, status, cause) in [
        ("wide.bmp", 1, "250 million pixels"),
        ("long.bmp", 1, "1 GiB at most"),
        ("wide.bmp --weights long", 1, "1 GiB at most"),
        ("wide.bmp --weights classes", 1, "1 to 4096 classes"),
        ("wide.bmp --weights header", 1, "8 MiB at most"),
        ("wide.bmp --weights nested", 1, "metadata `names`"),
        ("wide.bmp --weights tensors", 1, "8192 tensors at most"),
        ("wide.bmp --imgsz 4128", 2, "up to 4096"),
        ("wide.bmp --batch 1025", 2, "1..=1024"),
    ] {
        capped(&scratch, &format!("predict --device cpu --threads 1 {arguments}")).exits(status).says(cause);
    }
}
