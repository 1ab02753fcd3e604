//! Standard output for results, standard error for everything else. Unlike `println!`, nothing here panics.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// The reader has all it wants, as with `| head`. The command ends quietly.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct ClosedPipe;

/// Writes to standard output, adding nothing.
pub fn write(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes a line to standard output.
pub fn print(line: impl Display) -> Result<()> {
    write(format!("{line}\n").as_bytes())
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(pretty_json(value)?)
}

/// Writes one line to standard error, whatever names it holds. If that fails, there is nowhere left to say so.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(&message.to_string()));
}

/// An error of several lines, whose names have been made [`printable`]. In any other, a line break comes from a name.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Listing(pub String);

pub fn report(error: &anyhow::Error) {
    let message = format!("error: {error:#}");
    if error.is::<Listing>() { message.lines().for_each(note) } else { note(message) }
}

/// A bar on standard error, if that is a terminal, which leaves no trace.
pub fn progress(photos: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} photos, {eta} left").expect("it is well formed");
    ProgressBar::new(photos as u64).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Whether a file or class name could use it to steer the terminal, or to break or reorder a line.
fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn compact_json(value: &impl Serialize) -> Result<String> {
    Ok(inert_json(&serde_json::to_string(value)?))
}

pub fn pretty_json(value: &impl Serialize) -> Result<String> {
    Ok(inert_json(&serde_json::to_string_pretty(value)?))
}

/// The same JSON, safe in a terminal and valid as YAML. Serde escapes only what JSON itself forbids.
fn inert_json(json: &str) -> String {
    let mut inert = String::with_capacity(json.len());
    for character in json.chars() {
        if (character > '~' && steers(character)) || matches!(character, '\u{feff}' | '\u{fffe}' | '\u{ffff}') {
            inert += &format!("\\u{:04x}", u32::from(character));
        } else {
            inert.push(character);
        }
    }
    inert
}

/// Spells out the characters that would steer.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if steers(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// Aligned columns without rules. The first `text_columns` are flush left, and the numbers after them flush right.
pub fn table<const N: usize>(
    header: [&str; N],
    text_columns: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let header = header.into_iter().enumerate().map(|(index, name)| (name, index < text_columns));
    columns(header.collect(), rows.into_iter().map(Vec::from))
}

/// A [`table`] whose header gives each column's name, and whether it holds text.
pub fn columns(header: Vec<(&str, bool)>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(|(name, _)| printable(name)));
    table.add_rows(rows.map(|row| Vec::from_iter(row.iter().map(|cell| printable(cell)))));
    for (column, (_, is_text)) in table.column_iter_mut().zip(header) {
        column.set_padding((0, 2));
        column.set_cell_alignment(if is_text { CellAlignment::Left } else { CellAlignment::Right });
    }
    table.trim_fmt()
}

/// A number with so many decimals, or a dash.
pub fn figure(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".into(), |value| format!("{value:.decimals$}"))
}

/// As in `384x640`.
pub fn sides(sides: &[usize]) -> String {
    Vec::from_iter(sides.iter().map(usize::to_string)).join("x")
}
