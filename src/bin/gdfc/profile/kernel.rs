//! One row of a profile: a launch, its work, and how near it came to the roofline.

use std::time::Duration;

use gdfc::graph::{Graph, Node, Op};
use gdfc::{Ceilings, LaunchInfo};
use serde::Serialize;

use crate::signature::Signature;

/// Amounts are for the whole batch.
#[derive(Serialize)]
pub struct Kernel {
    /// Its place among all the frame's launches.
    pub index: usize,
    pub name: String,
    pub layers: Vec<String>,
    signature_ops: Vec<Signature>,
    pub choice: String,
    /// Height, width and channels.
    pub shape: Option<[usize; 3]>,
    pub flops: u64,
    /// Those of `flops` that are dense products, which tensor cores can do.
    matrix_flops: u64,
    /// The sum of the next two.
    pub bytes: u64,
    map_bytes: u64,
    weight_bytes: u64,
    pub skips_weak_boxes: bool,
    pub microseconds: Option<f64>,
    /// The time that the ceilings allow, over the time taken. Null if it skipped some of its work.
    pub roofline_share: Option<f64>,
    pub bound_by: Option<&'static str>,
    #[serde(flatten)]
    pub gpu: Option<Gpu>,
}

#[derive(Serialize)]
pub struct Gpu {
    pub grid: [usize; 3],
    pub threads: usize,
    pub registers: usize,
    pub shared_bytes: usize,
    local_bytes: usize,
    resident_blocks: usize,
    /// The `index` of each launch that it waits for.
    parents: Vec<usize>,
}

impl Kernel {
    pub fn new(index: usize, launch: LaunchInfo, graph: &Graph, batch: usize) -> Self {
        let LaunchInfo { name, layers, choice, shape, flops, map_bytes, weight_bytes, skips_weak_boxes, gpu } = launch;
        let is_fused = |node: &&Node| layers.iter().any(|layer| layer == node.layer.trim_end_matches(".conv"));
        let nodes = || graph.nodes().iter().filter(is_fused);
        let vector_flops = batch as u64 * nodes().map(|node| vector_flops(graph, node)).sum::<u64>();
        Self {
            index,
            name,
            signature_ops: nodes().filter_map(|node| Signature::of(&node.op)).collect(),
            layers,
            choice,
            shape: shape.map(|shape| [shape.height, shape.width, shape.channels]),
            flops,
            matrix_flops: flops.saturating_sub(vector_flops),
            bytes: map_bytes + weight_bytes,
            map_bytes,
            weight_bytes,
            skips_weak_boxes,
            microseconds: None,
            roofline_share: None,
            bound_by: None,
            gpu: gpu.map(|gpu| Gpu {
                grid: gpu.grid,
                threads: gpu.threads,
                registers: gpu.registers,
                shared_bytes: gpu.shared_bytes,
                local_bytes: gpu.local_bytes,
                resident_blocks: gpu.resident_blocks,
                parents: gpu.parents,
            }),
        }
    }

    /// A launch of a training step, in which each layer is a launch or more of its own.
    pub fn of_training(index: usize, mut launch: LaunchInfo, graph: &Graph) -> Self {
        let is_vector = |node: &Node| matches!(node.op, Op::Depthwise(_) | Op::Wavelet(_) | Op::Scsa(_));
        let is_dense = !graph.nodes().iter().any(|node| launch.layers.contains(&node.layer) && is_vector(node));
        launch.layers.retain(|layer| !layer.is_empty());
        launch.layers.iter_mut().for_each(|layer| layer.truncate(layer.trim_end_matches(".conv").len()));
        let kernel = Self::new(index, launch, graph, 0);
        Self { matrix_flops: if is_dense { kernel.flops } else { 0 }, ..kernel }
    }

    pub fn set_time(&mut self, time: Duration, ceilings: &Ceilings) {
        self.microseconds = Some(microseconds(time));
        if self.skips_weak_boxes {
            return;
        }
        let time = time.max(Duration::from_nanos(1));
        self.roofline_share = Some(ceilings.floor(self.flops, self.bytes).div_duration_f64(time));
        let is_dense = ceilings.floor(self.flops, 0) > ceilings.floor(0, self.bytes);
        self.bound_by = Some(if is_dense { "arithmetic" } else { "memory" });
    }

    /// Whether it computes `path`, such as `model.2.cv1`, or a part of it. A launch without layers goes by its name.
    pub fn is_within(&self, path: &str) -> bool {
        let within =
            |layer: &String| layer.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        self.layers.iter().any(within) || (self.layers.is_empty() && self.name == path)
    }

    /// Its layers, each after the first without the path that it shares with the one before.
    pub fn title(&self) -> String {
        let Some(first) = self.layers.first() else { return self.name.clone() };
        let shortened = self.layers.windows(2).map(|pair| {
            let parent = pair[0].rsplit_once('.').map_or("", |(parent, _)| parent);
            pair[1].strip_prefix(parent).filter(|rest| rest.starts_with('.')).unwrap_or(&pair[1])
        });
        Vec::from_iter([first.as_str()].into_iter().chain(shortened)).join(" ")
    }
}

pub fn microseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// A node's FLOPs that are no dense product, for one image.
fn vector_flops(graph: &Graph, node: &Node) -> u64 {
    match node.op {
        Op::Depthwise(_) | Op::Wavelet(_) => graph.node_flops(node),
        Op::DynamicConv(conv) => {
            graph.node_flops(node) / (node.shape.pixels() + conv.expert_count) as u64 * conv.expert_count as u64
        }
        _ => 0,
    }
}
