//! `gdfc data check` and `gdfc data split`, and what they share with `gdfc val`.

mod check;
pub mod faults;
mod split;
mod survey;

use std::path::Path;

use anyhow::{Result, ensure};
use clap::Subcommand;
use gdfc::data::DataSet;

use crate::files::ReportOptions;
use crate::options::WrongUsage;

/// Check or split a labelled set of photos
#[derive(Subcommand)]
#[command(after_help = "Example:\n  gdfc data check field/")]
pub enum Data {
    Check(check::Check),
    Split(split::Split),
}

impl Data {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Check(command) => command.run(),
            Self::Split(command) => command.run(),
        }
    }
}

pub fn ensure_outside(set: &DataSet, path: &Path) -> Result<()> {
    let refusal = || format!("{} is inside the data set, which is read-only: choose another --out", path.display());
    ensure!(!set.holds(path), WrongUsage(refusal()));
    Ok(())
}

/// [`ReportOptions::prepare`] for files about a set, which may not lie in it.
pub fn prepare_report(report: &ReportOptions, set: &DataSet, names: &[&str]) -> Result<()> {
    report
        .out
        .iter()
        .try_for_each(|folder| names.iter().try_for_each(|name| ensure_outside(set, &folder.join(name))))?;
    report.prepare(names)
}
