//! The frames of one call.

use gdfc::{Frame, PixelFormat};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::Rows;
use crate::exception;

pub struct Frames {
    format: PixelFormat,
    /// Each frame's pixels, and NV12's second plane if it came apart.
    arrays: Vec<(Rows, Option<Rows>)>,
    /// The CUDA stream that the work must go on.
    pub stream: Option<usize>,
}

impl Frames {
    pub fn new<'py>(
        frames: impl IntoIterator<Item = PyResult<Bound<'py, PyAny>>>,
        format: &str,
        stream: Option<usize>,
    ) -> PyResult<Self> {
        let format: PixelFormat = format.parse().map_err(exception)?;
        let arrays: Vec<_> = frames.into_iter().map(|frame| planes(&frame?, format)).collect::<PyResult<_>>()?;

        let all = arrays.iter().flat_map(|(pixels, chroma)| std::iter::once(pixels).chain(chroma));
        let mut named = all.filter_map(|rows| rows.stream);
        let first = named.next();
        if stream.is_none() && named.any(|other| Some(other) != first) {
            return invalid("the arrays are on different CUDA streams: give a stream that waits for them all".into());
        }
        Ok(Self { format, stream: stream.or(first), arrays })
    }

    pub fn checked(&self) -> PyResult<Vec<Frame<'_>>> {
        self.arrays.iter().map(|(pixels, chroma)| frame(pixels, chroma.as_ref(), self.format)).collect()
    }

    /// Frames in host memory are done with once they have been submitted.
    pub fn keep_device_arrays(&mut self) {
        self.arrays.retain(|(pixels, _)| pixels.on_device);
    }
}

fn planes(frame: &Bound<PyAny>, format: PixelFormat) -> PyResult<(Rows, Option<Rows>)> {
    if format != PixelFormat::Nv12 || !frame.is_instance_of::<PyTuple>() {
        return Ok((Rows::of(frame, &|shape| check_pixels(shape, format, format == PixelFormat::Nv12))?, None));
    }
    let (luma, chroma) = frame.extract()?;
    let luma = Rows::of(&luma, &|shape| check_pixels(shape, format, false))?;
    let chroma = Rows::of(&chroma, &|shape| check_chroma(shape, luma.shape))?;
    if chroma.on_device != luma.on_device {
        return invalid("U and V must be on the same device as Y".into());
    }
    Ok((luma, Some(chroma)))
}

/// A stacked array has NV12's second plane under its first.
fn height(rows: usize, is_stacked: bool) -> usize {
    if is_stacked { rows / 3 * 2 } else { rows }
}

fn check_pixels([rows, width, channels]: [usize; 3], format: PixelFormat, is_stacked: bool) -> PyResult<()> {
    let expected = format.bytes_per_pixel();
    if channels != expected {
        return invalid(format!("the last axis of a {format:?} frame has {expected} channels, not {channels}"));
    }
    if is_stacked && (rows % 3 != 0 || width % 2 != 0) {
        return invalid(format!("an NV12 array is 3/2 of an even height by an even width, not {rows} x {width}"));
    }
    format.frame_bytes(width, height(rows, is_stacked)).map(drop).map_err(exception)
}

fn check_chroma(shape: [usize; 3], [height, width, _]: [usize; 3]) -> PyResult<()> {
    let (rows, pairs) = (height.div_ceil(2), width.div_ceil(2));
    if shape != [rows, pairs, 2] && shape != [rows, 2 * pairs, 1] {
        return invalid(format!("U and V must be {rows} rows of {pairs} pairs"));
    }
    Ok(())
}

fn frame<'a>(pixels: &'a Rows, chroma: Option<&'a Rows>, format: PixelFormat) -> PyResult<Frame<'a>> {
    let [rows, width, _] = pixels.shape;
    let height = height(rows, format == PixelFormat::Nv12 && chroma.is_none());
    let range = |rows: &Rows| (rows.memory.clone(), rows.pitch);
    // SAFETY: the arrays vouch for their memory, are held until the results are in, and name the stream that is used.
    let frame = unsafe {
        match (chroma, pixels.on_device) {
            (None, false) => Frame::with_pitch(pixels.host_bytes(), width, height, pixels.pitch, format),
            (None, true) => Frame::on_device(pixels.memory.clone(), width, height, pixels.pitch, format),
            (Some(chroma), false) => {
                Frame::nv12([pixels, chroma].map(|rows| (rows.host_bytes(), rows.pitch)), width, height)
            }
            (Some(chroma), true) => Frame::nv12_on_device([pixels, chroma].map(range), width, height),
        }
    };
    frame.map_err(exception)
}

fn invalid<T>(message: String) -> PyResult<T> {
    Err(PyValueError::new_err(message))
}
