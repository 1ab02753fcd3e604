//! The detector. Its work, and the wait for its lock, go on without the GIL.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use gdfc::{DetectorOptions, Frame, ImageSize, Thresholds};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::detections::{Detections, Found};
use crate::frames::Frames;
use crate::{Error, Model, exception};

#[derive(FromPyObject)]
enum Size {
    #[pyo3(annotation = "int")]
    Square(usize),
    #[pyo3(annotation = "tuple[int, int]")]
    HeightAndWidth([usize; 2]),
}

#[derive(FromPyObject)]
enum Confidence {
    #[pyo3(annotation = "Sequence[float]")]
    ByClass(Vec<f32>),
    #[pyo3(annotation = "float")]
    Common(f32),
}

/// A model made ready for one device, input size and batch size. Threads that share one take turns.
///
/// device is "auto", "cpu", "cuda" or "cuda:N". imgsz is a side, or a height and a width, in multiples of 32.
#[pyclass(frozen, module = "gdfc")]
pub struct Detector {
    engine: Mutex<Engine>,
    classes: usize,
    /// "cpu" or "cuda:N".
    #[pyo3(get)]
    device: String,
    /// The card's name, or why the CPU was taken.
    #[pyo3(get)]
    device_note: String,
}

struct Engine {
    /// It comes first, so that its work ends before the arrays go.
    detector: gdfc::Detector,
    /// For each batch in flight, the arrays that the card reads, and whether class scores were asked for.
    submitted: VecDeque<(Frames, bool)>,
    results: Vec<gdfc::Detections>,
    /// Inside the detector, during the current call.
    spent: Duration,
}

impl Engine {
    fn timed(
        &mut self,
        work: impl FnOnce(&mut gdfc::Detector, &mut Vec<gdfc::Detections>) -> gdfc::Result<()>,
    ) -> gdfc::Result<()> {
        let start = Instant::now();
        work(&mut self.detector, &mut self.results)?;
        self.spent += start.elapsed();
        Ok(())
    }

    fn submit(&mut self, frames: &[Frame], stream: Option<usize>) -> gdfc::Result<()> {
        self.timed(|detector, _| match stream {
            // SAFETY: the caller or an array named the stream, and vouches for it as with any CUDA library.
            Some(stream) => unsafe { detector.submit_on(frames, stream as *mut _) },
            None => detector.submit(frames),
        })
    }

    fn detect(&mut self, frames: &[Frame], stream: Option<usize>, class_scores: bool) -> gdfc::Result<Vec<Found>> {
        self.detector.keep_class_scores(class_scores);
        // With batches in flight, this is also what refuses.
        if stream.is_none() || self.detector.in_flight() > 0 {
            self.timed(|detector, results| detector.detect_into(frames, results))?;
            return Ok(self.found(class_scores));
        }
        let mut found = Vec::new();
        for batch in frames.chunks(self.detector.batch()) {
            self.submit(batch, stream)?;
            self.timed(gdfc::Detector::wait)?;
            found.extend(self.found(class_scores));
        }
        Ok(found)
    }

    fn found(&self, class_scores: bool) -> Vec<Found> {
        let one = |(index, detections): (usize, &gdfc::Detections)| Found {
            detections: detections.clone(),
            class_scores: class_scores.then(|| self.detector.class_scores(index).into()),
        };
        self.results.iter().enumerate().map(one).collect()
    }
}

impl Detector {
    fn with_engine<T: Send>(&self, py: Python, work: impl FnOnce(&mut Engine) -> PyResult<T> + Send) -> PyResult<T> {
        py.detach(|| work(&mut *self.engine.lock().map_err(|_| Error::new_err("a bug broke this detector earlier"))?))
    }

    fn results(
        &self,
        py: Python,
        work: impl FnOnce(&mut Engine) -> gdfc::Result<Vec<Found>> + Send,
    ) -> PyResult<Vec<Detections>> {
        let (found, seconds) = self.with_engine(py, |engine| {
            engine.spent = Duration::ZERO;
            Ok((work(engine).map_err(exception)?, engine.spent.as_secs_f64()))
        })?;
        Ok(found.into_iter().map(|found| Detections::new(found, self.classes, seconds)).collect())
    }

    fn detect_all(&self, py: Python, frames: &Frames, class_scores: bool) -> PyResult<Vec<Detections>> {
        let checked = frames.checked()?;
        self.results(py, |engine| engine.detect(&checked, frames.stream, class_scores))
    }
}

