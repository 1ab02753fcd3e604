//! The training kernels' parameters, stated once as in `../../params.rs`. `build.rs` turns each file here into the
//! header `params/NAME.cuh`, so editing one recompiles only the kernels that include it.

use bytemuck::Zeroable;

use crate::cuda::abi::*;

include!("collage.rs");
include!("common.rs");
include!("score.rs");

plain_data!(StepHeader: 24);
