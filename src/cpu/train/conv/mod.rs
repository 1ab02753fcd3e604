//! Dense convolution and its two gradients. All three copy a band of a map into a zero-bordered plane, and read patches
//! from it through tables of offsets, so one matrix product serves them and no patch is ever stored.

mod filter_gradient;
mod packing;
mod product;
mod sweep;

pub use filter_gradient::FilterGradient;
pub use packing::Packing;
pub use sweep::Sweep;

use self::product::Arithmetic;
use crate::cpu::raw::Matrix;
use crate::graph::Shape;

/// Floats of a band's operands, so that they stay in the second-level cache.
const BAND_FLOATS: usize = 32 << 10;

/// Some rows of a map, with a border of zeros.
#[derive(Clone, Copy)]
struct Plane {
    map: Shape,
    border: usize,
    /// Of one pixel.
    cells: usize,
    /// The map's rows and columns from one patch to the next.
    step: usize,
}

impl Plane {
    fn pitch(self) -> usize {
        (self.map.width + 2 * self.border) * self.cells
    }

    /// How many rows so many rows of patches read.
    fn rows(self, patch_rows: usize) -> usize {
        (patch_rows - 1) * self.step + 2 * self.border + 1
    }

    fn floats(self, patch_rows: usize) -> usize {
        (self.rows(patch_rows) * self.pitch()).next_multiple_of(crate::cpu::storage::LINE)
    }

    /// Each patch's top left corner, row after row.
    fn corners(self, [rows, columns]: [usize; 2]) -> impl Iterator<Item = usize> {
        (0..rows).flat_map(move |y| (0..columns).map(move |x| self.step * (y * self.pitch() + x * self.cells)))
    }

    /// From a corner to each cell of these pixels of the patch.
    fn cells_of(self, pixels: impl Iterator<Item = [usize; 2]>) -> impl Iterator<Item = usize> {
        pixels.flat_map(move |[y, x]| (0..self.cells).map(move |cell| y * self.pitch() + x * self.cells + cell))
    }

    /// Fills `plane` for `patch_rows` rows of patches. Each half of a cell comes from a map and a first row of patches.
    fn fill(self, arithmetic: Arithmetic, halves: [(Matrix, usize); 2], patch_rows: usize, plane: &mut [f32]) {
        let (Shape { height, width, .. }, margin) = (self.map, self.border * self.cells);
        for (row, line) in plane.chunks_exact_mut(self.pitch()).take(self.rows(patch_rows)).enumerate() {
            let sources = halves.map(|(map, first)| {
                let y = (first * self.step + row).wrapping_sub(self.border);
                (y < height).then(|| map.with_rows(y * width..(y + 1) * width))
            });
            let (before, rest) = line.split_at_mut(margin);
            let (inside, after) = rest.split_at_mut(width * self.cells);
            [before, after].into_iter().for_each(|margin| margin.fill(0.0));
            arithmetic.stage(sources, inside);
        }
    }
}
