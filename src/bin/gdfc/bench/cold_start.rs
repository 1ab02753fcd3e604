//! The time to a first result and the memory that it takes. Both are those of a new process that runs one case, since
//! this one has long had its driver started and every case in memory.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use cudarc::driver::result::{device, primary_ctx};
use gdfc::{Device, cuda};
use serde::{Deserialize, Serialize};

use super::entry::milliseconds;
use crate::machine::linux_fact;
use crate::terminal;

/// Takes the place of a case among all that the other options give.
pub const OPTION: &str = "cold-start-of";

#[derive(Serialize, Deserialize)]
pub struct ColdStart {
    /// From starting the process to the first batch's boxes. Null in training.
    pub cold_start_ms: Option<f64>,
    /// The part of that which the driver took to start and to create its context. Null on the CPU.
    pub context_ms: Option<f64>,
    /// Resident memory. Null except on Linux.
    pub peak_host_bytes: Option<usize>,
    /// Without the driver's own for the context and the code.
    pub peak_card_bytes: Option<usize>,
}

impl ColdStart {
    /// Runs this command again, for one case.
    pub fn measure(case: usize, is_timed: bool) -> Result<Self> {
        let mut arguments = std::env::args_os().skip(1);
        let mut command = Command::new(std::env::current_exe()?);
        command.args(arguments.next()).arg(format!("--{OPTION}={case}")).args(arguments);
        let start = Instant::now();
        let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.context("cannot start gdfc again to measure a cold start")?;
        let line = child.stdout.take().and_then(|output| BufReader::new(output).lines().next());
        let time = start.elapsed();

        let ended = child.wait_with_output()?;
        let complaint = String::from_utf8_lossy(&ended.stderr).trim_end().replace('\n', "\n  ");
        ensure!(
            ended.status.success(),
            terminal::Listing(format!("the cold start failed ({}): {complaint}", ended.status))
        );
        let memory: Self = serde_json::from_str(&line.context("the cold start gave no result")??)?;
        Ok(Self {
            cold_start_ms: is_timed.then(|| milliseconds(time)),
            context_ms: memory.context_ms.filter(|_| is_timed),
            ..memory
        })
    }

    /// The new process's side: it prints one line as soon as `work` has its first result, and only then drops that.
    /// `began` is from before the driver was loaded.
    pub fn perform<T>(device: Device, began: Instant, work: impl FnOnce() -> Result<T>) -> Result<()> {
        let context_ms = time_context(device, began)?.map(milliseconds);
        let _held = work()?;
        let kibibytes = |text: String| text.strip_suffix(" kB")?.parse::<usize>().ok();
        terminal::print(serde_json::to_string(&Self {
            cold_start_ms: None,
            context_ms,
            peak_host_bytes: linux_fact("/proc/self/status", "VmHWM").and_then(kibibytes).map(|count| count << 10),
            peak_card_bytes: (device != Device::Cpu).then(cuda::peak_allocated_bytes),
        })?)
    }
}

/// Creates the card's primary context, which the library then finds made.
fn time_context(on: Device, began: Instant) -> Result<Option<Duration>> {
    let Device::Cuda(ordinal) = on else { return Ok(None) };
    // SAFETY: the device comes straight from the driver, which has been started.
    let context = device::get(ordinal as i32).and_then(|card| unsafe { primary_ctx::retain(card) });
    context.map_err(|error| anyhow!("cannot create a context on {on}: {:?}", error.0))?;
    Ok(Some(began.elapsed()))
}
