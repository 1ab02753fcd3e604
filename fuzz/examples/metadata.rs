//! The header of a safetensors file, before 12 bytes of tensors. Input that does not start with a brace is instead the
//! values of the metadata's keys, one a line, in a sound header.
#![no_main]

use libfuzzer_sys::fuzz_target;
use serde_json::{Map, json};

fn sound_header(values: &str) -> String {
    let keys = ["format", "model", "imgsz", "names"].into_iter().zip(values.splitn(4, '\n'));
    let keys: Map<_, _> =
        keys.filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.into(), value.into())).collect();
    json!({"__metadata__": keys, "model.23.cv3.0.2.bias": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}})
        .to_string()
}

fuzz_target!(|text: &str| {
    let header = if text.starts_with('{') { text.into() } else { sound_header(text) };
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0x3c; 12]].concat();
    assert!(gdfc::Model::from_bytes(&file).is_err(), "three values are no model");
});
