//! Launches `kernels/train/conv.cu`.

use super::launch::Builder;
use crate::gradient::step::{Conv, ConvFilterGradient, ConvInputGradient};
use crate::{Error, Result};

pub fn forward(_builder: &mut Builder, _step: &Conv) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn input_gradient(_builder: &mut Builder, _step: &ConvInputGradient) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn filter_gradient(_builder: &mut Builder, _step: &ConvFilterGradient) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}
