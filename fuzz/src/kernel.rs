//! Changes a kernel in MLIR so that it mostly still verifies.

use fastrand::Rng;

use crate::tokens::{self, Families, number, word};

const INTEGERS: &str = "i1 i4 i8 i16 i32 i64 index";
const FLOATS: &str = "f4E2M1FN f8E8M0FNU f8E4M3FN f8E5M2 f16 bf16 f32 f64";
const INTEGER_OPS: &str = "addi subi muli divsi divui remsi remui ceildivsi ceildivui floordivsi andi ori xori shli \
    shrsi shrui minsi minui maxsi maxui";
const FLOAT_OPS: &str = "addf subf mulf divf remf minimumf maximumf minnumf maxnumf";
const FUNCTIONS: &str = "exp exp2 log sqrt rsqrt tanh erf sin absf floor roundeven";
const INTEGER_KINDS: &str = "add mul minsi minui maxsi maxui and or xor";
const FLOAT_KINDS: &str = "add mul minnumf maxnumf minimumf maximumf";

const FAMILIES: Families = &[
    INTEGERS,
    INTEGERS,
    FLOATS,
    FLOATS,
    "i1 i4 i8 i16 i32 i64 index f4E2M1FN f8E8M0FNU f8E4M3FN f8E5M2 f16 bf16 f32 f64",
    INTEGER_OPS,
    FLOAT_OPS,
    FUNCTIONS,
    INTEGER_KINDS,
    FLOAT_KINDS,
    "add minf maxf exchange cas",
    "all at slice tile gather",
    "warpgroup lane",
    "eq ne slt sle sgt sge ult ule ugt uge",
    "extsi extui trunci index_cast index_castui bitcast",
    "block_id grid_dim thread_id block_dim",
    "x y z",
    "true false",
    "? 1 2 -1 0",
    "d0 d1 d2",
];

const LAYOUTS: &str = "wgmma strided<1> strided<2> strided<4> strided<8> lanes<same,same,same,same,same,same,same> \
    lanes<d0<1>,d0<2>,d0<4>,same,d0<8>,same,same> lanes<d1<1>,d0<1>,d1<3>,d0<2>,d0<4>,same,d1<6>>";

/// One change: to a token or a line, to a type wherever it stands, or by new ops or control flow.
pub fn change(text: &str, rng: &mut Rng) -> Option<String> {
    match rng.u8(..20) {
        0..9 => tokens::change(text, FAMILIES, rng),
        9..15 => reroute(text, rng),
        15 => enclose(text, rng),
        16 | 17 => retype(text, rng),
        18 => repeat(text, rng),
        _ => {
            let (threads, blocks) = (word("32 96 256 384 512 1024", rng), word("1 2 4 8", rng));
            let attributes = [format!("threads = {threads}"), format!("cluster = array<i32: {blocks}, 1, 1>")];
            Some(text.replacen("mgpu.semantics", &format!("mgpu.{}, mgpu.semantics", rng.choice(attributes)?), 1))
        }
    }
}

/// The name and the type of the value that a line defines.
fn definition(line: &str) -> Option<(&str, &str)> {
    let name = line.trim_start().split_once(" = ").filter(|(name, _)| name.starts_with('%'))?.0;
    let last = [" : ", " -> ", " to ", " into "].iter().filter_map(|mark| Some(line.rfind(mark)? + mark.len())).max();
    Some((name, last.map_or("index", |start| line[start..].trim())))
}

/// Sends a value through new ops that keep its type.
fn reroute(text: &str, rng: &mut Rng) -> Option<String> {
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    let defines = |&position: &usize| definition(&lines[position]).is_some() && !lines[position].ends_with('{');
    let position = rng.choice((0..lines.len()).filter(defines).collect::<Vec<_>>())?;
    let (name, ty) = definition(&lines[position])?;
    let fresh = format!("%n{}", rng.u16(..));
    let ops = detour(ty, rng)?.replace("%_", &fresh).replace("OUT", name).replace("TYPE", ty);
    lines[position] = format!("{}\n{ops}", lines[position].replacen(name, &fresh, 1));
    Some(lines.join("\n"))
}

const BLOCK: &str = "%_b = gpu.block_id x\n%_z = arith.constant 0 : index\n%_o = arith.constant 1 : index\n\
    %_c = arith.cmpi eq, %_b, %_z : index";

