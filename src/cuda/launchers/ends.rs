//! Launches `kernels/letterbox.cu` and `kernels/nms.cu`, which go before and after the network.

use crate::cuda::abi::{LETTERBOX_ROWS, LETTERBOX_THREADS, LetterboxParams, NMS_THREADS, NmsParams, Ptr};
use crate::cuda::ops::Anchors;
use crate::cuda::program::{Buffers, Config, Launch};
use crate::plan::{Head, View};

pub fn letterbox(buffers: &Buffers, input: View, batch: usize) -> Launch {
    let pairs = buffers.shape(input);
    let (height, width) = (pairs.height, 2 * pairs.width);
    let grid = [width.div_ceil(LETTERBOX_THREADS), height.div_ceil(LETTERBOX_ROWS), batch];
    let config =
        Config { file: "letterbox", kernel: "letterbox".into(), grid, threads: LETTERBOX_THREADS, shared_bytes: 0 };
    Launch::new(config, move |binder| LetterboxParams {
        upload: Ptr::new(binder.addresses.upload),
        output: binder.write(input),
        height: height as i32,
        width: width as i32,
    })
}

pub fn nms(buffers: &mut Buffers, head: Head, anchors: Anchors, batch: usize) -> Launch {
    let key_capacity = head.anchors.next_power_of_two();
    let keys = buffers.add_array::<u64>(key_capacity);
    Launch::new(nms_config("nms", batch), move |binder| NmsParams {
        header: Ptr::new(binder.addresses.upload),
        boxes: binder.read(anchors.boxes),
        candidates: binder.read(anchors.candidates),
        scores: Ptr::NULL,
        anchors: head.anchors as i32,
        classes: head.classes as i32,
        keys: binder.write(keys),
        key_capacity: key_capacity as i32,
        counts: Ptr::new(binder.addresses.kept_counts),
    })
}

/// `keys` has room for every score's of each image, rounded up to a power of two.
pub fn nms_every_class(head: Head, anchors: Anchors, batch: usize, keys: u64) -> Launch {
    Launch::new(nms_config("nms_every_class", batch), move |binder| NmsParams {
        header: Ptr::new(binder.addresses.upload),
        boxes: binder.read(anchors.boxes),
        candidates: Ptr::NULL,
        scores: binder.read(anchors.scores),
        anchors: head.anchors as i32,
        classes: head.classes as i32,
        keys: Ptr::new(keys),
        key_capacity: (head.anchors * head.classes).next_power_of_two() as i32,
        counts: Ptr::new(binder.addresses.kept_counts),
    })
}

fn nms_config(kernel: &str, batch: usize) -> Config {
    Config { file: "nms", kernel: kernel.into(), grid: [batch, 1, 1], threads: NMS_THREADS, shared_bytes: 0 }
}
