//! A learner's use of the driver.

use gdfc::gradient::{Learner, Optimizer, Update};
use gdfc::graph::{BOX_BINS, Graph, Sampling, Shape};
use gdfc::verify::StepCase;
use gdfc::{Device, Error};

use crate::simulator::{calls_during, fail, live};

const UPDATE: Update = Update {
    optimizer: Optimizer::Sgd { momentum: 0.9 },
    rates: [0.01; 3],
    decay: 0.0,
    loss_scale: 1.0,
    clip: 10.0,
    average_decay: 0.9,
};

fn case() -> StepCase {
    StepCase { size: [16, 16], ..StepCase::new(None) }.with_truths(&[2, 1])
}

/// Of two convolutions, DySample and a bare head.
fn learner(case: &StepCase) -> gdfc::Result<Learner> {
    let (mut graph, image) = Graph::new(Shape { height: case.size[0], width: case.size[1], channels: 3 });
    let x = graph.conv("model.0", image, 16, 3, 2);
    let x = graph.conv("model.1", x, 32, 3, 2);
    let x = graph.dysample("model.2", x, Sampling::default());
    let boxes = graph.linear("model.3.cv2.0.2", x, 4 * BOX_BINS);
    let classes = graph.linear("model.3.cv3.0.2", x, case.classes);
    graph.decode("model.3", &[(boxes, classes, 2)]);
    Learner::new(&graph, &case.weights(&graph), &case.options(Device::Cuda(0)))
}

/// Timing repeats each launch, and the lists of DySample's gradient must still have ends afterwards.
#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn timing_the_launches_of_dysample_ends() {
    let case = case();
    let mut learner = learner(&case).unwrap();
    let launches = learner.launches().unwrap();
    assert!(launches.iter().any(|launch| launch.name == "sample_input_gradient"));
    assert_eq!(learner.time_launches(&case.examples(), &UPDATE).unwrap().len(), launches.len());
}

#[test]
#[ignore = "needs the simulator: run scripts/test"]
fn a_failing_call_is_an_error_that_leaks_nothing_but_photos_need_no_room() {
    let case = case();
    let examples = case.examples();
    let whole_life = || -> gdfc::Result<_> {
        let mut learner = learner(&case)?;
        Ok((learner.step(&examples, UPDATE.loss_scale)?, learner.update(&UPDATE)?.to_bits()))
    };
    // Modules stay loaded for good.
    let expected = whole_life().unwrap();
    let before = live();
    let functions = [
        c"cuStreamCreate",
        c"cuMemGetInfo",
        c"cuMemAlloc",
        c"cuMemHostAlloc",
        c"cuMemsetD8Async",
        c"cuMemcpyHtoDAsync",
        c"cuMemcpyDtoHAsync",
        c"cuGraphInstantiateWithFlags",
        c"cuGraphLaunch",
    ];
    let mut survived = Vec::new();
    for (function, calls) in functions.into_iter().zip(calls_during(functions, || drop(whole_life().unwrap()))) {
        assert!(calls > 0, "{function:?}");
        for nth in 1..=calls {
            fail(function, nth);
            match whole_life() {
                Ok(results) => survived.push((function, results)),
                Err(error) => assert!(matches!(error, Error::Cuda { .. }), "{function:?} {nth}: {error}"),
            }
            assert_eq!(live(), before, "{function:?} {nth}");
        }
    }
    assert_eq!(survived, [(c"cuMemAlloc", expected)], "only the photos' cache may be done without");
}
