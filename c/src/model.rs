//! Models.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::null;

use gdfc::{Model, Result};

use crate::arguments::{c_string, hand_over, list, text};
use crate::status::{GdfcStatus, guard};

/// Weights and class names. It never changes.
pub struct GdfcModel {
    pub model: Model,
    names: Vec<CString>,
}

fn load(out: Option<&mut MaybeUninit<*mut GdfcModel>>, read: impl FnOnce() -> Result<Model>) -> GdfcStatus {
    let wrap = |model: Model| GdfcModel { names: model.names().iter().map(|name| c_string(name)).collect(), model };
    guard(|| hand_over(out, "model", || read().map(wrap)))
}

/// Loads the model that is built into the library. Like the other functions that make a handle, it sets that to null
/// on failure.
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_model_shipped(model: Option<&mut MaybeUninit<*mut GdfcModel>>) -> GdfcStatus {
    load(model, Model::shipped)
}

/// Loads a safetensors file. `gdfc convert` makes one of an Ultralytics checkpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gdfc_model_load(
    path: *const c_char,
    model: Option<&mut MaybeUninit<*mut GdfcModel>>,
) -> GdfcStatus {
    // SAFETY: the header's terms.
    load(model, || Model::load(unsafe { text(path, "path") }?))
}

/// Loads the contents of such a file, which are not needed afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gdfc_model_from_bytes(
    bytes: *const c_void,
    size: usize,
    model: Option<&mut MaybeUninit<*mut GdfcModel>>,
) -> GdfcStatus {
    // SAFETY: the header's terms.
    load(model, || Model::from_bytes(unsafe { list(bytes.cast(), size, "bytes") }?))
}

/// Null is allowed. The model's detectors go on working.
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_model_free(model: Option<Box<GdfcModel>>) {
    drop(model);
}

/// Zero for null.
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_model_class_count(model: Option<&GdfcModel>) -> usize {
    model.map_or(0, |model| model.names.len())
}

/// The name lasts as long as the model. Null if there is no such class.
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_model_class_name(model: Option<&GdfcModel>, class_index: usize) -> *const c_char {
    model.and_then(|model| model.names.get(class_index)).map_or(null(), |name| name.as_ptr())
}
