//! Raw frames from a pipe, read ahead on a thread of their own into a bounded queue.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

const NO_PANIC: &str = "nothing panics while it holds the lock";

/// What to do when frames come faster than they are detected in.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Keep {
    /// Make the writer wait, as suits a file
    Every,
    /// Skip to the latest frame, as suits a camera
    Newest,
}

pub struct RawFrame {
    /// Its place in the stream, from 0.
    pub number: u64,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
struct Queue {
    ready: VecDeque<RawFrame>,
    /// Memory to read into again.
    spare: Vec<Vec<u8>>,
    /// How the stream ended, once it has.
    end: Option<Result<()>>,
}

#[derive(Default)]
pub struct Arrivals {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Arrivals {
    /// At most `room` frames wait. The thread is never joined, since a read cannot be called off.
    pub fn start(source: impl Read + Send + 'static, frame_bytes: usize, room: usize, keep: Keep) -> Arc<Self> {
        let arrivals = Arc::new(Self::default());
        let own = arrivals.clone();
        std::thread::spawn(move || {
            let end = own.read(source, frame_bytes, room, keep);
            own.lock().end = Some(end);
            own.changed.notify_all();
        });
        arrivals
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().expect(NO_PANIC)
    }

    fn lock_when(&self, holds: impl Fn(&Queue) -> bool) -> MutexGuard<'_, Queue> {
        self.changed.wait_while(self.lock(), |queue| !holds(queue)).expect(NO_PANIC)
    }

    fn read(&self, mut source: impl Read, frame_bytes: usize, room: usize, keep: Keep) -> Result<()> {
        for number in 0.. {
            let mut bytes = self.lock().spare.pop().unwrap_or_default();
            bytes.clear();
            bytes.try_reserve_exact(frame_bytes).context("there is no memory for another frame")?;
            let read = source.by_ref().take(frame_bytes as u64).read_to_end(&mut bytes);
            let read = read.context("cannot read standard input")?;
            if read == 0 {
                ensure!(number > 0, "standard input ended before the first frame");
                break;
            }
            ensure!(
                read == frame_bytes,
                "frame {number} is cut off after {read} of its {frame_bytes} bytes: the stream broke, or --width, \
                 --height or --pixel-format is not its own"
            );
            let mut queue = self.lock_when(|queue| keep == Keep::Newest || queue.ready.len() < room);
            if queue.ready.len() == room {
                let skipped = queue.ready.pop_front();
                queue.spare.extend(skipped.map(|frame| frame.bytes));
            }
            queue.ready.push_back(RawFrame { number, bytes });
            self.changed.notify_all();
        }
        Ok(())
    }

    /// The frames that are there, oldest first. If told to `wait`, it gives none only once the stream has ended.
    pub fn take(&self, wait: bool) -> Vec<RawFrame> {
        let mut queue = self.lock_when(|queue| !wait || !queue.ready.is_empty() || queue.end.is_some());
        self.changed.notify_all();
        queue.ready.drain(..).collect()
    }

    pub fn reuse(&self, frames: Vec<RawFrame>) {
        self.lock().spare.extend(frames.into_iter().map(|frame| frame.bytes));
    }

    /// Waits for the end of the stream, and fails unless that came after a whole frame.
    pub fn end(&self) -> Result<()> {
        self.lock_when(|queue| queue.end.is_some()).end.take().expect("it has ended")
    }
}

#[cfg(test)]
mod tests {
    use std::io::{self, Cursor};

    use super::*;

    #[test]
    fn every_frame_arrives_in_order_through_a_queue_that_stays_short() {
        let arrivals = Arrivals::start(Cursor::new(Vec::from_iter(0..=255)), 2, 3, Keep::Every);
        let mut seen = Vec::new();
        while let frames = arrivals.take(true)
            && !frames.is_empty()
        {
            assert!(frames.len() <= 3);
            seen.extend(frames.iter().map(|frame| (frame.number, frame.bytes.clone())));
            arrivals.reuse(frames);
        }
        assert_eq!(seen, Vec::from_iter((0..128).map(|n| (u64::from(n), vec![2 * n, 2 * n + 1]))));
        assert!(arrivals.lock().spare.len() <= 3 + 3 + 1);
        arrivals.end().unwrap();
    }

    #[test]
    fn unread_frames_give_way_to_the_newest_whole_one() {
        let arrivals = Arrivals::start(io::repeat(7).take(4001), 4, 1, Keep::Newest);
        assert!(arrivals.end().unwrap_err().to_string().starts_with("frame 1000 is cut off after 1 of its 4 bytes"));
        assert_eq!(Vec::from_iter(arrivals.take(false).iter().map(|frame| frame.number)), [999]);
        assert!(arrivals.lock().spare.len() <= 1);
    }
}
