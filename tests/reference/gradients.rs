//! The training checks of `gdfc verify`. `GDFC_TEST_CASE=ragged` keeps only those with that text in their name.

use std::collections::HashSet;
use std::io::Write;

use gdfc::Device;
use gdfc::graph::Graph;
use gdfc::verify::{TrainingSubject, training_checks};

use crate::{assert_all_pass, cards};

fn check(start: &str, devices: &[Device]) {
    let filter = std::env::var("GDFC_TEST_CASE").unwrap_or_default();
    let mut chosen = training_checks();
    chosen.retain(|check| check.name.starts_with(start) && check.name.contains(&filter));
    let runs = chosen.iter().flat_map(|check| devices.iter().map(move |&device| (check, device)));
    assert_all_pass(runs.map(|(check, device)| {
        let mut result = check.run(device, None);
        if let (Some(miss), Ok(result)) = (check.known_miss(device), &mut result) {
            #[expect(clippy::explicit_write, reason = "the harness would swallow what `eprintln!` says")]
            writeln!(std::io::stderr(), "skipped {} of {}: {}", miss.tensor, check.name, miss.reason).unwrap();
            result.differences.retain(|difference| !difference.tensor.ends_with(miss.tensor));
        }
        (format!("{device} {}", check.name), result)
    }));
}

macro_rules! groups {
    ($($name:ident: $start:literal $(on $cards:expr)?,)+) => {
        const STARTS: &[&str] = &["amp/", "collage/", $($start),+];
        $(on_cpu_and_cuda!($name, |devices| check($start, devices) $(, $cards)?);)+
    };
}

// Only the kernels that use tensor cores differ between cards.
groups! {
    elementwise: "gradient/elementwise/",
    stem: "gradient/stem/" on cards(),
    conv: "gradient/conv/" on cards(),
    depthwise: "gradient/depthwise/",
    max_pool: "gradient/max_pool/",
    attention: "gradient/attention/" on cards(),
    decode: "gradient/decode/",
    scsa: "gradient/scsa/",
    dynamic_conv: "gradient/dynamic_conv/",
    dysample: "gradient/dysample/",
    haar: "gradient/haar/",
    wavelet: "gradient/wavelet/",
    eca: "gradient/eca/",
    weighted_sum: "gradient/weighted_sum/",
    block: "gradient/block/",
    loss: "loss/",
    step: "step/",
    update: "update/",
}

#[test]
#[ignore = "tells nothing new on a CPU without BF16 instructions: run scripts/test"]
fn steps_with_bf16_products() {
    check("amp/", &[Device::Cpu]);
}

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn cuda_draws_the_cpus_collages() {
    check("collage/", &[Device::Cuda(0)]);
}

/// Cases of whole blocks take no finite differences.
#[test]
fn every_op_of_the_models_meets_finite_differences() {
    let kinds = |graph: Graph| Vec::from_iter(graph.nodes().iter().map(|node| std::mem::discriminant(&node.op)));
    let (mut tested, mut used) = (HashSet::new(), HashSet::new());
    for check in training_checks() {
        match check.subject {
            TrainingSubject::Op(op) if op.case.family != "block" => tested.extend(kinds(op.case.graph())),
            TrainingSubject::Step(step) => used.extend(kinds(step.graph().unwrap())),
            _ => {}
        }
    }
    assert!(!used.is_empty() && used.is_subset(&tested), "{:?}", used.difference(&tested));
}

#[test]
fn every_check_has_a_name_of_its_own_and_a_test() {
    let mut names = HashSet::new();
    for check in training_checks() {
        let is_tested = STARTS.iter().any(|start| check.name.starts_with(start));
        assert!(is_tested && names.insert(check.name.clone()), "{}", check.name);
    }
}
