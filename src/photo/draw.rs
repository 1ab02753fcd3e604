//! Paints boxes and their labels, at a size that follows the photo's.

use image::{Rgb, RgbImage};

use super::labels::{self, Rectangle};
use super::lettering::Lettering;
use crate::Detection;

/// One a class, repeating. Foliage is green and lesions are brown, so these are neither; all are light enough to give
/// black text a contrast of 7 to 1.
const COLOURS: [[u8; 3]; 10] = [
    [0, 229, 255],
    [255, 110, 255],
    [255, 234, 0],
    [130, 177, 255],
    [255, 255, 255],
    [255, 160, 40],
    [200, 160, 255],
    [255, 140, 160],
    [130, 255, 220],
    [255, 215, 175],
];
/// Text is this share of the picture's mean side, so it reads the same once the picture is scaled to a screen.
const TEXT_SHARE: f32 = 1.0 / 36.0;
const SMALLEST_TEXT: f32 = 13.0;
const LONGEST_NAME: usize = 48;

/// A labelled box has no score to show, and gives NaN for it.
pub fn annotate(picture: &mut RgbImage, boxes: &[Detection], names: &[String]) {
    let [width, height] = [picture.width(), picture.height()].map(|side| side as i32);
    let text_size = ((width as f32 * height as f32).sqrt() * TEXT_SHARE).max(SMALLEST_TEXT).round();
    let mut font = Lettering::new(text_size);
    let line = (text_size / 8.0).round() as i32;
    let colour = |found: &Detection| Rgb(COLOURS[found.class % COLOURS.len()]);

    let (mut targets, mut texts, mut places) = (Vec::new(), Vec::new(), Vec::new());
    for found in boxes {
        let edge = |index: usize, side: i32| (found.bounds[index].round() as i32).clamp(0, side);
        let target =
            Rectangle { left: edge(0, width), top: edge(1, height), right: edge(2, width), bottom: edge(3, height) };
        let name = names.get(found.class).filter(|name| name.chars().take(LONGEST_NAME).all(|c| font.can_write(c)));
        let name = name.cloned().unwrap_or_else(|| format!("class {}", found.class));
        let text = caption(&font, &name, found.score, width - 2 * line);
        let size = [font.width(&text) + 2 * line, text_size as i32 + line];
        places.push(labels::place(size, target, [width, height], &places));
        targets.push(target);
        texts.push(text);
    }

    // The best are painted last, and every label after every outline, so that what matters ends on top.
    for (found, &target) in boxes.iter().zip(&targets).rev() {
        outline(picture, target, line, colour(found));
    }
    for ((found, &place), text) in boxes.iter().zip(&places).zip(&texts).rev() {
        fill(picture, place, colour(found));
        font.write(picture, text, place.left + line, place.top + line / 2);
    }
}

/// The name and the score, with the name shortened until both fit in `room`.
fn caption(font: &Lettering, name: &str, score: f32, room: i32) -> String {
    let characters: Vec<_> = name.chars().collect();
    let score = if score.is_nan() { String::new() } else { format!(" {score:.2}") };
    let mut versions = (1..=characters.len().min(LONGEST_NAME)).rev().map(|kept| {
        let ellipsis = if kept < characters.len() { "…" } else { "" };
        format!("{}{ellipsis}{score}", String::from_iter(&characters[..kept]))
    });
    versions.find(|text| font.width(text) <= room).unwrap_or_else(|| score.trim().into())
}

/// The line lies inside the box, so that it is whole at the picture's edge.
fn outline(picture: &mut RgbImage, target: Rectangle, line: i32, colour: Rgb<u8>) {
    fill(picture, Rectangle { bottom: target.top + line, ..target }, colour);
    fill(picture, Rectangle { top: target.bottom - line, ..target }, colour);
    fill(picture, Rectangle { right: target.left + line, ..target }, colour);
    fill(picture, Rectangle { left: target.right - line, ..target }, colour);
}

