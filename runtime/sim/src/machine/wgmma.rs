//! The tensor cores: where a multiplication finds its operands, and what it computes.

use super::aligned::WARPGROUP_WARPS;
use super::memory::Request;
use super::span::Agent;
use super::{Checked, Turn};
use crate::check::{Clock, Stamp, Touch};
use crate::isa::{DEPTH_BYTES, Factor, FactorSource, Multiply, WarpProduct};
use crate::real::{Format, Real, Rounding};
use crate::registers::{Lanes, Reg, Registers, WARP_SIZE};
use crate::report::FindingKind;
use crate::space::Space;
use crate::tensor::{PIECE_BYTES, swizzle};
use crate::types::Type;

/// Of A and of the accumulator.
const ROWS_PER_WARP: usize = 16;

/// Where a matrix lies in shared memory. All in bytes, but for the phase.
#[derive(Clone, Copy)]
struct Descriptor {
    start: u64,
    leading: u64,
    stride: u64,
    phase: u64,
    /// 16 without a swizzle.
    width: u64,
}

impl Descriptor {
    fn decode(bits: u64) -> Self {
        let [start, leading, stride] = [0, 16, 32].map(|shift| (bits >> shift & 0x3fff) << 4);
        Self { start, leading, stride, phase: bits >> 49 & 7, width: [16, 128, 64, 32][(bits >> 62) as usize] }
    }

    /// The address of the piece that starts with byte `depth` of line `line`, which counts along M or N.
    ///
    /// These are the manual's canonical layouts. If `transposed`, a piece holds one element of each of eight lines.
    fn piece(self, line: u64, depth: u64, transposed: bool) -> u64 {
        let Self { start, leading, stride, phase, width } = self;
        let (k, across) = (depth / 2, line * 2);
        let offset = match (transposed, width) {
            (false, 16) => line / 8 * stride + line % 8 * 16 + depth / 16 * leading,
            (false, _) => line / 8 * stride + line % 8 * width + depth,
            (true, 16) => line / 8 * stride + k % 8 * 16 + k / 8 * leading,
            (true, _) => across / width * leading + across % width + k % 8 * width + k / 8 * stride,
        };
        swizzle(start + offset, width, phase)
    }
}

/// The bytes along K of one row of A or column of B.
type Line = [u8; DEPTH_BYTES];

impl Turn<'_, '_> {
    /// Issues a multiplication for the whole warpgroup.
    pub(super) fn multiply(&mut self, op: &Multiply, pc: u32) -> Checked {
        self.check_uniform(op, pc)?;
        let stamp = self.issue_product(op, pc)?;
        if self.device.options.checks { self.compute_product(op, pc, stamp) } else { self.defer_product(op, pc, stamp) }
    }

    pub(super) fn compute_product(&mut self, op: &Multiply, pc: u32, stamp: Stamp) -> Checked {
        let warps = self.warpgroup();
        let (mut a, mut b) = ([[0; DEPTH_BYTES]; ROWS_PER_WARP], vec![[0; DEPTH_BYTES]; op.columns]);
        let mut b_by_depth = Vec::new();
        for (part, warp) in (0..WARPGROUP_WARPS).zip(warps) {
            let mut turn = Turn::new(self.device, self.cluster, warp);
            let stamp = Stamp { slot: stamp.slot + part, ..stamp };
            // Warps do not wait for each other on the hardware, so each must itself know that its operands are there.
            let mut known = Clock::default();
            if turn.device.options.checks {
                turn.cluster.order.release(warp, Lanes::MAX, &mut known);
            }
            turn.fetch(&op.a, part * ROWS_PER_WARP, &mut a, stamp, &known, pc)?;
            turn.fetch(&op.b, 0, &mut b, stamp, &known, pc)?;
            if part == 0 {
                b_by_depth = by_depth(&op.b, &b);
            }
            accumulate(op, &a, &b_by_depth, &mut turn.warp().registers);
        }
        Ok(())
    }

    /// `mma`. Where K is half as deep as a line, the rest is zeros.
    pub(super) fn multiply_in_warp(&mut self, WarpProduct { multiply: op, addend }: &WarpProduct) {
        let registers = &mut self.warp().registers;
        let (mut a, mut b) = ([[0; DEPTH_BYTES]; ROWS_PER_WARP], [[0; DEPTH_BYTES]; 8]);
        spread(op.a.registers(), registers, &mut a);
        spread(op.b.registers(), registers, &mut b);
        let start: Vec<_> = addend.iter().map(|&reg| registers[reg]).collect();
        op.accumulator.iter().zip(start).for_each(|(&reg, row)| registers[reg] = row);
        accumulate(op, &a, &by_depth(&op.b, &b), registers);
    }

