//! What one or more tiles have seen of one thing in the frame.

use super::cover::{Cover, Tile};
use crate::Detection;
use crate::boxes::bounds::{Bounds, area, intersection, iou};

/// A box that comes within this share of its tile's side of a seam may go on behind it.
const SEAM_MARGIN: f32 = 0.04;

pub struct Object {
    pub class: usize,
    pub bounds: Bounds,
    /// For each edge, the summed weight of the tiles that saw it. Without any, it is only where a seam cut the object.
    edge_weights: [f32; 4],
    /// The score in each tile that found it.
    votes: Vec<(Tile, f32)>,
}

impl Object {
    /// `found` is in the tile's pixels.
    pub fn new(tile: Tile, found: Detection, cover: &Cover) -> Self {
        let view = tile.bounds();
        let bounds: Bounds = std::array::from_fn(|edge| found.bounds[edge] + view[edge % 2]);
        let is_cut = |edge: usize| {
            let margin = SEAM_MARGIN * (view[edge % 2 + 2] - view[edge % 2]);
            tile.0[edge] != cover.whole.0[edge] && (bounds[edge] - view[edge]).abs() <= margin
        };
        let weight = found.score.powi(2).max(f32::MIN_POSITIVE);
        let edge_weights = std::array::from_fn(|edge| if is_cut(edge) { 0.0 } else { weight });
        Self { class: found.class, bounds, edge_weights, votes: vec![(tile, found.score)] }
    }

    /// The IoU of the parts that both could see. It is 0 for boxes of one tile, which its own NMS has told apart.
    pub fn agreement(&self, other: &Self) -> f32 {
        let agreement = iou(self.within_sight(other.bounds), other.within_sight(self.bounds));
        if agreement > 0.0 && self.votes.iter().all(|&(tile, _)| other.vote(tile).is_none()) { agreement } else { 0.0 }
    }

    fn within_sight(&self, bounds: Bounds) -> Bounds {
        let shared = intersection(self.bounds, bounds);
        std::array::from_fn(|edge| if self.edge_weights[edge] == 0.0 { shared[edge] } else { bounds[edge] })
    }

    fn vote(&self, tile: Tile) -> Option<f32> {
        self.votes.iter().find(|(own, _)| *own == tile).map(|&(_, score)| score)
    }

    /// An edge is the mean of those that were seen, or else the farthest cut.
    pub fn join(mut self, other: Self) -> Self {
        for edge in 0..4 {
            let (own, theirs) = (self.bounds[edge], other.bounds[edge]);
            self.edge_weights[edge] += other.edge_weights[edge];
            self.bounds[edge] = match self.edge_weights[edge] {
                0.0 if edge < 2 => own.min(theirs),
                0.0 => own.max(theirs),
                total => {
                    let mean = own + (theirs - own) * (other.edge_weights[edge] / total);
                    mean.clamp(own.min(theirs), own.max(theirs))
                }
            };
        }
        self.votes.extend(other.votes);
        self
    }

    /// The score is the mean over the tiles that show most of the object, whether they found it or not, weighted by how
    /// many of the network's pixels it took in each. Tiles that found a smaller piece count only if they raise that.
    pub fn detection(&self, cover: &Cover) -> Detection {
        let (mut of_most, mut of_all) = ([0.0; 2], [0.0; 2]);
        for tile in cover.touching(self.bounds) {
            let (shown, vote) = (area(intersection(self.bounds, tile.bounds())), self.vote(tile));
            let weight = f64::from(shown / area(tile.bounds()));
            let add = |[sum, total]: [f64; 2]| [sum + weight * f64::from(vote.unwrap_or(0.0)), total + weight];
            let shows_most = shown > 0.5 * area(self.bounds);
            of_most = if shows_most { add(of_most) } else { of_most };
            of_all = if shows_most || vote.is_some() { add(of_all) } else { of_all };
        }
        // A box without area has no mean, and gets 0.
        let score = [of_most, of_all].map(|[sum, total]| sum / total).into_iter().fold(0.0, f64::max);
        Detection { class: self.class, score: score as f32, bounds: self.bounds }
    }
}