/// Ops from `%_` to `OUT`, both of type `TYPE`.
fn detour(ty: &str, rng: &mut Rng) -> Option<String> {
    let inner = ty.strip_prefix("vector<").and_then(|rest| rest.strip_suffix('>')).unwrap_or(ty);
    let (shape, element) = inner.split_at(inner.find(|c: char| !c.is_ascii_digit() && c != 'x')?);
    let float = FLOATS.split(' ').any(|name| name == element);
    let numeric = float || INTEGERS.split(' ').any(|name| name == element);
    let like = |element: &str| if shape.is_empty() { element.to_owned() } else { format!("vector<{shape}{element}>") };
    Some(match rng.u8(..if shape.is_empty() { 10 } else { 20 }) {
        0 => format!("{BLOCK}\nOUT = scf.if %_c -> TYPE {{\nscf.yield %_ : TYPE\n}} else {{\nscf.yield %_ : TYPE\n}}"),
        1 => format!(
            "{BLOCK}\nOUT = scf.for %_i = %_z to %_b step %_o iter_args(%_a = %_) -> TYPE {{\nscf.yield %_{} : TYPE\n}}",
            word("a ", rng)
        ),
        2 => format!(
            "{BLOCK}\nOUT = scf.while (%_a = %_) : (TYPE) -> TYPE {{\nscf.condition(%_c) %_a : TYPE\n}} do {{\n\
             ^bb0(%_d: TYPE):\nscf.yield %_d : TYPE\n}}"
        ),
        3 => format!("{BLOCK}\n%_p = ub.poison : TYPE\nOUT = arith.select %_c, %_, %_{} : TYPE", word("p ", rng)),
        4 => format!(
            "{BLOCK}\nOUT = scf.index_switch %_b -> TYPE\ncase {} {{\nscf.yield %_ : TYPE\n}}\ndefault {{\n\
             scf.yield %_ : TYPE\n}}",
            number(rng)
        ),
        _ if !numeric => return None,
        5 if float => format!("OUT = math.{} %_ : TYPE", word(FUNCTIONS, rng)),
        5..8 => {
            let (op, value) = (word(if float { FLOAT_OPS } else { INTEGER_OPS }, rng), number(rng));
            let value = format!("{value}{}", if float { ".0" } else { "" });
            let value = if shape.is_empty() { value } else { format!("dense<{value}>") };
            let operands = word("%_,%_k %_k,%_ %_,%_", rng);
            format!("%_k = arith.constant {value} : TYPE\nOUT = arith.{op} {operands} : TYPE")
        }
        8 => {
            let (there, back, other) = match (float, element) {
                (true, _) => ("fptosi", "uitofp", word(INTEGERS, rng)),
                (_, "index") => ("index_cast", word("index_cast index_castui", rng), word(INTEGERS, rng)),
                _ => ("sitofp", "fptoui", word(FLOATS, rng)),
            };
            let other = like(other);
            format!("%_a = arith.{there} %_ : TYPE to {other}\nOUT = arith.{back} %_a : {other} to TYPE")
        }
        9 => {
            let buffer = format!("memref<{shape}{element}, #gpu.address_space<workgroup>>");
            format!(
                "%_m = \"mgpu.alloc\"() : () -> {buffer}\n\"mgpu.store\"(%_, %_m) : (TYPE, {buffer}) -> ()\n\
                 OUT = \"mgpu.load\"(%_m) : ({buffer}) -> TYPE"
            )
        }
        _ => vector_detour(shape, element, word(if float { FLOAT_KINDS } else { INTEGER_KINDS }, rng), rng)?,
    })
}

