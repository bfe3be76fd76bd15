//! PTX text as a tree. Nothing here knows what an instruction means.

mod constant;
mod lexer;
mod parser;

use rustc_hash::FxHashMap;

use crate::report::{Location, SimError};
use crate::space::Space;
use crate::types::Type;

pub(crate) use parser::parse;

/// Where something stands in the PTX, and what `.loc` says of it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub ptx_line: u32,
    /// File number, line and column.
    pub source: Option<[u32; 3]>,
}

/// The names that `.file` gives.
#[derive(Debug, Default)]
pub(crate) struct Files(FxHashMap<u32, String>);

impl Files {
    pub fn locate(&self, position: Position) -> Location {
        position
            .source
            .and_then(|[file, line, column]| Some(Location { file: self.0.get(&file)?.clone(), line, column }))
            .unwrap_or_else(|| Location { file: "<ptx>".into(), line: position.ptx_line, column: 1 })
    }

    pub fn refuse(&self, position: Position, message: String) -> SimError {
        SimError::Ptx { location: self.locate(position), line: position.ptx_line, message }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Module<'a> {
    pub files: Files,
    /// The first is the module's own.
    pub scopes: Vec<Scope<'a>>,
    pub functions: Vec<Function<'a>>,
    /// The instructions of all functions, one function after another.
    pub statements: Vec<Statement<'a>>,
    pub storage: Storage,
}

/// The variables of a module, laid out.
#[derive(Debug, Default)]
pub(crate) struct Storage {
    pub global: Vec<u8>,
    pub constant: Vec<u8>,
    /// For each thread. Functions do not recurse, so every frame has a fixed place.
    pub local_bytes: u64,
    pub static_shared_bytes: u64,
    pub dynamic_shared_alignment: u64,
}

impl Storage {
    /// The shared address of every `.extern .shared` array.
    pub fn dynamic_shared_address(&self) -> u64 {
        (Space::Shared.first_address() + self.static_shared_bytes)
            .next_multiple_of(self.dynamic_shared_alignment.max(16))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Scope<'a> {
    pub parent: Option<usize>,
    pub names: FxHashMap<&'a str, Symbol<'a>>,
    /// `%r<8>` declares `%r0` to `%r7`.
    pub register_ranges: FxHashMap<&'a str, (Type, u64)>,
}

#[derive(Clone, Debug)]
pub(crate) enum Symbol<'a> {
    Register(Type),
    Variable(Variable),
    DynamicShared,
    Label(u32),
    BranchTargets(Vec<&'a str>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Variable {
    /// The parameters of calls are in [`Space::Local`].
    pub space: Space,
    pub address: u64,
    pub bytes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Function<'a> {
    pub name: &'a str,
    pub is_entry: bool,
    pub params: Vec<Variable>,
    pub results: Vec<Variable>,
    /// Positions in [`Module::statements`]. The last is always a `ret`.
    pub body: std::ops::Range<u32>,
    pub bounds: Bounds,
}

/// What the directives of an entry say of its launches.
#[derive(Debug, Default)]
pub(crate) struct Bounds {
    pub required_threads: Option<u64>,
    pub max_threads: Option<u64>,
    pub min_blocks: Option<u64>,
    pub max_registers: Option<u64>,
    pub cluster: Option<[u32; 3]>,
    pub max_cluster_blocks: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Statement<'a> {
    pub position: Position,
    pub scope: usize,
    pub guard: Option<Operand<'a>>,
    pub opcode: &'a str,
    pub modifiers: Vec<&'a str>,
    pub operands: Vec<Operand<'a>>,
    /// From `.pragma "used_bytes_mask"`, with which LLVM marks a load that it has widened.
    pub used_bytes: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) enum Operand<'a> {
    /// `name`, `name+4` or `%tid.x`.
    Name {
        name: &'a str,
        component: Option<&'a str>,
        offset: i64,
    },
    /// `!p`.
    Not(&'a str),
    /// `d|p`.
    Pair(&'a str, &'a str),
    Literal(Literal),
    /// `[a]`; instructions that take coordinates have more than one part.
    Address(Vec<Operand<'a>>),
    /// `{a, b}`.
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`, in a call.
    List(Vec<Operand<'a>>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Literal {
    Integer(i64),
    /// `0f3F800000`, whose bits are kept exactly.
    Single(u32),
    Double(f64),
}

impl Literal {
    /// The literal as a value of `ty`.
    pub fn bits(self, ty: Type) -> Result<u64, String> {
        Ok(match (self, ty.format().is_some(), ty.bits) {
            (Self::Integer(n), _, 1) => u64::from(n != 0),
            (Self::Integer(n), true, 32) => (n as f32).to_bits().into(),
            (Self::Integer(n), true, 64) => (n as f64).to_bits(),
            (Self::Integer(n), ..) => n as u64,
            (Self::Single(bits), _, 32) => bits.into(),
            (Self::Single(bits), _, 64) => f64::from(f32::from_bits(bits)).to_bits(),
            (Self::Double(x), _, 32) => (x as f32).to_bits().into(),
            (Self::Double(x), _, 64) => x.to_bits(),
            _ => {
                return Err(format!(
                    "a floating-point literal cannot be a {}-bit value; write its bits in hex",
                    ty.bits
                ));
            }
        })
    }
}
