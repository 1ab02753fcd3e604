//! NMS over every class of every anchor. It needs more memory than the usual one, so it is made only when asked for.

use super::driver::{Context, DeviceMemory};
use super::launchers::ends;
use super::ops::Anchors;
use super::program::Launch;
use crate::Result;
use crate::error::require;
use crate::plan::Head;

/// Keeps the sort's indices within 32 bits.
const MOST_CANDIDATES: usize = 1 << 29;

pub struct EveryClass {
    /// Whichever NMS is not among the back end's launches.
    spare: Launch,
    is_chosen: bool,
    /// Held only to be freed.
    _keys: DeviceMemory,
}

impl EveryClass {
    pub fn new(context: &'static Context, (head, anchors): (Head, Anchors), batch: usize) -> Result<Self> {
        let candidates = head.anchors * head.classes;
        require!(candidates <= MOST_CANDIDATES, "a GPU's NMS takes 2^29 scores an image at most, not {candidates}");
        let keys = DeviceMemory::new(context, batch * candidates.next_power_of_two() * size_of::<u64>())?;
        Ok(Self { spare: ends::nms_every_class(head, anchors, batch, keys.address), is_chosen: false, _keys: keys })
    }

    /// Makes `nms` this one, or the usual one again.
    pub fn choose(&mut self, nms: &mut Launch, every_class: bool) {
        if std::mem::replace(&mut self.is_chosen, every_class) != every_class {
            std::mem::swap(nms, &mut self.spare);
        }
    }
}
