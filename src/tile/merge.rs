//! From the boxes of each tile to the boxes of the frame.

use std::collections::HashMap;

use super::cover::{Cover, Grid, Tile};
use super::object::Object;
use crate::boxes::bounds::{Bounds, iou};
use crate::boxes::selection::Selection;
use crate::{Detection, Detections};

/// Boxes of different tiles show one object if they agree more than this.
const SAME_OBJECT: f32 = 0.5;
/// So many of the tiles' boxes are kept for each that may be returned. At the usual overlap an object is found in
/// five tiles or so.
const KEPT_A_BOX: usize = 32;
/// A small cap must not change which boxes are the best.
const FEWEST_KEPT: usize = 4096;

/// Its memory follows the cap on boxes, however many tiles there are.
pub struct Merger<'a> {
    cover: &'a Cover,
    selection: Selection,
    /// In their tiles' pixels.
    kept: Vec<(Tile, Detection)>,
    /// A box that might have passed the threshold was left out.
    truncated: bool,
}

impl<'a> Merger<'a> {
    pub fn new(cover: &'a Cover, selection: Selection) -> Self {
        Self { cover, selection, kept: Vec::new(), truncated: false }
    }

    pub fn add(&mut self, tile: Tile, found: &Detections) {
        self.truncated |= found.truncated && found.boxes.last().is_some_and(|last| self.passes(last));
        self.kept.extend(found.boxes.iter().map(|&found| (tile, found)));
        if self.kept.len() / 2 >= self.room() {
            self.keep_the_best();
        }
    }

    fn passes(&self, found: &Detection) -> bool {
        found.score > self.selection.confidence(found.class)
    }

    fn room(&self) -> usize {
        self.selection.thresholds.max_detections.saturating_mul(KEPT_A_BOX).max(FEWEST_KEPT)
    }

    /// Equal scores stay in the order of their tiles.
    fn keep_the_best(&mut self) {
        self.kept.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
        self.truncated |= self.kept.get(self.room()).is_some_and(|(_, next)| self.passes(next));
        self.kept.truncate(self.room());
    }

    pub fn finish(mut self) -> Detections {
        self.keep_the_best();
        let merged = self.objects().map(|object| object.detection(self.cover));
        let mut merged: Vec<_> = merged.filter(|found| self.passes(found)).collect();
        merged.sort_by(|a, b| b.score.total_cmp(&a.score));
        let mut boxes = self.suppress(merged);
        let truncated = self.truncated || boxes.len() > self.selection.thresholds.max_detections;
        boxes.truncate(self.selection.thresholds.max_detections);
        Detections { boxes, truncated }
    }

    /// Best first, each box joins the object that it agrees with most. What that gives may bridge to another.
    fn objects(&self) -> impl Iterator<Item = Object> {
        let (mut objects, mut places) = (Vec::<Option<Object>>::new(), Places::on(self.cover));
        for &(tile, found) in &self.kept {
            let mut object = Object::new(tile, found, self.cover);
            loop {
                let near = places.near(object.class, object.bounds);
                let agreements = near.filter_map(|index| Some((index, objects[index].as_ref()?.agreement(&object))));
                let best = agreements.filter(|near| near.1 > SAME_OBJECT).max_by(|a, b| a.1.total_cmp(&b.1));
                let Some(earlier) = best.and_then(|(index, _)| objects[index].take()) else { break };
                object = earlier.join(object);
            }
            places.add(object.class, object.bounds, objects.len());
            objects.push(Some(object));
        }
        objects.into_iter().flatten()
    }

    /// Greedy NMS of boxes that come best first.
    fn suppress(&self, boxes: Vec<Detection>) -> Vec<Detection> {
        let (mut kept, mut places) = (Vec::<Detection>::new(), Places::on(self.cover));
        for next in boxes {
            let beats = |index: usize| iou(kept[index].bounds, next.bounds) > self.selection.thresholds.iou;
            if !places.near(next.class, next.bounds).any(beats) {
                places.add(next.class, next.bounds, kept.len());
                kept.push(next);
            }
        }
        kept
    }
}

/// Boxes' numbers by class and by the smallest tiles that they touch, so that each meets only its neighbours.
struct Places<'a> {
    grid: &'a Grid,
    numbers: HashMap<(usize, Tile), Vec<usize>>,
}

impl<'a> Places<'a> {
    fn on(cover: &'a Cover) -> Self {
        Self { grid: &cover.grids[0], numbers: HashMap::new() }
    }

    fn add(&mut self, class: usize, bounds: Bounds, number: usize) {
        self.grid.touching(bounds).for_each(|tile| self.numbers.entry((class, tile)).or_default().push(number));
    }

    /// Some come more than once.
    fn near(&self, class: usize, bounds: Bounds) -> impl Iterator<Item = usize> {
        self.grid.touching(bounds).filter_map(move |tile| self.numbers.get(&(class, tile))).flatten().copied()
    }
}
