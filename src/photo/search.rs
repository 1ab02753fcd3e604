//! Finds the photos in a folder.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

const EXTENSIONS: [&str; 10] = ["jpg", "jpeg", "jpe", "jfif", "mpo", "png", "webp", "tif", "tiff", "bmp"];
const UNREADABLE_EXTENSIONS: [&str; 10] = ["heic", "heif", "avif", "jxl", "gif", "dng", "cr2", "cr3", "nef", "arw"];

/// What [`Photo::search`](super::Photo::search) came upon.
#[derive(Clone, Debug)]
pub enum Found {
    Photo(PathBuf),
    /// A picture of a kind that we cannot read. Passing over it in silence would look like a clean bill of health.
    Unreadable(PathBuf),
    /// A folder that cannot be listed, or a link that leads nowhere.
    Problem(String),
}

pub fn search(folder: &Path) -> impl Iterator<Item = Found> + use<> {
    let entries = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible);
    entries.filter_map(|entry| match entry {
        Ok(entry) if !entry.file_type().is_file() => None,
        Ok(entry) if has_extension(entry.path(), &EXTENSIONS) => Some(Found::Photo(entry.into_path())),
        Ok(entry) if has_extension(entry.path(), &UNREADABLE_EXTENSIONS) => Some(Found::Unreadable(entry.into_path())),
        Ok(_) => None,
        Err(error) => Some(Found::Problem(error.to_string())),
    })
}

/// What is hidden includes macOS's `._leaf.jpg`, which is no photo, and the stale copies in `.ipynb_checkpoints`.
pub fn is_visible(entry: &DirEntry) -> bool {
    entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|extension| extensions.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}
