//! Allocating, copying and filling memory.

use super::handles::Handle;
use super::{Out, call, device, given, invalid, put, stream};
use crate::fault::{Check, Result, unsupported};
use crate::memory::{self, Home, Span};
use crate::settings::SETTINGS;
use cudarc::driver::sys::{CUpointer_attribute, CUresult};
use std::ffi::c_uint;
use std::ptr::NonNull;
use std::thread;

/// One end of a copy.
#[derive(Clone, Copy)]
enum Place {
    Device(u64),
    /// The address of pageable memory.
    Host(usize),
}

impl Place {
    /// Pinned memory is taken by its device address, so that it is checked like any other.
    fn host(pointer: *const u8) -> Self {
        memory::pinned_address(pointer).map_or(Self::Host(pointer.expose_provenance()), Self::Device)
    }
}

enum Transfer {
    Copy { to: Place, from: Place, bytes: usize },
    Fill { to: u64, byte: u8, count: usize },
}

impl Transfer {
    /// # Safety
    /// A host place must be valid for the bytes copied.
    unsafe fn run(&self) -> Result<()> {
        let host = |address| given(NonNull::new(std::ptr::with_exposed_provenance_mut::<u8>(address)));
        match *self {
            Self::Copy { bytes: 0, .. } | Self::Fill { count: 0, .. } => {}
            Self::Copy { to: Place::Device(to), from: Place::Device(from), bytes } => {
                Span::new(to, bytes)?.copy_from(&Span::new(from, bytes)?);
            }
            Self::Copy { to: Place::Device(to), from: Place::Host(from), bytes } => {
                // SAFETY: the caller vouches for the host's bytes.
                Span::new(to, bytes)?.write(unsafe { NonNull::slice_from_raw_parts(host(from)?, bytes).as_ref() });
            }
            Self::Copy { to: Place::Host(to), from: Place::Device(from), bytes } => {
                let contents = Span::new(from, bytes)?.read();
                // SAFETY: as above.
                unsafe { host(to)?.as_ptr().copy_from(contents.as_ptr(), bytes) };
            }
            Self::Copy { .. } => return invalid("a copy from pageable memory to pageable memory"),
            Self::Fill { to, byte, count } => Span::new(to, count)?.fill(byte),
        }
        Ok(())
    }
}

/// Defines a transfer's plain and asynchronous functions.
macro_rules! transfers {
    ($($plain:ident, $asynchronous:ident($($argument:ident: $type:ty),*) => $transfer:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $plain($($argument: $type),*) -> CUresult {
            // SAFETY: the caller vouches for its host pointer.
            unsafe { submit(stringify!($plain), 0, &$transfer) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $asynchronous($($argument: $type,)* stream: Handle) -> CUresult {
            // SAFETY: the caller vouches for its host pointer.
            unsafe { submit(stringify!($asynchronous), stream, &$transfer) }
        }
    )*};
}

transfers! {
    cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize) =>
        Transfer::Copy { to: Place::Device(to), from: Place::host(from), bytes };
    cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize) =>
        Transfer::Copy { to: Place::host(to), from: Place::Device(from), bytes };
    cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize) =>
        Transfer::Copy { to: Place::Device(to), from: Place::Device(from), bytes };
    cuMemsetD8_v2, cuMemsetD8Async(to: u64, byte: u8, count: usize) => Transfer::Fill { to, byte, count };
}

unsafe fn submit(name: &'static str, stream: Handle, transfer: &Transfer) -> CUresult {
    // SAFETY: passed on to the caller.
    call(name.trim_end_matches("_v2"), || stream::check(stream).and_then(|()| unsafe { transfer.run() }))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) -> CUresult {
    call("cuMemAlloc", || {
        let home = Home::Device(device::current()?);
        put(address, memory::allocate(bytes, home, Some(thread::current().id()))?.address)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(pointer: Out<*mut u8>, bytes: usize, _flags: c_uint) -> CUresult {
    call("cuMemHostAlloc", || {
        device::current()?;
        put(pointer, memory::allocate(bytes, Home::Pinned, Some(thread::current().id()))?.contents())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostGetDevicePointer_v2(address: Out<u64>, pointer: *const u8, _flags: c_uint) -> CUresult {
    call("cuMemHostGetDevicePointer", || device::current().and_then(|_| put(address, pinned(pointer)?)))
}

#[unsafe(no_mangle)]
extern "C" fn cuPointerGetAttribute(answer: Out<u64>, attribute: CUpointer_attribute, address: u64) -> CUresult {
    call("cuPointerGetAttribute", || {
        if attribute != CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER {
            return unsupported(format!("the pointer attribute {attribute:?}"));
        }
        let homes = [Home::Pinned, Home::Device(device::current()?)];
        let reachable = Span::new(address, 1).is_ok_and(|span| homes.contains(&span.allocation.home));
        if reachable { put(answer, address) } else { invalid(format!("this context cannot reach {address:#x}")) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> CUresult {
    call("cuMemFree", || if address == 0 { Ok(()) } else { free(address, false) })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(pointer: *const u8) -> CUresult {
    call("cuMemFreeHost", || free(pinned(pointer)?, true))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> CUresult {
    call("cuMemGetInfo", || {
        let device = device::current()?;
        put(free, memory::free_bytes(device))?;
        put(total, SETTINGS.cards[device].memory_bytes)
    })
}

fn pinned(pointer: *const u8) -> Result<u64> {
    let unknown = Check::Refused(CUresult::CUDA_ERROR_INVALID_VALUE);
    memory::pinned_address(pointer).ok_or_else(|| unknown.fault(format!("{pointer:?} is not in live pinned memory")))
}

fn free(address: u64, pinned: bool) -> Result<()> {
    device::current()?;
    let span = Span::new(address, 1)?;
    if span.offset != 0 || (span.allocation.home == Home::Pinned) != pinned {
        return invalid(format!("{} was not returned by the matching allocator", memory::describe(address)));
    }
    memory::free(address);
    Ok(())
}
