//! From training photos to batches. Photos that fit the cache are decoded once, and the rest whenever they are needed,
//! a little ahead of the step. Either way the batches are the same.

use std::sync::Arc;

use xxhash_rust::xxh3::{Xxh3Default, xxh3_64_with_seed};

use super::augment::{Labelled, augmented};
use super::{Progress, Settings, Watch, random};
use crate::data::{Fault, Loaded, Sample};
use crate::error::require;
use crate::frame::letterbox::Letterbox;
use crate::gradient::{Example, Pixels, Truth};
use crate::overlap::{in_batches, overlap, workers};
use crate::photo::shrink::blend;
use crate::{Error, ImageSize, Photo, Result};

struct Entry {
    sample: Sample,
    /// Of its pixels.
    key: u64,
    truths: Vec<Truth>,
    cached: Option<Arc<Pixels>>,
}

/// The training photos that can be read.
pub struct Loader {
    entries: Vec<Entry>,
    size: ImageSize,
    threads: Option<usize>,
    pub(super) faults: Vec<Fault>,
    pub(super) cached_bytes: u64,
    /// Of the pixels and boxes, in order.
    pub(super) fingerprint: u64,
}

/// The photo resized as the letterbox does it, and its boxes in those pixels. A crowd is no object to learn.
pub(super) fn fitted(Loaded { photo, labels, .. }: &Loaded, size: ImageSize) -> (Arc<Pixels>, Vec<Truth>) {
    let pixels = resized(photo, size);
    let scales = [0, 1].map(|axis| [pixels.width, pixels.height][axis] as f64 / photo.full_size()[axis] as f64);
    let truths = labels.iter().filter(|label| !label.crowd).map(|label| Truth {
        class: label.class,
        bounds: std::array::from_fn(|edge| (label.bounds[edge] * scales[edge % 2]) as f32),
    });
    (Arc::new(pixels), truths.collect())
}

fn resized(photo: &Photo, size: ImageSize) -> Pixels {
    let mut letterbox = Letterbox::default();
    letterbox.fit(photo.width(), photo.height(), size);
    let (width, height) = (letterbox.columns.taps.len(), letterbox.rows.taps.len());
    let (source, _) = photo.rgb().as_chunks::<3>();
    let mut values = Vec::with_capacity(width * height);
    if [width, height] == [photo.width(), photo.height()] {
        values.extend(source.iter().map(|&[red, green, blue]| [red, green, blue, 0]));
    } else {
        for row in &letterbox.rows.taps {
            let lines = row.sources.map(|y| &source[y * photo.width()..][..photo.width()]);
            values.extend(letterbox.columns.taps.iter().map(|column| {
                let [red, green, blue] = blend(lines.map(|line| column.sources.map(|x| line[x])), column, row);
                [red, green, blue, 0]
            }));
        }
    }
    Pixels { key: xxh3_64_with_seed(values.as_flattened(), width as u64), width, height, values }
}

pub(super) fn hash_labelled(hash: &mut Xxh3Default, key: u64, truths: &[Truth]) {
    hash.update(&key.to_le_bytes());
    for truth in truths {
        hash.update(&(truth.class as u64).to_le_bytes());
        hash.update(truth.bounds.map(f32::to_le_bytes).as_flattened());
    }
}

/// Decodes every photo on several threads, and gives `take` those that can be read, in order. Returns the faults.
pub(super) fn read_all(
    samples: &[Sample],
    size: ImageSize,
    threads: Option<usize>,
    watch: Watch,
    mut take: impl FnMut(&Sample, Loaded, (Arc<Pixels>, Vec<Truth>)),
) -> Result<Vec<Fault>> {
    let load = |sample: &Sample| sample.load_shrunk(size).map(|loaded| (fitted(&loaded, size), loaded));
    let mut faults = Vec::new();
    std::thread::scope(|scope| {
        let loading = overlap(scope, workers(threads, samples.len()), samples.iter(), &load);
        for (index, (read, sample)) in loading.zip(samples).enumerate() {
            match read {
                Ok((labelled, mut loaded)) => {
                    faults.append(&mut loaded.faults);
                    take(sample, loaded, labelled);
                }
                Err(fault) => faults.push(fault),
            }
            let progress = Progress::Reading { done: index + 1, total: samples.len() };
            require!(watch(progress).is_continue(), "stopped while reading the photos");
        }
        Ok(faults)
    })
}

