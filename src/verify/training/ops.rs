//! The op cases' gradients: on the CPU against PyTorch and finite differences, and on a GPU against the CPU.

use half::f16;
use serde::Serialize;

use super::changed;
use super::record::{self, Entry, FP32_TOLERANCE, Precision, Tensors, distance};
use crate::gradient::{Differentiator, DifferentiatorOptions};
use crate::graph::{Graph, Op};
use crate::verify::{Case, Check, Difference, Pattern, Subject, tolerance};
use crate::weights::{Tensor, Weights, noise};
use crate::{Device, FeatureMap, Result};

/// With fewer values a channel, batch norm's gradient is mostly cancellation.
const FEWEST_SAMPLES: usize = 16;
/// Elements that a finite difference moves. With few, it seldom crosses a kink of max pooling or of DySample.
const MOVED: usize = 12;
/// Small steps drown in FP32's rounding and large ones meet curvature, so each is tried until one agrees.
const STEPS: [f32; 5] = [3e-3, 3e-2, 5e-4, 1e-2, 1e-1];
/// A bias moves every sample, so some cross a kink at any step. Of so many results that move, the one that bends most
/// is left out of both sides.
const RESULTS_A_KINK: usize = 100;
const FINITE_TOLERANCE: f64 = 1e-2;
const INPUT: &str = "input";

/// The gradient of the sum of a case's results, each weighed by noise. Inputs and weights are exact in FP16, since
/// rounding them would move maxima and samples across kinks.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct GradientCase {
    #[serde(flatten)]
    pub case: Case,
    pub batch_statistics: bool,
}

/// Ops that a [`Runner`](crate::Runner) has only inside others.
fn haar() -> Vec<Case> {
    vec![
        Case::new("even sides", [2, 6, 10, 16], Subject::Haar),
        Case::new("odd sides in views", [3, 7, 5, 24], Subject::Haar).in_views(),
        Case::new("one pixel", [2, 1, 1, 8], Subject::Haar),
        Case::new("inverse", [2, 3, 5, 32], Subject::InverseHaar),
        Case::new("inverse in views", [3, 4, 1, 96], Subject::InverseHaar).in_views(),
    ]
}

pub fn cases() -> impl Iterator<Item = (String, GradientCase)> {
    let haar = haar().into_iter().map(|case| Case { family: "haar", ..case });
    haar.chain(crate::verify::cases()).flat_map(|case| {
        let graph = case.graph();
        let norms = graph.nodes().iter().filter(|node| matches!(node.op, Op::BatchNorm(_)));
        let samples = norms.map(|node| case.batch() * node.shape.pixels()).min().unwrap_or(0);
        let has_statistics = samples >= FEWEST_SAMPLES && case.pattern != Pattern::Flat;
        [(false, ""), (true, ", training")].into_iter().take(1 + usize::from(has_statistics)).map(
            move |(batch_statistics, suffix)| {
                (format!("gradient/{}{suffix}", case.name()), GradientCase { case, batch_statistics })
            },
        )
    })
}

fn exact(value: f32) -> f32 {
    f16::from_f32(value).to_f32()
}

/// A case that has run forward and backward on one device.
struct Run {
    differentiator: Differentiator,
    weights: Weights,
    input: Vec<f32>,
    output_gradients: Vec<Vec<f32>>,
    /// The results, and the gradients under the names of what they belong to.
    tensors: Tensors,
}

impl GradientCase {
    fn run(&self, graph: &Graph, device: Device, threads: Option<usize>) -> Result<Run> {
        let (batch, batch_statistics) = (self.case.batch(), self.batch_statistics);
        let options = DifferentiatorOptions { device, batch, threads, batch_statistics, ..Default::default() };
        let weights = changed(&Weights::seeded(graph), |_, values| values.iter_mut().for_each(|x| *x = exact(*x)));
        let (mut differentiator, input) = (Differentiator::new(graph, &weights, &options)?, self.case.input_values());

        let (mut tensors, mut output_gradients) = (Tensors::new(), Vec::new());
        for (index, FeatureMap { values, .. }) in differentiator.forward(&input)?.into_iter().enumerate() {
            let name = format!("result {index}");
            output_gradients.push(noise(&name).take(values.len()).map(exact).collect());
            tensors.insert(name, values);
        }
        let mut gradients = differentiator.backward(&output_gradients)?;
        tensors.insert(INPUT.into(), gradients.maps.remove(0).values);
        for parameter in graph.parameters().iter().filter(|parameter| parameter.trainable) {
            tensors.insert(parameter.name.clone(), gradients.parameters[&parameter.name].values().to_vec());
        }
        Ok(Run { differentiator, weights, input, output_gradients, tensors })
    }