#[pymethods]
impl Detector {
    #[new]
    #[pyo3(signature = (model, *, device = "auto", imgsz = None, batch = 1, threads = None))]
    fn new(
        py: Python,
        model: &Model,
        device: &str,
        imgsz: Option<Size>,
        batch: usize,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        let make = || {
            let (device, device_note) = device.parse::<gdfc::Device>()?.resolve()?;
            let image_size = imgsz.map(|size| match size {
                Size::Square(side) => ImageSize::new(side, side),
                Size::HeightAndWidth([height, width]) => ImageSize::new(height, width),
            });
            let image_size = image_size.transpose()?;
            let options = DetectorOptions { device, image_size, batch, threads, ..Default::default() };
            let detector = gdfc::Detector::new(&model.0, &options)?;
            let (submitted, results, spent) = Default::default();
            let engine = Mutex::new(Engine { detector, submitted, results, spent });
            Ok(Self { engine, classes: model.0.names().len(), device: device.to_string(), device_note })
        };
        py.detach(make).map_err(exception)
    }

    /// Changes those that are given, from the next frame on. They start as 0.25, 0.7 and 300.
    ///
    /// conf is one number, or one for each class.
    #[pyo3(signature = (*, conf = None, iou = None, max_det = None))]
    fn set_thresholds(
        &self,
        py: Python,
        conf: Option<Confidence>,
        iou: Option<f32>,
        max_det: Option<usize>,
    ) -> PyResult<()> {
        if matches!(&conf, Some(Confidence::ByClass(own)) if own.is_empty()) {
            return Err(PyValueError::new_err("conf is one number or one for each class, not an empty list"));
        }
        let change = |detector: &mut gdfc::Detector| {
            let old = detector.thresholds();
            let confidence = if let Some(Confidence::Common(common)) = conf { common } else { old.confidence };
            let (iou, max_detections) = (iou.unwrap_or(old.iou), max_det.unwrap_or(old.max_detections));
            let thresholds = Thresholds { confidence, iou, max_detections, ..old };
            thresholds.check()?;
            match conf {
                Some(Confidence::ByClass(own)) => detector.set_class_confidences(&own)?,
                Some(Confidence::Common(_)) => detector.set_class_confidences(&[])?,
                None => {}
            }
            detector.set_thresholds(thresholds)
        };
        self.with_engine(py, |engine| change(&mut engine.detector).map_err(exception))
    }

    /// Finds boxes in an array of uint8, of rows, columns and channels, in host memory or on the detector's GPU.
    ///
    /// format is "rgb", "bgr", "rgba", "bgra", "grey" or "nv12". NV12 is one array of 3/2 the height, or a tuple of the
    /// two planes. stream is a CUDA stream's handle. Without it, an array on a GPU is read on the stream that it names.
    #[pyo3(signature = (frame, format, *, class_scores = false, stream = None))]
    fn detect(
        &self,
        frame: Bound<PyAny>,
        format: &str,
        class_scores: bool,
        stream: Option<usize>,
    ) -> PyResult<Detections> {
        let py = frame.py();
        Ok(self.detect_all(py, &Frames::new([Ok(frame)], format, stream)?, class_scores)?.remove(0))
    }

    /// As detect, for any number of frames of any sizes, a batch at a time.
    #[pyo3(signature = (frames, format, *, class_scores = false, stream = None))]
    fn detect_batch(
        &self,
        frames: Bound<PyAny>,
        format: &str,
        class_scores: bool,
        stream: Option<usize>,
    ) -> PyResult<Vec<Detections>> {
        self.detect_all(frames.py(), &Frames::new(frames.try_iter()?, format, stream)?, class_scores)
    }

    /// Starts on at most a batch of frames, and returns without waiting for a GPU. Two batches can be in flight.
    ///
    /// An array in host memory may be reused at once. One on a GPU must not change until wait has returned its results.
    #[pyo3(signature = (frames, format, *, class_scores = false, stream = None))]
    fn submit(&self, frames: Bound<PyAny>, format: &str, class_scores: bool, stream: Option<usize>) -> PyResult<()> {
        let (py, mut frames) = (frames.py(), Frames::new(frames.try_iter()?, format, stream)?);
        self.with_engine(py, |engine| {
            engine.detector.keep_class_scores(class_scores);
            engine.submit(&frames.checked()?, frames.stream).map_err(exception)?;
            frames.keep_device_arrays();
            engine.submitted.push_back((frames, class_scores));
            Ok(())
        })
    }

    /// Waits for the oldest submitted batch, and returns the results of each of its frames.
    fn wait(&self, py: Python) -> PyResult<Vec<Detections>> {
        self.results(py, |engine| {
            let oldest = engine.submitted.pop_front();
            engine.timed(gdfc::Detector::wait)?;
            Ok(engine.found(oldest.is_some_and(|(_, class_scores)| class_scores)))
        })
    }
}
