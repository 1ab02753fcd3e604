//! Launches `kernels/train/score.cu`, which scores the head against a batch's truths.

use super::launch::Builder;
use super::upload::Upload;
use crate::gradient::Example;
use crate::gradient::step::Score;
use crate::{Error, Result};

pub fn lower(_builder: &mut Builder, _score: &Score) {}

/// Returns the step header's `truths`.
pub fn stage(_examples: &[Example], _upload: &mut Upload) -> Result<u64> {
    Err(Error::Invalid("a GPU cannot score a head yet".into()))
}
