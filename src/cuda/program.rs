//! Launches as the launchers describe them, before any memory exists.

use std::any::Any;

use bytemuck::{Pod, Zeroable};

use super::abi::{AffinePair, Map, Outputs, Ptr, TensorMap};
use super::driver::{Boxes, Context, DeviceMemory, Stream};
use crate::Result;
use crate::error::require;
use crate::graph::Shape;
use crate::plan::step::Affine;
use crate::plan::{Access, View};

/// What `cuMemAlloc` itself aligns to.
pub const ALIGNMENT: usize = 256;

/// Kernels count a map's pixels through the whole batch in 32 bits.
pub fn check_pixels(batch: usize, maps: impl Iterator<Item = Shape>) -> Result<()> {
    let largest = maps.map(|shape| batch * shape.pixels()).max().unwrap_or(0);
    require!(largest < 1 << 30, "a batch must have under 2^30 pixels on a GPU, not {largest}");
    Ok(())
}

/// Everything that kernels pass to each other, as FP16 maps of one image. Other data is a map of one long pixel.
#[derive(Clone, Default)]
pub struct Buffers {
    pub shapes: Vec<Shape>,
}

impl Buffers {
    pub fn add(&mut self, shape: Shape) -> View {
        self.shapes.push(shape);
        View { buffer: self.shapes.len() - 1, first: 0, channels: shape.channels }
    }

    /// Room for `length` values an image.
    pub fn add_array<T>(&mut self, length: usize) -> View {
        self.add(Shape { height: 1, width: 1, channels: length * size_of::<T>() / 2 })
    }

    pub fn shape(&self, view: View) -> Shape {
        Shape { channels: view.channels, ..self.shapes[view.buffer] }
    }

    /// For one image.
    pub fn bytes(&self, view: View) -> usize {
        2 * self.shape(view).elements()
    }
}

/// Packed weights and tables, gathered for one upload.
#[derive(Default)]
pub struct Constants {
    pub bytes: Vec<u8>,
}

/// A place in [`Constants`].
#[derive(Clone, Copy)]
pub struct Constant(usize);

impl Constants {
    pub fn add<T: Pod>(&mut self, values: &[T]) -> Constant {
        let start = self.bytes.len().next_multiple_of(ALIGNMENT);
        self.bytes.resize(start, 0);
        self.bytes.extend_from_slice(bytemuck::cast_slice(values));
        Constant(start)
    }

    pub fn upload(&self, stream: &Stream) -> Result<DeviceMemory> {
        let memory = DeviceMemory::new(stream.context(), self.bytes.len())?;
        if !self.bytes.is_empty() {
            stream.write(memory.address, &self.bytes)?;
        }
        Ok(memory)
    }

    pub fn add_pair(&mut self, weight: &[f32], bias: &[f32]) -> [Constant; 2] {
        [self.add(weight), self.add(bias)]
    }

    pub fn add_affine(&mut self, affine: &Affine) -> [Constant; 2] {
        self.add_pair(&affine.weight, &affine.bias)
    }
}

/// Where things lie. All zero while a launch is only being asked what it touches.
#[derive(Clone, Default)]
pub struct Addresses {
    /// Where each buffer is read, and where it is written. They differ only in the tuner's trials.
    pub sources: Vec<u64>,
    pub targets: Vec<u64>,
    pub constants: u64,
    pub upload: u64,
    pub not_finite: u64,
    pub kept_counts: u64,
}

/// Gives a launch its addresses and notes which views it asked for, so its dependencies cannot differ from its
/// parameters.
pub struct Binder<'a> {
    buffers: &'a Buffers,
    pub addresses: &'a Addresses,
    access: Access,
    /// Absent while a launch is only being asked what it touches.
    context: Option<&'a Context>,
    outcome: Result<()>,
}

impl<'a> Binder<'a> {
    fn new(context: Option<&'a Context>, buffers: &'a Buffers, addresses: &'a Addresses) -> Self {
        Self { buffers, addresses, access: Access::default(), context, outcome: Ok(()) }
    }

