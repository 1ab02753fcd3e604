//! A hand-built graph that makes no sense is an error before it reaches a back end, whatever its numbers.

use gdfc::gradient::{Differentiator, DifferentiatorOptions};
use gdfc::graph::{Graph, Heads, Shape, Value};
use gdfc::weights::{Tensor, Weights};
use gdfc::{Device, Model, Runner, RunnerOptions};

const SMALL: Shape = Shape { height: 3, width: 5, channels: 32 };
/// Twice this wraps around to zero.
const HALF: usize = 1 << (usize::BITS - 1);

#[track_caller]
fn assert_refused(graph: &Graph, weights: &Weights, cause: &str) {
    let device = Device::Cpu;
    let forward = Runner::new(graph, weights, &RunnerOptions { device, ..Default::default() });
    let backward = Differentiator::new(graph, weights, &DifferentiatorOptions { device, ..Default::default() });
    for error in [forward.err(), backward.err()] {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(cause)), "{cause}: {error:?}");
    }
}

fn attend(graph: &mut Graph, x: Value, [count, key_channels, value_channels]: [usize; 3]) -> Value {
    graph.attention("odd", x, Heads { count, key_channels, value_channels })
}

#[test]
fn an_impossible_op_is_named() {
    type Build = fn(&mut Graph, Value) -> Value;
    let cases: [(Build, &str); 12] = [
        (|g, x| g.slice("odd", x, 32, 8), "the slice is out of range"),
        (|g, x| g.slice("odd", x, usize::MAX - 7, 8), "the slice is out of range"),
        (|g, x| g.slice("odd", x, 8, usize::MAX - 7), "a map must have fewer than 2^31"),
        (|g, x| attend(g, x, [1, HALF, 32]), "the heads do not add up"),
        (|g, x| attend(g, x, [HALF + 1, 8, 16]), "a map must have fewer than 2^31"),
        (|g, x| attend(g, x, [0, 8, 16]), "its map is empty"),
        (|g, x| g.conv("odd", x, 8, 0, 1), "a convolution is 1x1"),
        (|g, x| g.conv("odd", x, 8, 3, 0), "a convolution is 1x1"),
        (|g, x| g.dynamic_conv("odd", x, 8, 1, 0), "a dynamic convolution"),
        (|g, x| g.weighted_sum("odd", &[x]), "a weighted sum needs two"),
        (|g, _| g.concat("odd", &[]), "its map is empty"),
        (|g, x| g.decode("odd", &[(x, x, 8)]), "each level needs 64"),
    ];
    for (build, cause) in cases {
        let (mut graph, x) = Graph::new(SMALL);
        build(&mut graph, x);
        assert_refused(&graph, &Weights::seeded(&graph), &format!("layer odd: {cause}"));
    }
}

#[test]
fn a_map_whose_size_wraps_around_is_refused_and_the_largest_models_are_not() {
    let (mut graph, x) = Graph::new(Shape { height: HALF + 1, width: 2, ..SMALL });
    graph.silu("act", x);
    assert_refused(&graph, &Weights::default(), "layer input: a map must have fewer than 2^31");

    for name in ["gdfc-yolo-x:gdfc-depth=4,class-width=1024", "pyolo-x:class-width=1024"] {
        name.parse::<gdfc::Architecture>().unwrap().graph(Model::MAX_CLASSES, "4096".parse().unwrap()).check().unwrap();
    }
}

#[test]
fn weights_of_another_shape_are_refused() {
    // Seeding goes by names, and in a model these belong to other ops.
    let (mut graph, x) = Graph::new(SMALL);
    let x = graph.batch_norm("attn.conv", x);
    graph.eca("m.0.cv2", x);
    let mut weights = Weights::seeded(&graph);
    weights.insert("attn.conv.bias", Tensor::new(vec![8], vec![0.0; 8]).unwrap());
    assert_refused(&graph, &weights, "attn.conv.bias has shape [8], not [32]");
}
