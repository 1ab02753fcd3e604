//! `wgmma`. Each warp of a warpgroup computes its own 16 rows when it comes to the instruction.
//!
//! The sums are written at once. Every other instruction that names one of their registers is guarded, and is at fault
//! before the wait, so nothing can see them early.

use super::tensor::{Matrix, accumulate, as_right_factor, load_sums, store_sums, transpose};
use super::{Action, Decoder, unknown, work};
use crate::fault::{Check, Result, unsupported};
use crate::machine::{CHUNK_BYTES, Counter, Machine, Mask, Slot, Stop};
use crate::ptx::{Body, Operand, Statement};
use crate::tensor_map::swizzle;
use bytemuck::cast;
use half::{f16, slice::HalfFloatSliceExt};

/// The registers that a kernel's `wgmma` sum into, in order.
pub fn accumulators(body: &Body) -> Vec<usize> {
    let products = body.statements.iter().filter(|statement| is_product(statement));
    let mut registers: Vec<_> =
        products.flat_map(|product| product.operands.first()).flat_map(Operand::registers).collect();
    registers.sort_unstable();
    registers.dedup();
    registers
}

fn is_product(statement: &Statement) -> bool {
    statement.opcode.starts_with("wgmma.mma_async")
}

/// Makes an instruction that names accumulators keep the rules for them.
pub fn guard(action: Action, statement: &Statement, accumulators: &[usize]) -> Action {
    let named = statement.operands.iter().flat_map(Operand::registers);
    let named: Vec<_> = named.filter_map(|register| accumulators.binary_search(&register).ok()).collect();
    let rule = if is_product(statement) { sum_into } else { touch };
    match action {
        Action::Run(operation) if !named.is_empty() => Action::Run(Box::new(move |machine, mask| {
            rule(machine, &named)?;
            operation(machine, mask)
        })),
        other => other,
    }
}

fn touch(machine: &mut Machine, named: &[usize]) -> Result<()> {
    let warp = &mut *machine.warp;
    let finished = machine.shared.engines.clocks[warp.index].get(Counter::Products(warp.index));
    for &index in named {
        if finished < warp.accumulators[index].busy_until {
            return Err(Check::Unfinished.fault("a register is used while a wgmma may be summing into it"));
        }
        warp.accumulators[index].fences_when_touched = warp.wgmma_fences;
    }
    Ok(())
}

fn sum_into(machine: &mut Machine, named: &[usize]) -> Result<()> {
    let warp = &mut *machine.warp;
    let end = machine.shared.engines.start(Counter::Products(warp.index));
    for &index in named {
        if warp.accumulators[index].fences_when_touched == warp.wgmma_fences {
            return Err(Check::Unfinished.fault("no wgmma.fence has come since an accumulator was last used"));
        }
        warp.accumulators[index].busy_until = end;
    }
    Ok(())
}

/// `work!` for an instruction that all 32 lanes must reach together.
macro_rules! whole_warp {
    (|$machine:ident| $body:expr) => {
        work!(|$machine, mask| {
            if mask != Mask::MAX {
                return Err(Stop::AwaitLanes);
            }
            $body
        })
    };
}

pub fn decode(d: &mut Decoder) -> Result<Action> {
    d.needs_architecture(90)?;
    d.require("sync")?;
    d.require("aligned")?;
    match d.one_of(&["fence", "commit_group", "wait_group", "mma_async"]) {
        Some("fence") => whole_warp!(|machine| machine.warp.wgmma_fences += 1),
        Some("commit_group") => {
            whole_warp!(|machine| machine.shared.engines.commit(Counter::Products(machine.warp.index)))
        }
        Some("wait_group") => {
            let allowed = d.constant(0)? as u32;
            whole_warp!(|machine| {
                machine.shared.engines.wait(machine.warp.index, Counter::Products(machine.warp.index), allowed)
            })
        }
        Some(_) => multiply(d),
        None => unknown(d),
    }
}

