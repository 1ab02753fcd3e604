//! A plan compiled for one card.

use std::ops::Range;
use std::time::Duration;

use half::f16;
use half::vec::HalfFloatVecExt;

use super::abi::UploadHeader;
use super::choose::{Choice, all_choices, built_in_cover, unfused_cover};
use super::driver::{Context, Flight, KernelGraph, Launching, Stream};
use super::every_class::EveryClass;
use super::launchers::{Problem, ends};
use super::ops::{Anchors, Ops};
use super::program::{Constants, Launch, Summary};
use super::slot::Slot;
use super::storage::Storage;
use super::tune::cache;
use super::upload::Upload;
use super::usable_card;
use crate::backend::{Backend, Findings, Job, Queue};
use crate::error::require;
use crate::frame::Start;
use crate::plan::schedule::Order;
use crate::plan::{Head, IMAGE_CHANNELS, Plan, View};
use crate::{Frame, GpuLaunch, LaunchInfo, Memory, Predictions, Result, RunnerOptions};

pub struct CudaBackend {
    /// The second is made when two batches are first in flight. They come first so that their work ends before any
    /// memory goes.
    slots: Vec<Slot>,
    pub(super) stream: Stream,
    batch: usize,
    launching: Launching,
    input: View,
    anchors: Option<(Head, Anchors)>,
    flags: usize,
    /// The network's, between the letterbox and NMS if the plan goes from an image to a head.
    launches: Vec<Launch>,
    network: Range<usize>,
    /// Built on first use.
    network_graph: Option<KernelGraph>,
    pub(super) storage: Storage,
    every_class: Option<EveryClass>,
}

impl CudaBackend {
    pub fn new(plan: Plan, options: &RunnerOptions, ordinal: usize) -> Result<Self> {
        let context = Context::of(&usable_card(ordinal)?)?;
        let ops = Ops::new(plan);
        let problem = Problem::new(&ops, options.batch, &context.card)?;
        let launching = |tuned| if options.plain_launches { Launching::Plain } else { tuned };
        if let Some((cover, tuned)) = cache::load(problem).filter(|_| !options.unfused) {
            return Self::with_cover(problem, &cover, options.memory, launching(tuned));
        }
        let choices = all_choices(problem);
        let choose = if options.unfused { unfused_cover } else { built_in_cover };
        let cover = choose(problem, &choices)?.into_iter().map(|index| &choices[index]);
        Self::with_cover(problem, cover, options.memory, launching(Launching::Graph))
    }

