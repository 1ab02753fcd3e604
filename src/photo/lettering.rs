//! Sets a line of black text on a picture.

use std::collections::HashMap;

use ab_glyph::{Font, FontRef, PxScaleFont, ScaleFont, point};
use image::RgbImage;

/// A letter starts at one of so many places within a pixel.
const PHASES: i32 = 4;

/// The built-in font at one size. Each shape is worked out once, since labels repeat a few letters.
pub struct Lettering {
    font: PxScaleFont<FontRef<'static>>,
    /// By character and phase.
    shapes: HashMap<(char, i32), Vec<Dot>>,
}

/// A pixel that a letter inks, from the start of its baseline.
struct Dot {
    x: i32,
    y: i32,
    /// The share of its light that is left, in 256ths.
    light: u16,
}

impl Lettering {
    pub fn new(size: f32) -> Self {
        let font = FontRef::try_from_slice(dejavu::sans::regular()).expect("the font is built in").into_scaled(size);
        Self { font, shapes: HashMap::new() }
    }

    /// We set letters one by one from the left, which would garble Hebrew and Arabic, and the font lacks many scripts.
    pub fn can_write(&self, character: char) -> bool {
        self.font.glyph_id(character).0 != 0 && !matches!(character, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fefc}')
    }

    pub fn width(&self, text: &str) -> i32 {
        text.chars().map(|character| self.font.h_advance(self.font.glyph_id(character))).sum::<f32>().ceil() as i32
    }

    pub fn write(&mut self, picture: &mut RgbImage, text: &str, left: i32, top: i32) {
        let Self { font, shapes } = self;
        let (mut pen, baseline) = (0.0, top + font.ascent().round() as i32);
        for character in text.chars() {
            let place = (pen * PHASES as f32).round() as i32;
            let (start, phase) = (left + place / PHASES, place % PHASES);
            pen += font.h_advance(font.glyph_id(character));
            for dot in &*shapes.entry((character, phase)).or_insert_with(|| shape(font, character, phase)) {
                if let Some(pixel) = picture.get_pixel_mut_checked((start + dot.x) as u32, (baseline + dot.y) as u32) {
                    pixel.0 = pixel.0.map(|value| ((u16::from(value) * dot.light + 128) >> 8) as u8);
                }
            }
        }
    }
}

fn shape(font: &PxScaleFont<FontRef>, character: char, phase: i32) -> Vec<Dot> {
    let (mut glyph, mut dots) = (font.scaled_glyph(character), Vec::new());
    glyph.position = point(phase as f32 / PHASES as f32, 0.0);
    if let Some(outline) = font.outline_glyph(glyph) {
        let corner = outline.px_bounds().min;
        outline.draw(|x, y, ink| {
            let light = (256.0 * (1.0 - ink)).round() as u16;
            dots.extend((light < 256).then_some(Dot {
                x: x as i32 + corner.x as i32,
                y: y as i32 + corner.y as i32,
                light,
            }));
        });
    }
    dots
}
