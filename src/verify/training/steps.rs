//! Whole training steps: the three loss terms, every gradient and the running statistics.

use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::record::{self, Entry, FP32_TOLERANCE, Precision, Tensors};
use super::{changed, movement};
use crate::gradient::{BoxLoss, Collage, Example, Learner, LearnerOptions, Loss, Piece, Pixels, State, Truth};
use crate::graph::{BOX_BINS, Graph, Shape};
use crate::models::blocks::conv;
use crate::verify::{Check, Leaf};
use crate::weights::{Weights, noise};
use crate::{Architecture, Device, ImageSize, Result};

/// Where an input's top left corner lies in its leaf.
const CORNER: [usize; 2] = [70, 40];
/// Truths take these sides in turn, give or take a quarter, so that every level has some to find.
const SIDES: [f32; 6] = [90.0, 22.0, 44.0, 12.0, 66.0, 32.0];

/// A seeded detector, and crops of drawn leaves with seeded truths.
#[derive(Clone, Debug, Serialize)]
pub struct StepCase {
    /// Without one, five convolutions and a bare head.
    pub model: Option<&'static str>,
    pub classes: usize,
    /// Height and width.
    pub size: [usize; 2],
    pub batch: usize,
    #[serde(serialize_with = "lowercase")]
    pub box_loss: BoxLoss,
    pub focus: f32,
    pub gains: [f32; 3],
    pub loss_scale: f32,
    /// Added to each box logit's bias, times its bin. Without it, boxes are 15 cells wide and only one level matches.
    pub bin_slope: f32,
    pub frozen: &'static [&'static str],
    /// Each image's classes and bounds. The gradients of several batches add up.
    pub truths: Vec<Vec<(usize, [f32; 4])>>,
}

fn lowercase<S: Serializer>(loss: &BoxLoss, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format!("{loss:?}").to_lowercase())
}

pub fn cases() -> Vec<(String, StepCase)> {
    use BoxLoss::*;
    let small = StepCase::new(None);
    let mut flat = small.clone();
    flat.truths[0].extend([(1, [40.0, 20.0, 40.0, 70.0]), (2, [30.0, 52.0, 90.0, 52.0]), (0, [60.0; 4])]);
    let mut far = StepCase { size: [192, 224], bin_slope: 0.5, ..small.clone() }.with_truths(&[3, 2]);
    far.truths[1].push((3, [-90.0, -70.0, 300.0, 280.0]));
    let others = [
        ("other gains", StepCase { focus: 1.7, gains: [3.0, 2.0, 0.7], ..small.clone() }),
        ("1 class", StepCase { classes: 1, ..small.clone() }.with_truths(&[6, 6])),
        ("70 classes", StepCase { classes: 70, batch: 3, ..small.clone() }.with_truths(&[6, 0, 9])),
        ("nothing to find", small.clone().with_truths(&[0, 0])),
        ("2,000 boxes", small.clone().with_truths(&[2000, 1])),
        ("boxes with no area", flat),
        ("sides past the last bin", far),
    ];
    let losses = [Piou2, Piou, Ciou, Giou, Diou, Eiou, Siou]
        .map(|box_loss| (format!("loss/{box_loss:?}").to_lowercase(), StepCase { box_loss, ..small.clone() }));
    let habits = [
        ("accumulated", small.clone().with_truths(&[6, 2, 0, 7])),
        ("frozen", StepCase { frozen: &["model.0", "model.2"], ..small.clone() }),
    ];
    let models = [
        ("gdfc-yolo-n", Piou2),
        ("yolo11-n", Ciou),
        ("pyolo-n", Ciou),
        ("yolov8-n", Ciou),
        ("gdfc-yolo-n:gdfc=off,dysample-style=pl", Piou2),
        ("gdfc-yolo-n:gdfc=off,dysample-range=dynamic", Piou2),
        ("gdfc-yolo-n:gdfc=off,dysample-style=pl,dysample-range=dynamic", Piou2),
    ];
    let models = models.map(|(model, box_loss)| (model, StepCase { box_loss, ..StepCase::new(Some(model)) }));
    let others = others.map(|(name, case)| (format!("loss/{name}"), case));
    let steps = habits.into_iter().chain(models).map(|(name, case)| (format!("step/{name}"), case));
    losses.into_iter().chain(others).chain(steps).collect()
}

impl StepCase {
    /// One batch of two images.
    pub fn new(model: Option<&'static str>) -> Self {
        let (Loss { boxes: box_loss, focus, gains }, truths) = (Loss::default(), Vec::new());
        let (classes, size, batch, loss_scale, bin_slope) = (9, [96, 128], 2, 128.0, -0.6);
        Self { model, classes, size, batch, box_loss, focus, gains, loss_scale, bin_slope, frozen: &[], truths }
            .with_truths(&[6, 5])
    }

