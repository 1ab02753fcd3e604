//! Launches `kernels/train/elementwise.cu`.

use super::launch::Builder;
use crate::gradient::step::{Combine, Pool, Resize};
use crate::{Error, Result};

pub fn combine(_builder: &mut Builder, _step: &Combine) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn pool(_builder: &mut Builder, _step: &Pool) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}

pub fn resize(_builder: &mut Builder, _step: &Resize) -> Result<()> {
    Err(Error::Invalid("a GPU cannot train yet".into()))
}
