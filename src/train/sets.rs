//! The two splits that a run reads.

use std::path::{Path, PathBuf};

use crate::data::{DataSet, Sample};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub struct Sets {
    /// Absolute, so that a run can be resumed from any folder.
    pub path: PathBuf,
    pub train: DataSet,
    /// With the classes of `train`.
    pub val: DataSet,
}

impl Sets {
    /// Reads the labels of the `train` and `val` splits, as [`DataSet::open_split`] does.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = |name| {
            DataSet::open_split(path, Some(name)).map_err(|error| match error {
                Error::File { path, problem } if problem.contains("has no split") => {
                    Error::File { path, problem: format!("{problem}; gdfc data split makes train and val") }
                }
                other => other,
            })
        };
        let (train, mut val) = (open("train")?, open("val")?);
        val.adopt_names(&train.names)?;
        Ok(Self { path: std::path::absolute(path).unwrap_or(path.into()), train, val })
    }

    /// One a class.
    pub fn names(&self) -> &[String] {
        &self.train.names
    }

    /// So large a share of the training photos. They are spread evenly, as a split is often sorted by class.
    pub fn training_samples(&self, fraction: f64) -> Vec<Sample> {
        let all = &self.train.splits[0].samples;
        let count = ((all.len() as f64 * fraction).round() as usize).max(1).min(all.len());
        (0..count).map(|index| all[index * all.len() / count].clone()).collect()
    }
}
