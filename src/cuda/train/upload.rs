//! What the host sends for one step or update, gathered for one copy.

use bytemuck::Pod;

use crate::Result;
use crate::cuda::driver::{Context, DeviceMemory, HostMemory};

/// Enough for the boxes and collages of any usual batch.
pub const FIRST_CAPACITY: usize = 1 << 20;
const ALIGNMENT: usize = 16;

pub struct Upload {
    context: &'static Context,
    host: HostMemory<u8>,
    device: DeviceMemory,
    length: usize,
}

impl Upload {
    pub fn new(context: &'static Context) -> Result<Self> {
        Self::with_capacity(context, FIRST_CAPACITY)
    }

    fn with_capacity(context: &'static Context, bytes: usize) -> Result<Self> {
        Ok(Self {
            context,
            host: HostMemory::new(context, bytes)?,
            device: DeviceMemory::new(context, bytes)?,
            length: 0,
        })
    }

    /// On the card. It changes when the upload grows.
    pub fn address(&self) -> u64 {
        self.device.address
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
            let mut larger = Self::with_capacity(self.context, end + end / 2)?;
            larger.host[..self.length].copy_from_slice(self.bytes());
            *self = larger;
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
