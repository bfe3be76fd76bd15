//! Checks arguments against a signature and packs them. This runs on every launch, so it allocates nothing for
//! kernels of ordinary size, and builds messages only on failure.

use std::fmt;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::signature::Shape;
use crate::{
    Arg, ArrayArg, ArrayParam, Element, Facts, Grid, GridFacts, IntFact, MAX_RANK, Param, ParamFacts, Signature,
    SourceLocation, key, overlap,
};

/// Values that a call holds without allocating.
const INLINE_WORDS: usize = 32;
/// The bound of [`Facts::small`].
const SMALL: u64 = 1 << 31;

/// Arguments that do not fit a kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{location}: error: {message}")]
#[non_exhaustive]
pub struct BindError {
    /// The kernel's.
    pub location: SourceLocation,
    /// The position of the argument at fault, where it is one.
    pub position: Option<usize>,
    /// What is wrong, without the location.
    pub message: String,
}

/// Arguments that fit a kernel, packed by the calling convention.
#[derive(Clone, Debug)]
pub struct Call<'s> {
    signature: &'s Signature,
    words: SmallVec<[u64; INLINE_WORDS]>,
    key: SmallVec<[u8; INLINE_WORDS]>,
    /// How many of the words are used.
    count: usize,
    disjoint: bool,
    small: bool,
    forward: bool,
    bounded: bool,
    grid: Option<GridFacts>,
    named_grid: Option<Grid>,
}

/// The memory of an array that is not empty.
struct Footprint<'a> {
    position: usize,
    array: &'a ArrayArg<'a>,
    bytes: Range<u64>,
    written: bool,
}

