//! Graphs that no model has.

use fastrand::Rng;

use super::*;
use crate::frame::letterbox::PADDING;
use crate::graph::{BOX_BINS, Graph, Shape, Value};
use crate::weights::{Weights, noise};
use crate::{Device, Error, Result};

const IMAGE: Shape = Shape { height: 3, width: 5, channels: 3 };

fn differentiator(graph: &Graph, watched: &[&str]) -> Result<Differentiator> {
    let watched = watched.iter().map(|&label| label.into()).collect();
    let options = DifferentiatorOptions { device: Device::Cpu, threads: Some(1), watched, ..Default::default() };
    Differentiator::new(graph, &Weights::seeded(graph), &options)
}

fn learner(graph: &Graph) -> Result<Learner> {
    let options = LearnerOptions { device: Device::Cpu, threads: Some(1), batch: 1, ..Default::default() };
    Learner::new(graph, &Weights::seeded(graph), &options)
}

/// The input, the result, the result's gradient, and the gradient of the input or of the watched label.
fn run(graph: &Graph, watched: &[&str]) -> Result<[Vec<f32>; 4]> {
    let mut network = differentiator(graph, watched)?;
    let input = Vec::from_iter(noise("input").take(graph.nodes()[0].shape.elements()));
    let result = network.forward(&input)?.remove(0).values;
    let seed = Vec::from_iter(noise("seed").take(result.len()));
    let gradient = network.backward(&[&seed])?.maps.remove(0).values;
    Ok([input, result, seed, gradient])
}

/// One count in four need not be aligned.
fn channels(random: &mut Rng) -> usize {
    if random.u8(..4) == 0 { random.usize(1..20) } else { 8 * random.usize(1..4) }
}

fn linear_graph(random: &mut Rng) -> Graph {
    let input = Shape { height: random.usize(1..8), width: random.usize(1..8), channels: channels(random) };
    let (mut graph, mut x) = Graph::new(input);
    let mut earlier: Vec<Value> = Vec::new();
    for index in 0..random.usize(3..9) {
        let (layer, shape) = (&format!("layer{index}"), graph.node(x).shape);
        earlier.push(x);
        earlier.retain(|&value| Shape { channels: shape.channels, ..graph.node(value).shape } == shape);
        let other = earlier[random.usize(..earlier.len())];
        x = match random.usize(..8) {
            0 => graph.conv(layer, x, channels(random), 1, 1),
            1 => graph.conv(layer, x, channels(random), 3, random.usize(1..3)),
            2 => graph.depthwise(layer, x, 3),
            3 if shape.pixels() < 50 => graph.upsample(layer, x),
            4 | 5 => graph.concat(layer, &[other, x]),
            6 => {
                let first = channels(random) % shape.channels;
                graph.slice(layer, x, first, channels(random).min(shape.channels - first))
            }
            _ => {
                let y = graph.conv(layer, x, graph.channels(other), 3, 1);
                graph.add(layer, other, y)
            }
        };
    }
    graph
}

/// For a linear `f` with the gradient `g`, `f(x) . y` is `x . g(y)`.
#[test]
fn a_random_linear_graph_is_refused_or_its_gradient_is_its_transpose() {
    let mut refused = 0;
    for case in 0..200 {
        let [input, result, seed, gradient] = match run(&linear_graph(&mut Rng::with_seed(case)), &[]) {
            Err(Error::Unsupported { .. }) => {
                refused += 1;
                continue;
            }
            other => other.unwrap(),
        };
        let products = |a: &[f32], b: &[f32]| Vec::from_iter(a.iter().zip(b).map(|(a, b)| f64::from(a * b)));
        let (forward, backward) = (products(&result, &seed), products(&input, &gradient));
        let gap = forward.iter().sum::<f64>() - backward.iter().sum::<f64>();
        let size = forward.iter().chain(&backward).map(|term| term * term).sum::<f64>().sqrt();
        // FP32 loses about 1e-6 of each term, and a share that is left out costs about the whole size.
        assert!(gap.abs() <= 1e-4 * (1.0 + size), "case {case}: {gap} of {size}");
    }
    assert!((5..150).contains(&refused), "{refused}");
}

