//! Writes a script again without some of its statements, for shrinking.

use std::collections::BTreeSet;

use super::{
    Machine, Script, Tensor, Typed, Value,
    memory::dense_strides,
    numbers::{from_integer, literal},
};

impl Machine {
    pub(super) fn record(&mut self, value: Value) {
        let now = &self.values[value.0];
        let (first, varies) = self.seen[value.0].get_or_insert_with(|| (now.clone(), false));
        *varies |= first != now;
    }
}

impl Script {
    pub fn statement_count(&self) -> usize {
        self.statements.borrow().len()
    }

    /// What `write` writes into an empty script, without the statements of these numbers. Where a result of one is
    /// still used, its first content stands in for it. That fails for a ref, and for a scalar that varies, which may be
    /// what keeps actors apart or ends a loop.
    pub fn without(numbers: &BTreeSet<usize>, write: impl Fn(&mut Self)) -> Option<Self> {
        let written = |cuts| {
            let mut script = Self { cuts, ..Self::default() };
            write(&mut script);
            script
        };
        let whole = written([].into());
        if numbers.is_empty() {
            return Some(whole);
        }
        let used = written(numbers.iter().map(|&number| (number, Vec::new())).collect()).mentioned();
        let seen = std::cell::LazyCell::new(|| whole.evaluate().seen);
        let content = |&result: &Value| match whole.ty(result) {
            _ if !used.contains(&result.0) => Some(None),
            ty if ty.suffix.is_some() => None,
            ty => match &seen[result.0] {
                Some((_, true)) if ty.shape.is_empty() => None,
                Some((first, _)) => Some(Some(first.clone())),
                None => Some(Some(Tensor::from_fn(&ty.shape, |_| from_integer(ty.element, 1)))),
            },
        };
        let cut = |&number: &usize| {
            Some((number, whole.statements.borrow()[number].iter().map(content).collect::<Option<_>>()?))
        };
        let script = written(numbers.iter().map(cut).collect::<Option<_>>()?);
        let used = script.mentioned();
        script.params.borrow_mut().retain(|(param, _)| used.contains(&param.0));
        Some(script)
    }

    /// The numbers of the values that its code names.
    fn mentioned(&self) -> BTreeSet<usize> {
        let text = format!("{}{}", self.code.borrow().text, self.helpers.borrow());
        text.split("%v").filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()).collect()
    }

    pub(super) fn next_cut(&self) -> Option<&[Option<Tensor>]> {
        self.cuts.get(&self.statement_count()).map(Vec::as_slice)
    }

    /// A vector comes from a new argument, since a constant would be folded.
    pub(super) fn stand_in(&self, results: &[Value], contents: &[Option<Tensor>]) {
        for (&result, content) in results.iter().zip(contents) {
            let (ty, Some(content)) = (self.ty(result), content.clone()) else { continue };
            let text = if ty.shape.is_empty() {
                let suffix = if ty.element.bits() == 1 { String::new() } else { format!(" : {ty}") };
                format!("arith.constant {}{suffix}", literal(ty.element, content.scalar()))
            } else {
                let storage = self.storage_of(ty.element, content.data.clone());
                let array = self.argument(storage, 0, &ty.shape, &dense_strides(&ty.shape), Typed::Fully);
                self.generic("mgpu.load", &[array], "", &[&ty])
            };
            self.append(&format!("{result} = {text}"), move |m| m.values[result.0] = content.clone());
        }
    }
}
