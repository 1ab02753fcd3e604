//! The training kernels that read an image. An op case asks for its input's gradient, and so never gets them.

use gdfc::gradient::{Learner, State};
use gdfc::graph::{BOX_BINS, Graph, Shape};
use gdfc::verify::{StepCase, relative_error};
use gdfc::{Device, cuda};

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn stems_of_each_width_get_the_cpus_gradients() {
    // A warp's pixels cross rows and images, and the last tile is ragged.
    let case = StepCase { size: [38, 54], ..StepCase::new(None) }.with_truths(&[0, 0]);
    for filters in [16, 32, 48, 64] {
        let (mut graph, image) = Graph::new(Shape { height: case.size[0], width: case.size[1], channels: 3 });
        let x = graph.conv("model.0", image, filters, 3, 2);
        let boxes = graph.linear("model.1.cv2.0.2", x, 4 * BOX_BINS);
        let classes = graph.linear("model.1.cv3.0.2", x, case.classes);
        graph.decode("model.1", &[(boxes, classes, 2)]);
        let gradients = |device| {
            let mut learner = Learner::new(&graph, &case.weights(&graph), &case.options(device)).unwrap();
            learner.step(&case.examples(), 1.0).unwrap();
            learner.export(State::Gradients).unwrap()
        };
        let expected = gradients(Device::Cpu);
        for card in cuda::driver().unwrap().cards {
            let actual = gradients(Device::Cuda(card.ordinal));
            // The second is made of the stem's results.
            for name in ["model.0.weight", "model.1.cv3.0.2.weight"] {
                let error = relative_error(actual[name].values(), expected[name].values());
                assert!(error < 1e-2 && expected[name].values()[0] != 0.0, "{filters} filters, {name}: {error}");
            }
        }
    }
}
