//! What a measurement ran on.

use anyhow::{Result, ensure};
use gdfc::overlap::cores;
use gdfc::{Device, cuda};
use serde::Serialize;

use crate::options::{DeviceOptions, WrongUsage};
use crate::terminal;

#[derive(Clone, Serialize)]
pub struct Machine {
    version: &'static str,
    #[serde(serialize_with = "as_text")]
    pub device: Device,
    /// These three are null on the CPU, and `threads` on a GPU.
    pub card: Option<String>,
    /// The newest CUDA that the driver supports.
    driver: Option<String>,
    pub multiprocessors: Option<usize>,
    processor: Option<String>,
    pub threads: Option<usize>,
    /// Why the times are null.
    pub times_withheld: Option<&'static str>,
}

fn as_text<S: serde::Serializer>(device: &Device, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(device)
}

impl Machine {
    pub fn of(options: &DeviceOptions) -> Result<Self> {
        let device = options.resolve()?;
        let (card, driver) = match device {
            Device::Cuda(ordinal) => (Some(cuda::usable_card(ordinal)?), Some(cuda::driver()?.cuda_version)),
            _ => (None, None),
        };
        let unused_threads = WrongUsage(format!("--threads has no effect on {device}: drop it, or add --device cpu"));
        ensure!(card.is_none() || options.threads.is_none(), unused_threads);
        let simulated = card.as_ref().is_some_and(cuda::Card::is_simulated);
        if cfg!(debug_assertions) && !simulated {
            terminal::note("warning: this is a debug build, which is slower than cargo build --release");
        }
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            device,
            driver: driver.map(dotted),
            multiprocessors: card.as_ref().map(|card| card.multiprocessors),
            processor: linux_fact("/proc/cpuinfo", "model name"),
            threads: card.is_none().then(|| options.threads.unwrap_or_else(cores)),
            card: card.map(|card| card.name),
            times_withheld: simulated.then_some("the driver is the simulator, whose times mean nothing"),
        })
    }

    /// The card or the processor, for people to read.
    pub fn name(&self) -> String {
        let hardware = self.card.as_deref().or(self.processor.as_deref()).unwrap_or("the CPU");
        self.threads.map_or(hardware.into(), |threads| format!("{hardware}, {threads} threads"))
    }
}

/// A version, as in `12.4`.
pub fn dotted((major, minor): (u32, u32)) -> String {
    format!("{major}.{minor}")
}

/// The value of a `key: value` line in one of Linux's status files. `None` on other systems.
pub fn linux_fact(file: &str, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let mut facts = text.lines().filter_map(|line| line.split_once(':'));
    facts.find(|(own, _)| own.trim() == key).map(|(_, value)| value.trim().into())
}
