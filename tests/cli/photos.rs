//! Photo files in the forms that cameras, scanners and editors leave them in.

use gdfc::{ImageSize, Photo};
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ExtendedColorType, ImageEncoder, ImageFormat, RgbImage};
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};

use crate::support::{Scratch, encode, pixels};

const WIDTH: u32 = 83;
const HEIGHT: u32 = 70;
/// In levels of 255, on average. JPEG at quality 95 keeps a smooth picture within 2; any wrong turn or swap of
/// channels costs over 30.
const JPEG_LOSS: f64 = 3.0;

/// Smooth, and unlike itself when turned, mirrored or with channels swapped.
fn gradient() -> RgbImage {
    RgbImage::from_fn(WIDTH, HEIGHT, |x, y| [3 * x as u8, 3 * y as u8, 200 - (x + y) as u8].into())
}

fn jpeg_of(data: &[u8], colour: ColorType, configure: impl FnOnce(&mut Encoder<&mut Vec<u8>>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes, 95);
    configure(&mut encoder);
    encoder.encode(data, WIDTH as u16, HEIGHT as u16, colour).unwrap();
    bytes
}

fn jpeg(configure: impl FnOnce(&mut Encoder<&mut Vec<u8>>)) -> Vec<u8> {
    jpeg_of(&gradient(), ColorType::Rgb, configure)
}

/// A big-endian TIFF header and one directory that holds the orientation tag alone.
pub fn exif(orientation: u8) -> Vec<u8> {
    [b"MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0", &[orientation][..], &[0; 6]].concat()
}

/// A JPEG as a phone held upright stores it.
fn on_its_side(jpeg: &[u8]) -> Vec<u8> {
    let segment = [&b"Exif\0\0"[..], &exif(6)].concat();
    [&jpeg[..2], &[0xff, 0xe1, 0, segment.len() as u8 + 2], &segment, &jpeg[2..]].concat()
}

#[track_caller]
fn assert_shows(why: &str, file: &[u8], expected: &RgbImage, tolerance: f64) {
    let found = pixels(&Photo::decode(file).unwrap_or_else(|error| panic!("{why}: {error}")));
    assert_eq!(found.dimensions(), expected.dimensions(), "{why}");
    let total: f64 = found.iter().zip(expected.iter()).map(|(a, b)| f64::from(a.abs_diff(*b))).sum();
    assert!(total / found.len() as f64 <= tolerance, "{why}: off by {}", total / found.len() as f64);
}

/// Each with the loss that its format allows.
fn colour_files() -> Vec<(&'static str, Vec<u8>, f64)> {
    let rgb = || DynamicImage::from(gradient());
    let cmyk: Vec<_> = gradient().pixels().flat_map(|p| [255 - p[0], 255 - p[1], 255 - p[2], 0]).collect();
    let mut translucent = rgb().into_rgba8();
    translucent.pixels_mut().for_each(|pixel| pixel[3] = 77);
    vec![
        ("baseline JPEG", jpeg(|_| {}), JPEG_LOSS),
        ("4:2:0 JPEG", jpeg(|e| e.set_sampling_factor(SamplingFactor::R_4_2_0)), JPEG_LOSS),
        ("progressive JPEG", jpeg(|e| e.set_progressive(true)), JPEG_LOSS),
        ("JPEG with restarts", jpeg(|e| e.set_restart_interval(3)), JPEG_LOSS),
        ("CMYK JPEG", jpeg_of(&cmyk, ColorType::Cmyk, |_| {}), JPEG_LOSS),
        ("YCCK JPEG", jpeg_of(&cmyk, ColorType::CmykAsYcck, |_| {}), JPEG_LOSS),
        ("PNG", encode(rgb(), ImageFormat::Png), 0.0),
        ("16-bit PNG", encode(rgb().into_rgb16(), ImageFormat::Png), 0.0),
        ("PNG with alpha", encode(translucent, ImageFormat::Png), 0.0),
        ("16-bit TIFF", encode(rgb().into_rgb16(), ImageFormat::Tiff), 0.0),
        ("WebP", encode(rgb(), ImageFormat::WebP), 0.0),
        ("BMP", encode(rgb(), ImageFormat::Bmp), 0.0),
    ]
}

