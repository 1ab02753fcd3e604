//! Replaces the cost model's estimates with measurements on the card at hand.

pub(super) mod cache;
mod trials;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use self::trials::Trials;
use super::choose::{Choice, all_choices, built_in_cover, cheapest_cover, cheapest_prefixes};
use super::driver::Launching;
use super::launchers::Problem;
use super::ops::{Kind, Ops};
use super::{probe, usable_card};
use crate::graph::Graph;
use crate::plan::Plan;
use crate::weights::Weights;
use crate::{Error, Result};

/// One candidate that was run.
#[derive(Clone, Debug)]
pub struct Trial {
    pub layers: Vec<String>,
    pub choice: String,
    pub blocks: usize,
    /// The cost model's figure, for refitting it. It is no measurement.
    pub estimated_clocks: f64,
    /// Whether its output was that of the portable, unfused kernels. If not, it is never picked.
    pub agrees: bool,
    pub time: Option<Duration>,
    /// Whether it is part of the cover without tuning, and of the one that tuning kept.
    pub built_in: bool,
    pub picked: bool,
}

/// What [`tune`] found. On a simulated card there are no times, and it picks by estimate among all that agree.
#[derive(Clone, Debug)]
pub struct Tuned {
    /// How many there were to try.
    pub candidates: usize,
    /// In the order of their layers.
    pub trials: Vec<Trial>,
    pub dependent_launch: bool,
    /// Whole covers whose predictions were wrong although each launch alone was right.
    pub wrong_covers: usize,
    /// The network's median time.
    pub built_in_time: Option<Duration>,
    pub tuned_time: Option<Duration>,
    /// Where detectors look for the result, if there is a cache folder, and what to write there.
    pub cache_path: Option<PathBuf>,
    pub cache_contents: String,
}

/// Tries the ways to run a graph on `cuda:ordinal`, the most promising first, until all are done or `limit` has passed.
pub fn tune(graph: &Graph, weights: &Weights, ordinal: usize, batch: usize, limit: Option<Duration>) -> Result<Tuned> {
    let started = Instant::now();
    crate::backend::check_batch(batch)?;
    let (card, ops) = (usable_card(ordinal)?, Ops::new(Plan::new(graph, weights)?));
    let problem = Problem::new(&ops, batch, &card)?;
    let choices = all_choices(problem);
    let built_in = built_in_cover(problem, &choices)?;
    let trials = Trials::new(problem, &choices)?;

    // SCSA's statistics have one way to run, which the reference has just taken.
    let is_fixed =
        |index: usize| matches!(ops.list[choices[index].ops.start].kind, Kind::StripGates(_) | Kind::ChannelGates(_));
    let mut queue = by_promise(problem, &choices);
    queue.retain(|&index| !is_fixed(index));
    queue.sort_by_key(|index| !built_in.contains(index));
    let mut outcomes = vec![None; choices.len()];
    for &index in &queue {
        if !built_in.contains(&index) && limit.is_some_and(|limit| started.elapsed() > limit) {
            break;
        }
        outcomes[index] = Some(trials.try_choice(&choices[index])?);
    }

    let measured = cheapest_cover(problem, &choices, |index| match outcomes[index] {
        Some(Some(time)) => Some(time.map_or(choices[index].candidate.clocks, |time| time.as_secs_f64())),
        _ => is_fixed(index).then_some(0.0),
    });
    let measured = measured.map_err(|_| no_agreement())?;

    // Launches that were timed alone overlap and share the cache in a real run, so whole covers have the last word.
    let cover_of = |indices: &[usize]| indices.iter().map(|&index| &choices[index]).collect::<Vec<_>>();
    let dependent = probe::supports_dependent_launch(&card).then_some(Launching::Dependent);
    let (mut finals, mut wrong_covers, mut built_in_time) = (Vec::new(), 0, None);
    for launching in [Launching::Graph].into_iter().chain(dependent) {
        for cover in [&built_in].into_iter().chain((measured != built_in).then_some(&measured)) {
            let outcome = match trials.try_cover(&cover_of(cover), launching) {
                // The same cover has just run as an ordinary graph, so this driver merely lacks dependent launch.
                Err(Error::Cuda { .. }) if launching == Launching::Dependent => continue,
                outcome => outcome?,
            };
            if launching == Launching::Graph && *cover == built_in {
                built_in_time = outcome.flatten();
            }
            wrong_covers += usize::from(outcome.is_none());
            let each_agrees = cover.iter().all(|&index| outcomes[index] != Some(None));
            finals.extend(outcome.filter(|_| each_agrees).map(|time| (time, cover, launching)));
        }
    }
    let (tuned_time, picked, launching) =
        finals.into_iter().rev().min_by_key(|done| done.0).ok_or_else(no_agreement)?;

    let report = |(index, outcome): (usize, &Option<trials::Outcome>)| {
        let (outcome, choice) = ((*outcome)?, &choices[index]);
        Some(Trial {
            layers: choice.layers(problem),
            choice: choice.candidate.name.clone(),
            blocks: choice.candidate.config.blocks(),
            estimated_clocks: choice.candidate.clocks,
            agrees: outcome.is_some(),
            time: outcome.flatten(),
            built_in: built_in.contains(&index),
            picked: picked.contains(&index),
        })
    };
    Ok(Tuned {
        candidates: queue.len(),
        trials: outcomes.iter().enumerate().filter_map(report).collect(),
        dependent_launch: launching == Launching::Dependent,
        wrong_covers,
        built_in_time,
        tuned_time,
        cache_path: cache::path(problem),
        cache_contents: cache::contents(problem, &cover_of(picked), launching),
    })
}

fn no_agreement() -> Error {
    Error::Cuda {
        action: "tune".into(),
        cause: "no way to run the model agrees with the unfused kernels; run gdfc verify".into(),
    }
}

/// All the choices, by how much the cheapest estimated cover that holds each exceeds the cheapest of all, for its size.
fn by_promise(problem: Problem, choices: &[Choice]) -> Vec<usize> {
    let before = cheapest_prefixes(problem, choices, |index| Some(choices[index].candidate.clocks));
    let mut after = vec![f64::INFINITY; before.len()];
    after[before.len() - 1] = 0.0;
    for Choice { ops, candidate } in choices.iter().rev() {
        after[ops.start] = after[ops.start].min(candidate.clocks + after[ops.end]);
    }
    let regret = |Choice { ops, candidate }: &Choice| {
        let through = before[ops.start].map_or(f64::INFINITY, |(cost, _)| cost) + candidate.clocks + after[ops.end];
        (through - after[0]) / candidate.clocks
    };
    let mut order: Vec<_> = (0..choices.len()).collect();
    order.sort_by(|&a, &b| regret(&choices[a]).total_cmp(&regret(&choices[b])));
    order
}
