// For `kernels/train/attention.cu`.

kernel_structs! {
    struct AttentionGradientParams {
        forward: AttentionParams,
        output_gradient: Map,
        target: TargetMap,
        /// `[image][head][query][2]`, with the queries padded to whole tiles: its `log_totals`, and its output's dot
        /// product with that output's gradient.
        notes: Ptr<f32>,
    }
}
