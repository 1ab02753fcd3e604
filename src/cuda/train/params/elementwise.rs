// For `kernels/train/elementwise.cu` and `spot.cuh`.

kernel_constants! {
    /// A block of any kernel whose threads each own 8 channels of a pixel.
    SPOT_BLOCK = 256;

    /// The step's own; `elementwise.rs` checks that they agree.
    COMBINE_TERMS = 4;
}

kernel_structs! {
    struct MapSides {
        height: i32,
        width: i32,
        /// Of 8 channels.
        chunks: i32,
    }

    /// One value a channel for each window of a map. There are none if `values` is null.
    struct CellArray {
        values: Ptr<f32>,
        down: i32,
        across: i32,
        by_window_height: Divisor,
        by_window_width: Divisor,
    }

    struct CombineTerm {
        map: Map,
        gates: Array<CellArray, 2>,
        scale: f32,
    }

    struct CombineParams {
        terms: Array<CombineTerm, COMBINE_TERMS>,
        count: i32,
        target: TargetMap,
        sides: MapSides,
    }

    struct WindowSumParams {
        input: Map,
        factor: Map,
        gate: CellArray,
        /// `[part of the window][image][cell][channel]`.
        output: Ptr<f32>,
        add: i32,
        scale: f32,
        sides: MapSides,
        window_height: u32,
        window_width: u32,
        down: u32,
        across: u32,
        /// The chunks of all images' cells.
        results: u32,
        part_pixels: u32,
        team: Team,
    }

    struct ResizeParams {
        input: Map,
        target: TargetMap,
        /// With the fine map's channels.
        coarse: MapSides,
        fine_height: i32,
        fine_width: i32,
        haar: i32,
    }
}
