// For `kernels/train/sample.cu`.

kernel_structs! {
    /// An output pixel, in the list of those that have the same upper left neighbour.
    struct SampleLink {
        /// Negative at the end.
        next: i32,
        right_share: f32,
        lower_share: f32,
        padding: i32,
    }

    /// Each kernel gets null for what it does not touch.
    struct SampleParams {
        input: Map,
        offsets: Ptr<f32>,
        scope: Ptr<f32>,
        offsets_pitch: i32,
        scope_pitch: i32,
        /// The output, or its gradient.
        output: Map,
        target: TargetMap,
        offsets_gradient: Map,
        scope_gradient: Map,
        /// `[image][input pixel][group]`: the first of its list.
        heads: Ptr<i32>,
        /// `[image][output pixel][group]`.
        links: Ptr<SampleLink>,
        sides: MapSides,
        /// What the input's gradient is multiplied by to be summed in integers.
        fixed_point: f32,
        team: Team,
    }
}
