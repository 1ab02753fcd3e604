//! Launches as the launchers describe them, before any memory exists.

use std::any::Any;

use bytemuck::Zeroable;

use super::params::TargetMap;
use crate::Error;
use crate::autodiff::program::{Buffer, Program};
use crate::autodiff::step::{Array, Space, Target, Touched};
use crate::cuda::Card;
use crate::cuda::abi::{Map, Ptr};
use crate::cuda::program::{Config, Summary};
use crate::graph::Shape;
use crate::plan::View;

/// In the order of their numbers.
pub const SPACES: [Space; 7] = [
    Space::Parameters,
    Space::Gradients,
    Space::FirstMoments,
    Space::SecondMoments,
    Space::Average,
    Space::Work,
    Space::WorkGradients,
];

/// A buffer's size. Scratch is one long pixel.
#[derive(Clone, Copy)]
pub struct Extent {
    /// Of the whole batch.
    pub pixels: usize,
    pub channels: usize,
    pub element_bytes: usize,
}

impl Extent {
    pub fn bytes(self) -> usize {
        self.pixels * self.channels * self.element_bytes
    }
}

/// Where things lie. All zero while a launch is only being asked what it touches.
#[derive(Clone, Default)]
pub struct Addresses {
    pub buffers: Vec<u64>,
    pub spaces: [u64; SPACES.len()],
    /// What the host sent for this step or update.
    pub upload: u64,
}

impl Addresses {
    pub fn of(&self, array: Array) -> u64 {
        self.spaces[array.space as usize] + 4 * array.offset as u64
    }
}

/// Gives a launch its addresses and notes what it asked for, so its dependencies cannot differ from its parameters.
/// What is absent becomes null.
pub struct Binder<'a> {
    extents: &'a [Extent],
    pub addresses: &'a Addresses,
    touched: Touched,
}

impl Binder<'_> {
    fn address<T>(&self, view: Option<View>) -> Ptr<T> {
        let start = |view: View| self.addresses.buffers.get(view.buffer).copied().unwrap_or(0);
        Ptr::new(view.map_or(0, |view| start(view) + (self.extents[view.buffer].element_bytes * view.first) as u64))
    }

    pub fn pitch(&self, view: impl Into<Option<View>>) -> i32 {
        view.into().map_or(0, |view| self.extents[view.buffer].channels as i32)
    }

    pub fn read<T>(&mut self, view: impl Into<Option<View>>) -> Ptr<T> {
        let view = view.into();
        self.touched.maps.reads.extend(view);
        self.address(view)
    }

    /// The kernel may read it too.
    pub fn write<T>(&mut self, view: impl Into<Option<View>>) -> Ptr<T> {
        let view = view.into();
        self.touched.maps.writes.extend(view);
        self.address(view)
    }

    pub fn read_map(&mut self, view: impl Into<Option<View>>) -> Map {
        let view = view.into();
        Map { data: self.read(view), pitch: self.pitch(view) }
    }

    pub fn write_map(&mut self, view: impl Into<Option<View>>) -> Map {
        let view = view.into();
        Map { data: self.write(view), pitch: self.pitch(view) }
    }

    pub fn target(&mut self, target: impl Into<Option<Target>>) -> TargetMap {
        let Some(Target { view, add }) = target.into() else { return TargetMap::zeroed() };
        self.touched.maps.reads.extend(add.then_some(view));
        TargetMap { map: self.write_map(view), add: add.into() }
    }

    pub fn read_array<T>(&mut self, array: impl Into<Option<Array>>) -> Ptr<T> {
        let array = array.into();
        self.touched.array_reads.extend(array);
        Ptr::new(array.map_or(0, |array| self.addresses.of(array)))
    }

    /// The kernel may read it too.
    pub fn write_array<T>(&mut self, array: impl Into<Option<Array>>) -> Ptr<T> {
        let array = array.into();
        self.touched.array_writes.extend(array);
        Ptr::new(array.map_or(0, |array| self.addresses.of(array)))
    }

    pub fn upload<T>(&self) -> Ptr<T> {
        Ptr::new(self.addresses.upload)
    }
}

