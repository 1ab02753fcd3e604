//! One photo with its boxes. The boxes get their pixels from the photo itself, never from a size in a label file.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use image::metadata::Orientation;

use super::Fault;
use crate::photo::turn::steps;
use crate::{ImageSize, Photo};

/// A box that passes an edge by less than this share of the side was only rounded.
const ROUNDING: f64 = 1e-4;
/// A box is clipped if its centre and its size are within this share of a side of what is possible.
const OVERSHOOT: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Label {
    /// An index into [`DataSet::names`](super::DataSet::names).
    pub class: usize,
    /// Left, top, right and bottom, in pixels of the upright photo.
    pub bounds: [f64; 4],
    /// COCO's `iscrowd`: many objects in one box, which need not be found and may be found any number of times.
    pub crowd: bool,
    /// What makes it small, medium or large: COCO's `area`, or else the box's.
    pub area: f64,
}

impl Label {
    pub fn new(class: usize, bounds: [f64; 4]) -> Self {
        Self { class, bounds, crowd: false, area: (bounds[2] - bounds[0]) * (bounds[3] - bounds[1]) }
    }

    /// The centre's x and y, the width and the height, as shares of a photo of this width and height.
    pub fn shares(&self, size: [usize; 2]) -> [f64; 4] {
        let ([left, top, right, bottom], [width, height]) = (self.bounds, size.map(|side| side as f64));
        [(left + right) / 2.0 / width, (top + bottom) / 2.0 / height, (right - left) / width, (bottom - top) / height]
    }

    /// Its class and [`Label::shares`], as a row of a YOLO text file.
    pub fn to_yolo(&self, size: [usize; 2]) -> String {
        let [x, y, width, height] = self.shares(size);
        format!("{} {x:.6} {y:.6} {width:.6} {height:.6}", self.class)
    }
}

/// A box as its file has it.
#[derive(Clone, Debug)]
pub(super) struct Row {
    pub class: usize,
    pub bounds: [f64; 4],
    pub crowd: bool,
    pub area: Option<f64>,
    pub line: usize,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Units {
    Shares,
    /// With the width and height that the file states, if it does.
    Pixels(Option<[f64; 2]>),
}

impl Units {
    /// LabelImg writes 0 x 0 when it cannot tell.
    pub fn pixels(width: Option<f64>, height: Option<f64>) -> Self {
        Self::Pixels(width.zip(height).map(<[f64; 2]>::from).filter(|size| size.iter().all(|&side| side > 0.0)))
    }
}

#[derive(Clone, Debug)]
pub struct Sample {
    pub photo: PathBuf,
    /// In COCO, the image's id.
    pub id: Option<serde_json::Value>,
    pub(super) label_file: Arc<Path>,
    pub(super) units: Units,
    pub(super) rows: Vec<Row>,
}

pub struct Loaded {
    pub photo: Photo,
    /// Within the photo, and none empty.
    pub labels: Vec<Label>,
    pub faults: Vec<Fault>,
}

impl Sample {
    /// Decodes the photo and lays the boxes on it. Fails only if the photo cannot be read.
    pub fn load(&self) -> Result<Loaded, Fault> {
        self.lay_on(Photo::open(&self.photo))
    }

    /// [`Sample::load`] with [`Photo::open_shrunk`]. The labels are still in the pixels of [`Photo::full_size`].
    pub fn load_shrunk(&self, input: ImageSize) -> Result<Loaded, Fault> {
        self.lay_on(Photo::open_shrunk(&self.photo, input))
    }

