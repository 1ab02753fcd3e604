//! The memory behind a plan's maps.

use std::ops::{Deref, DerefMut, Range};

use super::raw::{Matrix, MatrixMut};
use crate::graph::Shape;
use crate::plan::schedule::{Arena, Order};
use crate::plan::{Access, View};
use crate::{Error, Memory, Result};

/// Floats in a cache line, and in the widest vector.
pub const LINE: usize = 16;

/// Zeros that cost memory only once they are touched, or an error if the system refuses that many.
pub fn zeroed<T: bytemuck::Zeroable>(count: usize) -> Result<Box<[T]>> {
    bytemuck::try_zeroed_slice_box(count).map_err(|()| {
        let gibibytes = count as f64 * size_of::<T>() as f64 / f64::from(1 << 30);
        Error::Invalid(format!("cannot allocate {gibibytes:.1} GiB: use a smaller batch or image size"))
    })
}

/// Floats that start on a cache line.
pub struct Floats {
    allocation: Box<[f32]>,
    used: Range<usize>,
}

impl Floats {
    pub fn zeroed(count: usize) -> Result<Self> {
        let allocation = zeroed::<f32>(count.saturating_add(LINE))?;
        let first = allocation.as_ptr().addr().wrapping_neg() / size_of::<f32>() % LINE;
        Ok(Self { allocation, used: first..first + count })
    }
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        &self.allocation[self.used.clone()]
    }
}

impl DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.allocation[self.used.clone()]
    }
}

/// Takes a matrix off the front of `memory`.
#[inline(always)]
pub fn carve<'a>(memory: &mut &'a mut [f32], rows: usize, columns: usize) -> MatrixMut<'a> {
    let (front, rest) = std::mem::take(memory).split_at_mut(rows * columns);
    *memory = rest;
    MatrixMut::new(front, rows, columns)
}

#[derive(Clone, Copy)]
struct Place {
    shape: Shape,
    offset: usize,
    /// From one image's copy to the next one's, or zero if they take turns in one place.
    image_pitch: usize,
}

/// Images run one after another in the same memory, unless all maps are to be read afterwards.
pub struct Storage {
    values: Floats,
    places: Vec<Place>,
    /// The image whose maps are lent.
    image: usize,
    input: usize,
    /// Where the batch's input stays from run to run, and where a frame's lies until it has been read.
    kept_input: Place,
    passing_input: Place,
}

impl Storage {
    /// `launches` run in the order given.
    pub fn new(buffers: &[Shape], input: View, launches: &[Access], batch: usize, memory: Memory) -> Result<Self> {
        let launches = [&[Access { reads: Vec::new(), writes: vec![input] }], launches].concat();
        let pitches: Vec<_> = buffers.iter().map(|shape| shape.elements().next_multiple_of(LINE)).collect();
        let views = launches.iter().flat_map(|access| &access.writes);
        let kept: Vec<_> = views.map(|view| view.buffer).filter(|_| memory == Memory::Separate).collect();
        let copies = if memory == Memory::Separate { batch } else { 1 };
        let sizes: Vec<_> = pitches.iter().map(|pitch| pitch * copies).collect();
        let arena = Arena::new(&sizes, &launches, &Order::sequential(launches.len()), &kept);

        let place = |buffer: usize| Place {
            shape: buffers[buffer],
            offset: arena.offsets[buffer].unwrap_or(0),
            image_pitch: if memory == Memory::Separate { pitches[buffer] } else { 0 },
        };
        let passing_input = place(input.buffer);
        let kept_input = match memory {
            Memory::Arena => Place { offset: arena.size, image_pitch: pitches[input.buffer], ..passing_input },
            Memory::Separate => passing_input,
        };
        let (values, places) =
            (Floats::zeroed(arena.size.max(kept_input.start(batch)))?, (0..buffers.len()).map(place));
        Ok(Self { values, places: places.collect(), image: 0, input: input.buffer, kept_input, passing_input })
    }

    /// Fresh memory with the same layout.
    #[cfg(feature = "train")]
    pub fn another(&self) -> Result<Self> {
        Ok(Self { values: Floats::zeroed(self.floats())?, places: self.places.clone(), ..*self })
    }

    #[cfg(feature = "train")]
    pub fn floats(&self) -> usize {
        self.values.len()
    }

    /// Turns to an image of the batch, and lends its input.
    pub fn select_image(&mut self, image: usize) -> &mut [f32] {
        self.select(image, self.kept_input)
    }

    /// As [`Storage::select_image`], for an input that is run once, and so takes no memory of its own.
    pub fn select_frame(&mut self, image: usize) -> &mut [f32] {
        self.select(image, self.passing_input)
    }

    fn select(&mut self, image: usize, input: Place) -> &mut [f32] {
        (self.image, self.places[self.input]) = (image, input);
        &mut self.values[input.start(image)..][..input.shape.elements()]
    }

    pub fn read(&self, view: View) -> Matrix<'_> {
        let place = self.places[view.buffer];
        place.view(&self.values[place.start(self.image)..], view)
    }

    /// Lends one view for writing, and all that lies outside it for reading.
    pub fn write(&mut self, view: View) -> (MatrixMut<'_>, Inputs<'_>) {
        let place = self.places[view.buffer];
        let (before, mut after) = self.values.split_at_mut(place.start(self.image));
        let buffer = carve(&mut after, place.shape.pixels(), place.shape.channels);
        let [left, output, right] = buffer.split_columns(view.first..view.end());
        let (left, right) = (left.freeze(), right.freeze());
        (output, Inputs { places: &self.places, image: self.image, written: view, before, left, right, after })
    }
}

impl Place {
    fn start(self, image: usize) -> usize {
        self.offset + image * self.image_pitch
    }

    fn view(self, values: &[f32], view: View) -> Matrix<'_> {
        Matrix::new(values, self.shape.pixels(), self.shape.channels).with_columns(view.first..view.end())
    }
}

/// The memory around a view that is being written.
pub struct Inputs<'a> {
    places: &'a [Place],
    image: usize,
    written: View,
    before: &'a [f32],
    left: Matrix<'a>,
    right: Matrix<'a>,
    after: &'a [f32],
}

impl<'a> Inputs<'a> {
    pub fn read(&self, view: View) -> Matrix<'a> {
        let (place, written) = (self.places[view.buffer], self.written);
        let start = place.start(self.image);
        if view.buffer == written.buffer && view.first < written.first {
            self.left.with_columns(view.first..view.end())
        } else if view.buffer == written.buffer {
            self.right.with_columns(view.first - written.end()..view.end() - written.end())
        } else if start < self.before.len() {
            place.view(&self.before[start..], view)
        } else {
            let skipped = self.before.len() + self.places[written.buffer].shape.elements();
            place.view(&self.after[start - skipped..], view)
        }
    }
}
