//! Launches `kernels/train/collage.cu`, which draws a batch's collages into the input.

use super::launch::Builder;
use super::upload::Upload;
use crate::cuda::driver::Stream;
use crate::gradient::Example;
use crate::{Error, Result};

/// Adds the launches that fill `builder.program.input.view`.
pub fn lower(_builder: &mut Builder) {}

/// The photos that are on the card.
#[derive(Default)]
pub struct Photos {}

impl Photos {
    /// Returns the step header's `collages`.
    pub fn stage(&mut self, _stream: &Stream, _examples: &[Example], _upload: &mut Upload) -> Result<u64> {
        Err(Error::Invalid("a GPU cannot draw collages yet".into()))
    }
}
