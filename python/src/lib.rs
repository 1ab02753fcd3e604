//! The Python module. `gdfc.pyi` has its types, and the comments on what it exports are its docstrings.

mod array;
mod detections;
mod detector;
mod frames;

use std::path::PathBuf;

use pyo3::exceptions::{PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(gdfc, Error, PyRuntimeError, "The GPU is missing or failed, or the network overflowed.");

fn exception(error: gdfc::Error) -> PyErr {
    match error {
        gdfc::Error::Invalid(message) => PyValueError::new_err(message),
        gdfc::Error::File { .. } => PyOSError::new_err(error.to_string()),
        _ => Error::new_err(error.to_string()),
    }
}

/// A safetensors file's weights and class names, or without a path the built-in ones. Threads may share it.
#[pyclass(frozen, module = "gdfc")]
struct Model(gdfc::Model);

#[pymethods]
impl Model {
    #[new]
    #[pyo3(signature = (path = None))]
    fn new(py: Python, path: Option<PathBuf>) -> PyResult<Self> {
        py.detach(|| path.map_or_else(gdfc::Model::shipped, gdfc::Model::load)).map(Self).map_err(exception)
    }

    /// One a class.
    #[getter]
    fn names(&self) -> &[String] {
        self.0.names()
    }
}

/// Plant-disease detection on an NVIDIA GPU or the CPU.
#[pymodule(name = "gdfc")]
mod module {
    #[pymodule_export]
    use super::{Error, Model, detections::Detections, detector::Detector};

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
