//! Where a frame lands in the network's input, and the taps that resample it as OpenCV's `INTER_LINEAR` does.
//!
//! Both back ends take their taps from here, so they see the same bytes.

use crate::ImageSize;

/// The grey around the frame.
pub const PADDING: u8 = 114;
/// OpenCV's fixed-point 1.
const UNIT: f32 = 2048.0;

/// The two neighbouring source pixels behind one resized row or column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tap {
    pub sources: [usize; 2],
    pub weights: [i32; 2],
}

/// How one direction of the frame maps to the input.
#[derive(Clone, Debug, Default)]
pub struct Axis {
    source_length: usize,
    /// Grey rows or columns before the frame.
    pub margin: usize,
    /// One for each resized row or column.
    pub taps: Vec<Tap>,
}

impl Axis {
    /// OpenCV zeroes the fraction at the left and right edges, but blends the edge row with itself at the top and
    /// bottom, which rounds differently.
    fn fit(&mut self, source_length: usize, scale: f64, input_length: usize, snap_edges: bool) {
        let length = ((source_length as f64 * scale).round_ties_even() as usize).clamp(1, input_length);
        self.margin = (input_length - length) / 2;
        if (source_length, length) == (self.source_length, self.taps.len()) {
            return;
        }
        self.source_length = source_length;
        let (step, last) = (1.0 / (length as f64 / source_length as f64), (source_length - 1) as f32);
        self.taps.clear();
        self.taps.extend((0..length).map(|index| {
            let position = ((index as f64 + 0.5) * step - 0.5) as f32;
            let position = if snap_edges { position.clamp(0.0, last) } else { position };
            let (before, fraction) = (position.floor(), position - position.floor());
            Tap {
                sources: [before, before + 1.0].map(|source| source.clamp(0.0, last) as usize),
                weights: [1.0 - fraction, fraction].map(|weight| (weight * UNIT).round_ties_even() as i32),
            }
        }));
    }

    fn to_source(&self, position: f32) -> f32 {
        let length = self.source_length as f32;
        ((position - self.margin as f32) * (length / self.taps.len() as f32)).clamp(0.0, length)
    }
}

/// A frame scaled, up or down, to fit the input, and centred.
#[derive(Clone, Debug, Default)]
pub struct Letterbox {
    pub rows: Axis,
    pub columns: Axis,
}

impl Letterbox {
    /// Reuses the taps while the frames keep their size, and their memory when they do not.
    pub fn fit(&mut self, frame_width: usize, frame_height: usize, input: ImageSize) {
        let scale = (input.height() as f64 / frame_height as f64).min(input.width() as f64 / frame_width as f64);
        self.rows.fit(frame_height, scale, input.height(), false);
        self.columns.fit(frame_width, scale, input.width(), true);
    }

    /// A box in the input's pixels as one in the frame's, clipped to it.
    pub fn to_frame(&self, [left, top, right, bottom]: [f32; 4]) -> [f32; 4] {
        let (x, y) = (&self.columns, &self.rows);
        [x.to_source(left), y.to_source(top), x.to_source(right), y.to_source(bottom)]
    }
}

/// Finishes a resized byte from two rows' sums, each of two source bytes times the column tap's weights.
#[inline(always)]
pub fn blend_rows(sums: [i32; 2], weights: [i32; 2]) -> i32 {
    (((weights[0] * (sums[0] >> 4)) >> 16) + ((weights[1] * (sums[1] >> 4)) >> 16) + 2) >> 2
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A GPU reads where the taps point with no check of its own.
    #[test]
    fn any_frame_is_centred_in_any_input_and_its_taps_stay_on_it() {
        let (mut random, mut reused) = (fastrand::Rng::with_seed(1), Letterbox::default());
        for _ in 0..2000 {
            let [width, height] = [(); 2].map(|()| (random.usize(..=65_535) >> random.usize(..16)).max(1));
            let input = ImageSize::new(32 * random.usize(1..=128), 32 * random.usize(1..=128)).unwrap();
            let (mut fresh, title) = (Letterbox::default(), format!("{width} x {height} at {input}"));
            fresh.fit(width, height, input);
            reused.fit(width, height, input);

            let axes = [(&fresh.columns, width, input.width()), (&fresh.rows, height, input.height())];
            assert!(axes.iter().any(|&(axis, _, length)| axis.taps.len() == length), "{title}");
            for ((axis, source_length, length), again) in axes.into_iter().zip([&reused.columns, &reused.rows]) {
                let Axis { margin, taps, .. } = axis;
                assert!(*margin == again.margin && *taps == again.taps, "{title}");
                assert!(length - (2 * margin + taps.len()) <= 1, "{title}");
                assert!(taps.is_sorted_by_key(|tap| tap.sources), "{title}");
                for &Tap { sources: [first, second], weights } in taps {
                    assert!((first..=first + 1).contains(&second) && second < source_length, "{title}");
                    assert!((weights[0] + weights[1] - UNIT as i32).abs() <= 1, "{title}");
                }
                let edges = [*margin, margin + taps.len()].map(|edge| axis.to_source(edge as f32));
                assert!(edges[0] == 0.0 && (edges[1] - source_length as f32).abs() < 0.02, "{title}");
            }
        }
    }
}
