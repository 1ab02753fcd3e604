// For `kernels/train/update.cu`.

kernel_constants! {
    /// Values that a thread moves at once.
    UPDATE_WIDTH = 4;
}

kernel_structs! {
    /// Neighbouring parameters that share a learning rate and decay.
    struct UpdateSegment {
        /// In units of `UPDATE_WIDTH` values.
        end: u32,
        learns: i32,
        rate: f32,
        decay: f32,
    }

    /// An update's upload starts with this, and the segments follow.
    struct UpdateHeader {
        /// The card writes the gradients' norm here.
        norm: f32,
        loss_scale: f32,
        clip: f32,
        average_decay: f32,
        adam: i32,
        /// SGD's momentum is the first.
        betas: Array<f32, 2>,
        corrections: Array<f32, 2>,
        adam_epsilon: f32,
        segments: u32,
        padding: u32,
    }

    struct UpdateParams {
        header: Ptr<UpdateHeader>,
        /// One a block.
        squares: Ptr<f32>,
        parameters: Ptr<f32>,
        gradients: Ptr<f32>,
        firsts: Ptr<f32>,
        seconds: Ptr<f32>,
        averages: Ptr<f32>,
        /// Of `UPDATE_WIDTH` values.
        units: u32,
    }
}
