// For `kernels/train/max_pool.cu`.

kernel_structs! {
    struct LinePoolParams {
        input: Map,
        output: Map,
        /// These two are null in the forward pass.
        output_gradient: Map,
        target: TargetMap,
        sides: MapSides,
        down: i32,
    }
}
