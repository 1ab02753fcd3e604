//! What `gdfc bench` prints for people.

use super::case::Stage;
use super::entry::{Entry, Latency};
use crate::terminal::{self, figure, printable, sides};

pub fn text(entries: &[Entry]) -> String {
    let Entry { traffic, identity, machine, .. } = &entries[0];
    let second = if identity.train { memory } else { starts };
    let tables = if traffic.is_some() { ops(entries) } else { format!("{}\n\n{}", stages(entries), second(entries)) };
    format!("{tables}\n\n{}: {}", machine.device, printable(&machine.name()))
}

fn percentiles(latency: &Latency, decimals: usize) -> [String; 3] {
    [latency.median, latency.p90, latency.p99].map(|time| figure(time, decimals))
}

fn stages(entries: &[Entry]) -> String {
    let mut rows = Vec::new();
    for entry @ Entry { identity, speedup, .. } in entries {
        let mut add = |stage: String, latency: &Latency, rate: Option<f64>, remark: String| {
            let [median, p90, p99] = percentiles(latency, 3);
            let (imgsz, batch) = (sides(&identity.imgsz), identity.batch.to_string());
            rows.push([identity.model.clone(), stage, imgsz, batch, median, p90, p99, figure(rate, 1), remark]);
        };
        for stage in identity.stages() {
            let latency = entry.latency(stage);
            let ratio =
                speedup.as_ref().and_then(|speedup| Some(format!("{:.2}x {}", speedup.of(stage)?, speedup.baseline)));
            add(
                stage.name().into(),
                latency,
                latency.typical().map(|time| 1e3 * identity.batch as f64 / time),
                ratio.unwrap_or_default(),
            );
        }
        if let Some(paced) = &entry.paced {
            add(format!("at {} fps", paced.fps), &paced.latency_ms, None, format!("{} dropped", paced.dropped_frames));
        }
    }
    terminal::table(["model", "stage", "imgsz", "batch", "median ms", "p90", "p99", "images/s", "speed"], 2, rows)
}

fn starts(entries: &[Entry]) -> String {
    let rows = entries.iter().filter_map(|Entry { identity, weights, cold_start, .. }| {
        let start = cold_start.as_ref()?;
        let [host, card] = [start.peak_host_bytes, start.peak_card_bytes].map(megabytes);
        let (imgsz, batch) = (sides(&identity.imgsz), identity.batch.to_string());
        let [whole, context] = [start.cold_start_ms, start.context_ms].map(|time| figure(time, 0));
        Some([identity.model.clone(), weights.clone(), imgsz, batch, whole, context, host, card])
    });
    terminal::table(
        ["model", "weights", "imgsz", "batch", "cold start ms", "of it context", "peak host MB", "peak card MB"],
        2,
        rows,
    )
}

fn memory(entries: &[Entry]) -> String {
    let rows = entries.iter().filter_map(|Entry { identity, workload, cold_start, .. }| {
        let (workload, start) = (workload.as_ref()?, cold_start.as_ref()?);
        let [need, host, card] =
            [Some(workload.memory_need_bytes as usize), start.peak_host_bytes, start.peak_card_bytes].map(megabytes);
        let (imgsz, batch) = (sides(&identity.imgsz), identity.batch.to_string());
        Some([identity.model.clone(), workload.arithmetic.clone(), imgsz, batch, need, host, card])
    });
    terminal::table(["model", "arithmetic", "imgsz", "batch", "planned MB", "peak host MB", "peak card MB"], 2, rows)
}

fn megabytes(bytes: Option<usize>) -> String {
    figure(bytes.map(|bytes| bytes as f64 / 1e6), 1)
}

fn ops(entries: &[Entry]) -> String {
    let rows = entries.iter().filter_map(|entry @ Entry { identity, .. }| {
        let (traffic, [median, p90, p99]) = (entry.traffic.as_ref()?, percentiles(entry.latency(Stage::Network), 4));
        let (op, input, batch) = (identity.op?.name().into(), sides(&identity.input?), identity.batch.to_string());
        let megabytes = format!("{:.2}", traffic.bytes as f64 / 1e6);
        let copy = figure(traffic.copy_bytes_per_second.map(|rate| rate / 1e9), 1);
        Some([
            op,
            input,
            batch,
            median,
            p90,
            p99,
            megabytes,
            figure(traffic.copy_share.map(|share| 100.0 * share), 0),
            copy,
        ])
    });
    terminal::table(["op", "input", "batch", "median ms", "p90", "p99", "MB", "% of copy", "copy GB/s"], 1, rows)
}
