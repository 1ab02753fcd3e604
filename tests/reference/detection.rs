//! The shipped weights against PyTorch's detections, and each back end's NMS against a plain one.

use gdfc::verify::{Check, Leaf, leaf_input};
use gdfc::{Detection, Detector, DetectorOptions, Device, Frame, Model, PixelFormat, Thresholds};
use serde::Deserialize;

use crate::{assert_all_pass, cards, expected_list};

const SCORE_TOLERANCE: f32 = 0.02;

/// One leaf's entry of `shipped.json`.
#[derive(Deserialize)]
struct Stored {
    leaf: usize,
    /// Those that score over the default threshold.
    anchors: Vec<usize>,
    /// One for each of `anchors`, in the input's pixels.
    before: Vec<StoredBox>,
    /// In the leaf's pixels. The leaves were picked so that no tie decides a box.
    after: Vec<StoredBox>,
}

#[derive(Debug, Deserialize)]
struct StoredBox {
    class: usize,
    score: f32,
    #[serde(rename = "box")]
    bounds: [f32; 4],
}

impl StoredBox {
    /// Each edge within a pixel, or 1% of the box's side.
    fn matches(&self, found: &Detection) -> bool {
        let slack = |edge: usize| (0.01 * (self.bounds[edge % 2 + 2] - self.bounds[edge % 2])).max(1.0);
        (0..4).all(|edge| (found.bounds[edge] - self.bounds[edge]).abs() <= slack(edge))
            && (found.score - self.score).abs() <= SCORE_TOLERANCE
            && found.class == self.class
    }
}

fn detector(model: &Model, device: Device, size: Option<&str>, batch: usize) -> Detector {
    let image_size = size.map(|size| size.parse().unwrap());
    Detector::new(model, &DetectorOptions { device, image_size, batch, ..DetectorOptions::default() }).unwrap()
}

on_cpu_and_cuda!(
    shipped_layers,
    |devices: &[Device]| assert_all_pass(devices.iter().map(|&on| (on.to_string(), Check::shipped(on, None)))),
    cards()
);

fn check_shipped_boxes(device: Device) {
    let stored: Vec<Stored> = expected_list("shipped.json");
    let leaves = Leaf::batch(stored[1].leaf + 1);
    let mut detector = detector(&Model::shipped().unwrap(), device, None, stored.len());
    let results = detector.detect_batch(&Vec::from_iter(stored.iter().map(|one| leaves[one.leaf].frame()))).unwrap();
    let inputs = leaf_input(leaves.len(), detector.image_size());
    let inputs = Vec::from_iter(inputs.chunks(inputs.len() / leaves.len()));
    let input = Vec::from_iter(stored.iter().flat_map(|one| inputs[one.leaf]).copied());
    detector.runner().set_input(&input).unwrap();
    detector.runner().run().unwrap();
    let all = detector.runner().predictions().unwrap();

    for (image, found) in results.iter().enumerate() {
        let Stored { anchors, before, after, .. } = &stored[image];
        for anchor in 0..all.anchors {
            let index = image * all.anchors + anchor;
            let (scores, bounds) = (&all.scores[index * all.classes..][..all.classes], all.boxes[index]);
            if let Ok(place) = anchors.binary_search(&anchor) {
                let expected @ StoredBox { class, .. } = &before[place];
                let found = Detection { class: *class, score: scores[*class], bounds };
                assert!(expected.matches(&found), "leaf {image}, anchor {anchor}: {found:?}, not {expected:?}");
            } else {
                let limit = Thresholds::default().confidence + SCORE_TOLERANCE;
                assert!(scores.iter().all(|&score| score < limit), "leaf {image}, anchor {anchor}: {scores:?}");
            }
        }
        let all_found = after.iter().all(|expected| found.boxes.iter().any(|found| expected.matches(found)));
        assert!(!after.is_empty() && all_found && found.boxes.len() == after.len(), "{found:?}, not {after:?}");
    }
}

on_cpu_and_cuda!(shipped_boxes, |devices: &[Device]| devices.iter().copied().for_each(check_shipped_boxes));

fn check_nms(
    model: &Model,
    device: Device,
    size: &str,
    batch: usize,
    frames: &[Frame],
) -> (String, gdfc::Result<Check>) {
    let limits = |confidence, iou, max_detections| Thresholds { confidence, iou, max_detections, every_class: false };
    let thresholds = [
        Thresholds::default(),
        limits(0.001, 0.7, 300),
        limits(0.0, 0.45, 5000),
        limits(0.0, 0.0, 5000),
        limits(0.0, 1.0, 5000),
        limits(0.0, 0.7, 1),
        limits(1.0, 0.7, 300),
    ];
    let check = Check::frames(&mut detector(model, device, Some(size), batch), frames, &thresholds);
    (format!("{device} {} at {size}", model.architecture()), check)
}

on_cpu_and_cuda!(nms_is_exact, |devices: &[Device]| {
    let (shipped, seeded) = (Model::shipped().unwrap(), Model::seeded("yolo11-n".parse().unwrap(), 2).unwrap());
    let leaves = Leaf::batch(2);
    let flat = Frame::new(&[114], 1, 1, PixelFormat::Grey).unwrap();
    assert_all_pass(devices.iter().flat_map(|&device| {
        [
            // Over a thousand candidates.
            check_nms(&shipped, device, "224x256", 1, &[leaves[0].frame()]),
            // A batch that is not full.
            check_nms(&seeded, device, "64x96", 4, &[leaves[0].frame(), flat, leaves[1].frame()]),
        ]
    }));
});

on_cpu_and_cuda!(nms_over_every_class_is_exact, |devices: &[Device]| {
    let every = |confidence, iou, max_detections| Thresholds { confidence, iou, max_detections, every_class: true };
    // At 96 x 128 there are 252 anchors and 2,268 scores, more than a GPU sorts in shared memory.
    let thresholds = [
        every(0.001, 0.7, 300),
        every(0.0, 0.7, 45),
        Thresholds { every_class: false, ..every(0.001, 0.7, 300) },
        every(0.0, 0.1, usize::MAX),
        every(1.0, 0.7, 1),
    ];
    let (model, leaves) = (Model::shipped().unwrap(), Leaf::batch(2));
    let frames = [leaves[0].frame(), leaves[1].frame()];
    assert_all_pass(devices.iter().map(|&device| {
        let mut detector = detector(&model, device, Some("96x128"), 2);
        let check = Check::frames(&mut detector, &frames, &thresholds);
        detector.set_thresholds(every(0.0, 1.0, usize::MAX)).unwrap();
        assert_eq!(detector.detect(frames[0]).unwrap().boxes.len(), 252 * 9);
        (device.to_string(), check)
    }));
});

on_cpu_and_cuda!(nms_is_exact_at_random_thresholds, |devices: &[Device]| {
    let (mut random, leaves) = (fastrand::Rng::with_seed(1), Leaf::batch(2));
    assert_all_pass(["32x64", "96x32", "64x64"].map(|size| {
        let model = Model::seeded("yolo11-n".parse().unwrap(), random.usize(1..40)).unwrap();
        let frames = Vec::from_iter(leaves[..random.usize(1..=2)].iter().map(Leaf::frame));
        // Seeded scores lie around 0.0025.
        let thresholds = [false, true, false, true].map(|every_class| Thresholds {
            confidence: 0.005 * random.f32(),
            iou: random.f32(),
            max_detections: random.usize(1..100),
            every_class,
        });
        let mut detector = detector(&model, devices[0], Some(size), frames.len());
        (format!("{} classes at {size}", model.names().len()), Check::frames(&mut detector, &frames, &thresholds))
    }));
});
