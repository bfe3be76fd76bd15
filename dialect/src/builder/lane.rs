//! What the lanes of a block do together, and assembly.

use super::{
    Axis, Builder, Carried, Combine, Operand, Value,
    carried::flatten,
    operand::Sign,
    site::{Built, Site},
    types::{Data, Type},
};
use crate::{
    Element, WARP_LANES,
    ops::{Address, ElementwisePtx, Redux, WarpgroupBarrier},
};

/// Which lane of its warp a lane reads from, given an amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Shuffle {
    /// Its own number, xor the amount.
    Xor,
    /// Its own number, less the amount.
    Up,
    /// Its own number, plus the amount.
    Down,
    /// The lane whose number is the amount.
    Index,
}

impl Builder {
    /// In lane code: this thread's number from the start of the block, as an `index`.
    #[track_caller]
    pub fn thread_id(&self) -> Value<'_> {
        self.site().along("gpu.thread_id", Axis::X)
    }

    /// In lane code: this thread's number within its warp, as an `index`.
    #[track_caller]
    pub fn lane_id(&self) -> Value<'_> {
        self.site().op("gpu.lane_id", []).value(Data::scalar(Element::Index))
    }

    /// Waits for every thread of the block, and orders their memory accesses.
    #[track_caller]
    pub fn barrier(&self) {
        self.site().op("gpu.barrier", []).effect();
    }

    /// Waits for the 128 lanes of this warpgroup, and orders their memory accesses. Warpgroup code needs none.
    #[track_caller]
    pub fn warpgroup_barrier(&self) {
        self.site().op(WarpgroupBarrier::NAME, []).effect();
    }

    /// In lane code: inline PTX, with LLVM's constraints. `$0`, `$1` and so on name the results and then the operands.
    ///
    /// An `index` is passed as an `i64`, and a ref as the address of its first element.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("k", Semantics::Lane);
    /// # let x = b.scalar(Element::I32);
    /// let [reversed] = b.ptx("brev.b32 $0, $1;", "=r,r", x, [Element::I32]);
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn ptx<'b, const N: usize>(
        &'b self,
        text: &str,
        constraints: &str,
        operands: impl Carried<'b>,
        results: [Element; N],
    ) -> [Value<'b>; N] {
        let values = self.assembly(text, constraints, operands, &results);
        std::array::from_fn(|position| values[position])
    }

    /// As [`Self::ptx`], where the number of results is known only while the kernel is built.
    #[track_caller]
    pub fn assembly<'b>(
        &'b self,
        text: &str,
        constraints: &str,
        operands: impl Carried<'b>,
        results: &[Element],
    ) -> Vec<Value<'b>> {
        let site = self.site();
        let broken = |_| results.iter().map(|&element| site.broken(Data::scalar(element))).collect();
        site.assembly(text, constraints, &flatten(&operands), results).unwrap_or_else(broken)
    }

    /// PTX without effects, on the elements of `operands`, under any semantics. They have one shape, as the results do.
    ///
    /// One run takes `pack` elements of each operand, and gives as many of each result. Narrow ones share registers of up
    /// to 32 bits. `constraints` has a letter for each register.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("k", Semantics::Block);
    /// let x = b.array(Element::F16, &[512]).load();
    /// let tanh = b.elementwise_ptx("tanh.approx.f16x2 $0, $1;", "=r,r", 2, x, &[Element::F16])[0];
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn elementwise_ptx<'b>(
        &'b self,
        text: &str,
        constraints: &str,
        pack: usize,
        operands: impl Carried<'b>,
        results: &[Element],
    ) -> Vec<Value<'b>> {
        let (site, given, mut output) = (self.site(), flatten(&operands), 0);
        let data = given.iter().map(|&value| site.data(value)).collect::<Built<Vec<_>>>();
        let result = |&element: &Element| {
            let Ok(data) = &data else { return site.broken(Data::scalar(element)) };
            let op = site.op(ElementwisePtx::NAME, given.clone()).syntax("pack", pack).syntax("output", output);
            let op = op.syntax("asm_string", text.to_string()).syntax("constraints", constraints.to_string());
            output += pack / ElementwisePtx::per_register(element, pack);
            op.value(data.first().map_or(Data::scalar(element), |first| first.of(element)))
        };
        results.iter().map(result).collect()
    }
}

