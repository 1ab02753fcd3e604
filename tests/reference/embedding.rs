//! What a program that embeds a detector relies on: threads, batches in flight, thresholds by class, and clear errors.

use std::sync::Barrier;

use gdfc::graph::{Graph, Shape};
use gdfc::verify::Leaf;
use gdfc::weights::Weights;
use gdfc::{Detections, Detector, DetectorOptions, Device, Error, Frame, Model, PixelFormat, Runner, Thresholds};

/// Low enough that the smallest input has many boxes of several classes.
const KEEN: Thresholds = Thresholds { confidence: 0.0, iou: 0.7, max_detections: 300, every_class: false };

fn detector(model: &Model, device: Device, batch: usize) -> Detector {
    let image_size = Some("32x64".parse().unwrap());
    Detector::new(model, &DetectorOptions { device, image_size, batch, threads: Some(1), thresholds: KEEN }).unwrap()
}

fn wait(detector: &mut Detector) -> Vec<Detections> {
    let mut results = Vec::new();
    detector.wait(&mut results).unwrap();
    results
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: gdfc::Result<T>, words: &str) {
    assert!(matches!(&outcome, Err(Error::Invalid(message)) if message.contains(words)), "{outcome:?}");
}

fn check_threads(device: Device) {
    let (model, leaves, start) = (Model::shipped().unwrap(), Leaf::batch(2), Barrier::new(8));
    let frames = [leaves[0].frame(), leaves[1].frame()];
    let alone = detector(&model, device, 1).detect_batch(&frames).unwrap();
    assert!(alone[0] != alone[1] && !alone[0].boxes.is_empty());
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (model, start, alone) = (&model, &start, &alone);
            scope.spawn(move || {
                start.wait();
                let mut detector = detector(model, device, 1);
                for which in [thread % 2, 1 - thread % 2] {
                    assert_eq!(detector.detect(frames[which]).unwrap(), alone[which], "thread {thread}");
                }
            });
        }
    });
}

on_cpu_and_cuda!(eight_threads_on_one_model_match_single_runs, |on: &[Device]| check_threads(on[0]));

fn check_flights(device: Device) {
    let (mut detector, leaves) = (detector(&Model::shipped().unwrap(), device, 2), Leaf::batch(2));
    let mut pixels = vec![200; 30 * 50];
    let few = Thresholds { max_detections: 3, every_class: true, ..KEEN };
    let both = [leaves[0].frame(), leaves[1].frame()];
    let expected_first = detector.detect_batch(&both).unwrap();
    detector.set_thresholds(few).unwrap();
    let expected_second = detector.detect(Frame::new(&pixels, 30, 50, PixelFormat::Grey).unwrap()).unwrap();
    assert!(expected_second.truncated && !expected_first[0].truncated);

    assert_refused(detector.wait(&mut Vec::new()), "no frames have been submitted");
    assert_refused(detector.submit(&[]), "1 to 2 frames, not 0");
    assert_refused(detector.submit(&[both[0]; 3]), "1 to 2 frames, not 3");
    detector.set_thresholds(KEEN).unwrap();
    detector.submit(&both).unwrap();
    detector.set_thresholds(few).unwrap();
    detector.submit(&[Frame::new(&pixels, 30, 50, PixelFormat::Grey).unwrap()]).unwrap();
    pixels.fill(0);
    detector.set_thresholds(KEEN).unwrap();
    assert_refused(detector.submit(&both), "in flight already");
    assert_refused(detector.detect(both[0]), "wait for the submitted frames");

    assert_eq!(wait(&mut detector), expected_first);
    // SAFETY: the default stream always exists.
    unsafe { detector.submit_on(&both[1..], std::ptr::null_mut()) }.unwrap();
    assert_eq!(detector.in_flight(), Detector::MAX_IN_FLIGHT);
    assert_eq!(wait(&mut detector), [expected_second]);
    assert_eq!(wait(&mut detector), expected_first[1..]);
    assert_eq!(detector.in_flight(), 0);
}

on_cpu_and_cuda!(batches_in_flight_keep_their_order_and_thresholds, |on: &[Device]| check_flights(on[0]));

/// NMS works within a class, so a class's threshold must only strike boxes from the list of a lower one.
fn check_class_confidences(device: Device) {
    let model = Model::shipped().unwrap();
    let (mut detector, leaves, classes) = (detector(&model, device, 1), Leaf::batch(1), model.names().len());
    for every_class in [false, true] {
        let uncapped = Thresholds { every_class, max_detections: usize::MAX, ..KEEN };
        detector.set_thresholds(uncapped).unwrap();
        detector.set_class_confidences(&[]).unwrap();
        let all = detector.detect(leaves[0].frame()).unwrap().boxes;
        let middle_score = |class| {
            let own: Vec<_> = all.iter().filter(|found| found.class == class).collect();
            own.get(own.len() / 2).map_or(1.0, |found| found.score)
        };
        let confidences: Vec<_> = (0..classes).map(middle_score).collect();
        let expected: Vec<_> = all.iter().copied().filter(|found| found.score > confidences[found.class]).collect();
        assert!(expected.len() > 2 && expected.iter().any(|found| found.class != expected[0].class), "{all:?}");

        detector.set_class_confidences(&confidences).unwrap();
        detector.set_thresholds(Thresholds { confidence: 1.0, max_detections: expected.len(), ..uncapped }).unwrap();
        assert_eq!(detector.detect(leaves[0].frame()).unwrap(), Detections { boxes: expected, truncated: false });
    }
    assert_refused(detector.set_class_confidences(&[0.5; 2]), "classes need as many thresholds, not 2");
    assert_refused(detector.set_class_confidences(&vec![f32::NAN; classes]), "0 to 1, not NaN");
}

