//! Remembers a tuned cover: one small JSON file for each card, build, network shape and batch size.
//!
//! It holds only names of choices, and each must be among those on offer, so a stale or damaged file can do no more
//! than leave the built-in cover in place.

use std::env;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use crate::cuda::choose::{Choice, choices_for};
use crate::cuda::driver::Launching;
use crate::cuda::launchers::{LONGEST_RUN, Problem};
use crate::cuda::{images, probe};
use crate::file::read_at_most;

/// Far more than the largest model's.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// In `GDFC_CACHE_DIR`, or else the user's cache folder, which a simulated card stays out of.
pub fn path(problem: Problem) -> Option<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let users = || set("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache"))).map(|all| all.join("gdfc"));
    let folder = set("GDFC_CACHE_DIR").or_else(|| users().filter(|_| !problem.card.is_simulated()))?;

    let mut key = DefaultHasher::new();
    (env!("CARGO_PKG_VERSION"), images::STAMP, &problem.card.name, problem.card.multiprocessors, problem.batch)
        .hash(&mut key);
    for op in &problem.ops.list {
        (&op.layers, op.flops).hash(&mut key);
        for &view in op.access.reads.iter().chain(&op.access.writes) {
            let shape = problem.ops.buffers.shape(view);
            (view.buffer, view.first, shape.height, shape.width, shape.channels).hash(&mut key);
        }
    }
    Some(folder.join(format!("tuned-{:016x}.json", key.finish())))
}

pub fn contents(problem: Problem, cover: &[&Choice], launching: Launching) -> String {
    let launches: Vec<_> = cover.iter().map(|choice| json!([choice.ops.len(), choice.candidate.name])).collect();
    let (card, dependent) = (&problem.card.name, launching == Launching::Dependent);
    json!({"version": env!("CARGO_PKG_VERSION"), "card": card, "dependent_launch": dependent, "launches": launches})
        .to_string()
}

/// What is read of [`contents`]. The rest is for people.
#[derive(Deserialize)]
struct Stored {
    dependent_launch: bool,
    /// How many ops each takes, and its name.
    launches: Vec<(usize, String)>,
}

pub fn load(problem: Problem) -> Option<(Vec<Choice>, Launching)> {
    parse(problem, &read_at_most(&path(problem)?, MAX_FILE_BYTES).ok()??)
}

fn parse<'a>(problem: Problem<'a>, bytes: &[u8]) -> Option<(Vec<Choice<'a>>, Launching)> {
    let Stored { dependent_launch, launches } = serde_json::from_slice(bytes).ok()?;
    let (mut cover, mut start) = (Vec::new(), 0);
    for (count, name) in launches {
        if !(1..=LONGEST_RUN.min(problem.ops.list.len() - start)).contains(&count) {
            return None;
        }
        let mut choice = choices_for(problem, start..start + count).find(|choice| choice.candidate.name == name)?;
        choice.candidate.name += " (tuned)";
        cover.push(choice);
        start += count;
    }
    let dependent = dependent_launch && probe::supports_dependent_launch(problem.card);
    (start == problem.ops.list.len())
        .then_some((cover, if dependent { Launching::Dependent } else { Launching::Graph }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cuda::Card;
    use crate::cuda::ops::Ops;
    use crate::graph::{Graph, Shape};
    use crate::plan::Plan;
    use crate::weights::Weights;

    #[test]
    fn only_a_whole_cover_of_launches_that_fit_the_card_is_taken() {
        let (mut graph, x) = Graph::new(Shape { height: 16, width: 16, channels: 128 });
        let x = graph.conv("model.0", x, 128, 3, 1);
        graph.conv("model.1", x, 128, 3, 1);
        let ops = Ops::new(Plan::new(&graph, &Weights::seeded(&graph)).unwrap());
        let is_taken = |card: &Card, counts: &[usize], name: &str| {
            let launches: Vec<_> = counts.iter().map(|count| (count, name)).collect();
            let text = json!({"dependent_launch": false, "launches": launches}).to_string();
            parse(Problem::new(&ops, 1, card).unwrap(), text.as_bytes()).is_some()
        };
        let (card, name) = (Card::h100(), "gemm 128x128/3");
        assert!(is_taken(&card, &[1, 1], name));
        for counts in [&[][..], &[1], &[1, 1, 1], &[0, 1, 1], &[2], &[1, usize::MAX]] {
            assert!(!is_taken(&card, counts, name), "{counts:?}");
        }
        assert!(!is_taken(&card, &[1, 1], "pool 16x16"));
        assert!(!is_taken(&Card { shared_bytes_per_block: 64 << 10, ..card }, &[1, 1], name));
    }
}
