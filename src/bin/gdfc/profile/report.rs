//! What `gdfc profile` prints.

use gdfc::Ceilings;
use serde::Serialize;

use super::kernel::Kernel;
use crate::machine::Machine;
use crate::terminal::{self, figure, printable, sides};
use crate::train::drill::Workload;

#[derive(Serialize)]
pub struct Report {
    pub model: String,
    pub weights: String,
    #[serde(flatten)]
    pub machine: Machine,
    pub batch: usize,
    /// Height and width.
    pub imgsz: [usize; 2],
    /// Only of a training step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub train: Option<Workload>,
    pub ceilings: Option<Ceilings>,
    /// From frames to boxes, or of the whole training step, by a clock of its own. Null for one layer alone.
    pub frame_microseconds: Option<f64>,
    pub kernels: Vec<Kernel>,
}

impl Report {
    pub fn subject(&self) -> String {
        let job = if self.train.is_some() { "training " } else { "" };
        format!("{job}{} at {}, batch {}, on {}", self.model, sides(&self.imgsz), self.batch, self.machine.name())
    }

    pub fn text(&self) -> String {
        let sum = |of: fn(&Kernel) -> u64| self.kernels.iter().map(of).sum::<u64>() as f64;
        let (gflops, megabytes) = (sum(|kernel| kernel.flops) / 1e9, sum(|kernel| kernel.bytes) / 1e6);
        let mut lines = vec![
            format!("{}\n", self.table()),
            format!("model     {}; weights: {}", self.subject(), printable(&self.weights)),
            format!("work      {} launches, {gflops:.3} GFLOP, {megabytes:.1} MB", self.kernels.len()),
        ];
        if let Some(total) = self.kernels.iter().map(|kernel| kernel.microseconds).sum::<Option<f64>>() {
            let span = if self.train.is_some() { "for the step" } else { "from frame to boxes" };
            let whole = self.frame_microseconds.map_or(String::new(), |whole| format!(", {whole:.1} us {span}"));
            lines.push(format!("time      {total:.1} us in these launches{whole}"));
        }
        if let Some(Ceilings { flops_per_second, bytes_per_second }) = self.ceilings {
            lines.push(format!("ceilings  {:.0} GFLOP/s, {:.1} GB/s", flops_per_second / 1e9, bytes_per_second / 1e9));
        }
        if self.kernels.iter().any(|kernel| kernel.roofline_share > Some(1.0)) {
            lines.push("note      a share over 100% comes from a cache, or from Winograd's fewer products".into());
        }
        lines.join("\n")
    }

    /// The columns that say nothing on this device are left out.
    fn table(&self) -> String {
        type Column = (&'static str, fn(&Kernel) -> Option<String>);
        let columns: [Column; 14] = [
            ("#", |kernel| Some(kernel.index.to_string())),
            ("kernel", |kernel| Some(kernel.name.clone())),
            ("choice", |kernel| Some(kernel.choice.clone())),
            ("shape", |kernel| kernel.shape.map(|shape| sides(&shape))),
            ("grid", |kernel| kernel.gpu.as_ref().map(|gpu| sides(&gpu.grid))),
            ("threads", |kernel| kernel.gpu.as_ref().map(|gpu| gpu.threads.to_string())),
            ("registers", |kernel| kernel.gpu.as_ref().map(|gpu| gpu.registers.to_string())),
            ("shared KB", |kernel| kernel.gpu.as_ref().map(|gpu| format!("{:.1}", gpu.shared_bytes as f64 / 1e3))),
            ("MFLOP", |kernel| Some(format!("{:.1}", kernel.flops as f64 / 1e6))),
            ("MB", |kernel| Some(format!("{:.2}", kernel.bytes as f64 / 1e6))),
            ("us", |kernel| Some(figure(kernel.microseconds, 1))),
            ("roofline", |kernel| kernel.roofline_share.map(|share| format!("{:.0}%", 100.0 * share))),
            ("bound by", |kernel| kernel.bound_by.map(String::from)),
            ("layers", |kernel| Some(kernel.title())),
        ];
        let shown = || columns.iter().filter(|(_, cell)| self.kernels.iter().any(|kernel| cell(kernel).is_some()));
        let rows =
            self.kernels.iter().map(|kernel| shown().map(|(_, cell)| cell(kernel).unwrap_or_default()).collect());
        let is_text = |name: &str| matches!(name, "kernel" | "choice" | "bound by" | "layers");
        terminal::columns(shown().map(|&(name, _)| (name, is_text(name))).collect(), rows)
    }
}
