//! Labelled pictures from a seed, to time and test training without a data set.

use std::f64::consts::TAU;

use image::{Rgb, RgbImage};

use super::{random, within};
use crate::data::Label;
use crate::{ImageSize, Photo};

const LEAF: [f64; 3] = [60.0, 90.0, 50.0];
const GRAIN: f64 = 12.0;
/// A spot takes over half of its cell. A fresh network's boxes are too large to match much smaller ones.
const LEAST_CELL: usize = 64;

/// One to four round spots on a grainy leaf, each in its class's colour, and in a quarter of its own. A small picture
/// has one.
pub fn drawn_photo(index: usize, size: ImageSize, classes: usize) -> (Photo, Vec<Label>) {
    let (mut random, sides) = (random(0, "drawn photo", &[index]), [size.width(), size.height()]);
    let across = if sides.iter().all(|&side| side >= 2 * LEAST_CELL) { 2 } else { 1 };
    let mut cells = Vec::from_iter(0..across * across);
    random.shuffle(&mut cells);
    cells.truncate(random.usize(1..=cells.len()));
    let labels = Vec::from_iter(cells.iter().map(|cell| {
        let [[left, right], [top, bottom]] = [0, 1].map(|axis| {
            let room = sides[axis] / across;
            let length = random.usize(room / 2..room);
            let start = ((cell >> axis) & 1) * room + random.usize(..=room - length);
            [start, start + length].map(|edge| edge as f64)
        });
        Label::new(random.usize(..classes.max(1)), [left, top, right, bottom])
    }));
    let colours = Vec::from_iter(labels.iter().map(|label| {
        let hue = label.class as f64 / classes.max(1) as f64;
        [0.0, 1.0, 2.0].map(|third| 150.0 + 90.0 * (TAU * (hue + third / 3.0)).cos())
    }));
    let pixels = RgbImage::from_fn(sides[0] as u32, sides[1] as u32, |x, y| {
        let covers = |&Label { bounds: [left, top, right, bottom], .. }: &Label| {
            let offset = |at: u32, from: f64, to: f64| (2.0 * f64::from(at) + 1.0 - from - to) / (to - from);
            offset(x, left, right).powi(2) + offset(y, top, bottom).powi(2) <= 1.0
        };
        let (colour, grain) =
            (labels.iter().position(covers).map_or(LEAF, |spot| colours[spot]), within(&mut random, GRAIN));
        Rgb(colour.map(|value| (value + grain) as u8))
    });
    (Photo::of_pixels(pixels), labels)
}
