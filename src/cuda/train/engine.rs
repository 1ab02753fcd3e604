//! A program compiled for one card.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::time::Duration;

use bytemuck::Zeroable;
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::collage::{self, Photos};
use super::launch::Launch;
use super::params::StepHeader;
use super::schedule::Schedule;
use super::storage::Storage;
use super::upload::Upload;
use super::{score, update};
use crate::autodiff::engine::{Engine, Pass};
use crate::autodiff::program::Program;
use crate::autodiff::step::{Array, Space};
use crate::autodiff::{Example, Group, Update};
use crate::cuda::driver::{Context, KernelGraph, Stream};
use crate::cuda::program::Summary;
use crate::plan::View;
use crate::{GpuLaunch, LaunchInfo, Memory, Result};

pub struct CudaEngine {
    stream: Stream,
    /// By their launches. Each is built on first use, and all name the upload's address.
    graphs: HashMap<Range<usize>, KernelGraph>,
    storage: Storage,
    upload: Upload,
    photos: Photos,
    segments: Vec<(Range<usize>, Group)>,
}

/// What an engine takes on the card if it keeps no photo there.
pub fn need(program: &Program, schedule: &Schedule, memory: Memory) -> usize {
    schedule.bytes(memory) + Upload::need(collage::most_sent(program))
}

impl CudaEngine {
    pub fn new(context: &'static Context, program: &Program, schedule: Schedule, memory: Memory) -> Result<Self> {
        let (stream, own_bytes) = (Stream::new(context)?, need(program, &schedule, memory));
        let (storage, upload) = (Storage::new(&stream, schedule, memory)?, Upload::new(context)?);
        // The upload allocates later, and less than that. Photos take half of what is left beyond it.
        let photos = Photos::new(context.free_bytes()?.saturating_sub(own_bytes) / 2);
        Ok(Self { stream, graphs: HashMap::new(), storage, upload, photos, segments: program.segments.clone() })
    }

    /// Sends the upload, runs some launches and waits.
    fn run_launches(&mut self, launches: Range<usize>) -> Result<()> {
        let address = self.upload.reserve()?;
        if std::mem::replace(&mut self.storage.addresses.upload, address) != address {
            self.graphs.clear();
        }
        let graph = match self.graphs.entry(launches.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            // SAFETY: the engine owns the graph and all that the addresses name, and drops it when the upload moves.
            Entry::Vacant(place) => place.insert(unsafe { self.storage.graph(&self.stream, launches) }?),
        };
        self.stream.run(graph, Some((address, self.upload.bytes())).filter(|(_, bytes)| !bytes.is_empty()))
    }

    fn stage_step(&mut self, examples: &[Example], loss_scale: f32) -> Result<()> {
        self.upload.clear();
        let start = self.upload.push(&[StepHeader::zeroed()])?;
        let collages = self.photos.stage(&self.stream, examples, &mut self.upload)?;
        let truths = score::stage(examples, &mut self.upload)?;
        self.upload.overwrite(start, &[StepHeader { loss_scale, padding: 0, collages, truths }]);
        Ok(())
    }

    fn stage_update(&mut self, update: &Update) -> Result<()> {
        self.upload.clear();
        update::stage(update, &self.segments, &mut self.upload)
    }

    fn empty(&self, space: Space) -> Result<()> {
        let Storage { addresses, schedule, .. } = &self.storage;
        self.stream.fill(addresses.spaces[space as usize], 0, size_of::<f32>() * schedule.space_lengths[space as usize])
    }

    /// Each launch runs alone, in order, so it finds its true inputs even in an arena.
    fn time_each(&mut self, launches: Range<usize>) -> Result<Vec<Duration>> {
        // Enough to dilute the start of a graph.
        const REPEATS: usize = 5;
        self.run_launches(launches.clone())?;
        let time = |index: usize| {
            // SAFETY: the graph ends with this call.
            let graph = unsafe { self.storage.repeating_graph(&self.stream, index, REPEATS) }?;
            // The first run uploads the graph.
            self.stream.run(&graph, None)?;
            let time = self.stream.time(&graph)?.div_f64(REPEATS as f64);
            if !self.storage.schedule.launches[index].is_repeatable {
                self.run_launches(index - 1..index + 1)?;
            }
            Ok(time)
        };
        launches.map(time).collect()
    }

    fn describe(&self, index: usize, launch: &Launch) -> Result<LaunchInfo> {
        let (Summary { layers, choice, shape, flops, .. }, touched) = (launch.summary.clone(), &launch.touched);
        let Schedule { extents, order, .. } = &self.storage.schedule;
        let bytes = |view: &View| extents[view.buffer].pixels * view.channels * extents[view.buffer].element_bytes;
        let arrays = touched.array_reads.iter().chain(&touched.array_writes);
        Ok(LaunchInfo {
            name: launch.config.kernel.clone(),
            layers,
            choice,
            shape,
            flops,
            map_bytes: touched.maps.reads.iter().chain(&touched.maps.writes).map(bytes).sum::<usize>() as u64,
            weight_bytes: 4 * arrays.map(|array| array.length).sum::<usize>() as u64,
            skips_weak_boxes: false,
            gpu: Some(GpuLaunch { parents: order.parents(index), ..self.stream.context().describe(&launch.config)? }),
        })
    }

    /// A view's whole buffer, and the channels of one of its pixels.
    fn read_buffer(&self, view: View) -> Result<(Vec<f16>, usize)> {
        let (address, extent) =
            (self.storage.addresses.buffers[view.buffer], self.storage.schedule.extents[view.buffer]);
        Ok((self.stream.read(address, extent.pixels * extent.channels)?, extent.channels))
    }
}

