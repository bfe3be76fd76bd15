//! Conversions to and from floats. Each rounds once.

use mgpu_dialect::Element::{self, BF16, F4E2M1, F8E4M3, F8E5M2, F8E8M0, F16, F32, F64, I16, I32, I64};

use super::{columns::Column, expr::Expr, format::Format, fp8, microscaling};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    Downward,
    Upward,
    TowardZero,
    NearestAway,
}

impl Rounding {
    /// In the order of upstream's `roundingmode`.
    pub const ALL: [Self; 5] = [Self::NearestEven, Self::Downward, Self::Upward, Self::TowardZero, Self::NearestAway];
}

/// To f32, exactly; f64 stays as it is.
pub fn widen<'e, 'm>(column: &[Expr<'e, 'm>]) -> Column<'e, 'm> {
    let extend = |x: Expr<'e, 'm>| x.cast("llvm.fpext", F32);
    match column[0].element {
        F8E4M3 | F8E5M2 => fp8_to_f16(column).into_iter().map(extend).collect(),
        F4E2M1 | F8E8M0 => widen(&float_to_float(column, BF16)),
        F16 => column.iter().copied().map(extend).collect(),
        BF16 => {
            // The hardware's conversion would first move the upper element down.
            let (pairs, rest) = column.as_chunks::<2>();
            let words = pairs.iter().map(|pair| Expr::join(pair, I32));
            let halves = words.flat_map(|word| [word << 16, word & 0xffff_0000]).map(|bits| bits.bitcast(F32));
            halves.chain(rest.iter().copied().map(extend)).collect()
        }
        _ => column.to_vec(),
    }
}

/// Any float to any other, to the nearest even. What is too large becomes infinity, or else NaN, or else the largest.
pub fn float_to_float<'e, 'm>(column: &[Expr<'e, 'm>], to: Element) -> Column<'e, 'm> {
    match (column[0].element, to) {
        (from, _) if from == to => column.to_vec(),
        (F8E4M3 | F8E5M2, F16) => fp8_to_f16(column),
        (F4E2M1, F16 | BF16) => microscaling::e2m1_to_halves(column, to),
        (F8E8M0, BF16) => column.iter().copied().map(microscaling::power_to_bf16).collect(),
        (_, F4E2M1) => to_odd_f32(column).into_iter().map(microscaling::to_e2m1).collect(),
        (_, F8E8M0) => round(column, to, Rounding::NearestEven),
        (_, F64) => widen(column).into_iter().map(|x| x.cast("llvm.fpext", F64)).collect(),
        (_, F32) => widen(column).into_iter().map(|x| x.cast("llvm.fptrunc", F32)).collect(),
        (_, F8E4M3) => {
            // 464 lies halfway between 448 and the code that means NaN.
            let marked: Vec<_> =
                to_odd_f32(column).into_iter().map(|x| x.unless(x.abs().gt(464.0), f64::NAN)).collect();
            hardware_narrow(&marked, to)
        }
        (_, F8E5M2) => {
            // 61440 lies halfway between the largest number and infinity, whose code is the next.
            in_twos(&to_odd_f32(column), |low, high| {
                let codes = Expr::join(&hardware_narrow(&[low, high], to), I16);
                let codes = codes.unless(low.abs().ge(61440.0), codes + 1);
                codes.unless(high.abs().ge(61440.0), codes + 0x100).split(to)
            })
        }
        _ => hardware_narrow(&to_odd_f32(column), to),
    }
}

/// To a narrower float, to the nearest even. What is too large becomes the largest finite value.
pub fn saturate<'e, 'm>(column: &[Expr<'e, 'm>], to: Element) -> Column<'e, 'm> {
    if matches!(to, F8E4M3 | F8E5M2) {
        return hardware_narrow(&to_odd_f32(column), to);
    }
    let largest = Format::of(to).largest;
    float_to_float(&widen(column).into_iter().map(|x| x.clamp(-largest, largest)).collect::<Vec<_>>(), to)
}

