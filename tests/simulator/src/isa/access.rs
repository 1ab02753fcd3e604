//! Loads, stores, atomics and asynchronous copies.

use super::{Action, Decoder, Symbol, unknown, work};
use crate::fault::{Check, Result, unsupported};
use crate::footprint::Direction;
use crate::machine::{Lanes, Machine, Mask, Registers, Slot, active_lanes, check_alignment, lanes};
use crate::memory::{FIRST_ADDRESS, little_endian};
use crate::ptx::{Kind, Operand, Space, Type};
use std::ops::Range;
use std::sync::atomic::{Ordering::SeqCst, fence};

const WINDOWED: [Space; 3] = [Space::Shared, Space::Local, Space::Parameter];

/// Where a space starts among generic addresses.
pub fn window(space: Space) -> u64 {
    WINDOWED.iter().position(|&windowed| windowed == space).map_or(0, |index| (index as u64 + 1) << 32)
}

/// An operand in square brackets.
#[derive(Clone, Copy)]
pub struct Address {
    /// None for a generic address.
    space: Option<Space>,
    base: Slot,
    offset: u64,
}

impl Address {
    pub fn decode(d: &mut Decoder, position: usize, space: Option<Space>) -> Result<Self> {
        let Operand::Address(base, offset) = d.operand(position)? else { return unsupported("an address is expected") };
        let space = space.or(space_of_name(d, base));
        let base = d.read(base, !matches!(**base, Operand::Register(_)))?;
        Ok(Self { space, base, offset: *offset })
    }

    #[inline(always)]
    pub fn resolve(self, registers: &Registers) -> Lanes<u64> {
        let bases = registers.bits(self.base);
        let width = if self.base.wide { u64::MAX } else { u32::MAX.into() };
        lanes(|lane| bases[lane].wrapping_add(self.offset) & width)
    }

    /// The spaces that the lanes reach into, each with its lanes, and every lane's address within its space.
    #[inline(always)]
    fn split(self, registers: &Registers, mask: Mask) -> (impl Iterator<Item = (Space, Mask)> + use<>, Lanes<u64>) {
        let mut addresses = self.resolve(registers);
        let mut parts =
            [(self.space.unwrap_or(Space::Global), mask), (WINDOWED[0], 0), (WINDOWED[1], 0), (WINDOWED[2], 0)];
        if self.space.is_none() {
            for lane in active_lanes(mask) {
                let part = (addresses[lane] >> 32) as usize;
                if addresses[lane] < FIRST_ADDRESS && (1..parts.len()).contains(&part) {
                    parts[0].1 ^= 1 << lane;
                    parts[part].1 |= 1 << lane;
                    addresses[lane] -= window(parts[part].0);
                }
            }
        }
        (parts.into_iter().filter(|&(_, mask)| mask != 0), addresses)
    }
}

/// The space of a variable that is named outright.
fn space_of_name(d: &Decoder, base: &Operand) -> Option<Space> {
    let Operand::Name(name) = base else { return None };
    if let Some(&Symbol::Offset(space, _)) = d.slots.symbols.get(name) { Some(space) } else { None }
}

/// Runs `body` for each lane of a mask, and blames a fault on its lane.
macro_rules! each_lane {
    ($lane:ident in $mask:expr => $body:expr) => {
        for $lane in $crate::machine::active_lanes($mask) {
            if let Err(fault) = $body {
                return Err(fault.in_lane($lane).into());
            }
        }
    };
}
pub(super) use each_lane;

/// What a load or store moves for each lane.
struct Transfer {
    address: Address,
    element: Type,
    registers: Vec<Slot>,
    /// Volatile or ordered, and so meant to meet other threads' accesses.
    strong: bool,
}

