//! Detections as NumPy arrays.

use bytemuck::Pod;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyString};

/// One frame's results, before Python is at hand.
pub struct Found {
    pub detections: gdfc::Detections,
    pub class_scores: Option<Vec<f32>>,
}

/// What was found in one frame, best score first.
#[pyclass(frozen, get_all, module = "gdfc")]
pub struct Detections {
    /// A row for each box: left, top, right and bottom, in the frame's pixels.
    boxes: Py<PyAny>,
    scores: Py<PyAny>,
    /// Indices into the model's names.
    classes: Py<PyAny>,
    /// A row for each box with every class's score, if those were asked for.
    class_scores: Option<Py<PyAny>>,
    /// More boxes survived than max_det, and the weakest were left out.
    truncated: bool,
    /// How long the engine took in the call that returned this, for all of its frames.
    seconds: f64,
}

impl Detections {
    pub fn new(py: Python, found: Found, classes: usize, seconds: f64) -> PyResult<Self> {
        let (gdfc::Detections { boxes, truncated }, float) = (found.detections, intern!(py, "float32"));
        let count = boxes.len();
        let class_scores = found.class_scores.map(|scores| array((count, classes), float, scores.into_iter()));
        Ok(Self {
            boxes: array((count, 4), float, boxes.iter().map(|found| found.bounds))?,
            scores: array(count, float, boxes.iter().map(|found| found.score))?,
            classes: array(count, intern!(py, "int64"), boxes.iter().map(|found| found.class as i64))?,
            class_scores: class_scores.transpose()?,
            truncated,
            seconds,
        })
    }
}

#[pymethods]
impl Detections {
    fn __len__(&self, py: Python) -> PyResult<usize> {
        self.scores.bind(py).len()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(format!("<gdfc.Detections: {} boxes>", self.__len__(py)?))
    }
}

fn array<'py, T: Pod>(
    shape: impl IntoPyObject<'py>,
    kind: &Bound<'py, PyString>,
    values: impl Iterator<Item = T>,
) -> PyResult<Py<PyAny>> {
    static NDARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let bytes = PyByteArray::new(kind.py(), bytemuck::cast_slice(&values.collect::<Vec<_>>()));
    Ok(NDARRAY.import(kind.py(), "numpy", "ndarray")?.call1((shape, kind, bytes))?.unbind())
}
