//! `gdfc tune`: which kernels are fastest on this card?

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use gdfc::cuda::{self, Trial, Tuned};
use gdfc::{Device, Runner};
use serde_json::json;

use crate::files::write_atomically;
use crate::options::{ModelOptions, WrongUsage, count_up_to};
use crate::terminal;

/// Time the kernel choices on this card and remember the best
#[derive(Args)]
#[command(after_help = "Examples:\n  gdfc tune\n  gdfc tune --model yolo11-s --imgsz 640 --batch 32")]
pub struct Tune {
    #[command(flatten)]
    model: ModelOptions,

    /// cuda or cuda:N
    #[arg(long, default_value = "cuda")]
    device: Device,

    /// Images a run
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count_up_to(Runner::MAX_BATCH))]
    batch: usize,

    /// Start no more trials after this long. The most promising come first
    #[arg(long, value_name = "SECONDS", default_value_t = 15)]
    time: u64,

    /// Try every candidate, however long that takes
    #[arg(long, conflicts_with = "time")]
    all: bool,

    /// Print JSON, with every trial
    #[arg(long)]
    json: bool,
}

impl Tune {
    pub fn run(self) -> Result<()> {
        ensure!(self.device != Device::Cpu, WrongUsage("only a GPU has choices to tune".into()));
        let card = if let Device::Cuda(ordinal) = self.device {
            cuda::usable_card(ordinal)
        } else {
            cuda::first_usable_card()
        }?;
        let (model, size) = self.model.load()?;
        terminal::note(format_args!(
            "tuning {} at {size}, batch {}, on {}",
            model.architecture(),
            self.batch,
            card.name
        ));
        let limit = (!self.all).then(|| Duration::from_secs(self.time));
        let tuned = cuda::tune(&model.graph(size), model.weights(), card.ordinal, self.batch, limit)?;

        let saved = match &tuned.cache_path {
            Some(path) => write_atomically(path, tuned.cache_contents.as_bytes(), true),
            None => {
                terminal::note("the choices are not kept: set GDFC_CACHE_DIR to a folder for them");
                Ok(())
            }
        };
        let cache = tuned.cache_path.as_deref().filter(|_| saved.is_ok());
        let printed = if self.json {
            terminal::print_json(&json!({
                "model": model.architecture().to_string(),
                "imgsz": size.to_string(),
                "batch": self.batch,
                "card": card.name,
                "candidates": tuned.candidates,
                "built_in_microseconds": microseconds(tuned.built_in_time),
                "tuned_microseconds": microseconds(tuned.tuned_time),
                "dependent_launch": tuned.dependent_launch,
                "cache": cache.map(Path::to_string_lossy),
                "trials": tuned.trials.iter().map(trial_json).collect::<Vec<_>>(),
            }))
        } else {
            print_summary(&tuned, cache)
        };
        ensure_none_was_wrong(&tuned).and(saved).and(printed)
    }
}

fn ensure_none_was_wrong(tuned: &Tuned) -> Result<()> {
    let wrong = tuned.trials.iter().filter(|trial| !trial.agrees);
    let wrong: Vec<_> = wrong.map(|trial| format!("\n  {} for {}", trial.choice, layers(trial))).collect();
    let (launches, covers) = (wrong.len(), tuned.wrong_covers);
    ensure!(
        launches == 0 && covers == 0,
        terminal::Listing(format!(
            "{launches} candidates and {covers} whole networks gave wrong results, and were left out{}",
            wrong.concat()
        ))
    );
    Ok(())
}

fn microseconds(time: Option<Duration>) -> Option<f64> {
    time.map(|time| time.as_secs_f64() * 1e6)
}

fn layers(trial: &Trial) -> String {
    match &trial.layers[..] {
        [first, .., last] => format!("{first} to {last}"),
        all => all.concat(),
    }
}

fn trial_json(trial: &Trial) -> serde_json::Value {
    json!({
        "layers": trial.layers,
        "choice": trial.choice,
        "blocks": trial.blocks,
        "estimated_clocks": trial.estimated_clocks,
        "agrees": trial.agrees,
        "microseconds": microseconds(trial.time),
        "built_in": trial.built_in,
        "picked": trial.picked,
    })
}

fn print_summary(tuned: &Tuned, cache: Option<&Path>) -> Result<()> {
    let shown = |time| terminal::figure(microseconds(time), 1);
    let rows = tuned.trials.iter().filter(|trial| trial.picked).map(|trial| {
        let changed = if trial.built_in { "" } else { "changed" };
        [layers(trial), trial.choice.clone(), changed.into(), trial.blocks.to_string(), shown(trial.time)]
    });
    terminal::print(terminal::table(["Layers", "Choice", "", "Blocks", "us"], 3, rows))?;
    let dependent = if tuned.dependent_launch { "on" } else { "off" };
    terminal::print(format_args!(
        "\nTried {} of {} candidates. Dependent launch is {dependent}.",
        tuned.trials.len(),
        tuned.candidates
    ))?;
    terminal::print(match tuned.tuned_time {
        Some(_) => {
            format!("Network: {} us built in, {} us tuned.", shown(tuned.built_in_time), shown(tuned.tuned_time))
        }
        None => "A simulated card has no times, so these were picked by estimate.".into(),
    })?;
    let Some(cache) = cache else { return Ok(()) };
    terminal::print(terminal::printable(&format!("Saved in {}, which is safe to delete.", cache.display())))
}
