// For `kernels/train/norm.cu`.

kernel_constants! {
    /// Pixels that a thread loads before it uses the first.
    NORM_PIXELS = 4;
    NORM_RESIDENT_BLOCKS = 2;
}

kernel_structs! {
    /// All null for no norm.
    struct NormArrays {
        mean: Ptr<f32>,
        variance: Ptr<f32>,
        weight: Ptr<f32>,
        bias: Ptr<f32>,
        epsilon: f32,
    }

    /// Each pass over a map takes what it needs of these.
    struct NormParams {
        columns: Columns,
        pixels: i32,
        input: Map,
        /// The residual or null, or else the output's gradient.
        other: Map,
        norm: NormArrays,
        silu: i32,
        /// `[channel][2]`, or null. What the batch's statistics add to the input's gradient: a constant, and a factor
        /// on the input.
        corrections: Ptr<f32>,
        target: TargetMap,
        shares: Shares,
    }

    struct MomentsParams {
        shares: Shares,
        pixels: f32,
        momentum: f32,
        mean: Ptr<f32>,
        variance: Ptr<f32>,
        running_mean: Ptr<f32>,
        running_variance: Ptr<f32>,
    }

    /// The last three may be null.
    struct NormTotalsParams {
        shares: Shares,
        pixels: f32,
        norm: NormArrays,
        weight_gradient: Ptr<f32>,
        bias_gradient: Ptr<f32>,
        corrections: Ptr<f32>,
    }
}
