// For `kernels/train/conv.cu` and `conv_filter_gradient.cu`.

kernel_constants! {
    /// One warpgroup.
    PRODUCT_THREADS = 128;
    /// Rows of one warpgroup's product, and of a square of `GEMM_DEPTH` columns in shared memory.
    SLAB_ROWS = 64;
    /// A card without asynchronous copies has one fewer.
    PRODUCT_STAGES = 3;
    /// Slabs of pixels in a convolution's tile.
    CONV_SLABS = 2;
    /// The 27 values of an image under a 3x3 filter, in whole steps.
    IMAGE_DEPTH = 32;
    PACK_THREADS = 128;
    /// Outputs that one warp packs.
    PACK_OUTPUTS = 8;
}

kernel_variants! {
    /// Channels of a tile, widest first; blocks that share a multiprocessor.
    CONV_TILES: 2 = [[128, 2], [96, 2], [64, 3], [32, 4], [16, 4], [8, 4]];
    /// The same for a filter's gradient, whose tile has one or two slabs of the filter's rows.
    FILTER_GRADIENT_TILES: 2 = [[128, 2], [64, 3], [32, 3], [16, 3], [8, 3]];
    /// The same for the kinds of `product.cuh`: both products with an image, a shallow convolution, and a short
    /// filter's gradient. The plain tiles that are narrower than the short ones use no `wgmma` anyway.
    IMAGE_TILES: 2 = [[32, 4], [16, 4]];
    SHALLOW_TILES: 2 = [[64, 3]];
    SHORT_TILES: 2 = [[128, 2], [64, 3]];
}

kernel_structs! {
    /// Makes the FP16 matrix `[image][output][tap][input]` of a convolution, or of its input's gradient.
    struct PackParams {
        weights: Ptr<f32>,
        /// Where each of the matrix's taps starts among an image's weights.
        tap_starts: Array<i32, 9>,
        input_stride: i32,
        output_stride: i32,
        image_stride: i32,
        inputs: i32,
        outputs: i32,
        depth: i32,
        matrix: Map,
    }

    struct ConvParams {
        /// The filter, as a matrix for each image or one for all. With four phases, each is the part of a filter of
        /// stride 2 that reaches one pixel of every 2x2 in the target.
        phases: Array<GemmParams, 4>,
        phase_count: i32,
        matrix_pitch: i32,
        /// Pixels that share a matrix.
        span: i32,
        target: TargetMap,
        target_height: i32,
        target_width: i32,
        /// Whether the target holds FP32.
        precise: i32,
        /// Of the results and their squares, or null.
        shares: Shares,
    }

    struct FilterGradientParams {
        gemm: GemmParams,
        output_gradient: Map,
        /// Pixels that share a filter, and those of them that one block takes.
        span: i32,
        part_pixels: i32,
        /// The filter's taps times its inputs.
        rows: i32,
        /// `[part][image][row][output]`.
        parts: Ptr<f32>,
    }
}