    pub(super) fn check(&self, record: &str, device: Device, threads: Option<usize>) -> Result<Check> {
        let (graph, is_block) = (self.case.graph(), self.case.family == "block");
        let mut cpu = self.run(&graph, Device::Cpu, threads)?;
        let expected = std::mem::take(&mut cpu.tensors);
        let entries = record::entries(record, &expected)?;
        if device == Device::Cpu {
            let mut differences: Vec<_> = entries.iter().map(|entry| entry.against_pytorch(FP32_TOLERANCE)).collect();
            for entry in entries.iter().filter(|entry| !is_block && !entry.name.starts_with("result")) {
                differences.push(cpu.finite_difference(entry)?);
            }
            return Ok(record::check(differences, [(device, expected)]));
        }

        let actual = self.run(&graph, device, threads)?.tensors;
        let compare = |entry: &Entry| Difference {
            tensor: entry.name.into(),
            against: "the CPU path".into(),
            error: distance(&actual[entry.name], entry.values) / entry.size,
            // Inside a block, rounded maps reach the kinks and the cancelling sums.
            tolerance: tolerance(device).max(if is_block { entry.twice_pytorchs_error(Precision::Fp16) } else { 0.0 }),
        };
        let differences = entries.iter().map(compare).collect();
        Ok(record::check(differences, [(device, actual), (Device::Cpu, expected)]))
    }
}

impl Run {
    /// The results, with one tensor moved so far along a direction, which lists elements and their shares of the step.
    fn moved(&mut self, name: &str, direction: &[(usize, f32)], step: f32) -> Result<Vec<f32>> {
        let (mut input, mut weights) = (self.input.clone(), self.weights.clone());
        let shift = |values: &mut [f32]| direction.iter().for_each(|&(index, share)| values[index] += share * step);
        match self.weights.get(name) {
            Some(tensor) => {
                let mut values = tensor.values().to_vec();
                shift(&mut values);
                weights.insert(name, Tensor::new(tensor.shape().to_vec(), values)?);
            }
            None => shift(&mut input),
        }
        self.differentiator.set_weights(&weights)?;
        Ok(self.differentiator.forward(&input)?.into_iter().flat_map(|map| map.values).collect())
    }

    /// One tensor's gradient after a forward pass, with these weights on all the results in turn.
    fn gradient(&mut self, name: &str, mut weights: &[f32]) -> Result<Vec<f32>> {
        let part = |own: &Vec<f32>| weights.split_off(..own.len()).expect("a weight a result");
        let mut gradients = self.differentiator.backward(&Vec::from_iter(self.output_gradients.iter().map(part)))?;
        Ok(gradients.parameters.get(name).map_or_else(|| gradients.maps.remove(0).values, |own| own.values().to_vec()))
    }

    /// How far the gradient's slope along a direction is from that between a step ahead and a step behind.
    fn slope_gap(&mut self, name: &str, direction: &[(usize, f32)], step: f32) -> Result<f64> {
        let (ahead, behind) = (self.moved(name, direction, step)?, self.moved(name, direction, -step)?);
        let (here, mut weights) = (self.moved(name, direction, 0.0)?, self.output_gradients.concat());
        let mut moving = Vec::from_iter((0..here.len()).filter(|&at| ahead[at] != behind[at]));
        let (kinks, bend) =
            (moving.len() / RESULTS_A_KINK, |at: usize| (ahead[at] + behind[at] - 2.0 * here[at]).abs());
        if kinks > 0 {
            let (bent, ..) = moving.select_nth_unstable_by(kinks, |&a, &b| bend(b).total_cmp(&bend(a)));
            bent.iter().for_each(|&at| weights[at] = 0.0);
        }
        let rise: f64 = moving.iter().map(|&at| f64::from((ahead[at] - behind[at]) * weights[at])).sum();
        let gradient = self.gradient(name, &weights)?;
        let slope: f64 = direction.iter().map(|&(index, share)| f64::from(gradient[index] * share)).sum();
        Ok((rise / f64::from(2.0 * step) - slope).abs())
    }

    /// The error is relative to the slope that such a direction usually has.
    fn finite_difference(&mut self, Entry { name, values: gradient, size, .. }: &Entry) -> Result<Difference> {
        let place = |draw: f32| ((f64::from(draw) + 1.0) / 2.0 * gradient.len() as f64) as usize;
        let draws = noise(&format!("{name} places")).zip(noise(&format!("{name} shares")));
        let direction: Vec<_> = draws.take(MOVED).map(|(draw, share)| (place(draw), share)).collect();
        let usual = size * (MOVED as f64 / 3.0 / gradient.len() as f64).sqrt();

        let mut error = f64::INFINITY;
        for step in STEPS {
            error = error.min(self.slope_gap(name, &direction, step)? / usual);
            if error < FINITE_TOLERANCE {
                break;
            }
        }
        Ok(Difference {
            tensor: (*name).into(),
            against: "finite differences".into(),
            error,
            tolerance: FINITE_TOLERANCE,
        })
    }
}
