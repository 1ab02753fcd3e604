//! Hands work to the back end of a device. Nothing else chooses between the CPU's and CUDA's.

#[cfg(feature = "train")]
use crate::autodiff::{
    engine::{Engine, MemoryNeed, Placement},
    program::Program,
};
use crate::backend::{Backend, check_threads};
use crate::plan::Plan;
use crate::{Ceilings, Device, Result, RunnerOptions, cpu, cuda};

impl Device {
    /// The device that this stands for, which is never `Auto`, and a line on what it is or why it was taken.
    pub fn resolve(self) -> Result<(Device, String)> {
        let gpu = |card: cuda::Card| (Device::Cuda(card.ordinal), card.name);
        match self {
            Device::Cpu => Ok((Device::Cpu, "as asked".into())),
            Device::Cuda(ordinal) => cuda::usable_card(ordinal).map(gpu),
            Device::Auto => Ok(cuda::first_usable_card().map_or_else(|why| (Device::Cpu, why.to_string()), gpu)),
        }
    }
}

impl Ceilings {
    /// Takes some tenths of a second and a few hundred megabytes. `None` on the simulator, whose times mean nothing.
    pub fn measure(device: Device, threads: Option<usize>) -> Result<Option<Self>> {
        check_threads(threads)?;
        match device.resolve()?.0 {
            Device::Cuda(ordinal) => cuda::ceilings::measure(ordinal),
            _ => cpu::ceilings::measure(threads).map(Some),
        }
    }
}

/// The device has been resolved.
pub fn compile_plan(plan: Plan, options: &RunnerOptions) -> Result<Box<dyn Backend>> {
    Ok(match options.device {
        Device::Cuda(ordinal) => Box::new(cuda::CudaBackend::new(plan, options, ordinal)?),
        _ => Box::new(cpu::CpuBackend::new(plan, options.batch, options.memory, options.threads)?),
    })
}

#[cfg(feature = "train")]
pub fn compile_program(program: &Program, placement: Placement) -> Result<Box<dyn Engine>> {
    match placement.device {
        Device::Cuda(ordinal) => cuda::train::compile(program, ordinal, placement.memory),
        _ => cpu::train::compile(program, placement),
    }
}

/// What [`compile_program`] would allocate on the device, found without allocating it.
#[cfg(feature = "train")]
pub fn memory_need(program: &Program, placement: Placement) -> Result<MemoryNeed> {
    match placement.device {
        Device::Cuda(ordinal) => cuda::train::memory_need(program, ordinal, placement.memory),
        _ => cpu::train::memory_need(program, placement),
    }
}
