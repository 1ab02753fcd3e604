// For `kernels/train/sums.cu` and `.cuh`.

kernel_constants! {
    /// Of a block whose threads stand in `Columns`.
    COLUMN_THREADS = 256;
    /// Channels whose shares fill a sector.
    SHARE_CHANNELS = 4;
}

kernel_structs! {
    /// A block's threads as rows and columns. A column keeps to one group of channels, and blocks lie side by side
    /// along x until they cover all groups.
    struct Columns {
        /// There are 2 to this power.
        bits: i32,
        groups: i32,
    }

    /// Each block's share of two sums a channel, as `[channel / SHARE_CHANNELS][block][channel % SHARE_CHANNELS][2]`.
    struct Shares {
        data: Ptr<f32>,
        blocks: i32,
    }

    struct AddPartsParams {
        /// Over groups of four values.
        columns: Columns,
        /// `[part][value]`.
        parts: Ptr<f32>,
        count: i32,
        total: Ptr<f32>,
    }
}
