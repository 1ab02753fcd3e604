//! What must hold of a few training steps, with no stored result.

use gdfc::gradient::{Differentiator, DifferentiatorOptions, Learner, LearnerOptions, Optimizer, State, Update};
use gdfc::graph::{Graph, Sampling, Shape};
use gdfc::verify::{StepCase, relative_error};
use gdfc::weights::{Tensor, Weights};
use gdfc::{Device, Memory};

const FAMILIES: [&str; 4] = ["gdfc-yolo-n", "yolo11-n", "pyolo-n", "yolov8-n"];
const STATES: [State; 5] =
    [State::Parameters, State::Gradients, State::FirstMoments, State::SecondMoments, State::Average];

fn learner(case: &StepCase, options: &LearnerOptions) -> Learner {
    let graph = case.graph().unwrap();
    Learner::new(&graph, &case.weights(&graph), options).unwrap()
}

/// Without decay, only a gradient moves a parameter.
fn update(case: &StepCase, optimizer: Optimizer, rate: f32) -> Update {
    Update { optimizer, rates: [rate; 3], decay: 0.0, loss_scale: case.loss_scale, clip: 10.0, average_decay: 0.9 }
}

const ADAM: Optimizer = Optimizer::AdamW { betas: [0.9, 0.999], corrections: [0.1, 0.001] };

/// The loss terms of each step.
fn train(learner: &mut Learner, case: &StepCase, update: &Update, steps: usize) -> Vec<[f32; 3]> {
    let (examples, loss) = (case.examples(), case.options(learner.device()).loss);
    let step = |_| {
        let sums = learner.step(&examples, case.loss_scale).unwrap();
        assert!(learner.update(update).unwrap().is_finite());
        loss.terms(&sums)
    };
    (0..steps).map(step).collect()
}

fn bits(weights: &Weights) -> Vec<u32> {
    weights.iter().flat_map(|(_, tensor)| tensor.values()).map(|value| value.to_bits()).collect()
}

fn all_bits(learner: &mut Learner) -> [Vec<u32>; 5] {
    STATES.map(|state| bits(&learner.export(state).unwrap()))
}

#[test]
fn a_step_changes_every_tensor_but_the_frozen() {
    for (model, frozen) in FAMILIES.into_iter().flat_map(|model| [(model, &[][..]), (model, &["model.1", "model.4"])]) {
        let case = StepCase { frozen, ..StepCase::new(Some(model)) };
        let mut learner = learner(&case, &case.options(Device::Cpu));
        let before = learner.export(State::Parameters).unwrap();
        train(&mut learner, &case, &update(&case, ADAM, 0.01), 1);
        for (name, after) in learner.export(State::Parameters).unwrap().iter() {
            let is_frozen = frozen.iter().any(|layer| name.starts_with(&format!("{layer}.")));
            assert_eq!(*after == before[name], is_frozen, "{model} {name}");
        }
    }
}

#[test]
fn threads_change_no_bit() {
    for (model, amp) in FAMILIES.into_iter().flat_map(|model| [(model, false), (model, true)]) {
        let case = StepCase { batch: 3, ..StepCase::new(Some(model)) }.with_truths(&[6, 0, 40]);
        let [one, two, three] = [1, 2, 3].map(|threads| {
            let options = LearnerOptions { threads: Some(threads), amp, ..case.options(Device::Cpu) };
            let mut learner = learner(&case, &options);
            (train(&mut learner, &case, &update(&case, ADAM, 0.001), 2), all_bits(&mut learner))
        });
        assert!(one == two && one == three, "{model}, amp {amp}");
    }
}

