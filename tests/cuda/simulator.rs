//! The simulator's counts and injected failures, which speak of the calling thread alone.

use std::ffi::{CStr, c_char};

/// One of the simulator's own functions.
///
/// # Safety
/// `F` must be its type.
unsafe fn probe<F: Copy>(name: &str) -> F {
    // SAFETY: the caller's promise, and the library stays loaded.
    unsafe { *cudarc::driver::sys::culib().get(name.as_bytes()).expect("this needs the simulator") }
}

fn calls(function: &CStr) -> u64 {
    // SAFETY: that is its type, and the name ends in a zero.
    unsafe { probe::<unsafe extern "C" fn(*const c_char) -> u64>("gdfc_sim_calls")(function.as_ptr()) }
}

pub fn calls_during<const N: usize>(functions: [&CStr; N], work: impl FnOnce()) -> [u64; N] {
    let before = functions.map(calls);
    work();
    std::array::from_fn(|index| calls(functions[index]) - before[index])
}

/// Makes the `nth` call from now fail, counting from 1.
pub fn fail(function: &CStr, nth: u64) {
    // SAFETY: as for `calls`.
    unsafe { probe::<unsafe extern "C" fn(*const c_char, u64)>("gdfc_sim_fail")(function.as_ptr(), nth) }
}

/// Allocations and handles.
pub fn live() -> [u64; 2] {
    // SAFETY: that is their type.
    ["gdfc_sim_live_allocations", "gdfc_sim_live_handles"]
        .map(|name| unsafe { probe::<extern "C" fn() -> u64>(name) }())
}
