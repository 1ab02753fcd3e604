//! Detections as NumPy arrays.

use numpy::ndarray::{ArrayView, IntoDimension};
use numpy::{Element, PyArray, PyArray1, PyArray2, ToPyArray};
use pyo3::prelude::*;

/// One frame's results, before Python is at hand.
pub struct Found {
    pub detections: gdfc::Detections,
    pub class_scores: Option<Vec<f32>>,
}

/// What was found in one frame, best score first.
#[pyclass(frozen, get_all, module = "gdfc")]
pub struct Detections {
    /// A row for each box: left, top, right and bottom, in the frame's pixels.
    boxes: Py<PyArray2<f32>>,
    scores: Py<PyArray1<f32>>,
    /// Indices into the model's names.
    classes: Py<PyArray1<i64>>,
    /// A row for each box with every class's score, if those were asked for.
    class_scores: Option<Py<PyArray2<f32>>>,
    /// More boxes survived than max_det, and the weakest were left out.
    truncated: bool,
    /// How long the engine took in the call that returned this, for all of its frames.
    seconds: f64,
}

impl Detections {
    pub fn new(py: Python, found: Found, classes: usize, seconds: f64) -> Self {
        let gdfc::Detections { boxes, truncated } = found.detections;
        let (count, all) = (boxes.len(), || boxes.iter());
        Self {
            boxes: array(py, [count, 4], all().map(|found| found.bounds).collect::<Vec<_>>().into_flattened()),
            scores: array(py, count, all().map(|found| found.score).collect()),
            classes: array(py, count, all().map(|found| found.class as i64).collect()),
            class_scores: found.class_scores.map(|scores| array(py, [count, classes], scores)),
            truncated,
            seconds,
        }
    }
}

#[pymethods]
impl Detections {
    fn __len__(&self, py: Python) -> PyResult<usize> {
        self.scores.bind(py).as_any().len()
    }

    fn __repr__(&self, py: Python) -> PyResult<String> {
        Ok(format!("<gdfc.Detections: {} boxes>", self.__len__(py)?))
    }
}

fn array<T: Element, S: IntoDimension>(py: Python, shape: S, values: Vec<T>) -> Py<PyArray<T, S::Dim>> {
    ArrayView::from_shape(shape, &values).expect("the values fill the shape").to_pyarray(py).unbind()
}