fn vector_detour(shape: &str, element: &str, kind: &str, rng: &mut Rng) -> Option<String> {
    let extents: Vec<u64> = shape.split_terminator('x').map(|extent| extent.parse().ok()).collect::<Option<_>>()?;
    let (rank, count) = (extents.len(), extents.iter().try_fold(1u64, |count, &extent| count.checked_mul(extent))?);
    let vector = |extents: &[u64]| match extents {
        [] => element.to_owned(),
        _ => format!("vector<{}{element}>", extents.iter().map(|extent| format!("{extent}x")).collect::<String>()),
    };
    let (row, reversed) = (vector(&extents[1..]), extents.iter().rev().copied().collect::<Vec<_>>());
    let position = word(&format!("0 -1 {} %_b", extents[0] / 2), rng).to_owned();
    let first_row = format!("{BLOCK}\n%_r = vector.extract %_[{position}] : {row} from TYPE");
    Some(match rng.u8(..9) {
        0 => {
            let factor = rng.u64(1..9);
            let other = vector(&rng.choice([vec![count], vec![factor, count / factor], vec![count, 1], reversed])?);
            format!("%_a = vector.shape_cast %_ : TYPE to {other}\nOUT = vector.shape_cast %_a : {other} to TYPE")
        }
        1 => {
            let (order, other) = ((0..rank).rev().collect::<Vec<_>>(), vector(&reversed));
            let back = if rng.bool() { format!("transpose %_a, {order:?}") } else { "shape_cast %_a".into() };
            format!("%_a = vector.transpose %_, {order:?} : TYPE to {other}\nOUT = vector.{back} : {other} to TYPE")
        }
        2 => format!("{first_row}\nOUT = vector.insert %_r, %_[{}] : {row} into TYPE", word("0 -1 1 %_b", rng)),
        3 => format!(
            "{first_row}\n%_a = vector.multi_reduction <{kind}>, %_, %_r [0] : TYPE to {row}\n\
             OUT = vector.broadcast %_a : {row} to TYPE"
        ),
        4 => {
            let start = if rank == 1 { format!("vector<{element}>") } else { row.clone() };
            format!(
                "{first_row}\n%_s = vector.broadcast %_r : {row} to {start}\nOUT, %_t = vector.scan <{kind}>, %_, %_s \
                 {{inclusive = {}, reduction_dim = 0 : i64}} : TYPE, {start}",
                rng.bool()
            )
        }
        5 => {
            let sizes: Vec<_> = extents.iter().map(|&extent| rng.u64(1..=extent.max(1))).collect();
            let mut offsets = || {
                extents.iter().zip(&sizes).map(|(all, size)| rng.u64(..=all.saturating_sub(*size))).collect::<Vec<_>>()
            };
            let (from, to, ones, part) = (offsets(), offsets(), vec![1; rank], vector(&sizes));
            format!(
                "%_a = vector.extract_strided_slice %_ {{offsets = {from:?}, sizes = {sizes:?}, strides = {ones:?}}} \
                 : TYPE to {part}\nOUT = vector.insert_strided_slice %_a, %_ {{offsets = {to:?}, strides = {ones:?}}} \
                 : {part} into TYPE"
            )
        }
        6 => {
            let wide = vector(&[&[rng.u64(1..5)], &extents[..]].concat());
            format!(
                "%_a = vector.broadcast %_ : TYPE to {wide}\n\
                 OUT = vector.multi_reduction <{kind}>, %_a, %_ [0] : {wide} to TYPE"
            )
        }
        _ => format!("OUT = \"mgpu.pin\"(%_) {{layout = #mgpu.{}}} : (TYPE) -> TYPE", word(LAYOUTS, rng)),
    })
}

/// Puts the lines from some op up to the next end of a block into a loop or a branch.
fn enclose(text: &str, rng: &mut Rng) -> Option<String> {
    let lines: Vec<_> = text.lines().collect();
    let first = rng.choice(1..lines.len())?;
    let ends = |line: &&str| ["return", "scf.yield", "}"].iter().any(|end| line.trim_start().starts_with(end));
    let end = if rng.bool() { first + 1 } else { first + lines[first..].iter().position(ends)? };
    let head = if rng.bool() { "scf.if %_c" } else { "scf.for %_i = %_z to %_b step %_o" };
    let head = format!("{BLOCK}\n{head} {{").replace("%_", &format!("%n{}", rng.u16(..)));
    Some([&lines[..first], &[&head], &lines[first..end], &["}"], &lines[end..]].concat().join("\n"))
}

/// Has an op run twice.
fn repeat(text: &str, rng: &mut Rng) -> Option<String> {
    let line = rng.choice(text.lines().filter(|line| line.contains("\"mgpu.")).collect::<Vec<_>>())?;
    let again = definition(line).map_or(line.into(), |(name, _)| line.replacen(name, &format!("%n{}", rng.u16(..)), 1));
    Some(text.replacen(line, &format!("{line}\n{again}"), 1))
}

/// Gives a `memref` type other strides, or all shapes that begin alike another rank.
fn retype(text: &str, rng: &mut Rng) -> Option<String> {
    let start = rng.choice(text.match_indices("memref<").collect::<Vec<_>>())?.0;
    let ty = &text[start..][..text[start..].find('>')?];
    let shape = &ty["memref".len()..=ty.replace("index", "I").find('x')?];
    if rng.u8(..3) == 0 {
        return Some(text.replace(shape, &format!("<{}x{}", word("1 1 2 3", rng), &shape[1..])));
    }
    let rank = ty.replace("index", "I").matches('x').count();
    let mut value = || if rng.bool() { "?" } else { number(rng) };
    let strides = (0..rank).map(|_| value()).collect::<Vec<_>>().join(", ");
    Some(text.replace(&format!("{ty}>"), &format!("{ty}, strided<[{strides}], offset: {}>>", value())))
}
