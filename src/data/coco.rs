//! COCO JSON: one file a split. Each entry is read alone, so that a bad one spoils nothing else.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::fault::{file_error, list_paths, quoted};
use super::folders::{folder_of, or_current};
use super::limits::{self, AtMost};
use super::sample::{Row, Units};
use super::text::{self, LARGE_FILE_MIB};
use super::{DataSet, Fault, Reader, Sample, Split};
use crate::{Model, Result};

/// In one list. The report of each takes a hundred times the two bytes that it may have in the file.
const MAX_UNREADABLE: usize = 100_000;

/// More than fit in the largest file, if each has a box.
const MAX_ANNOTATIONS: usize = 20_000_000;

#[derive(Deserialize)]
struct File<'a> {
    #[serde(borrow)]
    images: AtMost<&'a RawValue, { DataSet::MAX_PHOTOS }>,
    #[serde(borrow)]
    annotations: AtMost<&'a RawValue, MAX_ANNOTATIONS>,
    /// With room for the parents that are not classes.
    categories: AtMost<Category, { 2 * Model::MAX_CLASSES }>,
}

#[derive(Deserialize)]
struct Category {
    id: Value,
    name: Value,
    #[serde(default)]
    supercategory: Value,
}

#[derive(Deserialize)]
struct Image {
    id: Value,
    file_name: String,
    #[serde(default)]
    width: Value,
    #[serde(default)]
    height: Value,
}

#[derive(Deserialize)]
struct Annotation {
    image_id: Value,
    category_id: Value,
    bbox: Vec<Value>,
    #[serde(default)]
    area: Value,
    #[serde(default)]
    iscrowd: Value,
}

/// Tells a set's file from the other JSON in a folder, without parsing it. One that is cut off must not be passed over.
pub fn resembles(file: &Path) -> Result<bool> {
    let text = text::read(file, LARGE_FILE_MIB)?;
    Ok(text.is_empty() || text.contains("\"images\"") || text.contains("\"annotations\""))
}

pub fn read(file: &Path, reader: &mut Reader) -> Result<Split> {
    let text = text::read(file, LARGE_FILE_MIB)?;
    let not_coco = |error| {
        let cause = limits::explain(error);
        file_error(file, format_args!("not COCO JSON with images, annotations and categories: {cause}"))
    };
    let File { images: AtMost(images), annotations: AtMost(annotations), categories: AtMost(mut categories) } =
        serde_json::from_str(&text).map_err(not_coco)?;
    reader.places.insert(file.into());
    let annotations: Vec<_> = entries::<Annotation>(file, &text, "annotations", &annotations, &mut reader.faults)?;

    // Roboflow lists the parent of all classes as one more.
    let used: HashSet<_> = annotations.iter().map(|(_, _, annotation)| plain(&annotation.category_id)).collect();
    let mut children = HashMap::<_, usize>::new();
    categories.iter().for_each(|category| *children.entry(plain(&category.supercategory)).or_default() += 1);
    let is_root = |Category { name, supercategory, .. }: &Category| {
        children.get(&plain(name)).is_some_and(|&count| count > usize::from(name == supercategory))
    };
    categories.retain(|category| used.contains(&plain(&category.id)) || !is_root(category));
    categories.sort_by_key(|category| order(&category.id));
    let names: Vec<_> = categories.iter().map(|category| plain(&category.name)).collect();
    let classes = reader.names.merge(&names).map_err(|problem| file_error(file, problem))?;
    let by_id: HashMap<_, _> = categories.iter().map(|category| plain(&category.id)).zip(classes.clone()).collect();
    if by_id.len() < categories.len() {
        return Err(file_error(file, "two categories have the same id"));
    }

    let mut samples = find_photos(file, entries(file, &text, "images", &images, &mut reader.faults)?, reader);
    for (line, place, annotation) in annotations {
        let image = plain(&annotation.image_id);
        let sample = samples.get_mut(&image).ok_or_else(|| format!("no image has the id {}", quoted(&image)));
        match sample.and_then(|sample| Ok((sample, annotation.row(line, &by_id)?))) {
            Ok((sample, row)) => sample.iter_mut().for_each(|sample| sample.rows.push(row.clone())),
            Err(problem) => {
                reader.faults.push(Fault::error(file, line, format_args!("annotations[{place}]: {problem}")))
            }
        }
    }
    let mut samples: Vec<_> = samples.into_values().flatten().collect();
    samples.retain(|Sample { photo, rows, .. }| {
        let refuse = |problem| reader.faults.push(Fault::error(photo, None, problem));
        limits::check_boxes(rows.iter()).map_err(refuse).is_ok()
    });
    samples.sort_by_cached_key(|sample| sample.id.as_ref().map(order));
    let category_ids = classes.into_iter().zip(categories).map(|(class, category)| (class, category.id)).collect();
    Ok(Split { samples, category_ids, ..Split::default() })
}

