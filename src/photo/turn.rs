//! Stands a photo upright as its rows are decoded.
//!
//! Phones store a portrait on its side. Turning it a band at a time, while the band is in the cache, needs no second
//! copy of the photo.

use image::RgbImage;
use image::metadata::Orientation;

/// Whether an orientation exchanges the axes, and then mirrors each.
pub fn steps(orientation: Orientation) -> [bool; 3] {
    match orientation {
        Orientation::NoTransforms => [false, false, false],
        Orientation::FlipHorizontal => [false, true, false],
        Orientation::FlipVertical => [false, false, true],
        Orientation::Rotate180 => [false, true, true],
        Orientation::Rotate90FlipH => [true, false, false],
        Orientation::Rotate90 => [true, true, false],
        Orientation::Rotate270 => [true, false, true],
        Orientation::Rotate270FlipH => [true, true, true],
    }
}

/// One of the four EXIF orientations that exchange rows and columns.
#[derive(Clone, Copy)]
pub struct QuarterTurn {
    first_row_is_rightmost: bool,
    first_column_is_lowest: bool,
}

impl QuarterTurn {
    pub fn of(orientation: Orientation) -> Option<Self> {
        let [exchanges, first_row_is_rightmost, first_column_is_lowest] = steps(orientation);
        exchanges.then_some(Self { first_row_is_rightmost, first_column_is_lowest })
    }

    /// Writes `band`, the stored rows from `first_row` on, as columns of `upright`.
    pub fn place(self, band: &[u8], first_row: usize, upright: &mut RgbImage) {
        let (width, height) = (upright.width() as usize, upright.height() as usize);
        let (band, _) = band.as_chunks::<3>();
        let (pixels, _) = upright.as_chunks_mut::<3>();
        for (y, line) in pixels.chunks_exact_mut(width).enumerate() {
            let column = if self.first_column_is_lowest { height - 1 - y } else { y };
            for (row, stored) in (first_row..).zip(band.chunks_exact(height)) {
                line[if self.first_row_is_rightmost { width - 1 - row } else { row }] = stored[column];
            }
        }
    }
}
