//! The matrices that a warp holds, as vectors in the layout of `mma.sync`.
//!
//! A matrix is cut into tiles of 8x8, in row-major order. Of each, lane `l` has two neighbours in row `l / 4`, from column
//! `l % 4 * 2`. A second factor is held transposed.

use mgpu_dialect::{
    Diagnostic, Element, OpBuilder,
    ir::{Attribute, Block, Op, Type, Value},
    ops::Arith,
};
use rustc_hash::FxHashMap;

use super::{
    Importer, Rewritten,
    lines::{Line, REACH},
    views::ref_type,
};

const TILE: i64 = 8;
const PRODUCT: &str = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};";
const CONSTRAINTS: &str = "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f";

#[derive(Clone, Copy)]
pub(super) struct Matrix {
    /// Down and across, as it is held.
    tiles: [usize; 2],
    element: Element,
    is_transposed: bool,
}

pub(super) fn is_matrix(ty: Type<'_>) -> bool {
    ty.element().is_none() && ty.to_string().starts_with("!gpu.mma_matrix<")
}

impl Matrix {
    fn of(ty: Type<'_>) -> Option<Self> {
        let spelling = ty.to_string();
        let (shape, role) = spelling.strip_prefix("!gpu.mma_matrix<")?.split_once(", ")?;
        let [rows, columns, element] = shape.splitn(3, 'x').collect::<Vec<_>>()[..] else { return None };
        let tiles =
            |extent: &str| extent.parse().ok().filter(|n| [8, 16, 32].contains(n)).map(|n: i64| (n / TILE) as usize);
        let is_transposed = role.contains("BOp");
        let tiles = if is_transposed { [tiles(columns)?, tiles(rows)?] } else { [tiles(rows)?, tiles(columns)?] };
        Some(Self { tiles, element: Element::ALL.into_iter().find(|it| it.name() == element)?, is_transposed })
    }

    /// Where the two elements of a tile are in a lane's vector.
    fn pair(self, down: usize, across: usize) -> std::ops::Range<usize> {
        let first = 2 * (down * self.tiles[1] + across);
        first..first + 2
    }
}

/// Turns each matrix of a function into a vector. Gives, for each op, the matrices among its operands and results.
pub(super) fn retype<'m>(ops: &[Op<'m>]) -> Result<FxHashMap<Op<'m>, Vec<Matrix>>, Diagnostic> {
    let (mut found, mut vectors) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
    for &op in ops {
        let arguments = op.blocks().into_iter().flat_map(Block::arguments);
        for value in
            op.operands().into_iter().chain(op.results()).chain(arguments).filter(|value| is_matrix(value.ty()))
        {
            let matrix = Matrix::of(value.ty()).ok_or_else(|| {
                op.error(format!("unsupported type `{}`", value.ty()))
                    .help("a warp's matrix has sides of 8, 16 or 32, and signless elements")
            })?;
            found.entry(op).or_default().push(matrix);
            vectors.push((value, op.cx().vector(&[2 * (matrix.tiles[0] * matrix.tiles[1]) as i64], matrix.element)));
        }
    }
    vectors.into_iter().for_each(|(value, ty)| value.set_type(ty));
    Ok(found)
}

