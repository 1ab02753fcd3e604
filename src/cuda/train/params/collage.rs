// For `kernels/train/collage.cu`.

kernel_constants! {
    COLLAGE_THREADS = 256;
    /// Rows that one thread draws.
    COLLAGE_ROWS = 4;

    /// A collage's own; `collage.rs` checks that they agree.
    COLLAGE_PIECES = 4;
}

kernel_structs! {
    /// Pairs are across and down.
    struct StagedPiece {
        /// The input pixels that it covers.
        firsts: Array<i32, 2>,
        counts: Array<i32, 2>,
        origin: Array<f32, 2>,
        step: Array<f32, 2>,
        /// The photo's.
        sides: Array<i32, 2>,
        /// The address of the photo's first pixel, counted from the upload's start if it is `uploaded`.
        pixels: u64,
        uploaded: i32,
        padding: Array<i32, 3>,
    }

    struct StagedCollage {
        pieces: Array<StagedPiece, COLLAGE_PIECES>,
        tinted: i32,
        /// The hue's turn, from 0 to 6.
        sixths: f32,
        saturation: f32,
        value: f32,
    }

    struct CollageParams {
        upload: Ptr<u8>,
        output: Map,
        /// 4 or 8: red, green, blue and zeros.
        channels: i32,
        height: i32,
        width: i32,
        /// Of what no piece covers, from 0 to 1.
        grey: f32,
    }
}