/// Consumes the ordering and cache modifiers, and says whether there was an ordering.
fn ordering_and_hints(d: &mut Decoder) -> bool {
    d.one_of(&["weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt"]);
    d.one_of(&["cta", "gpu", "sys"]);
    while d.take(|name| (name.starts_with("L1::") || name.starts_with("L2::")).then_some(())).is_some() {}
    d.one_of(&["volatile", "relaxed", "acquire", "release", "acq_rel"]).is_some()
}

impl Transfer {
    fn decode(d: &mut Decoder, direction: Direction) -> Result<Self> {
        let (space, element, strong) = (d.take(Space::parse), d.take_type()?, ordering_and_hints(d));
        d.one_of(&["v2", "v4"]);
        let wide = element.bits == 64;
        let (address, registers) = match direction {
            Direction::Read => (Address::decode(d, 1, space)?, d.destinations(0, wide)?),
            Direction::Write => (Address::decode(d, 0, space)?, d.sources(1, wide)?),
        };
        Ok(Self { address, element, registers, strong })
    }

    fn bytes(&self) -> usize {
        self.element.bytes() * self.registers.len()
    }

    #[inline(always)]
    fn unpack<const N: usize>(&self, data: &Lanes<[u8; N]>, registers: &mut Registers, mask: Mask) {
        for (index, &slot) in self.registers.iter().enumerate() {
            let bits = match self.element.bytes() {
                4 if !slot.wide => {
                    registers.set(slot, &lanes(|lane| element::<N, 4>(&data[lane], index) as u32), mask);
                    continue;
                }
                1 => lanes(|lane| element::<N, 1>(&data[lane], index)),
                2 => lanes(|lane| element::<N, 2>(&data[lane], index)),
                4 => lanes(|lane| element::<N, 4>(&data[lane], index)),
                _ => lanes(|lane| element::<N, 8>(&data[lane], index)),
            };
            registers.set_bits(slot, &lanes(|lane| self.element.extend(bits[lane])), mask);
        }
    }

    #[inline(always)]
    fn pack<const N: usize>(&self, registers: &Registers) -> Lanes<[u8; N]> {
        let mut data = [[0; N]; 32];
        for (index, &slot) in self.registers.iter().enumerate() {
            let bits = registers.bits(slot);
            match self.element.bytes() {
                1 => set_elements::<N, 1>(&mut data, index, &bits),
                2 => set_elements::<N, 2>(&mut data, index, &bits),
                4 => set_elements::<N, 4>(&mut data, index, &bits),
                _ => set_elements::<N, 8>(&mut data, index, &bits),
            }
        }
        data
    }
}

#[inline(always)]
fn element<const N: usize, const SIZE: usize>(data: &[u8; N], index: usize) -> u64 {
    let mut bytes = [0; 8];
    bytes[..SIZE].copy_from_slice(&data.as_chunks::<SIZE>().0[index]);
    u64::from_le_bytes(bytes)
}

#[inline(always)]
fn set_elements<const N: usize, const SIZE: usize>(data: &mut Lanes<[u8; N]>, index: usize, bits: &Lanes<u64>) {
    for (data, bits) in data.iter_mut().zip(bits) {
        data.as_chunks_mut::<SIZE>().0[index].copy_from_slice(&bits.to_le_bytes()[..SIZE]);
    }
}

/// Checks an access to the parameters or to one lane's local memory, of which there are `size` bytes.
#[inline(always)]
pub fn within(space: &str, address: u64, bytes: usize, size: usize) -> Result<Range<usize>> {
    check_alignment(space, address, bytes)?;
    if address.saturating_add(bytes as u64) > size as u64 {
        return Err(Check::OutOfBounds.fault(format!("{bytes} bytes at {space} address {address:#x} of {size:#x}")));
    }
    Ok(address as usize..address as usize + bytes)
}

fn local<'m>(machine: &'m mut Machine, lane: usize, address: u64, bytes: usize) -> Result<&'m mut [u8]> {
    let size = machine.warp.local.len() / 32;
    Ok(&mut machine.warp.local[lane * size..][within("local", address, bytes, size)?])
}

