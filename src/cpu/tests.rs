//! What holds of the back end as a whole. Each op is compared with PyTorch in the crate's `tests` folder.

use super::*;
use crate::weights::{Tensor, noise};
use crate::{Detections, Error, ImageSize, Model, PixelFormat, Thresholds};

fn backend(model: &Model, size: &str, batch: usize, memory: Memory, threads: usize, isa: Isa) -> Result<CpuBackend> {
    CpuBackend::with_isa(Plan::new(&model.graph(size.parse()?), model.weights())?, batch, memory, threads, isa)
}

fn best_isa() -> Isa {
    Isa::available()[0].1
}

fn models() -> [Model; 2] {
    [Model::shipped().unwrap(), Model::seeded("yolo11-n".parse().unwrap(), 20).unwrap()]
}

/// Runs a batch of the named noise images.
fn predict(model: &Model, images: &[&str], memory: Memory, threads: usize, isa: Isa) -> Predictions {
    let mut backend = backend(model, "160x224", images.len(), memory, threads, isa).unwrap();
    let values = images.iter().flat_map(|name| noise(name).take(backend.input_shape.elements()));
    backend.write_input(&values.map(f32::abs).collect::<Vec<_>>()).unwrap();
    backend.run().unwrap();
    backend.predictions().unwrap()
}

fn detect(backend: &mut CpuBackend, frame: Frame, thresholds: &Thresholds) -> Option<Detections> {
    let size = ImageSize::new(backend.input_shape.height, backend.input_shape.width).unwrap();
    let findings = <dyn Backend>::detect(backend, frame, size, *thresholds);
    findings.suspect_inputs.is_empty().then(|| findings.frames()[0].detections.clone())
}

#[test]
fn results_depend_on_neither_threads_nor_neighbours_nor_memory_reuse() {
    for model in models() {
        let alone = predict(&model, &["leaf"], Memory::Separate, 1, best_isa());
        for threads in [1, 2, 3, 16] {
            let second = predict(&model, &["other", "leaf"], Memory::Arena, threads, best_isa());
            assert!(second.boxes[alone.anchors..] == alone.boxes, "boxes on {threads} threads");
            assert!(second.scores[alone.scores.len()..] == alone.scores, "scores on {threads} threads");
            assert!(second.scores[..alone.scores.len()] != alone.scores);
        }
    }
}

#[test]
fn every_instruction_set_agrees_with_the_best() {
    let norm = |values: &mut dyn Iterator<Item = f32>| values.map(|value| value * value).sum::<f32>().sqrt();
    let error = |found: &[f32], expected: &[f32]| {
        norm(&mut found.iter().zip(expected).map(|(a, b)| a - b)) / norm(&mut expected.iter().copied())
    };
    for model in models() {
        let expected = predict(&model, &["leaf"], Memory::Arena, 1, best_isa());
        for (name, isa) in Isa::available() {
            let found = predict(&model, &["leaf"], Memory::Arena, 2, isa);
            assert!(error(found.boxes.as_flattened(), expected.boxes.as_flattened()) < 1e-4, "{name}'s boxes");
            assert!(error(&found.scores, &expected.scores) < 1e-4, "{name}'s scores");
        }
    }
}

#[test]
fn a_batch_too_large_for_any_machine_is_an_error() {
    let refusal = backend(&Model::shipped().unwrap(), "4096", 1 << 24, Memory::Arena, 1, best_isa()).err();
    assert!(matches!(refusal, Some(Error::Invalid(message)) if message.contains("smaller batch")));
}

#[test]
fn skipping_the_boxes_of_weak_anchors_changes_no_detection() {
    let bytes: Vec<_> = noise("frame").take(90 * 70 * 3).map(|value| (value.abs() * 255.0) as u8).collect();
    let frame = Frame::new(&bytes, 90, 70, PixelFormat::Rgb).unwrap();
    for model in models() {
        let [mut whole, mut skipping] = [Memory::Separate, Memory::Arena]
            .map(|memory| backend(&model, "256x288", 1, memory, 2, best_isa()).unwrap());
        detect(&mut whole, frame, &Thresholds::default());
        let mut scores: Vec<_> = whole.anchors[0].best.iter().map(|best| best.score).collect();
        scores.sort_by(|a, b| b.total_cmp(a));
        // Fewest first, so that no box is left over from the run before.
        for passing in [0, 1, 7, 100, 1000] {
            let thresholds =
                Thresholds { confidence: scores[passing], iou: 1.0, max_detections: usize::MAX, every_class: false };
            let found = detect(&mut skipping, frame, &thresholds).unwrap();
            assert_eq!(found, detect(&mut whole, frame, &thresholds).unwrap());
            assert_eq!(found.boxes.len(), scores.partition_point(|&score| score > scores[passing]));
        }
        assert!(skipping.anchors[0].boxes.contains(&[0.0; 4]), "nothing was skipped");
    }
}

#[test]
fn a_damaged_weight_in_either_branch_shows_even_with_nothing_to_find() {
    let model = Model::shipped().unwrap();
    for name in
        ["model.0.conv.weight", "model.23.cv2.1.0.conv.weight", "model.23.cv2.2.2.bias", "model.23.cv3.0.2.bias"]
    {
        let mut weights = model.weights().clone();
        let mut values = weights[name].values().to_vec();
        values[1] = f32::INFINITY;
        weights.insert(name, Tensor::new(weights[name].shape().to_vec(), values).unwrap());
        let damaged = Model::new(model.architecture(), model.names().to_vec(), model.image_size(), weights).unwrap();
        let mut backend = backend(&damaged, "64", 1, Memory::Arena, 2, best_isa()).unwrap();
        let frame = Frame::new(&[90], 1, 1, PixelFormat::Grey).unwrap();
        assert_eq!(
            detect(&mut backend, frame, &Thresholds { confidence: 1.0, ..Thresholds::default() }),
            None,
            "{name}"
        );
    }
}
