//! Runs a script on the device and in the evaluator, and compares all of global memory.

use std::mem::swap;

use mgpu::artifact::Variant;
use mgpu::{Arg, Array, ArrayArg, Element, Error, Grid, Kernel, Scalar, SimOptions};

use super::numbers::{narrowed, real};
use super::{Machine, Route, Script, Storage, Tensor, memory::Param};
use crate::harness::{DEVICE, ok};

/// How a kernel differs from the evaluator.
#[derive(Clone, Debug)]
pub struct Failure {
    /// A few words that the same bug gives in a smaller kernel too.
    pub kind: String,
    pub details: String,
}

impl Failure {
    pub fn new(kind: &str, details: impl ToString) -> Self {
        Self { kind: kind.into(), details: details.to_string() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::Finding(finding) => format!("finding {:?}", finding.kind),
            _ if error.is_fault() => "fault".into(),
            _ => {
                let text = error.to_string();
                let message = text.split_once("error: ").map_or(&text[..], |(_, message)| message);
                let words = message.split_whitespace().filter(|word| word.chars().all(char::is_alphabetic));
                format!("refusal: {}", words.take(3).collect::<Vec<_>>().join(" "))
            }
        };
        Self::new(&kind, error)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}\n{}", self.kind, self.details)
    }
}

fn to_scalar(element: Element, n: i64) -> Scalar {
    match element.is_float() {
        true => Scalar::rounded(element, real(n)),
        false => Scalar::from_bits(element, n as u64 & u64::MAX >> (64 - element.bits())),
    }
}

impl Script {
    /// By the variant for its arguments.
    #[track_caller]
    pub fn check(&self) {
        self.check_by(Route::Specialised);
    }

    #[track_caller]
    pub fn check_by(&self, route: Route) {
        assert!(!self.evaluate().faulted, "this script faults:\n{}", self.text());
        ok(self.judge(&self.text(), route).map_err(|problem| format!("{}\n{route}: {problem}", self.text())));
    }

    /// The actors of a cluster take each statement of the outermost level in turn.
    pub(super) fn evaluate(&self) -> Machine {
        let count = self.types.borrow().len();
        let (values, seen) = (vec![Tensor::default(); count], vec![None; count]);
        let mut m = Machine { values, seen, memory: self.memory.borrow().clone(), ..Machine::default() };
        for (value, param) in self.params.borrow().iter() {
            m.values[value.0] = match param {
                Param::Index(n) => Tensor::new(&[], [*n]),
                Param::Array { storage, offset, extents, strides } => Tensor::from_fn(extents, |at| {
                    storage.base + offset + at.iter().zip(strides).map(|(c, stride)| c * stride).sum::<i64>()
                }),
            };
        }
        m.peers = vec![m.values.clone(); (self.cluster * self.actors()) as usize];
        for first_block in (0..self.blocks).step_by(self.cluster as usize) {
            for step in &self.code.borrow().steps {
                for (rank, actor) in
                    (0..self.cluster).flat_map(|rank| (0..self.actors()).map(move |actor| (rank, actor)))
                {
                    (m.block, m.thread) = (first_block + rank, actor * self.threads / self.actors());
                    m.first_actor = (rank * self.actors()) as usize;
                    swap(&mut m.values, &mut m.peers[m.first_actor + actor as usize]);
                    step(&mut m);
                    swap(&mut m.values, &mut m.peers[m.first_actor + actor as usize]);
                }
            }
        }
        m.refuse_if(m.queues.releases_due != 0, "its releases do not match its fills");
        m.refuse_if(m.has_product_in_flight(), "it ends with a product in flight");
        m
    }

