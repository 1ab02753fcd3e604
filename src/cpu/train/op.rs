//! What every training op is built with, and what it runs with.

use super::arrays::{Arrays, Reader};
use crate::autodiff::Example;
use crate::autodiff::program::Program;
use crate::autodiff::step::{Array, Space};
use crate::cpu::raw::{Bf16, Matrix, MatrixMut, Team};
use crate::cpu::simd::*;
use crate::cpu::storage::{LINE, Storage};

/// A step, or one part of it. It allocates nothing of a map's size.
pub trait Op: Send + Sync {
    /// Floats that each image leaves for [`Op::finish`].
    fn notes(&self) -> usize {
        0
    }

    /// Does one image's work.
    fn run(&self, _image: Image) {}

    /// Runs when its phase has done every image. Only this writes arrays.
    fn finish(&self, _whole: Whole) {}

    /// How it works, for an op that has a choice.
    fn choice(&self) -> String {
        String::new()
    }
}

#[derive(Clone, Copy)]
pub struct Batch<'a> {
    /// None if the caller has written the input.
    pub examples: &'a [Example],
    pub loss_scale: f32,
}

pub struct Image<'a> {
    pub index: usize,
    pub maps: &'a mut Storage,
    pub arrays: Reader<'a>,
    pub notes: &'a mut [f32],
    /// The thread's own, of no particular content.
    pub scratch: &'a mut [f32],
    pub batch: Batch<'a>,
}

pub struct Whole<'a> {
    pub team: &'a mut Team,
    pub arrays: &'a mut Arrays,
    /// A row an image.
    pub notes: Matrix<'a>,
}

/// Tells ops about the program, and learns how much memory they want.
pub struct Setup<'a> {
    pub program: &'a Program,
    pub isa: Isa,
    /// Present if convolutions may multiply in BF16.
    pub bf16: Option<Bf16>,
    /// For each thread.
    pub scratch: usize,
    pub work_length: usize,
}

impl<'a> Setup<'a> {
    pub fn new(program: &'a Program, isa: Isa, bf16: Option<Bf16>) -> Self {
        Self { program, isa, bf16, scratch: 0, work_length: program.work_length }
    }

    pub fn need_scratch(&mut self, floats: usize) {
        self.scratch = self.scratch.max(floats);
    }

    /// An array that the program does not know.
    pub fn array(&mut self, length: usize) -> Array {
        let offset = self.work_length;
        self.work_length += length.next_multiple_of(LINE);
        Array { space: Space::Work, offset, length }
    }
}

/// Stores a vector in a row of a target, or adds it to what is there.
#[inline(always)]
pub fn put<S: Simd>(simd: S, value: Vector<S>, row: &mut [f32], first: usize, add: bool) {
    store(if add { value + load(simd, row, first) } else { value }, row, first);
}

pub fn clear(matrix: &mut MatrixMut) {
    (0..matrix.rows()).for_each(|row| matrix.row(row).fill(0.0));
}

/// Adds every image's notes to an array of their length, in the order of the images.
pub fn add_notes(isa: Isa, Whole { team, arrays, notes }: Whole, total: Array) {
    const TASK_FLOATS: usize = 2048;
    team.for_each(arrays.split(total).0.chunks_mut(TASK_FLOATS).enumerate(), |(task, total), _| {
        vectorised!(isa.dividing(total.len()), simd => for image in 0..notes.rows() {
            add_scaled(simd, total, &notes.row(image)[task * TASK_FLOATS..], 1.0);
        });
    });
}

/// Gives each image's notes to its own part of an array.
pub fn hand_over_notes(Whole { arrays, notes, .. }: Whole, to: Array, add: bool) {
    for (image, part) in arrays.split(to).0.chunks_mut(notes.columns()).enumerate() {
        part.iter_mut().zip(notes.row(image)).for_each(|(to, note)| *to = if add { *to + note } else { *note });
    }
}
