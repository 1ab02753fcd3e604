//! `gdfc doctor`: what this machine offers, and what `--device auto` makes of it.

use anyhow::Result;
use clap::Args;
use gdfc::overlap::cores;
use gdfc::{Device, cuda};
use serde::Serialize;

use crate::machine::dotted;
use crate::terminal;

/// Show the driver, the cards, the compiled kernels, and the device that `auto` picks
#[derive(Args)]
#[command(after_help = "Example:\n  gdfc doctor --json")]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Findings {
    version: &'static str,
    compiled_architectures: Vec<&'static str>,
    /// The newest CUDA that the driver supports.
    driver: Option<String>,
    driver_problem: Option<String>,
    cards: Vec<Card>,
    cpu_threads: usize,
    auto: Choice,
}

#[derive(Serialize)]
struct Card {
    device: String,
    name: String,
    compute_capability: String,
    multiprocessors: usize,
    memory_bytes: usize,
    /// Why our kernels cannot run on it.
    problem: Option<String>,
}

#[derive(Serialize)]
struct Choice {
    device: String,
    why: String,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let driver = cuda::driver();
        let (device, why) = Device::Auto.resolve()?;
        let findings = Findings {
            version: env!("CARGO_PKG_VERSION"),
            compiled_architectures: cuda::compiled_architectures(),
            driver: driver.as_ref().ok().map(|driver| dotted(driver.cuda_version)),
            driver_problem: driver.as_ref().err().map(ToString::to_string),
            cards: driver.iter().flat_map(|driver| &driver.cards).map(examine).collect(),
            cpu_threads: cores(),
            auto: Choice {
                device: device.to_string(),
                why: if device == Device::Cpu { why } else { format!("{why} is the first usable card") },
            },
        };
        if self.json { terminal::print_json(&findings) } else { print(&findings) }
    }
}

fn examine(card: &cuda::Card) -> Card {
    Card {
        device: Device::Cuda(card.ordinal).to_string(),
        name: card.name.clone(),
        compute_capability: dotted(card.compute_capability),
        multiprocessors: card.multiprocessors,
        memory_bytes: card.memory_bytes,
        problem: cuda::usable_card(card.ordinal).err().map(|problem| problem.to_string()),
    }
}

fn print(findings: &Findings) -> Result<()> {
    let line = |topic: &str, text: &str| terminal::print(format_args!("{topic:<9}{text}"));
    line("gdfc", findings.version)?;
    match findings.compiled_architectures.as_slice() {
        [] => line("kernels", "none in this build: run scripts/install-tools to get nvcc, then build again")?,
        architectures => line("kernels", &format!("sm_{}", architectures.join(", sm_")))?,
    }
    if let Some(version) = &findings.driver {
        line("driver", &format!("supports CUDA {version}"))?;
    }
    if let Some(problem) = &findings.driver_problem {
        line("driver", problem)?;
    }
    for Card { device, name, compute_capability, multiprocessors, memory_bytes, problem } in &findings.cards {
        let size = format!("{multiprocessors} multiprocessors, {:.1} GiB", *memory_bytes as f64 / f64::from(1 << 30));
        let verdict = problem.as_deref().unwrap_or("usable");
        line(device, &format!("{name}, compute capability {compute_capability}, {size}: {verdict}"))?;
    }
    line("cpu", &format!("{} threads", findings.cpu_threads))?;
    line("auto", &format!("{} - {}", findings.auto.device, findings.auto.why))
}