fn multiply(d: &mut Decoder) -> Result<Action> {
    ["f32", "f16", "f16"].into_iter().try_for_each(|modifier| d.require(modifier))?;
    let (sums, a) = (d.destinations(0, false)?, d.sources(1, d.elements(1)?.len() == 1)?);
    let (b, keeps_sums) = (d.source::<u64>(2)?, d.source::<bool>(3)?);
    d.require(&format!("m64n{}k16", 2 * sums.len()))?;
    let settings = (4..d.operand_count()).map(|position| d.constant(position)).collect::<Result<Vec<_>>>()?;
    let (a_by_columns, b_by_columns) = match (a.len(), &settings[..], sums.len() % 4) {
        (1, &[1, 1, first, second], 0) => (first == 1, second == 1),
        (4, &[1, 1, second], 0) => (false, second == 1),
        _ => return unsupported("a wgmma that negates a factor"),
    };
    whole_warp!(|machine| {
        let quarter = machine.warp.index as u64 % 4;
        // As for `mma`: the upper and lower eight rows, for each half of the depth.
        let left: [[Matrix<f32>; 2]; 2] = if let [descriptor] = a[..] {
            let layout = Layout::read(machine, descriptor)?;
            let upper = layout.matrices(machine, 2 * quarter, a_by_columns, true)?;
            let lower = layout.matrices(machine, 2 * quarter + 1, a_by_columns, true)?;
            [[upper[0], lower[0]], [upper[1], lower[1]]]
        } else {
            cast([0, 1, 2, 3].map(|index| machine.warp.registers.halves(a[index])))
        };
        let (layout, keeps) = (Layout::read(machine, b)?, machine.warp.registers.mask(keeps_sums) != 0);
        for (octet, slots) in (0..).zip(sums.as_chunks::<4>().0) {
            // The four warps share one reading of the second factor.
            let right = layout.matrices(machine, octet, b_by_columns, quarter == 0)?;
            let mut sums = if keeps { load_sums(&machine.warp.registers, slots) } else { <_>::default() };
            for (left, right) in left.iter().zip(&right) {
                let right = as_right_factor(right);
                sums.iter_mut().zip(left).for_each(|(sums, left)| accumulate(sums, left, &right));
            }
            store_sums(&mut machine.warp.registers, slots, sums);
        }
        machine.counts.tensor_instructions += 1;
        machine.counts.tensor_flops += 2 * 16 * 16 * 2 * sums.len() as u64
    })
}

/// What a matrix descriptor says, in bytes.
struct Layout {
    start: u64,
    leading: u64,
    stride: u64,
    /// Of the swizzle, and so of a row.
    span: u64,
}

impl Layout {
    #[inline(always)]
    fn read(machine: &Machine, slot: Slot) -> Result<Self> {
        const FIELD: u64 = 0x3fff;
        let all = machine.warp.registers.bits(slot);
        let (bits, mode) = (all[0], all[0] >> 62);
        if all != [bits; 32] {
            return Err(Check::DivergentBarrier.fault("the lanes' matrix descriptors differ"));
        } else if mode == 0 || bits & !(FIELD | FIELD << 16 | FIELD << 32 | 3 << 62) != 0 {
            return unsupported("a matrix descriptor with no swizzle, a base offset or reserved bits");
        }
        let [start, leading, stride] = [0, 16, 32].map(|shift| (bits >> shift & FIELD) << 4);
        Ok(Self { start, leading, stride, span: 256 >> mode })
    }

    /// Eight rows of the first factor or columns of the second, as a matrix for each half of the depth. `by_columns`
    /// says that the depth runs down the rows of shared memory rather than along them.
    #[inline(always)]
    fn matrices(&self, machine: &mut Machine, octet: u64, by_columns: bool, counted: bool) -> Result<[Matrix<f32>; 2]> {
        let (along, mut addresses) = (octet * CHUNK_BYTES as u64, [0; 32]);
        for (index, address) in (0..16).zip(&mut addresses) {
            let corner = match by_columns {
                true => along / self.span * self.leading + along % self.span + index / 8 * self.stride,
                false => octet * self.stride + index / 8 * CHUNK_BYTES as u64,
            };
            *address = swizzle(self.start + corner + index % 8 * self.span, self.span);
        }
        let (warp, mut chunks) = (machine.warp.index, [[0; CHUNK_BYTES]; 16]);
        let access = machine.shared.access(warp).by_whole_warp();
        machine.shared.engine_read(access, Counter::Products(warp), &addresses[..16], &mut chunks)?;
        if counted {
            machine.counts.shared(&addresses, u16::MAX.into(), CHUNK_BYTES);
        }
        let mut matrices = [Matrix::<f32>::default(); 2];
        cast::<_, [f16; 128]>(chunks).convert_to_f32_slice(matrices.as_flattened_mut().as_flattened_mut());
        Ok(if by_columns { matrices.map(|matrix| transpose(&matrix, [0, 1, 2, 3, 4, 5, 6, 7])) } else { matrices })
    }
}
