//! Probes of one instruction each, from the table in `instructions.txt`. Each thread runs one case.

use super::numbers::{Kind, Random, operands};
use super::probe::{Probe, Tolerance, expand};

const THREADS: usize = 128;

pub fn probes() -> impl Iterator<Item = Probe> {
    let lines = include_str!("instructions.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.flat_map(expand).map(|line| probe(&line))
}

/// Register `number` of the class that holds `kind`, and the type with which it is loaded and stored.
fn register(kind: Kind, number: usize) -> (String, &'static str) {
    let (class, ty) = match kind.width() {
        1 => ('p', "b8"),
        8 => ('h', "b8"),
        16 => ('h', "b16"),
        32 => ('r', "b32"),
        _ => ('d', "b64"),
    };
    (format!("%{class}{number}"), ty)
}

fn probe(line: &str) -> Probe {
    let words: Vec<_> = line.split(' ').collect();
    let types: Vec<_> = words[0].split('.').filter_map(Kind::named).collect();
    let kind = |word: &str| match word {
        "T" | "@" => types.last().copied(),
        "F" => Some(types[0]),
        _ => Kind::named(word),
    };
    let literals = words[2..].iter().filter(|word| kind(word).is_none());
    let name = literals.clone().fold(words[0].to_owned(), |name, literal| format!("{name},{literal}"));
    let (result, sources) =
        (kind(words[1]).unwrap(), words[2..].iter().filter_map(|word| kind(word)).collect::<Vec<_>>());

    // The record holds every result of an approximate instruction, so there are fewer.
    let is_approximate = name.contains(".approx") || name.contains(".full");
    let count = if is_approximate { [256, 1536][sources.len() - 1] } else { 2048 };
    let cases = operands(&sources, count, &mut Random::for_probe(&name));
    let observed = count * result.bytes();
    let mut buffer = vec![0; observed];
    buffer.extend(cases.iter().flatten().flat_map(|operand| operand.to_le_bytes()));

    let (output, ty) = register(result, 0);
    let mut body = format!(
        "mad.lo.u32 %r7, %b, {THREADS}, %t; mad.wide.u32 %d6, %r7, {}, %g; mad.wide.u32 %d7, %r7, {}, %g;",
        result.bytes(),
        8 * sources.len()
    );
    let mut inputs = Vec::new();
    for (at, &source) in sources.iter().enumerate() {
        let ((input, ty), place) = (register(source, at + 1), format!("[%d7+{}]", observed + 8 * at));
        body += &match source.width() {
            1 => format!("ld.global.b16 %h7, {place}; setp.ne.b16 {input}, %h7, 0;"),
            _ => format!("ld.global.{ty} {input}, {place};"),
        };
        inputs.push(input);
    }
    inputs.extend(literals.map(|&literal| literal.into()));
    let (instruction, all) = (words[0], inputs.join(", "));
    body += &if words[2] == "@" {
        let (space, place) = if name.contains("shared") { ("shared", "[%r6]") } else { ("global", "[%d6]") };
        format!(
            "mad.lo.u32 %r6, %t, 8, %s; st.{space}.{ty} {place}, {}; {instruction} {output}, {place}, {};
            ld.{space}.{ty} {output}, {place}; st.global.{ty} [%d6], {output};",
            inputs[0],
            inputs[1..].join(", ")
        )
    } else if result.width() == 1 {
        format!("{instruction} {output}, {all}; selp.b16 %h0, 1, 0, {output}; st.global.b8 [%d6], %h0;")
    } else {
        format!("{instruction} {output}, {all}; st.global.{ty} [%d6], {output};")
    };
    let tolerance = is_approximate.then(|| tolerance(&name, result, cases));
    Probe { blocks: (count / THREADS) as u32, tolerance, ..Probe::new(name, body, buffer, observed) }
}

fn tolerance(name: &str, kind: Kind, cases: Vec<Vec<u64>>) -> Tolerance {
    let (fraction, bias) = kind.fraction_and_bias().unwrap();
    // Of a value, or of the smallest normal number if that is more.
    let share = move |log: i32, value: f64| 2_f64.powi(log) * value.abs().max(2_f64.powi(1 - bias as i32));
    let bound: Box<dyn Fn(usize, f64) -> f64> = match name.split('.').next().unwrap() {
        "sin" | "cos" => Box::new(move |at, _| share(-21, kind.value(cases[at][0]).abs().max(1.0))),
        "lg2" => Box::new(move |_, value| share(-22, value.abs().max(1.0))),
        _ => {
            let log = match kind.bits {
                16 => -(fraction as i32),
                32 if name.starts_with("tanh") => -16,
                // Only the upper word is computed.
                64 if name.contains(".ftz") => -20,
                _ => 1 - fraction as i32,
            };
            Box::new(move |_, value| share(log, value))
        }
    };
    Tolerance { kind, bound }
}
