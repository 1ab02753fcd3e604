//! Seeded random graphs, whose wiring no model has: they try the planner's fusions, views and reuse of memory.

use fastrand::Rng;
use gdfc::graph::{BOX_BINS, Graph, Shape, Value};
use gdfc::verify::{Outputs, relative_error, tolerance};
use gdfc::weights::{Weights, noise};
use gdfc::{Device, Memory, Runner, RunnerOptions};

use crate::unplanned;

/// So many of the first kinds of layer are convolutions, slices, sums and concats, which a GPU joins into long chains.
const CHAINING_KINDS: usize = 9;
const ALL_KINDS: usize = 18;

/// A graph and its last value.
fn random_graph(seed: usize, kinds: usize) -> (Graph, Value) {
    let mut random = Rng::with_seed(seed as u64);
    let input = Shape { height: random.usize(1..20), width: random.usize(1..28), channels: 8 * random.usize(1..6) };
    let (mut graph, mut x) = Graph::new(input);
    let mut earlier: Vec<Value> = Vec::new();
    for index in 0..random.usize(3..9) {
        let (layer, shape, filters) = (&format!("layer{index}"), graph.node(x).shape, 8 * random.usize(1..7));
        earlier.push(x);
        earlier.retain(|&value| graph.node(value).shape.pixels() == shape.pixels());
        let other = earlier[random.usize(..earlier.len())];
        x = match random.usize(..kinds) {
            0 => graph.conv(layer, x, filters, 1, 1),
            1 => graph.conv(layer, x, filters, 3, 1),
            2 => graph.conv(layer, x, filters, 3, 2),
            3 => graph.depthwise(layer, x, 3),
            4 => graph.dynamic_conv(layer, x, filters, 1 + 2 * random.usize(..2), random.usize(1..4)),
            5 => graph.silu(layer, x),
            6 => graph.concat(layer, &[other, x]),
            7 => {
                let first = 8 * random.usize(..shape.channels / 8);
                graph.slice(layer, x, first, 8 * random.usize(1..=(shape.channels - first) / 8))
            }
            8 => {
                let y = graph.conv(layer, x, graph.channels(other), 3, 1);
                graph.add(layer, other, y)
            }
            9 => graph.batch_norm(layer, x),
            10 => graph.max_pool(layer, x),
            11 => graph.eca(layer, x),
            12 => graph.wavelet_conv(layer, x),
            13 if (16..=128).contains(&shape.channels) => graph.scsa(layer, x),
            14 => {
                let y = graph.linear(&format!("{layer}.0"), x, graph.channels(other));
                graph.weighted_sum(layer, &[other, y])
            }
            15 if shape.height.is_multiple_of(2) && shape.width.is_multiple_of(2) => {
                let coarse = graph.conv(&format!("{layer}.0"), other, filters, 3, 2);
                let upsampled = graph.upsample(layer, coarse);
                let both = graph.concat(layer, &[upsampled, x]);
                graph.linear(layer, both, filters)
            }
            _ => {
                let branch = graph.conv(layer, other, filters, 1, 1);
                graph.concat(layer, &[x, branch])
            }
        };
    }
    (graph, x)
}

/// Its result is labelled `output`.
fn ending_in_a_map(seed: usize, kinds: usize) -> Graph {
    let (mut graph, x) = random_graph(seed, kinds);
    let output = graph.linear("last", x, 16);
    graph.label("output", output);
    graph
}

fn input(graph: &Graph, batch: usize) -> Vec<f32> {
    noise("input").take(batch * graph.nodes()[0].shape.elements()).collect()
}

fn output(graph: &Graph, input: &[f32], device: Device) -> Vec<f32> {
    Outputs::of(graph, &Weights::seeded(graph), input, device, Some(2)).unwrap().get("output").unwrap().values.clone()
}

#[test]
fn the_cpu_agrees_with_the_unplanned_graph_however_it_is_planned() {
    for seed in 0..200 {
        let graph = ending_in_a_map(seed, ALL_KINDS);
        let input = input(&graph, 1 + seed % 2);
        let expected = unplanned(&graph, &Weights::seeded(&graph), &input);
        let error = relative_error(&output(&graph, &input, Device::Cpu), &expected[0].values);
        assert!(error < tolerance(Device::Cpu), "seed {seed}: {error}");
    }
}

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn cuda_agrees_with_the_cpu_however_it_fuses() {
    let cards = gdfc::cuda::driver().unwrap().cards.len();
    for seed in 0..30 {
        let (graph, ordinal, batch) = (ending_in_a_map(seed, CHAINING_KINDS), seed % cards, 1 + seed % 2);
        let input = input(&graph, batch);
        let [found, expected] = [Device::Cuda(ordinal), Device::Cpu].map(|device| output(&graph, &input, device));
        let error = relative_error(&found, &expected);
        assert!(error < tolerance(Device::Cuda(ordinal)), "seed {seed}: {error}");
        crate::candidates::try_all(&format!("seed {seed}"), &graph, ordinal, batch);
    }
}

// Only predictions can be read from an arena, so these graphs end by decoding.
on_cpu_and_cuda!(reusing_memory_changes_no_bit, |devices: &[Device]| {
    let device = devices[0];
    for seed in 0..if device == Device::Cpu { 100 } else { 20 } {
        let (mut graph, x) = random_graph(seed, ALL_KINDS);
        let branch = graph.conv("branch", x, 16, 3, 1);
        let level = (graph.linear("boxes", branch, 4 * BOX_BINS), graph.linear("scores", x, 3), 8);
        graph.decode("head", &[level]);
        let [shared, separate] = [Memory::Arena, Memory::Separate].map(|memory| {
            let options = RunnerOptions { device, batch: 2, threads: Some(2), memory, ..RunnerOptions::default() };
            let mut runner = Runner::new(&graph, &Weights::seeded(&graph), &options).unwrap();
            runner.set_input(&input(&graph, 2)).and_then(|()| runner.run()).unwrap();
            runner.predictions().unwrap()
        });
        assert!(shared == separate, "seed {seed}");
    }
});
