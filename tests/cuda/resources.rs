//! A detector's driver calls and allocations.

use cudarc::driver::result::ctx;
use cudarc::driver::{CudaContext, DevicePtr};
use gdfc::{Detector, DetectorOptions, Device, Error, Frame, Model, PixelFormat};

use crate::simulator::{calls_during, fail, live};

fn detector(model: &Model) -> gdfc::Result<Detector> {
    let options =
        DetectorOptions { device: Device::Cuda(0), image_size: Some("32x64".parse()?), ..DetectorOptions::default() };
    Detector::new(model, &options)
}

fn detect(detector: &mut Detector, width: usize, height: usize) -> gdfc::Result<()> {
    detector.detect(Frame::new(&vec![90; width * height * 3], width, height, PixelFormat::Rgb)?).map(drop)
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn a_frame_is_one_copy_and_one_graph_launch() {
    let mut detector = detector(&Model::shipped().unwrap()).unwrap();
    detect(&mut detector, 300, 200).unwrap();
    let functions =
        [c"cuMemcpyHtoDAsync", c"cuGraphLaunch", c"cuStreamSynchronize", c"cuCtxPushCurrent", c"cuCtxPopCurrent", c""];
    for (width, height) in [(300, 200), (17, 90), (1, 1)] {
        let made = calls_during(functions, || detect(&mut detector, width, height).unwrap());
        assert_eq!(made, [1, 1, 1, 1, 1, 5], "the last counts every call");
    }
    assert_eq!(ctx::get_current(), Ok(None));
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn a_failing_call_is_an_error_that_leaks_nothing() {
    let model = Model::shipped().unwrap();
    let whole_life = || detector(&model).and_then(|mut detector| detect(&mut detector, 40, 30));
    // Modules stay loaded for good.
    whole_life().unwrap();
    let before = live();
    let failures = [
        (c"cuStreamCreate", 1..2),
        (c"cuMemAlloc", 1..4),
        (c"cuMemHostAlloc", 1..5),
        (c"cuMemcpyHtoDAsync", 1..3),
        (c"cuGraphAddKernelNode", 5..6),
        (c"cuGraphInstantiateWithFlags", 1..2),
        (c"cuGraphLaunch", 1..2),
    ];
    for (function, places) in failures {
        for nth in places {
            fail(function, nth);
            assert!(matches!(whole_life(), Err(Error::Cuda { .. })), "{function:?} {nth}");
            assert_eq!(live(), before, "{function:?} {nth}");
        }
    }
}

fn speck() -> [Frame<'static>; 1] {
    [Frame::new(&[90], 1, 1, PixelFormat::Grey).unwrap()]
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn submitting_neither_waits_nor_rebuilds_and_a_drop_waits() {
    let mut detector = detector(&Model::shipped().unwrap()).unwrap();
    (0..2).for_each(|_| detector.submit(&speck()).unwrap());
    detector.wait(&mut Vec::new()).unwrap();
    detector.set_thresholds(gdfc::Thresholds { confidence: 0.5, ..detector.thresholds() }).unwrap();
    let functions = [c"cuMemcpyHtoDAsync", c"cuEventRecord", c"cuStreamWaitEvent", c"cuGraphLaunch", c""];
    // The graph waits for its upload and for the batch before. The other two calls push and pop the context.
    assert_eq!(calls_during(functions, || detector.submit(&speck()).unwrap()), [1, 2, 2, 1, 8]);
    assert!(matches!(detector.runner().set_input(&[0.0; 32 * 64 * 3]), Err(Error::Invalid(_))));
    assert_eq!(calls_during([c"cuEventSynchronize", c""], || detector.wait(&mut Vec::new()).unwrap()), [1, 3]);
    assert_eq!(calls_during([c"cuEventSynchronize"], || drop(detector)), [1]);
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn a_failed_submit_leaves_nothing_in_flight() {
    let (before, model) = (live()[0], Model::shipped().unwrap());
    let mut detector = detector(&model).unwrap();
    for function in [c"cuEventCreate", c"cuMemcpyHtoDAsync", c"cuStreamWaitEvent", c"cuGraphLaunch"] {
        fail(function, 1);
        assert!(matches!(detector.submit(&speck()), Err(Error::Cuda { .. })), "{function:?}");
        assert_eq!(detector.in_flight(), 0);
    }
    detector.submit(&speck()).and_then(|()| detector.wait(&mut Vec::new())).unwrap();
    drop(detector);
    assert_eq!(live()[0], before);
}

/// The simulator has no stream capture, so this also shows that none is begun.
#[test]
#[ignore = "needs the simulator with two cards: run scripts/test"]
fn the_callers_memory_and_stream_are_used_and_its_context_left_as_found() {
    let streams = [0, 1].map(|card| CudaContext::new(card).unwrap().new_stream().unwrap());
    let pixels: Vec<_> = (0..=255).cycle().take(41 * 30 * 3).collect();
    let copies = streams.each_ref().map(|stream| stream.clone_htod(&pixels).unwrap());
    let [near, far] = [0, 1].map(|card| {
        let (start, _) = copies[card].device_ptr(&streams[card]);
        // SAFETY: the copies outlive the detector, which refuses the other card's before it reads it.
        unsafe { Frame::on_device(start..start + pixels.len() as u64, 41, 30, 41 * 3, PixelFormat::Bgr) }.unwrap()
    });
    streams[1].context().bind_to_thread().unwrap();

    let (mut detector, mut results) = (detector(&Model::shipped().unwrap()).unwrap(), Vec::new());
    detector.set_thresholds(gdfc::Thresholds { confidence: 0.0, ..detector.thresholds() }).unwrap();
    let expected = detector.detect(Frame::new(&pixels, 41, 30, PixelFormat::Bgr).unwrap()).unwrap();
    let refusal = detector.detect(far).unwrap_err().to_string();
    assert!(refusal.contains("cuda:0 cannot read a frame at"), "{refusal}");
    // SAFETY: the simulator refuses the other card's stream, which shows that the work is queued there.
    let mut submit_on = |card: usize| unsafe { detector.submit_on(&[near], streams[card].cu_stream().cast()) };
    assert!(submit_on(1).is_err() && submit_on(0).is_ok());
    detector.wait(&mut results).unwrap();
    assert!(!expected.boxes.is_empty() && results == [expected]);
    drop(detector);
    assert_eq!(ctx::get_current(), Ok(Some(streams[1].context().cu_ctx())));
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn timing_never_replays_an_upload_that_may_name_freed_memory() {
    let mut detector = detector(&Model::shipped().unwrap()).unwrap();
    let is_refused = |detector: &mut Detector| matches!(detector.runner().time_launch(0, 1), Err(Error::Invalid(_)));
    detector.detect_batch(&speck()).unwrap();
    detector.runner().time_launch(0, 1).unwrap();
    fail(c"cuMemcpyHtoDAsync", 1);
    assert!(detector.detect_batch(&speck()).is_err() && is_refused(&mut detector));

    let stream = CudaContext::new(0).unwrap().default_stream();
    let pixel = stream.clone_htod(&[90u8]).unwrap();
    let (start, _) = pixel.device_ptr(&stream);
    // SAFETY: the pixel lasts until its detections have been returned.
    detector.detect(unsafe { Frame::on_device(start..start + 1, 1, 1, 1, PixelFormat::Grey) }.unwrap()).unwrap();
    drop(pixel);
    assert!(is_refused(&mut detector));
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn a_runner_from_another_detector_takes_no_job_that_would_harm_it() {
    let [mut few, mut many] =
        [2, 300].map(|classes| detector(&Model::seeded("yolo11-n".parse().unwrap(), classes).unwrap()).unwrap());
    few.set_class_confidences(&[0.5; 2]).unwrap();
    std::mem::swap(few.runner(), many.runner());
    assert!(matches!(few.detect_batch(&speck()), Err(Error::Invalid(_))));

    (0..2).for_each(|_| many.submit(&speck()).unwrap());
    many.wait(&mut Vec::new()).unwrap();
    std::mem::swap(few.runner(), many.runner());
    assert!(matches!(few.detect_batch(&speck()), Err(Error::Invalid(_))));
}
