//! Plans each augmented input, and moves the boxes with it. The device draws the pixels.
//!
//! Photos are laid on a canvas: one in the middle of a canvas of the input's size, or four around a random point of one
//! twice as large. The canvas is then scaled about its centre, shifted, flipped and cut to the input.

use std::sync::Arc;

use fastrand::Rng;

use super::{Settings, within};
use crate::gradient::{Collage, Example, Piece, Pixels, Truth};
use crate::{ImageSize, Result};

/// What is left of a box is dropped if it has no more pixels a side, or no larger a share of the whole, or is as thin.
const LEAST_SIDE: f64 = 2.0;
const LEAST_SHARE: f64 = 0.1;
const MOST_ASPECT: f64 = 100.0;

/// A photo that fits the input, and its boxes in its own pixels.
pub type Labelled<'a> = (Arc<Pixels>, &'a [Truth]);

/// How the canvas lands on the input along one axis. Pixel `i` spans `i..i + 1`.
#[derive(Clone, Copy)]
struct Axis {
    canvas: f64,
    input: f64,
    /// Negative for a flip.
    scale: f64,
    shift: f64,
}

impl Axis {
    fn to_input(self, position: f64) -> f64 {
        self.shift + self.scale * position
    }

    /// The part of a stretch of canvas that shows, lower end first.
    fn shown(self, ends: [f64; 2]) -> [f64; 2] {
        let [from, to] = ends.map(|end| self.to_input(end.clamp(0.0, self.canvas)).clamp(0.0, self.input));
        [from.min(to), from.max(to)]
    }
}

fn sides(photo: &Pixels) -> [f64; 2] {
    [photo.width as f64, photo.height as f64]
}

fn input_sides(size: ImageSize) -> [f64; 2] {
    [size.width() as f64, size.height() as f64]
}

/// Where the letterbox puts a photo's top left corner.
fn centred(photo: &Pixels, size: ImageSize) -> [f64; 2] {
    [0, 1].map(|axis| ((input_sides(size)[axis] - sides(photo)[axis]) / 2.0).floor())
}

/// The photo as a detector sees it.
pub fn letterboxed(labelled: Labelled, size: ImageSize) -> Example {
    let axes = input_sides(size).map(|input| Axis { canvas: input, input, scale: 1.0, shift: 0.0 });
    let corner = centred(&labelled.0, size);
    compose(vec![(labelled, corner)], axes, Collage::SAME_COLOURS, |_, _| true)
}

/// `another` draws a mosaic's other photos, and is `None` once mosaics are over.
pub fn augmented<'a>(
    first: Labelled<'a>,
    another: Option<impl Fn(&mut Rng) -> Result<Labelled<'a>>>,
    size: ImageSize,
    settings: &Settings,
    random: &mut Rng,
) -> Result<Example> {
    let input = input_sides(size);
    let (placed, canvas) = match another.filter(|_| random.f64() < settings.mosaic) {
        Some(another) => {
            let centre = input.map(|side| (side + within(random, side / 2.0)).floor());
            let photos = [first, another(random)?, another(random)?, another(random)?];
            let placed = photos.into_iter().enumerate().map(|(quarter, labelled)| {
                let before = |axis: usize| if (quarter >> axis) & 1 == 0 { sides(&labelled.0)[axis] } else { 0.0 };
                let corner = [0, 1].map(|axis| centre[axis] - before(axis));
                (labelled, corner)
            });
            (placed.collect(), input.map(|side| 2.0 * side))
        }
        None => {
            let corner = centred(&first.0, size);
            (vec![(first, corner)], input)
        }
    };
    let scale = 1.0 + within(random, settings.scale);
    let axes = [0, 1].map(|axis| {
        let (canvas, input) = (canvas[axis], input[axis]);
        let middle = input * (0.5 + within(random, settings.translate));
        let scale = if random.f64() < [settings.fliplr, settings.flipud][axis] { -scale } else { scale };
        Axis { canvas, input, scale, shift: middle - scale * canvas / 2.0 }
    });
    let changes = [settings.hsv_h, settings.hsv_s, settings.hsv_v].map(|reach| within(random, reach) as f32);
    let hsv = std::array::from_fn(|part| Collage::SAME_COLOURS[part] + changes[part]);
    Ok(compose(placed, axes, hsv, is_worth_learning))
}

fn is_worth_learning([width, height]: [f64; 2], whole_area: f64) -> bool {
    let (short, long) = (width.min(height), width.max(height));
    short > LEAST_SIDE && long < MOST_ASPECT * short && width * height > LEAST_SHARE * whole_area
}

/// Each photo comes with its top left corner on the canvas. `keeps` judges a box by the sides that show, and the area
/// that it would have uncut.
fn compose(
    placed: Vec<(Labelled, [f64; 2])>,
    axes: [Axis; 2],
    hsv: [f32; 3],
    keeps: impl Fn([f64; 2], f64) -> bool,
) -> Example {
    let mut example = Example { collage: Collage { pieces: Vec::new(), hsv }, truths: Vec::new() };
    for ((photo, truths), corner) in placed {
        let shown = |bounds: [f64; 4]| {
            [0, 1].map(|axis| axes[axis].shown([bounds[axis], bounds[axis + 2]].map(|end| corner[axis] + end)))
        };
        let [width, height] = sides(&photo);
        let [columns, rows] =
            shown([0.0, 0.0, width, height]).map(|[from, to]| from.round() as usize..to.round() as usize);
        if columns.is_empty() || rows.is_empty() {
            continue;
        }
        for &Truth { class, bounds } in truths {
            let bounds = bounds.map(f64::from);
            let [[left, right], [top, bottom]] = shown(bounds);
            let whole_area = (bounds[2] - bounds[0]) * (bounds[3] - bounds[1]) * axes[0].scale.powi(2);
            if keeps([right - left, bottom - top], whole_area) {
                example.truths.push(Truth { class, bounds: [left, top, right, bottom].map(|edge| edge as f32) });
            }
        }
        let origin = [0, 1].map(|axis| ((0.5 - axes[axis].to_input(corner[axis])) / axes[axis].scale - 0.5) as f32);
        let step = axes.map(|axis| axis.scale.recip() as f32);
        example.collage.pieces.push(Piece { photo, columns, rows, origin, step });
    }
    example
}