#[test]
fn a_watched_concat_or_slice_has_the_gradient_of_its_own_readers_alone() {
    for is_concat in [false, true] {
        let (mut graph, x) = Graph::new(IMAGE);
        let source = graph.conv("source", x, 8, 1, 1);
        let same = if is_concat { graph.concat("same", &[source]) } else { graph.slice("same", source, 0, 8) };
        graph.label("same", same);
        graph.add("sum", source, same);
        let [.., seed, gradient] = run(&graph, &["same"]).unwrap();
        assert_eq!(gradient, seed);
    }
}

#[test]
fn an_image_can_be_watched() {
    let (mut graph, x) = Graph::new(IMAGE);
    graph.label("image", x);
    graph.conv("stem", x, 8, 3, 2);
    assert_eq!(run(&graph, &["image"]).unwrap(), run(&graph, &[]).unwrap());
}

/// A head of two classes, with so many levels that are all the same one.
fn detector(levels: usize, stride: usize) -> Graph {
    let (mut graph, x) = Graph::new(IMAGE);
    let x = graph.silu("first", x);
    let level = (graph.linear("boxes", x, 4 * BOX_BINS), graph.linear("classes", x, 2), stride);
    let anchors = graph.decode("head", &vec![level; levels]);
    graph.label("anchors", anchors);
    graph
}

#[test]
fn what_would_get_a_wrong_gradient_is_refused() {
    let two_convs = |names: [&str; 2], filters| {
        let (mut graph, x) = Graph::new(IMAGE);
        let parts = names.map(|layer| graph.conv(layer, x, filters, 1, 1));
        graph.concat("both", &parts);
        graph
    };
    for (error, cause) in [
        (differentiator(&two_convs(["a", "b"], 12), &[]).err(), "layer both: the channels of each part"),
        (differentiator(&two_convs(["a", "a"], 8), &[]).err(), "two layers have the parameter a.weight"),
        (differentiator(&detector(1, 1), &["anchors"]).err(), "layer head: decoding has no gradient"),
        (learner(&detector(2, 1)).err(), "logits of its own"),
        (learner(&detector(1, 0)).err(), "stride"),
    ] {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(cause)), "{cause}: {error:?}");
    }
}

#[test]
fn a_learner_draws_its_input_whatever_reads_it_and_refuses_what_it_cannot_index() {
    let mut learner = learner(&detector(1, 1)).unwrap();
    let collage = Collage { pieces: Vec::new(), hsv: Collage::SAME_COLOURS };
    let example = |class, bounds| Example { collage: collage.clone(), truths: vec![Truth { class, bounds }] };
    let (bounds, grey) = ([0.0, 0.0, 4.0, 3.0], f32::from(PADDING) / 255.0);
    learner.step(&[example(1, bounds)], 1.0).unwrap();
    assert_eq!(learner.input().unwrap(), [grey, grey, grey, 0.0].repeat(IMAGE.pixels()));

    let piece = |pixels, columns| {
        let photo = Pixels { key: 0, width: 2, height: 2, values: vec![[0; 4]; pixels] }.into();
        let pieces = vec![Piece { photo, columns, rows: 0..1, origin: [0.0; 2], step: [1.0; 2] }];
        Example { collage: Collage { pieces, ..collage.clone() }, truths: Vec::new() }
    };
    learner.step(&[piece(4, 0..5)], 1.0).unwrap();
    for wrong in [example(2, bounds), example(0, [f32::NAN; 4]), piece(3, 0..5), piece(4, 0..6)] {
        assert!(learner.step(&[wrong], 1.0).is_err());
    }
    assert!(learner.step(&[], 1.0).is_err());
}
