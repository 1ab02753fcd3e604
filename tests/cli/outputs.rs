//! The files that `gdfc predict --out` writes, and those that it must not.

use gdfc::Photo;

use crate::support::{LEAF, Run, Scratch, assert_near, blank, leaf_pixels, numbers, pixels};

#[test]
fn a_picture_shows_the_box_and_folders_keep_their_shape() {
    let scratch = Scratch::with(&[("in/field/leaf.JPG.jpeg", LEAF)]);
    let line = scratch.predict("in --out out --json").exits(0).json();
    assert_eq!(scratch.files(), ["in/field/leaf.JPG.jpeg", "out/field/leaf.JPG.jpg"]);
    assert_eq!(line["picture"], "out/field/leaf.JPG.jpg");
    assert_eq!(scratch.read("in/field/leaf.JPG.jpeg"), LEAF);

    let (before, after) = (leaf_pixels(), pixels(&Photo::decode(&scratch.read("out/field/leaf.JPG.jpg")).unwrap()));
    let change = |at: (u32, u32)| before[at].0.iter().zip(after[at].0).map(|(a, b)| a.abs_diff(b)).max().unwrap();
    let [left, top, _, bottom] = numbers(&line["detections"][0]["box"]).try_into().unwrap();
    assert!(change((left.round() as u32, (top + bottom) as u32 / 2)) > 60);
    let changed = before.enumerate_pixels().filter(|&(x, y, _)| change((x, y)) >= 15).count();
    assert!(changed < before.pixels().len() / 5, "{changed}");

    let permissions = |name| scratch.path(name).metadata().unwrap().permissions();
    assert_eq!(permissions("out/field/leaf.JPG.jpg"), permissions("in/field/leaf.JPG.jpeg"));
}

#[test]
fn yolo_text_holds_the_boxes_as_shares_of_the_photo() {
    let scratch = Scratch::with(&[("leaf.jpg", LEAF), ("blank.png", &blank())]);
    let run = scratch.predict("leaf.jpg blank.png --out out --save-txt --no-pictures --json").exits(0);
    assert_eq!(scratch.files()[2..], ["out/labels/blank.txt", "out/labels/leaf.txt"]);
    assert_eq!(scratch.read("out/labels/blank.txt"), b"");
    scratch.predict("leaf.jpg --out scored --save-txt --save-conf").exits(0);

    let best = &run.json_lines()[0]["detections"][0];
    let [left, top, right, bottom] = numbers(&best["box"]).try_into().unwrap();
    let shares = [(left + right) / 1280.0, (top + bottom) / 960.0, (right - left) / 640.0, (bottom - top) / 480.0];
    let expected = [&[best["class"].as_f64().unwrap()][..], &shares, &[best["score"].as_f64().unwrap()]].concat();
    for (file, columns) in [("out/labels/leaf.txt", 5), ("scored/labels/leaf.txt", 6)] {
        let text = String::from_utf8(scratch.read(file)).unwrap();
        let row: Vec<f64> = text.lines().next().unwrap().split(' ').map(|cell| cell.parse().unwrap()).collect();
        assert_near(&row, &expected[..columns], 1e-5);
    }
}

#[test]
fn photos_of_one_name_get_a_picture_each() {
    let blank = blank();
    let scratch = Scratch::with(&["x/a.jpg", "x/a.png", "y/A.png", "y/a-2.png"].map(|name| (name, &blank[..])));
    let run = scratch.predict("x y --out z --json").exits(0).says("x/a.png shares its name");
    let pictures: Vec<_> = run.json_lines().iter().map(|line| line["picture"].clone()).collect();
    assert_eq!(pictures, ["z/a.jpg", "z/a-3.jpg", "z/A-4.jpg", "z/a-2.jpg"]);
    assert_eq!(scratch.files().len(), 8);
}

#[test]
fn no_name_leads_out_of_the_folder() {
    let blank = blank();
    let scratch = Scratch::with(&["in/..png", "in/...png"].map(|name| (name, &blank[..])));
    scratch.predict("in/..png in/...png --out out --save-txt").exits(0);
    let expected = ["out/...png.jpg", "out/..png.jpg", "out/labels/...png.txt", "out/labels/..png.txt"];
    assert_eq!(scratch.files()[2..], expected);
}

