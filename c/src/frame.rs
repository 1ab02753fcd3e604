//! Frames as C describes them.

use std::ffi::c_void;

use gdfc::{Error, Frame, PixelFormat, Result};

use crate::arguments::list;

/// The values of GdfcFrame's `format`, which is never guessed. Alpha is ignored.
pub const GDFC_RGB: u32 = 1;
pub const GDFC_BGR: u32 = 2;
pub const GDFC_RGBA: u32 = 3;
pub const GDFC_BGRA: u32 = 4;
pub const GDFC_GREY: u32 = 5;
/// BT.601 in limited range, converted to the byte as OpenCV does.
pub const GDFC_NV12: u32 = 6;

/// Rows of bytes, top row first.
#[repr(C)]
pub struct GdfcPlane {
    pub data: *const c_void,
    /// How many bytes there are at `data`.
    pub size: usize,
    /// Bytes from the start of one row to that of the next.
    pub pitch: usize,
}

/// An image of 1 to 65,535 pixels a side, 8 bits a channel.
#[repr(C)]
pub struct GdfcFrame {
    pub width: usize,
    pub height: usize,
    pub format: u32,
    /// Whether the planes are CUDA device memory, in the primary context of the detector's card. They must then stay
    /// allocated and unchanged until the frame's results have been returned. What writes them must have finished, or be
    /// queued on the stream that is given to gdfc_submit_on.
    pub on_device: bool,
    /// For NV12, Y.
    pub pixels: GdfcPlane,
    /// NV12's U and V. Other formats have none.
    pub chroma: GdfcPlane,
}

impl GdfcFrame {
    /// # Safety
    /// The planes must be as their fields say, for `'a`.
    pub unsafe fn checked<'a>(&self) -> Result<Frame<'a>> {
        let Self { width, height, on_device, ref pixels, ref chroma, .. } = *self;
        let format = match self.format {
            GDFC_RGB => PixelFormat::Rgb,
            GDFC_BGR => PixelFormat::Bgr,
            GDFC_RGBA => PixelFormat::Rgba,
            GDFC_BGRA => PixelFormat::Bgra,
            GDFC_GREY => PixelFormat::Grey,
            GDFC_NV12 => PixelFormat::Nv12,
            other => return Err(Error::Invalid(format!("a frame's format is GDFC_RGB to GDFC_NV12, not {other}"))),
        };
        let range = |plane: &GdfcPlane| plane.data as u64..(plane.data as u64).saturating_add(plane.size as u64);
        // SAFETY: the caller's promise.
        unsafe {
            let bytes = |plane: &GdfcPlane, name| list(plane.data.cast(), plane.size, name);
            match (format, on_device) {
                (PixelFormat::Nv12, true) => {
                    Frame::nv12_on_device([pixels, chroma].map(|plane| (range(plane), plane.pitch)), width, height)
                }
                (PixelFormat::Nv12, false) => {
                    let planes = [(bytes(pixels, "pixels")?, pixels.pitch), (bytes(chroma, "chroma")?, chroma.pitch)];
                    Frame::nv12(planes, width, height)
                }
                (_, true) => Frame::on_device(range(pixels), width, height, pixels.pitch, format),
                (_, false) => Frame::with_pitch(bytes(pixels, "pixels")?, width, height, pixels.pitch, format),
            }
        }
    }
}
