//! A run's files. The checkpoint is written first and the others follow from it, so a run that is killed between two
//! of them is put right when it resumes.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gdfc::Photo;
use gdfc::train::Checkpoint;

use super::results;
use crate::files::{Draft, create_folder, list_folder, name_starts_with};

const CHECKPOINT: &str = "checkpoint.bin";
const SETTINGS: &str = "settings.json";
pub const BEST: &str = "best.safetensors";
pub const LAST: &str = "last.safetensors";
const TABLE: &str = "results.csv";
const PLOT: &str = "results.svg";
const BATCH: &str = "batch.jpg";
/// Sets a run's drafts apart from those of other commands, so that the next run can remove what a killed one left.
const DRAFT: &str = ".gdfc-draft-train";
pub const FILES: [&str; 7] = [CHECKPOINT, SETTINGS, BEST, LAST, TABLE, PLOT, BATCH];

pub struct Folder {
    path: PathBuf,
    /// Keeps a second run out. Not every system can open or lock a folder.
    _lock: Option<File>,
}

/// The checkpoint in this folder, if there is one.
pub fn checkpoint_in(folder: &Path) -> Result<Option<Checkpoint>> {
    let path = folder.join(CHECKPOINT);
    Ok(path.symlink_metadata().is_ok().then(|| Checkpoint::load(path)).transpose()?)
}

/// Fails if a new run would replace anything.
pub fn ensure_unused(folder: &Path) -> Result<()> {
    let found = FILES.iter().map(|name| folder.join(name)).find(|path| path.symlink_metadata().is_ok());
    let cure = if folder.join(CHECKPOINT).exists() { "--resume or --overwrite" } else { "--overwrite" };
    let refusal = |path: &Path| format!("{} exists already: choose another --out, or add {cure}", path.display());
    ensure!(found.is_none(), refusal(&found.unwrap_or_default()));
    Ok(())
}

fn remove(file: &Path) -> Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", file.display())),
    }
}

impl Folder {
    pub fn take(path: &Path) -> Result<Self> {
        create_folder(path)?;
        let lock = File::open(path).ok();
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            bail!("another run is writing to {}", path.display());
        }
        list_folder(path)?.iter().filter(|file| name_starts_with(file, DRAFT)).try_for_each(|draft| remove(draft))?;
        Ok(Self { path: path.into(), _lock: lock })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    /// Leaves a file that already has these bytes alone, so that its date says when it changed.
    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let path = self.file(name);
        if name != CHECKPOINT && fs::read(&path).is_ok_and(|old| old == bytes) {
            return Ok(());
        }
        Draft::new(DRAFT, &path, bytes)?.synced()?.finish(true)
    }

    pub fn save(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.write(CHECKPOINT, &checkpoint.to_bytes()?)?;
        self.write(SETTINGS, &results::settings(checkpoint)?)?;
        if !checkpoint.has_begun() {
            // What is here is of a run that this one overwrites.
            return [BEST, LAST, TABLE, PLOT, BATCH].iter().try_for_each(|name| remove(&self.file(name)));
        }
        self.write(BEST, &checkpoint.best()?.to_safetensors()?)?;
        self.write(LAST, &checkpoint.last()?.to_safetensors()?)?;
        self.write(TABLE, &results::table(checkpoint)?)?;
        self.write(PLOT, results::plot(checkpoint)?.as_bytes())
    }

    pub fn save_batch(&self, picture: &Photo) -> Result<()> {
        self.write(BATCH, &picture.to_jpeg()?)
    }
}