    fn address<T>(starts: &[u64], view: View) -> Ptr<T> {
        Ptr::new(starts.get(view.buffer).map_or(0, |start| start + 2 * view.first as u64))
    }

    pub fn read<T>(&mut self, view: View) -> Ptr<T> {
        self.access.reads.push(view);
        Self::address(&self.addresses.sources, view)
    }

    pub fn write<T>(&mut self, view: View) -> Ptr<T> {
        self.access.writes.push(view);
        Self::address(&self.addresses.targets, view)
    }

    pub fn read_map(&mut self, view: impl Into<Option<View>>) -> Map {
        view.into().map_or(Map::zeroed(), |view| Map { data: self.read(view), pitch: self.pitch(view) })
    }

    pub fn write_map(&mut self, view: impl Into<Option<View>>) -> Map {
        view.into().map_or(Map::zeroed(), |view| Map { data: self.write(view), pitch: self.pitch(view) })
    }

    /// Writes those of a layer's outputs that are `stored`.
    pub fn write_outputs(&mut self, views: &[View], stored: [bool; 2]) -> Outputs {
        let maps = [0, 1].map(|index| self.write_map(views.get(index).copied().filter(|_| stored[index])));
        Outputs { maps, split: views[0].channels as i32 }
    }

    /// For a map that this binder gave.
    pub fn tensor_map(&mut self, map: Map, boxes: impl Into<Option<Boxes>>) -> TensorMap {
        let encoded = self.context.zip(boxes.into()).map(|(context, boxes)| context.tensor_map(map, boxes));
        encoded
            .and_then(|encoded| encoded.map_err(|error| self.outcome = Err(error)).ok())
            .unwrap_or(TensorMap::zeroed())
    }

    pub fn constant<T>(&self, constant: impl Into<Option<Constant>>) -> Ptr<T> {
        constant.into().map_or(Ptr::NULL, |Constant(offset)| Ptr::new(self.addresses.constants + offset as u64))
    }

    pub fn pair(&self, pair: impl Into<Option<[Constant; 2]>>) -> AffinePair {
        let pair = pair.into();
        AffinePair { weight: self.constant(pair.map(|pair| pair[0])), bias: self.constant(pair.map(|pair| pair[1])) }
    }

    fn pitch(&self, view: View) -> i32 {
        self.buffers.shapes[view.buffer].channels as i32
    }
}

/// Which kernel runs, and on how many threads.
#[derive(Clone)]
pub struct Config {
    /// Its file in `kernels`, without the ending.
    pub file: &'static str,
    pub kernel: String,
    pub grid: [usize; 3],
    pub threads: usize,
    pub shared_bytes: usize,
}

impl Config {
    pub fn blocks(&self) -> usize {
        self.grid.iter().product()
    }
}

/// What a launch is for, as reports show it.
#[derive(Clone, Default)]
pub struct Summary {
    pub layers: Vec<String>,
    pub choice: String,
    pub shape: Option<Shape>,
    pub flops: u64,
    pub weight_bytes: usize,
}

type Bind = dyn Fn(&mut Binder) -> Box<dyn Any + Send> + Send;

pub struct Launch {
    pub config: Config,
    pub summary: Summary,
    bind: Box<Bind>,
}

impl Launch {
    /// `params` must make the struct that the kernel takes.
    pub fn new<P: Any + Send>(config: Config, params: impl Fn(&mut Binder) -> P + Send + 'static) -> Self {
        Self { config, summary: Summary::default(), bind: Box::new(move |binder| Box::new(params(binder))) }
    }

    pub fn params(&self, context: &Context, buffers: &Buffers, addresses: &Addresses) -> Result<Box<dyn Any + Send>> {
        let mut binder = Binder::new(Some(context), buffers, addresses);
        let params = (self.bind)(&mut binder);
        binder.outcome.map(|()| params)
    }

    /// The views that its parameters name.
    pub fn access(&self, buffers: &Buffers) -> Access {
        let nowhere = Addresses::default();
        let mut binder = Binder::new(None, buffers, &nowhere);
        (self.bind)(&mut binder);
        binder.access
    }
}
