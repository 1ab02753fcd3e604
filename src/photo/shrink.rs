//! Shrinks a photo to a network's input as its rows are decoded, to the very bytes that the letterbox would give.
//!
//! Each resized pixel depends on 2 x 2 of the photo's, which at 640 is a tenth of a 12-megapixel photo. Only those are
//! kept, so the photo is never in memory as a whole.

use image::RgbImage;
use image::metadata::Orientation;

use super::turn::steps;
use crate::ImageSize;
use crate::frame::letterbox::{Axis, Letterbox, Tap, blend_rows};

pub struct Shrinker {
    /// For the upright photo.
    letterbox: Letterbox,
    is_sideways: bool,
    stored_width: usize,
    /// The stored columns behind each column of `kept`.
    columns: Vec<usize>,
    /// The stored rows still to come, each with its row of `kept`. The next one is last.
    rows: Vec<(usize, usize)>,
    /// Two rows and two columns for each of the result's, mirrored as the result is, but sideways if the photo is.
    kept: Vec<[u8; 3]>,
}

impl Shrinker {
    /// For a photo of this upright width and height. `None` if the letterbox would read all of it anyway.
    pub fn new([width, height]: [usize; 2], orientation: Orientation, input: ImageSize) -> Option<Self> {
        if width <= 2 * input.width() && height <= 2 * input.height() {
            return None;
        }
        let mut letterbox = Letterbox::default();
        letterbox.fit(width, height, input);
        let [is_sideways, mirror_x, mirror_y] = steps(orientation);
        let sources = |axis: &Axis, length: usize, mirror: bool| -> Vec<_> {
            let upright = axis.taps.iter().flat_map(|tap| tap.sources);
            upright.map(|source| if mirror { length - 1 - source } else { source }).collect()
        };
        let (xs, ys) = (sources(&letterbox.columns, width, mirror_x), sources(&letterbox.rows, height, mirror_y));
        let (columns, rows, stored_width) = if is_sideways { (ys, xs, height) } else { (xs, ys, width) };
        let mut rows: Vec<_> = rows.into_iter().zip(0..).collect();
        rows.sort_unstable_by(|a, b| b.cmp(a));
        let kept = vec![[0; 3]; rows.len() * columns.len()];
        Some(Self { letterbox, is_sideways, stored_width, columns, rows, kept })
    }

    /// Takes `band`, the stored rows from `first_row` on. Bands come in order.
    pub fn take(&mut self, band: &[u8], first_row: usize) {
        let (band, _) = band.as_chunks::<3>();
        let end = first_row + band.len() / self.stored_width;
        while let Some((row, place)) = self.rows.pop_if(|(row, _)| *row < end) {
            let stored = &band[(row - first_row) * self.stored_width..][..self.stored_width];
            for (kept, &column) in self.kept[place * self.columns.len()..].iter_mut().zip(&self.columns) {
                *kept = stored[column];
            }
        }
    }

    pub fn finish(self) -> RgbImage {
        let Letterbox { rows, columns } = &self.letterbox;
        let [across, down] = if self.is_sideways { [self.columns.len(), 1] } else { [1, self.columns.len()] };
        let mut pixels = RgbImage::new(columns.taps.len() as u32, rows.taps.len() as u32);
        let lines = pixels.as_chunks_mut::<3>().0.chunks_exact_mut(columns.taps.len());
        for (y, (line, row)) in lines.zip(&rows.taps).enumerate() {
            for (x, (pixel, column)) in line.iter_mut().zip(&columns.taps).enumerate() {
                let corner = 2 * (y * down + x * across);
                let pairs = [corner, corner + down].map(|left| [self.kept[left], self.kept[left + across]]);
                *pixel = blend(pairs, column, row);
            }
        }
        pixels
    }
}

/// A resized pixel, from the upper and the lower pair that its taps name.
#[inline(always)]
pub fn blend(pairs: [[[u8; 3]; 2]; 2], column: &Tap, row: &Tap) -> [u8; 3] {
    std::array::from_fn(|colour| {
        let term = |pair: [[u8; 3]; 2], side: usize| i32::from(pair[side][colour]) * column.weights[side];
        blend_rows(pairs.map(|pair| term(pair, 0) + term(pair, 1)), row.weights) as u8
    })
}

#[cfg(test)]
mod tests {
    use image::DynamicImage;

    use super::*;
    use crate::verify::plain;
    use crate::{Frame, PixelFormat};

    #[test]
    fn the_network_sees_the_same_bytes_in_the_shrunk_photo_as_in_the_whole_one() {
        let mut random = fastrand::Rng::with_seed(5);
        let mut shrunk = 0;
        for case in 0..400 {
            let mut side = || if random.u8(..8) == 0 { random.u32(1..4) } else { random.u32(1..330) };
            let mut stored = RgbImage::new(side(), side());
            random.fill(&mut stored);
            let orientation = Orientation::from_exif(case as u8 % 8 + 1).unwrap();
            let mut whole = DynamicImage::from(stored.clone());
            whole.apply_orientation(orientation);
            let whole = whole.into_rgb8();
            let input = ImageSize::new(32 * random.usize(1..3), 32 * random.usize(1..3)).unwrap();

            let size = [whole.width(), whole.height()].map(|side| side as usize);
            let Some(mut shrinker) = Shrinker::new(size, orientation, input) else { continue };
            let band_rows = random.usize(1..40);
            for (index, band) in stored.chunks(band_rows * 3 * stored.width() as usize).enumerate() {
                shrinker.take(band, index * band_rows);
            }
            let seen = |pixels: &RgbImage| {
                let frame = Frame::new(pixels, pixels.width() as usize, pixels.height() as usize, PixelFormat::Rgb);
                plain::network_input(frame.unwrap(), input)
            };
            assert!(seen(&shrinker.finish()) == seen(&whole), "{size:?}, {orientation:?}, into {input}");
            shrunk += 1;
        }
        assert!(shrunk > 300, "{shrunk}");
    }
}
