//! Sets with a label file for each photo, YOLO's or VOC's: beside it, or in the twin of its `images` folder.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::fault::{file_error, list_paths};
use super::folders::{Folders, folder_of, is_named, or_current, real_path};
use super::layout::{Source, split_called};
use super::names::NAME_FILES;
use super::sample::Units;
use super::text::{self, SMALL_FILE_MIB};
use super::{Fault, Format, Reader, Sample, Split, voc, yolo};
use crate::Result;

const PHOTO_FOLDERS: [&str; 2] = ["images", "JPEGImages"];
pub const LABEL_FOLDERS: [&str; 2] = ["labels", "Annotations"];

/// The folders that may hold the labels of each folder of photos, likeliest first.
pub struct Homes(HashMap<PathBuf, Vec<PathBuf>>);

impl Homes {
    pub fn of<'a>(photos: impl Iterator<Item = &'a PathBuf>, folders: &mut Folders) -> Self {
        let distinct: HashSet<_> = photos.map(|photo| folder_of(photo)).collect();
        let mut homes_of = |folder: &Path| {
            let images = folder.ancestors().find(|ancestor| is_named(ancestor, &PHOTO_FOLDERS));
            let (base, below) = images.map_or((folder, Path::new("")), |images| {
                (folder_of(images), folder.strip_prefix(images).expect("it is an ancestor"))
            });
            let twin = |name| below.iter().try_fold(folders.entry(base, name)?, |at, part| folders.entry(&at, part));
            LABEL_FOLDERS.into_iter().filter_map(twin).chain([folder.into()]).collect()
        };
        Self(distinct.into_iter().map(|folder| (folder.into(), homes_of(folder))).collect())
    }

    fn label_file(&self, photo: &Path, format: Format, folders: &mut Folders) -> Option<PathBuf> {
        let name = Path::new(photo.file_name()?).with_extension(extension(format));
        self.0[folder_of(photo)].iter().find_map(|home| folders.entry(home, &name))
    }

    /// How many of the photos have a label file of this format.
    pub fn count<'a>(&self, photos: impl Iterator<Item = &'a PathBuf>, format: Format, folders: &mut Folders) -> usize {
        photos.filter(|photo| self.label_file(photo, format, folders).is_some()).count()
    }

    fn all(&self) -> BTreeSet<&PathBuf> {
        self.0.values().flatten().collect()
    }
}

/// Whether `labels`, which need not exist, is or holds the place of the YOLO labels for the photos in `photos`.
pub fn is_label_folder_of(labels: &Path, photos: &Path) -> bool {
    let (labels, real) = (real_path(labels), real_path(photos));
    // An `images` folder may be a link, or be reached through one.
    let images = [photos, &real].map(|path| path.ancestors().find(|ancestor| is_named(ancestor, &PHOTO_FOLDERS)));
    let mut twins = images.into_iter().flatten().map(|images| real_path(&folder_of(images).join(LABEL_FOLDERS[0])));
    real.starts_with(&labels) || twins.any(|twin| twin == labels)
}

fn extension(format: Format) -> &'static str {
    if format == Format::Voc { "xml" } else { "txt" }
}

pub fn read(root: &Path, splits: Vec<(String, Vec<Source>)>, reader: &mut Reader) -> Result<(Format, Vec<Split>)> {
    let mut lists = Vec::new();
    for (name, sources) in splits {
        let mut photos = Vec::new();
        sources.into_iter().try_for_each(|source| source.list(&mut photos, reader))?;
        lists.push((name, photos));
    }
    let photos = || lists.iter().flat_map(|(_, photos)| photos);
    let homes = Homes::of(photos(), &mut reader.folders);
    let [as_yolo, as_voc] =
        [Format::Yolo, Format::Voc].map(|format| homes.count(photos(), format, &mut reader.folders));
    if let Some(photo) = photos().next().filter(|_| as_yolo + as_voc == 0) {
        let tried: Vec<_> = homes.0[folder_of(photo)].iter().map(|home| or_current(home).into()).collect();
        let (photo, tried) = (photo.display(), list_paths(&tried));
        let problem = format!("no photo has labels; for {photo}, looked for a .txt or .xml of its name in {tried}");
        return Err(file_error(or_current(root), problem));
    }
    // A list of classes from a `data.yaml` speaks for YOLO. Otherwise XML is what the text was converted from.
    let has_list = !reader.names.list.is_empty();
    let format = if as_voc > as_yolo || (as_voc == as_yolo && !has_list) { Format::Voc } else { Format::Yolo };
    if as_yolo > 0 && as_voc > 0 {
        let problem = format!("{as_yolo} photos have .txt and {as_voc} have .xml; reading the .{}", extension(format));
        reader.faults.push(Fault::warning(or_current(root), None, problem));
    }

    let mut files = Files { root, format, has_list, classes: HashMap::new(), used: HashSet::new() };
    let mut splits = Vec::new();
    for (name, photos) in lists {
        let mut samples = Vec::new();
        for photo in photos {
            let label_file = homes.label_file(&photo, format, &mut reader.folders);
            samples.extend(files.sample(photo, label_file, reader)?);
        }
        splits.push(Split { name, samples, ..Split::default() });
    }
    for home in homes.all() {
        if !reader.one_split {
            files.report_strays(home, reader);
        }
        reader.places.insert(home.clone());
    }
    Ok((format, splits))
}