    fn check_uniform(&self, op: &Multiply, pc: u32) -> Checked {
        let warps = &self.cluster.warps[self.warpgroup()];
        let agrees = |factor: &Factor| match factor.source {
            FactorSource::Descriptor(reg) => {
                warps.iter().all(|warp| warp.registers[reg] == [warps[0].registers[reg][0]; WARP_SIZE])
            }
            FactorSource::Registers(_) => true,
        };
        let accumulating = |lanes| warps.iter().all(|warp| op.accumulates.lanes(&warp.registers) == lanes);
        if agrees(&op.a) && agrees(&op.b) && (accumulating(0) || accumulating(Lanes::MAX)) {
            return Ok(());
        }
        let message = "the threads of a warpgroup give `wgmma.mma_async` different descriptors or values of scale-d";
        Err(self.finding(FindingKind::Collective, pc, 0, message.into()))
    }

    /// Fills `lines` with those of `factor` from number `first` on.
    fn fetch(
        &mut self,
        factor: &Factor,
        first: usize,
        lines: &mut [Line],
        stamp: Stamp,
        known: &Clock,
        pc: u32,
    ) -> Checked {
        let registers = &self.cluster.warps[self.warp].registers;
        let descriptor = match &factor.source {
            FactorSource::Descriptor(reg) => Descriptor::decode(registers[*reg][0]),
            FactorSource::Registers(fragment) => {
                spread(fragment, registers, lines);
                return Ok(());
            }
        };
        let agent = Agent { known: Some(known), ..Agent::new(stamp) };
        let (line_step, depth_step) = if factor.transposed { (8, 2) } else { (1, PIECE_BYTES) };
        for line in (0..lines.len()).step_by(line_step) {
            for depth in (0..DEPTH_BYTES).step_by(depth_step) {
                let address = Space::in_block(
                    descriptor.piece((first + line) as u64, depth as u64, factor.transposed),
                    self.rank,
                );
                let request = Request {
                    pc,
                    lane: 0,
                    space: Space::Shared,
                    address,
                    bytes: PIECE_BYTES,
                    touch: Touch::Read,
                    strong: None,
                };
                let mut piece = [0; PIECE_BYTES];
                self.span(request, &agent, &mut piece)?;
                for (line, bytes) in lines[line..].iter_mut().zip(piece.chunks(depth_step)) {
                    line[depth..][..depth_step].copy_from_slice(bytes);
                }
            }
        }
        Ok(())
    }
}

/// A register holds 16 bytes of each of eight lines, in four lanes each. Registers go across the lines, then along K.
fn spread(fragment: &[Reg], registers: &Registers, lines: &mut [Line]) {
    let groups = lines.len() / 8;
    for (at, &reg) in fragment.iter().enumerate() {
        for (lane, &bits) in registers[reg].iter().enumerate() {
            let line = &mut lines[at % groups * 8 + lane / 4];
            line[at / groups * 16 + lane % 4 * 4..][..4].copy_from_slice(&(bits as u32).to_le_bytes());
        }
    }
}

fn by_depth(factor: &Factor, lines: &[Line]) -> Vec<f64> {
    let depth = DEPTH_BYTES / factor.element.bytes();
    (0..depth).flat_map(|k| lines.iter().map(move |line| value(factor, line, k))).collect()
}

fn number(ty: Type, bits: u64) -> f64 {
    match ty.format() {
        Some(Format::TF32) => Format::F32.value(bits & !0x1fff),
        Some(format) => format.value(ty.truncate(bits)),
        None => ty.value(bits) as i32 as f64,
    }
}

fn value(factor: &Factor, line: &Line, k: usize) -> f64 {
    let bytes = &line[k * factor.element.bytes()..][..factor.element.bytes()];
    let value = number(factor.element, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)));
    if factor.negated { -value } else { value }
}

/// Updates one warp's accumulator. Sums are made in f64, where those of integers are exact, and rounded once.
fn accumulate(op: &Multiply, a: &[Line; ROWS_PER_WARP], b_by_depth: &[f64], registers: &mut Registers) {
    let mut products = vec![0.0; ROWS_PER_WARP * op.columns];
    for (row, line) in products.chunks_mut(op.columns).zip(a) {
        for (k, b) in b_by_depth.chunks(op.columns).enumerate() {
            let a = value(&op.a, line, k);
            row.iter_mut().zip(b).for_each(|(sum, b)| *sum += a * b);
        }
    }
    let keeps = op.accumulates.lanes(registers) != 0;
    for (at, &reg) in op.accumulator.iter().enumerate() {
        for (lane, bits) in registers[reg].iter_mut().enumerate() {
            let sum = |element: usize, old: u64| {
                let (row, column) = (element / 2 % 2 * 8 + lane / 4, element / 4 * 8 + lane % 4 * 2 + element % 2);
                products[row * op.columns + column] + if keeps { number(op.sum, old) } else { 0.0 }
            };
            let half = |at: usize, old| Format::F16.round(Real::from(sum(at, old)), Rounding::NearestEven);
            *bits = match op.sum.format() {
                Some(Format::F16) => half(2 * at + 1, *bits >> 16) << 16 | half(2 * at, *bits),
                Some(format) => match sum(at, *bits) as f32 {
                    sum if sum.is_nan() => format.canonical_nan(),
                    sum => sum.to_bits().into(),
                },
                None if op.saturates => sum(at, *bits) as i32 as u64,
                None => sum(at, *bits) as i64 as u64,
            };
        }
    }
}
