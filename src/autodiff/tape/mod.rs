//! Records forward steps, each with a rule that later adds the steps of its gradient.
//!
//! Every buffer has a twin for its gradient. So where concat and slice are only views, their gradients are too.

mod arrays;
mod maps;

use std::ops::Range;

pub use arrays::Tensor;
pub use maps::Product;

use super::Group;
use super::program::Buffer;
use super::step::{Array, Combine, Space, Step, Target, Term, Work};
use crate::graph::Shape;
use crate::plan::{CHANNEL_ALIGNMENT, View};

type Rule = Box<dyn FnOnce(&mut Tape)>;

#[derive(Default)]
pub struct Tape {
    pub batch: usize,
    /// The layer that new steps belong to.
    pub layer: String,
    pub buffers: Vec<Buffer>,
    pub steps: Vec<Step>,
    pub segments: Vec<(Range<usize>, Group)>,
    pub work_length: usize,
    rules: Vec<(String, Rule)>,
    /// For each buffer's channels. In a map: something wants their gradient. In a twin: some of it has been written.
    marks: Vec<Vec<bool>>,
    /// Terms that a gradient has yet to receive. Holding them back lets one pass add several.
    owed: Vec<(View, Term)>,
}

fn twin(view: View) -> View {
    View { buffer: view.buffer + 1, ..view }
}

impl Tape {
    pub fn new(batch: usize) -> Self {
        Self { batch, ..Self::default() }
    }

    /// A map with its channels padded.
    pub fn map(&mut self, shape: Shape) -> View {
        self.exact_map(Shape { channels: shape.channels.next_multiple_of(CHANNEL_ALIGNMENT), ..shape })
    }

    pub fn exact_map(&mut self, shape: Shape) -> View {
        self.buffers.extend([Buffer { shape, precise: false }; 2]);
        self.marks.extend([vec![false; shape.channels], vec![false; shape.channels]]);
        View { buffer: self.buffers.len() - 2, first: 0, channels: shape.channels }
    }

    pub fn shape(&self, view: View) -> Shape {
        Shape { channels: view.channels, ..self.buffers[view.buffer].shape }
    }

    pub fn work(&mut self, sides: &[usize]) -> Tensor {
        let array = Array { space: Space::Work, offset: self.work_length, length: sides.iter().product() };
        self.work_length += array.length.next_multiple_of(Array::ALIGNMENT);
        Tensor::new(array, sides, false)
    }

    pub fn parameters(&mut self, sides: &[usize], group: Group) -> Tensor {
        let offset = self.segments.last().map_or(0, |(range, _)| range.end);
        let array = Array { space: Space::Parameters, offset, length: sides.iter().product() };
        self.segments.push((offset..offset + array.length.next_multiple_of(Array::ALIGNMENT), group));
        Tensor::new(array, sides, group != Group::Fixed)
    }

    pub fn emit(&mut self, work: Work) {
        self.emit_counted(work, 0);
    }

    /// `multiply_adds` are one image's.
    fn emit_counted(&mut self, work: Work, multiply_adds: usize) {
        self.steps.push(Step { layer: self.layer.clone(), flops: 2 * (self.batch * multiply_adds) as u64, work });
    }

    /// Whether something wants this map's gradient.
    pub fn is_live(&self, view: View) -> bool {
        self.marks[view.buffer][view.first..view.end()].contains(&true)
    }

    pub fn mark(&mut self, view: View) {
        self.marks[view.buffer][view.first..view.end()].fill(true);
    }

    fn record(&mut self, rule: impl FnOnce(&mut Tape) + 'static) {
        self.rules.push((self.layer.clone(), Box::new(rule)));
    }

    /// If the step that wrote `output` depends on anything `live`, has `rule` called with the output's gradient.
    fn on_gradient(&mut self, output: View, live: bool, rule: impl FnOnce(&mut Tape, View) + 'static) {
        if live {
            self.mark(output);
            self.record(move |tape| {
                tape.gradient(output).into_iter().zip([rule]).for_each(|(of, rule)| rule(tape, of))
            });
        }
    }

    /// The twin of a result, for the loss or the caller to fill.
    pub fn seed(&mut self, view: View) -> View {
        self.mark(twin(view));
        twin(view)
    }

    /// Adds the backward steps.
    pub fn rewind(&mut self) {
        while let Some((layer, rule)) = self.rules.pop() {
            self.layer = layer;
            rule(self);
        }
    }

    /// A map's finished gradient, or `None` if no result depends on the map.
    pub fn gradient(&mut self, view: View) -> Option<View> {
        while let Some(&(debtor, _)) = self.owed.iter().find(|(debtor, _)| debtor.overlaps(view)) {
            let terms: Vec<_> = self.owed.extract_if(.., |(other, _)| *other == debtor).map(|(_, term)| term).collect();
            for terms in terms.chunks(Combine::MAX_TERMS) {
                let target = self.claim(debtor);
                self.emit(Work::Combine(Combine { terms: terms.to_vec(), target }));
            }
        }
        self.is_live(twin(view)).then(|| self.claim(view).view)
    }

    /// Where a step puts its share of a map's gradient, if that is wanted.
    fn target(&mut self, view: View) -> Option<Target> {
        self.is_live(view).then(|| self.claim(view))
    }

    fn owe(&mut self, view: View, term: Term) {
        if self.is_live(view) {
            self.owed.push((view, term));
        }
    }

    /// The first share overwrites the twin. If only some channels have had one, the others are zeroed first.
    fn claim(&mut self, view: View) -> Target {
        let (view, mut first) = (twin(view), 0);
        let add = self.is_live(view);
        let written = self.marks[view.buffer][view.first..view.end()].to_vec();
        for run in written.chunk_by(|a, b| a == b) {
            if add && !run[0] {
                let target = Target { view: view.part(first, run.len()), add: false };
                self.emit(Work::Combine(Combine { terms: Vec::new(), target }));
            }
            first += run.len();
        }
        self.mark(view);
        Target { view, add }
    }
}
