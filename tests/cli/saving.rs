//! Writing weights: `Model::to_safetensors` and `gdfc convert`.

use gdfc::weights::Tensor;
use gdfc::{ImageSize, Model};
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use crate::support::{LEAF, Scratch, Tensors};

#[test]
fn a_saved_model_comes_back_exactly_in_the_smallest_types() {
    let shipped = Model::shipped().unwrap();
    let mut weights = shipped.weights().clone();
    let cases = [("weight", 0.5, Dtype::F16), ("bias", 1048576.0, Dtype::BF16), ("running_var", 0.1, Dtype::F32)];
    for (part, value, _) in cases {
        weights.insert(&format!("model.0.bn.{part}"), Tensor::new(vec![16], vec![value; 16]).unwrap());
    }
    let names = (0..9).map(|class| format!("\"é\\\n{class}")).collect();
    let model = Model::new(shipped.architecture(), names, ImageSize::new(96, 128).unwrap(), weights).unwrap();

    let file = model.to_safetensors().unwrap();
    let back = Model::from_bytes(&file).unwrap();
    assert!(back.weights().iter().eq(model.weights().iter()));
    assert_eq!((back.names(), back.image_size()), (model.names(), model.image_size()));
    assert!((0..4).all(|_| back.to_safetensors().unwrap() == file), "equal models give different files");
    let stored = SafeTensors::deserialize(&file).unwrap();
    for (part, _, dtype) in cases {
        assert_eq!(stored.tensor(&format!("model.0.bn.{part}")).unwrap().dtype(), dtype);
    }
}

#[test]
fn weights_that_would_not_load_are_not_saved() {
    let shipped = Model::shipped().unwrap();
    let mut weights = shipped.weights().clone();
    weights.insert("model.0.bn.bias", Tensor::new(vec![16], vec![f32::NAN; 16]).unwrap());
    let model = Model::new(shipped.architecture(), shipped.names().into(), shipped.image_size(), weights).unwrap();
    assert!(model.to_safetensors().unwrap_err().to_string().contains("\"model.0.bn.bias\" holds a value that is not"));
}

/// Users' files must open for ever, so nothing stated here may change. A new format gets a test of its own.
#[test]
fn format_1_is_pinned() {
    // Each number is a hash of every tensor's name and shape.
    let pinned = [
        ("yolo11-n", 4143772551),
        ("yolo11-m:sppf-act=off,class-width=80", 2843217952),
        ("yolov8-n", 2708441309),
        ("gdfc-yolo-n", 1442092405),
        ("gdfc-yolo-n:df-neck=off,gdfc-depth=2", 1455008365),
        ("pyolo-n", 3601676226),
    ];
    let found = pinned.map(|(name, _)| {
        let tensors = Tensors::of(Model::seeded(name.parse().unwrap(), 2).unwrap().weights());
        let keys = [("format", "1"), ("model", name), ("names", r#"["rust","blé"]"#), ("imgsz", "384x640")];
        let model = Model::from_bytes(&tensors.save(Dtype::F32, &keys)).unwrap();
        assert_eq!(model.names(), ["rust", "blé"]);
        assert_eq!((model.image_size().height(), model.image_size().width()), (384, 640));

        let (_, written) = SafeTensors::read_metadata(&model.to_safetensors().unwrap()).unwrap();
        assert_eq!(json!(written.metadata()), keys.into_iter().collect::<serde_json::Value>());
        let layout: String = tensors.0.iter().map(|(name, (shape, _))| format!("{name} {shape:?}\n")).collect();
        (name, layout.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())))
    });
    assert_eq!(found, pinned);
    assert_eq!(gdfc::graph::BATCH_NORM_EPSILON, 1e-3, "files do not hold it");
}

#[test]
fn a_converted_file_detects_as_the_original_does() {
    let mut tensors = Tensors::shipped();
    tensors.fold_batch_norms();
    let original = tensors.save(Dtype::F32, &[("imgsz", "256")]);
    let scratch = Scratch::with(&[("in", &original), ("a.jpg", LEAF)]);
    scratch.run("convert in new/out").exits(0).says("wrote new/out: gdfc-yolo-n, 9 classes, imgsz 256");
    let [before, after] = ["in", "new/out"].map(|file| {
        scratch.predict(&format!("a.jpg --json --conf 0.01 --weights {file}")).exits(0).json()["detections"].clone()
    });
    assert!(before[0].is_object());
    assert_eq!(before, after);
}

#[test]
fn convert_loses_nothing() {
    let original = Tensors::shipped().save(Dtype::F32, &[]);
    let scratch = Scratch::with(&[("in", &original), ("out", b"mine"), ("a.jpg", LEAF)]);
    scratch.run("convert in out").exits(1).says("out exists already");
    scratch.run("convert a.jpg out --overwrite").exits(1).says("error: a.jpg: ");
    scratch.run("convert in new/../in --overwrite").exits(2).says("is the file being read");
    assert!(scratch.read("in") == original && scratch.read("out") == b"mine");
    scratch.run("convert in out --overwrite").exits(0);
    assert_eq!(Model::load(scratch.path("out")).unwrap().architecture().to_string(), "gdfc-yolo-n");
    assert_eq!(scratch.files(), ["a.jpg", "in", "out"]);
}

#[test]
fn convert_prints_json_and_refuses_the_names_of_other_formats() {
    let original = Tensors::shipped().save(Dtype::F16, &[("imgsz", "96x128")]);
    let scratch = Scratch::with(&[("in", &original), ("last.pt", b"mine")]);
    for name in ["new/a.onnx", "a.ENGINE", "last.pt"] {
        scratch.run(&format!("convert in {name} --overwrite")).exits(2).says("writes only safetensors");
    }
    assert!(scratch.files() == ["in", "last.pt"] && scratch.read("last.pt") == b"mine");
    let names = Vec::from_iter((0..9).map(|class| format!("class{class}")));
    let expected = json!({"file": "a.pt.safetensors", "model": "gdfc-yolo-n", "names": names, "imgsz": [96, 128]});
    assert_eq!(scratch.run("convert in a.pt.safetensors --json").exits(0).json(), expected);
}