#[test]
fn an_earlier_run_is_replaced_only_when_asked() {
    let scratch = Scratch::with(&[("a.png", &blank()), ("b.png", &blank()), ("out/b.jpg", b"earlier")]);
    scratch.predict("a.png b.png --out out").exits(1).says("out/b.jpg exists already");
    assert_eq!(scratch.files(), ["a.png", "b.png", "out/b.jpg"]);
    assert_eq!(scratch.read("out/b.jpg"), b"earlier");

    scratch.predict("a.png b.png --out out --overwrite").exits(0);
    assert_eq!(Photo::decode(&scratch.read("out/b.jpg")).unwrap().width(), 40);
}

#[test]
fn an_input_is_never_replaced() {
    let scratch = Scratch::with(&[("in/leaf.jpg", LEAF)]);
    for arguments in ["in --out in", "in/leaf.jpg --out ./in/../in --overwrite", "in --out new/../in --overwrite"] {
        scratch.predict(arguments).exits(2).says("is one of the photos being read");
        assert_eq!(scratch.read("in/leaf.jpg"), LEAF);
    }
}

#[test]
fn a_file_that_cannot_be_written_is_named_and_the_rest_go_on() {
    let blank = blank();
    let scratch = Scratch::with(&[("in/a/a.png", &blank), ("in/b.png", &blank), ("out/a", b"not a folder")]);
    let run = scratch.predict("in --out out --json").exits(1).says("cannot write out/a/a.jpg");
    assert_eq!(run.images(), ["in/a/a.png", "in/b.png"]);
    assert_eq!(scratch.files()[2..], ["out/a", "out/b.jpg"]);
    scratch.predict("in --out out/a").exits(1).says("cannot create the folder out/a");
}

#[test]
fn a_sets_own_labels_are_never_replaced() {
    let (blank, truth) = (blank(), b"0 0.5 0.5 0.5 0.5\n");
    let labels = ["a/labels/x.txt", "b/labels/val/x.txt", "c/labels/x.txt"];
    let photos = ["a/images/x.png", "b/images/val/x.png", "c/labels/x.png"].map(|name| (name, &blank[..]));
    let scratch = Scratch::with(&[photos, labels.map(|name| (name, &truth[..]))].concat());
    for (folder, arguments) in [
        ("", "a/images --out a"),
        ("", "a/images --out a --overwrite"),
        ("", "a/images/x.png --out new/../a --overwrite"),
        ("a/images", "x.png --out .. --overwrite"),
        ("", "b/images --out b --overwrite"),
        ("", "c/labels --out c --overwrite"),
    ] {
        let mut command = scratch.command(&format!("predict --device cpu --save-txt --no-pictures {arguments}"));
        let run = Run::of(command.current_dir(scratch.path(folder))).exits(2).says("is for the photos' own labels");
        assert!(!run.stderr.contains("--overwrite"));
    }
    assert!(labels.iter().all(|name| scratch.read(name) == truth) && scratch.files().len() == 6);
    scratch.predict("a/images --out a/found --save-txt").exits(0);
    assert_eq!(scratch.read("a/found/labels/x.txt"), b"");
}

#[test]
fn the_search_leaves_out_an_earlier_runs_pictures() {
    let scratch = Scratch::with(&[("p/a.png", &blank())]);
    scratch.predict("p --out p/out").exits(0);
    scratch.predict("p --out p/out").exits(1).says("p/out/a.jpg exists already");
    let again = scratch.predict("p --out ./p/../p/out --overwrite --json").exits(0).says("lie in --out: 1");
    assert_eq!(again.images(), ["p/a.png"]);
    assert_eq!(scratch.files(), ["p/a.png", "p/out/a.jpg"]);
    assert_eq!(scratch.predict("p/out --out p --json").exits(0).images(), ["p/out/a.jpg"]);
}
