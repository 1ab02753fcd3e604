//! One file of a small data set, in each format. The first byte picks the file, and the rest is its contents.
#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use gdfc::data::DataSet;
use libfuzzer_sys::{Corpus, fuzz_target};

/// The file, and whether it names other files.
const FILES: [(&str, bool); 6] = [
    ("labels/a.txt", false),
    ("images/a.xml", false),
    ("annotations.json", true),
    ("data.yaml", true),
    ("classes.txt", false),
    ("list.txt", true),
];

static SETS: LazyLock<PathBuf> = LazyLock::new(|| {
    let sets = tempfile::tempdir().unwrap().keep();
    for (index, (file, _)) in FILES.iter().enumerate() {
        let set = sets.join(index.to_string());
        ["images", "labels"].iter().for_each(|folder| fs::create_dir_all(set.join(folder)).unwrap());
        image::RgbImage::new(12, 8).save(set.join("images/a.bmp")).unwrap();
        if !file.ends_with(".xml") && !file.ends_with(".json") {
            fs::write(set.join("labels/a.txt"), "1 0.5 0.5 0.5 0.5").unwrap();
            fs::write(set.join("classes.txt"), "rust\nblight").unwrap();
        }
        if *file == "list.txt" {
            fs::write(set.join("data.yaml"), "val: list.txt\nnames: [rust, blight]").unwrap();
        }
    }
    sets
});

/// A set may name any folder, and searching the whole disk would look like a hang.
fn may_leave_its_folder(contents: &[u8]) -> bool {
    let leaves = |pair: &[u8]| pair == b".." || (pair[1] == b'/' && !pair[0].is_ascii_alphanumeric());
    contents.starts_with(b"/") || contents.iter().any(|byte| b"\\~\0".contains(byte)) || contents.windows(2).any(leaves)
}

fn read(set: &Path) {
    let Ok(set) = DataSet::open(set) else { return };
    for loaded in set.samples().filter_map(|sample| sample.load().ok()) {
        for label in loaded.labels {
            let [left, top, right, bottom] = label.bounds;
            assert!(label.class < set.names.len());
            assert!(0.0 <= left && left <= right && right <= 12.0 && 0.0 <= top && top <= bottom && bottom <= 12.0);
        }
    }
}

fuzz_target!(|input: &[u8]| -> Corpus {
    let Some((&choice, contents)) = input.split_first() else { return Corpus::Reject };
    let index = usize::from(choice) % FILES.len();
    let ((file, names_files), set) = (FILES[index], SETS.join(index.to_string()));
    if names_files && may_leave_its_folder(contents) {
        return Corpus::Reject;
    }
    fs::write(set.join(file), contents).unwrap();
    read(&set);
    Corpus::Keep
});
