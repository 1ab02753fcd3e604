//! Device and pinned allocations. Each has a terabyte of addresses to itself that is never used again, so a stray or
//! stale pointer always names the allocation that it came from.

use crate::fault::{Check, Result, refuse};
use crate::settings::SETTINGS;
use cudarc::driver::sys::CUresult::{CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_OUT_OF_MEMORY};
use std::alloc::Layout;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

const WINDOW_BITS: u32 = 40;
/// Addresses below this are not global memory.
pub const FIRST_ADDRESS: u64 = 1 << WINDOW_BITS;
/// What the host sees in memory never written: NaN in every float format.
const POISON: u8 = 0xFF;

#[derive(Clone, Copy, PartialEq)]
pub enum Home {
    Device(usize),
    Pinned,
}

pub struct Allocation {
    pub address: u64,
    pub bytes: usize,
    pub home: Home,
    contents: Zeroed,
    /// One byte for each of `contents`: 1 once it has been written.
    written: Zeroed,
    /// The thread that asked for it. A module's variables have none.
    owner: Option<ThreadId>,
}

struct Table {
    live: BTreeMap<u64, Arc<Allocation>>,
    latest_window: u64,
}

static TABLE: Mutex<Table> = Mutex::new(Table { live: BTreeMap::new(), latest_window: 0 });

pub fn allocate(bytes: usize, home: Home, owner: Option<ThreadId>) -> Result<Arc<Allocation>> {
    if bytes == 0 {
        return refuse(CUDA_ERROR_INVALID_VALUE, "an allocation of 0 bytes");
    }
    let fits = !matches!(home, Home::Device(device) if bytes > free_bytes(device));
    let Some((contents, written)) = fits.then(|| Zeroed::new(bytes).zip(Zeroed::new(bytes))).flatten() else {
        return refuse(CUDA_ERROR_OUT_OF_MEMORY, format!("no room for {bytes} bytes"));
    };
    let mut table = TABLE.lock().unwrap();
    table.latest_window += 1;
    let window = table.latest_window;
    let allocation = Arc::new(Allocation { address: start_of(window), bytes, home, contents, written, owner });
    table.live.insert(window, allocation.clone());
    drop(table);
    if home == Home::Pinned {
        // The host's writes cannot be seen, so all of it counts as written.
        Span::new(allocation.address, bytes)?.fill(POISON);
    }
    Ok(allocation)
}

pub fn free(address: u64) {
    TABLE.lock().unwrap().live.remove(&(address >> WINDOW_BITS));
}

pub fn free_bytes(device: usize) -> usize {
    let table = TABLE.lock().unwrap();
    let used = table.live.values().filter(|one| one.home == Home::Device(device)).map(|one| one.bytes).sum();
    SETTINGS.cards[device].memory_bytes.saturating_sub(used)
}

/// How many of the calling thread's allocations are alive.
pub fn live_allocations() -> usize {
    let me = Some(thread::current().id());
    TABLE.lock().unwrap().live.values().filter(|one| one.owner == me).count()
}

/// The device address of a byte of pinned memory.
pub fn pinned_address(pointer: *const u8) -> Option<u64> {
    TABLE.lock().unwrap().live.values().filter(|one| one.home == Home::Pinned).find_map(|one| {
        let offset = pointer.addr().wrapping_sub(one.contents().addr());
        (offset < one.bytes).then(|| one.address + offset as u64)
    })
}

/// An allocation starts in the middle of its window, so that underruns are told apart too.
fn start_of(window: u64) -> u64 {
    (window << WINDOW_BITS) + FIRST_ADDRESS / 2
}

impl Allocation {
    pub fn contents(&self) -> *mut u8 {
        self.contents.start()
    }

    pub fn written(&self) -> *mut u8 {
        self.written.start()
    }
}

