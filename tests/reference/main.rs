//! Both back ends against PyTorch, whose results `reference/expected.py` stored in `tests/expected`.
//!
//! Tests are named `ops::conv::cpu`, `ops::conv::cuda` and so on, so a filter picks a family or a device.

/// A module of two tests, which call `$check` with the CPU and with the first card.
macro_rules! on_cpu_and_cuda {
    ($name:ident, $check:expr) => {
        on_cpu_and_cuda!($name, $check, [gdfc::Device::Cuda(0)]);
    };
    ($name:ident, $check:expr, $cards:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn cpu() {
                $check(&[gdfc::Device::Cpu]);
            }

            #[test]
            #[ignore = "needs a GPU or the simulator: run scripts/test"]
            fn cuda() {
                $check(&$cards);
            }
        }
    };
}

mod candidates;
mod detection;
mod embedding;
mod gradients;
mod learning;
mod models;
mod numbers;
mod ops;
mod random_graphs;
mod random_ops;
mod refusals;
mod sizes;
mod wgmma;

use std::path::Path;

use gdfc::gradient::{Differentiator, DifferentiatorOptions};
use gdfc::graph::Graph;
use gdfc::verify::Check;
use gdfc::weights::Weights;
use gdfc::{Device, FeatureMap};
use serde::de::DeserializeOwned;

/// Every card that the driver shows.
fn cards() -> Vec<Device> {
    gdfc::cuda::driver().unwrap().cards.iter().map(|card| Device::Cuda(card.ordinal)).collect()
}

/// A graph's results as training computes them on the CPU: op by op, with no planner and with loops of its own.
fn unplanned(graph: &Graph, weights: &Weights, input: &[f32]) -> Vec<FeatureMap> {
    let batch = input.len() / graph.nodes()[0].shape.elements();
    let options = DifferentiatorOptions { device: Device::Cpu, batch, threads: Some(1), ..Default::default() };
    Differentiator::new(graph, weights, &options).unwrap().forward(input).unwrap()
}

fn expected_bytes(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/expected").join(name)).unwrap()
}

fn expected_list<T: DeserializeOwned>(name: &str) -> Vec<T> {
    serde_json::from_slice(&expected_bytes(name)).unwrap()
}

/// Runs all the titled checks, and fails with every failure at once.
fn assert_all_pass(checks: impl IntoIterator<Item = (String, gdfc::Result<Check>)>) {
    let (mut passes, mut failures) = (0, Vec::new());
    for (title, check) in checks {
        match check {
            Ok(check) if check.passes() => {
                println!("{title}: {} compared, {}", check.differences.len(), check.headline().unwrap());
                passes += 1;
            }
            Ok(check) => failures.push(check.failures().fold(title, |text, wrong| format!("{text}\n    {wrong}"))),
            Err(error) => failures.push(format!("{title}: {error}")),
        }
    }
    assert!(passes > 0 && failures.is_empty(), "{passes} passed, {} failed:\n{}", failures.len(), failures.join("\n"));
}
