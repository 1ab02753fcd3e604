//! From the path that the user gives to the places of each split.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::fault::{file_error, list_paths, quoted};
use super::folders::{MAX_PATH_BYTES, folder_of, is_named, or_current};
use super::names::NAME_FILES;
use super::paired::{Homes, LABEL_FOLDERS};
use super::text::{self, LARGE_FILE_MIB};
use super::{DataSet, Fault, Format, Reader, coco, yaml};
use crate::photo::search::{has_extension, is_visible};
use crate::{Error, Found, Photo, Result};

pub const SPLITS: [&str; 3] = ["train", "val", "test"];
const YAML: [&str; 2] = ["yaml", "yml"];
/// No set is so many folders deep.
const MOST_ENDS: usize = 32;

/// Splits by name.
pub enum Layout {
    Coco(Vec<(String, PathBuf)>),
    /// Each photo has a label file of its own.
    Paired {
        root: PathBuf,
        splits: Vec<(String, Vec<Source>)>,
    },
}

/// Some photos of a split, not yet looked at.
pub enum Source {
    Folder(PathBuf),
    /// A path a line, from the file's folder or else from `base`.
    List {
        file: PathBuf,
        base: PathBuf,
    },
    Photo(PathBuf),
    Missing(Fault),
}

/// `val` for `Valid` or `val2017`, and so on.
pub fn split_called(word: &str) -> Option<&'static str> {
    match word.trim_end_matches(|last: char| last.is_ascii_digit()).to_lowercase().as_str() {
        "train" | "training" => Some("train"),
        "val" | "valid" | "validation" => Some("val"),
        "test" | "testing" => Some("test"),
        _ => None,
    }
}

fn names_split(path: &str) -> bool {
    path.split(['/', '.', '_']).any(|word| split_called(word).is_some())
}

/// Ever shorter ends of a path, to try in a set that was moved from another machine. One that has lost the name of its
/// split could lead to another's photos.
pub fn ends(path: &str, must_name_split: bool) -> impl Iterator<Item = &str> {
    let ends = Vec::from_iter(path.rmatch_indices('/').take(MOST_ENDS).map(|(slash, _)| &path[slash + 1..]));
    ends.into_iter().rev().filter(move |end| end.len() <= MAX_PATH_BYTES && (!must_name_split || names_split(end)))
}

/// Lists may share one folder among the splits, which is then named for none.
fn moved_photo(path: &str, mut locate: impl FnMut(&str) -> Option<PathBuf>) -> Option<PathBuf> {
    let path = path.replace('\\', "/");
    let (folder, name) = path.rsplit_once('/')?;
    ends(folder, names_split(folder)).find_map(|end| locate(&format!("{end}/{name}")))
}

fn too_many_photos(source: &Path) -> Error {
    file_error(source, format_args!("a split may have {} photos at most", DataSet::MAX_PHOTOS))
}

/// Lines that name no photo count too, as each costs a search and a fault.
fn read_list(file: &Path) -> Result<String> {
    let text = text::read(file, LARGE_FILE_MIB)?;
    let fits = text::lines(&text).nth(DataSet::MAX_PHOTOS).is_none();
    fits.then_some(text).ok_or_else(|| too_many_photos(file))
}

impl Layout {
    pub fn find(path: &Path, reader: &mut Reader) -> Result<Self> {
        let mut layout = if path.metadata().map_err(|error| file_error(path, error))?.is_dir() {
            match description_in(path, reader)? {
                Some(file) => yaml::read(&file, reader)?,
                None => Self::search(path, reader)?,
            }
        } else if has_extension(path, &YAML) {
            yaml::read(path, reader)?
        } else if has_extension(path, &["json"]) {
            let folder_and_name: PathBuf = path.iter().skip(path.iter().count().saturating_sub(2)).collect();
            Self::Coco(vec![(coco_split(&folder_and_name).unwrap_or("all").into(), path.into())])
        } else if is_named(path, &NAME_FILES) {
            reader.names.merge_file(path)?;
            let labels = path.ancestors().skip(1).take(2).find(|folder| is_named(folder, &LABEL_FOLDERS));
            Self::search(or_current(folder_of(labels.unwrap_or(path))), reader)?
        } else {
            return Err(file_error(path, "a data set is a folder, a data.yaml, a classes.txt or a COCO .json file"));
        };
        let rank = |name: &str| SPLITS.iter().position(|&usual| usual == name).unwrap_or(SPLITS.len());
        match &mut layout {
            Self::Coco(splits) => splits.sort_by_key(|(name, _)| rank(name)),
            Self::Paired { splits, .. } => splits.sort_by_key(|(name, _)| rank(name)),
        }
        Ok(layout)
    }

