//! The signature and attributes of kernels and helpers.

use mgpu_artifact::{Facts, IntFact, ParamFacts, Plan};
use mgpu_layout::Target;

use super::{Verdict, names};
use crate::{
    Element, Function, MAX_THREADS, Semantics, Stage, WARPGROUP_LANES,
    ir::{Attribute, Space, Type},
    nearest,
};

/// Half of the hardware's 32 KiB of parameters. Tensor maps may take the other half.
const MAX_PARAMETER_WORDS: usize = 2000;

pub(super) const ATTRIBUTES: &[&str] = &[
    Function::SEMANTICS,
    Function::THREADS,
    Function::BLOCK,
    Function::FACTS,
    Function::PLAN,
    Function::PLANNED,
    Function::TARGET,
    Function::NO_BOUNDS_CHECKS,
    Function::NO_CONVERSIONS,
    Function::NO_COPY_FALLBACK,
    Function::PROFILE,
    Function::ONLY_FIRST,
    Function::ONLY_READ,
    Function::CLUSTER,
    Function::PERSISTENT,
    Function::RESIDENT_BLOCKS,
    Function::REGISTERS,
    Function::SHARED_BYTES,
    Function::STAGE,
];

pub(super) fn check(function: Function<'_>) -> Verdict {
    let (op, name) = (function.0, function.name());
    names::check_attributes(op)?;
    check_argument_attributes(function)?;
    require!(op, !op.blocks().is_empty(), "`@{name}` has no body"; "helpers are inlined, so each must be defined here");
    if let Some(found) = op.attribute(Function::SEMANTICS) {
        let known = [Semantics::Warpgroup, Semantics::Lane, Semantics::Block].map(Semantics::name);
        let text = found.as_string().unwrap_or_default();
        require!(op, known.contains(&&*text), "`mgpu.semantics` must be \"block\", \"warpgroup\" or \"lane\", found {found}";
            nearest(&text, known).map_or("a frontend of tiles usually wants \"block\"".into(), |name| format!("the nearest known name is `{name}`")));
    }
    if function.is_kernel() {
        return check_kernel(function);
    }
    match ATTRIBUTES.iter().find(|&&attribute| attribute != Function::SEMANTICS && op.has(attribute)) {
        Some(attribute) => Err(op
            .error(format!("`{attribute}` belongs on a kernel, and `@{name}` is a helper"))
            .help("remove `private` to make it a kernel")),
        None => Ok(()),
    }
}

fn check_argument_attributes(function: Function<'_>) -> Verdict {
    let lists = ["arg_attrs", "res_attrs"].into_iter().filter_map(|list| function.0.attribute(list)?.as_array());
    for (name, _) in lists.flatten().filter_map(Attribute::as_dictionary).flatten() {
        require!(function.0, names::is_foreign(name), "unknown attribute `{name}` on an argument or a result";
            "mgpu has attributes only on functions and ops");
    }
    Ok(())
}

