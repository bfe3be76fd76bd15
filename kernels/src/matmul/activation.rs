//! The functions that the registry's products can end in.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use mgpu::Element;
use mgpu::builder::Value;

use crate::OptionSpec;
use crate::option::choices;
use crate::request::Request;

pub(super) static ACTIVATION: OptionSpec = OptionSpec {
    name: "activation",
    summary: "applied after the bias, or to the gate; none without this",
    domain: Function::DOMAIN,
};

choices!(Function { None = "none", Relu = "relu", Gelu = "gelu", GeluTanh = "gelu_tanh", Silu = "silu" });

/// A minimax fit of the base-2 logarithm of the normal distribution's tail, from 0 to [`TAIL_END`], highest power first.
/// The tail that it gives is within a relative 2e-5, which is a twentieth of the rounding of `f16`.
const LOG2_TAIL: [f32; 8] =
    [-1.7736235e-6, 6.0520353e-5, -0.00092326524, 0.008484377, -0.053922273, -0.45849225, -1.1512437, -0.9999956];
/// The tail beyond this is below 1e-9.
const TAIL_END: f32 = 6.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Activation(Function);

impl Activation {
    pub fn of(request: &Request<'_>) -> Self {
        Self(request.choice(&ACTIVATION, Function::ALL).unwrap_or(Function::None))
    }

    pub fn suits_integers(self) -> bool {
        matches!(self.0, Function::None | Function::Relu)
    }

    /// Of `f32` values that will be rounded to `out`. The tensor cores stand still meanwhile, so each op counts.
    pub fn apply(self, x: Value<'_>, out: Element) -> Value<'_> {
        let b = x.builder();
        match self.0 {
            Function::None => x,
            Function::Relu => x.max(0),
            Function::Gelu if out == Element::F32 => crate::gelu::gelu(x),
            Function::Gelu => {
                let distance = x.abs().min(TAIL_END);
                let first = distance.mul_add(LOG2_TAIL[0], LOG2_TAIL[1]);
                let exponent = LOG2_TAIL[2..].iter().fold(first, |sum, &term| sum.mul_add(distance, term));
                (-distance).mul_add(b.approximate(|| exponent.exp2()), x.max(0))
            }
            Function::Silu => b.approximate(|| x / ((x * -LOG2_E).exp2() + 1.0)),
            Function::GeluTanh => {
                // (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which keeps its digits where it is small.
                let linear = -2.0 * LOG2_E * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
                b.approximate(|| x / (((x * x).mul_add(0.044715 * linear, linear) * x).exp2() + 1.0))
            }
        }
    }
}
