//! How far a box is from its truth, by each measure of `reference/loss.py`.

use std::f32::consts::FRAC_2_PI;

use super::dual::Dual;
use crate::autodiff::{BoxLoss, Loss};

const EPS: f32 = 1e-7;

/// The loss of `bounds`, with its slopes along their four sides.
pub fn loss(loss: &Loss, bounds: [f32; 4], truth: [f32; 4]) -> Dual<4> {
    let pair = Pair { own: Dual::variables(bounds), truth: truth.map(Dual::from) };
    match loss.boxes {
        BoxLoss::Piou2 => pair.piou2(loss.focus),
        BoxLoss::Piou => pair.piou(),
        BoxLoss::Ciou => pair.ciou(),
        BoxLoss::Giou => pair.giou(),
        BoxLoss::Diou => pair.diou(),
        BoxLoss::Eiou => pair.eiou(),
        BoxLoss::Siou => pair.siou(),
    }
}

/// What assignment ranks by, whatever the box loss: the complete IoU, from 0 to 1. It is 0 for a box with NaN.
pub fn overlap(bounds: [f32; 4], truth: [f32; 4]) -> f32 {
    let pair = Pair::<0> { own: truth.map(Dual::from), truth: bounds.map(Dual::from) };
    (1.0 - pair.ciou().value).max(0.0)
}

/// Two boxes, as left, top, right and bottom.
struct Pair<const N: usize> {
    own: [Dual<N>; 4],
    truth: [Dual<N>; 4],
}

fn both_axes<const N: usize>(term: impl Fn(usize) -> Dual<N>) -> Dual<N> {
    term(0) + term(1)
}

impl<const N: usize> Pair<N> {
    /// Our own and the truth's.
    fn sides(&self, axis: usize) -> [Dual<N>; 2] {
        [self.own[axis + 2] - self.own[axis], self.truth[axis + 2] - self.truth[axis]]
    }

    /// From the truth's centre to ours.
    fn offset(&self, axis: usize) -> Dual<N> {
        (self.own[axis + 2] + self.own[axis]) * 0.5 - (self.truth[axis + 2] + self.truth[axis]) * 0.5
    }

    /// A side of the smallest box around both.
    fn hull(&self, axis: usize) -> Dual<N> {
        self.own[axis + 2].max(self.truth[axis + 2]) - self.own[axis].min(self.truth[axis])
    }

    fn intersection_and_union(&self) -> [Dual<N>; 2] {
        let shared = |axis: usize| self.own[axis + 2].min(self.truth[axis + 2]) - self.own[axis].max(self.truth[axis]);
        let (shared, widths, heights) =
            (shared(0).at_least_zero() * shared(1).at_least_zero(), self.sides(0), self.sides(1));
        [shared, widths[0] * heights[0] + widths[1] * heights[1] - shared]
    }

    fn iou(&self) -> Dual<N> {
        let [intersection, union] = self.intersection_and_union();
        intersection / (union + EPS)
    }

    fn giou(&self) -> Dual<N> {
        let hull = self.hull(0) * self.hull(1);
        -self.iou() + 1.0 + (hull - self.intersection_and_union()[1]) / (hull + EPS)
    }

    fn diou(&self) -> Dual<N> {
        let diagonal = both_axes(|axis| self.hull(axis).square());
        -self.iou() + 1.0 + both_axes(|axis| self.offset(axis).square()) / (diagonal + EPS)
    }

    fn ciou(&self) -> Dual<N> {
        let angle = |of: usize| (self.sides(0)[of] / (self.sides(1)[of] + EPS)).atan();
        let aspect = ((angle(0) - angle(1)) * FRAC_2_PI).square();
        // No gradient flows through this weight.
        self.diou() + aspect * (aspect.value / (aspect.value - self.iou().value + 1.0 + EPS))
    }

    fn eiou(&self) -> Dual<N> {
        let misfit = |axis: usize| {
            let [own, truth] = self.sides(axis);
            (own - truth).square() / (self.hull(axis).square() + EPS)
        };
        self.diou() + both_axes(misfit)
    }

    fn siou(&self) -> Dual<N> {
        // The paper's angle cost is the sine of twice the angle of the line between the centres.
        let apart = both_axes(|axis| self.offset(axis).square());
        let angle = (self.offset(0) * self.offset(1)).abs() * 2.0 / (apart + EPS);
        let costs = |axis: usize| {
            let [own, truth] = self.sides(axis);
            let distance = -((angle - 2.0) * (self.offset(axis) / (self.hull(axis) + EPS)).square()).exp() + 1.0;
            let shape = -(-(own - truth).abs() / (own.max(truth) + EPS)).exp() + 1.0;
            distance + shape.square().square()
        };
        -self.iou() + 1.0 + both_axes(costs) * 0.5
    }

    /// The mean distance between like edges, in sides of the truth.
    fn penalty(&self) -> Dual<N> {
        let edge = |side: usize| (self.own[side] - self.truth[side]).abs() / (self.sides(side % 2)[1] + EPS);
        both_axes(|axis| edge(axis) + edge(axis + 2)) * 0.25
    }

    fn piou(&self) -> Dual<N> {
        -self.iou() + 2.0 - (-self.penalty().square()).exp()
    }

    fn piou2(&self, focus: f32) -> Dual<N> {
        let quality = (-self.penalty()).exp() * focus;
        quality * 3.0 * (-quality.square()).exp() * self.piou()
    }
}