    pub(super) fn with_cover<'a>(
        problem: Problem<'a>,
        cover: impl IntoIterator<Item = &'a Choice<'a>>,
        memory: Memory,
        launching: Launching,
    ) -> Result<Self> {
        let (context, batch) = (Context::of(problem.card)?, problem.batch);
        let mut constants = Constants::default();
        let mut launches: Vec<_> = cover.into_iter().map(|choice| choice.build(problem, &mut constants)).collect();
        let &Ops { input, takes_frames, anchors, flags, .. } = problem.ops;
        let mut buffers = problem.ops.buffers.clone();
        let mut network = 0..launches.len();
        if let Some((head, anchors)) = anchors.filter(|_| takes_frames) {
            launches.insert(0, ends::letterbox(&buffers, input, batch));
            launches.push(ends::nms(&mut buffers, head, anchors, batch));
            network = 1..launches.len() - 1;
        }

        let stream = Stream::new(context)?;
        let results = anchors.iter().flat_map(|(_, anchors)| [anchors.boxes, anchors.scores, anchors.candidates]);
        let kept: Vec<_> = results.chain([input]).map(|view| view.buffer).collect();
        let mut storage = Storage::new(&stream, buffers, batch, &launches, &constants, memory, &kept)?;
        let slots = vec![Slot::new(context, batch, flags)?];
        slots[0].bind(&mut storage.addresses);
        Ok(Self {
            slots,
            stream,
            batch,
            launching,
            input,
            anchors,
            flags,
            launches,
            network,
            network_graph: None,
            storage,
            every_class: None,
        })
    }

    /// The graph without the letterbox and NMS, and the stream to run it on.
    pub(super) fn network(&mut self) -> Result<(&Stream, &KernelGraph)> {
        self.require_idle()?;
        let graph = match &mut self.network_graph {
            Some(graph) => graph,
            // SAFETY: the back end owns the graph and everything that the network's launches name.
            empty => empty.insert(unsafe { self.storage.graph(&self.launches[self.network.clone()], self.launching) }?),
        };
        Ok((&self.stream, graph))
    }

    /// A batch in flight has the maps to itself.
    fn require_idle(&self) -> Result<()> {
        require!(!self.slots.iter().any(Slot::is_in_flight), "wait for the submitted frames first");
        Ok(())
    }

    fn require_reachable(&self, frame: &Frame) -> Result<()> {
        let context = self.stream.context();
        for plane in [frame.pixels].into_iter().chain(frame.chroma) {
            if let Start::Device { address, .. } = plane.start {
                let ordinal = context.card.ordinal;
                require!(context.reaches(address), "cuda:{ordinal} cannot read a frame at {address:#x}");
            }
        }
        Ok(())
    }

    /// Gives a slot the memory and the graph that a job needs, and returns the job's header.
    fn prepare(&mut self, job: Job, slot: usize) -> Result<UploadHeader> {
        let (context, every_class) = (self.stream.context(), job.selection.thresholds.every_class);
        let (head, anchors) = self.anchors.expect("a detector's plan has a head");
        // Safe code can give a detector another model's runner, and NMS would read past the thresholds.
        let (classes, given) = (head.classes, job.selection.class_confidences.len());
        require!(given == 0 || given == classes, "the runner's {classes} classes do not fit {given} thresholds");
        while self.slots.len() <= slot {
            self.slots.push(Slot::new(context, self.batch, self.flags)?);
        }
        if every_class && self.every_class.is_none() {
            self.every_class = Some(EveryClass::new(context, (head, anchors), self.batch)?);
        }
        if let Some(made) = &mut self.every_class {
            made.choose(&mut self.launches[self.network.end], every_class);
        }
        let slot = &mut self.slots[slot];
        // The card may still use the slot's memory.
        require!(!slot.is_in_flight(), "this runner holds the frames of another detector");
        // Until this job has been staged, no upload names memory that is sure to exist.
        self.storage.addresses.upload = 0;
        slot.reserve_upload(Upload::bound(self.batch, job))?;
        let header = slot.expect(job.selection, head, self.storage.start(anchors.scores))?;
        slot.bind(&mut self.storage.addresses);
        if slot.graph.as_ref().is_none_or(|&(_, built_for)| built_for != every_class) {
            // SAFETY: the graph goes with its upload, and the back end owns everything else that the addresses name.
            let graph = unsafe { self.storage.graph(&self.launches, self.launching) };
            slot.graph = Some((graph.inspect_err(|_| self.storage.addresses.upload = 0)?, every_class));
        }
        Ok(header)
    }

    fn enqueue(&mut self, job: Job, slot: usize, queue: Queue) -> Result<()> {
        job.frames.iter().try_for_each(|frame| self.require_reachable(frame))?;
        if matches!(queue, Queue::Waiting) {
            self.require_idle()?;
        }
        let header = self.prepare(job, slot)?;
        let (before, rest) = self.slots.split_at_mut(slot);
        let [Slot { flight, graph: Some((graph, _)), upload: Some(upload), .. }, after @ ..] = rest else {
            unreachable!("the slot has just been prepared")
        };
        let staged = upload.stage(self.batch, job, header);
        let queue = match queue {
            Queue::Waiting => return self.stream.run(graph, Some(staged)),
            Queue::Own => self.stream.raw(),
            Queue::Callers(stream) => stream.cast(),
        };
        let flight = match flight {
            Some(flight) => flight,
            empty => empty.insert(Flight::new(self.stream.context())?),
        };
        let earlier = before.iter().chain(&*after).find(|other| other.is_in_flight());
        // SAFETY: the stream is ours or vouched for. While the slot is in flight `prepare` refuses it, `finish` waits
        // before reading it, and its drop waits before anything is freed.
        unsafe { flight.start(queue, earlier.and_then(|other| other.flight.as_ref()), staged, graph) }
    }

    /// A finished slot's letterboxed frames. A later batch may have replaced them, so they are made again.
    fn inputs_of(&self, slot: usize) -> Result<Vec<f32>> {
        self.slots.iter().filter_map(|slot| slot.flight.as_ref()).try_for_each(Flight::settle)?;
        let (graph, _) = self.slots[slot].graph.as_ref().expect("the slot has run");
        self.stream.run(graph, None)?;
        self.storage.read_map(&self.stream, self.input)
    }
}

