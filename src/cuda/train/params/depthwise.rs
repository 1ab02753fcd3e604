// For `kernels/train/depthwise.cu`.

kernel_constants! {
    /// Pixels of a column that a thread takes at once. Every level of a 640-pixel input is a multiple.
    PATCH_ROWS = 5;
    DEPTHWISE_RESIDENT_BLOCKS = 2;
}

kernel_variants! {
    /// The filter's side; channels of a thread, whose taps all stay in registers.
    DEPTHWISE_SHAPES: 2 = [[1, 4], [3, 4], [5, 2]];
}

kernel_structs! {
    struct DepthwiseParams {
        columns: Columns,
        input: Map,
        height: i32,
        width: i32,
        /// Of the whole batch.
        patches: i32,
        /// For the filter.
        taps: Ptr<f32>,
        turned: i32,
        bias: Ptr<f32>,
        target: TargetMap,
        /// For its gradient. The parts are `[block][tap][channel]`.
        output_gradient: Map,
        parts: Ptr<f32>,
    }
}