    fn lay_on(&self, photo: crate::Result<Photo>) -> Result<Loaded, Fault> {
        let photo = photo.map_err(|error| Fault::unreadable(&self.photo, error))?;
        let mut faults = Vec::new();
        let size = photo.full_size().map(|side| side as f64);
        let (turn, doubt) = self.turn_for(size, photo.orientation);
        faults.extend(doubt.map(|doubt| Fault::warning(&self.photo, None, doubt)));

        let (mut labels, mut seen) = (Vec::new(), HashSet::new());
        for row in &self.rows {
            let mut warn = |problem: &str| faults.push(Fault::warning(&self.label_file, row.line, problem));
            let bounds = match self.units {
                Units::Shares => std::array::from_fn(|edge| row.bounds[edge] * size[edge % 2]),
                Units::Pixels(_) => turned(row.bounds, turn, size),
            };
            if let Some(problem) = self.misfit(bounds, size) {
                faults.push(Fault::error(&self.label_file, row.line, problem));
                continue;
            }
            let clipped: [f64; 4] = std::array::from_fn(|edge| bounds[edge].clamp(0.0, size[edge % 2]));
            if clipped[0] == clipped[2] || clipped[1] == clipped[3] {
                warn("the box has no width or no height in the photo, and is left out");
                continue;
            }
            if (0..4).any(|edge| (clipped[edge] - bounds[edge]).abs() > ROUNDING * size[edge % 2]) {
                warn("the box passes the photo's edge, and is clipped");
            }
            if !seen.insert((row.class, bounds.map(f64::to_bits))) {
                warn("the box is a duplicate of an earlier one; both count");
            }
            let label = Label::new(row.class, clipped);
            labels.push(Label { crowd: row.crowd, area: row.area.unwrap_or(label.area), ..label });
        }
        Ok(Loaded { photo, labels, faults })
    }

    /// What the boxes need to lie on the upright photo, and what the user should know of that.
    fn turn_for(&self, size @ [width, height]: [f64; 2], orientation: Orientation) -> (Orientation, Option<String>) {
        let (none, sideways) = (Orientation::NoTransforms, steps(orientation)[0] && width != height);
        let Units::Pixels(stated) = self.units else { return (none, None) };
        let file = self.label_file.display();
        match stated {
            _ if self.rows.is_empty() => (none, None),
            Some(stated) if sideways && stated == [height, width] => {
                let problem = format!("{file} has its size before the EXIF rotation, so its boxes are rotated with it");
                (orientation, Some(problem))
            }
            Some(stated @ [across, down]) if stated != size => {
                let sizes = format!("it is {width} x {height}, but {file} says {across} x {down}");
                (none, Some(format!("{sizes}; the boxes are taken as they are, in the photo's pixels")))
            }
            _ if orientation != none && !(sideways && stated.is_some()) => {
                let doubt = format!("it has an EXIF orientation, and {file} does not tell if the boxes follow it");
                (none, Some(format!("{doubt}; they are taken to lie on the upright photo")))
            }
            _ => (none, None),
        }
    }

    fn misfit(&self, bounds: [f64; 4], size @ [width, height]: [f64; 2]) -> Option<String> {
        let fits = |axis: usize| {
            let (start, end) = (bounds[axis] / size[axis], bounds[axis + 2] / size[axis]);
            (-OVERSHOOT..=1.0 + OVERSHOOT).contains(&((start + end) / 2.0)) && end - start <= 1.0 + OVERSHOOT
        };
        if bounds[0] > bounds[2] || bounds[1] > bounds[3] {
            return Some("the box has a negative width or height".into());
        }
        (!(fits(0) && fits(1))).then(|| match self.units {
            Units::Shares => "the box lies outside the photo: YOLO's numbers are shares of it, from 0 to 1".into(),
            Units::Pixels(_) => format!("the box lies outside the photo, which is {width} x {height}"),
        })
    }
}

/// A box on the stored pixels as one on the upright photo, whose size is given.
fn turned([left, top, right, bottom]: [f64; 4], orientation: Orientation, size: [f64; 2]) -> [f64; 4] {
    let [exchange, mirrors @ ..] = steps(orientation);
    let bounds = if exchange { [top, left, bottom, right] } else { [left, top, right, bottom] };
    std::array::from_fn(|edge| if mirrors[edge % 2] { size[edge % 2] - bounds[(edge + 2) % 4] } else { bounds[edge] })
}
