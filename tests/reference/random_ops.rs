//! Each op at seeded random shapes, which no table has.

use fastrand::Rng;
use gdfc::graph::BOX_BINS;
use gdfc::verify::{Case, Outputs, Pattern, Subject, relative_error, tolerance};
use gdfc::weights::Weights;
use gdfc::{Device, FeatureMap};

use crate::unplanned;

const KINDS: u64 = 13;

fn random_case(seed: u64) -> Case {
    let (mut random, kind) = (Rng::with_seed(seed), seed % KINDS);
    let (batch, mut sides) = (random.usize(1..4), [(); 2].map(|()| random.usize(1..24)));
    let (mut views, size, maps) = (random.bool(), 1 + 2 * random.usize(..2), random.usize(2..4));
    let [aligned, other] = [(); 2].map(|()| 8 * random.usize(2..9));
    // Views need whole groups of 8 channels, as some ops always do.
    let [any, filters] = [aligned, other].map(|channels| channels - if views { 0 } else { random.usize(..8) });
    let (channels, subject) = match kind {
        0 => (any, Subject::Conv { filters, size, stride: 1, silu: random.bool() }),
        1 => (any, Subject::Conv { filters, size: 3, stride: 2, silu: random.bool() }),
        2 => {
            views = false;
            (3, Subject::Conv { filters, size: 3, stride: 2, silu: true })
        }
        3 => {
            sides = sides.map(|side| side.next_multiple_of(2));
            (aligned, Subject::Upsampled { coarse: other, filters })
        }
        4 => (any, Subject::Depthwise { size, bare: random.bool() }),
        5 => {
            let (gated, experts) = (random.bool(), random.usize(1..6));
            (if gated { aligned } else { any }, Subject::DynamicConv { filters, size, experts, gated })
        }
        6 => (aligned, if random.bool() { Subject::Scsa } else { Subject::Eca }),
        7 => {
            let (shuffle_first, dynamic_range) = (random.bool(), random.bool());
            (32 * random.usize(1..4), Subject::DySample { shuffle_first, dynamic_range })
        }
        8 => (any, Subject::Wavelet),
        9 => (aligned, Subject::MaxPools { count: random.usize(1..5) }),
        10 => (maps * aligned, Subject::WeightedSum { maps, lifted: false, filters: random.bool().then_some(filters) }),
        11 => {
            let (key, value) = (8 * random.usize(1..5), aligned);
            (random.usize(1..3) * (2 * key + value), Subject::Attention { key, value, position: random.bool() })
        }
        _ => {
            views = false;
            (aligned + other, Subject::Decode { box_inputs: aligned, classes: random.usize(1..40) })
        }
    };
    let input = [batch, sides[0], sides[1], channels];
    Case { family: "random", why: "", input, subject, pattern: Pattern::Textured, residual: false, views }
}

/// The boxes of a level at stride 8.
fn decode(FeatureMap { shape, values }: &FeatureMap) -> Vec<f32> {
    let edge = |(index, logits): (usize, &[f32])| {
        let (pixel, side) = (index / 4 % shape.pixels(), index % 4);
        let odds = logits.iter().map(|logit| logit.exp());
        let reach = odds.clone().enumerate().map(|(bin, odds)| bin as f32 * odds).sum::<f32>() / odds.sum::<f32>();
        let centre = [pixel % shape.width, pixel / shape.width][side % 2] as f32 + 0.5;
        8.0 * if side < 2 { centre - reach } else { centre + reach }
    };
    values.chunks(BOX_BINS).enumerate().map(edge).collect()
}

fn check(device: Device) {
    let mut failures = Vec::new();
    for case in (0..5 * KINDS).map(random_case) {
        let (graph, input) = (case.graph(), case.input_values());
        let weights = Weights::seeded(&graph);
        let found = Outputs::of(&graph, &weights, &input, device, Some(2));
        let found = found.unwrap_or_else(|error| panic!("{case:?}: {error}"));
        let expected = match &unplanned(&graph, &weights, &input)[..] {
            [boxes, classes] => {
                let scores = classes.values.iter().map(|logit| 1.0 / (1.0 + (-logit).exp()));
                vec![("boxes", decode(boxes)), ("scores", scores.collect())]
            }
            maps => vec![("output", maps[0].values.clone())],
        };
        let errors = expected.iter().map(|(name, values)| relative_error(&found.get(name).unwrap().values, values));
        let too_large = errors.filter(|&error| error.is_nan() || error >= tolerance(device));
        failures.extend(too_large.map(|error| format!("{case:?} is off by {error:.1e}")));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

on_cpu_and_cuda!(agree_with_the_unplanned_graph, |devices: &[Device]| check(devices[0]));
