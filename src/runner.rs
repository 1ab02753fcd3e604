//! Runs any graph on either device: the level below [`Detector`](crate::Detector), for checks and benchmarks.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::backend::{self, Backend, Job, check_batch, check_threads};
use crate::error::require;
use crate::graph::{Graph, Shape};
use crate::plan::{Plan, Tap};
use crate::weights::Weights;
use crate::{Error, ImageSize, LaunchInfo, Memory, Predictions, Result, RunnerOptions, dispatch};

static RUNNERS_MADE: AtomicU64 = AtomicU64::new(0);

/// One layer's output for a whole batch.
#[derive(Clone, Debug, PartialEq)]
pub struct FeatureMap {
    pub shape: Shape,
    /// `[image][row][column][channel]`.
    pub values: Vec<f32>,
}

/// A graph and its weights, compiled for one device and batch size.
pub struct Runner {
    pub(crate) backend: Box<dyn Backend>,
    /// No other runner of the process has it.
    pub(crate) id: u64,
    options: RunnerOptions,
    input: Shape,
    stored_input_channels: usize,
    taps: Vec<Tap>,
    decodes: bool,
    has_input: bool,
    has_run: bool,
}

impl Runner {
    pub const MAX_BATCH: usize = backend::MAX_BATCH;
    pub const MAX_THREADS: usize = backend::MAX_THREADS;
    pub const MAX_REPEATS: usize = 10_000;

    pub fn new(graph: &Graph, weights: &Weights, options: &RunnerOptions) -> Result<Self> {
        check_batch(options.batch)?;
        check_threads(options.threads)?;

        let options = RunnerOptions { device: options.device.resolve()?.0, ..*options };
        let plan = Plan::new(graph, weights)?;
        Ok(Self {
            id: RUNNERS_MADE.fetch_add(1, Ordering::Relaxed),
            options,
            input: graph.nodes()[0].shape,
            stored_input_channels: plan.input.channels,
            taps: plan.taps.clone(),
            decodes: plan.head.is_some(),
            has_input: false,
            has_run: false,
            backend: dispatch::compile_plan(plan, &options)?,
        })
    }

    /// As given, with the device resolved.
    pub fn options(&self) -> &RunnerOptions {
        &self.options
    }

    /// Whether the graph leads from an RGB image of this size to boxes.
    pub(crate) fn detects_at(&self, size: ImageSize) -> bool {
        self.decodes && self.input == Shape { height: size.height(), width: size.width(), channels: 3 }
    }

    /// Takes `[image][row][column][channel]` for the whole batch, and keeps it for any number of runs.
    pub fn set_input(&mut self, values: &[f32]) -> Result<()> {
        let expected = self.options.batch * self.input.elements();
        require!(values.len() == expected, "the input needs {expected} values, not {}", values.len());
        let mut stored = vec![0.0; self.options.batch * self.input.pixels() * self.stored_input_channels];
        for (to, from) in stored.chunks_mut(self.stored_input_channels).zip(values.chunks(self.input.channels)) {
            to[..from.len()].copy_from_slice(from);
        }
        self.backend.write_input(&stored)?;
        self.has_input = true;
        Ok(())
    }

    /// Runs the whole graph and waits for it.
    pub fn run(&mut self) -> Result<()> {
        require!(self.has_input, "set the input before the first run");
        self.backend.run()?;
        self.has_run = true;
        Ok(())
    }

    /// The last run's boxes and scores, for a graph that ends by decoding.
    pub fn predictions(&mut self) -> Result<Predictions> {
        require!(self.decodes, "the graph does not end by decoding");
        require!(self.has_run, "run the graph before reading its predictions");
        self.backend.predictions()
    }

    /// What the device runs, in order. A detector's list starts with the letterbox and ends with NMS.
    pub fn launches(&self) -> Result<Vec<LaunchInfo>> {
        self.backend.launches()
    }

    /// The mean time of one of the network's [`Runner::launches`], run alone `repeats` times in a row on whatever the
    /// last run left in memory. Only with [`Memory::Separate`] is that sure to be its true input.
    pub fn time_launch(&mut self, index: usize, repeats: usize) -> Result<Duration> {
        self.time_launch_of(index, repeats, None)
    }

    pub(crate) fn time_launch_of(&mut self, index: usize, repeats: usize, job: Option<Job>) -> Result<Duration> {
        require!((1..=Self::MAX_REPEATS).contains(&repeats), "a launch is timed over 1 to {} runs", Self::MAX_REPEATS);
        self.backend.time_launch(index, repeats, job)
    }

    /// The graph's labels that [`Runner::layer`] may have, earliest first.
    pub fn layer_names(&self) -> Vec<String> {
        self.taps.iter().map(|tap| tap.name.clone()).collect()
    }

    /// A labelled value after the last run, or `None` if fusion kept it out of memory. Needs [`Memory::Separate`].
    pub fn layer(&mut self, name: &str) -> Result<Option<FeatureMap>> {
        require!(self.has_run, "run the graph before reading a layer");
        self.read_layer(name)
    }

    pub(crate) fn read_layer(&mut self, name: &str) -> Result<Option<FeatureMap>> {
        require!(self.options.memory == Memory::Separate, "layers can be read only with Memory::Separate");
        let Some(tap) = self.taps.iter().find(|tap| tap.name == name) else { return Ok(None) };
        let mut values = vec![0.0; self.options.batch * tap.shape.elements()];
        let mut first = 0;
        for part in &tap.parts {
            let Some(stored) = self.backend.read(*part)? else { return Ok(None) };
            let channels = part.channels.min(tap.shape.channels - first);
            for (to, from) in values.chunks_mut(tap.shape.channels).zip(stored.chunks(part.channels)) {
                to[first..][..channels].copy_from_slice(&from[..channels]);
            }
            first += channels;
        }
        Ok(Some(FeatureMap { shape: tap.shape, values }))
    }

    /// The error for a run that was not finite: it names the first such layer, or else `last`.
    pub(crate) fn blame_non_finite(&mut self, last: &str) -> Result<Error> {
        for layer in self.layer_names() {
            if self.read_layer(&layer)?.is_some_and(|map| map.values.iter().any(|value| !value.is_finite())) {
                return Ok(Error::NotFinite { layer });
            }
        }
        Ok(Error::NotFinite { layer: last.into() })
    }
}
