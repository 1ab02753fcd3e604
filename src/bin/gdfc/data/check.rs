//! `gdfc data check`: what a set holds, and what is wrong with it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use gdfc::Runner;
use gdfc::data::{DataSet, Severity};
use serde_json::json;

use super::prepare_report;
use super::survey::{Counts, Entry, Survey};
use crate::files::{ReportOptions, csv_lines};
use crate::options::count_up_to;
use crate::plot::grids::{BINS, Histogram};
use crate::terminal::{self, printable};

const FILES: [&str; 4] = ["centres.svg", "centres.csv", "sizes.svg", "sizes.csv"];

/// Count a set's photos and boxes, and report its faults and the photos that leak across its splits
#[derive(Args)]
#[command(after_help = "Example:\n  gdfc data check field/ --out report/")]
pub struct Check {
    /// The set's folder, data.yaml, classes.txt or COCO file
    data: PathBuf,

    /// Threads that decode photos [default: one a core]
    #[arg(long, value_name = "N", value_parser = count_up_to(Runner::MAX_THREADS))]
    threads: Option<usize>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    report: ReportOptions,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let set = DataSet::open(&self.data)?;
        prepare_report(&self.report, &set, &FILES)?;
        let Survey { entries, groups, faults } = Survey::of(&set, self.threads);
        let saved = self.report.write(&FILES, || plots(&entries));

        let counts = Counts::of_splits(set.splits.iter().map(|split| &*split.name), &entries, set.names.len());
        let mut duplicates = BTreeMap::<usize, Vec<&Entry>>::new();
        for (index, &first) in groups.iter().enumerate().filter(|&(index, &first)| first != index) {
            duplicates.entry(first).or_insert_with(|| vec![&entries[first]]).push(&entries[index]);
        }
        let leaks = |group: &&Vec<&Entry>| group.iter().any(|entry| entry.split != group[0].split);
        let place = |entry: &Entry| (entry.sample.photo.display().to_string(), &set.splits[entry.split].name);
        let (errors, warnings) = (faults.count(Severity::Error), faults.count(Severity::Warning));

        let printed = if self.json {
            let group = |group: &Vec<&Entry>| {
                let photos = group.iter().map(|entry| place(entry));
                let photos: Vec<_> = photos.map(|(image, split)| json!({"image": image, "split": split})).collect();
                json!({"across_splits": leaks(&group), "photos": photos})
            };
            terminal::print_json(&json!({
                "format": set.format.name(),
                "names": set.names,
                "images": entries.len(),
                "instances": entries.iter().flat_map(|entry| &entry.labels).filter(|label| !label.crowd).count(),
                "splits": counts,
                "errors": errors,
                "warnings": warnings,
                "faults": faults.json(),
                "duplicates": duplicates.values().map(group).collect::<Vec<_>>(),
            }))
        } else {
            let mut lines = vec![Counts::table(&counts, &set.names), String::new()];
            lines.extend(faults.lines(usize::MAX));
            for group in duplicates.values().filter(leaks) {
                let photos = group.iter().map(|entry| place(entry)).map(|(photo, split)| format!("{photo} ({split})"));
                lines.push(printable(&format!("duplicates across splits: {}", photos.collect::<Vec<_>>().join(", "))));
            }
            let (groups, across) = (duplicates.len(), duplicates.values().filter(leaks).count());
            let summary = format!("errors: {errors}, warnings: {warnings}, groups of duplicates: {groups}");
            lines.push(format!("format: {}, {summary}, across splits: {across}", set.format.name()));
            terminal::print(lines.join("\n"))
        };
        saved.and(faults.ensure_no_errors()).and(printed)
    }
}

/// As in Figure 2 of the GDFC-YOLO paper.
fn plots(entries: &[Entry]) -> Result<[Vec<u8>; 4]> {
    let boxes = || entries.iter().flat_map(|entry| entry.labels.iter().map(|label| label.shares(entry.size)));
    let centres = Histogram::of(boxes().map(|[x, y, ..]| [x, y]));
    let sizes = Histogram::of(boxes().map(|[.., width, height]| [width, height]));
    Ok([
        centres
            .draw("Box centres", ["x, as a share of the photo's width", "y, as a share of its height"], true)?
            .into(),
        table(&centres, ["x", "y"])?,
        sizes
            .draw("Box sizes", ["width, as a share of the photo's", "height, as a share of the photo's"], false)?
            .into(),
        table(&sizes, ["width", "height"])?,
    ])
}

/// A row for each cell, by its middle.
fn table(histogram: &Histogram, [across, down]: [&str; 2]) -> Result<Vec<u8>> {
    let middle = |bin: usize| format!("{:.4}", (bin as f64 + 0.5) / BINS as f64);
    let cells =
        (0..BINS).flat_map(|y| (0..BINS).map(move |x| vec![middle(x), middle(y), histogram.0[y][x].to_string()]));
    csv_lines([[across, down, "boxes"].map(String::from).to_vec()].into_iter().chain(cells))
}