/// The number in up to 8 bytes.
#[inline(always)]
pub fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Names an address by its allocation.
pub fn describe(address: u64) -> String {
    let start = start_of(address >> WINDOW_BITS);
    format!("{address:#x} (byte {} of the allocation at {start:#x})", address.wrapping_sub(start) as i64)
}

/// A range of bytes that is known to lie in a live allocation.
pub struct Span {
    pub allocation: Arc<Allocation>,
    pub offset: usize,
    bytes: usize,
}

impl Span {
    pub fn new(address: u64, bytes: usize) -> Result<Self> {
        let (table, window) = (TABLE.lock().unwrap(), address >> WINDOW_BITS);
        let Some(allocation) = table.live.get(&window).cloned() else {
            return Err(if (1..=table.latest_window).contains(&window) {
                Check::UseAfterFree.fault(format!("{bytes} bytes at {}", describe(address)))
            } else {
                Check::OutOfBounds.fault(format!("{bytes} bytes at {address:#x}, which is in no allocation"))
            });
        };
        let offset = address.wrapping_sub(allocation.address) as usize;
        if offset.saturating_add(bytes) > allocation.bytes {
            let detail = format!("{bytes} bytes at {}, which has {} bytes", describe(address), allocation.bytes);
            return Err(Check::OutOfBounds.fault(detail));
        }
        Ok(Self { allocation, offset, bytes })
    }

    /// The contents and their marks of having been written.
    fn parts(&self) -> [*mut [u8]; 2] {
        let starts = [self.allocation.contents(), self.allocation.written()];
        starts.map(|start| std::ptr::slice_from_raw_parts_mut(start.wrapping_add(self.offset), self.bytes))
    }

    fn view(&self) -> [&[u8]; 2] {
        // SAFETY: `new` checked the range. As with a real driver, no other thread may write bytes that a call reads.
        self.parts().map(|part| unsafe { &*part })
    }

    fn change(&self, action: impl FnOnce(&mut [u8], &mut [u8])) {
        // SAFETY: `new` checked the range. As with a real driver, no other thread may touch bytes that a call writes.
        let [contents, written] = self.parts().map(|part| unsafe { &mut *part });
        action(contents, written);
    }

    pub fn write(&self, source: &[u8]) {
        self.change(|contents, written| {
            contents.copy_from_slice(source);
            written.fill(1);
        });
    }

    pub fn fill(&self, byte: u8) {
        self.change(|contents, written| {
            contents.fill(byte);
            written.fill(1);
        });
    }

    pub fn read(&self) -> Vec<u8> {
        let [contents, written] = self.view();
        contents.iter().zip(written).map(|(&byte, &mark)| if mark == 0 { POISON } else { byte }).collect()
    }

    /// What was never written in the source counts as never written in the copy.
    pub fn copy_from(&self, source: &Self) {
        let marks = source.view()[1].to_vec();
        self.write(&source.read());
        if self.allocation.home != Home::Pinned {
            self.change(|_, written| written.copy_from_slice(&marks));
        }
    }
}

/// Page-aligned bytes that cost nothing until they are touched.
struct Zeroed {
    base: *mut u8,
    layout: Layout,
}

// SAFETY: it owns its bytes and hands out only raw pointers to them.
unsafe impl Send for Zeroed {}
// SAFETY: as above.
unsafe impl Sync for Zeroed {}

impl Zeroed {
    const ALIGNMENT: usize = 4096;

    fn new(bytes: usize) -> Option<Self> {
        // Asking the allocator for the alignment would make it clear every page itself.
        let layout = Layout::array::<u8>(bytes.checked_add(Self::ALIGNMENT)?).ok()?;
        // SAFETY: the size is not zero.
        let base = unsafe { std::alloc::alloc_zeroed(layout) };
        (!base.is_null()).then(|| Self { base, layout })
    }

    fn start(&self) -> *mut u8 {
        self.base.map_addr(|address| address.next_multiple_of(Self::ALIGNMENT))
    }
}

impl Drop for Zeroed {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { std::alloc::dealloc(self.base, self.layout) }
    }
}
