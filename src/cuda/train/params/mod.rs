//! The training kernels' parameters, stated once as in `../../params.rs`. `build.rs` turns each file here into the
//! header `params/NAME.cuh`, so editing one recompiles only the kernels that include it.

use bytemuck::Zeroable;

use crate::cuda::abi::*;

include!("arrays.rs");
include!("attention.rs");
include!("collage.rs");
include!("common.rs");
include!("conv.rs");
include!("depthwise.rs");
include!("elementwise.rs");
include!("max_pool.rs");
include!("norm.rs");
include!("sample.rs");
include!("score.rs");
include!("sums.rs");
include!("update.rs");

plain_data!(StepHeader: 24);