    /// So many in each image.
    pub fn with_truths(self, counts: &[usize]) -> Self {
        let image = |(image, &count): (usize, &usize)| {
            let mut draws = noise(&format!("truths {image}")).map(|draw| (draw + 1.0) / 2.0);
            let mut draw = move || draws.next().expect("noise is endless");
            let truth = |index: usize| {
                let [[top, bottom], [left, right]] = self.size.map(|length| {
                    let side = (SIDES[index % SIDES.len()] * (0.75 + draw() / 2.0)).min(length as f32);
                    let start = (length as f32 - side) * draw();
                    [start, start + side]
                });
                ((draw() * self.classes as f32) as usize, [left, top, right, bottom])
            };
            (0..count).map(truth).collect()
        };
        Self { truths: counts.iter().enumerate().map(image).collect(), ..self }
    }

    pub fn graph(&self) -> Result<Graph> {
        let [height, width] = self.size;
        if let Some(model) = self.model {
            return Ok(model.parse::<Architecture>()?.graph(self.classes, ImageSize::new(height, width)?));
        }
        let (mut graph, mut x) = Graph::new(Shape { height, width, channels: 3 });
        let mut levels = Vec::new();
        for (layer, filters) in [8, 16, 16, 24, 32].into_iter().enumerate() {
            x = conv(&mut graph, &format!("model.{layer}"), x, filters, 3, 2);
            if let Some(level) = layer.checked_sub(2) {
                let boxes = graph.linear(&format!("model.5.cv2.{level}.2"), x, 4 * BOX_BINS);
                levels.push((boxes, graph.linear(&format!("model.5.cv3.{level}.2"), x, self.classes), 8 << level));
            }
        }
        graph.decode("model.5", &levels);
        Ok(graph)
    }

    pub fn weights(&self, graph: &Graph) -> Weights {
        changed(&Weights::seeded(graph), |name, values| {
            if let [.., "cv2", _, "2", "bias"] = name.split('.').collect::<Vec<_>>()[..] {
                let slopes = (0..BOX_BINS).cycle().map(|bin| self.bin_slope * bin as f32);
                values.iter_mut().zip(slopes).for_each(|(bias, slope)| *bias += slope);
            }
        })
    }

    pub fn options(&self, device: Device) -> LearnerOptions {
        let loss = Loss { boxes: self.box_loss, focus: self.focus, gains: self.gains };
        let frozen = self.frozen.iter().map(|&layer| layer.into()).collect();
        LearnerOptions { device, batch: self.batch, loss, frozen, ..LearnerOptions::default() }
    }

    pub fn examples(&self) -> Vec<Example> {
        let example = |(image, leaf): (usize, &Leaf)| {
            let (frame, [rows, columns]) = (leaf.frame(), self.size.map(|side| 0..side));
            let (width, height) = (frame.width(), frame.height());
            let colours = (0..width * height).map(|pixel| frame.colours(pixel % width, pixel / width));
            let values = colours.map(|[red, green, blue]| [red, green, blue, 0].map(|byte| byte as u8)).collect();
            let photo = Arc::new(Pixels { key: image as u64, width, height, values });
            let piece = Piece { photo, columns, rows, origin: CORNER.map(|pixel| pixel as f32), step: [1.0; 2] };
            let truths = self.truths[image].iter().map(|&(class, bounds)| Truth { class, bounds }).collect();
            Example { collage: Collage { pieces: vec![piece], hsv: Collage::SAME_COLOURS }, truths }
        };
        Leaf::batch(self.truths.len()).iter().enumerate().map(example).collect()
    }

    pub(super) fn check(&self, record: &str, device: Device, threads: Option<usize>, amp: bool) -> Result<Check> {
        let (graph, options) = (self.graph()?, LearnerOptions { threads, amp, ..self.options(device) });
        let weights = self.weights(&graph);
        let (mut learner, mut tensors) = (Learner::new(&graph, &weights, &options)?, Tensors::new());
        for batch in self.examples().chunks(self.batch) {
            let terms = options.loss.terms(&learner.step(batch, self.loss_scale)?);
            for (name, term) in ["box loss", "class loss", "distribution loss"].into_iter().zip(terms) {
                tensors.entry(name.into()).or_default().push(term);
            }
        }
        let (gradients, after) = (learner.export(State::Gradients)?, learner.export(State::Parameters)?);
        for parameter in graph.parameters() {
            let name = &parameter.name;
            let values = match parameter.trainable {
                true => gradients[name].values().iter().map(|slope| slope / self.loss_scale).collect(),
                false => movement(weights[name].values(), after[name].values()),
            };
            tensors.insert(name.clone(), values);
        }

        let precision = if device == Device::Cpu { amp.then_some(Precision::Bf16) } else { Some(Precision::Fp16) };
        let compare = |entry: Entry| {
            entry.against_pytorch(precision.map_or(FP32_TOLERANCE, |precision| entry.twice_pytorchs_error(precision)))
        };
        let differences = record::entries(record, &tensors)?.into_iter().map(compare).collect();
        Ok(record::check(differences, [(device, tensors)]))
    }
}
