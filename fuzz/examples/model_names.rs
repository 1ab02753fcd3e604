//! The names of models, sizes and devices. One that parses must print as itself, and a model must give a sound graph.
#![no_main]

use std::fmt::{Debug, Display};
use std::str::FromStr;

use gdfc::{Architecture, Device, ImageSize};
use libfuzzer_sys::fuzz_target;

fn parse<T: FromStr + Display + Debug + PartialEq>(name: &str) -> Option<T> {
    let parsed: T = name.parse().ok()?;
    assert_eq!(parsed.to_string().parse().ok().as_ref(), Some(&parsed));
    Some(parsed)
}

fuzz_target!(|name: &str| {
    parse::<Device>(name);
    parse::<ImageSize>(name);
    if let Some(architecture) = parse::<Architecture>(name) {
        architecture.graph(3, ImageSize::default()).check().unwrap();
    }
});
