//! What `gdfc bench` found for one case.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use gdfc::{Ceilings, Model, Thresholds};
use serde::Serialize;
use xxhash_rust::xxh3::Xxh3;

use super::case::{Case, Identity, Stage, Subject};
use super::cold_start::ColdStart;
use super::timing::Schedule;
use crate::machine::Machine;
use crate::train::drill::Workload;

/// A run is noisy when the middle 80% of its samples span more than this share of their median.
const NOISY_SPREAD: f64 = 0.2;

#[derive(Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub identity: Identity,
    pub weights: String,
    /// These two are null for an op alone.
    weights_hash: Option<String>,
    classes: Option<usize>,
    #[serde(flatten)]
    pub machine: Machine,
    settings: Settings,
    #[serde(flatten)]
    pub workload: Option<Workload>,
    /// Height and width of the photo.
    frame: Option<[usize; 2]>,
    /// At the median time from frame to boxes, so it leaves out neither letterbox nor NMS. In training, with loading.
    images_per_second: Option<f64>,
    pub speedup: Option<Speedup>,
    #[serde(flatten)]
    pub cold_start: Option<ColdStart>,
    #[serde(flatten)]
    pub traffic: Option<Traffic>,
    pub warnings: Vec<String>,
    /// Under each stage's key and `_ms`.
    #[serde(flatten)]
    latencies: BTreeMap<String, Latency>,
    pub paced: Option<Paced>,
}

#[derive(Clone, Serialize)]
pub struct Settings {
    /// Null for the drawn leaf. In training the next three are null too.
    source: Option<String>,
    conf: Option<f32>,
    iou: Option<f32>,
    max_det: Option<usize>,
    iterations: usize,
    duration_seconds: f64,
    warmup_ms: f64,
}

impl Settings {
    pub fn new(schedule: &Schedule, thresholds: Option<Thresholds>, source: Option<&Path>) -> Self {
        Self {
            source: source.map(|file| file.display().to_string()),
            conf: thresholds.map(|given| given.confidence),
            iou: thresholds.map(|given| given.iou),
            max_det: thresholds.map(|given| given.max_detections),
            iterations: schedule.iterations,
            duration_seconds: schedule.duration.as_secs_f64(),
            warmup_ms: milliseconds(schedule.warm_up),
        }
    }
}

/// The baseline's time a batch over this entry's, so above 1 is faster.
#[derive(Serialize)]
pub struct Speedup {
    pub baseline: String,
    #[serde(flatten)]
    by_stage: BTreeMap<String, Option<f64>>,
}

impl Speedup {
    pub fn of(&self, stage: Stage) -> Option<f64> {
        self.by_stage[&stage.key()]
    }
}

/// For an op alone.
#[derive(Serialize)]
pub struct Traffic {
    /// Its input read once and its output written once.
    pub bytes: usize,
    pub copy_bytes_per_second: Option<f64>,
    /// The rate of `bytes` over that of the copy.
    pub copy_share: Option<f64>,
}

#[derive(Serialize)]
pub struct Paced {
    pub fps: f64,
    pub dropped_frames: usize,
    pub latency_ms: Latency,
}

/// Milliseconds a batch.
#[derive(Serialize)]
pub struct Latency {
    pub median: Option<f64>,
    pub p90: Option<f64>,
    pub p99: Option<f64>,
    /// Of a stage that is timed in one stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    mean: Option<f64>,
    #[serde(skip)]
    p10: Option<f64>,
    runs: usize,
    /// In the order in which they were taken.
    samples: Vec<f64>,
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

impl Latency {
    /// Percentiles by nearest rank, so that each is a time that was really seen.
    fn of(samples: &[Duration]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort();
        let percentile =
            |percent: usize| Some(milliseconds(sorted[(sorted.len() * percent).div_ceil(100).checked_sub(1)?]));
        let [p10, median, p90, p99] = [10, 50, 90, 99].map(percentile);
        Self {
            median,
            p90,
            p99,
            mean: None,
            p10,
            runs: samples.len(),
            samples: samples.iter().copied().map(milliseconds).collect(),
        }
    }

    /// The time that rates go by.
    pub fn typical(&self) -> Option<f64> {
        self.mean.or(self.median)
    }

