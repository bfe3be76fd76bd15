//! Constants, the numbers of a launch, and arithmetic.

use mgpu::Element;

use super::{Script, Tensor, Type, Value, list, memory::Param};

const AXES: [&str; 3] = ["x", "y", "z"];

pub fn real(bits: i64) -> f64 {
    f64::from_bits(bits as u64)
}

pub fn from_real(x: f64) -> i64 {
    x.to_bits() as i64
}

pub fn from_integer(element: Element, n: i64) -> i64 {
    narrowed(element, if element.is_float() { from_real(n as f64) } else { n })
}

/// An integer as its width reads it, signed; a float rounded to its type, to nearest even.
///
/// An `f64` has over twice the digits of the others, so a sum, product or quotient may be rounded to it first.
pub fn narrowed(element: Element, n: i64) -> i64 {
    let (digits, least_exponent, largest) = match element {
        Element::F8E5M2 => (3, -14, 57344.0),
        Element::F8E4M3 => (4, -6, 448.0),
        Element::BF16 => (8, -126, f64::from(f32::from_bits(0x7f7f_0000))),
        Element::F16 => (11, -14, 65504.0),
        Element::F32 => return from_real(f64::from(real(n) as f32)),
        Element::F64 => return n,
        _ => return n << (64 - element.bits()) >> (64 - element.bits()),
    };
    let unit = real(((n >> 52 & 0x7ff).max(1023 + least_exponent) + 1 - digits) << 52);
    let x = (real(n) / unit).round_ties_even() * unit;
    let overflow = if element == Element::F8E4M3 { f64::NAN } else { f64::INFINITY };
    from_real(if x.abs() > largest { x * overflow } else { x })
}

/// Minima, maxima and comparisons are never given NaN.
fn combined_reals(name: &str, a: f64, b: f64) -> i64 {
    from_real(match name {
        "add" | "addf" => a + b,
        "subf" => a - b,
        "mul" | "mulf" => a * b,
        "divf" => a / b,
        "minf" | "minimumf" | "minnumf" => a.min(b),
        "maxf" | "maximumf" | "maxnumf" => a.max(b),
        "exchange" => b,
        "oeq" => return (a == b).into(),
        "une" => return (a != b).into(),
        "olt" => return (a < b).into(),
        "oge" => return (a >= b).into(),
        _ => panic!("the evaluator has no `{name}` of floats"),
    })
}

fn unsigned(element: Element, n: i64) -> u64 {
    n as u64 & u64::MAX >> (64 - element.bits())
}

/// An op of `arith`, a kind of reduction or a kind of atomic, before the result is narrowed.
pub fn combined(name: &str, element: Element, a: i64, b: i64) -> i64 {
    if element.is_float() {
        return combined_reals(name, real(a), real(b));
    }
    let (x, y) = (unsigned(element, a), unsigned(element, b));
    match name {
        "add" | "addi" => a.wrapping_add(b),
        "subi" => a.wrapping_sub(b),
        "mul" | "muli" => a.wrapping_mul(b),
        "and" | "andi" => a & b,
        "or" | "ori" => a | b,
        "xor" | "xori" => a ^ b,
        "minsi" => a.min(b),
        "maxsi" => a.max(b),
        "minui" => x.min(y) as i64,
        "maxui" => x.max(y) as i64,
        "divsi" => a / b,
        "divui" => (x / y) as i64,
        "ceildivui" => x.div_ceil(y) as i64,
        "floordivsi" => a.div_euclid(b),
        "remsi" => a % b,
        "remui" => (x % y) as i64,
        "shli" => a << b,
        "shrsi" => a >> b,
        "shrui" => (x >> b) as i64,
        "exchange" => b,
        "eq" => (a == b).into(),
        "ne" => (a != b).into(),
        "slt" => (a < b).into(),
        "sge" => (a >= b).into(),
        "sgt" => (a > b).into(),
        "ult" => (x < y).into(),
        "ule" => (x <= y).into(),
        _ => panic!("the evaluator has no `{name}`"),
    }
}

pub(super) fn literal(element: Element, n: i64) -> String {
    match element {
        Element::I1 => (n != 0).to_string(),
        Element::F32 if real(n).is_infinite() => format!("{:#X}", (real(n) as f32).to_bits()),
        _ if element.is_float() => format!("{:?}", real(n)),
        _ => n.to_string(),
    }
}

