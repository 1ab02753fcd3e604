//! Turns a program's steps into launches.

use super::launch::Builder;
use super::schedule::{Phases, Schedule};
use super::{collage, score};
use crate::cuda::Card;
use crate::gradient::program::Program;
use crate::gradient::step::{Step, Work};
use crate::{Error, Result};

pub fn lower(program: &Program, card: &Card) -> Result<Schedule> {
    let (mut builder, (forward, backward)) = (Builder::new(program, card), program.steps.split_at(program.backward));
    if matches!(forward.last(), Some(Step { work: Work::Score(_), .. })) {
        collage::lower(&mut builder);
    }
    let collage = 0..builder.launches.len();
    lower_steps(&mut builder, forward)?;
    let forward = collage.end..builder.launches.len();
    lower_steps(&mut builder, backward)?;
    let backward = forward.end..builder.launches.len();
    let update = backward.end..builder.launches.len();
    Ok(Schedule::new(builder, Phases { collage, forward, backward, update }))
}

fn lower_steps(builder: &mut Builder, steps: &[Step]) -> Result<()> {
    for Step { layer, flops, work } in steps {
        (builder.summary.layers, builder.summary.flops) = (vec![layer.clone()], *flops);
        match work {
            Work::Score(step) => score::lower(builder, step),
            _ => return Err(Error::Unsupported { layer: layer.clone(), problem: "a GPU cannot train it yet".into() }),
        }
    }
    Ok(())
}
