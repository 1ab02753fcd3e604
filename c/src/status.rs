//! Turns errors and panics into a status and a message.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use gdfc::Error;

use crate::arguments::c_string;

/// After anything but GDFC_OK, gdfc_last_error says what went wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
#[allow(clippy::enum_variant_names, reason = "C has no namespaces")]
pub enum GdfcStatus {
    GdfcOk = 0,
    /// An argument is null, malformed or past a limit, or a call came out of turn.
    GdfcInvalid = 1,
    /// A file cannot be read, or holds no model.
    GdfcBadFile = 2,
    /// The bytes are no model's weights.
    GdfcBadWeights = 3,
    /// The device cannot run one of the model's layers.
    GdfcUnsupported = 4,
    /// There is no driver, an old one, no such card, or no kernels for it.
    GdfcNoGpu = 5,
    /// The driver refused a call.
    GdfcCudaFailed = 6,
    /// The network overflowed or gave NaN.
    GdfcNotFinite = 7,
    /// A bug in gdfc. Free the detector that was in use.
    GdfcBug = 8,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Why this thread's last failed call failed, or "" if none has. The text lasts until the next one does.
#[unsafe(no_mangle)]
pub extern "C" fn gdfc_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs the body of a function that C calls.
pub fn guard(body: impl FnOnce() -> gdfc::Result<()>) -> GdfcStatus {
    silence_own_panics();
    IS_IN_CALL.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    IS_IN_CALL.set(false);
    let (status, message) = match outcome {
        Ok(Ok(())) => return GdfcStatus::GdfcOk,
        Ok(Err(error)) => (status_of(&error), error.to_string()),
        Err(panic) => {
            let words = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            (GdfcStatus::GdfcBug, format!("a bug in gdfc: {}", words.unwrap_or_default()))
        }
    };
    // A thread that is ending has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&message)));
    status
}

fn status_of(error: &Error) -> GdfcStatus {
    match error {
        Error::Invalid(_) => GdfcStatus::GdfcInvalid,
        Error::File { .. } => GdfcStatus::GdfcBadFile,
        Error::Weights(_) => GdfcStatus::GdfcBadWeights,
        Error::Unsupported { .. } => GdfcStatus::GdfcUnsupported,
        Error::CudaUnavailable(_) => GdfcStatus::GdfcNoGpu,
        Error::Cuda { .. } => GdfcStatus::GdfcCudaFailed,
        Error::NotFinite { .. } => GdfcStatus::GdfcNotFinite,
        _ => GdfcStatus::GdfcBug,
    }
}

/// Linked statically, the hook may be shared with other Rust code, whose panics go on as before.
fn silence_own_panics() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_IN_CALL.get() && std::thread::current().name() != Some("gdfc") {
                usual(panic);
            }
        }));
    });
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_only_others_reach_the_hook_that_prints() {
        static REPORTS: AtomicUsize = AtomicUsize::new(0);
        panic::set_hook(Box::new(|_| _ = REPORTS.fetch_add(1, Relaxed)));
        let status = guard(|| panic!("index {} is wrong", REPORTS.load(Relaxed)));
        let own_reports = REPORTS.load(Relaxed);
        let other_panicked = panic::catch_unwind(|| panic!()).is_err();
        drop(panic::take_hook());

        assert_eq!((status, own_reports, other_panicked, REPORTS.load(Relaxed)), (GdfcStatus::GdfcBug, 0, true, 1));
        // SAFETY: the text lasts until this thread's next failure.
        assert_eq!(unsafe { CStr::from_ptr(gdfc_last_error()) }, c"a bug in gdfc: index 0 is wrong");
    }
}
