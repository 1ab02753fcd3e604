//! Trains a detector's graph a batch at a time. Schedules, data and files are the business of [`crate::train`].

use std::time::Duration;

use super::{Collage, Example, Loss, LossSums, MemoryNeed, Piece, Update};
use crate::autodiff::engine::{Engine, Placement};
use crate::autodiff::program::{Program, Request};
use crate::autodiff::step::{Array, Space, Work};
use crate::backend::{check_batch, check_threads};
use crate::error::require;
use crate::graph::{Graph, Shape};
use crate::plan::IMAGE_CHANNELS;
use crate::weights::Weights;
use crate::{Device, Error, LaunchInfo, Memory, Result, dispatch};

#[derive(Clone, Debug)]
pub struct LearnerOptions {
    pub device: Device,
    pub batch: usize,
    /// For the CPU path. `None` takes one a core. It changes no result.
    pub threads: Option<usize>,
    pub memory: Memory,
    /// On a CPU with BF16 instructions, convolutions multiply in BF16 and add in FP32. A GPU always uses FP16.
    pub amp: bool,
    pub loss: Loss,
    /// Layers, such as `model.0`, whose parameters and running statistics stay as they are. With the empty name nothing
    /// learns, and a step only measures the loss.
    pub frozen: Vec<String>,
}

impl Default for LearnerOptions {
    fn default() -> Self {
        Self {
            device: Device::Auto,
            batch: 16,
            threads: None,
            memory: Memory::Arena,
            amp: false,
            loss: Loss::default(),
            frozen: Vec::new(),
        }
    }
}

/// One value for each of a graph's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Parameters,
    /// Summed over the steps since the last update, and times their loss scale.
    Gradients,
    FirstMoments,
    SecondMoments,
    /// The moving average of the parameters.
    Average,
}

impl State {
    fn space(self) -> Space {
        match self {
            Self::Parameters => Space::Parameters,
            Self::Gradients => Space::Gradients,
            Self::FirstMoments => Space::FirstMoments,
            Self::SecondMoments => Space::SecondMoments,
            Self::Average => Space::Average,
        }
    }
}

/// A detector's graph with its optimizer's state, on one device.
pub struct Learner {
    graph: Graph,
    program: Program,
    engine: Box<dyn Engine>,
    device: Device,
    sums: Array,
    classes: usize,
}

fn prepare(graph: &Graph, options: &LearnerOptions) -> Result<(Program, Placement)> {
    let LearnerOptions { device, batch, threads, memory, amp, loss, ref frozen } = *options;
    check_batch(batch)?;
    check_threads(threads)?;
    require!(graph.nodes()[0].shape.channels == 3, "a learner's graph takes RGB images");
    let request =
        Request { batch, loss: Some(loss), batch_statistics: true, frozen: frozen.clone(), ..Request::default() };
    Ok((Program::new(graph, &request)?, Placement { device: device.resolve()?.0, threads, memory, amp }))
}

impl Learner {
    /// The average starts as the weights, and the moments as zeros.
    pub fn new(graph: &Graph, weights: &Weights, options: &LearnerOptions) -> Result<Self> {
        let (program, placement) = prepare(graph, options)?;
        let Work::Score(score) = &program.steps[program.backward - 1].work else { unreachable!("it has a loss") };
        let (sums, classes, engine) = (score.sums, score.classes, dispatch::compile_program(&program, placement)?);
        let mut learner = Self { graph: graph.clone(), program, engine, device: placement.device, sums, classes };
        learner.import(State::Parameters, weights)?;
        learner.import(State::Average, weights)?;
        Ok(learner)
    }

    /// What [`Learner::new`] would allocate on its device, with a GPU's room for the photos of a step.
    pub fn memory_need(graph: &Graph, options: &LearnerOptions) -> Result<MemoryNeed> {
        let (program, placement) = prepare(graph, options)?;
        dispatch::memory_need(&program, placement)
    }

    /// Never [`Device::Auto`].
    pub fn device(&self) -> Device {
        self.device
    }

    /// Runs one whole batch forward and backward, and adds to the gradients. Returns each image's loss.
    pub fn step(&mut self, examples: &[Example], loss_scale: f32) -> Result<Vec<LossSums>> {
        self.check(examples)?;
        self.engine.learn(examples, loss_scale)?;
        let sums = self.engine.read(self.sums)?;
        Ok(sums.as_chunks().0.iter().map(|&[a, b, c, weight]| LossSums { terms: [a, b, c], weight }).collect())
    }

    /// Applies and empties the gradients, and returns their norm before clipping. If that is not finite, it only
    /// empties them.
    pub fn update(&mut self, update: &Update) -> Result<f32> {
        self.engine.update(update)
    }

    /// With the names and layouts of a weights file.
    pub fn export(&mut self, state: State) -> Result<Weights> {
        self.program.export(&mut *self.engine, state.space())
    }

    pub fn import(&mut self, state: State, weights: &Weights) -> Result<()> {
        weights.check(&self.graph)?;
        self.program.import(&mut *self.engine, state.space(), weights)
    }

    /// The last step's images as the network saw them: `[image][row][column]` of red, green, blue and zero.
    pub fn input(&mut self) -> Result<Vec<f32>> {
        let view = self.program.input.view;
        let padded = self.engine.read_map(view)?;
        Ok(padded.chunks(view.channels).flat_map(|pixel| &pixel[..IMAGE_CHANNELS]).copied().collect())
    }

    /// What the device runs for a step and an update, in order.
    pub fn launches(&self) -> Result<Vec<LaunchInfo>> {
        self.engine.launches()
    }

    /// The time of each of [`Learner::launches`]. It spoils the parameters and the optimizer's state.
    pub fn time_launches(&mut self, examples: &[Example], update: &Update) -> Result<Vec<Duration>> {
        self.check(examples)?;
        self.engine.time_launches(examples, update)
    }

    /// Engines index by these numbers unchecked.
    fn check(&self, examples: &[Example]) -> Result<()> {
        let (batch, Shape { height, width, .. }) = (self.program.batch, self.program.input.shape);
        require!(examples.len() == batch, "a step takes {batch} examples, not {}", examples.len());
        let is_sound = |Piece { photo, columns, rows, origin, step }: &Piece| {
            photo.width.checked_mul(photo.height) == Some(photo.values.len())
                && [photo.width, photo.height].iter().all(|side| (1..=crate::Frame::MAX_SIDE).contains(side))
                && columns.start <= columns.end
                && columns.end <= width
                && rows.start <= rows.end
                && rows.end <= height
                && origin.iter().chain(step).all(|number| number.is_finite())
        };
        for Example { collage, truths } in examples {
            let sound = collage.pieces.len() <= Collage::MAX_PIECES && collage.pieces.iter().all(is_sound);
            require!(sound, "a collage has at most {} pieces of whole photos, within the input", Collage::MAX_PIECES);
            let is_box = |[left, top, right, bottom]: [f32; 4]| {
                left <= right && top <= bottom && (right - left + bottom - top).is_finite()
            };
            if let Some(truth) = truths.iter().find(|truth| truth.class >= self.classes || !is_box(truth.bounds)) {
                return Err(Error::Invalid(format!("{truth:?} is no box of one of {} classes", self.classes)));
            }
        }
        Ok(())
    }
}
