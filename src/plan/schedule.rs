//! Orders a back end's launches by their data, and packs their buffers into one arena.

use super::{Access, View};

/// Which launches must finish before which.
pub struct Order {
    /// `ancestors[later][earlier]`.
    ancestors: Vec<Vec<bool>>,
}

impl Order {
    /// Each launch after the one before.
    pub fn sequential(launches: usize) -> Self {
        Self { ancestors: (0..launches).map(|later| vec![true; later]).collect() }
    }

    /// Each launch after those that write what it reads, so that independent branches can run side by side.
    pub fn by_data(launches: &[Access]) -> Self {
        Self::by_rule(launches.len(), |earlier, later| {
            let is_read = |written: &View| launches[later].reads.iter().any(|read| read.overlaps(*written));
            launches[earlier].writes.iter().any(is_read)
        })
    }

    /// `must_wait` takes an earlier launch and a later one.
    pub fn by_rule(launches: usize, must_wait: impl Fn(usize, usize) -> bool) -> Self {
        let mut ancestors: Vec<Vec<bool>> = Vec::new();
        for later in 0..launches {
            let mut own = vec![false; later];
            for earlier in (0..later).rev() {
                if !own[earlier] && must_wait(earlier, later) {
                    own[earlier] = true;
                    own.iter_mut().zip(&ancestors[earlier]).for_each(|(own, inherited)| *own |= inherited);
                }
            }
            ancestors.push(own);
        }
        Self { ancestors }
    }

    fn precedes(&self, earlier: usize, later: usize) -> bool {
        earlier < later && self.ancestors[later][earlier]
    }

    /// The launches that `launch` waits for directly; the rest of its ancestors follow from them.
    pub fn parents(&self, launch: usize) -> Vec<usize> {
        let mut parents: Vec<usize> = Vec::new();
        for earlier in (0..launch).rev().filter(|&earlier| self.precedes(earlier, launch)) {
            if !parents.iter().any(|&parent| self.precedes(earlier, parent)) {
                parents.push(earlier);
            }
        }
        parents
    }
}

/// Where each buffer lies in one allocation, in the unit of the sizes given.
pub struct Arena {
    /// `None` for a buffer that no launch touches.
    pub offsets: Vec<Option<usize>>,
    pub size: usize,
}

impl Arena {
    /// Two buffers share memory only if `order` already puts every use of one before every use of the other, so reuse
    /// never holds a branch back. Buffers in `kept` share with none. Offsets are sums of sizes, and so as aligned.
    pub fn new(sizes: &[usize], launches: &[Access], order: &Order, kept: &[usize]) -> Self {
        let mut users = vec![Vec::new(); sizes.len()];
        for (launch, access) in launches.iter().enumerate() {
            access.reads.iter().chain(&access.writes).for_each(|view| users[view.buffer].push(launch));
        }
        let ends_before = |a: usize, b: usize| users[a].iter().all(|&x| users[b].iter().all(|&y| order.precedes(x, y)));
        let can_share = |a, b| !kept.contains(&a) && !kept.contains(&b) && (ends_before(a, b) || ends_before(b, a));

        let mut buffers: Vec<_> = (0..sizes.len()).filter(|b| !users[*b].is_empty() || kept.contains(b)).collect();
        buffers.sort_by_key(|&buffer| std::cmp::Reverse(sizes[buffer]));
        let mut arena = Self { offsets: vec![None; sizes.len()], size: 0 };
        let mut placed: Vec<(usize, usize)> = Vec::new();
        for buffer in buffers {
            let mut offset = 0;
            for &(start, other) in placed.iter().filter(|&&(_, other)| !can_share(buffer, other)) {
                if offset + sizes[buffer] <= start {
                    break;
                }
                offset = offset.max(start + sizes[other]);
            }
            placed.insert(placed.partition_point(|&(start, _)| start < offset), (offset, buffer));
            arena.offsets[buffer] = Some(offset);
            arena.size = arena.size.max(offset + sizes[buffer]);
        }
        arena
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn whole(buffer: usize) -> View {
        View { buffer, first: 0, channels: 8 }
    }

    /// Launch `i` writes buffer `i + 1` from the given buffers.
    fn launches(reads: &[Vec<usize>]) -> Vec<Access> {
        let access = |(i, reads): (usize, &Vec<usize>)| Access {
            reads: reads.iter().copied().map(whole).collect(),
            writes: vec![whole(i + 1)],
        };
        reads.iter().enumerate().map(access).collect()
    }

    #[test]
    fn a_chain_needs_two_buffers_beside_its_input() {
        let chain = launches(&(0..9).map(|i| vec![i]).collect::<Vec<_>>());
        assert_eq!(Arena::new(&[1; 10], &chain, &Order::by_data(&chain), &[0]).size, 3);
    }

    #[test]
    fn a_diamond_waits_only_for_its_two_sides() {
        let order = Order::by_data(&launches(&[vec![0], vec![1], vec![1], vec![1, 2, 3]]));
        assert_eq!([1, 2, 3].map(|launch| order.parents(launch)), [vec![0], vec![0], vec![2, 1]]);
    }

    #[test]
    fn no_permitted_order_overwrites_a_buffer_that_is_still_needed() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let reads: Vec<Vec<_>> =
                (0..20usize).map(|i| (0..2).map(|_| random.usize(i.saturating_sub(4)..=i)).collect()).collect();
            let sizes: Vec<_> = (0..=20).map(|_| random.usize(1..9)).collect();
            let launches = launches(&reads);
            let order = Order::by_data(&launches);
            let arena = Arena::new(&sizes, &launches, &order, &[0]);
            let cells = |buffer: usize| arena.offsets[buffer].unwrap()..arena.offsets[buffer].unwrap() + sizes[buffer];

            let (mut memory, mut done) = (vec![0; arena.size], Vec::new());
            while done.len() < 20 {
                let next = random.usize(..20);
                if !done.contains(&next) && order.parents(next).iter().all(|parent| done.contains(parent)) {
                    memory[cells(next + 1)].fill(next + 1);
                    assert!(reads[next].iter().all(|&read| memory[cells(read)].iter().all(|&owner| owner == read)));
                    done.push(next);
                }
            }
        }
    }
}