/// To a narrower float.
pub fn round<'e, 'm>(column: &[Expr<'e, 'm>], to: Element, rounding: Rounding) -> Column<'e, 'm> {
    match rounding {
        _ if to == F8E8M0 => to_odd_f32(column).into_iter().map(|x| microscaling::to_power(x, rounding)).collect(),
        Rounding::NearestEven => float_to_float(column, to),
        Rounding::NearestAway => {
            // The lowest bit moves a tie outwards, and moves nothing else past one.
            let nudge = |x: Expr<'e, 'm>| (x.bits() | 1).bitcast(x.element).unless(x.is_infinite(), x);
            float_to_float(&widen(column).into_iter().map(nudge).collect::<Vec<_>>(), to)
        }
        Rounding::Downward => directed(column, to, |x| x.has_sign()),
        Rounding::Upward => directed(column, to, |x| !x.has_sign()),
        Rounding::TowardZero => directed(column, to, |x| x.scope.bits(Element::I1, 0)),
    }
}

/// Steps from the nearest value to the neighbour on the wanted side. Codes count outwards from zero.
fn directed<'e, 'm>(
    column: &[Expr<'e, 'm>],
    to: Element,
    outwards: impl Fn(Expr<'e, 'm>) -> Expr<'e, 'm>,
) -> Column<'e, 'm> {
    let exact = widen(column);
    let nearest = saturate(&exact, to);
    let reached = float_to_float(&nearest, exact[0].element);
    let step = |((x, nearest), reached): ((Expr<'e, 'm>, Expr<'e, 'm>), Expr<'e, 'm>)| {
        let (code, outwards) = (nearest.bits(), outwards(x) | x.is_infinite());
        let up = outwards & reached.abs().lt(x.abs());
        // No code follows that of its largest value.
        let up = if to == F4E2M1 { up & reached.abs().lt(Format::of(to).largest) } else { up };
        let down = !outwards & reached.abs().gt(x.abs());
        (code + up.resize(code.element, false) - down.resize(code.element, false)).bitcast(to)
    };
    exact.into_iter().zip(nearest).zip(reached).map(step).collect()
}

pub fn integer_to_float<'e, 'm>(column: &[Expr<'e, 'm>], to: Element, signed: bool) -> Column<'e, 'm> {
    let bits = column[0].element.bits();
    if bits == 4 && matches!(to, F16 | BF16) {
        return nibbles_to_halves(column, to, signed);
    }
    // Only these have both the range for integers that f32 would round, and fewer digits than f32.
    if matches!(to, BF16 | F8E8M0) && bits > 16 {
        let from = format!("{}{bits}", if signed { 's' } else { 'u' });
        if to == F8E8M0 || !column[0].scope.limits.sm90_instructions {
            let to_odd = |&x: &Expr<'e, 'm>| {
                let cut = Expr::assembly(&format!("cvt.rz.f32.{from} $0, $1;"), &[F32], &[x])[0];
                let back = float_to_integer(&[cut], x.element, signed)[0];
                (cut.bits() | back.ne(x).resize(I32, false)).bitcast(F32)
            };
            return float_to_float(&column.iter().map(to_odd).collect::<Vec<_>>(), to);
        }
        let ptx = format!("cvt.rn.bf16.{from} $0, $1;");
        return column.iter().map(|&x| Expr::assembly(&ptx, &[I16], &[x])[0].bitcast(BF16)).collect();
    }
    let (name, through) = (if signed { "llvm.sitofp" } else { "llvm.uitofp" }, if to == F64 { F64 } else { F32 });
    let convert = |x: &Expr<'e, 'm>| match through {
        // The lowest bit of 1.5 * 2^23 is worth 1. Two additions are quicker than the unit that converts short integers.
        F32 if (2..=16).contains(&bits) => {
            let shifter = x.scope.bits(F32, 0x4b40_0000);
            (x.resize(I32, signed) + shifter.bits()).bitcast(F32) - shifter
        }
        _ => x.cast(name, through),
    };
    float_to_float(&column.iter().map(convert).collect::<Vec<_>>(), to)
}

