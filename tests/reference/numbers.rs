//! Where half precision or a fixed size would go wrong without a word.

use gdfc::graph::{BOX_BINS, Graph, Shape};
use gdfc::verify::{Leaf, leaf_input, relative_error};
use gdfc::weights::{Tensor, Weights};
use gdfc::{Detector, DetectorOptions, Device, Error, ImageSize, Model, Predictions, Runner, RunnerOptions};

fn predict(graph: &Graph, weights: &Weights, input: &[f32], device: Device) -> gdfc::Result<Predictions> {
    let batch = input.len() / graph.nodes()[0].shape.elements();
    let mut runner = Runner::new(graph, weights, &RunnerOptions { device, batch, ..RunnerOptions::default() })?;
    runner.set_input(input)?;
    runner.run()?;
    runner.predictions()
}

fn fill(weights: &mut Weights, name: &str, value: f32) {
    let (shape, count) = (weights[name].shape().to_vec(), weights[name].values().len());
    weights.insert(name, Tensor::new(shape, vec![value; count]).unwrap());
}

// A GPU fuses this layer with the next.
on_cpu_and_cuda!(an_overflow_names_its_layer, |devices: &[Device]| {
    let (model, size) = (Model::shipped().unwrap(), ImageSize::new(32, 32).unwrap());
    for &device in devices {
        let mut weights = model.weights().clone();
        // A GPU keeps its maps in FP16, which ends at 65,504.
        let (name, value) = if device == Device::Cpu { ("conv.weight", 3e38) } else { ("bn.bias", 7e4) };
        fill(&mut weights, &format!("model.5.{name}"), value);
        let loud = Model::new(model.architecture(), model.names().into(), size, weights).unwrap();
        let mut detector = Detector::new(&loud, &DetectorOptions { device, ..DetectorOptions::default() }).unwrap();
        let leaves = Leaf::batch(1);
        let at_once = detector.detect(leaves[0].frame()).err();
        // By the time that a submitted frame is waited for, the caller's pixels may be gone.
        detector.submit(&[leaves[0].frame()]).unwrap();
        drop(leaves);
        for error in [at_once, detector.wait(&mut Vec::new()).err()] {
            assert!(matches!(&error, Some(Error::NotFinite { layer }) if layer == "model.5"), "{error:?}");
        }
    }
});

// Near 4,096, FP16's numbers are 2 apart.
on_cpu_and_cuda!(far_boxes_keep_their_fractions, |devices: &[Device]| {
    let (mut graph, map) = Graph::new(Shape { height: 1, width: 512, channels: 64 });
    let level = (graph.linear("boxes", map, 4 * BOX_BINS), graph.linear("scores", map, 1), 8);
    graph.decode("head", &[level]);
    let mut weights = Weights::seeded(&graph);
    fill(&mut weights, "boxes.weight", 0.0);
    let odds: Vec<_> = weights["boxes.bias"].values()[..BOX_BINS].iter().map(|&logit| f64::from(logit).exp()).collect();
    let reach = odds.iter().enumerate().map(|(bin, odds)| bin as f64 * odds).sum::<f64>() / odds.iter().sum::<f64>();
    for &device in devices {
        let boxes = predict(&graph, &weights, &[0.5; 512 * 64], device).unwrap().boxes;
        assert_eq!(boxes.len(), 512);
        for (column, [left, ..]) in boxes.into_iter().enumerate() {
            let expected = (column as f64 + 0.5 - reach) * 8.0;
            assert!((f64::from(left) - expected).abs() < 0.01, "{left}, not {expected}");
        }
    }
});

// At 32 the deepest map is one pixel high or wide, under every window and tile.
on_cpu_and_cuda!(one_model_takes_any_size_and_batch, |devices: &[Device]| {
    let architecture = "gdfc-yolo-n:sppf-act=off,class-width=80".parse().unwrap();
    let model = Model::seeded(architecture, 3).unwrap();
    for (height, width, batch) in [(32, 32, 5), (32, 160, 2), (96, 32, 3)] {
        let size = ImageSize::new(height, width).unwrap();
        let (graph, input) = (model.graph(size), leaf_input(batch, size));
        let alone = input.chunks(input.len() / batch).map(|image| predict(&graph, model.weights(), image, Device::Cpu));
        let expected: Vec<_> = alone.flat_map(|predictions| predictions.unwrap().boxes).collect();
        assert_eq!(expected.len(), batch * height * width * 21 / 1024);
        for &device in devices {
            let found = predict(&graph, model.weights(), &input, device).unwrap().boxes;
            let error = relative_error(found.as_flattened(), expected.as_flattened());
            assert!(error < gdfc::verify::tolerance(device), "{size} in a batch of {batch}: {error}");
        }
    }
});
