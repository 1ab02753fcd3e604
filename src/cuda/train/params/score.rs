// For `kernels/train/score.cu`.

kernel_constants! {
    SCORE_MAX_LEVELS = 8;
    /// The loss's own; `score.rs` checks that they agree.
    SCORE_CLAIMS = 10;

    BOX_LOSS_PIOU2 = 0;
    BOX_LOSS_PIOU = 1;
    BOX_LOSS_CIOU = 2;
    BOX_LOSS_GIOU = 3;
    BOX_LOSS_DIOU = 4;
    BOX_LOSS_EIOU = 5;
    BOX_LOSS_SIOU = 6;
}

kernel_structs! {
    /// The step header's `truths` lead to this, and the whole batch's truths follow in order.
    struct TruthsHeader {
        count: u32,
        padding: Array<u32, 3>,
    }

    struct StagedTruth {
        bounds: Array<f32, 4>,
        image: i32,
        class_index: i32,
        /// The bits of the highest overlap and fit among the anchors that answer for it, which the card raises from 0.
        peak_overlap: u32,
        peak_fit: u32,
    }

    /// What the truths want of an anchor.
    struct Claims {
        /// The bits of the highest overlap, then the complement of that truth's index.
        closest: u64,
        /// A truth's index, or a negative mark for none or for several.
        claimant: i32,
        padding: i32,
    }

    struct Answer {
        /// Negative for none.
        truth: i32,
        /// The root of its score for the truth's class, times the sixth power of their overlap.
        fit: f32,
    }

    struct ScoreLevel {
        boxes: Map,
        classes: Map,
        box_gradient: Map,
        class_gradient: Map,
        first_anchor: i32,
        height: i32,
        width: i32,
        stride: f32,
    }

    /// Each kernel gets null for what it does not touch. Scratch is `[image][anchor]`.
    struct ScoreParams {
        upload: Ptr<u8>,
        levels: Array<ScoreLevel, SCORE_MAX_LEVELS>,
        level_count: i32,
        anchors: i32,
        classes: i32,
        class_chunks: i32,
        /// Scratch: left, top, right and bottom in cells of the level, and the box loss's slopes along them.
        bounds: Ptr<f32>,
        slopes: Ptr<f32>,
        claims: Ptr<Claims>,
        answers: Ptr<Answer>,
        /// The three terms and the weight: `[block][image]` from `score_terms`, and `[image]` for `score_gradient`.
        sums: Ptr<f32>,
        box_loss: i32,
        focus: f32,
        gains: Array<f32, 3>,
        smallest_side: f32,
    }
}
