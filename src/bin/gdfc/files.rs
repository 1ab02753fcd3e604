//! Naming and writing the files that commands leave in `--out`.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tempfile::NamedTempFile;

use crate::terminal;

/// How the hidden name of an unfinished file or folder starts.
pub const DRAFT_PREFIX: &str = ".gdfc-draft-";
/// A spreadsheet runs a cell that starts with one of these as a formula.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Given photos' paths and the relative paths to save them under, the latter without extensions. A later
/// photo of the same name gets `-2`, `-3` and so on.
pub fn distinct_stems<'a>(photos: impl Iterator<Item = (&'a Path, &'a Path)> + Clone) -> Vec<PathBuf> {
    // Memory cards and most desktops ignore case.
    let key = |stem: &Path| stem.to_string_lossy().to_lowercase();
    let mut reserved: HashSet<_> = photos.clone().map(|(_, relative)| key(&stem_of(relative))).collect();
    let mut last_numbers = HashMap::new();
    let stems = photos.map(|(path, relative)| {
        let own = stem_of(relative);
        let number = last_numbers.entry(key(&own)).or_insert(0);
        loop {
            *number += 1;
            if *number == 1 {
                return own;
            }
            let mut numbered = own.clone();
            numbered.as_mut_os_string().push(format!("-{number}"));
            if reserved.insert(key(&numbered)) {
                let message = format!("{} shares its name, so it is saved as {}", path.display(), numbered.display());
                terminal::note(message);
                return numbered;
            }
        }
    });
    stems.collect()
}

/// The path without its extension. `..jpg` and `...jpg` keep theirs, or they would name a folder outside `--out`.
fn stem_of(relative: &Path) -> PathBuf {
    match relative.file_stem() {
        Some(stem) if stem != "." && stem != ".." => relative.with_file_name(stem),
        _ => relative.into(),
    }
}

/// A whole file beside its place, under a hidden name. It is deleted if dropped.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    /// The hidden name starts with `prefix`.
    pub fn new(prefix: &str, path: &Path, bytes: &[u8]) -> Result<Self> {
        // A device or a pipe would be replaced rather than written to, and a folder would stop a report half-way.
        let is_special = path.metadata().is_ok_and(|found| !found.is_file());
        ensure!(!is_special, "{}: it is there already, and is no plain file", cannot_write(path));
        let write = || -> io::Result<_> {
            let folder = path.parent().unwrap_or(path);
            fs::create_dir_all(folder)?;
            // A plain temporary file would be readable by its owner alone.
            let mut file = tempfile::Builder::new().prefix(prefix).make_in(folder, |at| File::create_new(at))?;
            file.as_file_mut().write_all(bytes)?;
            Ok(file)
        };
        Ok(Self { file: write().with_context(|| cannot_write(path))?, path: path.into() })
    }

    /// Waits for the disk. Otherwise a power cut could leave an empty file in place of the last good one.
    pub fn synced(self) -> Result<Self> {
        self.file.as_file().sync_data().with_context(|| cannot_write(&self.path))?;
        Ok(self)
    }

    pub fn finish(self, overwrite: bool) -> Result<()> {
        let Self { file, path } = self;
        let placed = if overwrite { file.persist(&path) } else { file.persist_noclobber(&path) };
        placed.map(drop).map_err(|failure| failure.error).with_context(|| cannot_write(&path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The file appears whole or not at all, even if the run is stopped. It does not wait for the disk, so it suits files
/// that are many, or quick to make again.
pub fn write_atomically(path: &Path, bytes: &[u8], overwrite: bool) -> Result<()> {
    Draft::new(DRAFT_PREFIX, path, bytes)?.finish(overwrite)
}

/// All are on the disk before any takes its place, so a full disk leaves earlier files as they were.
pub fn write_together(files: impl IntoIterator<Item = (PathBuf, Vec<u8>)>, overwrite: bool) -> Result<()> {
    let drafts = files.into_iter().map(|(path, bytes)| Draft::new(DRAFT_PREFIX, &path, &bytes)?.synced());
    drafts.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|draft| draft.finish(overwrite))
}

pub fn list_folder(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || -> io::Result<Vec<_>> { folder.read_dir()?.map(|entry| Ok(entry?.path())).collect() };
    list().with_context(|| format!("cannot list {}", folder.display()))
}

pub fn name_starts_with(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

/// Whether both paths lead to one file that exists.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create the folder {}", folder.display()))
}

/// Stops a run before it starts if one of its files is in the way.
pub fn ensure_free(path: &Path, overwrite: bool) -> Result<()> {
    let is_free = overwrite || path.symlink_metadata().is_err();
    ensure!(is_free, "{} exists already: choose another --out, or add --overwrite", path.display());
    Ok(())
}

/// Keeps a name from acting in a spreadsheet, by putting `guard` before it.
pub fn inert_cell(text: &str, guard: &str) -> String {
    format!("{}{text}", if text.starts_with(FORMULA_STARTS) { guard } else { "" })
}

pub fn csv_lines(rows: impl IntoIterator<Item = Vec<String>>) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.into_iter().try_for_each(|row| writer.write_record(row))?;
    Ok(writer.into_inner()?)
}

/// Where a command's pictures and tables go.
#[derive(Args)]
pub struct ReportOptions {
    /// Write reports and pictures into this folder. Without it, nothing is written
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,

    /// Replace files that are already in DIR
    #[arg(long, requires = "out")]
    pub overwrite: bool,
}

impl ReportOptions {
    /// Fails before any work is done if one of these files could not be written.
    pub fn prepare(&self, names: &[&str]) -> Result<()> {
        let Some(folder) = &self.out else { return Ok(()) };
        create_folder(folder)?;
        names.iter().map(|name| folder.join(name)).try_for_each(|path| {
            ensure_free(&path, self.overwrite)?;
            Draft::new(DRAFT_PREFIX, &path, &[]).map(drop)
        })
    }

    /// `make` gives the contents of the files, and runs only if they are wanted.
    pub fn write<const N: usize>(&self, names: &[&str; N], make: impl FnOnce() -> Result<[Vec<u8>; N]>) -> Result<()> {
        let Some(folder) = &self.out else { return Ok(()) };
        write_together(names.iter().map(|name| folder.join(name)).zip(make()?), self.overwrite)?;
        terminal::note(format_args!("saved in {}", folder.display()));
        Ok(())
    }

    /// With `--overwrite`, removes the files of an earlier report that would pass for this one's.
    pub fn remove(&self, names: &[&str]) -> Result<()> {
        let Some(folder) = self.out.as_ref().filter(|_| self.overwrite) else { return Ok(()) };
        let mut earlier = names.iter().map(|name| folder.join(name)).filter(|path| path.is_file());
        earlier.try_for_each(|path| fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display())))
    }
}
