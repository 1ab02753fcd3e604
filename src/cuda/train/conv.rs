//! Launches `kernels/train/conv.cu` and `conv_filter_gradient.cu`.

use bytemuck::Zeroable;
use half::f16;

use super::launch::{Binder, Builder, config};
use super::params::*;
use super::sums::{ShareBuffer, add_parts};
use crate::Result;
use crate::autodiff::step::{Array, Conv, ConvFilterGradient, ConvInputGradient, Filter, Target};
use crate::cuda::abi::{CHUNK, Divisor, GEMM_DEPTH, GemmParams, Map, WARP_SIZE};
use crate::cuda::fragments::STEP;
use crate::cuda::program::Config;
use crate::graph::Shape;
use crate::plan::{IMAGE_CHANNELS, View};

const ROW_BYTES: usize = 2 * GEMM_DEPTH;
/// What `wgmma` needs its stages aligned to.
const SWIZZLE_BYTES: usize = 8 * ROW_BYTES;
/// A part of a filter's gradient is stored and read again in FP32, which takes as long as several stages.
const FEWEST_PART_PIXELS: usize = 16 * SLAB_ROWS;

/// A map as the left factor of a product.
#[derive(Clone, Copy)]
struct Window {
    input: View,
    /// Without addresses.
    gemm: GemmParams,
}

impl Window {
    /// Taps are down and then across.
    fn new(builder: &Builder, input: View, taps: [usize; 2], stride: usize, result: Shape) -> Self {
        let shape = builder.shape(input);
        let tap_chunks = if is_image(input) { IMAGE_DEPTH } else { input.channels } / CHUNK;
        let gemm = GemmParams {
            input_height: shape.height as i32,
            input_width: shape.width as i32,
            height: result.height as i32,
            width: result.width as i32,
            pixels: (builder.program.batch * result.pixels()) as i32,
            channels: result.channels as i32,
            tap_rows: taps[0] as i32,
            tap_columns: taps[1] as i32,
            stride_y: stride as i32,
            stride_x: stride as i32,
            tap_chunks: tap_chunks as i32,
            by_tap_chunks: Divisor::new(tap_chunks),
            by_tap_columns: Divisor::new(taps[1]),
            steps: (taps[0] * taps[1] * tap_chunks * CHUNK).div_ceil(STEP) as i32,
            ..GemmParams::zeroed()
        };
        Self { input, gemm }
    }

    fn forward(builder: &Builder, input: View, Filter { size, stride, .. }: Filter, output: View) -> Result<Self> {
        if !is_image(input) {
            Ok(Self::new(builder, input, [size; 2], stride, builder.shape(output)))
        } else if stride == 2 && builder.shape(input).width.is_multiple_of(2) {
            // All its taps count as one.
            Ok(Self::new(builder, input, [1, 1], stride, builder.shape(output)))
        } else {
            Err(builder.unsupported("on a GPU, an image needs an even width and a first filter of stride 2"))
        }
    }

    fn depth(&self) -> usize {
        (self.gemm.tap_rows * self.gemm.tap_columns * self.gemm.tap_chunks) as usize * CHUNK
    }

    fn bind(&self, binder: &mut Binder) -> GemmParams {
        GemmParams { input: binder.read_map(self.input), ..self.gemm }
    }
}

fn is_image(view: View) -> bool {
    view.channels == IMAGE_CHANNELS
}

/// How many filters the batch has.
fn filters(builder: &Builder, filter: Filter) -> usize {
    if filter.per_image { builder.program.batch } else { 1 }
}

/// Whether tiles of this width spend at most a fifth on padding.
fn suits(width: usize, length: usize) -> bool {
    5 * length >= 4 * length.next_multiple_of(width)
}

/// The first of the tiles that suits, or else the last.
fn widest(tiles: &[[usize; 2]], channels: usize) -> [usize; 2] {
    tiles.iter().copied().find(|tile| suits(tile[0], channels)).unwrap_or(tiles[tiles.len() - 1])
}

