//! Threads that share out a step's tasks.
//!
//! A frame is some two hundred steps, many of a few microseconds, so helpers spin between steps and sleep only between
//! frames. The caller works too, and waits only for helpers that joined in, so a helper with no core delays nobody.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use crate::cpu::storage::Floats;
use crate::{Error, Result};

/// A waiting thread polls this often before it offers its core to others, and a helper that often before it sleeps.
const SPINS: usize = 500;
const POLLS_BEFORE_SLEEP: usize = 8 * SPINS;

/// In [`Shared::door`]: the job may be joined.
const OPEN: usize = 1;
/// In [`Shared::door`]: one helper that has come in.
const VISITOR: usize = 2;

/// Takes a thread's number and its scratch memory.
type Job<'a> = &'a (dyn Fn(usize, &mut [f32]) + Sync);

#[derive(Default)]
struct Shared {
    /// Points to a [`Job`] on the caller's stack, from before the door opens until it is shut and all have left.
    job: AtomicPtr<()>,
    door: AtomicUsize,
    /// Changes when there is something new to look at.
    round: AtomicUsize,
    started: AtomicUsize,
    panicked: AtomicBool,
    dismissed: AtomicBool,
}

pub struct Team {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
    scratch: Floats,
    process: u32,
}

impl Team {
    /// The caller counts as one of `threads`. Each gets `scratch` floats of its own.
    pub fn new(threads: usize, scratch: usize) -> Result<Self> {
        let process = std::process::id();
        let mut team = Self { shared: Arc::default(), helpers: Vec::new(), scratch: Floats::zeroed(scratch)?, process };
        for number in 1..threads {
            let (shared, mut scratch) = (team.shared.clone(), Floats::zeroed(scratch)?);
            let helper = thread::Builder::new().name("gdfc".into()).spawn(move || shared.help(number, &mut scratch));
            let refused = |error| Error::Invalid(format!("cannot start {threads} threads: {error}"));
            team.helpers.push(helper.map_err(refused)?);
        }
        // A thread allocates as it starts, which must not fall within a frame.
        (0..).take_while(|_| team.shared.started.load(Acquire) < team.helpers.len()).for_each(pause);
        Ok(team)
    }

    #[cfg(feature = "train")]
    pub fn threads(&self) -> usize {
        1 + self.helpers.len()
    }

    /// Calls `work` once for each task, with scratch memory of no particular content, and returns when all are done.
    pub fn for_each<T>(
        &mut self,
        tasks: impl DoubleEndedIterator<Item = T> + Send,
        work: impl Fn(T, &mut [f32]) + Sync,
    ) {
        let tasks = Mutex::new(tasks);
        // Working inwards from both ends keeps a thread on the part of the map that it wrote in the step before.
        let take = |thread: usize| {
            let mut tasks = tasks.lock().ok()?;
            if thread.is_multiple_of(2) { tasks.next() } else { tasks.next_back() }
        };
        self.share(&|thread, scratch| {
            while let Some(task) = take(thread) {
                work(task, scratch);
            }
        });
    }

    fn share(&mut self, job: Job) {
        self.shared.job.store((&raw const job).cast_mut().cast(), Relaxed);
        self.shared.door.fetch_or(OPEN, Release);
        self.call_helpers();
        // Even a panic must wait for the helpers, as they borrow from the frames that it would unwind.
        let outcome = catch_unwind(AssertUnwindSafe(|| job(0, &mut self.scratch)));
        self.shared.door.fetch_and(!OPEN, AcqRel);
        (0..).take_while(|_| self.shared.door.load(Acquire) != 0).for_each(pause);

        let helper_panicked = self.shared.panicked.swap(false, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
        assert!(!helper_panicked, "a task panicked on another thread");
    }

    fn call_helpers(&self) {
        self.shared.round.fetch_add(1, Release);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        // A forked child has the helpers' handles but not their threads.
        if self.process != std::process::id() {
            return self.helpers.drain(..).for_each(std::mem::forget);
        }
        self.shared.dismissed.store(true, Relaxed);
        self.call_helpers();
        // A helper catches its tasks' panics, so it has none to report here.
        self.helpers.drain(..).for_each(|helper| drop(helper.join()));
    }
}

impl Shared {
    fn help(&self, number: usize, scratch: &mut [f32]) {
        self.started.fetch_add(1, Release);
        let mut seen = 0;
        loop {
            for polls in (0..).take_while(|_| self.round.load(Relaxed) == seen) {
                if polls < POLLS_BEFORE_SLEEP { pause(polls) } else { thread::park() }
            }
            seen = self.round.load(Acquire);
            if self.dismissed.load(Relaxed) {
                return;
            }
            if self.door.fetch_add(VISITOR, Acquire) & OPEN != 0 {
                // SAFETY: we came in by an open door, so the pointer was stored before and is to this job, and `share`
                // neither returns nor unwinds until we have left.
                let job = unsafe { *self.job.load(Relaxed).cast::<Job>() };
                if catch_unwind(AssertUnwindSafe(|| job(number, scratch))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
            }
            self.door.fetch_sub(VISITOR, Release);
        }
    }
}

fn pause(polls: usize) {
    if polls < SPINS { std::hint::spin_loop() } else { thread::yield_now() }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_task_of_every_round_runs_once() {
        let mut team = Team::new(4, 1).unwrap();
        let mut counts = [0; 37];
        for _ in 0..2000 {
            team.for_each(counts.iter_mut(), |count, _| *count += 1);
        }
        assert_eq!(counts, [2000; 37]);
    }

    #[test]
    fn a_panic_on_either_thread_reaches_the_caller_and_spares_the_team() {
        let mut team = Team::new(2, 1).unwrap();
        let both = Barrier::new(2);
        for failing in [0, 1, 2] {
            let work = |task, _: &mut [f32]| {
                both.wait();
                assert_ne!(task, failing);
            };
            assert_eq!(catch_unwind(AssertUnwindSafe(|| team.for_each(0..2, work))).is_err(), failing < 2);
        }
    }
}