pub(super) fn changed(sample: &Sample) -> Error {
    Error::File { path: sample.photo.clone(), problem: "it has changed or gone since the run began".into() }
}

impl Loader {
    /// Reads every photo once, and keeps as many as fit in `cache` bytes.
    pub fn new(samples: &[Sample], size: ImageSize, cache: u64, threads: Option<usize>, watch: Watch) -> Result<Self> {
        let (mut entries, mut cached_bytes, mut hash) = (Vec::new(), 0, Xxh3Default::new());
        let faults = read_all(samples, size, threads, watch, |sample, _, (pixels, truths)| {
            hash_labelled(&mut hash, pixels.key, &truths);
            let (key, bytes) = (pixels.key, size_of_val(&pixels.values[..]) as u64);
            let cached = (cached_bytes + bytes <= cache).then_some(pixels).inspect(|_| cached_bytes += bytes);
            entries.push(Entry { sample: sample.clone(), key, truths, cached });
        })?;
        let cause = faults.first().map_or(String::new(), |fault| format!("; {fault}"));
        require!(entries.iter().any(|entry| !entry.truths.is_empty()), "there is no labelled box to train on{cause}");
        Ok(Self { entries, size, threads, faults, cached_bytes, fingerprint: hash.digest() })
    }

    pub fn photos(&self) -> usize {
        self.entries.len()
    }

    pub fn cached_photos(&self) -> usize {
        self.entries.iter().filter(|entry| entry.cached.is_some()).count()
    }

    fn labelled(&self, index: usize) -> Result<Labelled<'_>> {
        let Entry { sample, key, truths, cached } = &self.entries[index];
        let read = || Some(Arc::new(resized(&Photo::open_shrunk(&sample.photo, self.size).ok()?, self.size)));
        let pixels = cached.clone().or_else(read).filter(|pixels| pixels.key == *key);
        Ok((pixels.ok_or_else(|| changed(sample))?, truths))
    }

    /// Lends `consume` the batches of an epoch, which counts from 0, leaving out the first `skipped`. Each photo leads
    /// one example, in a random order. That order starts again to fill the last batch, with other augmentations.
    pub fn epoch<T>(
        &self,
        settings: &Settings,
        epoch: usize,
        skipped: usize,
        consume: impl FnOnce(&mut dyn Iterator<Item = Result<Vec<Example>>>) -> T,
    ) -> T {
        let (photos, batch) = (self.photos(), settings.batch.max(1));
        let mut order = Vec::from_iter(0..photos);
        random(settings.seed, "order", &[epoch]).shuffle(&mut order);
        let another = |random: &mut fastrand::Rng| self.labelled(random.usize(..photos));
        let another = (epoch.saturating_add(settings.close_mosaic) < settings.epochs).then_some(another);
        let example = |place: usize| {
            let mut random = random(settings.seed, "example", &[epoch, place]);
            augmented(self.labelled(order[place % photos])?, another, self.size, settings, &mut random)
        };
        let places = skipped.saturating_mul(batch)..photos.next_multiple_of(batch);
        let whole = |examples: Vec<Result<Example>>| examples.into_iter().collect();
        if self.cached_photos() == photos {
            return consume(&mut in_batches(places.map(example), batch).map(whole));
        }
        std::thread::scope(|scope| {
            let examples = overlap(scope, workers(self.threads, photos), places, &example);
            // This stage gathers the next batches while the step runs.
            consume(&mut overlap(scope, 1, in_batches(examples, batch), &whole))
        })
    }
}
