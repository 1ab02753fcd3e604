//! Builds a small graph from the papers' ops, runs it, and takes its gradients.
//!
//! `cargo run --release --example own_graph -- cpu`, or `cuda`

use gdfc::gradient::{Differentiator, DifferentiatorOptions, Gradients};
use gdfc::graph::{Graph, Sampling, Shape};
use gdfc::weights::Weights;
use gdfc::{Device, FeatureMap, Result};

const INPUT: Shape = Shape { height: 14, width: 14, channels: 32 };

fn graph() -> Graph {
    let (mut graph, x) = Graph::new(INPUT);
    let x = graph.scsa("gates", x);
    let bands = graph.haar("bands", x);
    let mixed = graph.dynamic_conv("mix", bands, 4 * INPUT.channels, 1, 4);
    let x = graph.inverse_haar("whole", mixed);
    graph.dysample("larger", x, Sampling::default());
    graph
}

/// The result, and the gradients of half the sum of its squares.
fn differentiate(device: Device) -> Result<(FeatureMap, Gradients)> {
    let graph = graph();
    let options = DifferentiatorOptions { device, ..DifferentiatorOptions::default() };
    let mut network = Differentiator::new(&graph, &Weights::seeded(&graph), &options)?;
    let input = Vec::from_iter((0..INPUT.elements()).map(|index| (index as f32).sin()));
    let result = network.forward(&input)?.remove(0);
    let gradients = network.backward(&[&result.values])?;
    Ok((result, gradients))
}

fn norm(values: &[f32]) -> f32 {
    values.iter().map(|value| value * value).sum::<f32>().sqrt()
}

fn main() -> Result<()> {
    let (result, gradients) = differentiate(std::env::args().nth(1).unwrap_or("auto".into()).parse()?)?;
    println!("result: {:?}, norm {:.4}", result.shape, norm(&result.values));
    println!("gradient by the input: norm {:.4}", norm(&gradients.maps[0].values));
    for (name, gradient) in gradients.parameters.iter() {
        println!("gradient by {name} {:?}: norm {:.4}", gradient.shape(), norm(gradient.values()));
    }
    Ok(())
}

#[test]
fn every_parameter_has_a_gradient() {
    let (result, gradients) = differentiate(Device::Cpu).unwrap();
    assert_eq!(result.shape, Shape { height: 28, width: 28, ..INPUT });
    assert!(gradients.parameters.iter().all(|(_, gradient)| norm(gradient.values()) > 0.0));
}

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn both_devices_agree() {
    let [cpu, cuda] = [Device::Cpu, Device::Cuda(0)].map(|device| differentiate(device).unwrap());
    assert!(gdfc::verify::relative_error(&cuda.0.values, &cpu.0.values) < 1e-2);
    assert!(gdfc::verify::relative_error(&cuda.1.maps[0].values, &cpu.1.maps[0].values) < 1e-2);
}
