//! `gdfc predict -`: from raw frames on standard input to a line of JSON each.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::Args;
use gdfc::{Detections, Detector, DetectorOptions, Device, Frame, Model, Photo, PixelFormat, Tiling};

use super::arrivals::{Arrivals, Keep, RawFrame};
use super::listing::JsonLine;
use crate::options::{WrongUsage, count_up_to};
use crate::terminal;

#[derive(Args)]
#[command(next_help_heading = "Raw frames, with - for the SOURCE")]
pub struct PipeOptions {
    /// Each frame's width in pixels
    #[arg(long, value_name = "N", value_parser = count_up_to(Frame::MAX_SIDE))]
    width: Option<usize>,

    /// Each frame's height in pixels
    #[arg(long, value_name = "N", value_parser = count_up_to(Frame::MAX_SIDE))]
    height: Option<usize>,

    /// rgb, bgr, rgba, bgra, grey or nv12. FFmpeg's rgb24, bgr24 and gray are understood too
    #[arg(long, value_name = "FORMAT")]
    pixel_format: Option<PixelFormat>,

    /// Which frames to detect in when they come too fast [default: every]
    #[arg(long, value_name = "WHICH")]
    keep: Option<Keep>,
}

impl PipeOptions {
    pub fn ensure_unused(&self) -> Result<()> {
        let unused = self.width.or(self.height).is_none() && self.pixel_format.is_none() && self.keep.is_none();
        let refusal = "--width, --height, --pixel-format and --keep describe raw frames: give - for the SOURCE";
        ensure!(unused, WrongUsage(refusal.into()));
        Ok(())
    }

    /// `batch` is how many frames may run at once.
    pub fn checked(&self, batch: usize) -> Result<Pipe> {
        let (Some(width), Some(height), Some(format)) = (self.width, self.height, self.pixel_format) else {
            bail!(WrongUsage(
                "raw frames do not describe themselves: give --width, --height and --pixel-format".into()
            ));
        };
        let (keep, millions) = (self.keep.unwrap_or(Keep::Every), Photo::MAX_PIXELS / 1_000_000);
        for (holds, refusal) in [
            (width * height <= Photo::MAX_PIXELS, &*format!("a frame may have {millions} million pixels at most")),
            (keep == Keep::Every || batch == 1, "--keep newest leaves one frame at a time, so it fills no --batch"),
            (!io::stdin().is_terminal(), "standard input is a terminal: pipe raw frames into it"),
        ] {
            ensure!(holds, WrongUsage(refusal.into()));
        }
        Ok(Pipe { width, height, format, keep, batch })
    }
}

pub struct Pipe {
    width: usize,
    height: usize,
    format: PixelFormat,
    keep: Keep,
    batch: usize,
}

impl Pipe {
    pub fn run(&self, model: &Model, options: &DetectorOptions, tiling: Option<Tiling>) -> Result<()> {
        let mut detector = Detector::new(model, options)?;
        let frame_bytes = self.format.frame_bytes(self.width, self.height)?;
        let arrivals = Arrivals::start(io::stdin(), frame_bytes, self.batch, self.keep);

        let (start, mut arrived, mut frames, mut boxes, mut truncated) = (Instant::now(), 0, 0u64, 0, 0u64);
        let mut print = |number: u64, found: &Detections| {
            (arrived, frames, boxes) = (number + 1, frames + 1, boxes + found.boxes.len());
            truncated += u64::from(found.truncated);
            let line = JsonLine::new("-".into(), [self.width, self.height], found, model.names());
            terminal::write(&JsonLine { frame: Some(number), ..line }.to_bytes()?)
        };
        match tiling {
            Some(tiling) => self.detect_in_tiles(&arrivals, &mut detector, tiling, &mut print)?,
            None => self.detect(&arrivals, &mut detector, &mut print)?,
        }

        if truncated > 0 {
            terminal::note(format_args!("frames with more boxes than --max-det: {truncated}; kept the best of each"));
        }
        let (skipped, seconds) = (arrived - frames, start.elapsed().as_secs_f64());
        terminal::note(format_args!("frames: {frames}, skipped: {skipped}, boxes: {boxes}, {seconds:.2} s"));
        arrivals.end()
    }

    /// Frames that have arrived are submitted while a GPU works on the ones before, but no result waits for a frame.
    fn detect(
        &self,
        arrivals: &Arrivals,
        detector: &mut Detector,
        mut print: impl FnMut(u64, &Detections) -> Result<()>,
    ) -> Result<()> {
        // On the CPU submitting does the work, so a second batch would only hold up the first one's lines.
        let depth = if detector.device() == Device::Cpu { 1 } else { Detector::MAX_IN_FLIGHT };
        let (mut numbers, mut results) = (VecDeque::new(), Vec::new());
        loop {
            let in_flight = detector.in_flight();
            let batch = if in_flight < depth { arrivals.take(in_flight == 0) } else { Vec::new() };
            if !batch.is_empty() {
                detector.submit(&batch.iter().map(|raw| self.frame(raw)).collect::<Result<Vec<_>>>()?)?;
                numbers.extend(batch.iter().map(|raw| raw.number));
                arrivals.reuse(batch);
            } else if in_flight > 0 {
                detector.wait(&mut results)?;
                numbers.drain(..results.len()).zip(&results).try_for_each(|(number, found)| print(number, found))?;
            } else {
                return Ok(());
            }
        }
    }

    fn detect_in_tiles(
        &self,
        arrivals: &Arrivals,
        detector: &mut Detector,
        tiling: Tiling,
        mut print: impl FnMut(u64, &Detections) -> Result<()>,
    ) -> Result<()> {
        while let batch = arrivals.take(true)
            && !batch.is_empty()
        {
            batch.iter().try_for_each(|raw| print(raw.number, &tiling.detect(detector, self.frame(raw)?)?))?;
            arrivals.reuse(batch);
        }
        Ok(())
    }

    fn frame<'a>(&self, raw: &'a RawFrame) -> Result<Frame<'a>> {
        Ok(Frame::new(&raw.bytes, self.width, self.height, self.format)?)
    }
}
