//! The detecting stage of a run over many photos.

use std::sync::Mutex;

use crate::overlap::cores;
use crate::{Detections, Detector, DetectorOptions, Device, ImageSize, Model, Photo, Result, Tiling};

/// A small network's layers are too brief to share out well, so on the CPU several photos run side by side, each on a
/// detector with its share of the threads. Each detector has weights and maps of its own, and together they have no
/// more parameters and input pixels than this.
const MOST_PARAMETERS: usize = 16_000_000;
const MOST_PIXELS: usize = 8 * 640 * 640;
/// Fewer batches do not repay setting a detector up.
const BATCHES_A_DETECTOR: usize = 8;

/// Detectors of one model, for several threads to share.
pub struct Detectors {
    model: Model,
    options: DetectorOptions,
    idle: Mutex<Vec<Detector>>,
    pub image_size: ImageSize,
    pub tiling: Option<Tiling>,
    /// How many threads should call [`Detectors::detect`].
    pub lanes: usize,
    /// How many photos they should bring at a time.
    pub batch: usize,
}

impl Detectors {
    /// For a run over so many photos. The device is not `Auto`.
    pub fn new(model: &Model, options: DetectorOptions, photos: usize) -> Result<Self> {
        Self::with_tiling(model, options, photos, None)
    }

    /// With `tiling`, the options' batch is one of tiles, all from the same photo.
    pub fn with_tiling(model: &Model, options: DetectorOptions, photos: usize, tiling: Option<Tiling>) -> Result<Self> {
        crate::backend::check_batch(options.batch)?;
        let image_size = options.image_size.unwrap_or(model.image_size());
        let (batch, photos_a_batch, lanes_worth_having) = match options.batch.min(photos.max(1)) {
            _ if tiling.is_some() => (options.batch, 1, photos),
            batch => (batch, batch, photos / batch / BATCHES_A_DETECTOR),
        };
        let parameters: usize = model.weights().iter().map(|(_, tensor)| tensor.values().len()).sum();
        let most_lanes = (MOST_PARAMETERS / parameters)
            .min(MOST_PIXELS / (batch * image_size.height() * image_size.width()))
            .min(lanes_worth_having);
        let threads = options.threads.unwrap_or_else(cores);
        let lanes = if options.device == Device::Cpu { lanes(threads, most_lanes) } else { 1 };
        let options = DetectorOptions { batch, threads: Some(threads / lanes), ..options };
        // The first is made now, so that what cannot run fails before any work is done.
        let idle = Mutex::new(vec![Detector::new(model, &options)?]);
        Ok(Self { model: model.clone(), options, idle, image_size, tiling, lanes, batch: photos_a_batch })
    }

    /// Has the first detector take now all the memory that shrunk photos can need.
    #[cfg(feature = "train")]
    pub(crate) fn reserved(mut self) -> Result<Self> {
        // A photo that is any larger is shrunk.
        let (width, height) = (2 * self.image_size.width(), 2 * self.image_size.height());
        let pixels = vec![0; 3 * width * height];
        let largest = crate::Frame::new(&pixels, width, height, crate::PixelFormat::Rgb)?;
        self.idle.get_mut().expect("nothing panics while it holds the lock")[0].reserve(largest)?;
        Ok(self)
    }

    /// The size for [`Photo::open_shrunk`], unless these detectors need whole photos.
    pub fn shrink_to(&self) -> Option<ImageSize> {
        self.tiling.is_none().then_some(self.image_size)
    }

    /// The boxes are in each photo's [`Photo::full_size`].
    pub fn detect(&self, photos: &[&Photo]) -> Result<Vec<Detections>> {
        let idle = || self.idle.lock().expect("nothing panics while it holds the lock");
        let detector = idle().pop();
        let mut detector = detector.map_or_else(|| Detector::new(&self.model, &self.options), Ok)?;
        let frames = photos.iter().map(|photo| photo.frame());
        let mut results = match self.tiling {
            Some(tiling) => frames.map(|frame| tiling.detect(&mut detector, frame)).collect(),
            None => detector.detect_batch(&Vec::from_iter(frames)),
        }?;
        idle().push(detector);
        photos.iter().zip(&mut results).for_each(|(photo, result)| photo.to_full_size(&mut result.boxes));
        Ok(results)
    }
}

/// As many as may be among which the threads divide evenly.
fn lanes(threads: usize, most: usize) -> usize {
    (2..=most.min(threads)).rfind(|&lanes| threads.is_multiple_of(lanes)).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_many_photos_through_a_small_network_run_side_by_side() {
        let (small, large) = (Model::shipped().unwrap(), Model::seeded("yolo11-s".parse().unwrap(), 1).unwrap());
        let cases =
            [(&small, 4, 100, 4), (&small, 4, 20, 2), (&small, 4, 3, 1), (&small, 1, 100, 1), (&large, 4, 100, 1)];
        for (model, threads, photos, lanes) in cases {
            let image_size = Some(ImageSize::new(32, 32).unwrap());
            let options =
                DetectorOptions { device: Device::Cpu, threads: Some(threads), image_size, ..Default::default() };
            let detectors = Detectors::new(model, options, photos).unwrap();
            assert_eq!((detectors.lanes, detectors.options.threads), (lanes, Some(threads / lanes)));
        }
    }
}
