//! Launches `kernels/train/update.cu`.

use super::launch::Builder;

pub fn lower(_builder: &mut Builder) {}
