//! Detectors.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::null;

use gdfc::{Detector, DetectorOptions, Device, Frame, ImageSize, Result, Thresholds};

use crate::arguments::{c_string, given, hand_over, list, text};
use crate::frame::GdfcFrame;
use crate::model::GdfcModel;
use crate::results::{GdfcResult, Results};
use crate::status::{GdfcStatus, guard};

/// A model made ready for one device, input size and batch size.
pub struct GdfcDetector {
    detector: Detector,
    device: CString,
    device_note: CString,
    /// Holds a call's frames. After that call it only keeps its memory.
    frames: Vec<Frame<'static>>,
    results: Results,
}

/// A field that is zero takes its default.
#[repr(C)]
pub struct GdfcOptions {
    /// "auto", the default, takes the first usable GPU or else the CPU. "cpu", "cuda" and "cuda:N" never fall back.
    pub device: *const c_char,
    /// The network's input, in multiples of 32. The default for both is the model's own.
    pub image_height: usize,
    pub image_width: usize,
    /// How many frames run at once. The default is 1.
    pub batch: usize,
    /// For the CPU path. The default is one a core.
    pub threads: usize,
}

/// Which boxes to keep. Start from gdfc_default_thresholds.
#[repr(C)]
pub struct GdfcThresholds {
    /// An anchor counts, as its best class, when that score exceeds this.
    pub confidence: f32,
    /// A box goes when its IoU with a better kept box of its class exceeds this.
    pub iou: f32,
    pub max_detections: usize,
    /// Null, or one for each class in the place of `confidence`. They are copied.
    pub class_confidences: *const f32,
    /// How many `class_confidences` there are.
    pub class_count: usize,
}

impl GdfcDetector {
    /// # Safety
    /// The header's terms.
    unsafe fn new(model: &GdfcModel, options: Option<&GdfcOptions>) -> Result<Self> {
        let defaults = GdfcOptions { device: null(), image_height: 0, image_width: 0, batch: 0, threads: 0 };
        let GdfcOptions { device, image_height, image_width, batch, threads } = *options.unwrap_or(&defaults);
        // SAFETY: the caller's promise.
        let asked = if device.is_null() { Device::Auto } else { unsafe { text(device, "device") }?.parse()? };
        let (device, note) = asked.resolve()?;
        let image_size = ([image_height, image_width] != [0; 2]).then(|| ImageSize::new(image_height, image_width));
        let (image_size, threads) = (image_size.transpose()?, (threads > 0).then_some(threads));
        let options = DetectorOptions { device, image_size, batch: batch.max(1), threads, ..Default::default() };
        Ok(Self {
            detector: Detector::new(&model.model, &options)?,
            device: c_string(&device.to_string()),
            device_note: c_string(&note),
            frames: Vec::new(),
            results: Results::default(),
        })
    }

    /// # Safety
    /// The header's terms. The frames are good only until the call from C returns.
    unsafe fn take(&mut self, frames: *const GdfcFrame, count: usize) -> Result<&mut Self> {
        self.frames.clear();
        // SAFETY: the caller's promise.
        unsafe {
            for frame in list(frames, count, "frames")? {
                self.frames.push(frame.checked()?);
            }
        }
        Ok(self)
    }
}

/// `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gdfc_detector_new(
    model: Option<&GdfcModel>,
    options: Option<&GdfcOptions>,
    detector: Option<&mut MaybeUninit<*mut GdfcDetector>>,
) -> GdfcStatus {
    // SAFETY: the header's terms.
    guard(|| hand_over(detector, "detector", || unsafe { GdfcDetector::new(given(model, "model")?, options) }))
}

/// Null is allowed. It waits for batches in flight.
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_detector_free(detector: Option<Box<GdfcDetector>>) {
    guard(|| {
        drop(detector);
        Ok(())
    });
}

/// "cpu" or "cuda:N", for as long as the detector lasts. Null for null.
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_detector_device(detector: Option<&GdfcDetector>) -> *const c_char {
    detector.map_or(null(), |own| own.device.as_ptr())
}

