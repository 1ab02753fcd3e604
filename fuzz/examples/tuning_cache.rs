//! The file that `gdfc tune` leaves, for a small graph on a card or the simulator. Whatever it holds, the result is right.
#![no_main]

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use gdfc::graph::{Graph, Shape};
use gdfc::verify::{relative_error, tolerance};
use gdfc::weights::Weights;
use gdfc::{Device, Memory, Runner, RunnerOptions};
use libfuzzer_sys::fuzz_target;

const CARD: Device = Device::Cuda(0);
const INPUT: Shape = Shape { height: 4, width: 4, channels: 32 };

static NETWORK: LazyLock<(Graph, Weights)> = LazyLock::new(|| {
    let (mut graph, x) = Graph::new(INPUT);
    let x = graph.conv("wide", x, 32, 3, 1);
    let x = graph.depthwise("each", x, 3);
    let x = graph.conv("mix", x, 32, 1, 1);
    graph.label("result", x);
    let weights = Weights::seeded(&graph);
    (graph, weights)
});
static CACHE: LazyLock<PathBuf> = LazyLock::new(|| {
    let tuned = gdfc::cuda::tune(&NETWORK.0, &NETWORK.1, 0, 1, None).unwrap();
    tuned.cache_path.expect("GDFC_CACHE_DIR is set")
});
static ALREADY_RUN: LazyLock<Mutex<HashSet<Vec<String>>>> = LazyLock::new(Mutex::default);

fn runner(device: Device) -> Runner {
    Runner::new(&NETWORK.0, &NETWORK.1, &RunnerOptions { device, memory: Memory::Separate, ..Default::default() })
        .unwrap()
}

fn result(mut runner: Runner) -> Vec<f32> {
    runner.set_input(&Vec::from_iter((0..INPUT.elements()).map(|index| (index as f32).sin()))).unwrap();
    runner.run().unwrap();
    runner.layer("result").unwrap().unwrap().values
}

fuzz_target!(|contents: &[u8]| {
    fs::write(&*CACHE, contents).unwrap();
    let tuned = runner(CARD);
    let choices: Vec<_> = tuned.launches().unwrap().into_iter().map(|launch| launch.choice).collect();
    if ALREADY_RUN.lock().unwrap().insert(choices.clone()) {
        println!("running {choices:?}");
        assert!(relative_error(&result(tuned), &result(runner(Device::Cpu))) < tolerance(CARD));
    }
});