    pub fn keep_split(&mut self, name: Option<&str>) -> Result<(), String> {
        fn keep<T>(splits: &mut Vec<(String, T)>, name: Option<&str>) -> Result<(), String> {
            let names: Vec<_> = splits.iter().map(|(name, _)| name.as_str()).collect();
            let wanted = name.unwrap_or(if let [only] = names[..] { only } else { "val" });
            let called = |name: &str| names.iter().position(|&own| own == name);
            let index = called(wanted).or_else(|| called(split_called(wanted)?));
            let index =
                index.ok_or_else(|| format!("it has no split {}, only {}", quoted(wanted), names.join(", ")))?;
            *splits = vec![splits.swap_remove(index)];
            Ok(())
        }
        match self {
            Self::Coco(splits) => keep(splits, name),
            Self::Paired { splits, .. } => keep(splits, name),
        }
    }

    /// A folder without a `data.yaml` is told by what lies in it.
    fn search(root: &Path, reader: &mut Reader) -> Result<Self> {
        reader.places.insert(root.into());
        // VOC's other folders hold masks.
        let folder = reader.folders.entry(root, "JPEGImages").unwrap_or(root.into());
        let mut photos = Vec::new();
        Source::Folder(folder).list(&mut photos, reader)?;
        let homes = Homes::of(photos.iter(), &mut reader.folders);
        if [Format::Yolo, Format::Voc]
            .iter()
            .all(|&format| homes.count(photos.iter(), format, &mut reader.folders) == 0)
        {
            let files = coco_files(root)?;
            if !files.is_empty() {
                return Ok(Self::Coco(files));
            } else if photos.is_empty() {
                return Err(file_error(root, "there is no data.yaml, COCO .json file or photo in this folder"));
            }
        }
        let mut splits = image_sets(root, &photos, reader)?;
        if splits.is_empty() {
            splits = by_folder(root, photos);
        }
        Ok(Self::Paired { root: root.into(), splits })
    }
}

impl Source {
    pub fn list(self, photos: &mut Vec<PathBuf>, reader: &mut Reader) -> Result<()> {
        let mut add = |photo, source: &Path| {
            photos.push(photo);
            (photos.len() <= DataSet::MAX_PHOTOS).then_some(()).ok_or_else(|| too_many_photos(source))
        };
        match self {
            Self::Photo(photo) => photos.push(photo),
            Self::Missing(fault) => reader.faults.push(fault),
            Self::Folder(folder) => {
                for found in Photo::search(or_current(&folder)) {
                    match found {
                        Found::Photo(photo) => add(photo, &folder)?,
                        Found::Unreadable(file) => {
                            reader.faults.push(Fault::error(&file, None, "convert this picture to JPEG or PNG"));
                        }
                        Found::Problem(problem) => reader.faults.push(Fault::error(&folder, None, problem)),
                    }
                }
            }
            Self::List { file, base } => {
                let (bases, mut warned) = ([folder_of(&file), &base], false);
                for (line, path) in text::lines(&read_list(&file)?) {
                    let mut locate = |path: &str| bases.iter().find_map(|base| reader.folders.locate(base, path));
                    if let Some(photo) = locate(path) {
                        add(photo, &file)?;
                    } else if let Some(photo) = moved_photo(path, locate) {
                        if !std::mem::replace(&mut warned, true) {
                            let (path, took) = (quoted(path), photo.display());
                            let problem = format!("{path} does not exist; took {took}, and likewise for later lines");
                            reader.faults.push(Fault::warning(&file, line, problem));
                        }
                        add(photo, &file)?;
                    } else {
                        let tried = list_paths(&bases.map(|base| base.join(path)));
                        reader.faults.push(Fault::error(&file, line, format_args!("no such photo; tried {tried}")));
                    }
                }
            }
        }
        Ok(())
    }
}