/// Likewise the card's name, or why the CPU was taken.
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_detector_device_note(detector: Option<&GdfcDetector>) -> *const c_char {
    detector.map_or(null(), |own| own.device_note.as_ptr())
}

/// Those of a new detector: 0.25, 0.7 and 300.
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_default_thresholds() -> GdfcThresholds {
    let Thresholds { confidence, iou, max_detections, .. } = Thresholds::default();
    GdfcThresholds { confidence, iou, max_detections, class_confidences: null(), class_count: 0 }
}

/// Takes effect with the next frame, with no rebuild. On failure the old ones stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gdfc_set_thresholds(
    detector: Option<&mut GdfcDetector>,
    thresholds: Option<&GdfcThresholds>,
) -> GdfcStatus {
    guard(|| {
        let detector = &mut given(detector, "detector")?.detector;
        let GdfcThresholds { confidence, iou, max_detections, class_confidences, class_count } =
            *given(thresholds, "thresholds")?;
        let thresholds = Thresholds { confidence, iou, max_detections, every_class: false };
        thresholds.check()?;
        detector.set_class_confidences(match (class_confidences.is_null(), class_count) {
            (true, 0) => &[],
            // SAFETY: the header's terms.
            _ => unsafe { list(class_confidences, class_count, "class_confidences") }?,
        })?;
        detector.set_thresholds(thresholds)
    })
}

/// Whether frames from now on give every class's score for each box.
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_keep_class_scores(detector: Option<&mut GdfcDetector>, keep: bool) -> GdfcStatus {
    guard(|| given(detector, "detector").map(|own| own.detector.keep_class_scores(keep)))
}

/// Detects in any number of frames, a batch at a time, and points `results` to one for each.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gdfc_detect(
    detector: Option<&mut GdfcDetector>,
    frames: *const GdfcFrame,
    count: usize,
    results: Option<&mut MaybeUninit<*const GdfcResult>>,
) -> GdfcStatus {
    guard(|| {
        let out = given(results, "results")?.write(null());
        // SAFETY: the header's terms.
        let GdfcDetector { detector, frames, results, .. } =
            unsafe { given(detector, "detector")?.take(frames, count) }?;
        *out = results.fill(detector, |detector, found| detector.detect_into(frames, found))?.as_ptr();
        Ok(())
    })
}

/// Starts on at most a batch of frames, and returns without waiting for a GPU. Two batches can be in flight, and one's
/// upload overlaps the other's work. Frames in host memory may be reused at once. On the CPU the work is done here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gdfc_submit(
    detector: Option<&mut GdfcDetector>,
    frames: *const GdfcFrame,
    count: usize,
) -> GdfcStatus {
    guard(|| {
        // SAFETY: the header's terms.
        let own = unsafe { given(detector, "detector")?.take(frames, count) }?;
        own.detector.submit(&own.frames)
    })
}

/// gdfc_submit on a CUstream or cudaStream_t, after all that is queued there already. It must belong to the primary
/// context of the detector's card, and not be capturing. Null is CUDA's default stream. On the CPU it plays no part.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gdfc_submit_on(
    detector: Option<&mut GdfcDetector>,
    frames: *const GdfcFrame,
    count: usize,
    stream: *mut c_void,
) -> GdfcStatus {
    // SAFETY: the header's terms, and this function's.
    guard(|| unsafe {
        let own = given(detector, "detector")?.take(frames, count)?;
        own.detector.submit_on(&own.frames, stream)
    })
}

/// Waits for the oldest submitted batch, and points `results` to one for each of its `count` frames.
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_wait(
    detector: Option<&mut GdfcDetector>,
    results: Option<&mut MaybeUninit<*const GdfcResult>>,
    count: Option<&mut MaybeUninit<usize>>,
) -> GdfcStatus {
    guard(|| {
        let (out, count) = (given(results, "results")?.write(null()), given(count, "count")?.write(0));
        let GdfcDetector { detector, results, .. } = given(detector, "detector")?;
        let filled = results.fill(detector, Detector::wait)?;
        (*out, *count) = (filled.as_ptr(), filled.len());
        Ok(())
    })
}
