//! Each back end's letterbox, and the plain one, byte for byte against OpenCV. The public API never shows those bytes.

use cudarc::driver::{CudaContext, DevicePtr};
use serde::Deserialize;

use super::{Subject, plain};
use crate::graph::{Graph, Shape};
use crate::weights::seeded::fnv1a;
use crate::weights::{Weights, noise};
use crate::{Device, Frame, ImageSize, Memory, PixelFormat, Runner, RunnerOptions, Thresholds};

/// A frame of noise, and the digest of what OpenCV made of it.
#[derive(Deserialize)]
struct Stored {
    why: String,
    width: usize,
    height: usize,
    kind: String,
    size: [usize; 2],
    digest: u32,
}

/// A plane's bytes, which end with its last row, and its pitch.
type Rows = (Vec<u8>, usize);

fn spread<'a>(rows: impl Iterator<Item = &'a [u8]>, spare: usize) -> Rows {
    let rows: Vec<_> = rows.collect();
    (rows.join(&*vec![0xa5; spare]), rows[0].len() + spare)
}

impl Stored {
    /// Each format, with the spare bytes after a row.
    fn layouts(&self) -> &[(PixelFormat, usize)] {
        use PixelFormat::{Bgr, Bgra, Grey, Nv12, Rgb, Rgba};
        match (&*self.kind, self.width) {
            ("grey", _) => &[(Grey, 0), (Grey, 3)],
            ("nv12", _) => &[(Nv12, 0), (Nv12, 3)],
            (_, 1000..) => &[(Rgb, 0)],
            _ => &[(Rgb, 0), (Rgb, 5), (Bgr, 0), (Rgba, 8), (Bgra, 1)],
        }
    }

    fn planes(&self, format: PixelFormat, spare: usize) -> Vec<Rows> {
        let (width, height, step) = (self.width, self.height, format.bytes_per_pixel());
        let draws = noise("frame").map(|draw| ((draw + 1.0) * 128.0) as u8);
        let colours: &[usize] = match format {
            PixelFormat::Grey => &[0],
            PixelFormat::Rgb | PixelFormat::Rgba => &[0, 1, 2],
            PixelFormat::Bgr | PixelFormat::Bgra => &[2, 1, 0],
            PixelFormat::Nv12 => {
                let [even_width, even_height] = [width, height].map(|side| side.next_multiple_of(2));
                let bytes: Vec<_> = draws.take(even_width * even_height * 3 / 2).collect();
                let rows = || bytes.chunks(even_width);
                let luma = spread(rows().take(height).map(|row| &row[..width]), spare);
                return vec![luma, spread(rows().skip(even_height), 2 * spare)];
            }
        };
        let mut bytes = vec![0xa5; width * height * step];
        let places = (0..width * height).flat_map(|pixel| colours.iter().map(move |colour| pixel * step + colour));
        places.zip(draws).for_each(|(place, draw)| bytes[place] = draw);
        vec![spread(bytes.chunks(width * step), spare)]
    }

    /// Hands `letterbox` the planes as a frame in host memory.
    fn in_host_memory(&self, format: PixelFormat, planes: &[Rows], letterbox: Letterboxer) -> Vec<f32> {
        let Self { width, height, .. } = *self;
        let packed = planes.iter().flat_map(|(bytes, _)| bytes).copied().collect::<Vec<_>>();
        let frame = match planes {
            _ if packed.len() == format.frame_bytes(width, height).unwrap() => {
                Frame::new(&packed, width, height, format)
            }
            [luma, chroma] => Frame::nv12([(&luma.0, luma.1), (&chroma.0, chroma.1)], width, height),
            _ => Frame::with_pitch(&planes[0].0, width, height, planes[0].1, format),
        };
        letterbox(frame.unwrap(), self.input())
    }

    /// Each plane fills an allocation of its own, so that the simulator sees a read of one byte more.
    fn in_device_memory(&self, format: PixelFormat, planes: &[Rows], letterbox: Letterboxer) -> Vec<f32> {
        let stream = CudaContext::new(0).unwrap().default_stream();
        let copies: Vec<_> = planes.iter().map(|(bytes, _)| stream.clone_htod(bytes).unwrap()).collect();
        stream.synchronize().unwrap();
        let plane = |index: usize| {
            let ((bytes, pitch), (start, _)) = (&planes[index], copies[index].device_ptr(&stream));
            (start..start + bytes.len() as u64, *pitch)
        };
        // SAFETY: the copies are whole and outlive the detection.
        let frame = unsafe {
            match format {
                PixelFormat::Nv12 => Frame::nv12_on_device([0, 1].map(plane), self.width, self.height),
                _ => Frame::on_device(plane(0).0, self.width, self.height, plane(0).1, format),
            }
        };
        letterbox(frame.unwrap(), self.input())
    }

