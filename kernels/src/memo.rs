//! Remembers recent plans, since planning a call takes as long as the rest of our part in launching it.
//!
//! A plan depends on the addresses of its arrays only through their alignment and the memory that they share. So it
//! serves any later call that agrees in all of [`Call::describe`], and whose written arrays again lie apart.

use std::cell::RefCell;
use std::hash::Hasher;

use mgpu::{Arg, ArrayArg, Gpu};
use rustc_hash::FxHasher;

use crate::{ArraySpec, Entry, Error, Prepared, Setting};

/// A plan takes the place of any other with the same hash modulo this.
const SLOTS: usize = 1024;
/// No variant assumes more of an address.
const ALIGNMENT: u64 = 16;

thread_local! {
    /// Each thread has its own, so that a call takes no lock.
    static RECENT: RefCell<Box<[Option<Box<Known>>]>> = RefCell::new((0..SLOTS).map(|_| None).collect());
}

struct Known {
    description: Vec<u64>,
    plan: Prepared,
}

pub(crate) struct Call<'a> {
    pub entry: &'a Entry,
    pub gpu: Option<&'a Gpu>,
    pub operands: &'a [Option<Arg<'a>>],
    pub options: &'a [(&'a str, Setting<'a>)],
    /// Whether the caller will find scratch space, if the plan asks for it.
    pub has_scratch: bool,
}

impl<'a> Call<'a> {
    /// The operands that are arrays, each with its position.
    #[inline]
    pub fn arrays(&self) -> impl Iterator<Item = (usize, &'a ArraySpec, &'a ArrayArg<'a>)> + use<'a> {
        self.operands.iter().zip(self.entry.arrays).enumerate().filter_map(
            |(position, (operand, spec))| match operand {
                Some(Arg::Array(array)) => Some((position, spec, array)),
                _ => None,
            },
        )
    }

    /// The plan of a like call, moved to these arrays, or else what `make` gives.
    #[inline]
    pub fn recall_or(&self, make: impl FnOnce() -> Result<Prepared, Error>) -> Result<Prepared, Error> {
        if !self.lies_apart() {
            return make();
        }
        // A green context has fewer.
        let multiprocessors = self.gpu.map_or(0, Gpu::multiprocessors);
        let mut hasher = FxHasher::default();
        self.describe(multiprocessors, |word| hasher.write_u64(word));
        let slot = hasher.finish() as usize % SLOTS;

        let recall = |known: &Known| {
            let (mut words, mut agrees) = (known.description.iter(), true);
            self.describe(multiprocessors, |word| agrees &= words.next() == Some(&word));
            (agrees && words.len() == 0).then(|| known.plan.moved_to(self.operands))
        };
        // A thread that is ending has no table.
        if let Ok(Some(plan)) = RECENT.try_with(|recent| recent.borrow()[slot].as_deref().and_then(recall)) {
            return Ok(plan);
        }
        let (plan, mut description) = (make()?, Vec::with_capacity(64));
        self.describe(multiprocessors, |word| description.push(word));
        let known = Box::new(Known { description, plan: plan.moved_to(self.operands) });
        let _ = RECENT.try_with(|recent| recent.borrow_mut()[slot] = Some(known));
        Ok(plan)
    }

    /// Whether each written array has a range of addresses to itself, but for arrays that start at the same address.
    /// What those share follows from their layouts.
    fn lies_apart(&self) -> bool {
        let mut earlier = smallvec::SmallVec::<[_; 8]>::new();
        self.arrays().all(|(_, spec, array)| {
            let Some(bytes) = array.bytes() else { return false };
            let is_apart = earlier.iter().all(|&(address, start, end, written)| {
                !(written || spec.written) || address == array.address || end <= bytes.start || bytes.end <= start
            });
            earlier.push((array.address, bytes.start, bytes.end, spec.written));
            is_apart
        })
    }

    /// Gives `take` all that decides the plan. Each list comes after its length, so two calls cannot read alike.
    #[inline]
    fn describe(&self, multiprocessors: u32, mut take: impl FnMut(u64)) {
        take(std::ptr::from_ref(self.entry).addr() as u64);
        take(self.gpu.map_or(0, |gpu| std::ptr::from_ref(gpu).addr() as u64));
        take(multiprocessors.into());
        take(self.operands.len() as u64 * 2 + u64::from(self.has_scratch));
        for operand in self.operands {
            let array = match operand {
                Some(Arg::Array(array)) => array,
                Some(Arg::Scalar(number)) => {
                    take(!(number.element() as u64));
                    take(number.bits());
                    continue;
                }
                _ => {
                    take(1 << 32);
                    continue;
                }
            };
            take(array.element as u64);
            take(array.address % ALIGNMENT);
            take(self.arrays().take_while(|(.., other)| other.address != array.address).count() as u64);
            for list in [array.extents, array.strides] {
                take(list.len() as u64);
                list.iter().for_each(|&number| take(number.cast_unsigned()));
            }
        }
        for &(option, setting) in self.options {
            let (kind, number, name) = match setting {
                Setting::Integer(number) => (0, number.cast_unsigned(), ""),
                Setting::Float(number) => (1, number.to_bits(), ""),
                Setting::Name(name) => (2, 0, name),
            };
            take(kind);
            take(number);
            for text in [option, name] {
                take(text.len() as u64);
                let word = |bytes: &[u8]| bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
                text.as_bytes().chunks(8).for_each(|bytes| take(word(bytes)));
            }
        }
    }
}
