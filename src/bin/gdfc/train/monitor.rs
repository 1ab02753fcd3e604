//! Shows a run's progress, and says when it must stop.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;
use gdfc::train::{Epoch, Progress};
use indicatif::{FormattedDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::interrupt::Interrupt;
use crate::terminal;

/// Where there is no bar, a long epoch gives a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Signal,
    Time,
}

pub struct Monitor {
    interrupt: Interrupt,
    limit: Option<Duration>,
    start: Instant,
    bar: ProgressBar,
    last_line: Instant,
    pace: Pace,
    /// What the last epoch's validation and saving took.
    closing: Duration,
}

/// Of the epoch under way, since this process took it up.
struct Pace {
    /// This one, from 1, and the last.
    epochs: [usize; 2],
    batch: usize,
    start: Instant,
    steps: usize,
    steps_an_epoch: usize,
    stepping: Duration,
}

impl Pace {
    fn new(epochs: [usize; 2], batch: usize) -> Self {
        Self { epochs, batch, start: Instant::now(), steps: 0, steps_an_epoch: 0, stepping: Duration::ZERO }
    }

    fn step_seconds(&self) -> f64 {
        self.stepping.as_secs_f64() / self.steps.max(1) as f64
    }
}

fn losses([boxes, classes, distribution]: [f64; 3]) -> String {
    format!("box {boxes:.3}  cls {classes:.3}  dfl {distribution:.3}")
}

impl Monitor {
    /// It catches Ctrl-C from now on.
    pub fn new(limit: Option<Duration>) -> Result<Self> {
        let (now, bar) = (Instant::now(), ProgressBar::hidden());
        Ok(Self {
            interrupt: Interrupt::catch()?,
            limit,
            start: now,
            bar,
            last_line: now,
            pace: Pace::new([0; 2], 0),
            closing: Duration::ZERO,
        })
    }

    pub fn stop(&self) -> Option<Stop> {
        let is_late = self.limit.is_some_and(|limit| self.pace.batch > 0 && self.start.elapsed() >= limit);
        if self.interrupt.has_come() { Some(Stop::Signal) } else { is_late.then_some(Stop::Time) }
    }

    pub fn begin_epoch(&mut self, epoch: usize, epochs: usize, batch: usize) {
        self.pace = Pace::new([epoch, epochs], batch);
        self.last_line = Instant::now();
    }

    pub fn watch(&mut self, progress: Progress) -> ControlFlow<()> {
        let [epoch, epochs] = self.pace.epochs;
        let (done, total, name, text) = match progress {
            Progress::Reading { done, total } => (done, total, "reading photos".into(), String::new()),
            Progress::Training { done, total, losses: means } => {
                self.pace.steps += 1;
                (self.pace.steps_an_epoch, self.pace.stepping) = (total, self.pace.start.elapsed());
                let text = format!("{}  {}", losses(means), self.speed(total - done));
                (done, total, format!("epoch {epoch}/{epochs}"), text)
            }
            Progress::Validating { done, total } => (done, total, "validating".into(), String::new()),
        };
        if self.bar.length().is_none() {
            let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len}  {msg}");
            let bar = ProgressBar::new(0).with_style(style.expect("it is well formed"));
            self.bar = bar.with_finish(ProgressFinish::AndClear);
        }
        if self.bar.is_hidden() && self.last_line.elapsed() >= LINE_INTERVAL {
            terminal::note(format_args!("{name}: {done}/{total}  {text}"));
            self.last_line = Instant::now();
        }
        self.bar.update(|state| {
            state.set_len(total as u64);
            state.set_pos(done as u64);
        });
        self.bar.set_prefix(name);
        self.bar.set_message(text);
        match (self.stop(), progress) {
            // A validation cannot be taken up half-way, so runs with less time than it takes would never get past it.
            (None, _) | (Some(Stop::Time), Progress::Validating { .. }) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        }
    }

    /// Takes the bar away until there is more progress.
    pub fn clear(&mut self) {
        self.bar = ProgressBar::hidden();
    }

    fn speed(&self, steps_left: usize) -> String {
        let Pace { epochs: [epoch, epochs], batch, steps, steps_an_epoch, .. } = self.pace;
        if steps == 0 {
            return String::new();
        }
        let (step, later) = (self.pace.step_seconds(), (epochs - epoch) as f64);
        let seconds = steps_left as f64 * step + later * (steps_an_epoch as f64 * step + self.closing.as_secs_f64());
        let allowed = self.limit.map_or(Duration::MAX, |limit| limit.saturating_sub(self.start.elapsed()));
        let left = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).min(allowed);
        format!("{:.0} photos/s  {} left", batch as f64 / step, FormattedDuration(left))
    }

    pub fn end_epoch(&mut self, result: &Epoch, is_best: bool) {
        self.closing = self.pace.start.elapsed() - self.pace.stepping;
        let mut parts = vec![format!("epoch {}/{}", result.epoch, self.pace.epochs[1]), losses(result.losses)];
        if let Some(scores) = result.validation {
            parts.push(format!("mAP50 {:.3}  mAP50-95 {:.3}", scores.map50, scores.map50_95));
            parts.extend(scores.losses.map(|terms| format!("val loss {:.3}", terms.iter().sum::<f64>())));
        }
        parts.push(self.speed(0));
        parts.extend((result.skipped > 0).then(|| format!("updates skipped as not finite: {}", result.skipped)));
        parts.extend(is_best.then(|| "best".into()));
        terminal::note(parts.join("  "));
    }
}
