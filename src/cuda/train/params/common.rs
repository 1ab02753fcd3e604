kernel_structs! {
    /// A map that a kernel overwrites, or adds to.
    struct TargetMap {
        map: Map,
        add: i32,
    }

    /// A step's upload starts with this. The others are bytes from its start to what `collage` and `score` staged.
    struct StepHeader {
        loss_scale: f32,
        padding: u32,
        collages: u64,
        truths: u64,
    }
}