/// The entries of a list that can be read, each with its line and, as many files are one line long, its place.
fn entries<T: DeserializeOwned>(
    file: &Path,
    text: &str,
    list: &str,
    raw: &[&RawValue],
    faults: &mut Vec<Fault>,
) -> Result<Vec<(usize, usize, T)>> {
    let (mut line_at, mut read) = (text::line_counter(text), Vec::new());
    for (place, raw) in raw.iter().enumerate() {
        let line = line_at(raw.get().as_ptr().addr() - text.as_ptr().addr());
        match serde_json::from_str(raw.get()) {
            Ok(entry) => read.push((line, place, entry)),
            Err(error) => {
                let problem = format!("{list}[{place}]: {} of the entry", limits::explain(error));
                if place - read.len() == MAX_UNREADABLE {
                    let limit =
                        format_args!("{MAX_UNREADABLE} entries at most may be unreadable; the next is {problem}");
                    return Err(file_error(file, limit));
                }
                faults.push(Fault::error(file, line, problem));
            }
        }
    }
    Ok(read)
}

/// By id. `None` for a photo that is missing.
fn find_photos(
    file: &Path,
    images: Vec<(usize, usize, Image)>,
    reader: &mut Reader,
) -> HashMap<String, Option<Sample>> {
    let (homes, label_file, mut samples) = (photo_folders(file, reader), Arc::<Path>::from(file), HashMap::new());
    for (line, place, Image { id, file_name, width, height }) in images {
        let mut fail =
            |problem| reader.faults.push(Fault::error(file, line, format_args!("images[{place}]: {problem}")));
        if samples.contains_key(&plain(&id)) {
            fail(format!("an earlier image has the id {id} too"));
            continue;
        }
        let bare_name = file_name.rsplit(['/', '\\']).next().unwrap_or_default();
        let mut tries = [&file_name, bare_name].into_iter().flat_map(|name| homes.iter().map(move |home| (home, name)));
        let photo = tries.find_map(|(home, name)| reader.folders.locate(home, name).filter(|path| path.is_file()));
        if photo.is_none() {
            let homes: Vec<_> = homes.iter().map(|home| or_current(home).into()).collect();
            fail(format!("there is no photo {} in {}", quoted(&file_name), list_paths(&homes)));
        }
        let (key, units) = (plain(&id), Units::pixels(number(&width).ok(), number(&height).ok()));
        let sample = |photo| Sample { photo, id: Some(id), label_file: label_file.clone(), units, rows: Vec::new() };
        samples.insert(key, photo.map(sample));
    }
    samples
}

/// Where tools put the photos of `annotations/instances_val2017.json`, or of a file that lies with them.
fn photo_folders(file: &Path, reader: &mut Reader) -> Vec<PathBuf> {
    let (own, stem) = (folder_of(file), file.file_stem().unwrap_or_default().to_string_lossy());
    let parent = if own.file_name().is_some() { folder_of(own).into() } else { own.join("..") };
    let split = stem.rsplit(['_', '-']).next().unwrap_or_default();
    let names = [&format!("images/{split}"), &format!("{split}/images"), split, "", "images", "data", "JPEGImages"];
    let tries = [own, &parent].into_iter().flat_map(|base| names.map(|name| (base, name)));
    tries
        .filter_map(|(base, name)| reader.folders.locate(base, name))
        .filter(|home| or_current(home).is_dir())
        .collect()
}

impl Annotation {
    fn row(&self, line: usize, classes: &HashMap<String, usize>) -> Result<Row, String> {
        let category = plain(&self.category_id);
        let &class = classes.get(&category).ok_or_else(|| format!("no category has the id {}", quoted(&category)))?;
        let [x, y, width, height] = self.bbox.iter().map(number).collect::<Result<Vec<_>, _>>()?[..] else {
            return Err(format!("`bbox` is x, y, width and height, not {} numbers", self.bbox.len()));
        };
        let crowd = match plain(&self.iscrowd).to_lowercase().as_str() {
            "" | "0" | "false" => false,
            "1" | "true" => true,
            other => return Err(format!("`iscrowd` is 0 or 1, not {}", quoted(other))),
        };
        let area = number(&self.area).ok().filter(|&area| area > 0.0);
        Ok(Row { class, bounds: [x, y, x + width, y + height], crowd, area, line })
    }
}

/// The same text for `7`, `7.0` and `"7"`.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string().trim_end_matches(".0").into(),
    }
}

fn number(value: &Value) -> Result<f64, String> {
    value.as_f64().map_or_else(|| text::number(&plain(value)), Ok)
}

/// pycocotools ranks equal scores in this order of ids.
fn order(id: &Value) -> (Option<i64>, String) {
    (id.as_i64(), plain(id))
}