    fn input(&self) -> ImageSize {
        ImageSize::new(self.size[0], self.size[1]).unwrap()
    }
}

type Letterboxer = fn(Frame, ImageSize) -> Vec<f32>;

fn as_bytes(input: &[f32]) -> impl Iterator<Item = u8> {
    input.iter().map(|value| (value * 255.0).round() as u8)
}

fn assert_is_opencv(place: fn(&Stored, PixelFormat, &[Rows], Letterboxer) -> Vec<f32>, letterbox: Letterboxer) {
    let all: Vec<Stored> = serde_json::from_str(include_str!("../../tests/expected/letterbox.json")).unwrap();
    let mut failures = Vec::new();
    for stored in &all {
        for &(format, spare) in stored.layouts() {
            let values = place(stored, format, &stored.planes(format, spare), letterbox);
            if fnv1a(as_bytes(&values)) != stored.digest {
                failures.push(format!("{} ({format:?}, {spare} spare bytes a row)", stored.why));
            }
        }
    }
    assert!(!all.is_empty() && failures.is_empty(), "{failures:#?}");
}

/// Detects with the smallest of networks, and reads its input back.
fn on_device(device: Device, frame: Frame, size: ImageSize) -> Vec<f32> {
    let (mut graph, image) = Graph::new(Shape { height: size.height(), width: size.width(), channels: 3 });
    graph.label("image", image);
    let map = (0..3).fold(image, |x, index| graph.conv(&format!("shrink.{index}"), x, 16, 3, 2));
    Subject::Decode { box_inputs: 8, classes: 1 }.build(&mut graph, "head", map);
    let options = RunnerOptions { device, memory: Memory::Separate, ..RunnerOptions::default() };
    let mut runner = Runner::new(&graph, &Weights::seeded(&graph), &options).unwrap();

    let nothing = Thresholds { confidence: 1.0, ..Thresholds::default() };
    assert!(runner.backend.detect(frame, size, nothing).suspect_inputs.is_empty());
    runner.read_layer("image").unwrap().unwrap().values
}

#[test]
fn the_plain_letterbox_is_opencvs() {
    assert_is_opencv(Stored::in_host_memory, plain::network_input);
}

#[test]
fn the_cpu_letterbox_is_opencvs() {
    assert_is_opencv(Stored::in_host_memory, |frame, size| on_device(Device::Cpu, frame, size));
}

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn the_cuda_letterbox_is_opencvs() {
    assert_is_opencv(Stored::in_host_memory, |frame, size| on_device(Device::Cuda(0), frame, size));
}

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn the_cuda_letterbox_is_opencvs_from_device_memory() {
    assert_is_opencv(Stored::in_device_memory, |frame, size| on_device(Device::Cuda(0), frame, size));
}

/// Frames of noise in every format, from one pixel to several times the input, and as thin as one row or column.
fn assert_is_plain_on_random_frames(device: Device) {
    use PixelFormat::{Bgr, Bgra, Grey, Nv12, Rgb, Rgba};
    let mut random = fastrand::Rng::with_seed(1);
    for format in [Rgb, Bgr, Rgba, Bgra, Grey, Nv12].repeat(8) {
        let [width, height] = [(); 2].map(|()| {
            let longest = [2, 40, 400, 400][random.usize(..4)];
            random.usize(1..=longest)
        });
        let pitch = width.next_multiple_of(2) * format.bytes_per_pixel() + random.usize(..4);
        let mut bytes = vec![0; 2 * pitch * height];
        random.fill(&mut bytes);
        let frame = Frame::with_pitch(&bytes, width, height, pitch, format).unwrap();
        let size = ImageSize::new(32 * random.usize(1..4), 32 * random.usize(1..4)).unwrap();
        let [found, expected] = [on_device(device, frame, size), plain::network_input(frame, size)];
        assert!(as_bytes(&found).eq(as_bytes(&expected)), "{width} x {height} {format:?} at {size}");
    }
}

#[test]
fn the_cpu_letterbox_is_the_plain_one_on_random_frames() {
    assert_is_plain_on_random_frames(Device::Cpu);
}

#[test]
#[ignore = "needs a GPU or the simulator: run scripts/test"]
fn the_cuda_letterbox_is_the_plain_one_on_random_frames() {
    assert_is_plain_on_random_frames(Device::Cuda(0));
}
