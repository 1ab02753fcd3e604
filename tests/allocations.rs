//! A steady stream of frames allocates nothing. The counter sees every thread, so this file's tests take turns.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gdfc::{Detector, DetectorOptions, Device, Frame, Model, PixelFormat, Thresholds};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static TURN: Mutex<()> = Mutex::new(());

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: our caller gave the same promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: our caller gave the same promises.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_steady_stream_of_frames_allocates_nothing_on_the_cpu() -> gdfc::Result<()> {
    check_steady_stream(Device::Cpu, "224")
}

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn a_steady_stream_of_frames_allocates_nothing_on_cuda() -> gdfc::Result<()> {
    check_steady_stream(Device::Cuda(0), "64")
}

fn check_steady_stream(device: Device, size: &str) -> gdfc::Result<()> {
    let _turn = TURN.lock();
    let mut random = fastrand::Rng::with_seed(1);
    let pixels: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(120 * 90 * 3).collect();
    // One more than a batch, so that a partial batch runs too.
    let frames = [Frame::new(&pixels, 120, 90, PixelFormat::Rgb)?; 3];
    for model in [Model::shipped()?, Model::seeded("yolo11-n".parse()?, 3)?] {
        let (image_size, thresholds) = (Some(size.parse()?), Thresholds { confidence: 1.0, ..Thresholds::default() });
        let options = DetectorOptions { device, image_size, batch: 2, threads: Some(2), thresholds };
        let (mut detector, mut results) = (Detector::new(&model, &options)?, Vec::new());
        // The first frames find nothing, and must still leave room for busy ones.
        detector.detect_into(&frames, &mut results)?;
        detector.set_thresholds(Thresholds { confidence: 0.0, ..thresholds })?;

        let before = ALLOCATIONS.load(Relaxed);
        for _ in 0..3 {
            detector.detect_into(&frames, &mut results)?;
        }
        assert_eq!(ALLOCATIONS.load(Relaxed), before, "{}", model.architecture());
        assert!(before > 0 && results.iter().all(|result| result.boxes.len() > 10));
    }
    Ok(())
}

#[test]
fn memory_is_flat_over_frames_of_changing_sizes_on_the_cpu() -> gdfc::Result<()> {
    check_changing_sizes(Device::Cpu, 20_000)
}

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn memory_is_flat_over_frames_of_changing_sizes_on_cuda() -> gdfc::Result<()> {
    let is_slow = gdfc::cuda::usable_card(0)?.is_simulated();
    check_changing_sizes(Device::Cuda(0), if is_slow { 30 } else { 20_000 })
}

/// Once each slot has seen the largest frame, nothing more is allocated on the host or the card.
fn check_changing_sizes(device: Device, frames: usize) -> gdfc::Result<()> {
    use PixelFormat::{Bgr, Bgra, Grey, Nv12, Rgb, Rgba};
    const SIDE: usize = 1000;
    let _turn = TURN.lock();
    let mut random = fastrand::Rng::with_seed(1);
    let pixels: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(SIDE * SIDE * 4).collect();
    let (image_size, thresholds) = (Some("32".parse()?), Thresholds { confidence: 0.0, ..Thresholds::default() });
    let options = DetectorOptions { device, image_size, batch: 1, threads: Some(1), thresholds };
    let (mut detector, mut results) = (Detector::new(&Model::shipped()?, &options)?, Vec::new());
    detector.keep_class_scores(true);
    let largest = [Frame::new(&pixels, SIDE, SIDE, Rgba)?];
    detector.submit(&largest)?;
    for _ in 0..Detector::MAX_IN_FLIGHT {
        detector.submit(&largest)?;
        detector.wait(&mut results)?;
    }

    let spent = || (ALLOCATIONS.load(Relaxed), gdfc::cuda::peak_allocated_bytes());
    let before = spent();
    for _ in 0..frames {
        let (width, height) = (random.usize(1..=SIDE), random.usize(1..=SIDE));
        let format = [Rgb, Bgr, Rgba, Bgra, Grey, Nv12][random.usize(..6)];
        detector.submit(&[Frame::new(&pixels[..format.frame_bytes(width, height)?], width, height, format)?])?;
        detector.wait(&mut results)?;
        assert!(!results[0].boxes.is_empty());
    }
    assert_eq!(spent(), before);
    Ok(())
}
