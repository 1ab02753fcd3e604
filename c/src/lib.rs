//! The C library: inference alone, behind the header `include/gdfc.h`, which cbindgen makes from these files.
//!
//! That header opens with what every function asks of its pointers. Each `unsafe` block here rests on it.

#![allow(clippy::missing_safety_doc)]

mod arguments;
mod detector;
mod frame;
mod model;
mod results;
mod status;

use std::ffi::c_char;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
