//! Stages a batch of frames, their resize taps and the thresholds for one copy to the card.
//!
//! Only the rows that the resize reads are sent, so a 12-megapixel photo costs a third of its size.

use bytemuck::{Pod, Zeroable};

use super::abi::{Ptr, ResizeTap, UploadHeader, UploadedFrame};
use super::driver::{Context, DeviceMemory, HostMemory};
use crate::backend::Job;
use crate::frame::letterbox::{Letterbox, PADDING, Tap};
use crate::frame::{Plane, Start};
use crate::{Frame, Result};

/// A sector of the card's memory, so that a warp's run of taps or pixels lies in as few as it can.
const ALIGNMENT: usize = 32;

/// The letterbox reads whole aligned words, which may end this far past a frame.
const SLACK: usize = 8;

pub struct Upload {
    host: HostMemory<u8>,
    pub device: DeviceMemory,
}

impl Upload {
    pub fn new(context: &'static Context, bytes: usize) -> Result<Self> {
        Ok(Self { host: HostMemory::new(context, bytes)?, device: DeviceMemory::new(context, bytes)? })
    }

    pub fn capacity(&self) -> usize {
        self.host.len()
    }

    /// The most bytes that this job can take.
    pub fn bound(batch: usize, Job { frames, letterboxes, selection }: Job) -> usize {
        let one = |(frame, Letterbox { rows, columns }): (&Frame, &Letterbox)| {
            let plane = |plane: Plane| {
                let sent = if frame.is_on_device() { 0 } else { plane.rows.min(2 * rows.taps.len()) };
                rows.taps.len() * size_of::<ResizeTap>() + ALIGNMENT + sent * plane.row_bytes
            };
            ALIGNMENT
                + columns.taps.len() * size_of::<ResizeTap>()
                + plane(frame.pixels)
                + frame.chroma.map_or(0, plane)
        };
        header_bytes(batch)
            + size_of_val(&*selection.class_confidences)
            + SLACK
            + frames.iter().zip(letterboxes).map(one).sum::<usize>()
    }

    /// Returns where to send which bytes. Places of the batch with no frame get an empty one, which is all grey.
    pub fn stage(&mut self, batch: usize, job: Job, mut header: UploadHeader) -> (u64, &[u8]) {
        let Job { frames, letterboxes, selection } = job;
        let (start, confidences) = (header_bytes(batch), bytemuck::cast_slice(&selection.class_confidences));
        let mut end = start + confidences.len();
        self.host[start..end].copy_from_slice(confidences);
        if end > start {
            header.class_confidences = Ptr::new(self.device.address + start as u64);
        }
        self.put(0, header);
        for place in 0..batch {
            let own = frames.get(place).zip(letterboxes.get(place));
            let staged = own.map(|(frame, letterbox)| self.stage_frame(&mut end, frame, letterbox));
            self.put(
                header_bytes(place),
                UploadedFrame { padding: PADDING.into(), ..staged.unwrap_or(UploadedFrame::zeroed()) },
            );
        }
        (self.device.address, &self.host[..end + SLACK])
    }

    fn stage_frame(
        &mut self,
        end: &mut usize,
        frame: &Frame,
        Letterbox { rows, columns }: &Letterbox,
    ) -> UploadedFrame {
        let taps = end.next_multiple_of(ALIGNMENT);
        let tap_place = |index: usize| taps + index * size_of::<ResizeTap>();
        let chroma_taps = rows.taps.len() + columns.taps.len();
        *end = tap_place(chroma_taps + frame.chroma.map_or(0, |_| rows.taps.len()));
        for (index, tap) in columns.taps.iter().enumerate() {
            // Where the two sources are not neighbours, at the edges, the second has no weight.
            let offsets = [0, 1].map(|next| ((tap.sources[0] + next) * frame.format().bytes_per_pixel()) as u32);
            self.put(tap_place(rows.taps.len() + index), ResizeTap { offsets, weights: tap.weights });
        }
        let pixels = self.stage_plane(end, &frame.pixels, 1, &rows.taps, taps);
        let chroma = frame.chroma.map(|plane| self.stage_plane(end, &plane, 2, &rows.taps, tap_place(chroma_taps)));
        UploadedFrame {
            pixels,
            chroma: chroma.unwrap_or(Ptr::NULL),
            taps: Ptr::new(self.device.address + taps as u64),
            nv12: chroma.is_some().into(),
            bytewise: (chroma.is_some() || frame.is_on_device()).into(),
            top: rows.margin as i32,
            left: columns.margin as i32,
            height: rows.taps.len() as i32,
            width: columns.taps.len() as i32,
            colour_offsets: frame.format().colour_offsets().map(|offset| offset as i32),
            ..UploadedFrame::zeroed()
        }
    }

    /// Puts the row taps of a plane, each of whose rows serves `span` of the frame's, at `place`. Returns where the
    /// card will find the plane.
    fn stage_plane(&mut self, end: &mut usize, plane: &Plane, span: usize, taps: &[Tap], place: usize) -> Ptr<u8> {
        let first = end.next_multiple_of(ALIGNMENT);
        *end = first;
        // Source rows only move forwards, so one that is needed again is among the last two sent.
        let mut sent = [(usize::MAX, 0); 2];
        for (index, tap) in taps.iter().enumerate() {
            let offsets = weighted_sources(tap).map(|source| source / span).map(|source| match plane.start {
                Start::Device { .. } => (source * plane.pitch) as u32,
                Start::Host(_) => {
                    sent.iter().find(|(row, _)| *row == source).map(|known| known.1).unwrap_or_else(|| {
                        self.host[*end..][..plane.row_bytes].copy_from_slice(plane.row(source));
                        sent = [sent[1], (source, (*end - first) as u32)];
                        *end += plane.row_bytes;
                        sent[1].1
                    })
                }
            });
            self.put(place + index * size_of::<ResizeTap>(), ResizeTap { offsets, weights: tap.weights });
        }
        Ptr::new(if let Start::Device { address, .. } = plane.start {
            address
        } else {
            self.device.address + first as u64
        })
    }

    fn put<T: Pod>(&mut self, offset: usize, value: T) {
        self.host[offset..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
    }
}

fn header_bytes(frames: usize) -> usize {
    size_of::<UploadHeader>() + frames * size_of::<UploadedFrame>()
}

/// A row of weight zero, as when 1080 rows become 360, need not be sent: its partner stands in.
fn weighted_sources(tap: &Tap) -> [usize; 2] {
    [0, 1].map(|own| tap.sources[if tap.weights[own] == 0 { 1 - own } else { own }])
}