macro_rules! by_size {
    ($d:expr, $bytes:expr, $function:ident $arguments:tt, $($size:literal)*) => {
        match $bytes {
            $($size => $function::<$size> $arguments,)*
            _ => unknown($d),
        }
    };
}

pub fn load(d: &mut Decoder) -> Result<Action> {
    d.flag("nc");
    let transfer = Transfer::decode(d, Direction::Read)?;
    match transfer.address.space {
        Some(Space::Parameter) => load_parameter(transfer),
        _ => by_size!(d, transfer.bytes(), load_bytes(transfer), 1 2 4 8 16),
    }
}

/// Serves together all the lanes that have one address, which is usually all of them.
fn load_parameter(transfer: Transfer) -> Result<Action> {
    work!(|machine, mut mask| {
        let registers = &mut machine.warp.registers;
        // A parameter's address fits in 32 bits.
        let bases = *registers.row(transfer.address.base);
        while let Some(lane) = active_lanes(mask).next() {
            let mut alike = 0;
            for (other, &base) in bases.iter().enumerate() {
                alike |= Mask::from(base == bases[lane]) << other;
            }
            let address = bases[lane].wrapping_add(transfer.address.offset as u32).into();
            let range = within("parameter", address, transfer.bytes(), machine.parameters.len());
            let bytes = &machine.parameters[range.map_err(|fault| fault.in_lane(lane))?];
            for (index, &slot) in transfer.registers.iter().enumerate() {
                let size = transfer.element.bytes();
                let bits = transfer.element.extend(little_endian(&bytes[index * size..][..size]));
                registers.broadcast(slot, bits, mask & alike);
            }
            mask &= !alike;
        }
    })
}

fn load_bytes<const N: usize>(transfer: Transfer) -> Result<Action> {
    work!(|machine, mask| {
        let mut data = [[0; N]; 32];
        let (parts, addresses) = transfer.address.split(&machine.warp.registers, mask);
        for (space, mask) in parts {
            match space {
                Space::Global => {
                    machine.counts.global(Direction::Read, &addresses, mask, N);
                    each_lane!(lane in mask => machine.global.read(addresses[lane], N, &mut data[lane]));
                }
                Space::Shared if transfer.strong => {
                    each_lane!(lane in mask => exchange_shared(machine, lane, addresses[lane], &mut data[lane], false));
                }
                Space::Shared => {
                    machine.counts.shared(&addresses, mask, N);
                    let access = machine.shared.access(machine.warp.index);
                    each_lane!(lane in mask => {
                        machine.shared.read(access.by_lane(lane), addresses[lane]).map(|bytes| data[lane] = bytes)
                    });
                }
                Space::Local => each_lane!(lane in mask => {
                    local(machine, lane, addresses[lane], N).map(|bytes| data[lane].copy_from_slice(bytes))
                }),
                Space::Parameter => each_lane!(lane in mask => {
                    let range = within("parameter", addresses[lane], N, machine.parameters.len());
                    range.map(|range| data[lane].copy_from_slice(&machine.parameters[range]))
                }),
            }
        }
        if transfer.strong {
            fence(SeqCst);
        }
        transfer.unpack(&data, &mut machine.warp.registers, mask)
    })
}

pub fn store(d: &mut Decoder) -> Result<Action> {
    let transfer = Transfer::decode(d, Direction::Write)?;
    by_size!(d, transfer.bytes(), store_bytes(transfer), 1 2 4 8 16)
}

