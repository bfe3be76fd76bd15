//! The passes that can be asked for by name, and `--pass-pipeline`.

use mgpu_dialect::{
    ir::{Pass, UpstreamPass},
    suggestion,
};
use mgpu_passes::driver::Request;

use crate::symbol_dce;

/// What one name asks for.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// The driver adds the passes that must come first.
    Ordered(Request),
    /// A pass of ours that has no place in the order.
    Alone(&'static Pass),
    Upstream(&'static str, UpstreamPass),
}

/// It follows each of upstream's passes, which leave our ops alone.
pub const SIMPLIFY: &str = "mgpu-simplify";

const UPSTREAM: [(&str, UpstreamPass, &str); 2] = [
    ("canonicalize", UpstreamPass::Canonicalize, "Run upstream's canonicaliser, and then mgpu-simplify"),
    ("cse", UpstreamPass::Cse, "Run upstream's CSE, and then mgpu-simplify"),
];

/// The name and summary of everything that [`find`] knows.
pub fn catalogue() -> impl Iterator<Item = (&'static str, &'static str)> {
    Request::all()
        .map(|request| (request.name, request.summary))
        .chain(UPSTREAM.map(|(name, _, summary)| (name, summary)))
        .chain([(symbol_dce::PASS.name, symbol_dce::PASS.summary)])
}

pub fn find(name: &str) -> Result<Step, String> {
    if name == symbol_dce::PASS.name {
        return Ok(Step::Alone(&symbol_dce::PASS));
    }
    let upstream = UPSTREAM.iter().find(|known| known.0 == name).map(|&(name, pass, _)| Step::Upstream(name, pass));
    upstream
        .or_else(|| Request::find(name).map(Step::Ordered))
        .ok_or_else(|| format!("unknown pass `{name}`{}", suggestion(name, catalogue().map(|(name, _)| name))))
}

/// Reads `builtin.module(a, func.func(b, c))`. A module holds nothing but functions, so the nesting flattens.
pub fn parse_pipeline(text: &str) -> Result<Vec<Step>, String> {
    let list = nested_in("builtin.module", text).ok_or("expected `builtin.module(PASS, ...)`")?;
    let mut steps = Vec::new();
    for item in items(list) {
        for pass in nested_in("func.func", item).map_or_else(|| vec![item], items) {
            steps.push(find(bare_name(pass)?)?);
        }
    }
    Ok(steps)
}

fn nested_in<'t>(anchor: &str, text: &'t str) -> Option<&'t str> {
    let text = text.trim();
    let rest = text.strip_prefix(anchor).or_else(|| text.strip_prefix("any"))?;
    rest.trim_start().strip_prefix('(')?.strip_suffix(')')
}

/// Splits at the commas outside brackets.
fn items(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let separates = |c| {
        depth += i32::from(matches!(c, '(' | '{')) - i32::from(matches!(c, ')' | '}'));
        c == ',' && depth == 0
    };
    if list.trim().is_empty() { Vec::new() } else { list.split(separates).collect() }
}

fn bare_name(pass: &str) -> Result<&str, String> {
    let pass = pass.trim();
    if pass.contains(['(', ')']) {
        return Err(format!("cannot read `{pass}`; passes nest only as `builtin.module(func.func(...))`"));
    }
    match pass.split_once('{') {
        Some((name, options)) if options.trim() != "}" => Err(format!("the pass `{name}` takes no options")),
        Some((name, _)) => Ok(name.trim_end()),
        None => Ok(pass),
    }
}
