//! Launches `kernels/train/score.cu`, which scores the head against a batch's truths.

use bytemuck::Zeroable;

use super::arrays::add_up;
use super::launch::{Binder, Builder, config};
use super::params::{
    Answer, BOX_LOSS_CIOU, BOX_LOSS_DIOU, BOX_LOSS_EIOU, BOX_LOSS_GIOU, BOX_LOSS_PIOU, BOX_LOSS_PIOU2, BOX_LOSS_SIOU,
    Claims, SCORE_CLAIMS, SCORE_MAX_LEVELS, ScoreLevel, ScoreParams, StagedTruth, TEAM_BLOCK, TruthsHeader,
};
use super::upload::Upload;
use crate::Result;
use crate::autodiff::step::{Level, Score};
use crate::autodiff::{BoxLoss, Example, Loss, Truth};
use crate::cuda::abi::{CHUNK, plain_data};
use crate::error::require;

/// So many of each image's truths claim anchors at once, on average. More wait their turn.
const CLAIMING_BLOCKS: usize = 32;
const _: () = assert!(SCORE_CLAIMS == Loss::CLAIMS);

plain_data!(TruthsHeader: 16, StagedTruth: 32);

/// What all the launches are told.
#[derive(Clone)]
struct Head {
    levels: Vec<Level>,
    unbound: ScoreParams,
}

impl Head {
    fn new(builder: &Builder, Score { levels, classes, loss, .. }: &Score) -> Self {
        let box_loss = match loss.boxes {
            BoxLoss::Piou2 => BOX_LOSS_PIOU2,
            BoxLoss::Piou => BOX_LOSS_PIOU,
            BoxLoss::Ciou => BOX_LOSS_CIOU,
            BoxLoss::Giou => BOX_LOSS_GIOU,
            BoxLoss::Diou => BOX_LOSS_DIOU,
            BoxLoss::Eiou => BOX_LOSS_EIOU,
            BoxLoss::Siou => BOX_LOSS_SIOU,
        };
        let mut unbound = ScoreParams {
            level_count: levels.len() as i32,
            classes: *classes as i32,
            class_chunks: classes.div_ceil(CHUNK) as i32,
            box_loss: box_loss as i32,
            focus: loss.focus,
            gains: loss.gains,
            smallest_side: Loss::SMALLEST_SIDE,
            ..Zeroable::zeroed()
        };
        for (place, level) in unbound.levels.iter_mut().zip(levels) {
            let (shape, first_anchor, stride) = (builder.shape(level.logits[0]), unbound.anchors, level.stride as f32);
            *place =
                ScoreLevel { first_anchor, height: shape.height as i32, width: shape.width as i32, stride, ..*place };
            unbound.anchors += shape.pixels() as i32;
        }
        Self { levels: levels.clone(), unbound }
    }

    /// `bind` adds what this kernel touches beside the logits and the upload.
    fn launch(
        &self,
        builder: &mut Builder,
        kernel: &str,
        grid: [usize; 3],
        bind: impl Fn(&mut Binder, &mut ScoreParams) + Send + 'static,
    ) {
        let Self { levels, unbound } = self.clone();
        builder.launch(config("train/score", kernel, grid, TEAM_BLOCK), move |binder| {
            let mut params = unbound;
            params.upload = binder.upload();
            for (place, level) in params.levels.iter_mut().zip(&levels) {
                [place.boxes, place.classes] = level.logits.map(|view| binder.read_map(view));
            }
            bind(binder, &mut params);
            params
        });
    }
}

/// The truths' peaks lie in the upload, which no binder tracks. The answers order the launches that touch them.
pub fn lower(builder: &mut Builder, score: &Score) -> Result<()> {
    require!(score.levels.len() <= SCORE_MAX_LEVELS, "a GPU scores heads of {SCORE_MAX_LEVELS} levels at most");
    let (head, batch, sums) = (Head::new(builder, score), builder.program.batch, score.sums);
    let anchors = head.unbound.anchors as usize;
    let [bounds, slopes] = [(); 2].map(|()| builder.scratch::<f32>(4 * batch * anchors));
    let (claims, answers) = (builder.scratch::<Claims>(batch * anchors), builder.scratch::<Answer>(batch * anchors));
    let [by_side, by_anchor] = [4 * anchors, anchors].map(|items| [items.div_ceil(TEAM_BLOCK), batch, 1]);
    let partials = builder.zeros(by_anchor[0] * sums.length);

    head.launch(builder, "score_decode", by_side, move |binder, params| {
        (params.bounds, params.claims) = (binder.write(bounds), binder.write(claims));
    });
    head.launch(builder, "score_claim", [CLAIMING_BLOCKS * batch, 1, 1], move |binder, params| {
        (params.bounds, params.claims) = (binder.read(bounds), binder.write(claims));
    });
    head.launch(builder, "score_settle", by_anchor, move |binder, params| {
        (params.bounds, params.claims) = (binder.read(bounds), binder.read(claims));
        params.answers = binder.write(answers);
    });
    head.launch(builder, "score_terms", by_anchor, move |binder, params| {
        (params.bounds, params.answers) = (binder.read(bounds), binder.read(answers));
        (params.slopes, params.sums) = (binder.write(slopes), binder.write_array(partials));
    });
    add_up(builder, partials, by_anchor[0], sums, false);

    if let Some(gradients) = score.levels.iter().map(|level| level.gradients).collect::<Option<Vec<_>>>() {
        head.launch(builder, "score_gradient", by_anchor, move |binder, params| {
            (params.answers, params.slopes) = (binder.read(answers), binder.read(slopes));
            params.sums = binder.read_array(sums);
            for (place, views) in params.levels.iter_mut().zip(&gradients) {
                [place.box_gradient, place.class_gradient] = views.map(|view| binder.write_map(view));
            }
        });
    }
    Ok(())
}

/// Returns the step header's `truths`.
pub fn stage(examples: &[Example], upload: &mut Upload) -> Result<u64> {
    let count = examples.iter().map(|example| example.truths.len()).sum::<usize>() as u32;
    let start = upload.push(&[TruthsHeader { count, padding: [0; 3] }])?;
    for (image, example) in (0..).zip(examples) {
        for &Truth { class, bounds } in &example.truths {
            upload.push(&[StagedTruth { bounds, image, class_index: class as i32, peak_overlap: 0, peak_fit: 0 }])?;
        }
    }
    Ok(start)
}
