//! A card's primary context and the kernels loaded into it.

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::result::{DriverError, device, function, module, occupancy, primary_ctx};
use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};

use super::Doing;
use crate::cuda::program::Config;
use crate::cuda::{Card, images};
use crate::{GpuLaunch, Result};

/// It lasts as long as the process, as the CUDA runtime's does: making one takes far longer than making a detector.
pub struct Context {
    raw: sys::CUcontext,
    pub card: Card,
    modules: Mutex<HashMap<&'static str, sys::CUmodule>>,
}

// SAFETY: the driver's context and module handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: as above, and the module table is behind a lock.
unsafe impl Sync for Context {}

/// A loaded kernel.
#[derive(Clone, Copy)]
pub struct Function(pub(super) sys::CUfunction);

// SAFETY: its module is never unloaded, and the handle may be used from any thread.
unsafe impl Send for Function {}

impl Context {
    pub fn of(card: &Card) -> Result<&'static Self> {
        static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());
        let mut contexts = CONTEXTS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = contexts.iter().find(|context| context.card.ordinal == card.ordinal) {
            return Ok(known);
        }
        // SAFETY: the device comes straight from the driver.
        let raw = device::get(card.ordinal as i32).and_then(|device| unsafe { primary_ctx::retain(device) });
        let context = Self { raw: raw.doing("create a context")?, card: card.clone(), modules: Mutex::default() };
        contexts.push(Box::leak(Box::new(context)));
        Ok(contexts[contexts.len() - 1])
    }

    /// Makes driver calls with this context current.
    pub(super) fn run<T>(&self, calls: impl FnOnce() -> Result<T, DriverError>) -> Result<T, DriverError> {
        // SAFETY: the context is never released.
        unsafe { sys::cuCtxPushCurrent_v2(self.raw) }.result()?;
        let outcome = calls();
        // SAFETY: this undoes the push above, and the driver writes the old context to a local.
        let popped = unsafe { sys::cuCtxPopCurrent_v2(&mut null_mut()) }.result();
        outcome.and_then(|value| popped.map(|()| value))
    }

    /// What the card has left, after every process's allocations.
    #[cfg(feature = "train")]
    pub fn free_bytes(&self) -> Result<usize> {
        self.run(cudarc::driver::result::mem_get_info).map(|(free, _)| free).doing("ask for the card's free memory")
    }

    /// Loads `kernels/<file>.cu` on first use, and allows the kernel all the shared memory that the card has.
    pub fn function(&self, file: &'static str, name: &str) -> Result<Function> {
        let (_, image) = images::MODULES.iter().find(|(own, _)| *own == file).expect("launchers name existing files");
        let symbol = CString::new(name).expect("kernel names are plain words");
        let mut modules = self.modules.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the image is a whole, aligned fat binary from nvcc, and the handles come from this context.
        let loaded = self.run(|| unsafe {
            if !modules.contains_key(file) {
                modules.insert(file, module::load_data(image.0.as_ptr().cast())?);
            }
            let raw = module::get_function(modules[file], symbol)?;
            let fixed = function::get_function_attribute(raw, Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
            let rest = self.card.shared_bytes_per_block as i32 - fixed;
            function::set_function_attribute(raw, Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, rest)?;
            Ok(Function(raw))
        });
        loaded.doing(format_args!("load the kernel {name}"))
    }

    /// What the compiler gave a kernel, and how many such blocks fit a multiprocessor. The parents are left empty.
    pub fn describe(&self, config: &Config) -> Result<GpuLaunch> {
        let &Config { file, ref kernel, grid, threads, shared_bytes } = config;
        let Function(raw) = self.function(file, kernel)?;
        // SAFETY: the function comes from this context.
        let described = self.run(|| unsafe {
            let ask = |attribute| function::get_function_attribute(raw, attribute).map(|value| value as usize);
            Ok(GpuLaunch {
                grid,
                threads,
                shared_bytes: shared_bytes + ask(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
                registers: ask(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
                local_bytes: ask(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
                resident_blocks: occupancy::max_active_block_per_multiprocessor(raw, threads as i32, shared_bytes)?
                    as usize,
                parents: Vec::new(),
            })
        });
        described.doing(format_args!("query the kernel {kernel}"))
    }
}
