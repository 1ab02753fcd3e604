//! From a file's bytes to upright RGB pixels.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage};
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, ScanlineStatus};

use super::shrink::Shrinker;
use super::turn::QuarterTurn;
use super::{Photo, pages};
use crate::error::require;
use crate::{Error, Frame, ImageSize, Result};

/// Enough of a file to tell its format.
const SIGNATURE_BYTES: u64 = 16;
/// Four channels of 32 bits.
const WIDEST_PIXEL_BYTES: u64 = 16;
/// Of a JPEG that is turned or shrunk as it is decoded. At 4,000 pixels a row, that many fit in the second-level cache.
const BAND_ROWS: usize = 32;

/// A file's bytes. What is too large or no photo, such as a video, is refused without reading it.
pub fn file(path: &Path) -> Result<Vec<u8>> {
    let failed = |error: io::Error| Error::Invalid(error.to_string());
    let file = File::open(path).map_err(failed)?;
    let mut bytes = Vec::new();
    (&file).take(SIGNATURE_BYTES).read_to_end(&mut bytes).map_err(failed)?;
    format(&bytes)?;
    let length = file.metadata().map_err(failed)?.len();
    require!(length <= Photo::MAX_FILE_BYTES, "a photo's file may take 1 GiB at most");
    bytes.reserve(length as usize);
    // A pipe has no length to check.
    file.take(Photo::MAX_FILE_BYTES).read_to_end(&mut bytes).map_err(failed)?;
    Ok(bytes)
}

/// With `input`, a photo much larger than that is shrunk to it.
pub fn decode(bytes: &[u8], input: Option<ImageSize>) -> Result<Photo> {
    match format(bytes)? {
        ImageFormat::Jpeg => decode_jpeg(bytes, input),
        format => decode_other(bytes, format, input),
    }
}

fn format(bytes: &[u8]) -> Result<ImageFormat> {
    use ImageFormat::{Bmp, Jpeg, Png, Tiff, WebP};
    require!(!bytes.is_empty(), "the file is empty");
    match image::guess_format(bytes) {
        Ok(format @ (Jpeg | Png | WebP | Tiff | Bmp)) => Ok(format),
        _ => Err(Error::Invalid("not a JPEG, PNG, WebP, TIFF or BMP photo".into())),
    }
}

fn check_size(width: usize, height: usize) -> Result<()> {
    let sides = 1..=Frame::MAX_SIDE;
    require!(
        sides.contains(&width) && sides.contains(&height) && width * height <= Photo::MAX_PIXELS,
        "the photo is {width} x {height}, but the limit is {} million pixels and 1 to {} a side",
        Photo::MAX_PIXELS / 1_000_000,
        Frame::MAX_SIDE
    );
    Ok(())
}

fn broken(cause: impl Display) -> Error {
    Error::Invalid(format!("the photo is cut off, damaged or of an unsupported kind ({})", cause.to_string().trim()))
}

/// Not through `image`, which fills whatever is missing from a JPEG with grey and reports success.
fn decode_jpeg(bytes: &[u8], input: Option<ImageSize>) -> Result<Photo> {
    let options = DecoderOptions::default()
        .set_max_width(Frame::MAX_SIDE)
        .set_max_height(Frame::MAX_SIDE)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    // Cameras leave stray bytes between headers, which harm nothing. Only the pixels are read strictly.
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
    decoder.decode_headers().map_err(broken)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    check_size(width, height)?;
    decoder.set_options(options.set_strict_mode(true));
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    let orientation = orientation.unwrap_or(Orientation::NoTransforms);
    let turn = QuarterTurn::of(orientation);
    let full_size = if turn.is_some() { [height, width] } else { [width, height] };

    let pixels = if let Some(mut shrinker) = input.and_then(|input| Shrinker::new(full_size, orientation, input)) {
        decode_bands(&mut decoder, |band, first_row| shrinker.take(band, first_row)).map_err(broken)?;
        shrinker.finish()
    } else if let Some(turn) = turn {
        let mut upright = pages::blank(height, width);
        decode_bands(&mut decoder, |band, first_row| turn.place(band, first_row, &mut upright)).map_err(broken)?;
        upright
    } else {
        let mut stored = pages::blank(width, height);
        decoder.decode_into(&mut stored).map_err(broken)?;
        upright(stored.into(), orientation)
    };
    Ok(Photo { pixels, full_size, orientation })
}

/// Gives `take` a few rows at a time, with the number of the first.
fn decode_bands(
    decoder: &mut JpegDecoder<ZCursor<&[u8]>>,
    mut take: impl FnMut(&[u8], usize),
) -> Result<(), DecodeErrors> {
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let row_bytes = 3 * width;
    let mut band = vec![0; BAND_ROWS * row_bytes];
    let mut rows = decoder.scanline_output();
    while rows.output_scanline() < height {
        let first = rows.output_scanline();
        rows.read_scanlines(&mut band, row_bytes)?;
        match rows.output_scanline() - first {
            0 => return Err(DecodeErrors::ExhaustedData),
            count => take(&band[..count * row_bytes], first),
        }
    }
    if rows.finish()? == ScanlineStatus::Complete { Ok(()) } else { Err(DecodeErrors::ExhaustedData) }
}

fn decode_other(bytes: &[u8], format: ImageFormat, input: Option<ImageSize>) -> Result<Photo> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(Photo::MAX_PIXELS as u64 * WIDEST_PIXEL_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(broken)?;
    let (width, height) = decoder.dimensions();
    check_size(width as usize, height as usize)?;
    let orientation = decoder.orientation().map_err(broken)?;
    let mut pixels = upright(DynamicImage::from_decoder(decoder).map_err(broken)?, orientation);
    let full_size = [pixels.width(), pixels.height()].map(|side| side as usize);
    if let Some(mut shrinker) = input.and_then(|input| Shrinker::new(full_size, Orientation::NoTransforms, input)) {
        shrinker.take(&pixels, 0);
        pixels = shrinker.finish();
    }
    Ok(Photo { pixels, full_size, orientation })
}

fn upright(mut pixels: DynamicImage, orientation: Orientation) -> RgbImage {
    pixels.apply_orientation(orientation);
    pixels.into_rgb8()
}
