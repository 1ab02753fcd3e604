//! Checks what C passes, as far as that can be done.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use gdfc::{Error, Result};

pub fn given<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Error::Invalid(format!("{name} is null")))
}

/// # Safety
/// Unless null, `start` must lead to `length` values that outlast `'a`.
pub unsafe fn list<'a, T>(start: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    given((!start.is_null()).then_some(()), name)?;
    if !(1..=isize::MAX as usize / size_of::<T>()).contains(&length) {
        return Err(Error::Invalid(format!("{name} cannot have a length of {length}")));
    }
    // SAFETY: the caller's promise, and the checks above.
    Ok(unsafe { std::slice::from_raw_parts(start, length) })
}

/// # Safety
/// Unless null, `start` must be a C string that outlasts `'a`.
pub unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let text = given((!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }), name)?;
    text.to_str().map_err(|_| Error::Invalid(format!("{name} is not UTF-8")))
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).expect("its zeros were replaced")
}

/// Gives C a new handle, or null on failure.
pub fn hand_over<T>(out: Option<&mut MaybeUninit<*mut T>>, name: &str, make: impl FnOnce() -> Result<T>) -> Result<()> {
    let handle = given(out, name)?.write(null_mut());
    *handle = Box::into_raw(Box::new(make()?));
    Ok(())
}
