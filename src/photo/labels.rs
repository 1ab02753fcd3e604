//! Where labels go: at their boxes, inside the picture, and clear of each other where there is room.

/// So many labels hide most of a picture. Later ones seek no gap, which takes time by the square of their number.
const MOST_AVOIDED: usize = 1000;

/// In pixels. The right and bottom edges lie just outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rectangle {
    pub left: i32,
    pub top: i32,
    pub right: i32,
    pub bottom: i32,
}

impl Rectangle {
    fn shared_area(self, other: Self) -> i64 {
        let width = self.right.min(other.right) - self.left.max(other.left);
        let height = self.bottom.min(other.bottom) - self.top.max(other.top);
        i64::from(width.max(0)) * i64::from(height.max(0))
    }
}

/// The place for a label of this width and height on the box `target` that covers least of the labels in `taken`.
pub fn place([width, height]: [i32; 2], target: Rectangle, picture: [i32; 2], taken: &[Rectangle]) -> Rectangle {
    // Outside the box is best, as it leaves the lesion in view. After that, down the box's sides.
    let inside = (target.top..target.bottom).step_by(height as usize);
    let tops = [target.top - height, target.bottom].into_iter().chain(inside);
    let candidates = tops.flat_map(|top| [target.left, target.right - width].map(|left| (left, top)));
    let within_picture = candidates.map(|(left, top)| {
        let (left, top) = (left.min(picture[0] - width).max(0), top.min(picture[1] - height).max(0));
        Rectangle { left, top, right: left + width, bottom: top + height }
    });
    let taken = if taken.len() > MOST_AVOIDED { &[] } else { taken };
    let covered = |label: &Rectangle| taken.iter().map(|other| label.shared_area(*other)).sum::<i64>();
    within_picture.min_by_key(covered).expect("there are always places above and below")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_label_sits_on_top_of_its_box() {
        let target = Rectangle { left: 30, top: 40, right: 150, bottom: 90 };
        assert_eq!(place([60, 10], target, [200, 100], &[]), Rectangle { left: 30, top: 30, right: 90, bottom: 40 });
    }

    #[test]
    fn in_a_crowd_a_label_no_longer_looks_at_the_others() {
        let target = Rectangle { left: 30, top: 40, right: 150, bottom: 90 };
        let among = |taken: &[Rectangle]| place([60, 10], target, [200, 100], taken);
        let usual = among(&[]);
        assert_ne!(among(&vec![usual; MOST_AVOIDED]), usual);
        assert_eq!(among(&vec![usual; MOST_AVOIDED + 1]), usual);
    }

    #[test]
    fn labels_of_one_box_stay_in_the_picture_touch_the_box_and_miss_each_other() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let picture = [random.i32(100..400), random.i32(100..400)];
            let (left, top) = (random.i32(0..picture[0]), random.i32(0..picture[1] - 60));
            let (right, bottom) = (random.i32(left + 1..=picture[0]), random.i32(top + 60..=picture[1]));
            let target = Rectangle { left, top, right, bottom };
            let mut taken = Vec::new();
            for _ in 0..4 {
                let label = place([random.i32(20..=100), 14], target, picture, &taken);
                assert!(label.left >= 0 && label.top >= 0 && label.right <= picture[0] && label.bottom <= picture[1]);
                assert!(label.shared_area(Rectangle { top: top - 1, bottom: bottom + 1, ..target }) > 0);
                assert!(taken.iter().all(|other| label.shared_area(*other) == 0), "{label:?} covers one of {taken:?}");
                taken.push(label);
            }
        }
    }
}