type Bind = dyn Fn(&mut Binder) -> Box<dyn Any + Send> + Send;

pub struct Launch {
    pub config: Config,
    pub summary: Summary,
    pub touched: Touched,
    /// See [`Builder::forbid_repeats`].
    pub is_repeatable: bool,
    bind: Box<Bind>,
}

impl Launch {
    pub fn params(&self, extents: &[Extent], addresses: &Addresses) -> Box<dyn Any + Send> {
        (self.bind)(&mut Binder { extents, addresses, touched: Touched::default() })
    }
}

/// Gathers a program's launches, and the memory that they need beyond its own.
pub struct Builder<'a> {
    pub program: &'a Program,
    pub card: &'a Card,
    /// The program's buffers, then scratch.
    pub extents: Vec<Extent>,
    /// With what [`Builder::zeros`] has added.
    pub work_length: usize,
    pub launches: Vec<Launch>,
    /// For the next launch, which takes the FLOPs and the choice with it.
    pub summary: Summary,
}

impl<'a> Builder<'a> {
    pub fn new(program: &'a Program, card: &'a Card) -> Self {
        let extent = |&Buffer { shape, precise }| Extent {
            pixels: program.batch * shape.pixels(),
            channels: shape.channels,
            element_bytes: if precise { 4 } else { 2 },
        };
        let (extents, work_length) = (program.buffers.iter().map(extent).collect(), program.work_length);
        Self { program, card, extents, work_length, launches: Vec::new(), summary: Summary::default() }
    }

    pub fn shape(&self, view: View) -> Shape {
        self.program.shape(view)
    }

    /// Room for `length` values, which hold nothing until a launch of the same step writes them.
    pub fn scratch<T>(&mut self, length: usize) -> View {
        self.extents.push(Extent { pixels: 1, channels: length, element_bytes: size_of::<T>() });
        View { buffer: self.extents.len() - 1, first: 0, channels: length }
    }

    /// 32-bit words that start as zeros and keep what the launches leave in them, as counters need.
    pub fn zeros(&mut self, length: usize) -> Array {
        let offset = self.work_length;
        self.work_length += length.next_multiple_of(Array::ALIGNMENT);
        Array { space: Space::Work, offset, length }
    }

    /// `params` must make the struct that the kernel takes.
    pub fn launch<P: Any + Send>(&mut self, config: Config, params: impl Fn(&mut Binder) -> P + Send + 'static) {
        let mut binder =
            Binder { extents: &self.extents, addresses: &Addresses::default(), touched: Touched::default() };
        params(&mut binder);
        let (touched, summary) = (binder.touched, self.take_summary());
        let bind: Box<Bind> = Box::new(move |binder| Box::new(params(binder)));
        self.launches.push(Launch { config, summary, touched, is_repeatable: true, bind });
    }

    /// A launch that prepares for the next, and leaves the summary to it.
    pub fn prepare<P: Any + Send>(&mut self, config: Config, params: impl Fn(&mut Binder) -> P + Send + 'static) {
        let summary = self.take_summary();
        self.launch(config, params);
        self.summary = summary;
    }

    /// Notes that no launch may read what the last one leaves if it runs twice in a row, as it does to be timed.
    /// Running it once more after the one that prepared for it must put that right.
    pub fn forbid_repeats(&mut self) {
        self.launches.last_mut().expect("there is a launch").is_repeatable = false;
    }

    fn take_summary(&mut self) -> Summary {
        let next = Summary { layers: self.summary.layers.clone(), ..Summary::default() };
        std::mem::replace(&mut self.summary, next)
    }

    /// The error for a step that no kernel can run.
    pub fn unsupported(&self, problem: impl Into<String>) -> Error {
        Error::Unsupported { layer: self.summary.layers.concat(), problem: problem.into() }
    }
}

/// A launch without dynamic shared memory. `file` is as `train/norm`.
pub fn config(file: &'static str, kernel: impl Into<String>, grid: [usize; 3], threads: usize) -> Config {
    Config { file, kernel: kernel.into(), grid, threads, shared_bytes: 0 }
}