fn store_bytes<const N: usize>(transfer: Transfer) -> Result<Action> {
    work!(|machine, mask| {
        let mut data = transfer.pack::<N>(&machine.warp.registers);
        let (parts, addresses) = transfer.address.split(&machine.warp.registers, mask);
        if transfer.strong {
            fence(SeqCst);
        }
        for (space, mask) in parts {
            match space {
                Space::Global => {
                    machine.counts.global(Direction::Write, &addresses, mask, N);
                    each_lane!(lane in mask => machine.global.write(addresses[lane], &data[lane]));
                }
                Space::Shared if transfer.strong => {
                    each_lane!(lane in mask => exchange_shared(machine, lane, addresses[lane], &mut data[lane], true));
                }
                Space::Shared => {
                    machine.counts.shared(&addresses, mask, N);
                    let access = machine.shared.access(machine.warp.index);
                    each_lane!(lane in mask => machine.shared.write(access.by_lane(lane), addresses[lane], data[lane]));
                }
                Space::Local => each_lane!(lane in mask => {
                    local(machine, lane, addresses[lane], N).map(|bytes| bytes.copy_from_slice(&data[lane]))
                }),
                Space::Parameter => unsupported("a store to a kernel's parameters")?,
            }
        }
    })
}

/// A volatile or ordered access to shared memory, which races as an atomic one does.
#[inline(never)]
fn exchange_shared(machine: &mut Machine, lane: usize, address: u64, data: &mut [u8], storing: bool) -> Result<()> {
    let access = machine.shared.access(machine.warp.index).by_lane(lane);
    let bytes = machine.shared.atomic(access, address, data.len(), !storing)?;
    if storing {
        bytes.copy_from_slice(data)
    } else {
        data.copy_from_slice(bytes)
    }
    Ok(())
}

pub fn atomic(d: &mut Decoder) -> Result<Action> {
    ordering_and_hints(d);
    let (space, ty) = (d.take(Space::parse), d.take_type()?);
    let Some(change) = d.take(|name| atomic_change(name, ty)) else { return unknown(d) };
    let first = usize::from(d.name == "atom");
    let (address, wide, bytes) = (Address::decode(d, first, space)?, ty.bits == 64, ty.bytes());
    let operand = d.read(d.operand(first + 1)?, wide)?;
    let replacement = d.read(d.operand(d.operand_count() - 1)?, wide)?;
    let destination = if first == 1 { d.write(d.operand(0)?, wide)? } else { super::Slots::SINK };
    work!(|machine, mask| {
        let [operands, replacements] = [operand, replacement].map(|slot| machine.warp.registers.bits(slot));
        let change = |lane: usize, old| change(ty.extend(old), ty.extend(operands[lane]), replacements[lane]);
        let (parts, addresses) = address.split(&machine.warp.registers, mask);
        let mut olds = [0; 32];
        for (space, mask) in parts {
            match space {
                Space::Global => {
                    machine.counts.global(Direction::Write, &addresses, mask, bytes);
                    each_lane!(lane in mask => {
                        let old = machine.global.update(addresses[lane], bytes, |old| change(lane, old));
                        old.map(|old| olds[lane] = old)
                    });
                }
                Space::Shared => {
                    machine.counts.shared(&addresses, mask, bytes);
                    let access = machine.shared.access(machine.warp.index);
                    each_lane!(lane in mask => {
                        machine.shared.atomic(access.by_lane(lane), addresses[lane], bytes, true).map(|place| {
                            olds[lane] = little_endian(place);
                            place.copy_from_slice(&change(lane, olds[lane]).to_le_bytes()[..bytes]);
                        })
                    });
                }
                _ => unsupported("an atomic on local memory or parameters")?,
            }
        }
        machine.warp.registers.set_bits(destination, &olds, mask)
    })
}

