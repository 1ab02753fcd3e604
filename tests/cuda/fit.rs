//! The built-in choices fit each card, at every scale and size.

use gdfc::{Device, Model, Runner, RunnerOptions, cuda};

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn every_launch_fits_its_card_and_dense_layers_get_tensor_core_kernels() {
    let models = ["yolo11-n", "gdfc-yolo-s", "yolo11-m", "gdfc-yolo-l", "gdfc-yolo-x", "yolov8-s", "pyolo-x"];
    for (index, name) in models.into_iter().enumerate() {
        let model = Model::seeded(name.parse().unwrap(), 80).unwrap();
        for card in cuda::driver().unwrap().cards {
            let size = ["320", "384x640", "1280"][(index + card.ordinal) % 3];
            let graph = model.graph(size.parse().unwrap());
            let options = RunnerOptions { device: Device::Cuda(card.ordinal), ..RunnerOptions::default() };
            let launches = Runner::new(&graph, model.weights(), &options).unwrap().launches().unwrap();
            for launch in &launches {
                let gpu = launch.gpu.as_ref().unwrap();
                let fits = gpu.shared_bytes <= card.shared_bytes_per_block && gpu.resident_blocks > 0;
                let kernel_suits = launch.flops == 0
                    || ["conv_", "attention", "dysample", "wavelet"].iter().any(|own| launch.name.starts_with(own));
                assert!(fits && kernel_suits, "{name} at {size} on {}: {launch:?}", card.name);
            }
            assert_eq!(launches.iter().map(|launch| launch.flops).sum::<u64>(), graph.flops());
        }
    }
}

#[test]
#[cfg(feature = "train")]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn every_training_launch_fits_its_card() {
    use gdfc::gradient::{Learner, LearnerOptions};

    // Between them they have the narrowest and the widest tiles, and every kind of step.
    for name in ["gdfc-yolo-n", "pyolo-s", "yolo11-m"] {
        let model = Model::seeded(name.parse().unwrap(), 80).unwrap();
        let graph = model.graph("256".parse().unwrap());
        for card in cuda::driver().unwrap().cards {
            let options = LearnerOptions { device: Device::Cuda(card.ordinal), batch: 2, ..LearnerOptions::default() };
            for launch in Learner::new(&graph, model.weights(), &options).unwrap().launches().unwrap() {
                let gpu = launch.gpu.as_ref().unwrap();
                let fits = gpu.shared_bytes <= card.shared_bytes_per_block && gpu.resident_blocks > 0;
                assert!(fits, "{name} on {}: {launch:?}", card.name);
            }
        }
    }
}