impl Signature {
    /// Checks `args` against the parameters, and packs them. The call is taken to be on a grid of fewer than 2^31
    /// blocks, of which no more is known; [`Call::on_grid`] names the grid.
    pub fn bind(&self, args: &[Arg<'_>]) -> Result<Call<'_>, BindError> {
        let mut call = Call::empty(self);
        self.pack(args, &mut call).map(|()| call)
    }

    /// As [`bind`](Self::bind) and [`Call::on_grid`], but lends the call to `then`, which saves a launch the copy.
    #[inline]
    #[doc(hidden)]
    pub fn with_call<R>(
        &self,
        grid: Grid,
        args: &[Arg<'_>],
        then: impl FnOnce(&Call<'_>) -> R,
    ) -> Result<R, BindError> {
        let mut call = Call::empty(self);
        self.pack(args, &mut call)?;
        call.name_grid(grid)?;
        Ok(then(&call))
    }

    fn pack(&self, args: &[Arg<'_>], call: &mut Call<'_>) -> Result<(), BindError> {
        self.check_count(args.len())?;
        // The key ends in a byte of flags.
        let room = self.word_count() + 1;
        if room > INLINE_WORDS {
            (call.words, call.key) = (smallvec![0; room], smallvec![0; room]);
        }
        let (words, key) = (&mut *call.words, &mut *call.key);
        let mut packer = Packer { signature: self, words, key, count: 0, small: true, forward: true, bounded: true };
        let mut footprints = SmallVec::<[Footprint<'_>; 16]>::new();
        for (position, (param, arg)) in self.params.iter().zip(args).enumerate() {
            match (param, arg) {
                (&Param::Scalar(element), Arg::Scalar(scalar)) if element.accepts(scalar.element()) => {
                    packer.push(scalar.bits(), key::scalar(element, scalar.bits()));
                }
                (Param::Array(param), Arg::Array(array)) => {
                    let bytes = packer.push_array(position, param, array)?;
                    if !bytes.is_empty() {
                        footprints.push(Footprint { position, array, bytes, written: param.written });
                    }
                }
                (_, Arg::Scalar(scalar)) => {
                    return Err(self.refuse(position, format_args!("is a scalar of type {}", scalar.element())));
                }
                (_, Arg::Array(_)) => return Err(self.refuse(position, "is an array")),
            }
        }
        call.disjoint = self.are_disjoint(&footprints)?;
        let Packer { count, small, forward, bounded, .. } = packer;
        (call.count, call.small, call.forward, call.bounded) = (count, small, forward, bounded);
        call.key[count] = key::flags(call.disjoint, small, forward, bounded);
        call.set_grid(self.required.grid.or(self.grid_facts.then(GridFacts::default)));
        match call.first_broken(&self.required) {
            None => Ok(()),
            Some(broken) => Err(broken.refusal(self)),
        }
    }

    /// Checks that the kernel takes `given` arguments.
    #[inline]
    #[doc(hidden)]
    pub fn check_count(&self, given: usize) -> Result<(), BindError> {
        if given == self.params.len() { Ok(()) } else { Err(self.refuse_count(given)) }
    }

    /// The error for the argument at `position`; `problem` goes on from "argument 2 of `kernel`".
    #[cold]
    #[doc(hidden)]
    pub fn refuse(&self, position: usize, problem: impl fmt::Display) -> BindError {
        let mut message = format!("argument {position} of `{}` {problem}", self.name.escape_debug());
        if let Some(param) = self.params.get(position) {
            message += &format!("; the parameter is {param}");
        }
        BindError { location: self.location.clone(), position: Some(position), message }
    }

    #[cold]
    fn refuse_count(&self, given: usize) -> BindError {
        let types: Vec<_> = self.params.iter().map(Param::to_string).collect();
        let plural = if types.len() == 1 { "" } else { "s" };
        self.refuse_all(format_args!("takes {} argument{plural} ({}), but got {given}", types.len(), types.join(", ")))
    }

    #[cold]
    fn refuse_all(&self, problem: impl fmt::Display) -> BindError {
        let message = format!("`{}` {problem}", self.name.escape_debug());
        BindError { location: self.location.clone(), position: None, message }
    }

    fn are_disjoint(&self, footprints: &[Footprint<'_>]) -> Result<bool, BindError> {
        let budget = if self.required.disjoint { overlap::THOROUGH } else { overlap::QUICK };
        for (count, a) in footprints.iter().enumerate() {
            for b in footprints[..count].iter().filter(|b| a.written || b.written) {
                let verb = match overlap::between((a.array, &a.bytes), (b.array, &b.bytes), budget) {
                    Some(false) => continue,
                    _ if !self.required.disjoint => return Ok(false),
                    Some(true) => "overlaps",
                    None => "may overlap",
                };
                let rule = "the kernel requires that written arrays share no memory with others, so pass a copy";
                return Err(self.refuse(a.position, format_args!("{verb} argument {}: {rule}", b.position)));
            }
        }
        Ok(true)
    }

    /// Checks what an array's type says of its contents, whatever its place in memory.
    #[inline]
    #[doc(hidden)]
    pub fn check_array(&self, position: usize, element: Element, extents: &[i64]) -> Result<(), BindError> {
        let Some(Param::Array(param)) = self.params.get(position) else {
            return Err(self.refuse(position, "is an array"));
        };
        if !param.element.accepts(element) {
            return Err(self.refuse(position, format_args!("has elements of type {element}")));
        }
        if extents.len() > MAX_RANK {
            return Err(
                self.refuse(position, format_args!("has rank {}, above the limit of {MAX_RANK}", extents.len()))
            );
        }
        let fits = |(&extent, fixed): (&i64, &Option<i64>)| extent >= 0 && fixed.is_none_or(|fixed| fixed == extent);
        if extents.len() != param.extents.len() || !extents.iter().zip(&param.extents).all(fits) {
            return Err(self.refuse(position, format_args!("has rank {} and shape {}", extents.len(), Shape(extents))));
        }
        Ok(())
    }
}

impl<'s> Call<'s> {
    #[inline]
    fn empty(signature: &'s Signature) -> Self {
        let (words, key) = (SmallVec::from_buf([0; _]), SmallVec::from_buf([0; _]));
        Self {
            signature,
            words,
            key,
            count: 0,
            disjoint: true,
            small: true,
            forward: true,
            bounded: true,
            grid: None,
            named_grid: None,
        }
    }

    /// This call on `grid`, whose facts can get it a better variant. It checks those that the kernel requires.
    pub fn on_grid(mut self, grid: Grid) -> Result<Self, BindError> {
        self.name_grid(grid).map(|()| self)
    }

    #[inline]
    fn name_grid(&mut self, grid: Grid) -> Result<(), BindError> {
        let Signature { grid_facts, required, .. } = self.signature;
        self.named_grid = Some(grid);
        if *grid_facts || required.grid.is_some() {
            self.set_grid(GridFacts::of(grid));
            if let Some(broken) = required.grid.filter(|required| !required.follow_from(self.grid)) {
                return Err(Broken::Grid(broken).refusal(self.signature));
            }
        }
        Ok(())
    }

    #[inline]
    fn set_grid(&mut self, grid: Option<GridFacts>) {
        self.grid = grid;
        self.key[self.count] = key::with_grid(self.key[self.count], grid);
    }

    /// That of the kernel that is called.
    pub fn signature(&self) -> &'s Signature {
        self.signature
    }

    /// The kernel's own parameters; the hidden ones follow them.
    #[inline]
    pub fn words(&self) -> &[u64] {
        &self.words[..self.count]
    }

    /// Stands for [`Self::facts`] in a cache: calls of one kernel with equal keys have equal facts.
    #[inline]
    #[doc(hidden)]
    pub fn key(&self) -> &[u8] {
        &self.key[..=self.count]
    }

    /// The size of its problem, if it names its grid: the grid's three extents, and then the open extents of the arrays.
    #[inline]
    #[doc(hidden)]
    pub fn size(&self) -> Option<SmallVec<[u64; INLINE_WORDS]>> {
        let (mut size, mut first) = (SmallVec::from_slice(&self.named_grid?.extents().map(u64::from)), 0);
        for param in &self.signature.params {
            first += 1;
            if let Param::Array(array) = param {
                let [extents, strides] =
                    [&array.extents, &array.strides].map(|all| all.iter().filter(|fixed| fixed.is_none()).count());
                size.extend_from_slice(&self.words[first..first + extents]);
                first += extents + strides;
            }
        }
        Some(size)
    }

    /// The strongest facts worth compiling for, which include those that the kernel requires.
    pub fn facts(&self) -> Facts {
        key::facts(self.signature, self.key())
    }

    /// Whether a variant that assumes `facts` is right for this call.
    #[inline]
    pub fn satisfies(&self, facts: &Facts) -> bool {
        self.first_broken(facts).is_none()
    }

    fn first_broken(&self, facts: &Facts) -> Option<Broken> {
        if facts.disjoint && !self.disjoint {
            return Some(Broken::Disjoint);
        }
        if facts.small && !self.small {
            return Some(Broken::Small);
        }
        if facts.bounded && !self.bounded {
            return Some(Broken::Bounded);
        }
        if facts.forward && !self.forward {
            return Some(Broken::Forward);
        }
        if let Some(broken) = facts.grid.filter(|facts| !facts.follow_from(self.grid)) {
            return Some(Broken::Grid(broken));
        }
        let mut words = self.words().iter().copied();
        let mut next = || words.next().unwrap_or(0);
        for (position, (param, facts)) in self.signature.params.iter().zip(&facts.params).enumerate() {
            let first = next();
            match (param, facts) {
                (Param::Scalar(_), &ParamFacts::Scalar(fact)) => {
                    if !fact.holds(first as i64) {
                        return Some(Broken::Scalar { position, value: first as i64, fact });
                    }
                }
                (Param::Array(param), ParamFacts::Array(facts)) => {
                    let (alignment, phase) = (facts.alignment, facts.phase);
                    if first as u32 & alignment.wrapping_sub(1) != phase {
                        return Some(Broken::Address { position, address: first, alignment, phase });
                    }
                    let lists =
                        [("extent", &param.extents, &facts.extents), ("stride", &param.strides, &facts.strides)];
                    for (what, fixed, facts) in lists {
                        for (axis, fixed) in fixed.iter().enumerate() {
                            let value = fixed.unwrap_or_else(|| next() as i64);
                            if let Some(&fact) = facts.get(axis).filter(|fact| !fact.holds(value)) {
                                return Some(Broken::Dimension { position, what, axis, value, fact });
                            }
                        }
                    }
                }
                _ => return Some(Broken::Foreign),
            }
        }
        None
    }
}

/// Fills in a [`Call`]. It writes to slices, since a push to a list reads the length back from memory each time.
struct Packer<'a> {
    signature: &'a Signature,
    words: &'a mut [u64],
    key: &'a mut [u8],
    count: usize,
    small: bool,
    forward: bool,
    bounded: bool,
}

impl Packer<'_> {
    #[inline(always)]
    fn push(&mut self, word: u64, code: u8) {
        (self.words[self.count], self.key[self.count]) = (word, code);
        self.count += 1;
    }

    /// Returns the array's range of addresses.
    #[inline(always)]
    fn push_array(
        &mut self,
        position: usize,
        param: &ArrayParam,
        array: &ArrayArg<'_>,
    ) -> Result<Range<u64>, BindError> {
        let (signature, element) = (self.signature, param.element);
        signature.check_array(position, array.element, array.extents)?;
        let refuse = |problem: fmt::Arguments<'_>| {
            let (shape, strides) = (Shape(array.extents), array.strides);
            signature.refuse(position, format_args!("has shape {shape} and strides {strides:?}, {problem}"))
        };
        let too_large = || refuse(format_args!("which reach beyond the address space"));
        let rank = array.extents.len();
        if array.strides.len() != rank {
            return Err(refuse(format_args!("but needs one stride for each dimension")));
        }

        let empty = array.is_empty();
        let strides = &mut [0; MAX_RANK][..rank];
        choose_strides(strides, param, array, empty, &signature.required, position).ok_or_else(too_large)?;
        let (mut agree, mut forward, mut reversed, mut magnitudes) = (true, true, false, 0);
        for (axis, (&stride, &extent)) in strides.iter().zip(array.extents).enumerate() {
            agree &= extent <= 1 || array.strides[axis] == stride;
            forward &= stride > 0 || extent == 1 || param.strides[axis].is_some();
            reversed |= stride == -1;
            magnitudes |= extent.unsigned_abs() | stride.unsigned_abs();
        }
        let (mut address, mut bytes) = (array.address, 0..0);
        if empty {
            address &= !15;
        } else {
            if !agree {
                let way_out = "pass a copy, or give the type a strided layout with `?` strides";
                return Err(refuse(format_args!("but the type needs strides {strides:?}: {way_out}")));
            }
            let size = element.stored_bytes();
            if address & u64::from(size - 1) != 0 {
                let problem = format_args!("is at address {address:#x}, which is not aligned to {size} bytes");
                return Err(signature.refuse(position, problem));
            }
            let (low, high) = array.reach().ok_or_else(too_large)?;
            bytes = array.bytes_of((low, high)).ok_or_else(too_large)?;
            self.forward &= forward;
            self.small &= high.abs_diff(low) < SMALL;
            let overlaps = if param.written { overlap::within(array) } else { Some(false) };
            if overlaps != Some(false) {
                let verb = if overlaps.is_some() { "overlaps" } else { "may overlap" };
                return Err(refuse(format_args!("so it {verb} itself, and the kernel writes it: pass a dense array")));
            }
        }
        self.bounded &= magnitudes < SMALL;
        self.small &= self.bounded;

        self.push(address, key::address(element, address, reversed));
        for (&extent, _) in array.extents.iter().zip(&param.extents).filter(|(_, fixed)| fixed.is_none()) {
            self.push(extent as u64, key::extent(element, extent));
        }
        for (&stride, _) in strides.iter().zip(&param.strides).filter(|(_, fixed)| fixed.is_none()) {
            self.push(stride as u64, key::stride(element, stride));
        }
        Ok(bytes)
    }
}

/// The strides that the kernel sees: the type's where it fixes them, otherwise the array's. A stride that leads to no
/// second element can be anything, so it gets the value that a usual call would have, and causes no new variant.
#[inline]
fn choose_strides(
    strides: &mut [i64],
    param: &ArrayParam,
    array: &ArrayArg<'_>,
    empty: bool,
    required: &Facts,
    position: usize,
) -> Option<()> {
    let mut dense = Some(1i64);
    for (axis, &extent) in array.extents.iter().enumerate().rev() {
        strides[axis] = match param.strides.get(axis) {
            Some(&Some(fixed)) => fixed,
            _ if param.row_major => dense?,
            _ if extent > 1 && !empty => array.strides[axis],
            _ => {
                let runs =
                    |other: usize| !empty && array.extents[other] > 1 && array.strides[other].unsigned_abs() == 1;
                let is_unit = axis + 1 == array.extents.len() && !(0..axis).any(runs);
                let usual =
                    if is_unit { IntFact::Equals(1) } else { IntFact::MultipleOf(param.element.per_16_bytes()) };
                let demand = match required.params.get(position) {
                    Some(ParamFacts::Array(facts)) => facts.strides.get(axis).copied(),
                    _ => None,
                };
                match usual.and(demand.unwrap_or(IntFact::ANY)) {
                    IntFact::Equals(value) => value,
                    IntFact::MultipleOf(divisor) => divisor.into(),
                }
            }
        };
        dense = dense.and_then(|dense| dense.checked_mul(extent));
    }
    Some(())
}

/// A fact that does not hold of a call.
enum Broken {
    Disjoint,
    Small,
    Bounded,
    Forward,
    Grid(GridFacts),
    /// The facts describe another signature.
    Foreign,
    Scalar {
        position: usize,
        value: i64,
        fact: IntFact,
    },
    Address {
        position: usize,
        address: u64,
        alignment: u32,
        phase: u32,
    },
    Dimension {
        position: usize,
        what: &'static str,
        axis: usize,
        value: i64,
        fact: IntFact,
    },
}

impl Broken {
    #[cold]
    fn refusal(self, signature: &Signature) -> BindError {
        let (position, found, demand) = match self {
            Self::Disjoint => return signature.refuse_all("requires that written arrays share no memory with others"),
            Self::Small => return signature.refuse_all("requires arrays that each span fewer than 2^31 elements"),
            Self::Bounded => return signature.refuse_all("requires extents and strides below 2^31"),
            Self::Forward => return signature.refuse_all("requires that no `?` stride is negative or zero"),
            Self::Grid(facts) => return signature.refuse_all(format_args!("requires a grid of {facts}")),
            Self::Foreign => return signature.refuse_all("requires facts that do not describe its parameters"),
            Self::Scalar { position, value, fact } => (position, format!("is {value}"), fact.to_string()),
            Self::Address { position, address, alignment, phase } => {
                (position, format!("is at address {address:#x}"), format!("an address of {phase} modulo {alignment}"))
            }
            Self::Dimension { position, what, axis, value, fact } => {
                (position, format!("has {what} {value} in dimension {axis}"), fact.to_string())
            }
        };
        signature.refuse(position, format_args!("{found}, but the kernel requires {demand}"))
    }
}