/// Those files, and the JPEGs on their side too, since these are decoded another way.
fn files_to_damage() -> Vec<(String, Vec<u8>)> {
    let turned = colour_files().into_iter().filter(|(why, ..)| why.contains("JPEG"));
    let turned = turned.map(|(why, file, _)| (format!("turned {why}"), on_its_side(&file)));
    colour_files().into_iter().map(|(why, file, _)| (why.into(), file)).chain(turned).collect()
}

#[test]
fn every_kind_of_file_shows_the_same_picture_with_or_without_trailing_bytes() {
    for (why, file, loss) in colour_files() {
        assert_shows(why, &file, &gradient(), loss);
        assert_shows(why, &[&file[..], b"\0\xff\xd8 a motion photo's video"].concat(), &gradient(), loss);
    }
}

#[test]
fn grey_becomes_rgb() {
    let grey = DynamicImage::from(DynamicImage::from(gradient()).into_luma8());
    assert_shows("JPEG", &jpeg_of(grey.as_bytes(), ColorType::Luma, |_| {}), &grey.to_rgb8(), JPEG_LOSS);
    assert_shows("PNG", &encode(grey.to_luma_alpha16(), ImageFormat::Png), &grey.to_rgb8(), 0.0);
}

#[test]
fn stray_bytes_around_the_pixels_of_a_jpeg_are_harmless() {
    let file = jpeg(|_| {});
    let first_table = file.windows(2).position(|marker| marker == [0xff, 0xdb]).unwrap();
    for (why, place) in [("between headers", first_table), ("before the end marker", file.len() - 2)] {
        let file = [&file[..place], &[7; 24], &file[place..]].concat();
        assert_shows(why, &file, &gradient(), JPEG_LOSS);
        assert_shows(why, &on_its_side(&file), &image::imageops::rotate90(&gradient()), JPEG_LOSS);
    }
}

#[test]
fn all_eight_orientations_are_applied() {
    let stored = gradient();
    let (right, bottom) = (WIDTH - 1, HEIGHT - 1);
    for orientation in 1..=8 {
        let (width, height) = if orientation <= 4 { (WIDTH, HEIGHT) } else { (HEIGHT, WIDTH) };
        let shown = RgbImage::from_fn(width, height, |x, y| {
            stored[match orientation {
                1 => (x, y),
                2 => (right - x, y),
                3 => (right - x, bottom - y),
                4 => (x, bottom - y),
                5 => (y, x),
                6 => (y, bottom - x),
                7 => (right - y, bottom - x),
                _ => (right - y, x),
            }]
        });
        let why = format!("orientation {orientation}");
        assert_shows(&why, &jpeg(|e| e.add_exif_metadata(&exif(orientation)).unwrap()), &shown, JPEG_LOSS);

        let mut png = Vec::new();
        let mut encoder = PngEncoder::new(&mut png);
        encoder.set_exif_metadata(exif(orientation)).unwrap();
        encoder.write_image(&stored, WIDTH, HEIGHT, ExtendedColorType::Rgb8).unwrap();
        assert_shows(&why, &png, &shown, 0.0);
    }
}

#[test]
fn a_jpeg_on_its_side_has_exactly_the_pixels_of_the_same_one_upright() {
    let grey = ("grey JPEG", jpeg_of(&gradient().as_raw()[..(WIDTH * HEIGHT) as usize], ColorType::Luma, |_| {}), 0.0);
    for (why, file, _) in colour_files().into_iter().chain([grey]).filter(|(why, ..)| why.contains("JPEG")) {
        let expected = image::imageops::rotate90(&pixels(&Photo::decode(&file).unwrap()));
        assert_shows(why, &[&on_its_side(&file)[..], b"trailing bytes"].concat(), &expected, 0.0);
    }
}

#[test]
fn a_file_cut_anywhere_is_refused_or_still_has_every_pixel() {
    for (why, file) in files_to_damage() {
        let whole = Photo::decode(&file).unwrap();
        for length in (0..file.len()).step_by(file.len() / 400 + 1) {
            let cut = Photo::decode(&file[..length]);
            assert!(cut.is_err() || cut.unwrap().rgb() == whole.rgb(), "{why} cut to {length} of {}", file.len());
        }
    }
}

