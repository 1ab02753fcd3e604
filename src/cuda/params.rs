// What the launchers and the kernels must agree on, stated once. `abi.rs` expands this file as Rust, and `build.rs`
// expands it as the header `params.cuh`, so the type names are those that both languages know.

kernel_constants! {
    /// Depth of one pipeline stage of the implicit GEMM, in FP16 elements.
    GEMM_DEPTH = 64;
    /// One for the inputs and one for the weights.
    WGMMA_COPYING_WARPS = 2;
    /// Shared memory for the barriers, and for aligning the stages after them.
    WGMMA_SPARE_BYTES = 1152;

    CHAIN_THREADS = 256;
    CHAIN_MAX_LOADS = 6;
    CHAIN_MAX_STAGES = 10;
    /// Rows that one thread of a depthwise stage computes. Odd, so that a row stride that suits a convolution suits it.
    DEPTHWISE_ROWS = 5;

    STAGE_CONV = 0;
    STAGE_DYNAMIC_CONV = 1;
    STAGE_DEPTHWISE = 2;
    STAGE_ELEMENTWISE = 3;
    STAGE_GATE = 4;
    STAGE_BOXES = 5;
    STAGE_SCORES = 6;
    STAGE_WEIGHTED_SUM = 7;

    /// The graph's own, for the kernels; `abi.rs` checks that they agree.
    BOX_BINS = 16;
    SAMPLE_GROUPS = 4;
    SCSA_HEADS = 4;
    SCSA_WINDOW = 7;
    SCSA_STRIP_TAPS = 9;

    SCSA_THREADS = 256;
    /// Channels that one warp sums.
    SCSA_WARP_CHANNELS = 32;

    WAVELET_MAX_THREADS = 192;
    WAVELET_CHANNELS = 16;
    /// The 2x2 Haar blocks that one thread computes.
    WAVELET_PATCH_HEIGHT = 2;
    WAVELET_PATCH_WIDTH = 4;
    /// In Haar blocks.
    WAVELET_HALO = 2;

    DYSAMPLE_THREADS = 128;
    /// Side of a block's square of input pixels.
    DYSAMPLE_TILE = 4;

    ATTENTION_WARPS = 4;
    ATTENTION_KEY_TILE = 64;

    POOL_THREADS = 512;
    POOL_CHANNELS = 16;
    /// Pixels that each pool looks to either side.
    POOL_REACH = 2;

    LETTERBOX_THREADS = 128;
    /// Rows that one thread resizes.
    LETTERBOX_ROWS = 8;
    NMS_THREADS = 1024;
    COMPARE_THREADS = 256;
    /// What a compared view holds: f16, or f32 for the other two.
    COMPARE_MAP = 0;
    COMPARE_BOXES = 1;
    COMPARE_SCORES = 2;

    CEILING_THREADS = 256;
    /// Products that a warp of the arithmetic ceiling has in flight.
    CEILING_CHAINS = 8;
}

kernel_variants! {
    /// Pixels and channels of a block; its warps along pixels, channels and depth; pipeline stages. A T4 has no
    /// asynchronous copy, and hides latency only with several blocks of two stages.
    GEMM_TILES: 6 = [
        [128, 128, 2, 2, 1, 3],
        [128, 128, 2, 2, 1, 2],
        [128, 64, 2, 2, 1, 3],
        [64, 64, 2, 2, 1, 4],
        [64, 64, 2, 2, 1, 2],
        [64, 32, 2, 1, 2, 4],
        [64, 32, 2, 1, 2, 2],
        [32, 64, 1, 2, 2, 5],
        [32, 32, 1, 1, 4, 6],
        [16, 32, 1, 1, 4, 8],
    ];
    /// Pixels and channels of a tile; warpgroups; pipeline stages; blocks that share a multiprocessor.
    WGMMA_TILES: 5 = [
        [256, 128, 2, 4, 1],
        [128, 128, 2, 3, 2],
        [128, 64, 2, 4, 2],
        [64, 128, 1, 4, 2],
        [64, 64, 1, 6, 2],
    ];
    /// The most key and value channels a head; how many warps share one tile of 16 queries.
    ATTENTION_SHAPES: 3 = [
        [32, 32, 1], [32, 32, 4], [32, 64, 1], [32, 64, 4], [64, 64, 1], [64, 64, 4], [80, 80, 1], [80, 80, 4],
    ];
    /// Channel groups a block; its 1x1 filters, of which the second sets a dynamic range.
    DYSAMPLE_SHAPES: 2 = [[1, 1], [4, 1], [1, 2], [4, 2]];
}