/// LLVM and `gpu.shuffle` have no `index`.
fn sized(element: Element) -> Element {
    if element == Element::Index { Element::I64 } else { element }
}

impl<'b> Site<'b> {
    fn assembly(
        &self,
        text: &str,
        constraints: &str,
        given: &[Value<'b>],
        results: &[Element],
    ) -> Built<Vec<Value<'b>>> {
        let operand = |&value: &Value<'b>| {
            Ok(match self.check(value)? {
                Type::Ref(ty) => {
                    self.op(Address::NAME, [value]).value(Type::Hidden(format!("!llvm.ptr<{}>", ty.space as u32)))
                }
                other => self.cast(value, &other.outline(), sized(value.element()), Sign::Signed),
            })
        };
        if let Some(narrow) = results.iter().find(|&&element| element.bits() < 16 && element != Element::I1) {
            return self.refuse(format!("PTX has no register for `{narrow}`"), "take an `i16`, and narrow it");
        }
        let op = self.op("llvm.inline_asm", given.iter().map(operand).collect::<Built<Vec<_>>>()?);
        let op = op.syntax("asm_string", text.to_string()).syntax("constraints", constraints.to_string());
        let op = op.flag("has_side_effects", true);
        let types: Vec<_> = results.iter().map(|&element| Data::scalar(sized(element))).collect();
        let values = if types.len() < 2 {
            op.results(types.clone())
        } else {
            let fields: Vec<_> = types.iter().map(Data::to_string).collect();
            let packed = op.value(Type::Hidden(format!("!llvm.struct<({})>", fields.join(", "))));
            let field = |(position, ty): (i64, &Data)| {
                self.op("llvm.extractvalue", [packed]).integers("position", [position]).value(ty.clone())
            };
            (0..).zip(&types).map(field).collect()
        };
        Ok((0..values.len()).map(|i| self.cast(values[i], &types[i], results[i], Sign::Signed)).collect())
    }
}

impl<'b> Value<'b> {
    /// In lane code: this scalar or rank-1 vector as another lane of the warp holds it. All 32 lanes take part. Where
    /// there is no such lane the result is some value.
    #[track_caller]
    pub fn shuffle(self, from: Shuffle, amount: impl Into<Operand<'b>>) -> Self {
        self.derive(|site, data| {
            let mode = ["xor", "up", "down", "idx"][from as usize];
            let word = |operand| site.integer_scalar(operand, Element::I32, Sign::Signed);
            let sent = data.of(sized(data.element));
            let operands =
                [site.cast(self, &data, sent.element, Sign::Signed), word(amount.into())?, word(WARP_LANES.into())?];
            let op = site.op("gpu.shuffle", operands).spelt("mode", format!("#gpu<shuffle_mode {mode}>"));
            let received = op.results([sent.clone(), Data::scalar(Element::I1)])[0];
            Ok(site.cast(received, &sent, data.element, Sign::Signed))
        })
    }

    /// In lane code: combines this value over the 32 lanes of a warp, and gives each of them the result.
    #[track_caller]
    pub fn redux(self, how: Combine) -> Self {
        self.redux_with(how, None, None)
    }

    /// As [`Self::redux`], over the lanes whose bits are set in the 32-bit `mask`. Just those lanes take part.
    #[track_caller]
    pub fn redux_masked(self, how: Combine, mask: impl Into<Operand<'b>>) -> Self {
        self.redux_with(how, Some(mask.into()), None)
    }

    /// As [`Self::redux`], within groups of lanes whose numbers differ only in `bits`: 7 makes groups of eight
    /// neighbours. All 32 lanes take part.
    #[track_caller]
    pub fn redux_across(self, how: Combine, bits: u8) -> Self {
        self.redux_with(how, None, Some(bits.into()))
    }

    #[track_caller]
    fn redux_with(self, how: Combine, mask: Option<Operand<'b>>, across: Option<usize>) -> Self {
        self.derive(|site, data| {
            let mask = mask.map(|mask| site.integer_scalar(mask, Element::I32, Sign::Either)).transpose()?;
            let op = site.op(Redux::NAME, [self].into_iter().chain(mask)).syntax("kind", site.combining(how, &data)?.0);
            Ok(across.into_iter().fold(op, |op, bits| op.syntax("across", bits)).value(data))
        })
    }
}
