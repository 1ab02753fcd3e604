//! Pixels borrowed from the caller.

mod image_size;
pub(crate) mod letterbox;
pub(crate) mod plain;

use std::ops::Range;

pub use image_size::ImageSize;

use crate::Result;
use crate::error::require;

/// How a frame's bytes give its colours. It is never guessed, and alpha is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PixelFormat {
    Rgb,
    Bgr,
    Rgba,
    Bgra,
    Grey,
    /// A plane of Y, and one of U and V in turn for each 2 x 2 pixels. The colours are BT.601's in limited range, to
    /// the byte as OpenCV's `COLOR_YUV2RGB_NV12` gives them. An odd side rounds the second plane's up, as in FFmpeg.
    Nv12,
}

/// `rgb`, `bgr`, `rgba`, `bgra`, `grey` or `nv12`, or FFmpeg's name for one of those.
impl std::str::FromStr for PixelFormat {
    type Err = crate::Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "rgb" | "rgb24" => Self::Rgb,
            "bgr" | "bgr24" => Self::Bgr,
            "rgba" => Self::Rgba,
            "bgra" => Self::Bgra,
            "grey" | "gray" => Self::Grey,
            "nv12" => Self::Nv12,
            _ => {
                return Err(Self::Err::Invalid(format!(
                    "unknown format {name:?}: use rgb, bgr, rgba, bgra, grey or nv12"
                )));
            }
        })
    }
}

impl PixelFormat {
    /// For NV12, in its first plane.
    pub fn bytes_per_pixel(self) -> usize {
        match self {
            Self::Grey | Self::Nv12 => 1,
            Self::Rgb | Self::Bgr => 3,
            Self::Rgba | Self::Bgra => 4,
        }
    }

    /// The length of what [`Frame::new`] takes.
    pub fn frame_bytes(self, width: usize, height: usize) -> Result<usize> {
        check_sides(width, height)?;
        let chroma = if self == Self::Nv12 { width.next_multiple_of(2) * height.div_ceil(2) } else { 0 };
        Ok(width * height * self.bytes_per_pixel() + chroma)
    }

    /// Where red, green and blue lie within a pixel of the first plane.
    pub(crate) fn colour_offsets(self) -> [usize; 3] {
        match self {
            Self::Grey | Self::Nv12 => [0, 0, 0],
            Self::Rgb | Self::Rgba => [0, 1, 2],
            Self::Bgr | Self::Bgra => [2, 1, 0],
        }
    }
}

/// Red, green and blue, by OpenCV's coefficients for BT.601, which have 20 bits of fraction.
#[inline(always)]
pub(crate) fn yuv_to_rgb(y: i32, u: i32, v: i32) -> [i32; 3] {
    let (luma, u, v) = ((y - 16).max(0) * 1_220_542 + (1 << 19), u - 128, v - 128);
    let byte = |chroma: i32| ((luma + chroma) >> 20).clamp(0, 255);
    [byte(1_673_527 * v), byte(-852_492 * v - 409_993 * u), byte(2_116_026 * u)]
}

/// Where a plane's first row is.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Start<'a> {
    Host(&'a [u8]),
    Device { address: u64, length: usize },
}

impl Start<'_> {
    fn on_device(memory: Range<u64>) -> Self {
        Self::Device { address: memory.start, length: memory.end.saturating_sub(memory.start) as usize }
    }

    fn after(self, bytes: usize) -> Self {
        match self {
            Self::Host(all) => Self::Host(all.get(bytes..).unwrap_or_default()),
            Self::Device { address, length } => {
                Self::on_device(address.saturating_add(bytes as u64)..address + length as u64)
            }
        }
    }
}

/// Rows of bytes that start `pitch` apart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plane<'a> {
    pub start: Start<'a>,
    pub pitch: usize,
    pub row_bytes: usize,
    pub rows: usize,
}

impl<'a> Plane<'a> {
    /// A detector refuses frames in device memory before any of its host code reads one.
    pub fn row(&self, y: usize) -> &'a [u8] {
        let Start::Host(bytes) = self.start else { unreachable!("the host cannot read device memory") };
        &bytes[y * self.pitch..][..self.row_bytes]
    }

    fn checked(self, name: std::fmt::Arguments) -> Result<Self> {
        let Self { start, pitch, row_bytes, rows } = self;
        require!(pitch >= row_bytes, "a pitch of {pitch} bytes cannot hold a row of {name}, which has {row_bytes}");
        let needed = pitch.saturating_mul(rows - 1).saturating_add(row_bytes);
        let length = match start {
            Start::Host(bytes) => bytes.len(),
            Start::Device { address, length } => {
                require!(address != 0, "{name} has a null address");
                let fits = u32::try_from(needed).is_ok();
                require!(fits, "in device memory {name} must span under 4 GiB, and at a pitch of {pitch} it does not");
                length
            }
        };
        require!(length >= needed, "at a pitch of {pitch}, {name} needs {needed} bytes, not {length}");
        Ok(self)
    }
}

