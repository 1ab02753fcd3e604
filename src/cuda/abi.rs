//! The kernels' parameters as Rust sees them. `params.rs` states them for both languages.

use std::marker::PhantomData;

use bytemuck::Zeroable;
use half::f16;

use crate::graph;
use crate::plan::step::Gates;

/// An address on the device.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Ptr<T>(pub u64, PhantomData<T>);

// SAFETY: it is one integer, and zero is the null address.
unsafe impl<T> Zeroable for Ptr<T> {}

impl<T> Ptr<T> {
    pub const NULL: Self = Self::new(0);

    pub const fn new(address: u64) -> Self {
        Self(address, PhantomData)
    }
}

/// What the driver encodes for Hopper's copy engine.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(64))]
pub struct TensorMap([u64; 16]);

pub type Array<T, const LENGTH: usize> = [T; LENGTH];

macro_rules! kernel_constants {
    ($($(#[$doc:meta])* $name:ident = $value:literal;)*) => { $($(#[$doc])* pub const $name: usize = $value;)* };
}

macro_rules! kernel_variants {
    ($($(#[$doc:meta])* $name:ident: $width:literal = $rows:expr;)*) => {
        $($(#[$doc])* pub const $name: &[[usize; $width]] = &$rows;)*
    };
}

macro_rules! kernel_structs {
    ($($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Zeroable)]
        #[repr(C)]
        pub struct $name { $($(#[$field_doc])* pub $field: $kind,)* }
    )*};
}

include!("params.rs");

/// Lets structs that cross as bytes be cast. It checks the size, so a field cannot bring padding unnoticed.
macro_rules! plain_data {
    ($($name:ident: $bytes:literal),*) => {$(
        const _: () = assert!(size_of::<$name>() == $bytes);
        // SAFETY: it is `repr(C)` and all numbers, whose sizes add up to the size just checked.
        unsafe impl bytemuck::Pod for $name {}
    )*};
}
plain_data!(ResizeTap: 16, UploadedFrame: 64, UploadHeader: 48, KeptBox: 24);

#[cfg(feature = "train")]
pub(super) use {kernel_constants, kernel_structs, kernel_variants, plain_data};

/// Before CUDA 12.1 a kernel's parameters may take no more.
const _: () = assert!(size_of::<ChainParams>() <= 4096);

const _: () = assert!(BOX_BINS == graph::BOX_BINS && SAMPLE_GROUPS == graph::SAMPLE_GROUPS);
const _: () = assert!(SCSA_HEADS == graph::SCSA_HEADS && SCSA_WINDOW == graph::SCSA_WINDOW);
const _: () = assert!(SCSA_STRIP_TAPS == Gates::STRIP_TAPS);

/// Of one 16x8x16 tensor-core product.
pub const MMA_FLOPS: usize = 2 * 16 * 8 * 16;
/// Channels in one 16-byte access.
pub const CHUNK: usize = 8;
pub const WARP_SIZE: usize = 32;

impl Divisor {
    pub fn new(divisor: usize) -> Self {
        Self { multiplier: (1usize << 31).div_ceil(divisor) as u32 }
    }
}
