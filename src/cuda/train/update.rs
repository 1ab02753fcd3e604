//! Launches `kernels/train/update.cu`.

use std::ops::Range;

use bytemuck::Zeroable;

use super::launch::{Builder, config};
use super::params::{TEAM_BLOCK, UPDATE_WIDTH, UpdateHeader, UpdateParams, UpdateSegment};
use super::upload::Upload;
use crate::Result;
use crate::autodiff::step::Space;
use crate::autodiff::{Group, Optimizer, Update};
use crate::cuda::abi::plain_data;
use crate::cuda::driver::Stream;

const FILE: &str = "train/update";
/// They fill the largest card. A number that depended on the card would change the norm's last bit.
const MOST_BLOCKS: usize = 1024;

plain_data!(UpdateHeader: 48, UpdateSegment: 16);

pub fn lower(builder: &mut Builder) {
    let spaces = [Space::Parameters, Space::Gradients, Space::FirstMoments, Space::SecondMoments, Space::Average];
    let spaces @ [_, gradients, ..] = spaces.map(|space| builder.program.whole(space));
    let units = gradients.length / UPDATE_WIDTH;
    let grid = [units.div_ceil(TEAM_BLOCK).clamp(1, MOST_BLOCKS), 1, 1];
    let (squares, units) = (builder.zeros(grid[0]), units as u32);
    builder.summary.layers = vec!["update".into()];
    builder.launch(config(FILE, "gradient_squares", grid, TEAM_BLOCK), move |binder| UpdateParams {
        header: binder.upload(),
        squares: binder.write_array(squares),
        gradients: binder.read_array(gradients),
        units,
        ..Zeroable::zeroed()
    });
    builder.launch(config(FILE, "update", grid, TEAM_BLOCK), move |binder| {
        let (header, squares) = (binder.upload(), binder.read_array(squares));
        let [parameters, gradients, firsts, seconds, averages] = spaces.map(|space| binder.write_array(space));
        UpdateParams { header, squares, parameters, gradients, firsts, seconds, averages, units }
    });
}

/// Fills an empty upload.
pub fn stage(update: &Update, segments: &[(Range<usize>, Group)], upload: &mut Upload) -> Result<()> {
    let &Update { optimizer, loss_scale, clip, average_decay, .. } = update;
    let (adam, betas, corrections) = match optimizer {
        Optimizer::Sgd { momentum } => (0, [momentum, 0.0], [1.0; 2]),
        Optimizer::AdamW { betas, corrections } => (1, betas, corrections),
    };
    upload.push(&[UpdateHeader {
        norm: 0.0,
        loss_scale,
        clip,
        average_decay,
        adam,
        betas,
        corrections,
        adam_epsilon: Optimizer::ADAM_EPSILON,
        segments: segments.len() as u32,
        padding: 0,
    }])?;
    for (range, group) in segments {
        let (end, pace) = ((range.end / UPDATE_WIDTH) as u32, update.pace(*group));
        let [rate, decay] = pace.unwrap_or_default();
        upload.push(&[UpdateSegment { end, learns: pace.is_some().into(), rate, decay }])?;
    }
    Ok(())
}

/// The gradients' norm, once the update has run with its upload at this address.
pub fn norm(stream: &Stream, upload: u64) -> Result<f32> {
    Ok(stream.read::<UpdateHeader>(upload, 1)?[0].norm)
}
