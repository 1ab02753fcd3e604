//! Detects in a large frame tile by tile.

mod cover;
mod merge;
mod object;
#[cfg(test)]
mod tests;

use crate::boxes::selection::Selection;
use crate::error::require;
use crate::frame::{Plane, Start};
use crate::overlap::in_batches;
use crate::{Detections, Detector, Error, Frame, ImageSize, Result, Thresholds};
use cover::{Cover, Tile};
use merge::Merger;

/// A merged score is a mean over tiles, so a tile's boxes count from this share of the confidence threshold on.
const WEAKEST_VOTE: f32 = 0.25;

/// How to cut up a frame whose objects would vanish if all of it were shrunk to the network's input.
///
/// The frame is covered with overlapping tiles, then with tiles twice as large, and so on up to the whole frame. Every
/// object thus lies whole in some tile, however large it is.
///
/// ```
/// use gdfc::{Detector, DetectorOptions, Frame, Model, PixelFormat, Tiling};
///
/// let mut detector = Detector::new(&Model::shipped()?, &DetectorOptions::default())?;
/// let pixels = vec![90; 900 * 600];
/// let found = Tiling::new(Some(640), 0.25)?.detect(&mut detector, Frame::new(&pixels, 900, 600, PixelFormat::Grey)?)?;
/// println!("{} boxes", found.boxes.len());
/// # Ok::<(), gdfc::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    side: Option<usize>,
    overlap: f32,
}

impl Tiling {
    pub const DEFAULT_OVERLAP: f32 = 0.25;
    pub const MIN_SIDE: usize = 32;

    /// The smallest tiles have the shape of the network's input, and their longer `side` is so many of the frame's
    /// pixels. `None` takes the input's own, so that they are not scaled. Neighbours share `overlap` of a side.
    pub fn new(side: Option<usize>, overlap: f32) -> Result<Self> {
        let sides = Self::MIN_SIDE..=Frame::MAX_SIDE;
        require!(
            side.is_none_or(|side| sides.contains(&side)),
            "a tile's side is {} to {}",
            sides.start(),
            sides.end()
        );
        require!((0.1..=0.75).contains(&overlap), "tiles overlap by 0.1 to 0.75 of a side, not {overlap}");
        Ok(Self { side, overlap })
    }

    pub fn overlap(&self) -> f32 {
        self.overlap
    }

    /// The width and height of the smallest tiles for a network of this input.
    pub fn tile_size(&self, input: ImageSize) -> [usize; 2] {
        let longer = input.width().max(input.height());
        [input.width(), input.height()].map(|side| (side * self.side.unwrap_or(longer) / longer).max(Self::MIN_SIDE))
    }

    /// Runs the tiles of a frame in host memory, a batch at a time, and merges what they find. No pixel is copied.
    ///
    /// The detector's thresholds hold for the merged boxes. Those have no [`Detector::class_scores`], so asking for them
    /// is an error.
    pub fn detect(&self, detector: &mut Detector, frame: Frame) -> Result<Detections> {
        detector.require_idle()?;
        let cover = Cover::new([frame.width(), frame.height()], self.tile_size(detector.image_size()), self.overlap);
        require!(!detector.selection.keeps_class_scores, "a box that is merged from tiles has no class scores");
        let for_tiles = for_tiles(&detector.selection);
        let selection = std::mem::replace(&mut detector.selection, for_tiles);
        let mut merger = Merger::new(&cover, selection.clone());
        let outcome = run(detector, frame, &cover, &mut merger);
        // After a failure, whose error is the one to tell.
        while detector.in_flight() > 0 {
            _ = detector.wait(&mut Vec::new());
        }
        detector.selection = selection;
        outcome.map(|()| merger.finish())
    }
}

/// Neither a threshold nor a small cap may take votes from the boxes that are returned.
fn for_tiles(merged: &Selection) -> Selection {
    let Thresholds { confidence, max_detections, .. } = merged.thresholds;
    let max_detections = max_detections.max(Thresholds::default().max_detections);
    Selection {
        thresholds: Thresholds { confidence: WEAKEST_VOTE * confidence, max_detections, ..merged.thresholds },
        class_confidences: merged.class_confidences.iter().map(|confidence| WEAKEST_VOTE * confidence).collect(),
        keeps_class_scores: false,
    }
}

/// Each batch is submitted before the last is waited for, so that its upload overlaps the work on that one.
fn run(detector: &mut Detector, frame: Frame, cover: &Cover, merger: &mut Merger) -> Result<()> {
    let (mut batches, mut results) = (in_batches(cover.tiles(), detector.batch()), Vec::new());
    let mut in_order = cover.tiles();
    loop {
        if detector.in_flight() < Detector::MAX_IN_FLIGHT
            && let Some(batch) = batches.next()
        {
            detector.submit(&batch.into_iter().map(|tile| crop(frame, tile)).collect::<Result<Vec<_>>>()?)?;
        } else if detector.in_flight() > 0 {
            detector.wait(&mut results)?;
            results.iter().zip(&mut in_order).for_each(|(found, tile)| merger.add(tile, found));
        } else {
            return Ok(());
        }
    }
}

/// A tile starts at an even row and column, as NV12's second plane needs.
fn crop<'a>(frame: Frame<'a>, Tile([left, top, right, bottom]): Tile) -> Result<Frame<'a>> {
    let from = |plane: Plane<'a>, row: usize, byte: usize| match plane.start {
        Start::Host(bytes) => Ok((&bytes[row * plane.pitch + byte..], plane.pitch)),
        Start::Device { .. } => Err(Error::Invalid("only a frame in host memory can be tiled".into())),
    };
    let (width, height, format) = (right - left, bottom - top, frame.format());
    let (bytes, pitch) = from(frame.pixels, top, left * format.bytes_per_pixel())?;
    match frame.chroma {
        Some(chroma) => Frame::nv12([(bytes, pitch), from(chroma, top / 2, left)?], width, height),
        None => Frame::with_pitch(bytes, width, height, pitch, format),
    }
}