    /// How far the samples spread, as a share of the median, if that is too far.
    fn noise(&self) -> Option<f64> {
        Some((self.p90? - self.p10?) / self.median?).filter(|&spread| spread > NOISY_SPREAD)
    }
}

impl Entry {
    pub fn new(case: &Case, machine: &Machine, settings: &Settings, ceilings: Option<Ceilings>) -> Self {
        let latencies = case.series.each_ref().map(|series| Latency {
            mean: (series.batches > 0).then(|| milliseconds(series.spent) / series.batches as f64),
            ..Latency::of(&series.samples)
        });
        let stages = case.identity.stages();
        // A loader hands its batches over in bursts.
        let noisy = (stages.iter().zip(&latencies).filter(|&(&stage, _)| stage != Stage::Loader))
            .filter_map(|(stage, latency)| Some(format!("{:.0}% in {}", 100.0 * latency.noise()?, stage.name())));
        let noisy = Some(Vec::from_iter(noisy).join(", ")).filter(|stages| !stages.is_empty());
        let [alone, whole, _] = latencies.each_ref().map(Latency::typical);

        let (model, frame, traffic) = match &case.subject {
            Subject::Model(whole) => {
                (Some(&whole.model), Some([whole.photos[0].height(), whole.photos[0].width()]), None)
            }
            Subject::Training(model, _) => (Some(model), None, None),
            Subject::Op(op) => {
                let copy_bytes_per_second = ceilings.map(|ceilings| ceilings.bytes_per_second);
                let rates = alone.map(|median| 1e3 * op.bytes as f64 / median).zip(copy_bytes_per_second);
                let copy_share = rates.map(|(own, copy)| own / copy);
                (None, None, Some(Traffic { bytes: op.bytes, copy_bytes_per_second, copy_share }))
            }
        };
        Self {
            identity: case.identity.clone(),
            weights: case.weights.clone(),
            weights_hash: model.map(hash_of_weights),
            classes: model.map(|model| model.names().len()),
            machine: machine.clone(),
            settings: settings.clone(),
            workload: if let Subject::Training(_, drill) = &case.subject { Some(drill.workload.clone()) } else { None },
            frame,
            images_per_second: whole.map(|time| 1e3 * case.identity.batch as f64 / time),
            speedup: None,
            cold_start: None,
            traffic,
            warnings: Vec::from_iter(
                noisy.map(|stages| format!("{} is noisy: its times spread by {stages}", case.identity)),
            ),
            latencies: stages.map(|stage| stage.key() + "_ms").into_iter().zip(latencies).collect(),
            paced: case.paced.as_ref().map(|paced| Paced {
                fps: paced.fps,
                dropped_frames: paced.dropped_frames,
                latency_ms: Latency::of(&paced.series.samples),
            }),
        }
    }

    pub fn latency(&self, stage: Stage) -> &Latency {
        &self.latencies[&(stage.key() + "_ms")]
    }
}

/// Of the values alone, so that neither a file's path nor its format matters.
fn hash_of_weights(model: &Model) -> String {
    let mut hash = Xxh3::new();
    model.weights().iter().for_each(|(_, tensor)| hash.update(bytemuck::cast_slice(tensor.values())));
    format!("{:016x}", hash.digest())
}

/// The entries go model by model, `shapes` for each. The last model is the baseline, wherever the input sizes agree.
pub fn add_speedups(entries: &mut [Entry], shapes: usize) {
    let (others, baselines) = entries.split_at_mut(entries.len() - shapes);
    for (entry, baseline) in others.iter_mut().zip(baselines.iter().cycle()) {
        let ratio = |stage| Some(baseline.latency(stage).typical()? / entry.latency(stage).typical()?);
        let by_stage = entry.identity.stages().map(|stage| (stage.key(), ratio(stage))).into();
        let speedup = Speedup { baseline: baseline.identity.model.clone(), by_stage };
        entry.speedup = (entry.identity.imgsz == baseline.identity.imgsz).then_some(speedup);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(milliseconds: impl Iterator<Item = u64>) -> Latency {
        Latency::of(&Vec::from_iter(milliseconds.map(Duration::from_millis)))
    }

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let percentiles = |count: u64| {
            let Latency { median, p90, p99, .. } = of((1..=count).rev());
            [median, p90, p99]
        };
        assert_eq!(percentiles(0), [None; 3]);
        assert_eq!(percentiles(1), [Some(1.0); 3]);
        assert_eq!(percentiles(5), [3.0, 5.0, 5.0].map(Some));
        assert_eq!(percentiles(200), [100.0, 180.0, 198.0].map(Some));
    }

    #[test]
    fn a_wide_spread_is_noise_and_a_lone_stall_is_not() {
        assert_eq!(of((100..110).chain([900])).noise(), None);
        assert_eq!(of([100; 6].into_iter().chain([150; 4])).noise(), Some(0.5));
    }
}
