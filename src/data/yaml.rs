//! Ultralytics' `data.yaml`: the classes, and where each split's photos are.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use yaml_serde::Value;

use super::fault::{file_error, list_paths, quoted};
use super::folders::{folder_of, or_current, real_path};
use super::layout::{Layout, Source, ends, split_called};
use super::text::{self, SMALL_FILE_MIB};
use super::{Fault, Reader, limits};
use crate::photo::search::has_extension;
use crate::{Model, Result};

/// The keys that have a value, in lower case.
fn parse(file: &Path) -> Result<HashMap<String, Value>> {
    let text = text::read(file, SMALL_FILE_MIB)?;
    limits::check_yaml(&text).map_err(|problem| file_error(file, problem))?;
    let invalid = |error| file_error(file, format_args!("not valid YAML: {}", limits::explain(error)));
    let Value::Mapping(keys) = yaml_serde::from_str(&text).map_err(invalid)? else {
        return Err(file_error(file, "it should have the keys `names` and `train` or `val`"));
    };
    let given = keys.into_iter().filter(|(_, value)| !value.is_null() && *value != "");
    Ok(given.filter_map(|(key, value)| Some((key.as_str()?.to_lowercase(), value))).collect())
}

/// Tells a set's description from the other YAML in a folder.
pub fn resembles(file: &Path) -> bool {
    text::read(file, SMALL_FILE_MIB).is_ok_and(|text| text.lines().any(|line| line.starts_with("names")))
}

pub fn read(file: &Path, reader: &mut Reader) -> Result<Layout> {
    let (keys, failed) = (parse(file)?, |problem: String| file_error(file, problem));
    if keys.contains_key("kpt_shape") {
        return Err(failed("this is a set of poses, not of boxes".into()));
    }
    reader.names.merge(&class_names(&keys).map_err(failed)?).map_err(failed)?;
    reader.places.insert(file.into());

    let own = folder_of(file);
    let stated = keys.get("path").map(scalar).transpose().map_err(|problem| failed(format!("`path`: {problem}")))?;
    let base = stated.map(|path| reader.folders.locate(own, &path).unwrap_or_else(|| own.join(path)));
    let bases: Vec<_> = base.into_iter().chain([own.into()]).collect();
    let place = Place { file, bases: &bases, from_roboflow: keys.contains_key("roboflow") };

    let mut named: Vec<_> = keys.iter().filter_map(|(key, value)| Some((key, split_called(key)?, value))).collect();
    named.sort_by_key(|&(key, ..)| key);
    let mut splits: Vec<(String, Vec<Source>)> = Vec::new();
    for (key, split, value) in named {
        let entries = value.as_sequence().map_or(std::slice::from_ref(value), Vec::as_slice);
        let entries: Result<Vec<_>, _> = entries.iter().map(scalar).collect();
        let entries = entries.map_err(|problem| failed(format!("`{key}`: {problem}")))?;
        let name = if splits.iter().any(|(taken, _)| taken == split) { key } else { split };
        let sources = entries.iter().map(|entry| place.source(key, entry, reader));
        splits.push((name.into(), sources.collect::<Result<_>>()?));
    }
    if splits.is_empty() {
        return Err(failed("it has no `train`, `val` or `test`".into()));
    }
    Ok(Layout::Paired { root: own.into(), splits })
}

/// A name such as `404` or `true` is text too.
fn scalar(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.trim().into()),
        Value::Number(number) => Ok(number.to_string()),
        Value::Bool(truth) => Ok(truth.to_string()),
        Value::Null => Err("an entry is empty, or an unquoted null".into()),
        _ => Err("expected plain text, not a list or a map".into()),
    }
}

