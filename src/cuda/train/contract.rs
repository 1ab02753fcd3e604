//! Shares a contraction out among the lanes of `kernels/train/arrays.cu`, so that their loads fill whole sectors.

use std::collections::BTreeSet;

use super::params::{CONTRACT_WIDTH, ContractAxis, Team};
use crate::autodiff::step::{AXES, Contract};
use crate::cuda::abi::WARP_SIZE;

/// With fewer terms a member, adding up the members would cost more than the terms.
pub const FEWEST_TERMS: usize = 4;
/// In one sector of memory.
pub const SECTOR_FLOATS: usize = 8;
const GOOD_SECTOR_USE: f64 = 0.9;
/// Among an axis's strides. The two factors come first.
const ADDEND: usize = 2;
const OUTPUT: usize = 3;

/// Both lists have the fastest axis first.
#[derive(Clone)]
pub struct Layout {
    pub kept: Vec<ContractAxis>,
    pub summed: Vec<ContractAxis>,
    /// Neighbouring results that a team owns. The first kept axis counts such groups.
    pub width: usize,
    pub team: Team,
}

impl Layout {
    /// The plainest that uses its sectors well, or else the one that uses them best.
    pub fn of(step: &Contract) -> Self {
        let operands = [Some(step.left), step.right, step.addend, Some(step.output)];
        let axis = |axis: usize| ContractAxis {
            side: step.sides[axis] as u32,
            strides: operands.map(|operand| operand.map_or(0, |operand| operand.strides[axis] as i32)),
        };
        let axes = (0..AXES).rev().filter(|&axis| step.sides[axis] > 1).map(axis);
        let (summed, kept): (Vec<_>, Vec<_>) = axes.partition(|axis| axis.strides[OUTPUT] == 0);
        let terms = count(&summed);
        let terms_adjoin = summed.first().is_none_or(|axis| axis.strides[..ADDEND].iter().all(|own| own.abs() <= 1));
        let team = Team::new(terms / FEWEST_TERMS, if terms_adjoin { 1 } else { SECTOR_FLOATS });

        let firsts = operands.map(|operand| operand.map(|operand| operand.first));
        let narrow = Self { kept, summed, width: 1, team };
        let shapes: Vec<_> = narrow.widened(firsts).into_iter().chain([narrow.clone()]).collect();
        let sizes = [1, SECTOR_FLOATS, WARP_SIZE].map(|least| (terms / FEWEST_TERMS).max(terms.min(least)));
        let others = sizes.iter().flat_map(|&size| (0..=WARP_SIZE.ilog2()).map(move |bit| Team::new(size, 1 << bit)));

        let mut best = (0.0, narrow);
        for team in [team].into_iter().chain(others) {
            for layout in shapes.iter().map(|shape| Self { team, ..shape.clone() }) {
                let share = layout.sector_use(firsts, step.add);
                if share >= GOOD_SECTOR_USE {
                    return layout;
                } else if share > best.0 {
                    best = (share, layout);
                }
            }
        }
        best.1
    }

    pub fn teams(&self) -> usize {
        count(&self.kept)
    }

    /// Possible if each operand has one value for a whole group, or one aligned vector.
    fn widened(&self, firsts: [Option<usize>; 4]) -> Option<Self> {
        let (fastest, slower) = self.kept.split_first()?;
        let is_whole = |length: usize| length.is_multiple_of(CONTRACT_WIDTH);
        let suits = |operand: usize| {
            let strides = slower.iter().chain(&self.summed).map(|axis| axis.strides[operand].unsigned_abs() as usize);
            let is_aligned = strides.chain(firsts[operand]).all(is_whole);
            fastest.strides[operand] == 0 || (fastest.strides[operand] == 1 && is_aligned)
        };
        let groups = ContractAxis {
            side: fastest.side / CONTRACT_WIDTH as u32,
            strides: fastest.strides.map(|stride| stride * CONTRACT_WIDTH as i32),
        };
        let wide = || Self { kept: [&[groups], slower].concat(), width: CONTRACT_WIDTH, ..self.clone() };
        (is_whole(fastest.side as usize) && (0..=OUTPUT).all(suits)).then(wide)
    }

    /// The share that the first warp uses of the sectors that it loads, if all its turns are like the first.
    fn sector_use(&self, firsts: [Option<usize>; 4], add: bool) -> f64 {
        let (interleaved, size, terms) = (1 << self.team.first_bit, self.team.size(), count(&self.summed));
        let turns = terms.div_ceil(size.min(WARP_SIZE / interleaved));
        let (mut used, mut fetched) = (0, 0);
        for (operand, first) in firsts.into_iter().enumerate() {
            let Some(first) = first.filter(|_| operand != OUTPUT || add) else { continue };
            let (members, turns) = if operand < ADDEND { (terms, turns) } else { (1, 1) };
            let place_of = |lane: usize| {
                let team = lane / (interleaved * size) * interleaved + lane % interleaved;
                let member = lane / interleaved % size;
                (team < self.teams() && member < members)
                    .then(|| first as isize + offset(&self.kept, team, operand) + offset(&self.summed, member, operand))
            };
            let places: BTreeSet<_> = (0..WARP_SIZE).filter_map(place_of).collect();
            let sectors: BTreeSet<_> = places.iter().map(|place| place / SECTOR_FLOATS as isize).collect();
            let moves = self.kept.first().is_some_and(|axis| axis.strides[operand] != 0);
            used += turns * places.len() * if moves { self.width } else { 1 };
            fetched += turns * sectors.len() * SECTOR_FLOATS;
        }
        used as f64 / fetched as f64
    }
}

fn count(axes: &[ContractAxis]) -> usize {
    axes.iter().map(|axis| axis.side as usize).product()
}

/// Of the `index`th place in a box.
fn offset(axes: &[ContractAxis], mut index: usize, operand: usize) -> isize {
    let along = |axis: &ContractAxis| {
        let own = index % axis.side as usize;
        index /= axis.side as usize;
        own as isize * axis.strides[operand] as isize
    };
    axes.iter().map(along).sum()
}