impl Engine for CudaEngine {
    fn write(&mut self, array: Array, values: &[f32]) -> Result<()> {
        assert_eq!(values.len(), array.length);
        self.stream.write(self.storage.addresses.of(array), values)
    }

    fn read(&mut self, array: Array) -> Result<Vec<f32>> {
        self.stream.read(self.storage.addresses.of(array), array.length)
    }

    fn write_map(&mut self, view: View, values: &[f32]) -> Result<()> {
        let (mut stored, pitch) = self.read_buffer(view)?;
        for (to, from) in stored.chunks_mut(pitch).zip(values.chunks(view.channels)) {
            to[view.first..view.end()].convert_from_f32_slice(from);
        }
        self.stream.write(self.storage.addresses.buffers[view.buffer], &stored)
    }

    fn read_map(&mut self, view: View) -> Result<Vec<f32>> {
        let (stored, pitch) = self.read_buffer(view)?;
        let own: Vec<_> = stored.chunks(pitch).flat_map(|pixel| &pixel[view.first..view.end()]).copied().collect();
        Ok(own.to_f32_vec())
    }

    fn run(&mut self, pass: Pass) -> Result<()> {
        let phases = self.storage.schedule.phases.clone();
        if pass == Pass::Backward {
            self.empty(Space::WorkGradients)?;
        }
        self.upload.clear();
        self.run_launches(if pass == Pass::Forward { phases.forward } else { phases.backward })
    }

    fn learn(&mut self, examples: &[Example], loss_scale: f32) -> Result<()> {
        self.stage_step(examples, loss_scale)?;
        self.empty(Space::WorkGradients)?;
        self.run_launches(0..self.storage.schedule.phases.backward.end)
    }

    fn update(&mut self, update: &Update) -> Result<f32> {
        self.stage_update(update)?;
        self.run_launches(self.storage.schedule.phases.update.clone())?;
        update::norm(&self.stream, self.storage.addresses.upload)
    }

    fn launches(&self) -> Result<Vec<LaunchInfo>> {
        self.storage.schedule.launches.iter().enumerate().map(|(index, launch)| self.describe(index, launch)).collect()
    }

    fn time_launches(&mut self, examples: &[Example], update: &Update) -> Result<Vec<Duration>> {
        self.stage_step(examples, update.loss_scale)?;
        let mut times = self.time_each(0..self.storage.schedule.phases.backward.end)?;
        // Repeated sums may have overflowed, and the update would then skip its work.
        self.empty(Space::Gradients)?;
        self.stage_update(update)?;
        times.extend(self.time_each(self.storage.schedule.phases.update.clone())?);
        Ok(times)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::autodiff::program::Request;
    use crate::autodiff::{Collage, Loss, Piece, Pixels};
    use crate::cuda::train::lower::lower;
    use crate::cuda::train::upload::GRAIN;
    use crate::cuda::usable_card;
    use crate::verify::CollageCase;

    fn program() -> Program {
        let detector = CollageCase::detector();
        let (batch, frozen) = (detector.batch, vec![String::new()]);
        let request = Request { batch, loss: Some(Loss::default()), frozen, ..Request::default() };
        Program::new(&detector.graph().unwrap(), &request).unwrap()
    }

    fn engine(program: &Program, photo_limit: usize) -> CudaEngine {
        let context = Context::of(&usable_card(0).unwrap()).unwrap();
        let engine = CudaEngine::new(context, program, lower(program, &context.card).unwrap(), Memory::Arena).unwrap();
        CudaEngine { photos: Photos::new(photo_limit), ..engine }
    }

    #[test]
    #[ignore = "needs a GPU or the simulator: run scripts/test"]
    fn neither_the_room_for_photos_nor_a_growing_upload_changes_the_input() {
        let (program, examples) = (program(), CollageCase { tinted: true }.examples());
        let draw = |limit: usize| {
            let mut engine = engine(&program, limit);
            let inputs = [false, true].map(|grows| {
                if grows {
                    engine.upload.push(&vec![0u8; GRAIN]).unwrap();
                    // A real driver may hand out the same address again.
                    let moved = engine.upload.reserve().unwrap() != engine.storage.addresses.upload;
                    assert!(moved || !engine.stream.context().card.is_simulated());
                }
                engine.learn(&examples, 1.0).unwrap();
                engine.read_map(program.input.view).unwrap()
            });
            (inputs, engine.upload.bytes().len())
        };
        let [(all, least), (some, more), (none, most)] = [1 << 20, 20_000, 0].map(draw);
        assert!(least < more && more < most, "{least} {more} {most}");
        assert!([&all, &some, &none].into_iter().flatten().all(|input| *input == all[0]));
    }

    #[test]
    #[ignore = "needs a GPU or the simulator: run scripts/test"]
    fn the_estimate_is_what_whole_photos_add_to_the_upload() {
        let program = program();
        let (height, width) = (program.input.shape.height, program.input.shape.width);
        let photo = Arc::new(Pixels { key: 0, width, height, values: vec![[0; 4]; width * height] });
        let stripe = |x: usize| Piece {
            photo: photo.clone(),
            columns: x..x + 1,
            rows: 0..height,
            origin: [0.0; 2],
            step: [1.0; 2],
        };
        let collage = Collage { pieces: (0..Collage::MAX_PIECES).map(stripe).collect(), hsv: Collage::SAME_COLOURS };
        let examples = vec![Example { collage, truths: Vec::new() }; program.batch];
        let [kept, sent] = [usize::MAX, 0].map(|limit| {
            let mut engine = engine(&program, limit);
            engine.stage_step(&examples, 1.0).unwrap();
            engine.upload.bytes().len()
        });
        assert_eq!(sent - kept, collage::most_sent(&program));
    }
}