impl Script {
    /// A scalar, or a vector full of it.
    pub fn splat(&self, element: Element, shape: &[i64], n: i64) -> Value {
        let (ty, n) = (Type::data(element, shape), from_integer(element, n));
        let text = match shape {
            [] if element == Element::I1 => literal(element, n),
            [] => format!("{} : {ty}", literal(element, n)),
            _ => format!("dense<{}> : {ty}", literal(element, n)),
        };
        let tensor = Tensor::from_fn(shape, |_| n);
        let value = self.op(ty, &format!("arith.constant {text}"), move |_| tensor.clone());
        self.constants.borrow_mut().push((value, n));
        value
    }

    pub fn index(&self, n: i64) -> Value {
        self.splat(Element::Index, &[], n)
    }

    /// A constant of the type of `value`.
    pub fn like(&self, value: Value, n: i64) -> Value {
        self.splat(self.element(value), &self.shape(value), n)
    }

    /// A vector of `f32`.
    pub fn minus_infinity(&self, shape: &[i64]) -> Value {
        let (ty, tensor) = (Type::data(Element::F32, shape), Tensor::from_fn(shape, |_| from_real(f64::NEG_INFINITY)));
        self.op(ty.clone(), &format!("arith.constant dense<0xFF800000> : {ty}"), move |_| tensor.clone())
    }

    /// A constant of rank 1.
    pub fn table(&self, element: Element, numbers: &[i64]) -> Value {
        let tensor = Tensor::new(&[numbers.len() as i64], numbers.iter().map(|&n| from_integer(element, n)));
        let (ty, numbers) =
            (Type::data(element, &tensor.shape), list(tensor.data.iter().map(|&n| literal(element, n))));
        self.op(ty.clone(), &format!("arith.constant dense<[{numbers}]> : {ty}"), move |_| tensor.clone())
    }

    /// An `index` that is an argument of the kernel.
    pub fn unknown(&self, n: i64) -> Value {
        let value = self.fresh(Type::data(Element::Index, &[]));
        self.params.borrow_mut().push((value, Param::Index(n)));
        value
    }

    pub fn thread(&self) -> Value {
        self.op(Type::data(Element::Index, &[]), "gpu.thread_id x", |m| Tensor::new(&[], [m.thread]))
    }

    /// The number of this lane or warpgroup within its block.
    pub fn actor(&self) -> Value {
        if self.per_lane {
            return self.thread();
        }
        let ty = Type::data(Element::Index, &[]);
        self.generic_op(("mgpu.warpgroup_id", ""), &[], ty, |m| Tensor::new(&[], [m.thread / 128]))
    }

    pub fn block_id(&self, axis: usize) -> Value {
        let (grid, text) = (self.grid(), format!("gpu.block_id {}", AXES[axis]));
        let stride: i64 = grid[..axis].iter().product();
        self.op(Type::data(Element::Index, &[]), &text, move |m| Tensor::new(&[], [m.block / stride % grid[axis]]))
    }

    pub fn grid_dim(&self, axis: usize) -> Value {
        let (extent, text) = (self.grid()[axis], format!("gpu.grid_dim {}", AXES[axis]));
        self.op(Type::data(Element::Index, &[]), &text, move |_| Tensor::new(&[], [extent]))
    }

    /// The number of this block within the grid.
    pub fn block(&self) -> Value {
        let last = self.grid().iter().rposition(|&extent| extent > 1).unwrap_or(0);
        (0..last).rev().fold(self.block_id(last), |high, axis| {
            self.arith("addi", self.arith("muli", high, self.grid_dim(axis)), self.block_id(axis))
        })
    }

    /// The number of this lane or warpgroup within the grid.
    pub fn actor_in_grid(&self) -> Value {
        if self.per_block {
            return self.block();
        }
        self.arith("addi", self.arith("muli", self.block(), self.index(self.actors())), self.actor())
    }

    pub fn arith(&self, name: &'static str, a: Value, b: Value) -> Value {
        self.elementwise(&format!("arith.{name}"), name, [a, b], self.element(a))
    }

