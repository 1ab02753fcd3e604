//! Finds files by names that were written on another system.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use super::text::fold;
use crate::photo::search::has_extension;

/// Linux opens no longer path, and following one takes time by the square of its length.
pub const MAX_PATH_BYTES: usize = 4096;

/// Lists each folder once.
#[derive(Default)]
pub struct Folders(HashMap<PathBuf, HashMap<String, Vec<PathBuf>>>);

impl Folders {
    /// What a folder holds, by folded name. Hidden files are left out.
    fn listing(&mut self, folder: &Path) -> &HashMap<String, Vec<PathBuf>> {
        self.0.entry(folder.into()).or_insert_with(|| {
            let mut listing = HashMap::<_, Vec<_>>::new();
            for name in or_current(folder).read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name()) {
                if !name.as_encoded_bytes().starts_with(b".") {
                    listing.entry(fold(&name.to_string_lossy())).or_default().push(folder.join(name));
                }
            }
            listing
        })
    }

    /// The folder's files with one of these extensions, by name.
    pub fn files(&mut self, folder: &Path, extensions: &[&str]) -> Vec<PathBuf> {
        let paths = self.listing(folder).values().flatten();
        let mut files: Vec<_> = paths.filter(|path| has_extension(path, extensions)).cloned().collect();
        files.sort();
        files
    }

    /// The entry of this very name, or else the only one that differs from it just in case or accents' form.
    pub fn entry(&mut self, folder: &Path, name: impl AsRef<OsStr>) -> Option<PathBuf> {
        let alike = self.listing(folder).get(&fold(&name.as_ref().to_string_lossy()))?;
        let exact = alike.iter().find(|path| path.file_name() == Some(name.as_ref()));
        exact.or(alike.first().filter(|_| alike.len() == 1)).cloned()
    }

    /// Follows a path from `base`, with either kind of slash, taking each name as [`Folders::entry`] does.
    pub fn locate(&mut self, base: &Path, path: &str) -> Option<PathBuf> {
        if path.len() > MAX_PATH_BYTES {
            return None;
        }
        let path = PathBuf::from(path.replace('\\', "/"));
        let plain: PathBuf = base.join(&path).components().collect();
        if or_current(&plain).exists() {
            return Some(plain);
        }
        path.components().try_fold(base.to_path_buf(), |folder, part| match part {
            Component::Normal(name) => self.entry(&folder, name),
            other => Some(folder.join(other)),
        })
    }
}

/// The parent of a bare file name is the empty path, which the system does not take for the current folder.
pub fn or_current(folder: &Path) -> &Path {
    if folder.as_os_str().is_empty() { Path::new(".") } else { folder }
}

pub fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

pub fn is_named(path: &Path, names: &[&str]) -> bool {
    path.file_name().is_some_and(|own| names.iter().any(|name| own.eq_ignore_ascii_case(name)))
}

/// Absolute and without links, as far as the path exists.
pub fn real_path(path: &Path) -> PathBuf {
    path.components().fold(std::env::current_dir().unwrap_or_default(), |mut real, part| {
        match part {
            Component::ParentDir => _ = real.pop(),
            part => real.push(part),
        }
        real.canonicalize().unwrap_or(real)
    })
}