fn fill(picture: &mut RgbImage, area: Rectangle, colour: Rgb<u8>) {
    let (width, height) = (picture.width() as i32, picture.height() as i32);
    let (pixels, _) = picture.as_chunks_mut::<3>();
    let [left, right] = [area.left, area.right.max(area.left)].map(|x| x.clamp(0, width) as usize);
    for y in area.top.max(0)..area.bottom.min(height) {
        pixels[y as usize * width as usize..][left..right].fill(colour.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAF: Rgb<u8> = Rgb([40, 120, 40]);

    /// A square picture with one box, from a quarter to three quarters of its side.
    fn annotated(side: u32, name: &str) -> RgbImage {
        let mut picture = RgbImage::from_pixel(side, side, LEAF);
        let bounds = [0.25, 0.25, 0.75, 0.75].map(|share| share * side as f32);
        annotate(&mut picture, &[Detection { class: 0, score: 0.9, bounds }], &[name.into()]);
        picture
    }

    #[test]
    fn black_text_has_enough_contrast_on_every_colour() {
        for colour in COLOURS {
            let [red, green, blue] = colour.map(|value| ((f32::from(value) / 255.0 + 0.055) / 1.055).powf(2.4));
            let luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue;
            assert!((luminance + 0.05) / 0.05 >= 7.0, "{colour:?}");
        }
    }

    #[test]
    fn the_outline_follows_the_box_and_leaves_its_inside_alone() {
        let picture = annotated(400, "rust");
        for on_edge in [(100, 200), (299, 200), (200, 100), (200, 299)] {
            assert_eq!(picture[on_edge], Rgb(COLOURS[0]));
        }
        for elsewhere in [(99, 200), (300, 200), (200, 300), (200, 200)] {
            assert_eq!(picture[elsewhere], LEAF);
        }
    }

    #[test]
    fn text_grows_with_the_photo() {
        let inked_rows = |side| annotated(side, "Rust").rows().filter(|row| row.clone().any(|p| p[1] < 100)).count();
        assert!(inked_rows(300) >= 8);
        assert!(inked_rows(3000) >= 50);
    }

    #[test]
    fn a_name_that_cannot_be_drawn_gives_way_to_its_class_number() {
        let numbered = annotated(400, "class 0");
        for name in ["锈病", "rust さび", "녹병", "रतुआ", "صدأ", "חלדון"] {
            assert!(annotated(400, name) == numbered, "{name}");
        }
        for name in ["Écaille", "Ржавчина", "Σκωρίαση", "Bệnh gỉ sắt"] {
            assert!(annotated(400, name) != numbered, "{name}");
        }
    }

    #[test]
    fn a_long_name_is_shortened_and_keeps_its_score() {
        let font = Lettering::new(SMALLEST_TEXT);
        assert_eq!(caption(&font, "Rust", 0.5, 200), "Rust 0.50");
        let text = caption(&font, &"Rust".repeat(100), 0.5, 100);
        assert!(text.starts_with("Rust") && text.ends_with("… 0.50") && font.width(&text) <= 100, "{text}");
    }

    #[test]
    fn any_box_can_be_drawn_on_any_picture() {
        let mut random = fastrand::Rng::with_seed(2);
        let edges = [f32::NAN, f32::INFINITY, -1e30, -5.0, 0.0, 0.4, 7.0, 30.0, 1e30];
        for _ in 0..300 {
            let mut picture = RgbImage::from_pixel(random.u32(1..40), random.u32(1..40), LEAF);
            let bounds = [(); 4].map(|()| edges[random.usize(..edges.len())]);
            annotate(&mut picture, &[Detection { class: random.usize(..30), score: 0.5, bounds }], &["锈\n".into()]);
            assert!(picture.pixels().any(|&pixel| pixel != LEAF), "no label for {bounds:?}");
        }
    }
}
