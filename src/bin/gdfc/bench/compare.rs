//! Holds a run against an earlier one's JSON.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::case::{Case, Identity, Stage};
use super::entry::Entry;
use crate::machine::Machine;
use crate::terminal;

/// The places in an entry's JSON, besides its identity and its weights, that say how much work was timed.
const WORKLOAD: [&str; 9] = [
    "/classes",
    "/settings/source",
    "/frame",
    "/settings/conf",
    "/settings/iou",
    "/settings/max_det",
    "/data",
    "/arithmetic",
    "/cached_photos",
];

#[derive(Deserialize)]
struct Record {
    #[serde(flatten)]
    identity: Identity,
    card: Option<String>,
    threads: Option<usize>,
    #[serde(flatten)]
    rest: Value,
}

impl Record {
    fn median(&self, stage: Stage) -> Option<f64> {
        self.rest[stage.key() + "_ms"]["median"].as_f64()
    }

    /// How the entry's workload differs, as far as this record tells.
    fn differences(&self, entry: &Entry) -> Result<Vec<String>> {
        // Through text, as the record came, since `to_value` would widen an `f32` to other digits.
        let entry: Value = serde_json::from_slice(&serde_json::to_vec(entry)?)?;
        // A record without a hash knows its weights only by their path.
        let weights = if self.rest["weights_hash"].is_string() { "/weights_hash" } else { "/weights" };
        let difference = |place: &str| {
            let (old, new, name) = (self.rest.pointer(place)?, entry.pointer(place)?, place.rsplit('/').next()?);
            (old != new).then(|| format!("{name} {old} to {new}"))
        };
        Ok([weights].into_iter().chain(WORKLOAD).filter_map(difference).collect())
    }
}

pub struct Earlier {
    file: PathBuf,
    records: Vec<Record>,
}

impl Earlier {
    pub fn read(file: &Path, machine: &Machine) -> Result<Self> {
        if let Some(why) = machine.times_withheld {
            anyhow::bail!("--compare needs times, but {why}");
        }
        let name = file.display();
        let reader = BufReader::new(File::open(file).with_context(|| format!("cannot read {name}"))?);
        let mut records: Vec<Record> = serde_json::from_reader(reader)
            .with_context(|| format!("{name} is not the output of gdfc bench --json"))?;
        records.retain(|record| record.median(record.identity.stages()[0]).is_some());
        if records.iter().any(|record| (&record.card, record.threads) != (&machine.card, machine.threads)) {
            terminal::note(format_args!("warning: {name} is from another device or thread count"));
        }
        Ok(Self { file: file.into(), records })
    }

    /// Says before any timing that there will be nothing to compare.
    pub fn check_overlap(&self, cases: &[Case]) -> Result<()> {
        let overlaps = cases.iter().any(|case| self.records.iter().any(|record| record.identity == case.identity));
        ensure!(overlaps, "{} has times for none of these models, sizes and batches", self.file.display());
        Ok(())
    }

    /// Fails if a median has grown by more than `tolerance` percent.
    pub fn check(mut self, entries: &[Entry], tolerance: u32) -> Result<()> {
        let (mut compared, mut regressions) = (0, 0);
        for entry @ Entry { identity, .. } in entries {
            // Two files of one architecture are the same case twice, so each record serves once.
            let Some(record) = self.records.extract_if(.., |record| record.identity == *identity).next() else {
                terminal::note(format_args!("new     {identity}"));
                continue;
            };
            let differences = record.differences(entry)?.join(", ");
            if !differences.is_empty() {
                terminal::note(format_args!("warning: {identity} has another workload now: {differences}"));
            }
            for stage in identity.stages() {
                let Some((old, new)) = record.median(stage).zip(entry.latency(stage).median) else { continue };
                let is_slower = new > old * (1.0 + f64::from(tolerance) / 100.0);
                compared += 1;
                regressions += usize::from(is_slower);
                let (verdict, stage) = (if is_slower { "SLOWER" } else { "ok" }, stage.name());
                let change = 100.0 * (new / old - 1.0);
                terminal::note(format_args!("{verdict:8}{identity}, {stage}: {old:.3} to {new:.3} ms ({change:+.1}%)"));
            }
        }
        ensure!(
            regressions == 0,
            "{regressions} of {compared} medians are over {tolerance}% slower than in {}",
            self.file.display()
        );
        Ok(())
    }
}
