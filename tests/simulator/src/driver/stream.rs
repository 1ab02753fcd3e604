//! Streams and events. Work is done by the time that it is submitted, so there is never anything to wait for.

use super::handles::{self, Handle};
use super::{Out, call, device, put};
use crate::fault::{Result, refuse};
use cudarc::driver::sys::{CUevent_flags, CUresult};
use std::ffi::c_uint;
use std::sync::atomic::{AtomicBool, Ordering};

/// Null, the legacy stream and the thread's own.
const LAST_DEFAULT_STREAM: Handle = 2;

struct Stream {
    device: usize,
}

struct Event {
    device: usize,
    timed: bool,
    recorded: AtomicBool,
}

fn device_of(stream: Handle) -> Result<usize> {
    if stream <= LAST_DEFAULT_STREAM { device::current() } else { Ok(handles::get::<Stream>(stream)?.device) }
}

/// Checks that work may be submitted to a stream.
pub fn check(stream: Handle) -> Result<()> {
    device::check_current(device_of(stream)?, "stream")
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, _flags: c_uint) -> CUresult {
    call("cuStreamCreate", || handles::create(stream, Stream { device: device::current()? }))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> CUresult {
    call("cuStreamDestroy", || handles::destroy::<Stream>(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> CUresult {
    call("cuStreamSynchronize", || device_of(stream).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> CUresult {
    call("cuStreamQuery", || device_of(stream).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: c_uint) -> CUresult {
    call("cuStreamWaitEvent", || device_of(stream).and(handles::get::<Event>(event)).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: c_uint) -> CUresult {
    let timed = flags & CUevent_flags::CU_EVENT_DISABLE_TIMING as c_uint == 0;
    call("cuEventCreate", || {
        handles::create(event, Event { device: device::current()?, timed, recorded: false.into() })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> CUresult {
    call("cuEventDestroy", || handles::destroy::<Event>(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> CUresult {
    call("cuEventRecord", || {
        let event = handles::get::<Event>(event)?;
        check(stream)?;
        device::check_current(event.device, "event")?;
        event.recorded.store(true, Ordering::Relaxed);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> CUresult {
    call("cuEventSynchronize", || handles::get::<Event>(event).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> CUresult {
    call("cuEventQuery", || handles::get::<Event>(event).map(drop))
}

/// Always 0: the simulator has no times to give.
#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> CUresult {
    call("cuEventElapsedTime", || {
        for event in [handles::get::<Event>(start)?, handles::get::<Event>(end)?] {
            if !event.timed || !event.recorded.load(Ordering::Relaxed) {
                return refuse(CUresult::CUDA_ERROR_INVALID_HANDLE, "an event is untimed or has not been recorded");
            }
        }
        put(milliseconds, 0.0)
    })
}
