//! Launches `kernels/train/sample.cu`.

use super::launch::Builder;
use crate::gradient::step::{Sample, SampleGradient};
use crate::{Error, Result};

pub fn forward(_builder: &mut Builder, _step: &Sample) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn gradient(_builder: &mut Builder, _step: &SampleGradient) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}
