//! The files that `--out` gets: annotated pictures and YOLO labels.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use gdfc::Photo;
use gdfc::data::{Label, is_label_folder_of};
use serde::Serialize;

use super::Finding;
use super::sources::Input;
use crate::files::{create_folder, distinct_stems, ensure_free, write_atomically};
use crate::options::WrongUsage;

#[derive(Args)]
pub struct OutputOptions {
    /// Write an annotated picture of each photo into this folder. Without it, nothing is written
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,

    /// Also write a YOLO text file for each photo, under DIR/labels
    #[arg(long, requires = "out")]
    save_txt: bool,

    /// End each line of the text files with the score
    #[arg(long, requires = "save_txt")]
    save_conf: bool,

    /// Write the text files alone
    #[arg(long, requires = "save_txt")]
    no_pictures: bool,

    /// Replace files that are already in DIR. The photos being read and their labels are never replaced
    #[arg(long, requires = "out")]
    overwrite: bool,
}

/// The files of one photo.
#[derive(Clone, Default, Serialize)]
pub struct Saved {
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_text")]
    picture: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_text")]
    labels: Option<PathBuf>,
}

/// Serde refuses a path that is not UTF-8.
fn as_text<S: serde::Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}

pub struct Outputs<'a> {
    options: &'a OutputOptions,
    pub folder: &'a Path,
    /// One for each input.
    files: Vec<Saved>,
}

impl OutputOptions {
    pub fn has_pictures(&self) -> bool {
        self.out.is_some() && !self.no_pictures
    }

    /// Makes the folder, names every file, and fails before any work is done if one is in the way.
    pub fn plan(&self, inputs: &[Input]) -> Result<Option<Outputs<'_>>> {
        let Some(folder) = &self.out else { return Ok(None) };
        let labels = folder.join("labels");
        if self.save_txt {
            for photos in BTreeSet::from_iter(inputs.iter().flat_map(|input| input.path.parent())) {
                let refusal = format!("{} is for the photos' own labels: choose another --out", labels.display());
                ensure!(!is_label_folder_of(&labels, photos), WrongUsage(refusal));
            }
        }
        // First, since a path such as `new/../photos` leads nowhere until then, and would pass the checks below.
        create_folder(folder)?;
        let files =
            distinct_stems(inputs.iter().map(|input| (&*input.path, &*input.relative))).into_iter().map(|stem| Saved {
                picture: self.has_pictures().then(|| folder.join(&stem).with_added_extension("jpg")),
                labels: self.save_txt.then(|| labels.join(&stem).with_added_extension("txt")),
            });
        let files: Vec<_> = files.collect();

        let paths = files.iter().flat_map(|files| [&files.picture, &files.labels]).flatten();
        let existing: Vec<_> = paths.filter(|path| path.symlink_metadata().is_ok()).collect();
        if let Some(first) = existing.first() {
            let photos: HashSet<_> = inputs.iter().flat_map(|input| input.path.canonicalize()).collect();
            for path in &existing {
                let refusal = || format!("{} is one of the photos being read: choose another --out", path.display());
                ensure!(!path.canonicalize().is_ok_and(|path| photos.contains(&path)), WrongUsage(refusal()));
            }
            ensure_free(first, self.overwrite)?;
        }
        Ok(Some(Outputs { options: self, folder, files }))
    }
}

impl Outputs<'_> {
    pub fn save(&self, finding: &Finding, mut photo: Photo, names: &[String]) -> Result<Saved> {
        let files = &self.files[finding.input.index];
        let write = |path: &Path, bytes: &[u8]| write_atomically(path, bytes, self.options.overwrite);
        if let Some(path) = &files.labels {
            write(path, yolo_text(finding, self.options.save_conf).as_bytes())?;
        }
        if let Some(path) = &files.picture {
            photo.draw(&finding.detections.boxes, names);
            write(path, &photo.to_jpeg()?)?;
        }
        Ok(files.clone())
    }
}

fn yolo_text(finding: &Finding, with_scores: bool) -> String {
    let lines = finding.detections.boxes.iter().map(|found| {
        let row = Label::new(found.class, found.bounds.map(f64::from)).to_yolo([finding.width, finding.height]);
        if with_scores { format!("{row} {:.6}\n", found.score) } else { row + "\n" }
    });
    lines.collect()
}
