//! What a run may use of the machine, and whether that is enough.

use sysinfo::{MemoryRefreshKind, System};

use super::{Best, Settings};
use crate::cpu::simd::Isa;
use crate::cpu::train::has_bf16;
use crate::error::require;
use crate::gradient::{Learner, LearnerOptions};
use crate::graph::Graph;
use crate::{Device, Error, Result};

/// Saving a checkpoint, or validating, holds about this many more copies of the weights on the host.
const HOST_COPIES: u64 = 12;

/// Of these, only the device changes a result.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resources {
    pub device: Device,
    /// `None` takes one a core.
    pub threads: Option<usize>,
    /// Bytes of decoded photos to keep. `None` takes half of what the step leaves free.
    pub cache: Option<u64>,
}

/// Bytes of memory, known before anything is allocated.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// What training takes on its device.
    pub need: u64,
    /// What that device has free, if it is known.
    pub available: Option<u64>,
    /// The most that decoded photos may take.
    pub cache: u64,
}

fn gigabytes(bytes: u64) -> String {
    format!("{:.2} GB", bytes as f64 / 1e9)
}

/// Within a container's limit. Its page cache is given up on demand, so that counts as free.
fn free_on_host() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    Some(system.available_memory().min(in_container.unwrap_or(u64::MAX)))
}

impl Resources {
    pub fn learner(&self, settings: &Settings) -> LearnerOptions {
        LearnerOptions {
            device: self.device,
            batch: settings.batch,
            threads: self.threads,
            amp: settings.amp,
            loss: settings.loss(),
            frozen: settings.freeze.iter().map(|layer| format!("model.{layer}")).collect(),
            ..LearnerOptions::default()
        }
    }

    /// Of a learner that only measures the loss.
    pub(super) fn measurer(&self, settings: &Settings) -> Option<LearnerOptions> {
        (settings.best == Best::Loss).then(|| LearnerOptions { frozen: vec![String::new()], ..self.learner(settings) })
    }

    /// Refuses a batch that cannot fit, and names the largest that can.
    pub fn budget(&self, graph: &Graph, settings: &Settings) -> Result<Budget> {
        self.budget_within(graph, settings, free_on_host())
    }

    fn budget_within(&self, graph: &Graph, settings: &Settings, host: Option<u64>) -> Result<Budget> {
        let copies = HOST_COPIES * (graph.parameter_count() * size_of::<f32>()) as u64;
        // The need, what is free for it, and how much of the host's memory is taken.
        let weigh = |batch: usize| -> Result<(u64, Option<u64>, u64)> {
            let learner = Learner::memory_need(graph, &LearnerOptions { batch, ..self.learner(settings) })?;
            let measurer = self.measurer(settings).map(|options| LearnerOptions { batch, ..options });
            let measurer = measurer.map(|options| Learner::memory_need(graph, &options)).transpose()?;
            let need = learner.bytes + measurer.map_or(0, |need| need.bytes);
            Ok(learner.available.map_or((need + copies, host, need + copies), |free| (need, Some(free), copies)))
        };
        let (need, available, on_host) = weigh(settings.batch)?;
        if let Some(free) = available.filter(|&free| need > free) {
            let smaller = Vec::from_iter(1..settings.batch);
            let cure = match smaller.partition_point(|&batch| weigh(batch).is_ok_and(|(need, ..)| need <= free)) {
                0 => "no batch fits, so take a smaller model or image size".into(),
                batch => format!("a batch of {batch} fits"),
            };
            let (batch, need, free) = (settings.batch, gigabytes(need), gigabytes(free));
            return Err(Error::Invalid(format!("a batch of {batch} needs {need}, but {free} are free: {cure}")));
        }
        let left = host.map(|free| free.saturating_sub(on_host));
        if let Some((cache, left)) = self.cache.zip(left) {
            require!(cache <= left, "a cache of {} does not fit: {} are left", gigabytes(cache), gigabytes(left));
        }
        Ok(Budget { need, available, cache: self.cache.unwrap_or(left.unwrap_or(0) / 2) })
    }

    /// Names what decides how sums are rounded. Where it is equal, equal runs give equal bytes.
    pub fn arithmetic(&self, amp: bool) -> Result<String> {
        if let (Device::Cuda(_), card) = self.device.resolve()? {
            require!(amp, "a GPU always trains in mixed precision: leave amp on, or train on the CPU");
            return Ok(format!("cuda: {card}"));
        }
        let (set, _) = Isa::chosen()?;
        Ok(format!("cpu: {set}, {}", if amp && has_bf16() { "BF16 products" } else { "FP32" }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Architecture, ImageSize};

    #[test]
    fn the_batch_that_a_refusal_names_is_the_largest_that_fits() {
        let graph = "yolo11-n".parse::<Architecture>().unwrap().graph(2, ImageSize::new(128, 128).unwrap());
        let budget = |batch, cache, free| {
            let resources = Resources { device: Device::Cpu, threads: Some(1), cache };
            let budget = resources.budget_within(&graph, &Settings { batch, ..Settings::default() }, free);
            budget.map_err(|error| error.to_string())
        };
        let need = budget(11, None, None).unwrap().need;
        assert!(budget(64, None, Some(need)).unwrap_err().ends_with("a batch of 11 fits"));
        assert!(budget(11, None, Some(need - 1)).unwrap_err().ends_with("a batch of 10 fits"));
        assert!(budget(2, None, Some(1000)).unwrap_err().contains("no batch fits"));
        assert_eq!(budget(11, None, Some(need + 1000)).unwrap().cache, 500);
        assert!(budget(11, Some(1001), Some(need + 1000)).unwrap_err().contains("a cache of"));
    }
}
