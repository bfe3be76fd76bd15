//! Register layouts, and lane code within a warpgroup kernel.

use mgpu_layout::LaneBit;

use super::{
    Builder, Carried, Value,
    carried::{flatten, rebuild},
    site::{Built, Draft, Reported, Site},
    types::{Data, Type},
};
use crate::{
    attributes::LayoutName,
    ops::{Inline, Pin, Yield},
};

/// Which of a warpgroup's 128 lanes holds what.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// A scalar or a ref, the same in all lanes.
    Uniform,
    /// Runs of this many elements, in row-major order, go to the lanes in turn. The element count is a multiple of
    /// 128 runs.
    Strided(i64),
    /// The layout of a `wgmma` accumulator: rows are a multiple of 64, and columns of 8.
    Wgmma,
    /// For each bit of the lane's number, from the lowest: the dimension that it moves along and how far, or `None` where
    /// it makes copies. A lane's registers hold the remaining positions, in row-major order.
    Lanes([Option<(u8, u32)>; 7]),
}

impl Layout {
    /// The layout in which the compiler accesses a row-major tile of `shape` in aligned memory: each lane holds `run`
    /// neighbours, and consecutive lanes hold at least `segment` of them.
    pub fn coalesced(shape: &[i64], run: i64, segment: i64) -> Self {
        let layout = mgpu_layout::Layout::coalesced(shape, &Vec::from_iter((0..shape.len()).rev()), run, segment);
        Self::Lanes(std::array::from_fn(|i| layout.bits()[i].map(|bit| (bit.dim as u8, bit.weight as u32))))
    }
}

impl Site<'_> {
    /// The name of `layout` for a value of type `outside`, and the type of each lane's share.
    pub(super) fn share(&self, layout: Layout, outside: &Type) -> Built<(LayoutName, Type)> {
        let (name, data) = match (layout, outside) {
            (Layout::Uniform, Type::Ref(_)) => return Ok((LayoutName::Ref, outside.clone())),
            (Layout::Uniform, Type::Data(data)) if data.rank() == 0 => {
                return Ok((LayoutName::Uniform, outside.clone()));
            }
            (Layout::Strided(run @ 1..), Type::Data(data)) if data.rank() > 0 => (LayoutName::Strided(run), data),
            (Layout::Wgmma, Type::Data(data)) if data.rank() > 0 => (LayoutName::Wgmma, data),
            (Layout::Lanes(bits), Type::Data(data)) if data.rank() > 0 => {
                let bit = |(dim, weight): (u8, u32)| LaneBit { dim: dim.into(), weight: weight.into() };
                (LayoutName::Lanes(bits.iter().map(|moves| moves.map(bit)).collect()), data)
            }
            _ => {
                let help =
                    "scalars and refs are `Uniform`; vectors are `Wgmma`, `Lanes`, or `Strided` with a positive run";
                return self.refuse(format!("`{outside}` cannot have the layout `{layout:?}`"), help);
            }
        };
        match name.resolve(&data.shape) {
            Ok(resolved) => Ok((name, data.shaped(&[resolved.register_count()]).into())),
            Err(error) => {
                let message = format!("`{data}` cannot have the layout `{layout:?}`: {error}");
                self.refuse(message, "pad the vector, or choose another layout")
            }
        }
    }

    fn check_layout_count(&self, what: &str, values: usize, layouts: usize) -> Built<()> {
        if values != layouts {
            return self.refuse(
                format!("the {what} number {values}, and their layouts {layouts}"),
                "give one layout for each",
            );
        }
        Ok(())
    }

    /// Ends the body of an inline region, and gives each result's layout and its type outside.
    fn yield_shares(&self, given: &[Value<'_>], results: &[(Layout, &[i64])]) -> Built<(Vec<LayoutName>, Vec<Data>)> {
        self.check_layout_count("results", given.len(), results.len())?;
        let (mut names, mut outside, mut shares) = (Vec::new(), Vec::new(), Vec::new());
        for (&value, &(layout, shape)) in given.iter().zip(results) {
            self.check_shape(shape)?;
            let data = self.data(value)?.shaped(shape);
            let (name, share) = self.share(layout, &data.clone().into())?;
            names.push(name);
            outside.push(data);
            shares.push(share);
        }
        self.op(Yield::NAME, self.conform(given, &shares)?).effect();
        Ok((names, outside))
    }
}

impl Value<'_> {
    /// The same vector, held in `layout`. Inference adapts the ops around it, and converts where it cannot.
    ///
    /// A reduction or a scan of the result works in that layout, so it adds floats in one order in every variant. The
    /// warpgroups of a block may share a value in a layout of `Lanes`, which then describes the part of each.
    #[track_caller]
    pub fn pin(self, layout: Layout) -> Self {
        self.derive(|site, data| match site.share(layout, &data.clone().into())?.0 {
            LayoutName::Uniform => Ok(self),
            name => Ok(site.op(Pin::NAME, [self]).syntax("layout", name).value(data)),
        })
    }
}

impl Builder {
    /// Lane code within a warpgroup kernel: each lane runs `body` on its own share of `operands`, and its results are
    /// the shares of the results.
    ///
    /// `layouts` has an entry for each operand. `results` has the layout and the whole shape of each result. A lane's
    /// share of a vector has rank 1 and a 128th of its elements, or more where lanes hold copies.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("k", Semantics::Warpgroup);
    /// let x = b.array(Element::F32, &[512]).load();
    /// let swapped = b.inline(x, &[Layout::Strided(4)], &[(Layout::Strided(4), &[512])], |mine| {
    ///     assert_eq!(mine.shape(), [4]);
    ///     mine.shuffle(Shuffle::Xor, 1)
    /// });
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn inline<'b, C: Carried<'b>, R: Carried<'b>>(
        &'b self,
        operands: C,
        layouts: &[Layout],
        results: &[(Layout, &[i64])],
        body: impl FnOnce(C) -> R,
    ) -> R {
        let site = self.site();
        let (yielded, op) =
            site.inline(flatten(&operands), layouts, results, |shares| body(rebuild(&operands, shares)));
        site.outcome(&yielded, op.map(|(op, types)| op.results(types)))
    }
}

impl<'b> Site<'b> {
    /// Gives what `body` returns, and the op with the types that its results are to have.
    pub(super) fn inline<R: Carried<'b>>(
        &self,
        given: Vec<Value<'b>>,
        layouts: &[Layout],
        results: &[(Layout, &[i64])],
        body: impl FnOnce(Vec<Value<'b>>) -> R,
    ) -> (R, Built<(Draft<'_, 'b>, Vec<Data>)>) {
        let shares: Built<(Vec<_>, Vec<_>)> =
            self.check_layout_count("operands", given.len(), layouts.len()).and_then(|()| {
                given.iter().zip(layouts).map(|(&value, &layout)| self.share(layout, &self.check(value)?)).collect()
            });
        let arguments: Vec<_> = match &shares {
            Ok((_, types)) => types.iter().cloned().map(Ok).collect(),
            Err(Reported) => given.iter().map(|value| Err(value.ty())).collect(),
        };
        let (block, (yielded, ended)) = self.region(&arguments, |arguments| {
            let yielded = body(arguments);
            let ended = self.yield_shares(&flatten(&yielded), results);
            (yielded, ended)
        });
        let op = ended.and_then(|(names, types)| {
            let op = self.op(Inline::NAME, given).syntax("arg_layouts", shares?.0).syntax("result_layouts", names);
            Ok((op.regions([block])?, types))
        });
        (yielded, op)
    }
}