/// Reads label files, and remembers which.
struct Files<'a> {
    root: &'a Path,
    format: Format,
    /// The classes were given for the whole set.
    has_list: bool,
    /// For each folder, the set's class for each number in its files. LabelImg keeps a list of its own in each.
    classes: HashMap<PathBuf, Vec<usize>>,
    used: HashSet<PathBuf>,
}

impl Files<'_> {
    /// `None` if the label file cannot be read: the photo must not pass for one with nothing in it.
    fn sample(&mut self, photo: PathBuf, label_file: Option<PathBuf>, reader: &mut Reader) -> Result<Option<Sample>> {
        let Some(file) = label_file else {
            reader.faults.push(Fault::warning(&photo, None, "it has no label file, so it counts as background"));
            let label_file = photo.as_path().into();
            return Ok(Some(Sample { photo, id: None, label_file, units: Units::Shares, rows: Vec::new() }));
        };
        self.used.insert(file.clone());
        let parsed = match text::read(&file, SMALL_FILE_MIB) {
            Err(error) => Err(Fault::unreadable(&file, error)),
            Ok(text) if self.format == Format::Voc => voc::parse(&file, &text, reader),
            Ok(text) => {
                let classes = self.classes_in(folder_of(&file), reader)?;
                yolo::parse(&file, &text, classes, &mut reader.faults).map(|rows| (Units::Shares, rows))
            }
        };
        let sample = |(units, rows)| Sample { photo, id: None, label_file: file.into(), units, rows };
        Ok(parsed.map_err(|fault| reader.faults.push(fault)).ok().map(sample))
    }

    fn classes_in(&mut self, folder: &Path, reader: &mut Reader) -> Result<&[usize]> {
        if !self.classes.contains_key(folder) {
            let classes =
                if self.has_list { (0..reader.names.list.len()).collect() } else { self.nearest_list(folder, reader)? };
            self.classes.insert(folder.into(), classes);
        }
        Ok(&self.classes[folder])
    }

    fn nearest_list(&self, folder: &Path, reader: &mut Reader) -> Result<Vec<usize>> {
        let within_set = folder.ancestors().filter(|&place| place == folder || place.starts_with(self.root));
        let places: Vec<_> = within_set.map(|place| place.join(NAME_FILES[0])).collect();
        let mut tries = places.iter().flat_map(|place| NAME_FILES.map(|name| (folder_of(place), name)));
        let file = tries.find_map(|(place, name)| reader.folders.entry(place, name)).ok_or_else(|| {
            let cure = "give the set's data.yaml, or list the classes in a classes.txt";
            let problem = format!("the labels' classes have no names: {cure}; tried {}", list_paths(&places));
            file_error(or_current(self.root), problem)
        })?;
        reader.names.merge_file(&file)
    }

    /// Label files whose photo is gone.
    fn report_strays(&self, home: &Path, reader: &mut Reader) {
        for file in reader.folders.files(home, &[extension(self.format)]) {
            let stem = file.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
            let is_no_label =
                is_named(&file, &NAME_FILES) || stem.starts_with("readme") || split_called(&stem).is_some();
            if !self.used.contains(&file) && !is_no_label {
                reader.faults.push(Fault::warning(&file, None, "no photo of the set has this label file"));
            }
        }
    }
}
