//! Times all cases in turns, so that a change in clock speed or load falls on each alike.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::case::{Case, Series, Stage, Subject};
use crate::train::drill::Drill;

/// Long enough that most runs of a fast case find the caches warm, and short against a drift in clock speed.
const TURN: Duration = Duration::from_millis(50);

/// A loader plans a batch of cached photos in microseconds, which would give millions of samples.
const SHORTEST_SAMPLE: Duration = Duration::from_millis(1);

/// The least that each stage of each case gets.
pub struct Schedule {
    pub warm_up: Duration,
    pub iterations: usize,
    pub duration: Duration,
    pub fps: Option<f64>,
}

/// Frames that arrived at a fixed rate.
pub struct Paced {
    pub fps: f64,
    /// From the arrival of a batch's last frame to its boxes.
    pub series: Series,
    pub dropped_frames: usize,
}

impl Schedule {
    pub fn measure(&self, cases: &mut [Case]) -> Result<()> {
        round(cases, self.warm_up)?;
        cases.iter_mut().for_each(|case| case.series = Default::default());
        let is_done = |case: &Case| case.stages().iter().all(|&stage| self.is_met_by(&case.series[stage.place()]));
        while !cases.iter().all(is_done) {
            round(cases, TURN.min(self.duration))?;
        }
        // The idle time between frames is the point here, so no other case may fill it. Nor may a loader get a rest.
        for case in cases {
            case.paced = self.fps.map(|fps| self.pace(case, fps)).transpose()?;
            if let Subject::Training(_, drill) = &mut case.subject {
                for stage in Stage::TRAINING.into_iter().filter(|stage| stage.is_streamed()) {
                    case.series[stage.place()] = self.stream(drill, stage)?;
                }
            }
        }
        Ok(())
    }

    /// Each sample runs from the end of one batch to the end of the next, or over so many that it lasts a millisecond.
    fn stream(&self, drill: &mut Drill, stage: Stage) -> Result<Series> {
        let (mut series, start, mut last, mut batches) = (Series::default(), Instant::now(), None, 0);
        drill.feed(stage == Stage::LoadingAndStep, || {
            let now = Instant::now();
            match last {
                Some(before) => {
                    batches += 1;
                    series.batches += 1;
                    let span: Duration = now - before;
                    if span >= SHORTEST_SAMPLE {
                        series.samples.push(span / std::mem::take(&mut batches));
                        (series.spent, last) = (series.spent + span, Some(now));
                    }
                }
                None => last = (now - start >= self.warm_up).then_some(now),
            }
            if self.is_met_by(&series) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok(series)
    }

    fn is_met_by(&self, series: &Series) -> bool {
        series.samples.len() >= self.iterations && series.spent >= self.duration
    }

    fn pace(&self, case: &mut Case, fps: f64) -> Result<Paced> {
        let (batch, start) = (case.identity.batch, Instant::now());
        let period = batch as f64 / fps;
        let (mut series, mut next) = (Series::default(), 0);
        while !self.is_met_by(&series) {
            let taken = batch_to_take(next, start.elapsed().as_secs_f64(), period);
            let arrival = Duration::from_secs_f64(taken as f64 * period);
            std::thread::sleep(arrival.saturating_sub(start.elapsed()));
            case.time(Stage::FrameToBoxes)?;
            series.spent = start.elapsed();
            series.samples.push(series.spent.saturating_sub(arrival));
            next = taken + 1;
        }
        Ok(Paced { fps, dropped_frames: batch * (next - series.samples.len()), series })
    }
}

/// Like a camera's driver, this keeps only the newest of the batches that arrive while the detector is busy.
fn batch_to_take(next: usize, now: f64, period: f64) -> usize {
    next.max((now / period) as usize)
}

/// Gives each stage of each case one turn.
fn round(cases: &mut [Case], length: Duration) -> Result<()> {
    cases.iter_mut().try_for_each(|case| case.stages().iter().try_for_each(|&stage| turn(case, stage, length)))
}

/// Adds at least one run to the stage's series.
pub fn turn(case: &mut Case, stage: Stage, length: Duration) -> Result<()> {
    let start = Instant::now();
    loop {
        let time = case.time(stage)?;
        let series = &mut case.series[stage.place()];
        series.samples.push(time);
        if start.elapsed() >= length {
            series.spent += start.elapsed();
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::batch_to_take;

    #[test]
    fn a_detector_that_falls_behind_skips_to_the_newest_batch() {
        let taken = [0.05, 0.15, 0.35].map(|now| batch_to_take(1, now, 0.1));
        assert_eq!(taken, [1, 1, 3]);
    }
}