/// An image of any size, 8 bits a channel, top row first.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub(crate) pixels: Plane<'a>,
    /// NV12's U and V.
    pub(crate) chroma: Option<Plane<'a>>,
    width: usize,
    format: PixelFormat,
}

impl<'a> Frame<'a> {
    /// JPEG's own limit.
    pub const MAX_SIDE: usize = 65_535;

    /// A frame whose rows, and NV12's planes, follow each other with no gap.
    pub fn new(bytes: &'a [u8], width: usize, height: usize, format: PixelFormat) -> Result<Self> {
        let (expected, given) = (format.frame_bytes(width, height)?, bytes.len());
        require!(given == expected, "a {width} x {height} {format:?} frame has {expected} bytes, not {given}");
        let (start, pitch) = (Start::Host(bytes), width * format.bytes_per_pixel());
        Self::of_planes([(start, pitch), (start.after(pitch * height), pitch + pitch % 2)], width, height, format)
    }

    /// A frame whose rows start `pitch` bytes apart. NV12's second plane follows its first, at the same pitch.
    pub fn with_pitch(bytes: &'a [u8], width: usize, height: usize, pitch: usize, format: PixelFormat) -> Result<Self> {
        Self::of_rows(Start::Host(bytes), width, height, pitch, format)
    }

    /// An NV12 frame whose planes lie apart: Y, and then U and V, each with its pitch.
    pub fn nv12(planes: [(&'a [u8], usize); 2], width: usize, height: usize) -> Result<Self> {
        Self::of_planes(planes.map(|(bytes, pitch)| (Start::Host(bytes), pitch)), width, height, PixelFormat::Nv12)
    }

    /// [`Frame::with_pitch`] for a range of CUDA device addresses. A detector on a GPU reads the pixels where they are.
    ///
    /// # Safety
    /// The range must lie in one allocation that the primary context of the detector's card can read. Each time that
    /// the frame or a copy of it is given to a detector, the range must be allocated, and stay so and unchanged until
    /// those detections have been returned or the detector's runner dropped. What writes it must have finished, or be
    /// queued on the stream that the frame is submitted on.
    pub unsafe fn on_device(
        memory: Range<u64>,
        width: usize,
        height: usize,
        pitch: usize,
        format: PixelFormat,
    ) -> Result<Self> {
        Self::of_rows(Start::on_device(memory), width, height, pitch, format)
    }

    /// [`Frame::nv12`] for ranges of CUDA device addresses.
    ///
    /// # Safety
    /// As for [`Frame::on_device`].
    pub unsafe fn nv12_on_device(planes: [(Range<u64>, usize); 2], width: usize, height: usize) -> Result<Self> {
        Self::of_planes(planes.map(|(start, pitch)| (Start::on_device(start), pitch)), width, height, PixelFormat::Nv12)
    }

    fn of_rows(start: Start<'a>, width: usize, height: usize, pitch: usize, format: PixelFormat) -> Result<Self> {
        Self::of_planes([(start, pitch), (start.after(pitch.saturating_mul(height)), pitch)], width, height, format)
    }

    /// Only NV12 has the second plane.
    fn of_planes(planes: [(Start<'a>, usize); 2], width: usize, height: usize, format: PixelFormat) -> Result<Self> {
        check_sides(width, height)?;
        let plane = |(start, pitch), row_bytes, rows| Plane { start, pitch, row_bytes, rows };
        let pixels = plane(planes[0], width * format.bytes_per_pixel(), height)
            .checked(format_args!("a {width} x {height} {format:?} frame"))?;
        let chroma = (format == PixelFormat::Nv12).then(|| {
            plane(planes[1], width.next_multiple_of(2), height.div_ceil(2))
                .checked(format_args!("a {width} x {height} Nv12 frame's second plane"))
        });
        Ok(Self { pixels, chroma: chroma.transpose()?, width, format })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn height(&self) -> usize {
        self.pixels.rows
    }

    pub fn format(&self) -> PixelFormat {
        self.format
    }

    pub fn is_on_device(&self) -> bool {
        matches!(self.pixels.start, Start::Device { .. })
    }

    /// One pixel's red, green and blue, the slow and obvious way.
    pub(crate) fn colours(&self, x: usize, y: usize) -> [i32; 3] {
        let pixel = &self.pixels.row(y)[x * self.format.bytes_per_pixel()..];
        match self.chroma.map(|chroma| &chroma.row(y / 2)[x / 2 * 2..]) {
            Some(pair) => yuv_to_rgb(pixel[0].into(), pair[0].into(), pair[1].into()),
            None => self.format.colour_offsets().map(|offset| pixel[offset].into()),
        }
    }
}

fn check_sides(width: usize, height: usize) -> Result<()> {
    let sized = [width, height].iter().all(|side| (1..=Frame::MAX_SIDE).contains(side));
    require!(sized, "a frame's sides are 1 to {} pixels, not {width} x {height}", Frame::MAX_SIDE);
    Ok(())
}
