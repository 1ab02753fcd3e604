//! Weights files as other tools write them, and as accidents leave them.

use gdfc::{Detection, Detector, DetectorOptions, Device, ImageSize, Model, Photo};
use safetensors::Dtype;

use crate::support::{LEAF, Scratch, Tensors, assert_near};

fn best_box(model: &Model) -> Detection {
    let image_size = Some(Model::shipped().unwrap().image_size());
    let options = DetectorOptions { device: Device::Cpu, image_size, ..DetectorOptions::default() };
    Detector::new(model, &options).unwrap().detect(Photo::decode(LEAF).unwrap().frame()).unwrap().boxes[0]
}

#[test]
fn f16_f32_and_bf16_load_to_their_precision() {
    let tensors = Tensors::shipped();
    // The shipped values are F16, so only BF16 rounds them: it keeps 8 bits.
    for (dtype, precision) in [(Dtype::F16, 0.0), (Dtype::F32, 0.0), (Dtype::BF16, 1.0 / 256.0)] {
        let model = Model::from_bytes(&tensors.save(dtype, &[("format", "pt")])).unwrap();
        for (name, (_, values)) in &tensors.0 {
            let mut pairs = values.iter().zip(model.weights()[name].values());
            assert!(pairs.all(|(saved, read)| (saved - read).abs() <= precision * saved.abs()), "{name} in {dtype}");
        }
    }
}

#[test]
fn without_metadata_the_tensors_tell_the_architecture() {
    for name in ["yolo11-n", "gdfc-yolo-n", "gdfc-yolo-n:df-neck=off,gdfc-depth=2", "gdfc-yolo-s:gdfc=off"] {
        let seeded = Model::seeded(name.parse().unwrap(), 2).unwrap();
        let mut tensors = Tensors::of(seeded.weights());
        tensors.0.insert("model.0.bn.num_batches_tracked".into(), (vec![], vec![7.0]));
        tensors.0.insert("model.23.dfl.conv.weight".into(), (vec![1, 16, 1, 1], (0..16u8).map(f32::from).collect()));
        let model = Model::from_bytes(&tensors.save(Dtype::F32, &[])).unwrap();
        assert_eq!(model.architecture().to_string(), name);
        assert_eq!(model.names(), ["class0", "class1"]);
        assert_eq!(model.image_size(), ImageSize::default());
    }
}

#[test]
fn folded_batch_norm_gives_the_same_box() {
    let mut tensors = Tensors::shipped();
    assert_eq!(tensors.fold_batch_norms(), 97);
    let folded = best_box(&Model::from_bytes(&tensors.save(Dtype::F32, &[])).unwrap());
    let plain = best_box(&Model::shipped().unwrap());
    assert_near(&folded.bounds.map(f64::from), &plain.bounds.map(f64::from), 0.01);
    assert_near(&[folded.score.into()], &[plain.score.into()], 1e-4);
}

#[test]
fn all_mismatches_are_listed_at_once() {
    let mut tensors = Tensors::shipped();
    tensors.0.remove("model.1.conv.weight");
    tensors.0.insert("model.0.bn.bias".into(), (vec![2], vec![0.0; 2]));
    tensors.0.insert("stray".into(), (vec![1], vec![0.0]));
    for metadata in [&[("model", "gdfc-yolo-n")][..], &[]] {
        let run = Scratch::with(&[("w", &tensors.save(Dtype::F16, metadata))]).run("info --weights w").exits(1);
        let run = run.says("gdfc-yolo-n's weights: 3 tensors").says("model.1.conv.weight is missing");
        run.says("model.0.bn.bias has shape [2], not [16]").says("stray is not part");
    }
}

#[test]
fn a_wrong_file_gives_one_message_that_names_it() {
    let tensors = Tensors::shipped();
    let with = |key, value| tensors.save(Dtype::F16, &[(key, value)]);
    let whole = with("imgsz", "224");
    let mut not_finite = Tensors::shipped();
    not_finite.values("model.3.conv.weight")[5] = f32::NAN;
    let classifier = Tensors([("fc.weight".into(), (vec![1], vec![0.0]))].into());
    for (file, cause) in [
        (&whole[..whole.len() - 1], "cut off"),
        (&whole[..100], "cut off"),
        (b"", "not a whole safetensors file"),
        (LEAF, "not a whole safetensors file"),
        (&classifier.save(Dtype::F32, &[]), "not a detector"),
        (&tensors.save(Dtype::I32, &[]), "not F16, BF16 or F32"),
        (&not_finite.save(Dtype::F16, &[]), "\"model.3.conv.weight\" holds a value that is not finite"),
        (&with("model", "yolo11-n"), "not yolo11-n's weights"),
        (&with("model", "resnet"), "metadata `model`"),
        (&with("names", "[\"one\"]"), "lists 1, but there are 9"),
        (&with("names", "one, two"), "metadata `names`"),
        (&with("imgsz", "100"), "metadata `imgsz`"),
        (&with("format", "2"), "needs a newer gdfc"),
    ] {
        let run = Scratch::with(&[("bad", file), ("a.jpg", LEAF)]).predict("a.jpg --weights bad").exits(1);
        assert_eq!(run.says("error: bad: ").says(cause).stdout, "");
    }
    Scratch::with(&[("a.jpg", LEAF)]).predict("a.jpg --weights missing").exits(1).says("error: missing: ");
}

#[test]
fn an_overflow_is_an_error_that_names_the_layer() {
    let mut tensors = Tensors::shipped();
    tensors.values("model.5.conv.weight").fill(3e38);
    let scratch = Scratch::with(&[("w", &tensors.save(Dtype::F32, &[("imgsz", "64")])), ("a.jpg", LEAF)]);
    let run = scratch.predict("a.jpg a.jpg --weights w --json").exits(1);
    assert_eq!(run.says("layer model.5 gave a value that is not finite").stdout, "");
}

#[test]
fn a_file_that_would_not_load_is_not_written() {
    let model = gdfc::Model::shipped().unwrap();
    let names = model.names().iter().map(|name| name.repeat(100_000)).collect();
    let wordy = gdfc::Model::new(model.architecture(), names, model.image_size(), model.weights().clone()).unwrap();
    assert!(wordy.to_safetensors().unwrap_err().to_string().contains("8 MiB at most"));
}
