//! Boxes follow their pixels, through the loader and the CPU's drawing.

use std::ops::ControlFlow;

use gdfc::data::{DataSet, Label};
use gdfc::gradient::{Learner, Truth};
use gdfc::train::{Loader, Resources, Settings};
use gdfc::{Device, ImageSize, Model};
use image::{ImageFormat, RgbImage};

use crate::support::{Scratch, encode};

const SIDES: [usize; 2] = [128, 96];
/// An edge is looked for within so many pixels of where it should be.
const REACH: usize = 3;

/// Black photos of many sizes. Each has one rectangle, red, green or blue by its class, well away from its edges.
fn rectangles(random: &mut fastrand::Rng) -> Scratch {
    let mut files = vec![("classes.txt".to_string(), b"red\ngreen\nblue".to_vec())];
    for index in 0..32 {
        let (size, class) = ([random.usize(100..200), random.usize(100..200)], index % 3);
        let [[left, right], [top, bottom]] =
            size.map(|side| [random.usize(side / 8..side * 2 / 5), random.usize(side * 3 / 5..side * 7 / 8)]);
        let photo = RgbImage::from_fn(size[0] as u32, size[1] as u32, |x, y| {
            let is_inside = (left..right).contains(&(x as usize)) && (top..bottom).contains(&(y as usize));
            std::array::from_fn::<_, 3, _>(|colour| if is_inside && colour == class { 255 } else { 0 }).into()
        });
        let row = Label::new(class, [left, top, right, bottom].map(|edge| edge as f64)).to_yolo(size);
        files.extend([(format!("{index}.bmp"), encode(photo, ImageFormat::Bmp)), (format!("{index}.txt"), row.into())]);
    }
    Scratch::with(&Vec::from_iter(files.iter().map(|(name, bytes)| (name.as_str(), &bytes[..]))))
}

/// How much of a pixel has this class's colour. Grey has none.
fn share(image: &[[f32; 4]], [x, y]: [usize; 2], class: usize) -> f32 {
    let pixel = image[y * SIDES[0] + x];
    (pixel[class] - pixel[(class + 1) % 3]).max(0.0)
}

/// How far the colour's edge is from the box's, to a fraction of a pixel, where there is room to tell.
fn edge_error(image: &[[f32; 4]], Truth { class, bounds }: Truth, edge: usize) -> Option<f32> {
    let (axis, nearest) = (edge % 2, bounds[edge].round() as usize);
    let has_room = (0..2).all(|axis| bounds[axis + 2] - bounds[axis] > 2.0 * REACH as f32);
    let window = nearest.checked_sub(REACH).filter(|_| has_room && nearest + REACH <= SIDES[axis])?..nearest + REACH;
    let mut point = [0, 1].map(|axis| ((bounds[axis] + bounds[axis + 2]) / 2.0) as usize);
    let covered = window.clone().map(|place| {
        point[axis] = place;
        share(image, point, class)
    });
    let covered: f32 = covered.sum();
    Some(if edge < 2 { window.end as f32 - covered } else { window.start as f32 + covered } - bounds[edge])
}

#[test]
fn boxes_follow_their_pixels_through_mosaics_scales_shifts_and_flips() {
    let mut random = fastrand::Rng::with_seed(1);
    let (scratch, size) = (rectangles(&mut random), ImageSize::new(SIDES[1], SIDES[0]).unwrap());
    let samples = DataSet::open(scratch.path("")).unwrap().splits.remove(0).samples;
    let loader = Loader::new(&samples, size, u64::MAX, None, &mut |_| ControlFlow::Continue(())).unwrap();
    let plain = Settings { hsv_h: 0.0, hsv_s: 0.0, hsv_v: 0.0, freeze: Vec::from_iter(0..24), ..Settings::default() };
    let (model, cpu) = (
        Model::seeded("yolo11-n".parse().unwrap(), 3).unwrap(),
        Resources { device: Device::Cpu, threads: Some(1), cache: None },
    );
    let mut learner = Learner::new(&model.graph(size), model.weights(), &cpu.learner(&plain)).unwrap();

    let (mut errors, mut coloured, mut unboxed) = ([const { Vec::new() }; 4], 0, 0);
    for seed in 0..8 {
        let [mosaic, fliplr, flipud] = [0, 1, 2].map(|bit| ((seed >> bit) & 1) as f64);
        let settings = Settings { seed, mosaic, fliplr, flipud, translate: 0.4 * random.f64(), ..plain.clone() };
        for batch in loader.epoch(&settings, 0, 0, |batches| Vec::from_iter(batches.map(Result::unwrap))) {
            learner.step(&batch, 1.0).unwrap();
            let input = learner.input().unwrap();
            for (image, example) in input.as_chunks().0.chunks(SIDES[0] * SIDES[1]).zip(&batch) {
                for (&truth, edge) in example.truths.iter().flat_map(|truth| (0..4).map(move |edge| (truth, edge))) {
                    let error = edge_error(image, truth, edge);
                    assert!(error.is_none_or(|error| error.abs() < 1.0), "{error:?} at edge {edge} of {truth:?}");
                    errors[edge].extend(error);
                }
                for (pixel, class) in (0..image.len()).flat_map(|pixel| (0..3).map(move |class| (pixel, class))) {
                    let point = [pixel % SIDES[0], pixel / SIDES[0]];
                    let holds = |Truth { bounds, .. }: &&Truth| {
                        (0..2).all(|axis| (bounds[axis] - 1.0..bounds[axis + 2]).contains(&(point[axis] as f32)))
                    };
                    if share(image, point, class) > 0.9 {
                        coloured += 1;
                        unboxed += usize::from(!example.truths.iter().filter(holds).any(|truth| truth.class == class));
                    }
                }
            }
        }
    }
    // A slip of half a pixel would show in the means. Only slivers of objects may go without a box.
    for errors in errors {
        let mean = errors.iter().sum::<f32>() / errors.len() as f32;
        assert!(errors.len() > 150 && mean.abs() < 0.1, "a mean of {mean} over {} edges", errors.len());
    }
    assert!(unboxed * 50 < coloured, "{unboxed} of {coloured} pixels have no box");
}
