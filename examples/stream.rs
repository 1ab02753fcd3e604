//! Detects in photos as a camera's program would in frames: on a GPU, each is read and uploaded while the one before
//! runs.
//!
//!     cargo run --release --example stream -- samples/drawn-leaf.jpg

use gdfc::{Detection, Detector, DetectorOptions, Device, Model, Photo};

fn main() -> gdfc::Result<()> {
    let model = Model::shipped()?;
    let (device, note) = Device::Auto.resolve()?;
    eprintln!("device: {device} ({note})");
    let mut detector = Detector::new(&model, &DetectorOptions { device, ..DetectorOptions::default() })?;
    let (paths, mut results): (Vec<_>, _) = (std::env::args().skip(1).collect(), Vec::new());

    let mut upcoming = paths.iter();
    for path in &paths {
        for next in upcoming.by_ref().take(Detector::MAX_IN_FLIGHT - detector.in_flight()) {
            // The pixels are copied, so the photo need not last.
            detector.submit(&[Photo::open(next)?.frame()])?;
        }
        detector.wait(&mut results)?;
        for &Detection { class, score, bounds: [left, top, right, bottom] } in &results[0].boxes {
            println!("{path} {} {score} {left} {top} {right} {bottom}", model.names()[class]);
        }
    }
    Ok(())
}