/// The folder's `data.yaml`, or else its only YAML file that lists classes.
fn description_in(folder: &Path, reader: &mut Reader) -> Result<Option<PathBuf>> {
    let mut files = reader.folders.files(folder, &YAML);
    if let Some(usual) = files.iter().find(|file| is_named(file, &["data.yaml", "data.yml"])) {
        return Ok(Some(usual.clone()));
    }
    files.retain(|file| yaml::resembles(file));
    match files.len() {
        0 | 1 => Ok(files.pop()),
        _ => Err(file_error(folder, format_args!("give one of its sets: {}", list_paths(&files)))),
    }
}

fn coco_split(relative: &Path) -> Option<&'static str> {
    relative.to_string_lossy().rsplit(|letter: char| !letter.is_alphabetic()).find_map(split_called)
}

fn coco_files(root: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entries = WalkDir::new(root).max_depth(3).follow_links(true).sort_by_file_name().into_iter();
    let paths = entries.filter_entry(is_visible).flatten().map(DirEntry::into_path);
    let mut files: Vec<_> = paths.filter(|file| has_extension(file, &["json"])).collect();
    // COCO's own folder has captions and key points too.
    let has_boxes =
        |file: &PathBuf| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"instances"));
    if files.iter().any(has_boxes) {
        files.retain(has_boxes);
    }
    let mut splits: Vec<(String, PathBuf)> = Vec::new();
    for file in files {
        if file.is_file() && coco::resembles(&file)? {
            let relative = file.strip_prefix(root).expect("the search began there");
            let usual = coco_split(relative).filter(|&name| splits.iter().all(|(taken, _)| taken != name));
            splits.push((usual.map_or_else(|| relative.display().to_string(), String::from), file));
        }
    }
    if let [(name, _)] = &mut splits[..] {
        *name = split_called(name).unwrap_or("all").into();
    }
    Ok(splits)
}

/// VOC's `ImageSets/Main/train.txt` and its like, which list photos without their extensions.
fn image_sets(root: &Path, photos: &[PathBuf], reader: &mut Reader) -> Result<Vec<(String, Vec<Source>)>> {
    let Some(folder) = reader.folders.locate(root, "ImageSets/Main") else { return Ok(Vec::new()) };
    let key = |name: Option<&std::ffi::OsStr>| text::fold(&name.unwrap_or_default().to_string_lossy());
    let by_name: HashMap<_, _> =
        photos.iter().flat_map(|photo| [(key(photo.file_stem()), photo), (key(photo.file_name()), photo)]).collect();
    let mut splits = Vec::new();
    for (split, names) in SPLITS.into_iter().zip([&["train", "trainval"][..], &["val", "valid"], &["test"]]) {
        let Some(file) = names.iter().find_map(|name| reader.folders.entry(&folder, format!("{name}.txt"))) else {
            continue;
        };
        let source = |(line, name): (usize, &str)| match by_name.get(&text::fold(name)) {
            Some(&photo) => Source::Photo(photo.clone()),
            None => Source::Missing(Fault::error(&file, line, format_args!("there is no photo {}", quoted(name)))),
        };
        splits.push((split.into(), text::lines(&read_list(&file)?).map(source).collect()));
    }
    Ok(splits)
}

/// A photo belongs to the split that a folder above it is named for. Label files keep a split whose photos are gone.
fn by_folder(root: &Path, photos: Vec<PathBuf>) -> Vec<(String, Vec<Source>)> {
    let split_of = |file: &Path| {
        let folders = folder_of(file.strip_prefix(root).unwrap_or(file));
        folders.iter().find_map(|folder| split_called(&folder.to_string_lossy()))
    };
    let mut splits = HashMap::<_, Vec<_>>::new();
    for photo in photos {
        splits.entry(split_of(&photo)).or_default().push(Source::Photo(photo));
    }
    let leads_to_labels = |entry: &DirEntry| {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
        let is_label = has_extension(path, &["txt", "xml"]) && !is_named(path, &NAME_FILES);
        is_label || is_named(path, &LABEL_FOLDERS) || split_called(&name).is_some()
    };
    let entries = WalkDir::new(root).min_depth(1).max_depth(3).into_iter().filter_entry(leads_to_labels).flatten();
    for split in entries.filter(|entry| entry.file_type().is_file()).filter_map(|entry| split_of(entry.path())) {
        splits.entry(Some(split)).or_default();
    }
    let rest = if splits.len() == 1 { "all" } else { "other" };
    splits.into_iter().map(|(split, sources)| (split.unwrap_or(rest).into(), sources)).collect()
}
