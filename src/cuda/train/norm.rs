//! Launches `kernels/train/norm.cu`.

use super::launch::Builder;
use crate::gradient::step::{Moments, Normalise, NormaliseGradient};
use crate::{Error, Result};

pub fn moments(_builder: &mut Builder, _step: &Moments) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn forward(_builder: &mut Builder, _step: &Normalise) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn gradient(_builder: &mut Builder, _step: &NormaliseGradient) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}
