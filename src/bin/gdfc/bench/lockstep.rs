//! Lets another program run the same weights and inputs, check its outputs against ours, and time us between its turns.
//!
//! The first line out is a JSON list of the cases, each with the path of its `tensors`. Then each line in,
//! `{"case": 0, "seconds": 0.2}`, gets a line out: a list of the network's or the training step's times in
//! milliseconds. With `"frame_to_boxes": true`, they are that stage's.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gdfc::graph::Shape;
use gdfc::{Device, FeatureMap, Predictions};
use safetensors::tensor::{Dtype, TensorView};
use serde::{Deserialize, Serialize};

use super::case::{Case, DISTINCT_IMAGES, Stage, Subject};
use super::entry::{Entry, milliseconds};
use super::{ops, timing};
use crate::terminal;

#[derive(Serialize)]
struct Offer {
    #[serde(flatten)]
    entry: Entry,
    tensors: PathBuf,
}

#[derive(Deserialize)]
struct Request {
    case: usize,
    seconds: f64,
    #[serde(default)]
    frame_to_boxes: bool,
}

/// Ends with standard input. Unless `is_timed`, every list of times is empty.
pub fn serve(cases: &mut [Case], entries: Vec<Entry>, is_timed: bool) -> Result<()> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder")?;
    let mut offers = Vec::new();
    for (index, (case, entry)) in cases.iter_mut().zip(entries).enumerate() {
        let tensors = folder.path().join(format!("{index}.safetensors"));
        export(case, &tensors)?;
        offers.push(Offer { entry, tensors });
    }
    terminal::print(terminal::compact_json(&offers)?)?;

    for line in std::io::stdin().lines() {
        let request: Request =
            serde_json::from_str(&line?).context(r#"a request reads {"case": 0, "seconds": 0.2}"#)?;
        let case = cases.get_mut(request.case).with_context(|| format!("there is no case {}", request.case))?;
        let stage = if request.frame_to_boxes { Stage::FrameToBoxes } else { case.stages()[0] };
        ensure!(case.stages().contains(&stage), "case {} takes no frames", request.case);
        if is_timed {
            timing::turn(case, stage, Duration::try_from_secs_f64(request.seconds)?)?;
        }
        let samples = case.series[stage.place()].samples.drain(..).map(milliseconds);
        terminal::print(serde_json::to_string(&Vec::from_iter(samples))?)?;
    }
    Ok(())
}

/// Writes the weights under their own names, the first images' `input`, and our `boxes` and `scores` or `output` for
/// them. Maps are images x rows x columns x channels. For training, the input is a whole batch, and comes with its
/// `truths`, as rows of image, class and box, and the three terms of our `loss`. On the CPU, a model also has its
/// `photo` and our `detections` in it, as rows of class, score and box.
fn export(case: &mut Case, file: &Path) -> Result<()> {
    let images = if case.identity.train { case.identity.batch } else { case.identity.batch.min(DISTINCT_IMAGES) };
    let (weights, outputs) = match &mut case.subject {
        Subject::Training(model, drill) => {
            let sums = drill.learner.step(&drill.examples, 1.0)?;
            case.input = drill.learner.input()?.chunks(4).flat_map(|pixel| &pixel[..3]).copied().collect();
            let rows = drill.examples.iter().enumerate().flat_map(|(image, example)| {
                example
                    .truths
                    .iter()
                    .map(move |truth| [&[image as f32, truth.class as f32][..], &truth.bounds].concat())
            });
            let (rows, loss) = (Vec::from_iter(rows), drill.settings().loss().terms(&sums));
            (model.weights(), vec![("truths", vec![rows.len(), 6], rows.concat()), ("loss", vec![3], loss.into())])
        }
        Subject::Model(whole) => {
            whole.detector.runner().run()?;
            let Predictions { anchors, classes, boxes, scores } = whole.detector.runner().predictions()?;
            let boxes = ("boxes", vec![images, anchors, 4], boxes.into_flattened());
            let mut outputs = vec![boxes, ("scores", vec![images, anchors, classes], scores)];
            if whole.detector.device() == Device::Cpu {
                let photo = &whole.photos[0];
                let found = whole.detector.detect(photo.frame())?.boxes;
                let rows = found.iter().flat_map(|one| [one.class as f32, one.score].into_iter().chain(one.bounds));
                let bytes = photo.rgb().iter().map(|&byte| byte.into());
                outputs.push(("detections", vec![found.len(), 6], rows.collect()));
                outputs.push(("photo", vec![photo.height(), photo.width(), 3], bytes.collect()));
            }
            (whole.model.weights(), outputs)
        }
        Subject::Op(op) => {
            op.runner.run()?;
            let FeatureMap { shape: Shape { height, width, channels }, values } =
                op.runner.layer(ops::LAYER)?.context("the op's result was not stored")?;
            (&op.weights, vec![("output", vec![images, height, width, channels], values)])
        }
    };
    let [height, width, channels] = case.identity.input.unwrap_or([case.identity.imgsz[0], case.identity.imgsz[1], 3]);
    let tensors = (weights.iter().map(|(name, tensor)| (name, tensor.shape().to_vec(), tensor.values())))
        .chain([("input", vec![images, height, width, channels], &case.input[..])])
        .chain(outputs.iter().map(|(name, shape, values)| (*name, shape.clone(), &values[..])));
    let views = tensors.map(|(name, shape, values)| {
        let values = &values[..shape.iter().product()];
        Ok((name, TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(values))?))
    });
    safetensors::serialize_to_file(views.collect::<Result<Vec<_>>>()?, None, file)
        .with_context(|| format!("cannot write {}", file.display()))
}
