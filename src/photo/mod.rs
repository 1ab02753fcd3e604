//! Photo files: reading them as a viewer shows them, and drawing boxes on them.

mod detectors;
pub(crate) mod draw;
mod labels;
mod lettering;
mod pages;
mod read;
pub(crate) mod search;
pub(crate) mod shrink;
pub(crate) mod turn;

use std::path::Path;

use image::RgbImage;
use image::metadata::Orientation;
use libjpeg_turbo_rs as turbo;

pub use detectors::Detectors;
pub use search::Found;

use crate::{Detection, Error, Frame, ImageSize, PixelFormat, Result};

const JPEG_QUALITY: u8 = 90;

/// A decoded photo: 8-bit RGB, upright.
///
/// ```no_run
/// # use gdfc::{Detector, DetectorOptions, Model, Photo};
/// let model = Model::shipped()?;
/// let mut photo = Photo::open("leaf.jpg")?;
/// let found = Detector::new(&model, &DetectorOptions::default())?.detect(photo.frame())?;
/// photo.draw(&found.boxes, model.names());
/// std::fs::write("annotated.jpg", photo.to_jpeg()?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Photo {
    pixels: RgbImage,
    full_size: [usize; 2],
    /// What EXIF asked for, and has been done.
    #[cfg_attr(not(feature = "data"), expect(dead_code, reason = "only labels need it"))]
    pub(crate) orientation: Orientation,
}

impl Photo {
    /// Room for a 200-megapixel phone camera. A larger photo is refused from its header.
    pub const MAX_PIXELS: usize = 250_000_000;
    pub const MAX_FILE_BYTES: u64 = 1 << 30;

    /// Reads a file as [`Photo::decode`] does. The error names the file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref(), None)
    }

    /// [`Photo::open`] for a detector whose input has this size. A photo over twice as large is shrunk as it is
    /// decoded, to the very pixels that the detector would make of it, which takes less time and far less memory.
    /// Give what is found in it to [`Photo::to_full_size`].
    pub fn open_shrunk(path: impl AsRef<Path>, input: ImageSize) -> Result<Self> {
        Self::read(path.as_ref(), Some(input))
    }

    fn read(path: &Path, input: Option<ImageSize>) -> Result<Self> {
        let photo = read::file(path).and_then(|bytes| read::decode(&bytes, input));
        photo.map_err(|error| Error::File { path: path.into(), problem: error.to_string() })
    }

    /// Decodes JPEG, PNG, WebP, TIFF or BMP, told apart by content, and applies the EXIF orientation. Alpha and colour
    /// profiles are ignored. A photo that is cut off is an error.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        read::decode(bytes, None)
    }

    #[cfg(feature = "train")]
    pub(crate) fn of_pixels(pixels: RgbImage) -> Self {
        let full_size = [pixels.width(), pixels.height()].map(|side| side as usize);
        Self { pixels, full_size, orientation: Orientation::NoTransforms }
    }

    /// The files with a photo's extension in a folder and its subfolders, by name. Follows links and skips what is
    /// hidden.
    pub fn search(folder: &Path) -> impl Iterator<Item = Found> + use<> {
        search::search(folder)
    }

    pub fn width(&self) -> usize {
        self.pixels.width() as usize
    }

    pub fn height(&self) -> usize {
        self.pixels.height() as usize
    }

    /// The upright width and height before any shrinking.
    pub fn full_size(&self) -> [usize; 2] {
        self.full_size
    }

    /// Takes boxes from the pixels of [`Photo::frame`] to those of [`Photo::full_size`].
    pub fn to_full_size(&self, boxes: &mut [Detection]) {
        let sides = [self.width(), self.height()];
        for (index, edge) in boxes.iter_mut().flat_map(|found| found.bounds.iter_mut()).enumerate() {
            let (side, full) = (sides[index % 2] as f32, self.full_size[index % 2] as f32);
            *edge = if *edge < side { (*edge * (full / side)).min(full) } else { full };
        }
    }

    /// `[row][column]` of red, green and blue.
    pub fn rgb(&self) -> &[u8] {
        &self.pixels
    }

    /// Lends the pixels to a [`Detector`](crate::Detector).
    pub fn frame(&self) -> Frame<'_> {
        Frame::new(self.rgb(), self.width(), self.height(), PixelFormat::Rgb).expect("decoding checked the size")
    }

    /// Outlines each box and labels it with its class's name and its score. Earlier boxes get the better places.
    /// A name in a script that cannot be drawn, such as Chinese or Arabic, becomes `class 3`.
    pub fn draw(&mut self, boxes: &[Detection], names: &[String]) {
        draw::annotate(&mut self.pixels, boxes, names);
    }

    /// Without metadata, so that a shared picture does not tell where the field is.
    pub fn to_jpeg(&self) -> Result<Vec<u8>> {
        let (format, chroma) = (turbo::PixelFormat::Rgb, turbo::Subsampling::S420);
        turbo::compress(self.rgb(), self.width(), self.height(), format, JPEG_QUALITY, chroma)
            .map_err(|error| Error::Invalid(format!("cannot encode the photo as JPEG: {error}")))
    }
}