/// Puts each number, plus 8 if it is signed, into the lowest bits of a float that counts in ones there. That takes three
/// instructions for a pair, which matters where weights of four bits feed the tensor cores.
fn nibbles_to_halves<'e, 'm>(column: &[Expr<'e, 'm>], to: Element, signed: bool) -> Column<'e, 'm> {
    const BOTH: u64 = 0x1_0001;
    let (shifter, one) = if to == BF16 { (0x4300, 0x3f80) } else { (0x6400, 0x3c00) };
    let zero = shifter + if signed { 8 } else { 0 };
    let pair = |bits: u64| column[0].scope.bits(I32, bits * BOTH);
    in_twos(column, |low, high| {
        // (a & b) ^ c, which ptxas would leave as two instructions.
        let operands = [Expr::spread_nibbles(low, high), pair(0xf), pair(zero)];
        let shifted = Expr::assembly("lop3.b32 $0, $1, $2, $3, 0x6a;", &[I32], &operands)[0];
        Expr::assembly(&format!("fma.rn.{to}x2 $0, $1, $2, $3;"), &[I32], &[shifted, pair(one), pair(zero | 0x8000)])[0]
            .split(to)
    })
}

/// Rounds towards zero. What does not fit gives some value.
pub fn float_to_integer<'e, 'm>(column: &[Expr<'e, 'm>], to: Element, signed: bool) -> Column<'e, 'm> {
    let (name, through) = (if signed { "llvm.fptosi" } else { "llvm.fptoui" }, if to.bits() > 32 { I64 } else { I32 });
    widen(column).into_iter().map(|x| x.cast(name, through).unary("llvm.freeze").resize(to, signed)).collect()
}

/// To f32, with the lowest bit set where anything was cut off, so that a second rounding sees no false tie.
fn to_odd_f32<'e, 'm>(column: &[Expr<'e, 'm>]) -> Column<'e, 'm> {
    if column[0].element != F64 {
        return widen(column);
    }
    let to_odd = |&x: &Expr<'e, 'm>| {
        let cut = Expr::intrinsic("d2f.rz", &[x], x.scope.e.cx().scalar(F32));
        (cut.bits() | cut.cast("llvm.fpext", F64).ne(x).resize(I32, false)).bitcast(F32)
    };
    column.iter().map(to_odd).collect()
}

/// From f32, two at a time; to fp8 this saturates.
///
/// `llvm.fptrunc` will not do: LLVM merges it with a conversion from an integer, and then takes a true `i1` for +1.
fn hardware_narrow<'e, 'm>(column: &[Expr<'e, 'm>], to: Element) -> Column<'e, 'm> {
    if to.bits() == 8 && !column[0].scope.limits.fp8_conversions {
        return column.iter().map(|&x| fp8::encode(x, to)).collect();
    }
    let cx = column[0].scope.e.cx();
    in_twos(column, |low, high| match to {
        F16 => Expr::intrinsic("ff2f16x2.rn", &[high, low], cx.vector(&[2], to)).unpack(),
        BF16 => Expr::intrinsic("ff2bf16x2.rn", &[high, low], cx.vector(&[2], to)).unpack(),
        _ => Expr::intrinsic(&format!("ff.to.{}x2.rn", fp8_name(to)), &[high, low], cx.scalar(I16)).split(to),
    })
}

fn fp8_to_f16<'e, 'm>(column: &[Expr<'e, 'm>]) -> Column<'e, 'm> {
    if !column[0].scope.limits.fp8_conversions {
        return column.iter().copied().map(fp8::decode).collect();
    }
    let name = format!("{}x2.to.f16x2.rn", fp8_name(column[0].element));
    let pair = column[0].scope.e.cx().vector(&[2], F16);
    in_twos(column, |low, high| Expr::intrinsic(&name, &[Expr::join(&[low, high], I16)], pair).unpack())
}

fn fp8_name(element: Element) -> &'static str {
    if element == F8E4M3 { "e4m3" } else { "e5m2" }
}

/// An odd element at the end is paired with itself.
fn in_twos<'e, 'm>(
    column: &[Expr<'e, 'm>],
    convert: impl Fn(Expr<'e, 'm>, Expr<'e, 'm>) -> Column<'e, 'm>,
) -> Column<'e, 'm> {
    column.chunks(2).flat_map(|pair| convert(pair[0], pair[pair.len() - 1])).take(column.len()).collect()
}
