//! Refuses small files that would take a parser much time or memory.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::marker::PhantomData;

use roxmltree::Document;
use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};

use super::DataSet;
use super::text::SMALL_FILE_MIB;

/// The JSON and YAML parsers have this limit built in.
const MAX_DEPTH: usize = 128;
/// Each YAML value but the first comes with one of these.
const YAML_MARKS: &[u8] = b"\n,:-?[{";
const MAX_YAML_MARKS: usize = 100_000;
/// The parser's time grows with the values times the depth of these, and quotes can hide where they close.
const MAX_YAML_BRACKETS: usize = 1024;
/// Of one element, and of namespaces in all. The parser's time grows with the square of either.
const MAX_XML_ATTRIBUTES: usize = 256;

fn require(holds: bool, problem: fmt::Arguments) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| problem.to_string())
}

pub fn check_boxes(mut boxes: impl Iterator) -> Result<(), String> {
    require(
        boxes.nth(DataSet::MAX_BOXES).is_none(),
        format_args!("a photo may have {} boxes at most", DataSet::MAX_BOXES),
    )
}

/// A parser's error, with the limit in the place of its word for too much nesting.
pub fn explain(error: impl Display) -> String {
    error.to_string().replace("recursion limit exceeded", &format!("values may nest {MAX_DEPTH} deep at most"))
}

/// An alias can repeat all that came before it, so each counts as doubling the file.
pub fn check_yaml(text: &str) -> Result<(), String> {
    let marks = text.bytes().filter(|byte| YAML_MARKS.contains(byte)).count();
    let cure = "list photos in a text file";
    require(
        marks <= MAX_YAML_MARKS,
        format_args!("YAML may have {MAX_YAML_MARKS} lines and separators at most: {cure}"),
    )?;

    let brackets = text.bytes().filter(|byte| b"[{".contains(byte)).count();
    require(brackets <= MAX_YAML_BRACKETS, format_args!("YAML may open {MAX_YAML_BRACKETS} brackets at most"))?;

    let names_after = |sign: char| {
        let ends_name = |next: char| !(next.is_ascii_alphanumeric() || next == '_' || next == '-');
        text.split(sign).skip(1).filter_map(move |rest| rest.split(ends_name).next()).filter(|name| !name.is_empty())
    };
    let anchors: HashSet<_> = names_after('&').take(MAX_YAML_MARKS + 1).collect();
    let aliases = names_after('*').filter(|name| anchors.contains(name)).take(32).count();
    let fits =
        (marks as u64) << aliases <= MAX_YAML_MARKS as u64 && (text.len() as u64) << aliases <= SMALL_FILE_MIB << 20;
    let is_plain = fits && names_after('&').nth(MAX_YAML_MARKS).is_none() && !text.contains("%TAG");
    require(is_plain, format_args!("its YAML aliases or tags could make it too large: write the values out"))
}

pub fn check_xml(text: &str) -> Result<(), String> {
    require(!text.contains("<!ENTITY"), format_args!("XML may not declare entities, which can make it any size"))?;
    let is_crowded = |tag: &str| tag.len() > MAX_XML_ATTRIBUTES && tag.matches('=').nth(MAX_XML_ATTRIBUTES).is_some();
    let fits = !text.split('<').any(is_crowded) && text.matches("xmlns").nth(MAX_XML_ATTRIBUTES).is_none();
    require(fits, format_args!("XML may have {MAX_XML_ATTRIBUTES} namespaces, and attributes an element, at most"))
}

/// The parser does not recurse, so this can come after it.
pub fn check_xml_depth(document: &Document) -> Result<(), String> {
    let mut open_ends = Vec::new();
    document.descendants().filter(|node| node.is_element()).try_for_each(|element| {
        while open_ends.pop_if(|end| *end <= element.range().start).is_some() {}
        open_ends.push(element.range().end);
        require(open_ends.len() <= MAX_DEPTH, format_args!("XML elements may nest {MAX_DEPTH} deep at most"))
    })
}

/// A list that is refused as soon as it grows past `MOST` entries.
pub struct AtMost<T, const MOST: usize>(pub Vec<T>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Deserialize<'de> for AtMost<T, MOST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Collector(PhantomData))
    }
}

struct Collector<T, const MOST: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const MOST: usize> Visitor<'de> for Collector<T, MOST> {
    type Value = AtMost<T, MOST>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        let mut list = Vec::new();
        while let Some(entry) = entries.next_element()? {
            if list.len() == MOST {
                return Err(A::Error::custom(format_args!("the list may have {MOST} entries at most")));
            }
            list.push(entry);
        }
        Ok(AtMost(list))
    }
}
