//! A batch as a sheet of pictures, to check the augmentation and the labels by eye.

use image::{Rgb, RgbImage, imageops};

use crate::gradient::Truth;
use crate::{Detection, Model, Photo};

const MOST_IMAGES: usize = 16;
/// White pixels between two images.
const GAP: usize = 4;

/// `input` is as [`Learner::input`](crate::gradient::Learner::input) gives it.
pub fn sheet(input: &[f32], truths: &[Vec<Truth>], model: &Model) -> Photo {
    let (width, height) = (model.image_size().width(), model.image_size().height());
    let count = truths.len().min(MOST_IMAGES);
    let across = (count as f64).sqrt().ceil() as usize;
    let span = |images: usize, side: usize| (images * (side + GAP) - GAP) as u32;
    let mut sheet = RgbImage::from_pixel(span(across, width), span(count.div_ceil(across), height), Rgb([255; 3]));
    // A mosaic has so many boxes that their names would hide it.
    let numbers = Vec::from_iter((0..model.names().len()).map(|class| class.to_string()));
    let images = input.as_chunks::<4>().0.chunks(width * height).zip(truths).take(count);
    for (index, (values, truths)) in images.enumerate() {
        let mut image = RgbImage::from_fn(width as u32, height as u32, |x, y| {
            Rgb(std::array::from_fn(|colour| (255.0 * values[y as usize * width + x as usize][colour]).round() as u8))
        });
        let boxes = truths.iter().map(|&Truth { class, bounds }| Detection { class, score: f32::NAN, bounds });
        crate::photo::draw::annotate(&mut image, &Vec::from_iter(boxes), &numbers);
        let [left, top] = [index % across * (width + GAP), index / across * (height + GAP)];
        imageops::replace(&mut sheet, &image, left as i64, top as i64);
    }
    Photo::of_pixels(sheet)
}
