//! A drawn test picture, in whole numbers so that `reference/leaf.py` draws the same bytes.

use crate::weights::noise;
use crate::{Frame, PixelFormat};

const SPOTS: usize = 40;
/// Sides of the squares of noise that give it texture at every stride.
const GRAIN_CELLS: [usize; 3] = [1, 4, 16];

/// A spotted leaf on soil, in which the shipped model may find boxes. It is no evidence of accuracy.
#[derive(Clone, Debug)]
pub struct Leaf(Vec<u8>);

impl Leaf {
    /// Odd, so that the letterbox has to resample and pad.
    const WIDTH: usize = 301;
    const HEIGHT: usize = 233;

    /// So many different leaves.
    pub fn batch(count: usize) -> Vec<Self> {
        (0..count).map(Self::draw).collect()
    }

    pub fn frame(&self) -> Frame<'_> {
        Frame::new(&self.0, Self::WIDTH, Self::HEIGHT, PixelFormat::Rgb).expect("the bytes fill the sides")
    }

    fn draw(index: usize) -> Self {
        let draws = |name: String, count| noise(&name).take(3 * count).map(|x| ((x + 1.0) * 128.0) as i32).collect();
        let pixels = Self::WIDTH * Self::HEIGHT;
        let spots: Vec<_> = draws(format!("spots {index}"), SPOTS);
        let grains: [Vec<_>; 3] = GRAIN_CELLS.map(|cell| draws(format!("grain {index} {cell}"), pixels));
        let colour = |pixel: usize| {
            let (y, x) = (pixel / Self::WIDTH, pixel % Self::WIDTH);
            let [u, v] = [x * 1024 / Self::WIDTH, y * 1024 / Self::HEIGHT].map(|position| position as i32 - 512);
            let mut colour = if 4 * u * u + 5 * v * v < 1_000_000 { [80, 140, 60] } else { [70, 60, 50] };
            for &[across, down, size] in spots.as_chunks().0 {
                let distance = (u - 2 * (across - 128)).pow(2) + (v - 2 * (down - 128)).pow(2);
                let reach = (30 + size / 5).pow(2);
                if distance < reach {
                    colour = if 2 * distance < reach { [150, 80, 30] } else { [170, 170, 60] };
                }
            }
            for (cell, grain) in GRAIN_CELLS.iter().zip(&grains) {
                let grain = &grain[3 * (y / cell * Self::WIDTH + x / cell)..];
                colour.iter_mut().zip(grain).for_each(|(colour, grain)| *colour += grain / 16 - 8);
            }
            colour.map(|colour| colour as u8)
        };
        Self((0..pixels).flat_map(colour).collect())
    }
}