/// `rows` are those of both factors in a stage. A short depth needs fewer stages, so more blocks fit.
fn product(
    builder: &Builder,
    file: &'static str,
    kernel: String,
    grid: [usize; 3],
    rows: usize,
    depth: usize,
) -> Config {
    let stages = PRODUCT_STAGES - usize::from(builder.card.compute_capability.0 < 8);
    let spare = if builder.card.has_wgmma() { SWIZZLE_BYTES } else { 0 };
    let shared_bytes = stages.min(depth.div_ceil(GEMM_DEPTH)) * rows * ROW_BYTES + spare;
    Config { shared_bytes, ..config(file, kernel, grid, PRODUCT_THREADS) }
}

/// A convolution, or an input's gradient as one.
struct Convolution {
    phases: Vec<Window>,
    filter: Filter,
    /// Which of the filter's taps each of the phases' is.
    taps: Vec<usize>,
    /// Whether the filter's inputs are this convolution's outputs.
    turned: bool,
    bias: Option<Array>,
    target: Target,
}

impl Convolution {
    /// Returns the FP16 matrices, and their pitch.
    fn pack(&self, builder: &mut Builder) -> (View, i32) {
        let (inputs, outputs, filter) = (self.phases[0].input.channels, self.target.view.channels, self.filter);
        let (depth, images) = (self.phases.iter().map(Window::depth).sum::<usize>(), filters(builder, filter));
        let [input_stride, output_stride] = if self.turned { [1, inputs] } else { [outputs, 1] };
        let mut params = PackParams {
            input_stride: input_stride as i32,
            output_stride: output_stride as i32,
            image_stride: (filter.weights.length / images) as i32,
            inputs: inputs as i32,
            outputs: outputs as i32,
            depth: depth as i32,
            ..PackParams::zeroed()
        };
        for (start, tap) in params.tap_starts.iter_mut().zip(&self.taps) {
            *start = (tap * inputs * outputs) as i32;
        }
        // Rows start at a sector, unless two of them fill one.
        let pitch = if depth == CHUNK { depth } else { depth.next_multiple_of(STEP) };
        let matrix = builder.scratch::<f16>(images * outputs * pitch);
        let grid = [depth.div_ceil(GEMM_DEPTH), outputs.div_ceil(PACK_THREADS / WARP_SIZE * PACK_OUTPUTS), images];
        builder.prepare(config("train/conv", "pack_filter", grid, PACK_THREADS), move |binder| PackParams {
            weights: binder.read_array(filter.weights),
            matrix: Map { data: binder.write(matrix), pitch: pitch as i32 },
            ..params
        });
        (matrix, pitch as i32)
    }

    fn launch(self, builder: &mut Builder, measures: bool) -> Option<ShareBuffer> {
        let (matrix, matrix_pitch) = self.pack(builder);
        let Self { phases, filter, bias, target, .. } = self;
        let (shape, images) = (builder.shape(target.view), filters(builder, filter));
        let (span, tile_pixels) = (phases[0].gemm.pixels as usize / images, CONV_SLABS * SLAB_ROWS);
        let (depth, precise) = (phases[phases.len() - 1].depth(), builder.program.buffers[target.view.buffer].precise);
        let (kind, widths) = match depth {
            _ if is_image(phases[0].input) => ("image_", IMAGE_TILES),
            CHUNK => ("shallow_", SHALLOW_TILES),
            _ => ("", CONV_TILES),
        };
        let ([channels, _], tiles) = (widest(widths, shape.channels), span.div_ceil(tile_pixels));
        let shares = measures.then(|| ShareBuffer::new(builder, images * tiles, shape.channels));
        let grid = [tiles * phases.len() * shape.channels.div_ceil(channels), images, 1];
        let (kernel, stage_rows) = (format!("conv_{kind}{channels}"), tile_pixels + channels.max(STEP));
        let config = product(builder, "train/conv", kernel, grid, stage_rows, depth);
        builder.summary.shape = Some(shape);
        builder.launch(config, move |binder| {
            let (mut weights, bias) = (binder.read(matrix), binder.read_array(bias));
            // All phases read the same map, which is listed once.
            let (input, mut bound) = (phases[0].bind(binder).input, [GemmParams::zeroed(); 4]);
            for (bound, phase) in bound.iter_mut().zip(&phases) {
                *bound = GemmParams { input, weights, bias, ..phase.gemm };
                weights.0 += (phase.depth() * size_of::<f16>()) as u64;
            }
            ConvParams {
                phases: bound,
                phase_count: phases.len() as i32,
                matrix_pitch,
                span: span as i32,
                target: binder.target(target),
                target_height: shape.height as i32,
                target_width: shape.width as i32,
                precise: precise.into(),
                shares: binder.write_shares(shares),
            }
        });
        shares
    }
}

