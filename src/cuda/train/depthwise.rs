//! Launches `kernels/train/depthwise.cu`.

use super::launch::Builder;
use crate::gradient::step::{Depthwise, DepthwiseFilterGradient};
use crate::{Error, Result};

pub fn forward(_builder: &mut Builder, _step: &Depthwise) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn filter_gradient(_builder: &mut Builder, _step: &DepthwiseFilterGradient) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}