impl Backend for CudaBackend {
    fn write_input(&mut self, values: &[f32]) -> Result<()> {
        self.require_idle()?;
        // A row of pixel pairs is one pixel longer than an odd row of pixels.
        let shape = self.storage.buffers.shape(self.input);
        let (rows, stored_row) = (self.batch * shape.height, shape.width * shape.channels);
        let mut stored = vec![0.0; rows * stored_row];
        for (to, from) in stored.chunks_mut(stored_row).zip(values.chunks(values.len() / rows)) {
            to[..from.len()].copy_from_slice(from);
        }
        self.stream.write(self.storage.start(self.input), &Vec::<f16>::from_f32_slice(&stored))
    }

    fn run(&mut self) -> Result<()> {
        let (stream, graph) = self.network()?;
        stream.run(graph, None)
    }

    fn read(&mut self, view: View) -> Result<Option<Vec<f32>>> {
        if view.buffer != self.input.buffer {
            return self
                .storage
                .is_written(&self.launches, view)
                .then(|| self.storage.read_map(&self.stream, view))
                .transpose();
        }
        // The plan knows an RGB input by its pixels, not by their pairs.
        let own = if view.channels == IMAGE_CHANNELS { self.input } else { view };
        self.storage.read_map(&self.stream, own).map(Some)
    }

    fn predictions(&mut self) -> Result<Predictions> {
        let (Head { anchors, classes }, views) = self.anchors.expect("the caller checked that the plan has a head");
        let boxes = self.stream.read(self.storage.start(views.boxes), self.batch * anchors)?;
        let scores = self.stream.read(self.storage.start(views.scores), self.batch * anchors * classes)?;
        Ok(Predictions { anchors, classes, boxes, scores })
    }

    fn start(&mut self, job: Job, slot: usize, queue: Queue, _: &mut Findings) -> Result<()> {
        let started = self.enqueue(job, slot, queue);
        // Timing runs the last upload again, when what it names may have been freed.
        if started.is_err() || job.frames.iter().any(Frame::is_on_device) {
            self.storage.addresses.upload = 0;
        }
        started
    }

    #[cfg(feature = "train")]
    fn reserve(&mut self, job: Job) -> Result<()> {
        // Nothing is staged, so there is no upload to time.
        self.prepare(job, 0).map(|_| self.storage.addresses.upload = 0)
    }

    fn finish(&mut self, slot: usize, findings: &mut Findings) -> Result<()> {
        self.slots[slot].flight.as_mut().map_or(Ok(()), Flight::finish)?;
        if !self.slots[slot].collect(findings) {
            findings.suspect_inputs = self.inputs_of(slot)?;
            findings.suspect_inputs.truncate(findings.suspect_inputs.len() / self.batch * findings.frames().len());
        }
        Ok(())
    }

    fn launches(&self) -> Result<Vec<LaunchInfo>> {
        let accesses = self.storage.accesses(&self.launches);
        let order = Order::by_data(&accesses);
        let describe = |(index, launch): (usize, &Launch)| {
            let Summary { layers, choice, shape, flops, weight_bytes } = launch.summary.clone();
            Ok(LaunchInfo {
                name: launch.config.kernel.clone(),
                layers,
                choice,
                shape,
                flops,
                map_bytes: self.storage.map_bytes(&accesses[index]) as u64,
                weight_bytes: weight_bytes as u64,
                skips_weak_boxes: false,
                gpu: Some(GpuLaunch {
                    parents: order.parents(index),
                    ..self.stream.context().describe(&launch.config)?
                }),
            })
        };
        self.launches.iter().enumerate().map(describe).collect()
    }

    fn time_launch(&mut self, index: usize, repeats: usize, _: Option<Job>) -> Result<Duration> {
        require!(index < self.launches.len(), "there are only {} launches", self.launches.len());
        self.require_idle()?;
        let has_inputs = self.network.contains(&index) || self.storage.addresses.upload != 0;
        require!(has_inputs, "detect in frames in host memory before timing the letterbox or NMS");
        // SAFETY: the graph ends with this call, and the upload exists if the launch names it.
        let graph = unsafe {
            self.storage.repeating_graph(&self.launches[index], &self.storage.addresses, repeats, self.launching)
        }?;
        // The first run uploads the graph.
        self.stream.run(&graph, None)?;
        Ok(self.stream.time(&graph)?.div_f64(repeats as f64))
    }

    fn time_frame(&mut self) -> Result<Vec<Duration>> {
        // Enough to dilute the start of a graph. Going in order gives each launch its true input, even in an arena.
        const REPEATS: usize = 20;
        (0..self.launches.len()).map(|index| self.time_launch(index, REPEATS, None)).collect()
    }
}