on_cpu_and_cuda!(a_gradient_that_is_not_finite_changes_nothing, |devices: &[Device]| {
    let case = StepCase::new(None);
    let mut learner = learner(&case, &case.options(devices[0]));
    train(&mut learner, &case, &update(&case, ADAM, 0.01), 1);
    let before = all_bits(&mut learner);
    for (optimizer, poison) in [(ADAM, f32::NAN), (Optimizer::Sgd { momentum: 0.9 }, f32::NEG_INFINITY)] {
        let mut gradients = learner.export(State::Gradients).unwrap();
        gradients.insert("model.3.bn.bias", Tensor::new(vec![24], [&[1.0; 23][..], &[poison]].concat()).unwrap());
        learner.import(State::Gradients, &gradients).unwrap();
        assert!(!learner.update(&update(&case, optimizer, 0.01)).unwrap().is_finite());
        assert!(all_bits(&mut learner) == before);
    }
});

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn cuda_follows_the_cpus_losses() {
    // With a few truths, one anchor that changes hands sends two runs apart, even two on the CPU. Many dilute that.
    let case = StepCase { size: [64, 96], ..StepCase::new(Some("gdfc-yolo-n")) }.with_truths(&[40, 39]);
    let sgd = update(&case, Optimizer::Sgd { momentum: 0.9 }, 0.0005);
    let [cpu, cuda] =
        [Device::Cpu, Device::Cuda(0)].map(|device| train(&mut learner(&case, &case.options(device)), &case, &sgd, 4));
    println!("{cpu:?}\n{cuda:?}");
    // Unless the loss falls by much more than the tolerance, a card that learnt nothing would pass.
    assert!(relative_error(&cpu[0], &cpu[3]) > 0.1, "{cpu:?}");
    assert!(cpu.iter().zip(&cuda).all(|(cpu, cuda)| relative_error(cuda, cpu) < 0.03), "{cpu:?}\n{cuda:?}");
}

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn cuda_repeats_bit_for_bit_wherever_its_maps_lie() {
    let network = StepCase { size: [32, 64], ..StepCase::new(Some("gdfc-yolo-n")) };
    for (case, steps) in [(StepCase::new(None).with_truths(&[300, 5]), 2), (network.with_truths(&[6, 5]), 1)] {
        let [first, second] = [Memory::Arena, Memory::Separate].map(|memory| {
            let mut learner = learner(&case, &LearnerOptions { memory, ..case.options(Device::Cuda(0)) });
            (train(&mut learner, &case, &update(&case, ADAM, 0.001), steps), all_bits(&mut learner))
        });
        assert!(first == second, "{:?}", case.model);
    }
}

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn a_loss_scale_that_overflows_fp16_costs_one_update_and_no_more() {
    let case = StepCase::new(None);
    let [mut spoilt, mut sound] = [(); 2].map(|()| learner(&case, &case.options(Device::Cuda(0))));
    let (usual, loss_scale) = (update(&case, ADAM, 0.01), 1e9);
    spoilt.step(&case.examples(), loss_scale).unwrap();
    assert!(!spoilt.update(&Update { loss_scale, ..usual }).unwrap().is_finite());
    for learner in [&mut spoilt, &mut sound] {
        learner.step(&case.examples(), case.loss_scale).unwrap();
    }
    assert!(bits(&spoilt.export(State::Gradients).unwrap()) == bits(&sound.export(State::Gradients).unwrap()));
    assert!(spoilt.update(&usual).unwrap().is_finite());
}

/// All four outputs of one pixel send it their whole gradient, and their offsets have none.
#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn dysamples_integer_sums_are_exact_and_report_what_they_cannot_hold() {
    let (mut graph, x) = Graph::new(Shape { height: 1, width: 1, channels: 32 });
    graph.dysample("up", x, Sampling { shuffle_first: false, dynamic_range: false });
    let options = DifferentiatorOptions { device: Device::Cuda(0), ..DifferentiatorOptions::default() };
    let mut differentiator = Differentiator::new(&graph, &Weights::seeded(&graph), &options).unwrap();
    let mut sums = |parts: [f32; 4]| {
        differentiator.forward(&[1.0; 32]).unwrap();
        differentiator.backward(&[parts.map(|part| [part; 32]).concat()]).unwrap().maps.remove(0).values
    };
    let (largest, smallest) = (65504.0, 2f32.powi(-24));
    assert_eq!(sums([largest, smallest, -largest, smallest]), [2.0 * smallest; 32]);
    for parts in [[largest; 4], [1.0, f32::NAN, 1.0, 1.0], [f32::INFINITY, f32::NEG_INFINITY, 0.0, 0.0]] {
        assert!(sums(parts).iter().all(|sum| !sum.is_finite()), "{parts:?}");
    }
}

on_cpu_and_cuda!(every_launch_of_a_step_and_an_update_is_timed, |devices: &[Device]| {
    let case = StepCase { size: [32, 32], ..StepCase::new(None) }.with_truths(&[3, 1]);
    let mut learner = learner(&case, &case.options(devices[0]));
    let times = learner.time_launches(&case.examples(), &update(&case, ADAM, 0.01)).unwrap();
    let launches = learner.launches().unwrap();
    assert!(times.len() == launches.len() && launches[launches.len() - 1].name == "update");
});
