// For `kernels/train/attention.cu`.

kernel_structs! {
    /// Each kernel gets null for what it does not touch.
    struct AttentionGradientParams {
        forward: AttentionParams,
        output_gradient: Map,
        target: TargetMap,
        /// `[image][head][query][2]`, with the queries padded to whole tiles: its `log_totals`, and its output's dot
        /// product with that output's gradient.
        notes: Ptr<f32>,
        /// The scores' gradient, as `[image][head][key][query]`. The queries are padded to sixteens, within which
        /// they lie as lanes hold them: 0, 1, 8, 9, 2, 3, 10, 11 and so on.
        slopes: Map,
    }
}
