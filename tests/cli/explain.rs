//! `gdfc explain`.

use gdfc::verify::relative_error;
use gdfc::{Model, Photo};
use serde_json::Value;

use crate::support::{LEAF, Scratch, assert_near, numbers};

fn agrees_with_pytorch(device: &str, tolerance: f64) {
    let scratch = Scratch::with(&[("leaf.jpg", LEAF)]);
    let cases: Vec<Value> = serde_json::from_str(include_str!("../expected/heat.json")).unwrap();
    for expected in &cases {
        let arguments = expected["arguments"].as_str().unwrap();
        let found = scratch.run(&format!("explain leaf.jpg --json --imgsz 160x224 --device {device} {arguments}"));
        let found = found.exits(0).json();
        assert_eq!((&found["class"], &found["anchors"]), (&expected["class"], &expected["anchors"]));
        assert_near(&numbers(&found["peak"]), &numbers(&expected["peak"]), 3.0);
        let narrow = |numbers: Vec<f64>| numbers.into_iter().map(|number| number as f32);
        let rows = found["layers"].as_array().unwrap().iter().flat_map(|layer| layer["heat"].as_array().unwrap());
        let [found, expected] = [Vec::from_iter(rows), Vec::from_iter(expected["layers"].as_array().unwrap())]
            .map(|lists| Vec::from_iter(lists.into_iter().map(numbers).flat_map(narrow)));
        let error = relative_error(&found, &expected);
        println!("{device} {arguments}: {error:.1e}");
        assert!(found.len() == expected.len() && error < tolerance, "{arguments}: {error}");
    }
}

#[test]
fn the_heat_is_pytorchs() {
    agrees_with_pytorch("cpu", 1e-3);
}

/// FP16 alone puts most of a whole network's gradients more than 3e-2 off.
#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn the_heat_is_pytorchs_on_cuda() {
    agrees_with_pytorch("cuda", 5e-2);
}

#[test]
fn the_picture_glows_at_the_peak_and_replaces_nothing() {
    let scratch = Scratch::with(&[("leaf.jpg", LEAF)]);
    let name = Model::shipped().unwrap().names()[1].clone();
    let command = format!("explain leaf.jpg --device cpu --class {name} --out heat --json");
    let peak = numbers(&scratch.run(&command).exits(0).json()["peak"]);
    assert_eq!(scratch.files(), ["heat/leaf-class-1.jpg", "leaf.jpg"]);
    let picture = Photo::decode(&scratch.read("heat/leaf-class-1.jpg")).unwrap();
    let red = |x: f64, y: f64| picture.rgb()[3 * (y as usize * picture.width() + x as usize)];
    assert_eq!(picture.full_size(), [640, 480]);
    assert!(red(peak[0], peak[1]) > 200 && red(0.0, 0.0) < 150);

    scratch.run(&command).exits(1).says("exists already");
    scratch.run(&format!("{command} --overwrite")).exits(0);
}

#[test]
#[cfg(unix)]
fn the_photo_is_not_replaced_through_a_link() {
    let scratch = Scratch::with(&[("heat/leaf-class-0.jpg", LEAF)]);
    std::os::unix::fs::symlink("heat/leaf-class-0.jpg", scratch.path("leaf.jpg")).unwrap();
    let command = "explain leaf.jpg --device cpu --imgsz 32 --class 0 --out new/../heat --overwrite";
    scratch.run(command).exits(2).says("is the photo being read");
    assert_eq!(scratch.read("heat/leaf-class-0.jpg"), LEAF);
}

#[test]
fn a_wrong_class_or_layer_says_what_there_is() {
    let scratch = Scratch::with(&[("leaf.jpg", LEAF)]);
    scratch.run("explain leaf.jpg --class 9").exits(2).says("no class \"9\"");
    scratch.run("explain leaf.jpg --layer 99").exits(2).says("take 0, 1, 2");
    scratch.run("explain leaf.jpg --conf 2").exits(2);
    scratch.run("explain gone.jpg").exits(1).says("gone.jpg");
}
