//! Detections as NumPy arrays.

use numpy::ndarray::{ArrayView, IntoDimension};
use numpy::{Element, PyArray, PyArray1, PyArray2, ToPyArray};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// One frame's results, before Python is at hand.
pub struct Found {
    pub detections: gdfc::Detections,
    pub class_scores: Option<Vec<f32>>,
}

/// What was found in one frame, best score first. Each array is made when it is first read.
#[pyclass(frozen, module = "gdfc")]
pub struct Detections {
    found: Found,
    class_count: usize,
    boxes: PyOnceLock<Py<PyArray2<f32>>>,
    scores: PyOnceLock<Py<PyArray1<f32>>>,
    classes: PyOnceLock<Py<PyArray1<i64>>>,
    class_scores: PyOnceLock<Py<PyArray2<f32>>>,
    /// How long the engine took in the call that returned this, for all of its frames.
    #[pyo3(get)]
    seconds: f64,
}

impl Detections {
    pub fn new(found: Found, class_count: usize, seconds: f64) -> Self {
        let ([boxes, class_scores], scores, classes) =
            ([const { PyOnceLock::new() }; 2], PyOnceLock::new(), PyOnceLock::new());
        Self { found, class_count, boxes, scores, classes, class_scores, seconds }
    }

    fn each<T>(&self, part: impl Fn(&gdfc::Detection) -> T) -> Vec<T> {
        self.found.detections.boxes.iter().map(part).collect()
    }
}

#[pymethods]
impl Detections {
    /// A row for each box: left, top, right and bottom, in the frame's pixels.
    #[getter]
    fn boxes(&self, py: Python) -> &Py<PyArray2<f32>> {
        self.boxes.get_or_init(py, || array(py, [self.__len__(), 4], self.each(|found| found.bounds).as_flattened()))
    }

    #[getter]
    fn scores(&self, py: Python) -> &Py<PyArray1<f32>> {
        self.scores.get_or_init(py, || array(py, self.__len__(), &self.each(|found| found.score)))
    }

    /// Indices into the model's names.
    #[getter]
    fn classes(&self, py: Python) -> &Py<PyArray1<i64>> {
        self.classes.get_or_init(py, || array(py, self.__len__(), &self.each(|found| found.class as i64)))
    }

    /// A row for each box with every class's score, if those were asked for.
    #[getter]
    fn class_scores(&self, py: Python) -> Option<&Py<PyArray2<f32>>> {
        let scores = self.found.class_scores.as_ref()?;
        Some(self.class_scores.get_or_init(py, || array(py, [self.__len__(), self.class_count], scores)))
    }

    /// More boxes survived than max_det, and the weakest were left out.
    #[getter]
    fn truncated(&self) -> bool {
        self.found.detections.truncated
    }

    fn __len__(&self) -> usize {
        self.found.detections.boxes.len()
    }

    fn __repr__(&self) -> String {
        format!("<gdfc.Detections: {} boxes>", self.__len__())
    }
}

fn array<T: Element, S: IntoDimension>(py: Python, shape: S, values: &[T]) -> Py<PyArray<T, S::Dim>> {
    ArrayView::from_shape(shape, values).expect("the values fill the shape").to_pyarray(py).unbind()
}
