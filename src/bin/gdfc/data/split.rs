//! `gdfc data split`: a copy of a set, dealt anew to train, val and test, as YOLO text.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use gdfc::data::{DataSet, SPLITS, stratify};
use gdfc::{Found, Photo, Runner};
use image::ImageReader;
use serde_json::json;

use super::ensure_outside;
use super::survey::{Counts, Entry, Survey};
use crate::files::{DRAFT_PREFIX, create_folder, distinct_stems, list_folder, name_starts_with};
use crate::interrupt::Interrupt;
use crate::options::count_up_to;
use crate::terminal;

/// Copy a set into train, val and test, with each class's boxes in proportion and duplicates kept together
#[derive(Args)]
#[command(after_help = "Example:\n  gdfc data split labelled/ --out field/")]
pub struct Split {
    /// The set's folder, data.yaml, classes.txt or COCO file. Any splits that it has are pooled
    data: PathBuf,

    /// A new or empty folder for the copy
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// The shares of train, val and test
    #[arg(long, default_value = "8:1:1", value_parser = parse_ratio)]
    ratio: [f64; 3],

    /// The same set and seed give the same split
    #[arg(long, default_value_t = 0)]
    seed: u64,

    /// Threads that decode photos [default: one a core]
    #[arg(long, value_name = "N", value_parser = count_up_to(Runner::MAX_THREADS))]
    threads: Option<usize>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn parse_ratio(text: &str) -> Result<[f64; 3], &'static str> {
    let share = |share: &str| share.parse().ok().filter(|share: &f64| share.is_finite() && *share >= 0.0);
    let shares = text.split(':').map(share).collect::<Option<Vec<_>>>().and_then(|all| <[f64; 3]>::try_from(all).ok());
    shares.filter(|shares| shares.iter().any(|&share| share > 0.0)).ok_or("give three shares, such as 8:1:1 or 9:1:0")
}

impl Split {
    pub fn run(self) -> Result<()> {
        let set = DataSet::open(&self.data)?;
        ensure_outside(&set, &self.out)?;
        create_folder(&self.out)?;
        ensure_empty(&self.out)?;

        let Survey { mut entries, groups, faults } = Survey::of(&set, self.threads);
        faults.note();
        ensure!(!entries.is_empty(), "no photo of the set could be read");
        let crowds: usize =
            entries.iter_mut().map(|entry| entry.labels.extract_if(.., |label| label.crowd).count()).sum();
        if crowds > 0 {
            terminal::note(format_args!("warning: crowd boxes left out, as YOLO text has none: {crowds}"));
        }
        let classes = |entry: &Entry| entry.labels.iter().map(|label| label.class).collect();
        let splits = stratify(&entries.iter().map(classes).collect::<Vec<_>>(), &groups, &self.ratio, self.seed);
        entries.iter_mut().zip(&splits).for_each(|(entry, &split)| entry.split = split);
        for split in (0..SPLITS.len()).filter(|split| self.ratio[*split] > 0.0 && !splits.contains(split)) {
            terminal::note(format_args!("warning: there are too few distinct photos to give `{}` any", SPLITS[split]));
        }

        write(&self.out, &entries, &set.names).with_context(|| format!("cannot finish {}", self.out.display()))?;
        let description = self.out.join("data.yaml").display().to_string();
        terminal::note(format_args!("saved as {description}"));
        let counts = Counts::of_splits(SPLITS, &entries, set.names.len());
        let printed = if self.json {
            terminal::print_json(&json!({"data": description, "seed": self.seed, "names": set.names, "splits": counts}))
        } else {
            terminal::print(Counts::table(&counts, &set.names))
        };
        faults.ensure_no_errors().and(printed)
    }
}

/// The draft of a run that was killed is in nobody's way. It is left alone, as that run may only be slow.
fn ensure_empty(out: &Path) -> Result<()> {
    for entry in list_folder(out)? {
        ensure!(name_starts_with(&entry, DRAFT_PREFIX), "{} is not empty: choose another --out", out.display());
        terminal::note(format_args!("{} is left from an unfinished run, and can be deleted", entry.display()));
    }
    Ok(())
}

/// The set is made in a hidden folder and then moved up, so a run that stops leaves nothing that passes for a set.
fn write(out: &Path, entries: &[Entry], names: &[String]) -> Result<()> {
    // Ctrl-C must not leave gigabytes of hidden copies behind.
    let interrupt = Interrupt::catch()?;
    let draft = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(out)?;
    let used: Vec<_> = (0..SPLITS.len()).filter(|&split| entries.iter().any(|entry| entry.split == split)).collect();
    let folder = |split: usize, kind: &str| draft.path().join(SPLITS[split]).join(kind);
    for &split in &used {
        ["images", "labels"].into_iter().try_for_each(|kind| fs::create_dir_all(folder(split, kind)))?;
    }
    let photos = || entries.iter().map(|entry| &*entry.sample.photo);
    let copies = photos().map(findable_name).collect::<Result<Vec<_>>>()?;
    let stems = distinct_stems(photos().zip(copies.iter().map(PathBuf::as_path)));
    for ((Entry { sample, split, size, labels }, stem), name) in entries.iter().zip(stems).zip(&copies) {
        ensure!(!interrupt.has_come(), "interrupted");
        let copy = folder(*split, "images").join(&stem).with_added_extension(name.extension().unwrap_or_default());
        fs::copy(&sample.photo, copy).with_context(|| format!("cannot copy {}", sample.photo.display()))?;
        let rows: String = labels.iter().map(|label| label.to_yolo(*size) + "\n").collect();
        fs::write(folder(*split, "labels").join(&stem).with_added_extension("txt"), rows)?;
    }

    let places: String = used.iter().map(|&split| format!("{0}: {0}/images\n", SPLITS[split])).collect();
    // JSON is YAML, and quotes every name, so no reader takes `no` for false.
    let list = terminal::compact_json(&names)?;
    fs::write(draft.path().join("data.yaml"), format!("{places}nc: {}\nnames: {list}\n", names.len()))?;
    for name in used.iter().map(|&split| SPLITS[split]).chain(["data.yaml"]) {
        fs::rename(draft.path().join(name), out.join(name))?;
    }
    Ok(())
}

/// A COCO file or a list may name a photo that a search of the copy would pass over, as hidden or for its extension.
fn findable_name(photo: &Path) -> Result<PathBuf> {
    let mut name = OsString::from(if name_starts_with(photo, ".") { "_" } else { "" });
    name.push(photo.file_name().unwrap_or_default());
    if matches!(Photo::search(photo).next(), Some(Found::Photo(_))) {
        return Ok(name.into());
    }
    let reader = ImageReader::open(photo).and_then(ImageReader::with_guessed_format);
    let format = reader.with_context(|| format!("cannot read {}", photo.display()))?.format();
    Ok(Path::new(&name).with_added_extension(format.map_or("jpg", |format| format.extensions_str()[0])))
}
