//! What the host sends for one step or update, gathered for one copy.

use bytemuck::Pod;

use crate::Result;
use crate::cuda::driver::{Context, DeviceMemory, HostMemory};

/// The room on the card is a multiple of this, which is enough for the boxes and collages of any usual batch.
pub const GRAIN: usize = 1 << 20;
const ALIGNMENT: usize = 16;

pub struct Upload {
    context: &'static Context,
    host: HostMemory<u8>,
    device: Option<DeviceMemory>,
    length: usize,
}

impl Upload {
    pub fn new(context: &'static Context) -> Result<Self> {
        Ok(Self { context, host: HostMemory::new(context, GRAIN)?, device: None, length: 0 })
    }

    /// What a usual batch takes on the card, with so many bytes of photos.
    pub fn need(photo_bytes: usize) -> usize {
        photo_bytes.next_multiple_of(GRAIN) + GRAIN
    }

    /// Makes room on the card for what has been pushed, and returns where. Any earlier room may be gone afterwards,
    /// even if this fails: a full card could not hold both.
    pub fn reserve(&mut self) -> Result<u64> {
        let room = match self.device.take().filter(|room| room.bytes >= self.length) {
            Some(room) => room,
            None => DeviceMemory::new(self.context, self.length.max(1).next_multiple_of(GRAIN))?,
        };
        Ok(self.device.insert(room).address)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.host[..self.length]
    }

    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Returns where the values start, in bytes, which is a multiple of 16.
    pub fn push<T: Pod>(&mut self, values: &[T]) -> Result<u64> {
        let start = self.length.next_multiple_of(ALIGNMENT);
        let end = start + size_of_val(values);
        if end > self.host.len() {
            let mut larger = HostMemory::new(self.context, end + end / 2)?;
            larger[..self.length].copy_from_slice(self.bytes());
            self.host = larger;
        }
        self.length = end;
        self.overwrite(start as u64, values);
        Ok(start as u64)
    }

    /// Changes what was pushed at `start`.
    pub fn overwrite<T: Pod>(&mut self, start: u64, values: &[T]) {
        self.host[start as usize..self.length][..size_of_val(values)].copy_from_slice(bytemuck::cast_slice(values));
    }
}
