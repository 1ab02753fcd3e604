//! Drives a [`Trainer`] to its end or to a stop, saving as it goes.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;
use gdfc::graph::block_of;
use gdfc::train::{Carried, Checkpoint, Trainer};
use indicatif::DecimalBytes;

use super::folder::Folder;
use super::monitor::Monitor;
use crate::terminal;

/// Over its gain, the distribution loss is a mean of about 1, unless the anchors' matches add up to next to nothing.
const UNMATCHED_LOSS: f64 = 0.02;

/// Returns the checkpoint that is in the folder.
pub fn run(trainer: &mut Trainer, folder: &Folder, monitor: &mut Monitor) -> Result<Checkpoint> {
    let mut saved = trainer.checkpoint()?;
    folder.save(&saved)?;
    let mut has_warned = false;
    while trainer.ending().is_none() {
        monitor.begin_epoch(trainer.history().len() + 1, trainer.settings().epochs, trainer.settings().batch);
        let mut is_stopping = false;
        if !saved.has_begun() {
            trainer.run_epoch(&mut |progress| {
                is_stopping = monitor.watch(progress).is_break();
                ControlFlow::Break(())
            })?;
            folder.save_batch(&trainer.picture()?)?;
        }
        let epoch = if is_stopping { Ok(None) } else { trainer.run_epoch(&mut |progress| monitor.watch(progress)) };
        monitor.clear();
        let epoch = epoch?;
        if trainer.is_sound() || trainer.ending().is_some() || !saved.has_begun() {
            saved = trainer.checkpoint()?;
            folder.save(&saved)?;
        }
        if let Some(epoch) = epoch {
            monitor.end_epoch(&epoch, saved.best_epoch() == Some(&epoch));
            if epoch.losses[2] < UNMATCHED_LOSS * trainer.settings().dfl && !std::mem::replace(&mut has_warned, true) {
                terminal::note(
                    "warning: hardly any box is being matched, so little is learnt. If the objects are small, take a \
                     larger --imgsz or start from trained --weights",
                );
            }
        }
        if monitor.stop().is_some() {
            break;
        }
    }
    Ok(saved)
}

pub fn introduce(trainer: &Trainer) {
    let (loader, budget, settings) = (trainer.loader(), trainer.budget(), trainer.settings());
    let streamed = match loader.photos() - loader.cached_photos() {
        0 => String::new(),
        count => format!("; {count} training photos stream from disk"),
    };
    terminal::note(format_args!(
        "photos: {} to train on, {} to validate on, {} cached{streamed}",
        loader.photos(),
        trainer.validation_photos(),
        DecimalBytes(trainer.cached_bytes()),
    ));
    let free = budget.available.map_or(String::new(), |free| format!(" of {} free", DecimalBytes(free)));
    terminal::note(format_args!("memory: a batch of {} needs {}{free}", settings.batch, DecimalBytes(budget.need)));
    terminal::note(format_args!(
        "optimizer: {:?} at {}; box loss: {:?}; arithmetic: {}",
        settings.optimizer,
        settings.lr0.unwrap_or_default() as f32,
        settings.loss().boxes,
        trainer.arithmetic(),
    ));
}

pub fn warn_of_frozen_noise(carried: Option<&Carried>, frozen: &[usize]) {
    let is_fresh = |layer: &&usize| {
        carried.is_none_or(|carried| carried.fresh.iter().any(|name| block_of(name) == format!("model.{layer}")))
    };
    let layers = Vec::from_iter(frozen.iter().filter(is_fresh).map(usize::to_string)).join(", ");
    if !layers.is_empty() {
        terminal::note(format_args!("warning: --freeze keeps untrained weights from learning, in layers {layers}"));
    }
}

/// By layer, in their order.
pub fn list(carried: &Carried, classes: usize) {
    let mut layers = BTreeMap::<_, [usize; 2]>::new();
    for (side, names) in [&carried.kept, &carried.fresh].into_iter().enumerate() {
        for layer in names.iter().map(|name| block_of(name).trim_start_matches("model.")) {
            layers.entry((layer.len(), layer)).or_default()[side] += 1;
        }
    }
    let mut lists: [Vec<String>; 3] = Default::default();
    for ((_, layer), [kept, fresh]) in layers {
        match (kept, fresh) {
            (_, 0) => lists[0].push(layer.into()),
            (0, _) => lists[2].push(layer.into()),
            _ => lists[1].push(format!("{layer} ({kept} of {})", kept + fresh)),
        }
    }
    let (kept, all) = (carried.kept.len(), carried.kept.len() + carried.fresh.len());
    terminal::note(format_args!("carried over: {kept} of {all} tensors"));
    let class_rows = format!("{} of {classes} classes", carried.classes.len());
    let names = ["whole layers", "layers in part", "fresh layers", &class_rows];
    for (name, list) in names.into_iter().zip(lists.iter().chain([&carried.classes])) {
        let items = if list.is_empty() { "none".into() } else { list.join(", ") };
        terminal::note(format_args!("  {name}: {items}"));
    }
}