fn class_names(keys: &HashMap<String, Value>) -> Result<Vec<String>, String> {
    let whole = |value: &Value| scalar(value).ok()?.trim_end_matches(".0").parse::<usize>().ok();
    let count = keys.get("nc").map(|count| whole(count).ok_or("`nc` is not a whole number")).transpose()?;
    let names: Result<Vec<_>, _> = match (keys.get("names"), count) {
        (Some(Value::Sequence(list)), _) => list.iter().map(scalar).collect(),
        (Some(Value::Mapping(map)), _) => {
            let numbered: HashMap<_, _> = map.iter().map(|(class, name)| (whole(class), name)).collect();
            let missing = |class| format!("it must number the classes from 0, but lacks {class}");
            (0..map.len()).map(|class| scalar(numbered.get(&Some(class)).ok_or_else(|| missing(class))?)).collect()
        }
        (None, Some(count)) => {
            Ok((0..count.min(Model::MAX_CLASSES + 1)).map(|class| format!("class{class}")).collect())
        }
        _ => Err("it must be a list of the classes, or a map from their numbers".into()),
    };
    let names = names.map_err(|problem| format!("`names`: {problem}"))?;
    match count {
        _ if names.is_empty() => Err("`names` lists no classes".into()),
        Some(count) if count != names.len() && keys.contains_key("names") => {
            Err(format!("`nc` is {count}, but `names` lists {}", names.len()))
        }
        _ => Ok(names),
    }
}

struct Place<'a> {
    file: &'a Path,
    /// `path`, if there is one, and the file's own folder.
    bases: &'a [PathBuf],
    from_roboflow: bool,
}

impl Place<'_> {
    /// Tries the entry as it stands; then without the `../` that Roboflow puts before what lies beside the file; then
    /// ever shorter ends of it, for a set that was moved from another machine.
    fn source(&self, key: &str, entry: &str, reader: &mut Reader) -> Result<Source> {
        let entry = entry.replace('\\', "/");
        let mut usual = [entry.as_str(), entry.trim_start_matches("../")];
        if self.from_roboflow {
            usual.reverse();
        } else {
            self.ensure_one_reading(key, usual, reader)?;
        }
        let tries = || {
            usual.into_iter().chain(ends(&entry, true)).flat_map(|path| self.bases.iter().map(move |base| (base, path)))
        };
        let located = tries().find_map(|(base, path)| Some((reader.folders.locate(base, path)?, base, path)));
        let Some((found, base, path)) = located else {
            let tried = list_paths(&tries().map(|(base, path)| base.join(path)).collect::<Vec<_>>());
            let problem = format!("`{key}` is {}, which does not exist; tried {tried}", quoted(&entry));
            return Ok(Source::Missing(Fault::error(self.file, None, problem)));
        };
        if !usual.contains(&path) {
            let problem = format!("`{key}` is {}, which does not exist; took {}", quoted(&entry), found.display());
            reader.faults.push(Fault::warning(self.file, None, problem));
        }
        reader.places.insert(found.clone());
        Ok(if or_current(&found).is_dir() {
            Source::Folder(found)
        } else if has_extension(&found, &["txt"]) {
            Source::List { file: found, base: base.clone() }
        } else {
            Source::Photo(found)
        })
    }

    /// A Roboflow set that has lost its `roboflow` key must not be taken for one that lies a folder up, nor the
    /// reverse.
    fn ensure_one_reading(&self, key: &str, readings: [&str; 2], reader: &mut Reader) -> Result<()> {
        let locate = |path| self.bases.iter().find_map(|base| reader.folders.locate(base, path));
        match readings.map(locate).map(|found| found.as_deref().map(real_path)) {
            [Some(outer), Some(inner)] if outer != inner && !readings[1].is_empty() => {
                let ([entry, short], outer, inner) = (readings.map(quoted), outer.display(), inner.display());
                let cure = format!("write {short} for the first, or the whole path for the second");
                Err(file_error(
                    self.file,
                    format_args!("`{key}` is {entry}, which may mean {inner} or {outer}: {cure}"),
                ))
            }
            _ => Ok(()),
        }
    }
}
