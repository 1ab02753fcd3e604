//! One pass over a set's photos, which keeps what `check` and `split` need of each.

use gdfc::ImageSize;
use gdfc::data::{DataSet, Fault, Fingerprint, Label, Loaded, Sample, duplicate_groups};
use gdfc::overlap::{in_batches, overlap, workers};
use serde::Serialize;

use super::faults::Faults;
use crate::terminal;

/// Handing a small photo to a thread can take longer than decoding it.
const MOST_PER_TASK: usize = 64;
/// A large photo is fingerprinted at this size, where each cell of its thumbnail still has thousands of its pixels.
const GLANCE_SIDE: usize = 512;

/// A photo that could be read.
pub struct Entry<'a> {
    pub sample: &'a Sample,
    pub split: usize,
    pub size: [usize; 2],
    pub labels: Vec<Label>,
}

pub struct Survey<'a> {
    pub entries: Vec<Entry<'a>>,
    /// For each entry, the first that shows the same picture.
    pub groups: Vec<usize>,
    pub faults: Faults,
}

impl<'a> Survey<'a> {
    pub fn of(set: &'a DataSet, threads: Option<usize>) -> Self {
        let glance = ImageSize::new(GLANCE_SIDE, GLANCE_SIDE).expect("it is a multiple of 32");
        let look = |(split, sample): (usize, &'a Sample)| -> Result<_, Fault> {
            let Loaded { photo, labels, faults } = sample.load_shrunk(glance)?;
            let entry = Entry { sample, split, size: photo.full_size(), labels };
            Ok((entry, Fingerprint::of(&photo, &sample.photo), faults))
        };
        let splits = set.splits.iter().enumerate();
        let samples = splits.flat_map(|(index, split)| split.samples.iter().map(move |sample| (index, sample)));
        let (mut entries, mut prints, mut faults, count) =
            (Vec::new(), Vec::new(), set.faults.clone(), set.samples().count());
        let workers = workers(threads, count);
        let tasks = in_batches(samples, (count / workers / 4).clamp(1, MOST_PER_TASK));
        let look_at_all = |task: Vec<_>| task.into_iter().map(look).collect::<Vec<_>>();
        std::thread::scope(|scope| {
            for looked in terminal::progress(count).wrap_iter(overlap(scope, workers, tasks, &look_at_all).flatten()) {
                match looked {
                    Ok((entry, print, own_faults)) => {
                        entries.push(entry);
                        prints.push(print);
                        faults.extend(own_faults);
                    }
                    Err(fault) => faults.push(fault),
                }
            }
        });
        Self { entries, groups: duplicate_groups(&prints), faults: Faults::new(faults) }
    }
}

/// What one split holds.
#[derive(Serialize)]
pub struct Counts<'a> {
    name: &'a str,
    images: usize,
    /// Photos without a box.
    backgrounds: usize,
    instances: usize,
    /// Crowd boxes, which are not instances.
    crowds: usize,
    instances_by_class: Vec<usize>,
}

impl<'a> Counts<'a> {
    pub fn of_splits(names: impl IntoIterator<Item = &'a str>, entries: &[Entry], classes: usize) -> Vec<Self> {
        let empty = |name| Self {
            name,
            images: 0,
            backgrounds: 0,
            instances: 0,
            crowds: 0,
            instances_by_class: vec![0; classes],
        };
        let mut splits: Vec<_> = names.into_iter().map(empty).collect();
        for Entry { split, labels, .. } in entries {
            let counts = &mut splits[*split];
            counts.images += 1;
            counts.backgrounds += usize::from(labels.is_empty());
            for label in labels {
                counts.crowds += usize::from(label.crowd);
                counts.instances += usize::from(!label.crowd);
                counts.instances_by_class[label.class] += usize::from(!label.crowd);
            }
        }
        splits
    }

    /// A column a split.
    pub fn table(splits: &[Self], names: &[String]) -> String {
        let row = |title: String, count: &dyn Fn(&Self) -> usize| -> Vec<String> {
            let counts = splits.iter().map(count).chain([splits.iter().map(count).sum()]);
            [title].into_iter().chain(counts.map(|count| count.to_string())).collect()
        };
        let mut rows = vec![
            row("photos".into(), &|split| split.images),
            row("  without boxes".into(), &|split| split.backgrounds),
        ];
        if splits.iter().any(|split| split.crowds > 0) {
            rows.push(row("crowd boxes".into(), &|split| split.crowds));
        }
        rows.push(row("boxes".into(), &|split| split.instances));
        rows.extend(
            names
                .iter()
                .enumerate()
                .map(|(class, name)| row(format!("  {name}"), &|split| split.instances_by_class[class])),
        );
        let numbers = splits.iter().map(|split| split.name).chain(["total"]).map(|name| (name, false));
        terminal::columns([("", true)].into_iter().chain(numbers).collect(), rows.into_iter())
    }
}
