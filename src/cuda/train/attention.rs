//! Launches `kernels/train/attention.cu`.

use super::launch::Builder;
use crate::gradient::step::{Attention, AttentionGradient};
use crate::{Error, Result};

pub fn forward(_builder: &mut Builder, _step: &Attention) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn gradient(_builder: &mut Builder, _step: &AttentionGradient) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}
