//! From the paths on the command line to a list of photos.

use std::path::{Path, PathBuf};

use gdfc::{Found, Photo};

use crate::terminal;

pub struct Input {
    /// Its place in the run.
    pub index: usize,
    pub path: PathBuf,
    /// Its path below the folder that it was found in, or else its file name.
    pub relative: PathBuf,
}

#[derive(Default)]
pub struct Search {
    /// In the order of the sources, and by name within each folder.
    pub inputs: Vec<Input>,
    /// Sources that are missing, and folders that cannot be listed.
    pub problems: Vec<String>,
    skipped: Vec<PathBuf>,
    /// How many pictures were passed over for lying in `--out`.
    in_out: usize,
}

/// A file that is named on the command line is read whatever its name.
pub fn search(sources: &[PathBuf], out: Option<&Path>) -> Search {
    let out = out.and_then(|out| out.canonicalize().ok());
    let mut search = Search::default();
    for source in sources {
        match source.metadata() {
            Ok(kind) if kind.is_dir() => search.add_folder(source, out.as_deref()),
            Ok(_) => search.add(source, Path::new(source.file_name().unwrap_or_default())),
            Err(error) => search.problems.push(format!("{}: {error}", source.display())),
        }
    }
    search
}

impl Search {
    fn add(&mut self, path: &Path, relative: &Path) {
        self.inputs.push(Input { index: self.inputs.len(), path: path.into(), relative: relative.into() });
    }

    /// Leaves out what earlier runs wrote to `out`, a canonical path, unless the folder itself lies in there.
    fn add_folder(&mut self, folder: &Path, out: Option<&Path>) {
        let is_in_out =
            |path: &Path| out.is_some_and(|out| path.canonicalize().is_ok_and(|path| path.starts_with(out)));
        let skips_out = !is_in_out(folder);
        for found in Photo::search(folder) {
            match found {
                Found::Photo(path) if skips_out && path.parent().is_some_and(is_in_out) => self.in_out += 1,
                Found::Photo(path) => self.add(&path, path.strip_prefix(folder).unwrap_or(&path)),
                Found::Unreadable(path) => self.skipped.push(path),
                Found::Problem(problem) => self.problems.push(problem),
            }
        }
    }

    pub fn say_what_was_left_out(&self) {
        if let Some(first) = self.skipped.first() {
            let (count, first) = (self.skipped.len(), first.display());
            terminal::note(format_args!("pictures skipped: {count}, such as {first}; convert them to JPEG or PNG"));
        }
        if self.in_out > 0 {
            terminal::note(format_args!("pictures not read, as they lie in --out: {}", self.in_out));
        }
        self.problems.iter().for_each(|problem| terminal::note(format_args!("error: {problem}")));
    }
}