    pub fn compare(&self, predicate: &'static str, a: Value, b: Value) -> Value {
        let name = if self.element(a).is_float() { "cmpf" } else { "cmpi" };
        self.elementwise(&format!("arith.{name} {predicate},"), predicate, [a, b], Element::I1)
    }

    fn elementwise(&self, head: &str, name: &'static str, [a, b]: [Value; 2], to: Element) -> Value {
        let from = self.ty(a);
        self.op(Type::data(to, &from.shape), &format!("{head} {a}, {b} : {from}"), move |m| {
            let pairs = m[a].data.iter().zip(&m[b].data);
            Tensor::new(&from.shape, pairs.map(|(&a, &b)| narrowed(to, combined(name, from.element, a, b))))
        })
    }

    /// Of numbers so small that the product is exact in an `f64`.
    pub fn fma(&self, a: Value, b: Value, c: Value) -> Value {
        let ty = self.ty(a);
        self.op(ty.clone(), &format!("math.fma {a}, {b}, {c} : {ty}"), move |m| {
            let sum = |i: usize| real(m[a].data[i]) * real(m[b].data[i]) + real(m[c].data[i]);
            Tensor::new(&ty.shape, (0..m[a].data.len()).map(|i| narrowed(ty.element, from_real(sum(i)))))
        })
    }

    /// To `f16`.
    pub fn saturate(&self, value: Value) -> Value {
        let ty = Type::data(Element::F16, &self.shape(value));
        self.generic_op(("mgpu.saturate", ""), &[value], ty.clone(), move |m| {
            let clamped = m[value].data.iter().map(|&n| from_real(real(n).clamp(-65504.0, 65504.0)));
            Tensor::new(&ty.shape, clamped.map(|n| narrowed(ty.element, n)))
        })
    }

    /// From signed integers of any width, in one op.
    pub fn to_float(&self, value: Value, to: Element) -> Value {
        let ty = Type::data(to, &self.shape(value));
        self.generic_op(("arith.sitofp", ""), &[value], ty.clone(), move |m| {
            Tensor::new(&ty.shape, m[value].data.iter().map(|&n| from_integer(to, n)))
        })
    }

    /// With a scalar condition it chooses between refs too.
    pub fn select(&self, condition: Value, yes: Value, no: Value) -> Value {
        self.generic_op(("arith.select", ""), &[condition, yes, no], self.ty(yes), move |m| {
            let chosen = |holds: i64| &m[if holds != 0 { yes } else { no }];
            match m[condition].shape[..] {
                [] => chosen(m[condition].scalar()).clone(),
                _ => Tensor::from_fn(&m[yes].shape, |at| chosen(m[condition].at(at)).at(at)),
            }
        })
    }

    /// Integers are read as `signed` or not. Floats come from and go to `i32`, or a float of another width.
    pub fn cast(&self, value: Value, to: Element, signed: bool) -> Value {
        let from = self.element(value);
        let (name, signed) = match (from, to) {
            _ if from == to => return value,
            (Element::I32, _) if to.is_float() => ("sitofp", true),
            (_, Element::I32) if from.is_float() => ("fptosi", true),
            _ if from.is_float() && to.is_float() && from.bits() != to.bits() => {
                (if from.bits() < to.bits() { "extf" } else { "truncf" }, true)
            }
            _ if from.is_float() || to.is_float() => {
                return self.cast(self.cast(value, Element::I32, signed), to, signed);
            }
            (Element::Index, _) | (_, Element::Index) => (if signed { "index_cast" } else { "index_castui" }, signed),
            _ if from.bits() > to.bits() => ("trunci", signed),
            _ => (if signed { "extsi" } else { "extui" }, signed),
        };
        let ty = Type::data(to, &self.shape(value));
        self.op(ty.clone(), &format!("arith.{name} {value} : {} to {ty}", self.ty(value)), move |m| {
            let cast = |&n: &i64| match (from.is_float(), to.is_float()) {
                (true, true) => narrowed(to, n),
                (true, false) => narrowed(to, real(n) as i64),
                (false, _) => from_integer(to, if signed { n } else { unsigned(from, n) as i64 }),
            };
            Tensor::new(&ty.shape, m[value].data.iter().map(cast))
        })
    }
}
