//! The two ends of a training step as ops: drawing the input, and scoring the head.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::collage;
use super::op::{Image, Op, Setup, Whole, hand_over_notes};
use super::score::{Assignment, Logits};
use crate::autodiff::step::Score;
use crate::cpu::simd::Isa;
use crate::plan::IMAGE_CHANNELS;

pub struct Drawing {
    isa: Isa,
    size: [usize; 2],
    /// With the padding, of which there is more if anything but a convolution reads the input.
    channels: usize,
}

impl Drawing {
    pub fn new(setup: &Setup) -> Self {
        let shape = setup.program.shape(setup.program.input.view);
        Self { isa: setup.isa, size: [shape.height, shape.width], channels: shape.channels }
    }
}

impl Op for Drawing {
    fn run(&self, Image { index, maps, batch, .. }: Image) {
        let Some(example) = batch.examples.get(index) else { return };
        let image = maps.select_frame(0);
        collage::draw(self.isa, &example.collage, self.size, image);
        if self.channels > IMAGE_CHANNELS {
            for pixel in (0..image.len() / self.channels).rev() {
                image.copy_within(pixel * IMAGE_CHANNELS..(pixel + 1) * IMAGE_CHANNELS, pixel * self.channels);
                image[pixel * self.channels..][IMAGE_CHANNELS..self.channels].fill(0.0);
            }
        }
    }
}

struct Scoring {
    isa: Isa,
    step: Score,
    /// One a level.
    widths: Vec<usize>,
    /// One an image.
    assignments: Vec<Mutex<Assignment>>,
}

impl Scoring {
    fn assignment(&self, image: usize) -> MutexGuard<'_, Assignment> {
        self.assignments[image].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Assigning(Arc<Scoring>);

/// It waits for the whole batch, whose weights normalise the loss.
struct Descending(Arc<Scoring>);

pub fn score(setup: &Setup, step: &Score) -> Vec<Box<dyn Op>> {
    let scoring = Arc::new(Scoring {
        isa: setup.isa,
        step: step.clone(),
        widths: step.levels.iter().map(|level| setup.program.shape(level.logits[0]).width).collect(),
        assignments: (0..setup.program.batch).map(|_| Mutex::default()).collect(),
    });
    vec![Box::new(Assigning(scoring.clone())), Box::new(Descending(scoring))]
}

impl Op for Assigning {
    fn notes(&self) -> usize {
        4
    }

    fn run(&self, Image { index, maps, notes, batch, .. }: Image) {
        let Scoring { isa, step, widths, .. } = &*self.0;
        let levels = step.levels.iter().zip(widths).map(|(level, &width)| {
            let [boxes, classes] = level.logits.map(|view| maps.read(view));
            Logits { boxes, classes, width, stride: level.stride }
        });
        let (levels, truths) = (levels.collect::<Vec<_>>(), &batch.examples[index].truths);
        let sums = self.0.assignment(index).score(*isa, &levels, step.classes, &step.loss, truths);
        notes[..3].copy_from_slice(&sums.terms);
        notes[3] = sums.weight;
    }

    fn finish(&self, whole: Whole) {
        hand_over_notes(whole, self.0.step.sums, false);
    }

    fn choice(&self) -> String {
        "assignment".into()
    }
}

impl Op for Descending {
    fn run(&self, Image { index, maps, arrays, batch, .. }: Image) {
        let Scoring { isa, step, assignments, .. } = &*self.0;
        let weight: f32 = arrays.get(step.sums).chunks(4).map(|sums| sums[3]).sum();
        let (scale, assignment) =
            (batch.loss_scale * assignments.len() as f32 / weight.max(1.0), self.0.assignment(index));
        for (number, level) in step.levels.iter().enumerate() {
            let Some([boxes, classes]) = level.gradients else { return };
            assignment.write_box_gradient(number, scale, maps.write(boxes).0);
            let (gradient, inputs) = maps.write(classes);
            assignment.write_class_gradient(*isa, number, inputs.read(level.logits[1]), scale, gradient);
        }
    }
}