    /// Holds `text` to what the script does, and gives the variant that ran. Where the evaluator faults, the kernel must
    /// fault or be refused, and none is given.
    pub fn judge(&self, text: &str, route: Route) -> Result<Option<Variant>, Failure> {
        let (expected, storages) = (self.evaluate(), self.storages.borrow());
        if let Some(reason) = expected.broken_rule.filter(|_| !expected.faulted) {
            return Err(Failure::new("invalid script", reason));
        }
        let filled = |&Storage { element, base, count }: &Storage| {
            let (array, memory) = (ok(Array::zeros(element, &[count])), self.memory.borrow());
            ok(array.fill(|n| to_scalar(element, memory[base as usize + n as usize])));
            array
        };
        let arrays: Vec<_> = storages.iter().map(filled).collect();
        let argument = |(_, param): &(_, Param)| match param {
            Param::Index(n) => mgpu::Value::from(Scalar::index(*n)),
            Param::Array { storage, offset, extents, strides } => {
                let array = &arrays[storages.iter().position(|other| other == storage).unwrap()];
                (&ok(array.view(*offset, extents, strides))).into()
            }
        };
        let arguments: Vec<_> = self.params.borrow().iter().map(argument).collect();
        // For their facts alone. On a device too, storages are aligned and apart.
        let placed = arguments
            .iter()
            .zip(self.params.borrow().iter())
            .map(|pair| match pair {
                (mgpu::Value::Array(array), (_, Param::Array { storage, offset, .. })) => {
                    let address = ((storage.base + 1) << 24) + offset * i64::from(storage.element.stored_bits()) / 8;
                    Arg::Array(ArrayArg { address: address as u64, ..array.as_arg() })
                }
                (mgpu::Value::Scalar(scalar), _) => Arg::Scalar(*scalar),
                _ => unreachable!("each argument is made from its parameter"),
            })
            .collect::<Vec<_>>();
        let grid = ok(Grid::new(&self.grid().map(|extent| extent as u64)));
        let run = |kernel: Kernel| {
            let mut options = SimOptions::default();
            options.resident_clusters = self.resident_clusters.unwrap_or(options.resident_clusters);
            let job = kernel.prepare_for_grid(*DEVICE, grid, &arguments)?.with_sim_options(options);
            let variant = job.specialization().variant().clone();
            job.run(grid).map(|()| variant)
        };
        let variant = match route.compile(text, &placed, grid).and_then(run) {
            Ok(_) if expected.faulted => return Err(Failure::new("missing fault", "the kernel ended well")),
            Ok(variant) => Some(variant),
            Err(error @ (Error::Fault(_) | Error::Compile(_)))
                if expected.faulted && error.to_string().contains("out of bounds") =>
            {
                // Of a gather, only the elements outside are skipped.
                let is_defined = self.is_plain && !text.contains("gather") && !expected.is_unknown;
                if !(is_defined && error.is_fault()) {
                    return Ok(None);
                }
                None
            }
            Err(error) => return Err(error.into()),
        };
        for (storage, array) in storages.iter().zip(&arrays) {
            for (position, &wanted) in (0..storage.count).zip(&expected.memory[storage.base as usize..]) {
                let (found, element) = (array.get(&[position]).unwrap(), storage.element);
                let agrees = if element.is_float() {
                    found.to_f64() == real(wanted) || found.to_f64().is_nan() && real(wanted).is_nan()
                } else {
                    narrowed(element, found.bits() as i64) == wanted
                };
                if !agrees {
                    let params = self.params.borrow();
                    let user = params
                        .iter()
                        .find(|(_, param)| matches!(param, Param::Array { storage: own, .. } if own == storage));
                    let (user, wanted) = (user.unwrap().0, to_scalar(element, wanted));
                    let details = format!("element {position} of the storage of {user} is {found}; expected {wanted}");
                    return Err(Failure::new(
                        if expected.faulted { "mismatch after a fault" } else { "mismatch" },
                        details,
                    ));
                }
            }
        }
        Ok(variant)
    }

    /// The arguments, for a report.
    pub fn arguments(&self) -> String {
        self.params.borrow().iter().map(|(value, param)| format!("// {value}: {param:?}\n")).collect()
    }
}
