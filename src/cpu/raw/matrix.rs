//! Borrowed matrices whose rows lie apart. A map is one with a row a pixel and a column a channel.
//!
//! A slice cannot say "these channels of every pixel", yet a step writes some channels of a buffer while it reads
//! others. These types borrow only their own cells, by the rules of `&` and `&mut`, and lend them a row at a time.

use std::marker::PhantomData;
use std::ops::Range;

/// Cell `(row, column)` is at `start + row * pitch + column`. All cells lie in one slice, and as `columns <= pitch`, no
/// two are the same.
#[derive(Clone, Copy)]
struct Cells {
    start: *mut f32,
    rows: usize,
    columns: usize,
    pitch: usize,
}

// SAFETY: `Cells` is only an address and a shape. The types that go through it act as `&[f32]` and `&mut [f32]`, which
// can be sent to and shared among threads.
unsafe impl Send for Cells {}
// SAFETY: as for `Send`.
unsafe impl Sync for Cells {}

impl Cells {
    #[inline(always)]
    fn new(start: *mut f32, length: usize, rows: usize, columns: usize) -> Self {
        assert!(rows.checked_mul(columns).is_some_and(|cells| cells <= length));
        Self { start, rows, columns, pitch: columns }
    }

    #[inline(always)]
    fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        assert!(columns.start <= columns.end && columns.end <= self.columns);
        // A part with no cells keeps the old start, as its own could lie past the slice.
        let (rows_apart, columns_apart) = (rows.end - rows.start, columns.end - columns.start);
        let offset = if rows_apart == 0 { 0 } else { rows.start * self.pitch + columns.start };
        Self { start: self.start.wrapping_add(offset), rows: rows_apart, columns: columns_apart, pitch: self.pitch }
    }

    #[inline(always)]
    fn row(self, row: usize) -> *mut [f32] {
        assert!(row < self.rows);
        // SAFETY: each of our rows starts within the slice, or at its end if it is empty.
        let start = unsafe { self.start.add(row * self.pitch) };
        std::ptr::slice_from_raw_parts_mut(start, self.columns)
    }
}

/// Cells that nothing writes during `'a`.
#[derive(Clone, Copy)]
pub struct Matrix<'a>(Cells, PhantomData<&'a [f32]>);

impl<'a> Matrix<'a> {
    /// The start of `values`, row after row.
    #[inline(always)]
    pub fn new(values: &'a [f32], rows: usize, columns: usize) -> Self {
        Self(Cells::new(values.as_ptr().cast_mut(), values.len(), rows, columns), PhantomData)
    }

    #[inline(always)]
    pub fn rows(self) -> usize {
        self.0.rows
    }

    #[inline(always)]
    pub fn columns(self) -> usize {
        self.0.columns
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [f32] {
        // SAFETY: the row is among our cells, which are borrowed for `'a` and written by nobody.
        unsafe { &*self.0.row(row) }
    }

    #[inline(always)]
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self(self.0.part(rows, columns), PhantomData)
    }

    /// The same cells as one row, if nothing lies between them.
    #[cfg(feature = "train")]
    #[inline(always)]
    pub fn as_one_row(self) -> Option<Self> {
        let cells = self.0.rows * self.0.columns;
        (self.0.pitch == self.0.columns)
            .then_some(Self(Cells { rows: 1, columns: cells, pitch: cells, ..self.0 }, self.1))
    }

    /// Starts fetching a cell, which may lie past the last row.
    #[cfg(feature = "train")]
    #[inline(always)]
    pub fn prefetch(self, row: usize, column: usize) {
        super::prefetch_at(self.0.start.wrapping_add(row * self.0.pitch + column));
    }

    #[inline(always)]
    pub fn with_rows(self, rows: Range<usize>) -> Self {
        self.part(rows, 0..self.columns())
    }

    #[inline(always)]
    pub fn with_columns(self, columns: Range<usize>) -> Self {
        self.part(0..self.rows(), columns)
    }
}

/// Cells that nothing else reads or writes during `'a`.
pub struct MatrixMut<'a>(Cells, PhantomData<&'a mut [f32]>);

