//! What `gdfc predict` prints. Each format can be written a photo at a time.

use std::borrow::Cow;
use std::io::IsTerminal;

use anyhow::Result;
use gdfc::Detections;
use serde::Serialize;

use super::Finding;
use super::outputs::Saved;
use super::sources::Input;
use crate::files::{csv_lines, inert_cell};
use crate::terminal::{compact_json, printable};

const CSV_HEADER: [&str; 10] = ["image", "width", "height", "class", "name", "score", "left", "top", "right", "bottom"];
/// A longer text shifts its own row of the table rather than widening all.
const WIDEST_COLUMN: usize = 80;

#[derive(Clone, Copy)]
pub enum Format {
    Table,
    Json,
    Csv,
}

pub struct Listing<'a> {
    format: Format,
    names: &'a [String],
    image_column: usize,
    name_column: usize,
}

/// The result of one photo or frame.
#[derive(Serialize)]
pub struct JsonLine<'a> {
    pub image: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frame: Option<u64>,
    pub width: usize,
    pub height: usize,
    pub detections: Vec<JsonBox<'a>>,
    /// `--max-det` left boxes out.
    pub truncated: bool,
    #[serde(flatten)]
    pub saved: Option<&'a Saved>,
}

#[derive(Serialize)]
pub struct JsonBox<'a> {
    class: usize,
    name: &'a str,
    score: f32,
    r#box: [f32; 4],
}

impl<'a> JsonLine<'a> {
    pub fn new(image: Cow<'a, str>, [width, height]: [usize; 2], found: &Detections, names: &'a [String]) -> Self {
        let boxes = found.boxes.iter().map(|found| JsonBox {
            class: found.class,
            name: &names[found.class],
            score: found.score,
            r#box: found.bounds,
        });
        Self { image, frame: None, width, height, detections: boxes.collect(), truncated: found.truncated, saved: None }
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok((compact_json(self)? + "\n").into())
    }
}

impl<'a> Listing<'a> {
    pub fn new(format: Format, inputs: &[Input], names: &'a [String]) -> Self {
        let image_column = column_width("image", inputs.iter().map(|input| input.path.to_string_lossy()));
        Self { format, names, image_column, name_column: column_width("name", names.iter()) }
    }

    pub fn header(&self) -> Result<Vec<u8>> {
        match self.format {
            Format::Table => {
                Ok(self.row("image", "name", ["score", "left", "top", "right", "bottom"].map(String::from)).into())
            }
            Format::Json => Ok(Vec::new()),
            Format::Csv => csv_lines([CSV_HEADER.map(String::from).to_vec()]),
        }
    }

    pub fn entry(&self, finding: &Finding, saved: &Saved) -> Result<Vec<u8>> {
        match self.format {
            Format::Table => Ok(self.table(finding).into()),
            Format::Json => self.json(finding, saved),
            Format::Csv => self.csv(finding),
        }
    }

    fn row(&self, image: &str, name: &str, numbers: [String; 5]) -> String {
        let Self { image_column, name_column, .. } = *self;
        let numbers: String = numbers.iter().map(|number| format!("{number:>7}")).collect();
        let row = format!("{:image_column$}  {:name_column$}{numbers}", printable(image), printable(name));
        format!("{}\n", row.trim_end())
    }

    fn table(&self, finding: &Finding) -> String {
        let image = finding.input.path.to_string_lossy();
        if finding.detections.boxes.is_empty() {
            return self.row(&image, "(nothing found)", Default::default());
        }
        let rows = finding.detections.boxes.iter().map(|found| {
            let [left, top, right, bottom] = found.bounds.map(|edge| format!("{edge:.0}"));
            self.row(&image, &self.names[found.class], [format!("{:.2}", found.score), left, top, right, bottom])
        });
        rows.collect()
    }

    fn json(&self, finding: &Finding, saved: &Saved) -> Result<Vec<u8>> {
        let Finding { input, width, height, detections } = finding;
        let line = JsonLine::new(input.path.to_string_lossy(), [*width, *height], detections, self.names);
        JsonLine { saved: Some(saved), ..line }.to_bytes()
    }

    /// A photo without boxes has one row with those cells empty, so that it differs from a photo that was not read.
    fn csv(&self, finding: &Finding) -> Result<Vec<u8>> {
        // With `./` a path still leads to its photo.
        let image = csv_text(&finding.input.path.to_string_lossy(), "./");
        let mut photo = vec![image, finding.width.to_string(), finding.height.to_string()];
        if finding.detections.boxes.is_empty() {
            photo.resize(CSV_HEADER.len(), String::new());
            return csv_lines([photo]);
        }
        csv_lines(finding.detections.boxes.iter().map(|found| {
            let class =
                [found.class.to_string(), csv_text(&self.names[found.class], "'"), format!("{:.4}", found.score)];
            [&photo[..], &class, &found.bounds.map(|edge| format!("{edge:.1}"))].concat()
        }))
    }
}

fn column_width(header: &str, cells: impl Iterator<Item = impl AsRef<str>>) -> usize {
    let widths = cells.map(|cell| printable(cell.as_ref()).chars().count());
    widths.filter(|&width| width <= WIDEST_COLUMN).fold(header.len(), usize::max)
}

/// Keeps a name from acting in a spreadsheet or in a terminal.
fn csv_text(text: &str, guard: &str) -> String {
    let guarded = inert_cell(text, guard);
    if std::io::stdout().is_terminal() { printable(&guarded) } else { guarded }
}