impl<'m> Importer<'_, 'm> {
    pub(super) fn matrix_op(&self, op: Op<'m>) -> Rewritten {
        self.require_lane_code(op)?;
        let (e, operands) = (&self.e, op.operands());
        let at_position = |name: &str, values: &[Value<'m>], positions: &[Value<'m>]| {
            let [position] = positions else { return Err(op.error(format!("`{}` takes one position", op.name()))) };
            let access = e.op(name).operands(values.iter().copied()).operand(*position);
            Ok(access.attribute("static_position", e.cx().i64_array(&[super::DYNAMIC])).value(op.result(0).ty()))
        };
        let result = match op.name().trim_start_matches("gpu.subgroup_mma_") {
            "store_matrix" => {
                let (target, positions) = self.matrix_positions(op, 1)?;
                // The warp stores as one, so each lane's accesses are in order with those of the others.
                let meet = || self.assembly("bar.warp.sync -1;", "~{memory}").build();
                meet();
                e.unpack(operands[0])
                    .into_iter()
                    .zip(positions)
                    .for_each(|(value, at)| self.store_at(value, target, &at));
                meet();
                return self.replace(op, &[]);
            }
            "load_matrix" => {
                let (source, positions) = self.matrix_positions(op, 0)?;
                e.pack(&positions.iter().map(|at| self.load_at(source, at)).collect::<Vec<_>>())
            }
            "constant_matrix" => self.broadcast(operands[0], &op.result(0).shape()),
            "extract_thread_local" => at_position("vector.extract", &operands[..1], &operands[1..])?,
            "insert_thread_local" => at_position("vector.insert", &operands[..2], &operands[2..])?,
            "elementwise" => self.matrix_arithmetic(op)?,
            _ => self.matrix_product(op)?,
        };
        self.replace(op, &[result])
    }

    fn assembly(&self, text: &str, constraints: &str) -> OpBuilder<'_, 'm> {
        let (cx, op) = (self.e.cx(), self.e.op("llvm.inline_asm").flag("has_side_effects", true));
        op.attribute("asm_string", cx.string(text)).attribute("constraints", cx.string(constraints))
    }

    /// The ref that operand `first` names, or a view of it, and where each element of this lane is in that.
    fn matrix_positions(&self, op: Op<'m>, first: usize) -> Result<(Value<'m>, Vec<Vec<Value<'m>>>), Diagnostic> {
        let (e, matrix, source) = (&self.e, self.matrices[&op][0], self.with_proven_type(op.operand(first)));
        let pitch = op.attribute("leadDimension").and_then(Attribute::as_integer).unwrap_or(0);
        let (ty, starts) = (ref_type(source), op.operands().split_off(first + 1));
        let written = ref_type(op.operand(first));
        let has_rows = ty.rank() >= 2 && written.strides[ty.rank() - 2] == Some(pitch);
        if ty.element != matrix.element || starts.len() != ty.rank() || !(has_rows || ty.row_major || ty.rank() == 1) {
            let error = op.error(format!(
                "`{}` cannot take rows of {}, {pitch} apart, from `{}`",
                op.name(),
                matrix.element,
                op.operand(first).ty()
            ));
            return Err(error.help(
                "the memref needs the matrix's elements, and no layout or `leadDimension` as the stride of its rows",
            ));
        }
        if !(-REACH..=REACH).contains(&pitch) {
            return Err(op.error(format!("no array has rows that are {pitch} elements apart")));
        }
        let line = (!has_rows).then(|| self.line_through(source, &starts));
        let lane = e.op("gpu.lane_id").value(e.cx().scalar(Element::Index));
        let own = [
            e.apply(Arith::DivUI, [lane, e.index(4)]),
            e.apply(Arith::MulI, [e.apply(Arith::RemUI, [lane, e.index(4)]), e.index(2)]),
        ];
        let position = |register: usize| {
            let [down, across] =
                [register / 2 / matrix.tiles[1], register / 2 % matrix.tiles[1]].map(|tiles| tiles as i64 * TILE);
            let mut at = [(own[0], down), (own[1], across + register as i64 % 2)]
                .map(|(own, more)| self.arith(Arith::AddI, own, e.index(more)));
            if matrix.is_transposed != op.has("transpose") {
                at.reverse();
            }
            match line {
                Some(Line { start, .. }) => {
                    vec![
                        [self.arith(Arith::MulI, at[0], e.index(pitch)), at[1]]
                            .into_iter()
                            .fold(start, |a, b| self.arith(Arith::AddI, a, b)),
                    ]
                }
                None => {
                    let (outer, corner) = starts.split_at(ty.rank() - 2);
                    outer
                        .iter()
                        .copied()
                        .chain(corner.iter().zip(at).map(|(&start, more)| self.arith(Arith::AddI, start, more)))
                        .collect()
                }
            }
        };
        Ok((
            line.as_ref().map_or(source, |line| line.view),
            (0..2 * matrix.tiles[0] * matrix.tiles[1]).map(position).collect(),
        ))
    }

    fn matrix_arithmetic(&self, op: Op<'m>) -> Result<Value<'m>, Diagnostic> {
        let (spelling, ty) =
            (op.attribute("opType").map(|kind| kind.to_string()).unwrap_or_default(), op.result(0).ty());
        let (kind, mut operands) =
            (spelling.trim_end_matches('>').rsplit(' ').next().unwrap_or_default(), op.operands());
        let name = match kind {
            "maxf" => Arith::MaximumF.name().into(),
            "minf" => Arith::MinimumF.name().into(),
            "negatef" => Arith::NegF.name().into(),
            "divs" | "divu" => format!("arith.{kind}i"),
            "negates" => {
                operands.insert(0, self.zero(ty));
                Arith::SubI.name().into()
            }
            _ => format!("arith.{kind}"),
        };
        let (matrices, is_cast) = (&self.matrices[&op], matches!(kind, "extf" | "truncf"));
        let result = matrices[matrices.len() - 1];
        let suits = |it: &Matrix| {
            (it.tiles, it.is_transposed, it.element.is_float())
                == (result.tiles, result.is_transposed, kind.ends_with('f'))
        };
        let change = operands.first().map(|first| first.element().bits().cmp(&result.element.bits()) as i8);
        let fits = operands.len() == if is_cast || kind == "negatef" { 1 } else { 2 }
            && change == Some(i8::from(kind == "truncf") - i8::from(kind == "extf"));
        if !fits || !matrices.iter().all(suits) {
            return Err(op.error(format!("`{kind}` does not apply to the matrices of this `{}`", op.name())));
        }
        Ok(self.e.op(&name).operands(operands).value(ty))
    }

    /// Sums of `f16` are made in `f32`, and rounded at the end. A matrix of eight rows gets eight more, of zeros.
    fn matrix_product(&self, op: Op<'m>) -> Result<Value<'m>, Diagnostic> {
        let (e, cx, [a, b, c]) = (&self.e, self.e.cx(), [0, 1, 2].map(|i| self.matrices[&op][i]));
        if [a.element, b.element] != [Element::F16; 2]
            || !matches!(c.element, Element::F16 | Element::F32)
            || a.tiles[1] % 2 != 0
        {
            let error = op.error(format!("`{}` multiplies only f16, in steps of 16, into f16 or f32", op.name()));
            return Err(error.help("keep the `vector.contract`, in a kernel of block semantics"));
        }
        let words = |factor: Value<'m>| {
            e.unpack(e.op("vector.bitcast").operand(factor).value(cx.vector(&[factor.shape()[0] / 2], Element::I32)))
        };
        let (left, right, mut sums) =
            (words(op.operand(0)), words(op.operand(1)), e.unpack(e.cast(Arith::ExtF, op.operand(2), Element::F32)));
        let count = sums.len();
        sums.resize(c.pair(c.tiles[0].next_multiple_of(2), 0).start, e.float(Element::F32, 0.0));
        let word = |words: &[Value<'m>], of: Matrix, down, across| {
            words.get(of.pair(down, across).start / 2).copied().unwrap_or_else(|| e.i32(0))
        };
        for (row, column) in (0..c.tiles[0]).step_by(2).flat_map(|row| (0..c.tiles[1]).map(move |column| (row, column)))
        {
            let held: Vec<_> = c.pair(row, column).chain(c.pair(row + 1, column)).collect();
            for k in (0..a.tiles[1]).step_by(2) {
                let product = self.assembly(PRODUCT, CONSTRAINTS);
                let product =
                    product.operands([(0, 0), (1, 0), (0, 1), (1, 1)].map(|(i, j)| word(&left, a, row + i, k + j)));
                let product = product
                    .operands([0, 1].map(|j| word(&right, b, column, k + j)))
                    .operands(held.iter().map(|&i| sums[i]));
                let product = product.value(cx.llvm_struct(&[cx.scalar(Element::F32); 4]));
                for (member, &i) in (0..).zip(&held) {
                    sums[i] = e
                        .op("llvm.extractvalue")
                        .operand(product)
                        .attribute("position", cx.i64_array(&[member]))
                        .value(sums[i].ty());
                }
            }
        }
        Ok(e.cast(Arith::TruncF, e.pack(&sums[..count]), c.element))
    }
}