/// A part of a matrix, and where it lies in the whole.
pub struct Tile<'a> {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub values: MatrixMut<'a>,
}

impl<'a> MatrixMut<'a> {
    /// The start of `values`, row after row.
    #[inline(always)]
    pub fn new(values: &'a mut [f32], rows: usize, columns: usize) -> Self {
        Self(Cells::new(values.as_mut_ptr(), values.len(), rows, columns), PhantomData)
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.0.rows
    }

    #[inline(always)]
    pub fn columns(&self) -> usize {
        self.0.columns
    }

    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [f32] {
        // SAFETY: the row is among our cells, which only we can reach, and `self` stays borrowed while it lives.
        unsafe { &mut *self.0.row(row) }
    }

    #[inline(always)]
    pub fn part(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_> {
        MatrixMut(self.0.part(rows, columns), PhantomData)
    }

    #[inline(always)]
    pub fn reborrow(&mut self) -> MatrixMut<'_> {
        MatrixMut(self.0, PhantomData)
    }

    #[inline(always)]
    pub fn freeze(self) -> Matrix<'a> {
        Matrix(self.0, PhantomData)
    }

    /// The columns before, in and after `middle`.
    pub fn split_columns(self, middle: Range<usize>) -> [Self; 3] {
        let parts = [0..middle.start, middle.clone(), middle.end..self.columns()];
        parts.map(|columns| Self(self.0.part(0..self.rows(), columns), PhantomData))
    }

    /// Cuts the matrix into tiles of at most `height` by `width`, and yields each once, a row of tiles at a time.
    pub fn tiles(self, height: usize, width: usize) -> impl DoubleEndedIterator<Item = Tile<'a>> + ExactSizeIterator {
        let cells = self.0;
        let across = cells.columns.div_ceil(width);
        // Opaque, and so not `Clone`: a copy would yield the same cells again.
        (0..cells.rows.div_ceil(height) * across).map(move |index| {
            let span = |index: usize, step: usize, end: usize| index * step..end.min((index + 1).saturating_mul(step));
            let (rows, columns) =
                (span(index / across, height, cells.rows), span(index % across, width, cells.columns));
            Tile { values: Self(cells.part(rows.clone(), columns.clone()), PhantomData), rows, columns }
        })
    }

    /// Tiles of whole rows.
    pub fn bands(self, height: usize) -> impl DoubleEndedIterator<Item = Tile<'a>> + ExactSizeIterator {
        let width = self.columns();
        self.tiles(height, width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_cover_their_columns_once_and_no_others() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (rows, columns, first) = (random.usize(1..20), random.usize(1..20), random.usize(..4));
            let mut values = vec![0.0; rows * (columns + 4)];
            let [_, middle, _] = MatrixMut::new(&mut values, rows, columns + 4).split_columns(first..first + columns);
            for mut tile in middle.tiles(random.usize(1..25), random.usize(1..25)) {
                (0..tile.rows.len()).for_each(|row| tile.values.row(row).iter_mut().for_each(|cell| *cell += 1.0));
            }
            for (index, value) in values.into_iter().enumerate() {
                assert_eq!(value, f32::from((first..first + columns).contains(&(index % (columns + 4)))));
            }
        }
    }

    #[test]
    fn nothing_outside_the_cells_can_be_named() {
        let values = [0.0; 12];
        let matrix = Matrix::new(&values, 3, 4);
        let refused = |reach: fn(Matrix) -> usize| std::panic::catch_unwind(|| reach(matrix)).is_err();
        assert!(refused(|matrix| matrix.row(3).len()));
        assert!(refused(|matrix| matrix.part(1..4, 0..4).rows()));
        assert!(refused(|matrix| matrix.part(0..3, 2..5).rows()));
        assert!(refused(|matrix| Matrix::new(matrix.row(0), 2, 3).rows()));
        assert!(refused(|matrix| Matrix::new(matrix.row(0), 1 << (usize::BITS - 1), 2).rows()));
    }
}
