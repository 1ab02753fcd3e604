//! Launches `kernels/train/arrays.cu`.

use super::contract::{FEWEST_TERMS, Layout, SECTOR_FLOATS};
use super::launch::{Binder, Builder, config};
use super::params::{
    ApplyParams, CONTRACT_AXES, ContractAxis, ContractParams, FUNCTION_SHARES, FUNCTION_SIGMOID, FUNCTION_SOFTMAX,
    FUNCTION_STANDARDISE, TEAM_BLOCK, Team,
};
use crate::Result;
use crate::autodiff::step::{AXES, Apply, ApplyGradient, Array, Contract, Function, Strided};
use crate::cuda::abi::Ptr;
use crate::error::require;
use crate::plan::step::Gates;

const FILE: &str = "train/arrays";
const _: () = assert!(CONTRACT_AXES == AXES);

impl Team {
    /// At most `members` threads. Neighbouring lanes belong to `interleaved` teams in turn, which is a power of two.
    pub fn new(members: usize, interleaved: usize) -> Self {
        Self { first_bit: interleaved.ilog2() as i32, bits: members.clamp(1, TEAM_BLOCK / interleaved).ilog2() as i32 }
    }

    pub fn size(self) -> usize {
        1 << self.bits
    }

    /// That so many teams need.
    pub fn blocks(self, teams: usize) -> usize {
        teams.div_ceil(TEAM_BLOCK / self.size())
    }
}

pub fn contract(builder: &mut Builder, step: &Contract) -> Result<()> {
    let is_summed = |axis: &usize| step.sides[*axis] > 1 && step.output.strides[*axis] == 0;
    require!((0..AXES).filter(is_summed).count() <= 2, "a GPU sums arrays along two axes at most");
    launch_contract(builder, step);
    Ok(())
}

fn launch_contract(builder: &mut Builder, step: &Contract) {
    let (&Contract { left, right, addend, scale, output, add, .. }, layout) = (step, Layout::of(step));
    let (kept, summed, team, teams) = (padded(&layout.kept), padded(&layout.summed), layout.team, layout.teams());
    let kernel = format!("contract_{}", layout.width);
    builder.launch(config(FILE, kernel, [team.blocks(teams), 1, 1], TEAM_BLOCK), move |binder| {
        let from_first = |start: Ptr<f32>, operand: Strided| Ptr::new(start.0 + 4 * operand.first as u64);
        let [left, right, addend] = [Some(left), right, addend]
            .map(|operand| operand.map_or(Ptr::NULL, |own| from_first(binder.read_array(own.array), own)));
        let output = from_first(binder.write_array(output.array), output);
        ContractParams { left, right, addend, output, kept, summed, teams: teams as u32, team, scale, add: add.into() }
    });
}

fn padded<const COUNT: usize>(axes: &[ContractAxis]) -> [ContractAxis; COUNT] {
    std::array::from_fn(|index| axes.get(index).copied().unwrap_or(ContractAxis { side: 1, strides: [0; 4] }))
}

/// Finishes a sum that several blocks shared. `parts` has `count` arrays like `output`, one after another.
pub fn add_up(builder: &mut Builder, parts: Array, count: usize, output: Array, add: bool) {
    let strided = |array, part: usize| Strided { array, first: 0, strides: [0, 0, 0, 1, part as isize] };
    let (sides, left, output) = ([1, 1, 1, output.length, count], strided(parts, output.length), strided(output, 0));
    launch_contract(builder, &Contract { sides, left, right: None, addend: None, scale: 1.0, output, add });
}

pub fn apply(builder: &mut Builder, step: &Apply) {
    let output = step.output;
    launch_sets(builder, "apply", *step, move |binder| [binder.write_array(output), Ptr::NULL, Ptr::NULL]);
}

pub fn apply_gradient(builder: &mut Builder, step: &ApplyGradient) {
    let &ApplyGradient { forward, output_gradient, input_gradient } = step;
    launch_sets(builder, "apply_gradient", forward, move |binder| {
        [binder.read_array(forward.output), binder.read_array(output_gradient), binder.write_array(input_gradient)]
    });
}

/// `bind` gives the output, its gradient and the input's gradient.
fn launch_sets(
    builder: &mut Builder,
    kernel: &str,
    Apply { function, sides, input, .. }: Apply,
    bind: impl Fn(&mut Binder) -> [Ptr<f32>; 3] + Send + 'static,
) {
    let (function, epsilon, [images, positions, groups, members]) = match function {
        // Each value is a set by itself.
        Function::Sigmoid => (FUNCTION_SIGMOID, 0.0, [input.length, 1, 1, 1]),
        Function::Softmax => (FUNCTION_SOFTMAX, 0.0, sides),
        Function::Standardise => (FUNCTION_STANDARDISE, Gates::NORM_EPSILON, sides),
        Function::Shares => (FUNCTION_SHARES, Function::SHARES_EPSILON, sides),
    };
    let (sets, values) = (images * groups, positions * members);
    let team = Team::new((values / FEWEST_TERMS).max(values.min(SECTOR_FLOATS)), 1);
    builder.launch(config(FILE, kernel, [team.blocks(sets), 1, 1], TEAM_BLOCK), move |binder| {
        let [output, output_gradient, input_gradient] = bind(binder);
        ApplyParams {
            input: binder.read_array(input),
            output,
            output_gradient,
            input_gradient,
            function: function as i32,
            epsilon,
            sets: sets as u32,
            positions: positions as u32,
            groups: groups as u32,
            members: members as u32,
            team,
        }
    });
}
