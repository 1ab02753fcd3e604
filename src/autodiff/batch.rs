//! What a training step is fed, and the loss that it descends.

use std::ops::Range;
use std::sync::Arc;

/// A decoded photo: red, green, blue and one unused byte a pixel, row after row.
#[derive(Debug)]
pub struct Pixels {
    /// Equal for equal pixels and for no others, so that a card can keep them.
    pub key: u64,
    pub width: usize,
    pub height: usize,
    pub values: Vec<[u8; 4]>,
}

/// One photo's part of a [`Collage`].
#[derive(Clone, Debug)]
pub struct Piece {
    pub photo: Arc<Pixels>,
    /// The input pixels that it covers. Pieces do not overlap.
    pub columns: Range<usize>,
    pub rows: Range<usize>,
    /// Input pixel `(x, y)` is the photo sampled bilinearly at `origin + step * (x, y)`, held to the photo's edge.
    /// Whole numbers are pixel centres, and a negative step flips.
    pub origin: [f32; 2],
    pub step: [f32; 2],
}

/// An augmented input, as a recipe that either device can draw.
#[derive(Clone, Debug)]
pub struct Collage {
    /// At most [`Collage::MAX_PIECES`]. What they leave uncovered is the letterbox's grey.
    pub pieces: Vec<Piece>,
    /// Applied to every pixel: a turn added to the hue, then factors on saturation and value, each held to 1.
    pub hsv: [f32; 3],
}

impl Collage {
    pub const MAX_PIECES: usize = 4;
    pub const SAME_COLOURS: [f32; 3] = [0.0, 1.0, 1.0];
}

/// A labelled box.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Truth {
    pub class: usize,
    /// Left, top, right and bottom, in pixels of the network's input.
    pub bounds: [f32; 4],
}

#[derive(Clone, Debug)]
pub struct Example {
    pub collage: Collage,
    /// Any number.
    pub truths: Vec<Truth>,
}

/// The measure of how far a box is from its truth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BoxLoss {
    Piou2,
    Piou,
    Ciou,
    Giou,
    Diou,
    Eiou,
    Siou,
}

/// Task-aligned assignment, then box, class and distribution terms, as `reference/loss.py` defines them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loss {
    pub boxes: BoxLoss,
    /// PIoUv2's lambda.
    pub focus: f32,
    /// On the box, class and distribution terms.
    pub gains: [f32; 3],
}

impl Default for Loss {
    fn default() -> Self {
        Self { boxes: BoxLoss::Piou2, focus: 1.3, gains: [7.5, 0.5, 1.5] }
    }
}

/// One image's share of the loss, before gains and normalising.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LossSums {
    /// Box, class and distribution.
    pub terms: [f32; 3],
    /// The sum of the scores that its anchors should give.
    pub weight: f32,
}

impl Loss {
    /// The most anchors that a truth claims.
    pub(crate) const CLAIMS: usize = 10;
    /// A smaller truth claims anchors as if it were this many pixels across.
    pub(crate) const SMALLEST_SIDE: f32 = 16.0;

    /// The three terms of these images as one batch. A step descends their sum times the batch size.
    pub fn terms(&self, images: &[LossSums]) -> [f32; 3] {
        let total = |part: &dyn Fn(&LossSums) -> f32| images.iter().map(|sums| f64::from(part(sums))).sum::<f64>();
        let weight = total(&|sums| sums.weight).max(1.0);
        std::array::from_fn(|term| self.gains[term] * (total(&|sums| sums.terms[term]) / weight) as f32)
    }
}
