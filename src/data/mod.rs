//! Labelled sets of photos: YOLO text, Pascal VOC XML and COCO JSON. Nothing here writes a file or keeps a cache.
//!
//! ```no_run
//! let set = gdfc::data::DataSet::open("field/data.yaml")?;
//! set.faults.iter().for_each(|fault| eprintln!("{fault}"));
//! for sample in &set.splits[0].samples {
//!     match sample.load() {
//!         Ok(loaded) => println!("{}: {} boxes", sample.photo.display(), loaded.labels.len()),
//!         Err(fault) => eprintln!("{fault}"),
//!     }
//! }
//! # Ok::<(), gdfc::Error>(())
//! ```

mod coco;
mod duplicates;
mod fault;
mod folders;
mod layout;
mod limits;
mod names;
mod paired;
mod sample;
mod stratify;
mod text;
mod voc;
mod yaml;
mod yolo;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

pub use duplicates::{Fingerprint, duplicate_groups};
pub use fault::{Fault, Severity};
pub use layout::SPLITS;
#[cfg(feature = "train")]
pub(crate) use names::match_classes;
pub use paired::is_label_folder_of;
pub use sample::{Label, Loaded, Sample};
pub use stratify::stratify;

use crate::Result;
use fault::{file_error, quoted};
use folders::Folders;
use layout::Layout;
use names::Names;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Yolo,
    Voc,
    Coco,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Yolo => "yolo",
            Self::Voc => "voc",
            Self::Coco => "coco",
        }
    }
}

#[derive(Clone, Debug)]
pub struct DataSet {
    pub format: Format,
    /// One a class.
    pub names: Vec<String>,
    /// Those called `train`, `val` and `test` come first. A set that is not split has one, called `all`.
    pub splits: Vec<Split>,
    /// What is wrong with the files. [`Sample::load`] adds what shows only against the photo.
    pub faults: Vec<Fault>,
    /// The folders and files that the set is read from.
    places: BTreeSet<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub struct Split {
    pub name: String,
    /// By path, or in COCO by id.
    pub samples: Vec<Sample>,
    /// In COCO, the id of each class that the file lists.
    pub category_ids: HashMap<usize, serde_json::Value>,
}

/// What the readers of each format work with and add to.
#[derive(Default)]
struct Reader {
    folders: Folders,
    names: Names,
    faults: Vec<Fault>,
    places: BTreeSet<PathBuf>,
    /// The others are not read, so a label file without a photo may be one of theirs.
    one_split: bool,
}

impl DataSet {
    /// In one split, or in a folder that is searched.
    pub const MAX_PHOTOS: usize = 2_000_000;
    /// In one photo. The densest crowd-counting sets have a fifth of this.
    pub const MAX_BOXES: usize = 100_000;

    /// Reads the labels of every split, given the set's folder, `data.yaml`, `classes.txt` or COCO file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut reader = Reader::default();
        let layout = Layout::find(path.as_ref(), &mut reader)?;
        reader.read(path.as_ref(), layout)
    }

    /// Reads one split alone. Without a name, that is `val`, or else the only one.
    pub fn open_split(path: impl AsRef<Path>, name: Option<&str>) -> Result<Self> {
        let (path, mut reader) = (path.as_ref(), Reader { one_split: true, ..Reader::default() });
        let mut layout = Layout::find(path, &mut reader)?;
        layout.keep_split(name).map_err(|problem| file_error(path, problem))?;
        reader.read(path, layout)
    }

    pub fn samples(&self) -> impl Iterator<Item = &Sample> + Clone {
        self.splits.iter().flat_map(|split| &split.samples)
    }

    /// Whether writing at this path, which need not exist, would change the set.
    pub fn holds(&self, path: &Path) -> bool {
        let path = folders::real_path(path);
        self.places.iter().any(|place| path.starts_with(folders::real_path(place)))
    }

    /// Renumbers the classes as a model with these `names` does. Classes match by name, or by place where one side has
    /// only numbers for names. Fails if the set has a box of a class that the model lacks.
    pub fn adopt_names(&mut self, names: &[String]) -> Result<()> {
        let mut used = vec![false; self.names.len()];
        self.samples().flat_map(|sample| &sample.rows).for_each(|row| used[row.class] = true);
        let classes = names::match_classes(&self.names, &used, names)?;
        self.renumber(&classes, names.to_vec());
        Ok(())
    }

    /// `classes` has a new number for each class in use.
    fn renumber(&mut self, classes: &[Option<usize>], names: Vec<String>) {
        for split in &mut self.splits {
            for row in split.samples.iter_mut().flat_map(|sample| &mut sample.rows) {
                row.class = classes[row.class].expect("the class is in use");
            }
            let mut ids: Vec<_> = split.category_ids.drain().collect();
            ids.sort_by_key(|&(class, _)| class);
            split.category_ids.extend(ids.into_iter().filter_map(|(class, id)| Some((classes[class]?, id))));
        }
        self.names = names;
    }
}

impl Reader {
    fn read(mut self, path: &Path, layout: Layout) -> Result<DataSet> {
        let names_are_listed = !self.names.list.is_empty();
        let (format, splits) = match layout {
            Layout::Coco(files) => {
                let splits = files.into_iter().map(|(name, file)| Ok(Split { name, ..coco::read(&file, &mut self)? }));
                (Format::Coco, splits.collect::<Result<_>>()?)
            }
            Layout::Paired { root, splits } => paired::read(&root, splits, &mut self)?,
        };
        let Self { names, mut faults, mut places, .. } = self;
        for Split { name, .. } in splits.iter().filter(|split: &&Split| split.samples.is_empty()) {
            faults.push(Fault::error(path, None, format_args!("the split {} has no photos to read", quoted(name))));
        }
        let photos = splits.iter().flat_map(|split: &Split| &split.samples).flat_map(|sample| sample.photo.parent());
        places.extend(photos.collect::<BTreeSet<_>>().into_iter().map(PathBuf::from));
        let mut set = DataSet { format, names: names.list, splits, faults, places };
        let first_error = set.faults.iter().find(|fault| fault.severity == Severity::Error);
        if let Some(cause) = first_error.filter(|_| set.samples().next().is_none()) {
            return Err(cause.to_error());
        }
        if format == Format::Voc && !names_are_listed {
            let mut sorted = set.names.clone();
            sorted.sort();
            let classes: Vec<_> = set.names.iter().map(|name| sorted.binary_search(name).ok()).collect();
            set.renumber(&classes, sorted);
        }
        Ok(set)
    }
}