fn check_kernel(kernel: Function<'_>) -> Verdict {
    let (op, name) = (kernel.0, kernel.name());
    require!(op, op.has(Function::SEMANTICS), "kernel `@{name}` needs `mgpu.semantics = \"block\"`, `\"warpgroup\"` or `\"lane\"`";
        "every public function is a kernel; mark a helper `private`");
    let signature = op.attribute("function_type").and_then(|ty| ty.as_type()?.as_function());
    let (arguments, results) = signature.unwrap_or_default();
    if !results.is_empty() {
        let help = match results.iter().any(|ty| ty.is_memref()) {
            true => "make them arguments, with `mlir-opt --buffer-results-to-out-params=modify-public-functions`",
            false => "store them through a memref argument, or mark a helper `private`",
        };
        return Err(op.error(format!("a kernel has no results, and `@{name}` has {}", results.len())).help(help));
    }
    for (position, ty) in arguments.iter().enumerate() {
        let fits = ty.as_scalar().is_some() || ty.as_ref().is_some_and(|memref| memref.space == Space::Global);
        require!(
            op,
            fits,
            "argument {position} of a kernel must be a scalar or a memref in global memory, found `{ty}`"
        );
    }
    let words: usize = arguments.iter().map(|ty| 1 + ty.as_ref().map_or(0, |memref| 2 * memref.rank())).sum();
    require!(op, words <= MAX_PARAMETER_WORDS,
        "the arguments of `@{name}` take up to {words} words; the limit is {MAX_PARAMETER_WORDS}";
        "a scalar takes one word, and a memref one and two for each dimension; pass scalars in a memref");
    names::read::<Plan>(op, Function::PLAN)?;
    names::read::<()>(op, Function::PLANNED)?;
    if kernel.semantics() == Semantics::Block {
        // The default count says nothing, and may be left over from warpgroup semantics.
        let threads = (kernel.threads() != WARPGROUP_LANES).then_some(Function::THREADS);
        let others = [Function::CLUSTER, Function::REGISTERS].into_iter().filter(|&name| op.has(name));
        if let Some(attribute) = threads.into_iter().chain(others).next() {
            let error = op.error(format!("under block semantics the compiler chooses `{attribute}`"));
            return Err(error.help("remove it; `mgpu.plan = {warpgroups = 2, cluster = 2}` pins such choices"));
        }
    }
    if let Some(found) = op.attribute(Function::THREADS) {
        let fits =
            |unit, most| found.as_integer().is_some_and(|count| count % unit == 0 && (unit..=most).contains(&count));
        match kernel.semantics() {
            Semantics::Lane => require!(
                op,
                fits(1, MAX_THREADS),
                "`mgpu.threads` must be 1 to {MAX_THREADS} under lane semantics, found {found}"
            ),
            semantics => require!(
                op,
                fits(WARPGROUP_LANES, 512),
                "`mgpu.threads` must be a multiple of {WARPGROUP_LANES} up to 512 under {} semantics, found {found}",
                semantics.name()
            ),
        }
    }
    if let Some(found) = kernel.block_attribute() {
        require!(op, kernel.semantics() == Semantics::Lane && !op.has(Function::THREADS),
            "`mgpu.block` is for lane semantics, in place of `mgpu.threads`"; "remove one of them");
        if !found.is_unit() {
            Function::check_block(&found.as_integers().unwrap_or_default()).map_err(|problem| op.error(problem))?;
        }
    }
    if let Some(target) = names::read::<String>(op, Function::TARGET)? {
        target.parse::<Target>().map_err(|unknown| op.error(unknown))?;
    }
    if let Some(bytes) = names::read::<usize>(op, Function::SHARED_BYTES)? {
        require!(op, i32::try_from(bytes).is_ok(), "`mgpu.shared_bytes` is {bytes}, which no shared memory holds");
    }
    if let Some(found) = op.attribute(Function::CLUSTER) {
        // A target that has fewer is for the passes to refuse.
        let most = mgpu_layout::MAX_CLUSTER_SIZE;
        let fits = |shape: Vec<i64>| {
            shape.len() == 3 && shape.iter().all(|n| (1..=most).contains(n)) && kernel.cluster_size() <= most
        };
        require!(
            op,
            found.as_integers().is_some_and(fits),
            "`mgpu.cluster` must be `array<i32: X, Y, Z>` with 1 to {most} blocks in all, found {found}"
        );
    }
    super::grid::persistent(kernel)?;
    if let Some(found) = names::read::<String>(op, Function::ONLY_FIRST)? {
        let least = if kernel.semantics() == Semantics::Lane { "thread" } else { "warpgroup" };
        require!(
            op,
            ["block", least].contains(&&*found),
            "`mgpu.only_first` must be \"block\" or {least:?}, found {found:?}"
        );
        require!(op, kernel.cluster_size() == 1, "a kernel with `mgpu.only_first` cannot have a cluster");
    }
    if let Some(count) = names::read::<usize>(op, Function::RESIDENT_BLOCKS)? {
        require!(op, (1..=32).contains(&count), "`mgpu.resident_blocks` must be 1 to 32, found {count}");
    }
    if let Some(count) = names::read::<usize>(op, Function::REGISTERS)? {
        require!(op, (24..=255).contains(&count), "`mgpu.registers` must be 24 to 255, found {count}");
    }
    if let Some(found) = op.attribute(Function::ONLY_READ) {
        let are_arguments = |all: Vec<i64>| all.iter().all(|it| (0..arguments.len() as i64).contains(it));
        require!(
            op,
            found.as_integers().is_some_and(are_arguments),
            "`mgpu.only_read` must be `array<i32: ...>` with positions of arguments, found {found}"
        );
    }
    names::read::<Stage>(op, Function::STAGE)?;
    names::read::<()>(op, Function::NO_COPY_FALLBACK)?;
    names::read::<()>(op, Function::PROFILE)?;
    names::read::<()>(op, Function::NO_BOUNDS_CHECKS)?;
    names::read::<()>(op, Function::NO_CONVERSIONS)?;
    let facts = names::read::<Facts>(op, Function::FACTS)?.unwrap_or_default().params;
    require!(
        op,
        facts.is_empty() || facts.len() == arguments.len(),
        "`mgpu.facts` must describe all {} arguments or none, found {}",
        arguments.len(),
        facts.len()
    );
    for (position, (facts, &ty)) in facts.iter().zip(&arguments).enumerate() {
        if let Some(reason) = disagreement(facts, ty) {
            return Err(op.error(format!("`mgpu.facts` does not fit argument {position}, `{ty}`: {reason}")));
        }
    }
    Ok(())
}

fn disagreement(facts: &ParamFacts, ty: Type<'_>) -> Option<&'static str> {
    let restated = |facts: &[IntFact], fixed: &[Option<i64>]| {
        facts.iter().zip(fixed).any(|(&fact, fixed)| fixed.is_some() && fact != IntFact::ANY)
    };
    match (facts, ty.as_ref()) {
        (ParamFacts::Scalar(_), Some(_)) => Some("a memref takes `array<...>`"),
        (ParamFacts::Array(_), None) => Some("a scalar takes `scalar<...>`"),
        (&ParamFacts::Scalar(fact), None) => (fact != IntFact::ANY && ty.as_scalar() != Some(Element::Index))
            .then_some("only an `index` has a fact other than `?`"),
        (ParamFacts::Array(array), Some(memref)) => {
            if array.extents.len() != memref.rank() || array.strides.len() != memref.rank() {
                Some("it takes an extent and a stride for each dimension")
            } else if restated(&array.extents, &memref.extents) || restated(&array.strides, &memref.strides) {
                Some("the fact is `?` where the type fixes the value")
            } else {
                array.extents.iter().any(|fact| matches!(fact, IntFact::Equals(..0))).then_some("an extent is negative")
            }
        }
        _ => unreachable!("facts are of a scalar or an array"),
    }
}