/// The new value, from the old one, the operand and the replacement of `cas`. `redux` shares the integer ones.
pub fn atomic_change(name: &str, ty: Type) -> Option<fn(u64, u64, u64) -> u64> {
    Some(match (name, ty.kind, ty.bits) {
        ("add", Kind::Float, 32) => |a, b, _| (f32::from_bits(a as u32) + f32::from_bits(b as u32)).to_bits().into(),
        ("add", Kind::Float, 64) => |a, b, _| (f64::from_bits(a) + f64::from_bits(b)).to_bits(),
        (_, Kind::Float | Kind::HalfPair, _) | (_, _, ..32) => return None,
        ("add", ..) => |a, b, _| a.wrapping_add(b),
        ("min", Kind::Signed, _) => |a, b, _| (a as i64).min(b as i64) as u64,
        ("max", Kind::Signed, _) => |a, b, _| (a as i64).max(b as i64) as u64,
        ("min", ..) => |a, b, _| a.min(b),
        ("max", ..) => |a, b, _| a.max(b),
        ("and", ..) => |a, b, _| a & b,
        ("or", ..) => |a, b, _| a | b,
        ("xor", ..) => |a, b, _| a ^ b,
        ("inc", ..) => |a, limit, _| if a >= limit { 0 } else { a + 1 },
        ("dec", ..) => |a, limit, _| if a == 0 || a > limit { limit } else { a - 1 },
        ("exch", ..) => |_, b, _| b,
        ("cas", ..) => |a, expected, replacement| if a == expected { replacement } else { a },
        _ => return None,
    })
}

pub fn copy_async(d: &mut Decoder) -> Result<Action> {
    d.require("async")?;
    d.needs_architecture(80)?;
    match d.one_of(&["commit_group", "wait_group", "wait_all", "ca", "cg"]) {
        Some("commit_group") => work!(|machine, mask| machine.warp.copies.commit(mask)),
        Some(wait @ ("wait_group" | "wait_all")) => {
            let all = wait == "wait_all";
            let allowed = if all { 0 } else { d.constant(0)? as u32 };
            work!(|machine, mask| {
                if all {
                    machine.warp.copies.commit(mask);
                }
                let access = machine.shared.access(machine.warp.index);
                machine.warp.copies.wait(machine.shared, access, allowed, mask)
            })
        }
        Some(cache) => {
            let bytes = d.constant(2)?;
            let spaces = (d.take(Space::parse), d.take(Space::parse));
            if spaces != (Some(Space::Shared), Some(Space::Global)) || (cache == "cg" && bytes != 16) {
                return unknown(d);
            }
            let hinted = d.flag("L2::cache_hint");
            ordering_and_hints(d);
            let (to, from) = (Address::decode(d, 0, spaces.0)?, Address::decode(d, 1, spaces.1)?);
            let position = if d.operand_count() > 3 + usize::from(hinted) { 3 } else { 2 };
            if matches!(*d.operand(position)?, Operand::Register(size) if d.slots.type_of(size).kind == Kind::Predicate)
            {
                return unsupported("cp.async with an ignore-src predicate");
            }
            let source_size = d.source::<u32>(position)?;
            by_size!(d, bytes, copy_bytes(to, from, source_size), 4 8 16)
        }
        None => unknown(d),
    }
}

/// Copies `source_size` bytes and fills the rest of `N` with zeros. With a size of 0 the source is not touched.
fn copy_bytes<const N: usize>(to: Address, from: Address, source_size: Slot) -> Result<Action> {
    work!(|machine, mask| {
        let (to, from) = (to.resolve(&machine.warp.registers), from.resolve(&machine.warp.registers));
        let sizes = machine.warp.registers.row(source_size);
        let access = machine.shared.access(machine.warp.index);
        let mut reading = mask;
        each_lane!(lane in mask => {
            let mut bytes = [0; N];
            let read = match sizes[lane] as usize {
                0 => {
                    reading ^= 1 << lane;
                    Ok(())
                }
                size if size == N => machine.global.read(from[lane], N, &mut bytes),
                size if size < N => machine.global.read(from[lane], N, &mut bytes[..size]),
                size => Err(Check::OutOfBounds.fault(format!("a source size of {size} for a copy of {N} bytes"))),
            };
            match read {
                Ok(()) => machine.shared.start_copy(access.by_lane(lane), to[lane], bytes),
                fault => fault,
            }
        });
        machine.counts.global(Direction::Read, &from, reading, N);
        machine.counts.shared(&to, mask, N);
        machine.warp.copies.add(&to, N, mask)
    })
}
