//! Where the tiles lie.

use std::ops::Range;

use crate::boxes::bounds::Bounds;

/// Left, top, right and bottom, in whole pixels of the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile(pub [usize; 4]);

impl Tile {
    pub fn bounds(self) -> Bounds {
        self.0.map(|edge| edge as f32)
    }
}

/// The tiles of one size: the spans of their columns, and of their rows.
pub struct Grid([Vec<Range<usize>>; 2]);

impl Grid {
    /// Row by row, the tiles that share some area with `bounds`.
    pub fn touching(&self, bounds: Bounds) -> impl Iterator<Item = Tile> {
        let [columns, rows] = [0, 1].map(|axis| {
            let spans = &self.0[axis];
            let first = spans.partition_point(|span| span.end as f32 <= bounds[axis]);
            let end = spans.partition_point(|span| (span.start as f32) < bounds[axis + 2]);
            &spans[first..end.max(first)]
        });
        rows.iter().flat_map(move |y| columns.iter().map(move |x| Tile([x.start, y.start, x.end, y.end])))
    }
}

pub struct Cover {
    pub whole: Tile,
    /// Finest first. Each has tiles twice as large as the one before, and the last has the whole frame for its one.
    pub grids: Vec<Grid>,
}

impl Cover {
    /// Both sizes are width and height.
    pub fn new(frame: [usize; 2], smallest_tile: [usize; 2], overlap: f32) -> Self {
        let needs_larger = |tile: &[usize; 2]| tile[0] < frame[0] || tile[1] < frame[1];
        let sizes = std::iter::successors(Some(smallest_tile), |tile| needs_larger(tile).then(|| tile.map(|s| 2 * s)));
        let grids = sizes.map(|tile| Grid([0, 1].map(|axis| spans(frame[axis], tile[axis], overlap))));
        Self { whole: Tile([0, 0, frame[0], frame[1]]), grids: grids.collect() }
    }

    pub fn tiles(&self) -> impl Iterator<Item = Tile> {
        self.touching(self.whole.bounds())
    }

    /// Of every size.
    pub fn touching(&self, bounds: Bounds) -> impl Iterator<Item = Tile> {
        self.grids.iter().flat_map(move |grid| grid.touching(bounds))
    }
}

/// The fewest that overlap enough, spread evenly. Each starts at an even pixel, so the last may be one short.
fn spans(length: usize, side: usize, overlap: f32) -> Vec<Range<usize>> {
    let longest_step = (side - (side as f32 * overlap).ceil() as usize) / 2 * 2;
    let travel = length.saturating_sub(side);
    let steps = travel.div_ceil(longest_step);
    let starts = (0..=steps).map(|step| (step * travel / steps.max(1)).next_multiple_of(2));
    starts.map(|start| start..length.min(start + side)).collect()
}
