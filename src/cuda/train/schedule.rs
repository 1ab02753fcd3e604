//! Orders a program's launches by what they touch, and places their buffers.

use std::ops::Range;

use super::launch::{Builder, Extent, Launch, SPACES};
use crate::Memory;
use crate::autodiff::step::{Space, Touched};
use crate::cuda::program::ALIGNMENT;
use crate::plan::schedule::{Arena, Order};

/// No launch falls further behind than this. Nothing in a step waits for a filter's gradient, so without a limit the
/// maps that it reads could never be reused.
const LONGEST_LAG: usize = 48;

/// Which launches do what. They follow those that draw the collages, in this order.
#[derive(Clone)]
pub struct Phases {
    pub forward: Range<usize>,
    pub backward: Range<usize>,
    pub update: Range<usize>,
}

pub struct Schedule {
    pub launches: Vec<Launch>,
    pub phases: Phases,
    pub order: Order,
    pub extents: Vec<Extent>,
    pub arena: Arena,
    /// In values. Zero for a space that nothing uses.
    pub space_lengths: [usize; SPACES.len()],
}

fn writes_into(writer: &Touched, other: &Touched) -> bool {
    let (views, arrays) =
        (other.maps.reads.iter().chain(&other.maps.writes), other.array_reads.iter().chain(&other.array_writes));
    writer.maps.writes.iter().any(|written| views.clone().any(|view| view.overlaps(*written)))
        || writer.array_writes.iter().any(|written| arrays.clone().any(|array| array.overlaps(*written)))
}

impl Schedule {
    pub fn new(builder: Builder, phases: Phases) -> Self {
        let Builder { program, extents, work_length, launches, .. } = builder;
        let order = Order::by_rule(launches.len(), |earlier, later| {
            let (first, second) = (&launches[earlier].touched, &launches[later].touched);
            later - earlier > LONGEST_LAG || writes_into(first, second) || writes_into(second, first)
        });
        let sizes: Vec<_> = extents.iter().map(|extent| extent.bytes().next_multiple_of(ALIGNMENT)).collect();
        let accesses: Vec<_> = launches.iter().map(|launch| launch.touched.maps.clone()).collect();
        let arena = Arena::new(&sizes, &accesses, &order, &program.kept);
        let space_lengths =
            SPACES.map(|space| if space == Space::Work { work_length } else { program.whole(space).length });
        Self { launches, phases, order, extents, arena, space_lengths }
    }

    /// What its storage takes on the card.
    pub fn bytes(&self, memory: Memory) -> usize {
        let used = self.arena.offsets.iter().zip(&self.extents).filter(|(offset, _)| offset.is_some());
        let maps = match memory {
            Memory::Arena => self.arena.size,
            Memory::Separate => used.map(|(_, extent)| extent.bytes()).sum(),
        };
        maps + 4 * self.space_lengths.iter().sum::<usize>()
    }
}