/// If it `measures`, it returns the sums of its results and of their squares.
pub fn forward(
    builder: &mut Builder,
    &Conv { input, filter, bias, output }: &Conv,
    measures: bool,
) -> Result<Option<ShareBuffer>> {
    let window = Window::forward(builder, input, filter, output)?;
    let (taps, target) = ((0..filter.size * filter.size).collect(), Target { view: output, add: false });
    builder.summary.choice = "forward".into();
    Ok(Convolution { phases: vec![window], filter, taps, turned: false, bias, target }.launch(builder, measures))
}

pub fn input_gradient(
    builder: &mut Builder,
    &ConvInputGradient { output_gradient, filter, target }: &ConvInputGradient,
) {
    // For each phase along one axis, the filter's taps that meet the gradient's pixels, in the order of those.
    let axis = if filter.stride == 1 { vec![(0..filter.size).rev().collect()] } else { vec![vec![1], vec![2, 0]] };
    let result = Shape { channels: target.view.channels, ..builder.shape(output_gradient) };
    let (mut phases, mut taps) = (Vec::new(), Vec::new());
    for (rows, columns) in axis.iter().flat_map(|rows| axis.iter().map(move |columns| (rows, columns))) {
        phases.push(Window::new(builder, output_gradient, [rows.len(), columns.len()], 1, result));
        taps.extend(rows.iter().flat_map(|row| columns.iter().map(move |column| row * filter.size + column)));
    }
    builder.summary.choice = "input gradient".into();
    Convolution { phases, filter, taps, turned: true, bias: None, target }.launch(builder, false);
}

pub fn filter_gradient(
    builder: &mut Builder,
    &ConvFilterGradient { input, output_gradient, filter }: &ConvFilterGradient,
) -> Result<()> {
    let (window, outputs) = (Window::forward(builder, input, filter, output_gradient)?, output_gradient.channels);
    let tile @ [channels, resident] =
        widest(if is_image(input) { IMAGE_TILES } else { FILTER_GRADIENT_TILES }, outputs);
    let rows = if suits(2 * SLAB_ROWS, window.depth()) { 2 * SLAB_ROWS } else { SLAB_ROWS };
    let is_short = !suits(rows, window.depth()) && SHORT_TILES.contains(&tile);
    let kind = if is_image(input) {
        "image_"
    } else if is_short {
        "short_"
    } else {
        ""
    };
    let images = filters(builder, filter);
    let (tiles, span) =
        (window.depth().div_ceil(rows) * outputs.div_ceil(channels), window.gemm.pixels as usize / images);

    // As many parts as fill the card once.
    let most_parts = (resident * builder.card.multiprocessors / (tiles * images)).max(1);
    let part_pixels = span.div_ceil(most_parts).next_multiple_of(SLAB_ROWS).max(FEWEST_PART_PIXELS);
    let grid = [tiles, span.div_ceil(part_pixels), images];
    let parts = builder.scratch::<f32>(grid[1] * filter.weights.length);

    let (kernel, stage_rows) =
        (format!("conv_filter_gradient_{kind}{rows}x{channels}"), rows + channels.max(SLAB_ROWS));
    let config = product(builder, "train/conv_filter_gradient", kernel, grid, stage_rows, span);
    (builder.summary.shape, builder.summary.choice) =
        (Some(builder.shape(output_gradient)), format!("{} parts", grid[1]));
    builder.launch(config, move |binder| FilterGradientParams {
        gemm: window.bind(binder),
        output_gradient: binder.read_map(output_gradient),
        span: span as i32,
        part_pixels: part_pixels as i32,
        rows: (filter.size * filter.size * input.channels) as i32,
        parts: binder.write(parts),
    });
    add_parts(builder, parts, filter.weights);
    Ok(())
}
