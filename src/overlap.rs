//! One stage of a pipeline.

use std::sync::mpsc::sync_channel;
use std::thread::Scope;

/// Each thread that decodes or saves holds a whole photo, so on a large machine we do not take one a core unasked.
const MOST_DEFAULT_WORKERS: usize = 16;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// How many threads to give a stage with `items` to do, given `--threads`.
pub fn workers(threads: Option<usize>, items: usize) -> usize {
    threads.unwrap_or(cores().min(MOST_DEFAULT_WORKERS)).min(items)
}

pub fn in_batches<T>(mut items: impl Iterator<Item = T>, batch: usize) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || Some(Vec::from_iter(items.by_ref().take(batch))).filter(|items| !items.is_empty()))
}

/// Like `items.map(work)`, with the order kept, but `workers` threads do the work ahead of the consumer and one more
/// pulls the items. At most `workers + 1` items are in flight. Dropping the iterator stops the threads.
pub fn overlap<'scope, In: Send + 'scope, Out: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    workers: usize,
    items: impl Iterator<Item = In> + Send + 'scope,
    work: &'scope (impl Fn(In) -> Out + Sync),
) -> impl Iterator<Item = Out> {
    // With none, every item would be dropped unseen.
    let workers = workers.max(1);
    let (mut inboxes, mut outboxes) = (Vec::new(), Vec::new());
    for _ in 0..workers {
        let ((inbox, tasks), (done, outbox)) = (sync_channel(0), sync_channel(0));
        scope.spawn(move || tasks.into_iter().all(|item| done.send(work(item)).is_ok()));
        inboxes.push(inbox);
        outboxes.push(outbox);
    }
    // Items are dealt to the workers in turn, and collected in the same turns.
    scope.spawn(move || items.zip(inboxes.iter().cycle()).all(|(item, inbox)| inbox.send(item).is_ok()));
    (0..workers).cycle().map_while(move |worker| outboxes[worker].recv().ok())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn keeps_the_order() {
        for (workers, count) in [(0, 3), (1, 0), (1, 5), (3, 2), (4, 101)] {
            let squares: Vec<_> = std::thread::scope(|scope| overlap(scope, workers, 0..count, &|n| n * n).collect());
            assert_eq!(squares, Vec::from_iter((0..count).map(|n| n * n)));
        }
    }

    #[test]
    fn runs_only_a_little_ahead_and_stops_when_dropped() {
        let pulled = AtomicUsize::new(0);
        let endless = std::iter::repeat_with(|| pulled.fetch_add(1, SeqCst));
        assert_eq!(std::thread::scope(|scope| overlap(scope, 3, endless, &|n| n).take(10).count()), 10);
        assert!(pulled.into_inner() <= 10 + 3 + 3 + 1);
    }
}
