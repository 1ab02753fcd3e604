//! Showing a set's faults.

use anyhow::{Result, ensure};
use gdfc::data::{Fault, Severity};
use serde_json::{Value, json};

use crate::terminal::{self, printable};

/// One odd exporter can give every box a warning.
const MOST_NOTED: usize = 10;

/// Errors first, then by file and line.
pub struct Faults(Vec<Fault>);

impl Faults {
    pub fn new(mut faults: Vec<Fault>) -> Self {
        faults.sort();
        // A photo may be listed twice.
        faults.dedup();
        Self(faults)
    }

    fn of(&self, severity: Severity) -> impl Iterator<Item = &Fault> {
        self.0.iter().filter(move |fault| fault.severity == severity)
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.of(severity).count()
    }

    /// At most so many lines of each severity, and then how many more there are.
    pub fn lines(&self, most: usize) -> Vec<String> {
        let mut lines = Vec::new();
        for (severity, word) in [(Severity::Error, "error"), (Severity::Warning, "warning")] {
            lines.extend(self.of(severity).take(most).map(|fault| printable(&format!("{word}: {fault}"))));
            let more = self.of(severity).skip(most).count();
            lines.extend((more > 0).then(|| format!("{word}s not shown: {more}; gdfc data check lists them all")));
        }
        lines
    }

    /// For commands whose result is something else.
    pub fn note(&self) {
        self.lines(MOST_NOTED).into_iter().for_each(terminal::note);
    }

    pub fn json(&self) -> Value {
        let entry = |Fault { severity, file, line, problem }: &Fault| {
            let file = file.to_string_lossy();
            json!({"severity": severity, "file": file, "line": line, "problem": problem})
        };
        self.0.iter().map(entry).collect()
    }

    /// A result that lacks part of its input must not pass for a whole one.
    pub fn ensure_no_errors(&self) -> Result<()> {
        let errors = self.count(Severity::Error);
        ensure!(errors == 0, "errors in the data set: {errors}; what they name was left out");
        Ok(())
    }
}
