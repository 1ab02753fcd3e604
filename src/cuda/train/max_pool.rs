//! Launches `kernels/train/max_pool.cu`.

use super::launch::Builder;
use crate::gradient::step::{MaxPool, MaxPoolGradient};
use crate::{Error, Result};

pub fn forward(_builder: &mut Builder, _step: &MaxPool) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn gradient(_builder: &mut Builder, _step: &MaxPoolGradient) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}