on_cpu_and_cuda!(each_class_takes_a_threshold_of_its_own, |on: &[Device]| check_class_confidences(on[0]));

fn check_class_scores(device: Device) {
    // More classes than a warp has lanes.
    let (classes, leaves) = (37, Leaf::batch(2));
    let mut detector = detector(&Model::seeded("yolo11-n".parse().unwrap(), classes).unwrap(), device, 2);
    // The third frame starts a second batch.
    let frames = [leaves[0].frame(), leaves[1].frame(), leaves[1].frame()];
    let input = gdfc::verify::leaf_input(2, detector.image_size());
    detector.runner().set_input(&input).unwrap();
    detector.runner().run().unwrap();
    let all = detector.runner().predictions().unwrap();

    detector.keep_class_scores(true);
    for (every_class, max_detections) in [(false, 5), (true, 40)] {
        detector.set_thresholds(Thresholds { every_class, max_detections, ..KEEN }).unwrap();
        for (frame, result) in detector.detect_batch(&frames).unwrap().into_iter().enumerate() {
            let scores = detector.class_scores(frame);
            assert_eq!([result.boxes.len(), scores.len()], [max_detections, max_detections * classes]);
            let of_image = &all.scores[frame.min(1) * all.anchors * classes..][..all.anchors * classes];
            for (found, scores) in result.boxes.iter().zip(scores.chunks(classes)) {
                assert!(scores[found.class] == found.score && of_image.chunks(classes).any(|own| own == scores));
            }
        }
    }
    detector.keep_class_scores(false);
    detector.detect(frames[0]).unwrap();
    assert!((0..4).all(|frame| detector.class_scores(frame).is_empty()));
}

on_cpu_and_cuda!(a_box_gives_every_classs_score_on_request, |on: &[Device]| check_class_scores(on[0]));

#[test]
fn impossible_frames_are_refused() {
    let bytes = [0; 48];
    assert_refused(Frame::new(&[], 0, 4, PixelFormat::Rgb), "not 0 x 4");
    assert_refused(Frame::new(&bytes, usize::MAX, usize::MAX, PixelFormat::Nv12), "sides are 1 to 65535");
    assert_refused(Frame::new(&bytes[..15], 3, 3, PixelFormat::Nv12), "has 17 bytes, not 15");
    assert_refused(Frame::with_pitch(&bytes, 4, 4, 11, PixelFormat::Rgb), "a pitch of 11 bytes cannot hold");
    assert_refused(Frame::with_pitch(&bytes, 4, 4, 13, PixelFormat::Rgb), "needs 51 bytes, not 48");
    assert_refused(Frame::with_pitch(&bytes, 4, 4, usize::MAX, PixelFormat::Nv12), "not 48");
    assert_refused(Frame::with_pitch(&bytes, 4, 4, 9, PixelFormat::Nv12), "second plane needs 13 bytes, not 12");
    assert_refused(Frame::nv12([(&bytes, 3), (&bytes, 3)], 3, 3), "second plane, which has 4");

    // SAFETY: no GPU sees these frames.
    let on_device = |memory, pitch| unsafe { Frame::on_device(memory, 4, 4, pitch, PixelFormat::Rgb) };
    assert_refused(on_device(0..48, 12), "null address");
    assert_refused(on_device(256..303, 12), "needs 48 bytes, not 47");
    assert_refused(on_device(256..u64::MAX, 1 << 31), "under 4 GiB");
    let mut detector = detector(&Model::shipped().unwrap(), Device::Cpu, 1);
    assert_refused(detector.detect(on_device(256..304, 12).unwrap()), "on the CPU cannot read");
}

#[test]
fn a_runner_of_another_size_or_without_a_head_takes_no_frames() {
    let (model, leaves) = (Model::shipped().unwrap(), Leaf::batch(1));
    let mut detector = detector(&model, Device::Cpu, 1);
    let (mut headless, image) = Graph::new(Shape { height: 32, width: 64, channels: 3 });
    headless.conv("stem", image, 8, 3, 2);
    for graph in [model.graph("32".parse().unwrap()), headless] {
        let options = *detector.runner().options();
        *detector.runner() = Runner::new(&graph, &Weights::seeded(&graph), &options).unwrap();
        assert_refused(detector.detect(leaves[0].frame()), "not a detector's of size 32x64");
    }
}

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn a_runner_cannot_wait_for_the_frames_of_another() {
    let (model, leaves) = (Model::shipped().unwrap(), Leaf::batch(1));
    let [mut busy, mut fresh] = [(); 2].map(|()| detector(&model, Device::Cuda(0), 1));
    busy.submit(&[leaves[0].frame()]).unwrap();
    std::mem::swap(busy.runner(), fresh.runner());
    assert_refused(busy.wait(&mut Vec::new()), "submitted to another runner");
    assert_refused(fresh.submit(&[leaves[0].frame()]), "the frames of another detector");

    let [mut one, mut other] = [(); 2].map(|()| detector(&model, Device::Cuda(0), 1));
    [&mut one, &mut other].into_iter().for_each(|detector| detector.submit(&[leaves[0].frame()]).unwrap());
    std::mem::swap(one.runner(), other.runner());
    assert_refused(one.wait(&mut Vec::new()), "submitted to another runner");
}
