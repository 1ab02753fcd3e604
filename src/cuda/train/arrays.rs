//! Launches `kernels/train/arrays.cu`.

use super::launch::Builder;
use crate::gradient::step::{Apply, ApplyGradient, Contract};
use crate::{Error, Result};

pub fn contract(_builder: &mut Builder, _step: &Contract) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn apply(_builder: &mut Builder, _step: &Apply) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn apply_gradient(_builder: &mut Builder, _step: &ApplyGradient) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}
