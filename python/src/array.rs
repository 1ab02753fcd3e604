//! Finds an array's rows of bytes.

use std::ops::Range;

use numpy::{PyArrayDyn, PyArrayMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// CUDA's number for its legacy default stream.
const DEFAULT_STREAM: usize = 1;

type Check<'a> = &'a dyn Fn([usize; 3]) -> PyResult<()>;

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
    /// `check` may refuse the shape, before anything is copied.
    pub fn of(array: &Bound<PyAny>, check: Check) -> PyResult<Self> {
        let py = array.py();
        if let Ok(array) = array.cast() {
            return Self::in_host_memory(array, check);
        }
        match array.getattr_opt(intern!(py, "__cuda_array_interface__"))? {
            Some(interface) => Self::in_device_memory(array, interface.cast()?, check),
            None => Self::in_host_memory(py.import("numpy")?.call_method1("asarray", (array,))?.cast()?, check),
        }
    }

    /// It is copied only if its rows' bytes are not in one piece, or the rows not in order.
    fn in_host_memory(array: &Bound<PyUntypedArray>, check: Check) -> PyResult<Self> {
        let bytes = array.cast::<PyArrayDyn<u8>>().map_err(|_| not_bytes(array.dtype()))?;
        match Self::described(array, bytes.data() as u64, array.shape(), array.strides(), check)? {
            Some(rows) => Ok(rows),
            None => Self::in_host_memory(array.call_method0("copy")?.cast()?, check),
        }
    }

    fn in_device_memory(array: &Bound<PyAny>, interface: &Bound<PyDict>, check: Check) -> PyResult<Self> {
        let (py, entries) = (array.py(), interface.as_any());
        let kind = entries.get_item(intern!(py, "typestr"))?;
        if kind.extract::<&str>()?.get(1..) != Some("u1") {
            return Err(not_bytes(kind));
        }
        let (start, _): (u64, Bound<PyAny>) = entries.get_item(intern!(py, "data"))?.extract()?;
        let sides: Vec<usize> = entries.get_item(intern!(py, "shape"))?.extract()?;
        let strides: Option<Vec<isize>> =
            interface.get_item(intern!(py, "strides"))?.map_or(Ok(None), |strides| strides.extract())?;
        // Before version 3, which PyTorch has not taken up, the interface named no stream.
        let stream =
            interface.get_item(intern!(py, "stream"))?.map_or(Ok(Some(DEFAULT_STREAM)), |stream| stream.extract())?;
        let scattered = "an array on a GPU must have each row's bytes in one piece, and its rows in order";
        let rows = Self::described(array, start, &sides, &strides.unwrap_or_default(), check)?;
        Ok(Self { on_device: true, stream, ..rows.ok_or_else(|| PyValueError::new_err(scattered))? })
    }

    /// `None` if no pitch describes it. Without strides it has no gaps.
    fn described(
        array: &Bound<PyAny>,
        start: u64,
        sides: &[usize],
        strides: &[isize],
        check: Check,
    ) -> PyResult<Option<Self>> {
        let shape @ [rows, columns, channels] = match *sides {
            [rows @ (1..), columns @ (1..)] => [rows, columns, 1],
            [rows @ (1..), columns @ (1..), channels @ (1..)] => [rows, columns, channels],
            _ => return Err(PyValueError::new_err(format!("a frame cannot have the shape {sides:?}"))),
        };
        check(shape)?;
        let row = columns.saturating_mul(channels);
        let mut steps = [row, channels, 1];
        for (axis, &stride) in (0..3).zip(strides) {
            // Along a side of one, the stride is arbitrary.
            if shape[axis] > 1 {
                steps[axis] = stride.max(0) as usize;
            }
        }
        let (pitch, _owner) = (steps[0], array.clone().unbind());
        let end = start.saturating_add(pitch.saturating_mul(rows - 1).saturating_add(row) as u64);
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

fn not_bytes(kind: impl std::fmt::Display) -> PyErr {
    PyTypeError::new_err(format!("a frame is an array of uint8, not of {kind}"))
}
