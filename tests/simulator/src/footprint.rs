//! Exactly which bytes of global memory a launch read and wrote.

use std::collections::BTreeMap;

pub const PAGE_BYTES: usize = 1 << 15;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Read,
    Write,
}

/// One bit a byte, for each direction.
pub struct Page([[u64; PAGE_BYTES / 64]; 2]);

impl Page {
    /// Marks up to 64 bytes that do not cross a multiple of 64.
    #[inline(always)]
    pub fn mark(&mut self, direction: Direction, offset: usize, bytes: usize) {
        self.0[direction as usize][offset / 64] |= (u64::MAX >> (64 - bytes)) << (offset % 64);
    }

    fn words(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0[Direction::Read as usize].iter().copied().zip(self.0[Direction::Write as usize].iter().copied())
    }
}

#[derive(Default)]
pub struct Footprint {
    pages: Vec<Box<Page>>,
    /// From a page's address to its place in `pages`.
    places: BTreeMap<u64, usize>,
}

impl Footprint {
    /// The place of the page that holds `address`.
    pub fn place(&mut self, address: u64) -> usize {
        *self.places.entry(address - address % PAGE_BYTES as u64).or_insert_with(|| {
            self.pages.push(Box::new(Page([[0; _]; 2])));
            self.pages.len() - 1
        })
    }

    #[inline(always)]
    pub fn page(&mut self, place: usize) -> &mut Page {
        &mut self.pages[place]
    }

    pub fn merge(&mut self, other: &Self) {
        for (&address, &theirs) in &other.places {
            let mine = self.place(address);
            let words = self.pages[mine].0.as_flattened_mut().iter_mut();
            words.zip(other.pages[theirs].0.as_flattened()).for_each(|(mine, theirs)| *mine |= theirs);
        }
    }

    pub fn distinct_bytes(&self) -> u64 {
        let words = self.pages.iter().flat_map(|page| page.words());
        words.map(|(read, written)| u64::from((read | written).count_ones())).sum()
    }

    /// The first byte that one of the two wrote and the other touched.
    pub fn conflict(&self, other: &Self) -> Option<u64> {
        self.places.iter().find_map(|(address, &mine)| {
            let words = self.pages[mine].words().zip(other.pages[*other.places.get(address)?].words());
            let clashes = words.map(|((read, written), theirs)| (written & (theirs.0 | theirs.1)) | (read & theirs.1));
            let (word, bits) = (0..).zip(clashes).find(|&(_, bits)| bits != 0)?;
            Some(address + word * 64 + u64::from(bits.trailing_zeros()))
        })
    }
}
