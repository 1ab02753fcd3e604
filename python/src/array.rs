//! Finds an array's rows of bytes. NumPy's array interface and CUDA's have the same keys, so one reader serves both.

use std::ops::Range;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

/// CUDA's number for its legacy default stream.
const DEFAULT_STREAM: usize = 1;

pub struct Rows {
    /// Keeps the memory allocated.
    _owner: Py<PyAny>,
    /// Rows, columns and channels.
    pub shape: [usize; 3],
    pub pitch: usize,
    pub memory: Range<u64>,
    pub on_device: bool,
    /// Where the array may still be being written.
    pub stream: Option<usize>,
}

impl Rows {
    /// An array in host memory is copied only if its rows' bytes are not in one piece, or the rows not in order.
    pub fn of(array: &Bound<PyAny>) -> PyResult<Self> {
        static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = array.py();
        if let Some(interface) = array.getattr_opt(intern!(py, "__cuda_array_interface__"))? {
            let scattered = "an array on a GPU must have each row's bytes in one piece, and its rows in order";
            let rows = Self::described(array, interface.cast()?)?.ok_or_else(|| PyValueError::new_err(scattered))?;
            // Before version 3, which PyTorch has not taken up, the interface named no stream.
            let stream = interface.cast::<PyDict>()?.get_item(intern!(py, "stream"))?;
            let stream = stream.map_or(Ok(Some(DEFAULT_STREAM)), |stream| stream.extract())?;
            return Ok(Self { on_device: true, stream, ..rows });
        }
        let array = AS_ARRAY.import(py, "numpy", "asarray")?.call1((array,))?;
        match Self::described(&array, array.getattr(intern!(py, "__array_interface__"))?.cast()?)? {
            Some(rows) => Ok(rows),
            None => Self::of(&array.call_method0(intern!(py, "copy"))?),
        }
    }

    /// `None` if no pitch describes it.
    fn described(array: &Bound<PyAny>, interface: &Bound<PyDict>) -> PyResult<Option<Self>> {
        let (py, entries) = (array.py(), interface.as_any());
        let kind = entries.get_item(intern!(py, "typestr"))?;
        if kind.extract::<&str>()?.get(1..) != Some("u1") {
            return Err(PyTypeError::new_err(format!("a frame is an array of uint8, not of {kind}")));
        }
        let sides = entries.get_item(intern!(py, "shape"))?;
        let shape @ [rows, columns, channels] = match sides.extract::<Vec<usize>>()?[..] {
            [rows @ (1..), columns @ (1..)] => [rows, columns, 1],
            [rows @ (1..), columns @ (1..), channels @ (1..)] => [rows, columns, channels],
            _ => return Err(PyValueError::new_err(format!("a frame cannot have the shape {sides}"))),
        };
        let row = columns.saturating_mul(channels);
        let mut steps = [row, channels, 1];
        let strides =
            interface.get_item(intern!(py, "strides"))?.map(|strides| strides.extract::<Option<Vec<isize>>>());
        for (axis, stride) in (0..3).zip(strides.transpose()?.flatten().unwrap_or_default()) {
            // Along a side of one, the stride is arbitrary.
            if shape[axis] > 1 {
                steps[axis] = stride.max(0) as usize;
            }
        }
        let (pitch, (start, _)) = (steps[0], entries.get_item(intern!(py, "data"))?.extract::<(u64, Bound<PyAny>)>()?);
        let end = start.saturating_add(pitch.saturating_mul(rows - 1).saturating_add(row) as u64);
        let _owner = array.clone().unbind();
        let rows = Self { _owner, shape, pitch, memory: start..end, on_device: false, stream: None };
        Ok((pitch >= row && steps[1..] == [channels, 1]).then_some(rows))
    }

    /// Empty for an array on a GPU.
    pub fn host_bytes(&self) -> &[u8] {
        if self.on_device {
            return &[];
        }
        let Range { start, end } = self.memory;
        // SAFETY: NumPy vouches for the memory from an array's first byte to its last, and we hold the array.
        unsafe { std::slice::from_raw_parts(start as *const u8, (end - start) as usize) }
    }
}
