//! The pickle of a PyTorch checkpoint, in a sound archive with a few storages.
#![no_main]

use std::io::{Cursor, Write};

use libfuzzer_sys::fuzz_target;
use zip::write::{SimpleFileOptions, ZipWriter};

fuzz_target!(|pickle: &[u8]| {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let storage = &[0x3c; 256][..];
    for (name, contents) in [("last/data.pkl", pickle), ("last/data/0", storage), ("last/data/1", &storage[..7])] {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(contents).unwrap();
    }
    let _ = gdfc::Model::from_bytes(archive.finish().unwrap().get_ref());
});
