use fastrand::Rng;

use super::*;
use crate::boxes::bounds::{Bounds, area, iou};
use crate::{Detection, PixelFormat};

fn random_cover(random: &mut Rng) -> (Cover, [usize; 2], f32) {
    let frame = [(); 2].map(|()| if random.u8(..10) == 0 { random.usize(1..40) } else { random.usize(40..1500) });
    let (tile, overlap) = ([random.usize(64..400), random.usize(64..400)], 0.1 + 0.5 * random.f32());
    (Cover::new(frame, tile, overlap), tile, overlap)
}

/// Of whole pixels, with sides of 1 to `longest`.
fn random_box(random: &mut Rng, cover: &Cover, longest: [usize; 2]) -> Bounds {
    let [[left, right], [top, bottom]] = [0, 1].map(|axis| {
        let side = random.usize(1..=longest[axis].min(cover.whole.0[axis + 2]));
        let start = random.usize(..=cover.whole.0[axis + 2] - side);
        [start as f32, (start + side) as f32]
    });
    [left, top, right, bottom]
}

/// The part of a box that a tile shows, in the tile's pixels, and its share of the box.
fn part(bounds: Bounds, tile: Tile) -> (Bounds, f32) {
    let view = tile.bounds();
    let part = std::array::from_fn(|edge| bounds[edge].clamp(view[edge % 2], view[edge % 2 + 2]) - view[edge % 2]);
    (part, area(part) / area(bounds))
}

/// What is merged if each tile finds its part of each object, with the score that `sees` gives it, if any.
fn merged(
    cover: &Cover,
    thresholds: Thresholds,
    objects: &[Detection],
    mut sees: impl FnMut(&Detection, Tile, f32) -> Option<f32>,
) -> Detections {
    let mut merger = Merger::new(cover, thresholds.into());
    for tile in cover.tiles() {
        let boxes = objects.iter().filter_map(|object| {
            let (bounds, share) = Some(part(object.bounds, tile)).filter(|(_, share)| *share > 0.0)?;
            Some(Detection { bounds, score: sees(object, tile, share)?, ..*object })
        });
        merger.add(tile, &Detections { boxes: boxes.collect(), truncated: false });
    }
    merger.finish()
}

#[track_caller]
fn assert_one_box_each(found: &Detections, objects: &[Detection]) {
    assert_eq!(found.boxes.len(), objects.len(), "{found:?} for {objects:?}");
    for object in objects {
        let is_it = |found: &Detection| found.class == object.class && iou(found.bounds, object.bounds) > 0.999;
        assert!(found.boxes.iter().any(is_it), "{object:?} is not in {found:?}");
    }
}

#[test]
fn any_box_lies_whole_in_a_tile_not_much_larger_than_the_overlap_needs() {
    let mut random = Rng::with_seed(1);
    for _ in 0..300 {
        let (cover, smallest, overlap) = random_cover(&mut random);
        let tiles: Vec<_> = cover.tiles().collect();
        assert_eq!(tiles.last(), Some(&cover.whole));
        for &Tile([left, top, right, bottom]) in &tiles {
            assert!(left % 2 == 0 && top % 2 == 0 && left < right && top < bottom);
            assert!(right <= cover.whole.0[2] && bottom <= cover.whole.0[3]);
        }
        for (level, grid) in cover.grids.iter().enumerate() {
            let size = smallest.map(|side| side << level);
            for _ in 0..20 {
                let bounds = random_box(&mut random, &cover, size.map(|side| (side as f32 * overlap) as usize));
                let holder = grid.touching(bounds).find(|&tile| part(bounds, tile).1 == 1.0);
                let Tile([left, top, right, bottom]) = holder.expect("a tile holds the box");
                assert!(right - left <= size[0] && bottom - top <= size[1]);
                assert!(cover.touching(bounds).eq(tiles.iter().copied().filter(|&tile| part(bounds, tile).1 > 0.0)));
            }
        }
    }
}

#[test]
fn a_cover_has_no_more_tiles_than_it_needs() {
    let counts = |frame| {
        let cover = Cover::new(frame, [640, 640], 0.25);
        Vec::from_iter(cover.grids.iter().map(|grid| grid.touching(cover.whole.bounds()).count()))
    };
    assert_eq!(counts([640, 480]), [1]);
    assert_eq!(counts([1120, 640]), [2, 1]);
    assert_eq!(counts([1121, 640]), [3, 1]);
    assert_eq!(counts([6000, 4000]), [13 * 8, 6 * 4, 3 * 2, 2, 1]);
}

#[test]
fn objects_of_any_size_give_one_box_each_however_seams_cut_them() {
    let mut random = Rng::with_seed(2);
    let mut larger_than_a_tile = 0;
    for _ in 0..200 {
        let (cover, tile, _) = random_cover(&mut random);
        let mut objects = Vec::<Detection>::new();
        for _ in 0..12 {
            let longest = [[60, 60], tile, [1500, 1500]][random.usize(..3)];
            let bounds = random_box(&mut random, &cover, longest);
            let next = Detection { class: random.usize(..3), score: 1.0, bounds };
            if objects.iter().all(|other| other.class != next.class || iou(other.bounds, bounds) == 0.0) {
                larger_than_a_tile += usize::from(bounds[2] - bounds[0] > tile[0] as f32);
                objects.push(next);
            }
        }
        // Every piece is found, in any order.
        let found = merged(&cover, Thresholds::default(), &objects, |_, _, _| Some(0.5 + 0.5 * random.f32()));
        assert_one_box_each(&found, &objects);
        assert!(!found.truncated && found.boxes.is_sorted_by(|a, b| a.score >= b.score));
        // No piece is found, and only whole objects are.
        let low = Thresholds { confidence: 0.0, ..Thresholds::default() };
        assert_one_box_each(&merged(&cover, low, &objects, |_, _, share| (share == 1.0).then_some(0.9)), &objects);
    }
    assert!(larger_than_a_tile > 100, "{larger_than_a_tile}");
}

