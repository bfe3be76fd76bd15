//! Lane code that a frontend already has as MLIR text.
//!
//! The tape holds an `mgpu.inline` with the declared types and a body that yields poison. The text replaces that body once
//! the rest of the kernel is verified, since it may hold upstream ops that only the import accepts.

use super::{Builder, Carried, Layout, Value, carried::flatten, tape::locate, types::Data};
use crate::{
    Diagnostic, Element, Emitter, Severity, Source, SourceLocation,
    ir::{self, Editor, Module, Op, RefType},
    ops::{Inline, Yield},
};

/// The name that positions in the text have.
const TEXT: &str = "<inline_mlir>";
/// On an `mgpu.inline`: the position of its text among those of the tape.
const NUMBER: &str = "pasted";

pub(super) struct Pasted {
    text: String,
    call: SourceLocation,
}

impl Builder {
    /// As [`Self::inline`], where the body is `text`: one `func.func`, which takes a lane's share of each operand and
    /// returns its share of each result. It may declare a ref with `strided<[?, ...], offset: ?>`, whatever its strides.
    ///
    /// `results` has the layout, the whole shape and the element type of each result.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("k", Semantics::Warpgroup);
    /// let swap = "func.func @swap(%pair: vector<2xf32>) -> vector<2xf32> {
    ///   %swapped = vector.shuffle %pair, %pair [1, 0] : vector<2xf32>, vector<2xf32>
    ///   return %swapped : vector<2xf32>
    /// }";
    /// let x = b.array(Element::F32, &[256]).load();
    /// let swapped = b.inline_mlir(swap, x, &[Layout::Strided(2)], &[(Layout::Strided(2), &[256], Element::F32)]);
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn inline_mlir<'b>(
        &'b self,
        text: &str,
        operands: impl Carried<'b>,
        layouts: &[Layout],
        results: &[(Layout, &[i64], Element)],
    ) -> Vec<Value<'b>> {
        let site = self.site();
        let whole = |&(_, shape, element): &(Layout, &[i64], Element)| Data::scalar(element).shaped(shape);
        let stand_in = |result: &(Layout, &[i64], Element)| {
            let share = site.check_shape(result.1).and_then(|()| site.share(result.0, &whole(result).into()));
            share.map_or_else(|_| site.broken(whole(result)), |(_, ty)| site.op("ub.poison", []).value(ty))
        };
        let declared: Vec<_> = results.iter().map(|&(layout, shape, _)| (layout, shape)).collect();
        let (_, op) =
            site.inline(flatten(&operands), layouts, &declared, |_| results.iter().map(stand_in).collect::<Vec<_>>());
        let Ok((op, types)) = op else { return results.iter().map(|result| site.broken(whole(result))).collect() };
        let number = self.tape.borrow().pasted.len();
        self.tape.borrow_mut().pasted.push(Pasted { text: text.into(), call: site.location.clone() });
        op.syntax(NUMBER, number).results(types)
    }
}

fn regions<'m>(editor: &Editor<'m>) -> impl Iterator<Item = Op<'m>> {
    editor.root().descendants().into_iter().filter(|op| op.name() == Inline::NAME)
}

/// The text of each `mgpu.inline` in order, if it has one. This removes the attributes, which the verifier does not know.
pub(super) fn find<'p>(editor: &Editor<'_>, pasted: &'p [Pasted]) -> Vec<Option<&'p Pasted>> {
    let text = |op: Op<'_>| {
        let number = op.attribute(NUMBER)?.as_integer()?;
        op.remove_attribute(NUMBER);
        pasted.get(number as usize)
    };
    if pasted.is_empty() { Vec::new() } else { regions(editor).map(text).collect() }
}

/// Gives the regions their bodies, from the `texts` that [`find`] has found.
pub(super) fn paste(module: &mut Module<'_>, texts: &[Option<&Pasted>]) -> Vec<Diagnostic> {
    let context = module.context();
    module.edit(|editor| {
        let outcomes = texts.iter().zip(regions(editor)).filter_map(|(&text, op)| Some((text?, op)));
        let outcomes = outcomes.map(|(text, op)| text.fill(editor, op, &editor.append(&text.parse(context)?)));
        outcomes.filter_map(Result::err).collect()
    })
}

impl Pasted {
    fn error(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Error, self.call.clone(), message)
    }

    fn parse<'c>(&self, context: &'c ir::Context) -> Result<Module<'c>, Diagnostic> {
        Module::parse(context, &Source::new(TEXT, self.text.clone().into_bytes())).map_err(|mut found| {
            let mut error = self.error("the text of `inline_mlir` is not valid MLIR");
            error.notes = found.0.drain(..).map(|it| Diagnostic { severity: Severity::Note, ..it }).collect();
            error
        })
    }

    /// `ops` are those of the text, at the end of the kernel's module.
    fn fill<'m>(&self, editor: &Editor<'m>, inline: Op<'m>, ops: &[Op<'m>]) -> Result<(), Diagnostic> {
        let is_body = |op: &Op<'m>| op.name() == "func.func" && op.regions()[0].blocks().len() == 1;
        let Some(function) = ops.first().copied().filter(|op| ops.len() == 1 && is_body(op)) else {
            let error = self.error("the text of `inline_mlir` must be one `func.func` with one block");
            return Err(error.help("inline what it calls, and branch with `scf` ops"));
        };
        let (body, written) = (inline.body(), function.body());
        let [end, returned] = [body, written].map(|block| block.last_op().expect("a terminator"));
        self.check_types("argument", &body.arguments(), &written.arguments())?;
        self.check_types("result", &end.operands(), &returned.operands())?;

        let call = locate(editor.cx(), &self.call);
        let is_in_text = |op: &Op<'m>| matches!(&*op.source_location().file, TEXT | "");
        written.descendants().into_iter().filter(is_in_text).for_each(|op| op.set_location(call));
        let (stand_ins, e) = (body.ops(), Emitter::before(end));
        for (given, taken) in body.arguments().into_iter().zip(written.arguments()) {
            let is_same = given.ty() == taken.ty();
            taken.replace_uses_with(if is_same { given } else { e.op("memref.cast").operand(given).value(taken.ty()) });
        }
        written.ops().into_iter().filter(|&op| op != returned).for_each(|op| op.move_before(end));
        Yield::emit(&e, &returned.operands()).build();
        stand_ins.into_iter().chain([function]).for_each(|op| editor.erase(op));
        Ok(())
    }

    fn check_types<'m>(
        &self,
        role: &str,
        expected: &[ir::Value<'m>],
        found: &[ir::Value<'m>],
    ) -> Result<(), Diagnostic> {
        let general = |ty: ir::Type<'m>| {
            ty.as_ref().map_or(ty, |it| ty.cx().memref(&RefType::strided(it.element, it.space, it.extents)))
        };
        let fits = |(expected, found): (&ir::Value<'m>, &ir::Value<'m>)| {
            [expected.ty(), general(expected.ty())].contains(&found.ty())
        };
        if expected.len() == found.len() && expected.iter().zip(found).all(fits) {
            return Ok(());
        }
        let list = |types: Vec<ir::Type<'m>>| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let expected = list(expected.iter().map(|value| general(value.ty())).collect());
        let found = list(found.iter().map(|value| value.ty()).collect());
        let error =
            self.error(format!("the text of `inline_mlir` has the {role} types `({found})`; expected `({expected})`"));
        Err(error.help("it works on one lane's share of each tile, which follows from the tile's layout"))
    }
}