#[test]
fn shrinking_refuses_the_same_cut_files_and_keeps_the_full_size() {
    let (scratch, input) = (Scratch::with(&[]), ImageSize::new(32, 32).unwrap());
    for (why, file) in files_to_damage() {
        for length in (0..=file.len()).rev().step_by(file.len() / 40) {
            std::fs::write(scratch.path("cut"), &file[..length]).unwrap();
            let shrunk = Photo::open_shrunk(scratch.path("cut"), input).ok();
            let found = shrunk.map(|photo| (photo.width().max(photo.height()), photo.full_size()));
            let expected = Photo::decode(&file[..length]).ok().map(|photo| (32, [photo.width(), photo.height()]));
            assert_eq!(found, expected, "{why} cut to {length} of {}", file.len());
        }
    }
}

#[test]
fn a_saved_jpeg_shows_the_photo_whatever_its_size() {
    let mut random = fastrand::Rng::with_seed(4);
    let small = std::iter::repeat_with(|| (random.u32(1..50), random.u32(1..50))).take(200);
    for (width, height) in small.chain([(1, 1), (65_535, 1), (2, 65_535), (1601, 1203)]) {
        let wave = |place: u32| (place % 400).abs_diff(200) as u8;
        let picture = RgbImage::from_fn(width, height, |x, y| [wave(x), 250 - wave(y), 90].into());
        let saved = Photo::decode(&encode(picture.clone(), ImageFormat::Png)).unwrap().to_jpeg().unwrap();
        assert_shows(&format!("{width} x {height}"), &saved, &picture, JPEG_LOSS);
    }
}

#[test]
fn a_cut_jpeg_is_refused_even_with_an_end_marker_put_back() {
    let file = jpeg(|_| {});
    let patched = [&file[..file.len() * 3 / 4], &[0xff, 0xd9]].concat();
    for file in [on_its_side(&patched), patched] {
        assert!(Photo::decode(&file).unwrap_err().to_string().contains("cut off"));
    }
}

#[test]
fn a_damaged_file_gives_an_error_or_a_usable_photo() {
    let mut random = fastrand::Rng::with_seed(3);
    for (why, file) in files_to_damage() {
        for _ in 0..60 {
            let mut damaged = file.clone();
            for _ in 0..3 {
                // Headers, where damage does most, are at the start.
                let reach = if random.bool() { file.len() } else { file.len().min(200) };
                damaged[random.usize(..reach)] ^= 1 << random.u8(..8);
            }
            if let Ok(photo) = Photo::decode(&damaged) {
                assert_eq!(photo.frame().width() * photo.frame().height() * 3, photo.rgb().len(), "{why}");
            }
        }
    }
}

#[test]
fn too_many_pixels_are_refused_from_the_header() {
    let mut jpeg = jpeg(|_| {});
    let frame_header = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame_header + 5..][..4].copy_from_slice(&[20_000u16.to_be_bytes(); 2].concat());
    let mut bmp = encode(gradient(), ImageFormat::Bmp);
    bmp[18..26].copy_from_slice(&[20_000u32.to_le_bytes(); 2].concat());
    for file in [jpeg, bmp] {
        let message = Photo::decode(&file).unwrap_err().to_string();
        assert!(message.contains("20000 x 20000") && message.contains("250 million"), "{message}");
    }
}

#[test]
fn opening_goes_by_content_and_errors_name_the_file() {
    let png = encode(gradient(), ImageFormat::Png);
    let files = [("png.jpg", &png[..]), ("empty.jpg", b""), ("page.jpg", b"<html>"), ("huge.png", &png)];
    let scratch = Scratch::with(&files);
    let huge = std::fs::File::options().write(true).open(scratch.path("huge.png")).unwrap();
    huge.set_len(Photo::MAX_FILE_BYTES + 1).unwrap();

    assert_eq!(pixels(&Photo::open(scratch.path("png.jpg")).unwrap()), gradient());
    for (name, cause) in [("empty.jpg", "is empty"), ("page.jpg", "not a JPEG"), ("huge.png", "1 GiB")] {
        let message = Photo::open(scratch.path(name)).unwrap_err().to_string();
        assert!(message.contains(name) && message.contains(cause), "{message}");
    }
}