#[test]
fn pieces_alone_make_the_whole_and_weak_ones_do_not_sink_it() {
    let cover = Cover::new([2000, 1500], [200, 200], 0.25);
    let objects = [Detection { class: 0, score: 1.0, bounds: [130.0, 210.0, 910.0, 777.0] }];
    let is_small = |Tile([left, _, right, _])| right - left <= 200;
    let found = merged(&cover, Thresholds::default(), &objects, |_, tile, _| is_small(tile).then_some(0.8));
    assert_one_box_each(&found, &objects);

    let found =
        merged(&cover, Thresholds::default(), &objects, |_, _, share| Some(if share > 0.5 { 0.9 } else { 0.1 }));
    assert_one_box_each(&found, &objects);
    assert_eq!(found.boxes[0].score, 0.9);
}

#[test]
fn a_tile_that_shows_an_object_and_finds_nothing_lowers_its_score() {
    // In both tiles of the overlap, and at just under half their detail in the whole frame.
    let cover = Cover::new([350, 200], [200, 200], 0.25);
    let objects = [Detection { class: 0, score: 1.0, bounds: [160.0, 50.0, 190.0, 80.0] }];
    let found = merged(&cover, Thresholds::default(), &objects, |_, tile, _| (tile.0[2] == 200).then_some(0.9));
    assert!((found.boxes[0].score - 0.9 / (2.0 + 200.0 / 350.0)).abs() < 1e-6, "{found:?}");
}

#[test]
fn thresholds_hold_for_the_merged_boxes_of_any_tiles() {
    let mut random = Rng::with_seed(3);
    let mut truncations = 0;
    for _ in 0..100 {
        let (cover, tile, _) = random_cover(&mut random);
        let object =
            |_| Detection { class: random.usize(..2), score: 1.0, bounds: random_box(&mut random, &cover, tile) };
        let objects: Vec<_> = (0..40).map(object).collect();
        let (confidence, max_detections) = (0.5 * random.f32(), random.usize(1..40));
        let thresholds = Thresholds { confidence, iou: random.f32(), max_detections, every_class: false };
        let [capped, all] = [thresholds, Thresholds { max_detections: 9999, ..thresholds }].map(|thresholds| {
            let mut random = random.clone();
            merged(&cover, thresholds, &objects, |_, _, _| (random.u8(..4) > 0).then(|| random.f32()))
        });
        assert_eq!(capped.boxes, all.boxes[..max_detections.min(all.boxes.len())]);
        assert_eq!(capped.truncated, all.boxes.len() > max_detections);
        truncations += usize::from(capped.truncated);
        for (index, found) in all.boxes.iter().enumerate() {
            assert!(found.score > confidence && found.score <= 1.0 && part(found.bounds, cover.whole).1 == 1.0);
            let rivals = all.boxes[..index].iter().filter(|other| other.class == found.class);
            assert!(rivals.into_iter().all(|other| iou(other.bounds, found.bounds) <= thresholds.iou));
        }
    }
    assert!((10..90).contains(&truncations), "{truncations}");
}

#[test]
fn of_more_boxes_than_there_is_room_for_the_best_are_kept_and_the_cut_is_told() {
    let cover = Cover::new([8000, 8000], [64, 64], 0.1);
    let mut merger = Merger::new(&cover, Thresholds { max_detections: 1, ..Thresholds::default() }.into());
    let tiles: Vec<_> = cover.grids[0].touching(cover.whole.bounds()).collect();
    assert!(tiles.len() > 4 * 4096);
    for (index, &tile) in tiles.iter().enumerate() {
        let (class, score) = if index == 9000 { (1, 0.9) } else { (0, 0.3) };
        let boxes = vec![Detection { class, score, bounds: [20.0, 20.0, 40.0, 40.0] }];
        merger.add(tile, &Detections { boxes, truncated: false });
    }
    let found = merger.finish();
    assert!(found.truncated && found.boxes.len() == 1 && found.boxes[0].class == 1, "{found:?}");
}

#[test]
fn a_tile_shows_the_frames_pixels_in_every_format() {
    use PixelFormat::{Bgr, Bgra, Grey, Nv12, Rgb, Rgba};
    let mut random = Rng::with_seed(4);
    for format in [Rgb, Bgr, Rgba, Bgra, Grey, Nv12].repeat(5) {
        let (width, height) = (random.usize(1..120), random.usize(1..120));
        let mut bytes = vec![0; format.frame_bytes(width, height).unwrap()];
        random.fill(&mut bytes);
        let frame = Frame::new(&bytes, width, height, format).unwrap();
        for tile @ Tile([left, top, right, bottom]) in Cover::new([width, height], [33, 40], 0.3).tiles() {
            let part = crop(frame, tile).unwrap();
            assert_eq!([part.width(), part.height()], [right - left, bottom - top]);
            let mut places = (top..bottom).flat_map(|y| (left..right).map(move |x| (x, y)));
            assert!(places.all(|(x, y)| part.colours(x - left, y - top) == frame.colours(x, y)), "{format:?} {tile:?}");
        }
    }
}
