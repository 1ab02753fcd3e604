//! Launches `kernels/train/elementwise.cu`.

use bytemuck::Zeroable;

use super::arrays::add_up;
use super::launch::{Binder, Builder, config};
use super::params::{
    COMBINE_TERMS, CellArray, CombineParams, CombineTerm, MapSides, ResizeParams, SPOT_BLOCK, TEAM_BLOCK, Team,
    WindowSumParams,
};
use crate::autodiff::step::{Blocks, Cells, Combine, Pool, Resize};
use crate::cuda::abi::{CHUNK, Divisor};
use crate::cuda::program::Config;
use crate::graph::Shape;

const FILE: &str = "train/elementwise";
/// The pixels of a window that one thread adds: enough to pay for its team's sum, and few enough to fill the card.
const FEWEST_PIXELS: usize = 8;
const MOST_PIXELS: usize = 20;
/// In one line of the cache.
const LINE_CHUNKS: usize = 8;
const _: () = assert!(COMBINE_TERMS == Combine::MAX_TERMS);

impl From<Shape> for MapSides {
    fn from(Shape { height, width, channels }: Shape) -> Self {
        Self { height: height as i32, width: width as i32, chunks: (channels / CHUNK) as i32 }
    }
}

/// A thread for each 8 channels of each pixel of the batch, as `spot.cuh` counts them.
pub fn over_spots(builder: &mut Builder, file: &'static str, kernel: &str, shape: Shape) -> Config {
    builder.summary.shape = Some(shape);
    config(file, kernel, [(shape.elements() / CHUNK).div_ceil(SPOT_BLOCK), builder.program.batch, 1], SPOT_BLOCK)
}

fn read_cells(binder: &mut Binder, cells: Option<Cells>, shape: Shape) -> CellArray {
    cells.map_or(CellArray::zeroed(), |Cells { array, window: [height, width] }| CellArray {
        values: binder.read_array(array),
        down: (shape.height / height) as i32,
        across: (shape.width / width) as i32,
        by_window_height: Divisor::new(height),
        by_window_width: Divisor::new(width),
    })
}

pub fn combine(builder: &mut Builder, step: &Combine) {
    let (Combine { terms, target }, shape) = (step.clone(), builder.shape(step.target.view));
    let config = over_spots(builder, FILE, "combine", shape);
    builder.launch(config, move |binder| CombineParams {
        terms: std::array::from_fn(|index| {
            terms.get(index).map_or(CombineTerm::zeroed(), |term| CombineTerm {
                map: binder.read_map(term.map),
                gates: term.gates.map(|gate| read_cells(binder, gate, shape)),
                scale: term.scale,
            })
        }),
        count: terms.len() as i32,
        target: binder.target(target),
        sides: shape.into(),
    });
}

pub fn pool(builder: &mut Builder, step: &Pool) {
    let &Pool { input, factor, gate, scale, output: Cells { array: output, window: [height, width] }, add } = step;
    let (shape, pixels, results) = (builder.shape(input), height * width, output.length / CHUNK);
    // Neighbouring columns lie side by side, whereas other windows have only their own channels there.
    let adjoining = if width == 1 { LINE_CHUNKS } else { (shape.channels / CHUNK).next_power_of_two() };
    let team = Team::new(pixels / FEWEST_PIXELS, adjoining.min(LINE_CHUNKS));
    let part_pixels = team.size() * MOST_PIXELS;
    let parts = pixels.div_ceil(part_pixels);
    let partials = (parts > 1).then(|| builder.zeros(parts * output.length));

    (builder.summary.shape, builder.summary.choice) = (Some(shape), format!("{height}x{width} windows"));
    let config = config(FILE, "window_sum", [team.blocks(results), parts, 1], TEAM_BLOCK);
    builder.launch(config, move |binder| WindowSumParams {
        input: binder.read_map(input),
        factor: binder.read_map(factor),
        gate: read_cells(binder, gate, shape),
        output: binder.write_array(partials.unwrap_or(output)),
        add: (add && partials.is_none()).into(),
        scale,
        sides: shape.into(),
        window_height: height as u32,
        window_width: width as u32,
        down: (shape.height / height) as u32,
        across: (shape.width / width) as u32,
        results: results as u32,
        part_pixels: part_pixels as u32,
        team,
    });
    if let Some(partials) = partials {
        add_up(builder, partials, parts, output, add);
    }
}

pub fn resize(builder: &mut Builder, step: &Resize) {
    let &Resize { input, blocks, grows, target } = step;
    let fine = builder.shape(if grows { target.view } else { input });
    let coarse = Shape { height: fine.height.div_ceil(2), width: fine.width.div_ceil(2), ..fine };
    let config = over_spots(builder, FILE, if grows { "grow" } else { "shrink" }, coarse);
    builder.launch(config, move |binder| ResizeParams {
        input: binder.read_map(input),
        target: binder.target(target),
        coarse: coarse.into(),
        fine_height: fine.height as i32,
        fine_width: fine.width as i32,
        haar: (blocks == Blocks::Haar).into(),
    });
}