kernel_structs! {
    /// A channel view of a batch of NHWC maps.
    struct Map {
        data: Ptr<f16>,
        /// Elements from one pixel to the next.
        pitch: i32,
    }

    /// The first `split` channels go to one map and the rest to another. A null map is not written.
    struct Outputs {
        maps: Array<Map, 2>,
        split: i32,
    }

    /// 2^31 over the divisor, rounded up. Exact while the dividend times the divisor is under 2^31.
    struct Divisor {
        multiplier: u32,
    }

    struct GemmParams {
        input: Map,
        /// Half the size; its `coarse_chunks` come before the input's.
        coarse: Map,
        residual: Map,
        outputs: Outputs,
        weights: Ptr<f16>,
        bias: Ptr<f32>,
        input_height: i32,
        input_width: i32,
        height: i32,
        width: i32,
        /// Of the whole batch.
        pixels: i32,
        channels: i32,
        tap_rows: i32,
        tap_columns: i32,
        stride_y: i32,
        stride_x: i32,
        /// A chunk is 8 channels.
        tap_chunks: i32,
        by_tap_chunks: Divisor,
        by_tap_columns: Divisor,
        coarse_chunks: i32,
        /// A step is two chunks: the depth of one tensor-core instruction.
        steps: i32,
        silu: i32,
    }

    /// Sides are columns, rows and images.
    struct WgmmaParams {
        input: TensorMap,
        coarse: TensorMap,
        gemm: GemmParams,
        /// Of what the boxes cover: the output, or the coarse map if there is one.
        sides: Array<i32, 3>,
        box_sides: Array<i32, 3>,
        by_box_sides: Array<Divisor, 2>,
        /// Along each side.
        boxes: Array<u32, 3>,
        /// Input pixels from one pixel of a box to the next.
        step: i32,
        /// Boxes in a tile: four with a coarse map, and else one.
        parts: i32,
        /// What they bring to a stage.
        input_bytes: i32,
        channel_blocks: u32,
        tiles: u32,
        /// A slab is `GEMM_DEPTH` channels of one tap of one map.
        coarse_slabs: i32,
        tap_slabs: i32,
        slabs: i32,
    }

    /// The part of a map that a chain's block holds: its own tile, at this map's resolution, and a halo.
    struct Region {
        height: i32,
        width: i32,
        by_width: Divisor,
        /// From the tile's corner; zero or negative.
        top: i32,
        left: i32,
        tile_height: i32,
        tile_width: i32,
        map_height: i32,
        map_width: i32,
    }

    /// Where a region's pixel is written in shared memory: at `base + y * row + x / 2 * pair + x % 2 * odd` bytes,
    /// with each 16 channels `sixteen` bytes after the last. A negative base means nowhere.
    struct SharedTarget {
        base: i32,
        row: i32,
        pair: i32,
        odd: i32,
        sixteen: i32,
    }

    /// Where a stage reads for its pixel: at `base + y * row + x * pixel` bytes. A negative base means nowhere.
    struct SharedSource {
        base: i32,
        row: i32,
        pixel: i32,
    }

    struct ChainLoad {
        source: Map,
        /// Whether the source is half the size, and its pixels are to be repeated.
        upsampled: i32,
        region: Region,
        target: SharedTarget,
        chunks: i32,
        by_chunks: Divisor,
    }

    struct ChainStage {
        kind: i32,
        region: Region,
        channels: i32,
        /// A warp's share of a product: 16-pixel tiles by 8-channel tiles.
        warp_rows: i32,
        warp_columns: i32,
        /// Which of 8 neighbouring pixels each matrix row takes, 4 bits a row.
        pixel_order: u32,
        steps: i32,
        /// For each 8 input channels of each tap: a `SharedSource`'s base, then its `row | pixel << 16`.
        chunk_sources: Ptr<u32>,
        weights: Ptr<f16>,
        bias: Ptr<f32>,
        experts: i32,
        /// `[image][expert]`.
        routing: Ptr<f32>,
        /// What a stage that is no product reads. Only a weighted sum has more than one, each with its share.
        inputs: Array<SharedSource, 3>,
        shares: Array<f32, 3>,
        taps: Ptr<f32>,
        /// `[image][row, then column][channel]`; null for ECA.
        strip_gates: Ptr<f16>,
        /// `[image][channel]`.
        channel_gates: Ptr<f16>,
        silu: i32,
        residual: SharedSource,
        target: SharedTarget,
        outputs: Outputs,
    }

    /// An anchor's best class.
    struct Candidate {
        score: f32,
        class_index: i32,
    }

    /// Where one level of the head goes. The arrays are `[image][anchor]`, from this level's first anchor.
    struct Decoded {
        boxes: Ptr<f32>,
        scores: Ptr<f32>,
        candidates: Ptr<Candidate>,
        /// In host memory; set to 1 by a logit that is not finite.
        not_finite: Ptr<u32>,
        anchors: i32,
        stride: f32,
    }

    struct ChainParams {
        tiles_across: i32,
        load_count: i32,
        stage_count: i32,
        decoded: Decoded,
        loads: Array<ChainLoad, CHAIN_MAX_LOADS>,
        stages: Array<ChainStage, CHAIN_MAX_STAGES>,
    }

    /// A weight and a bias.
    struct AffinePair {
        weight: Ptr<f32>,
        bias: Ptr<f32>,
    }

    struct StripGateParams {
        input: Map,
        height: i32,
        width: i32,
        channels: i32,
        strips: AffinePair,
        /// For rows, then for columns.
        norms: Array<AffinePair, 2>,
        epsilon: f32,
        /// Scratch and result, each `[image][row, then column][channel]`.
        means: Ptr<f32>,
        filtered: Ptr<f32>,
        gates: Ptr<f16>,
        /// `[image][axis]`; zero between launches.
        arrivals: Ptr<u32>,
    }

    struct ChannelGateParams {
        input: Map,
        height: i32,
        width: i32,
        channels: i32,
        window_height: i32,
        window_width: i32,
        /// Null without SCSA: routing and ECA need only the channel means.
        strip_gates: Ptr<f16>,
        norm: AffinePair,
        epsilon: f32,
        query: Ptr<f32>,
        key: Ptr<f32>,
        value: Ptr<f32>,
        /// Zero for SCSA alone.
        experts: i32,
        router: AffinePair,
        /// Zero unless the channel gates are ECA's.
        eca_size: i32,
        eca_taps: Ptr<f32>,
        /// Scratch: `[image][cell][channel]`, the whole windows first.
        cell_sums: Ptr<f32>,
        channel_gates: Ptr<f16>,
        routing: Ptr<f32>,
        /// `[image]`; zero between launches.
        arrivals: Ptr<u32>,
    }

    struct WaveletParams {
        input: Map,
        output: Map,
        height: i32,
        width: i32,
        channels: i32,
        /// A block's tile, in patches.
        patches_down: i32,
        patches_across: i32,
        by_region_width: Divisor,
        tiles_across: i32,
        /// `[tap][channel]`.
        base: AffinePair,
        /// `[tap][channel][band]`, with the inverse transform's half folded in.
        bands: Ptr<f32>,
    }

    struct DySampleParams {
        input: Map,
        output: Map,
        height: i32,
        width: i32,
        channels: i32,
        by_group_chunks: Divisor,
        weights: Ptr<f16>,
        bias: Ptr<f32>,
    }

    struct AttentionParams {
        input: Map,
        output: Map,
        height: i32,
        width: i32,
        key_channels: i32,
        value_channels: i32,
        /// The softmax's scale times log2(e).
        scale: f32,
        /// `[tap][channel]`, or null.
        position: AffinePair,
        /// For a gradient, or null. `[image][head][query]`: log2 of what its softmax divides by.
        log_totals: Ptr<f32>,
    }

    struct PoolParams {
        input: Map,
        outputs: Array<Map, 3>,
        pools: i32,
        height: i32,
        width: i32,
        channels: i32,
        tile: i32,
    }

    /// Two byte offsets into a frame, and their weights in 2048ths. A column's second offset is its first plus a pixel.
    struct ResizeTap {
        offsets: Array<u32, 2>,
        weights: Array<i32, 2>,
    }

    /// One frame of an upload. Its planes are in the upload too, or in the caller's device memory.
    struct UploadedFrame {
        pixels: Ptr<u8>,
        chroma: Ptr<u8>,
        /// A tap for each resized row, then one for each resized column, then for NV12 each row's into `chroma`.
        taps: Ptr<ResizeTap>,
        nv12: i32,
        bytewise: i32,
        top: i32,
        left: i32,
        height: i32,
        width: i32,
        colour_offsets: Array<i32, 3>,
        padding: i32,
    }

    struct KeptBox {
        bounds: Array<f32, 4>,
        score: f32,
        class_index: i32,
    }

    /// An upload starts with this, followed by an `UploadedFrame` for each place in the batch.
    struct UploadHeader {
        /// The least of `class_confidences`, unless that is null.
        confidence: f32,
        iou: f32,
        max_detections: u64,
        class_confidences: Ptr<f32>,
        /// In host memory: `[image][max_detections]`.
        kept: Ptr<KeptBox>,
        /// The head's, and in host memory the kept boxes' share of them: `[image][max_detections][class]`, or null.
        scores: Ptr<f32>,
        kept_scores: Ptr<f32>,
    }

    struct CompareParams {
        actual: Map,
        expected: Map,
        /// 32-bit words in a pixel, and in all.
        pixel_words: u64,
        words: u64,
        contents: i32,
        /// The bits of the largest difference and of the largest expected magnitude. Both start at zero.
        peaks: Ptr<u32>,
    }

    struct LetterboxParams {
        upload: Ptr<u8>,
        /// Pixels of red, green, blue and zero.
        output: Ptr<f16>,
        height: i32,
        width: i32,
    }

    struct CeilingParams {
        source: Ptr<f16>,
        target: Ptr<f32>,
        rounds: i32,
    }

    struct NmsParams {
        header: Ptr<UploadHeader>,
        boxes: Ptr<f32>,
        /// `nms` reads `candidates`; `nms_every_class` reads `scores`, `[image][anchor][class]`.
        candidates: Ptr<Candidate>,
        scores: Ptr<f32>,
        anchors: i32,
        classes: i32,
        /// Scratch: `[image][key_capacity]`, a power of two.
        keys: Ptr<u64>,
        key_capacity: i32,
        /// In host memory: `[image]`. A count above the cap says that boxes were left out.
        counts: Ptr<u32>,
    }
}
