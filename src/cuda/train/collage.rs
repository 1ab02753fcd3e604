//! Launches `kernels/train/collage.cu`, which draws a batch's collages into the input, and keeps photos on the card.

use std::collections::HashMap;

use bytemuck::Zeroable;

use super::launch::{Builder, config};
use super::params::{COLLAGE_PIECES, COLLAGE_ROWS, COLLAGE_THREADS, CollageParams, StagedCollage, StagedPiece};
use super::upload::Upload;
use crate::Result;
use crate::autodiff::program::Program;
use crate::autodiff::{Collage, Example, Piece, Pixels};
use crate::cuda::abi::plain_data;
use crate::cuda::driver::{DeviceMemory, Stream};
use crate::frame::letterbox::PADDING;

/// The cache grows by this much, or by a quarter of itself if that is more.
const SMALLEST_SLAB: usize = 4 << 20;
const _: () = assert!(COLLAGE_PIECES == Collage::MAX_PIECES);

plain_data!(StagedPiece: 64, StagedCollage: 272);

/// Adds the launch that fills the program's input.
pub fn lower(builder: &mut Builder) {
    let (input, batch) = (builder.program.input.view, builder.program.batch);
    let shape = builder.shape(input);
    let grid = [(shape.height.div_ceil(COLLAGE_ROWS) * shape.width).div_ceil(COLLAGE_THREADS), batch, 1];
    (builder.summary.layers, builder.summary.shape) = (vec!["collage".into()], Some(shape));
    builder.launch(config("train/collage", "collage", grid, COLLAGE_THREADS), move |binder| CollageParams {
        upload: binder.upload(),
        output: binder.write_map(input),
        channels: shape.channels as i32,
        height: shape.height as i32,
        width: shape.width as i32,
        grey: f32::from(PADDING) / 255.0,
    });
}

/// The most bytes of photos that travel with a step, if none is larger than the input, as the trainer's never are.
pub fn most_sent(program: &Program) -> usize {
    program.batch * Collage::MAX_PIECES * program.input.shape.pixels() * size_of::<[u8; 4]>()
}

/// The photos that are on the card. Epochs visit photos in a random order, so no choice of them is better than the
/// first that came. The rest travel with each step that needs them, and give the same input.
pub struct Photos {
    /// By key, width and height.
    addresses: HashMap<(u64, usize, usize), u64>,
    slabs: Vec<DeviceMemory>,
    /// The bytes of the last slab that are still free.
    room: usize,
    /// The most that the slabs may take.
    limit: usize,
}

impl Photos {
    pub fn new(limit: usize) -> Self {
        Self { addresses: HashMap::new(), slabs: Vec::new(), room: 0, limit }
    }

    /// Returns the step header's `collages`.
    pub fn stage(&mut self, stream: &Stream, examples: &[Example], upload: &mut Upload) -> Result<u64> {
        let mut collages = Vec::with_capacity(examples.len());
        for Example { collage: Collage { pieces, hsv }, .. } in examples {
            let mut staged = StagedCollage {
                // The trip through hue and saturation rounds, so it is left out where it should change nothing.
                tinted: (*hsv != Collage::SAME_COLOURS).into(),
                sixths: 6.0 * hsv[0].rem_euclid(1.0),
                saturation: hsv[1],
                value: hsv[2],
                ..Zeroable::zeroed()
            };
            let visible = pieces.iter().filter(|piece| !piece.rows.is_empty() && !piece.columns.is_empty());
            for (place, piece) in staged.pieces.iter_mut().zip(visible) {
                *place = self.stage_piece(stream, piece, upload)?;
            }
            collages.push(staged);
        }
        upload.push(&collages)
    }

    fn stage_piece(&mut self, stream: &Stream, piece: &Piece, upload: &mut Upload) -> Result<StagedPiece> {
        let (Piece { photo, columns, rows, origin, step }, cached) = (piece, self.address(stream, &piece.photo)?);
        Ok(StagedPiece {
            firsts: [columns.start as i32, rows.start as i32],
            counts: [columns.len() as i32, rows.len() as i32],
            origin: *origin,
            step: *step,
            sides: [photo.width as i32, photo.height as i32],
            pixels: cached.map_or_else(|| send_rows(piece, upload), Ok)?,
            uploaded: cached.is_none().into(),
            padding: [0; 3],
        })
    }

    /// Copies a new photo to the card, if there is room.
    fn address(&mut self, stream: &Stream, photo: &Pixels) -> Result<Option<u64>> {
        let (name, bytes) = ((photo.key, photo.width, photo.height), size_of_val(&photo.values[..]));
        if let Some(&address) = self.addresses.get(&name) {
            return Ok(Some(address));
        }
        if bytes > self.room {
            self.grow(stream, bytes);
        }
        let Some(slab) = self.slabs.last().filter(|_| bytes <= self.room) else { return Ok(None) };
        let address = slab.address + (slab.bytes - self.room) as u64;
        stream.write(address, &photo.values)?;
        self.room -= bytes;
        self.addresses.insert(name, address);
        Ok(Some(address))
    }

    /// Adds a slab of at least so many bytes, if the limit and the card allow it.
    fn grow(&mut self, stream: &Stream, least: usize) {
        let taken: usize = self.slabs.iter().map(|slab| slab.bytes).sum();
        let bytes = (taken / 4).max(SMALLEST_SLAB).max(least).min(self.limit - taken);
        if bytes >= least {
            match DeviceMemory::new(stream.context(), bytes) {
                Ok(slab) => {
                    self.slabs.push(slab);
                    self.room = bytes;
                }
                // Another program has taken the memory. Training goes on without it.
                Err(_) => self.limit = taken,
            }
        }
    }
}

/// Uploads the rows that a piece reads, and returns where the photo's first would lie.
fn send_rows(Piece { photo, rows, origin, step, .. }: &Piece, upload: &mut Upload) -> Result<u64> {
    let last = photo.height - 1;
    // As the kernel rounds it.
    let ends = [rows.start, rows.end - 1].map(|row| (step[1].mul_add(row as f32, origin[1]) as usize).min(last));
    let (top, bottom) = (ends[0].min(ends[1]), (ends[0].max(ends[1]) + 1).min(last));
    let (above, own) = photo.values[..(bottom + 1) * photo.width].split_at(top * photo.width);
    Ok(upload.push(own)?.wrapping_sub(size_of_val(above) as u64))
}
