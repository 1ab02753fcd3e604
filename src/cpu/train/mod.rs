//! Runs a gradient program on the CPU.
//!
//! Each image has maps of its own, and a thread takes one image through as many steps as it can while they are in its
//! cache. Such a *phase* ends only where a step needs a sum over the batch, as batch norm does. Those sums add the
//! images' shares in order, so no result depends on the thread count.

mod arrays;
mod attention;
mod collage;
mod contract;
mod conv;
mod depthwise;
mod ends;
mod gating;
mod max_pool;
mod norm;
mod op;
mod phases;
mod resize;
mod sample;
mod score;
mod sets;
mod update;

use std::time::{Duration, Instant};

use self::arrays::Arrays;
use self::op::{Batch, Setup};
use self::phases::Phases;
use super::raw::{Bf16, Team};
use super::simd::Isa;
use super::storage::{Floats, Storage};
use super::thread_count;
use crate::autodiff::engine::{Engine, Pass, Placement};
use crate::autodiff::program::Program;
use crate::autodiff::step::{Array, Space};
use crate::autodiff::{Example, Group, MemoryNeed, Update};
use crate::plan::{Access, View};
use crate::{LaunchInfo, Memory, Result};

struct CpuEngine {
    isa: Isa,
    phases: Phases,
    state: State,
    segments: Vec<(std::ops::Range<usize>, Group)>,
    work_gradients: Array,
}

/// All that a pass changes.
struct State {
    team: Team,
    /// One an image.
    maps: Vec<Storage>,
    /// An equal part for each image, in which ops leave its share of their sums.
    notes: Floats,
    arrays: Arrays,
}

/// Everything but the large allocations.
fn lay_out(program: &Program, placement: Placement) -> Result<(Setup<'_>, Phases, Storage)> {
    let isa = Isa::choose()?;
    let mut setup = Setup::new(program, isa, Bf16::detect(isa).filter(|_| placement.amp));
    let phases = Phases::new(&mut setup);

    // Maps that the caller reaches count as used before the first step and after the last.
    let shapes: Vec<_> = program.buffers.iter().map(|buffer| buffer.shape).collect();
    let kept = program.kept.iter().map(|&buffer| View { buffer, first: 0, channels: shapes[buffer].channels });
    let ends = || [Access { reads: kept.clone().collect(), writes: Vec::new() }];
    let steps = program.steps.iter().map(|step| step.work.touched().maps);
    let accesses: Vec<_> = ends().into_iter().chain(steps).chain(ends()).collect();
    Ok((setup, phases, Storage::new(&shapes, program.input.view, &accesses, 0, Memory::Arena)?))
}

/// Whether `amp` changes anything with the chosen instruction set.
pub fn has_bf16() -> bool {
    Isa::choose().is_ok_and(|isa| Bf16::detect(isa).is_some())
}

fn threads(placement: Placement) -> usize {
    thread_count(placement.threads)
}

pub fn compile(program: &Program, placement: Placement) -> Result<Box<dyn Engine>> {
    let (setup, phases, storage) = lay_out(program, placement)?;
    let state = State {
        team: Team::new(threads(placement), setup.scratch)?,
        maps: (0..program.batch).map(|_| storage.another()).collect::<Result<_>>()?,
        notes: Floats::zeroed(program.batch * phases.notes)?,
        arrays: Arrays::new(&setup)?,
    };
    let (segments, work_gradients) = (program.segments.clone(), program.whole(Space::WorkGradients));
    Ok(Box::new(CpuEngine { isa: setup.isa, phases, state, segments, work_gradients }))
}

pub fn memory_need(program: &Program, placement: Placement) -> Result<MemoryNeed> {
    let (setup, phases, storage) = lay_out(program, placement)?;
    let images = program.batch as u64 * (storage.floats() + phases.notes) as u64;
    let floats = images + (Arrays::floats(&setup) + threads(placement) * setup.scratch) as u64;
    Ok(MemoryNeed { bytes: floats * size_of::<f32>() as u64, available: None })
}

impl CpuEngine {
    fn run_pass(&mut self, pass: Pass, batch: Batch) {
        if pass == Pass::Backward {
            self.state.arrays.split(self.work_gradients).0.fill(0.0);
        }
        self.phases.run(pass, &mut self.state, batch);
    }
}

impl Engine for CpuEngine {
    fn write(&mut self, array: Array, values: &[f32]) -> Result<()> {
        self.state.arrays.split(array).0.copy_from_slice(values);
        Ok(())
    }

    fn read(&mut self, array: Array) -> Result<Vec<f32>> {
        Ok(self.state.arrays.reader().get(array).to_vec())
    }

    fn write_map(&mut self, view: View, values: &[f32]) -> Result<()> {
        let mut pixels = values.chunks(view.channels);
        for maps in &mut self.state.maps {
            let mut map = maps.write(view).0;
            (0..map.rows()).zip(&mut pixels).for_each(|(row, pixel)| map.row(row).copy_from_slice(pixel));
        }
        Ok(())
    }

    fn read_map(&mut self, view: View) -> Result<Vec<f32>> {
        let maps = self.state.maps.iter().map(|maps| maps.read(view));
        Ok(maps.flat_map(|map| (0..map.rows()).flat_map(move |row| map.row(row))).copied().collect())
    }

    fn run(&mut self, pass: Pass) -> Result<()> {
        self.run_pass(pass, Batch { examples: &[], loss_scale: 1.0 });
        Ok(())
    }

    fn learn(&mut self, examples: &[Example], loss_scale: f32) -> Result<()> {
        [Pass::Forward, Pass::Backward]
            .into_iter()
            .for_each(|pass| self.run_pass(pass, Batch { examples, loss_scale }));
        Ok(())
    }

    fn update(&mut self, update: &Update) -> Result<f32> {
        Ok(update::apply(self.isa, &mut self.state.team, self.state.arrays.learned(), &self.segments, update))
    }

    fn launches(&self) -> Result<Vec<LaunchInfo>> {
        let parameters = self.segments.last().map_or(0, |(range, _)| range.end);
        Ok(self.phases.launches().chain([update::launch(parameters)]).collect())
    }

    fn time_launches(&mut self, examples: &[Example], update: &Update) -> Result<Vec<Duration>> {
        self.phases.start_timing();
        self.learn(examples, update.loss_scale)?;
        let (mut times, start) = (self.phases.stop_timing(), Instant::now());
        self.update(update)?;
        times.push(start.elapsed());
        Ok(times)
    }
}
