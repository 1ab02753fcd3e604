//! All that one batch of frames has to itself on its way through the card: its upload, its results, and the graph that
//! names them. The maps are shared, so two batches' graphs take turns.

use super::abi::{KeptBox, Ptr, UploadHeader};
use super::driver::{Context, Flight, HostMemory, KernelGraph};
use super::program::Addresses;
use super::upload::Upload;
use crate::backend::Findings;
use crate::boxes::selection::Selection;
use crate::plan::Head;
use crate::{Detection, Result};

pub struct Slot {
    /// Made by the first batch that does not wait. It comes first so that its work ends before the memory goes.
    pub flight: Option<Flight>,
    /// Built on first use. It names the upload's address, and its NMS is over every class or not.
    pub graph: Option<(KernelGraph, bool)>,
    pub upload: Option<Upload>,
    context: &'static Context,
    batch: usize,
    /// Kernels write these directly, so a frame needs no download.
    not_finite: HostMemory<u32>,
    counts: HostMemory<u32>,
    /// `[image][place]` and `[image][place][class]`, with `places` an image.
    boxes: Option<HostMemory<KeptBox>>,
    scores: Option<HostMemory<f32>>,
    places: usize,
    /// Scores wanted for each box of this batch.
    classes: usize,
}

impl Slot {
    pub fn new(context: &'static Context, batch: usize, flags: usize) -> Result<Self> {
        Ok(Self {
            flight: None,
            graph: None,
            upload: None,
            context,
            batch,
            not_finite: HostMemory::new(context, flags)?,
            counts: HostMemory::new(context, batch)?,
            boxes: None,
            scores: None,
            places: 0,
            classes: 0,
        })
    }

    pub fn is_in_flight(&self) -> bool {
        self.flight.as_ref().is_some_and(|flight| flight.is_under_way)
    }

    /// Makes launches that are bound from now on use this slot.
    pub fn bind(&self, addresses: &mut Addresses) {
        addresses.upload = self.upload.as_ref().map_or(0, |upload| upload.device.address);
        (addresses.not_finite, addresses.kept_counts) = (self.not_finite.address, self.counts.address);
    }

    /// Makes room for an upload of `bytes`. Only the first frame, or one larger than any before, allocates.
    pub fn reserve_upload(&mut self, bytes: usize) -> Result<()> {
        let capacity = self.upload.as_ref().map_or(0, Upload::capacity);
        if capacity < bytes {
            (self.graph, self.upload) = (None, None);
            self.upload = Some(Upload::new(self.context, bytes.max(capacity + capacity / 2))?);
        }
        Ok(())
    }

    /// Makes room for a batch's results, and returns the header that sends them there. `scores` are the head's.
    pub fn expect(&mut self, selection: &Selection, head: Head, scores: u64) -> Result<UploadHeader> {
        let thresholds = &selection.thresholds;
        let candidates = head.anchors * if thresholds.every_class { head.classes } else { 1 };
        self.places = thresholds.max_detections.min(candidates);
        self.classes = if selection.keeps_class_scores { head.classes } else { 0 };
        self.not_finite.fill(0);
        let places = self.batch * self.places;
        Ok(UploadHeader {
            confidence: selection.least_confidence(),
            iou: thresholds.iou,
            max_detections: self.places as u64,
            class_confidences: Ptr::NULL,
            kept: reserve(&mut self.boxes, self.context, places)?,
            scores: Ptr::new(scores),
            kept_scores: reserve(&mut self.scores, self.context, places * self.classes)?,
        })
    }

    /// Copies out what the finished graph left. Returns false if a logit was not finite.
    pub fn collect(&self, findings: &mut Findings) -> bool {
        let (boxes, scores) = (self.boxes.as_deref().unwrap_or(&[]), self.scores.as_deref().unwrap_or(&[]));
        for (image, (found, &count)) in findings.frames_mut().iter_mut().zip(&*self.counts).enumerate() {
            let (first, kept) = (image * self.places, self.places.min(count as usize));
            found.clear(self.places, self.classes);
            found.detections.boxes.extend(boxes[first..][..kept].iter().map(|kept| Detection {
                class: kept.class_index as usize,
                score: kept.score,
                bounds: kept.bounds,
            }));
            found.detections.truncated = count as usize > self.places;
            found.class_scores.extend(&scores[first * self.classes..][..kept * self.classes]);
        }
        !self.not_finite.contains(&1)
    }
}

/// Grows `memory` to `length` values. None at all have the null address.
fn reserve<T: bytemuck::Pod>(
    memory: &mut Option<HostMemory<T>>,
    context: &'static Context,
    length: usize,
) -> Result<Ptr<T>> {
    Ok(match memory {
        _ if length == 0 => Ptr::NULL,
        Some(held) if held.len() >= length => Ptr::new(held.address),
        _ => Ptr::new(memory.insert(HostMemory::new(context, length)?).address),
    })
}
