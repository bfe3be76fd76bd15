//! What a call says of its scores: which keys a query sees, and how a product becomes a weight.

use mgpu::Element::{BF16, F16, F32, I1, I32, I64};
use mgpu::Scalar;

use super::formula::Formula;
use super::{Arrays, MOST_TOKENS};
use crate::error::require;
use crate::parts::mask::WINDOW;
use crate::parts::softmax::{SOFT_CAP, ScaleKind, scale_of};
use crate::request::Request;
use crate::view::{ArrayType, UNIT, View};
use crate::{Domain, Error, OptionSpec, Setting};

pub(super) static CAUSAL: OptionSpec =
    OptionSpec { name: "causal", summary: "1 hides the keys after a query's own", domain: Domain::Integers(0, 1) };
pub(super) static ALIGN: OptionSpec = OptionSpec {
    name: "align",
    summary: "end, the default, makes the last key the last query's own; start makes the first key the first query's",
    domain: Domain::Names(&["end", "start"]),
};
pub(super) static DROPOUT: OptionSpec = OptionSpec {
    name: "dropout",
    summary: "the probability that a weight is dropped; it needs a seed",
    domain: Domain::NonNegative,
};
pub(super) static MASK_FORMULA: OptionSpec = OptionSpec {
    name: "mask_formula",
    summary: "hides the keys for which it is false; its table is mask_table",
    domain: Domain::Formula,
};
pub(super) static BIAS_FORMULA: OptionSpec = OptionSpec {
    name: "bias_formula",
    summary: "is added to the scaled and capped scores; its table is bias_table",
    domain: Domain::Formula,
};

/// A mask or a bias, as an array, a formula, both or neither.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Term {
    /// `[batch, head, query, key]`, without the queries if all have one row.
    pub array: Option<ArrayType>,
    pub formula: Option<Formula>,
    pub table: Option<ArrayType>,
}

impl Term {
    pub fn is_given(&self) -> bool {
        self.array.is_some() || self.formula.is_some()
    }
}

/// What is compiled in.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Rules {
    pub causal: bool,
    pub aligns_starts: bool,
    pub has_window: bool,
    pub has_cap: bool,
    pub has_dropout: bool,
    /// That of the factor which is left to the softmax.
    pub scale: ScaleKind,
    pub mask: Term,
    pub bias: Term,
    /// Unless the seed is a number.
    pub seed: Option<ArrayType>,
    pub starts: Option<[ArrayType; 2]>,
}

/// The rules of a call, with the arguments that [`Scores::declare`](super::scores::Scores::declare) adds to a kernel.
pub(super) struct Scoring {
    pub rules: Rules,
    pub views: Vec<View>,
    pub scalars: Vec<Scalar>,
    /// Whether the mask differs between batches, and between heads.
    pub mask_varies: [bool; 2],
}

impl Scoring {
    pub fn of(request: &Request<'_>, arrays: &Arrays) -> Result<Self, Error> {
        let (pairs, mut views) = (arrays.pairs(), Vec::from_iter(arrays.starts.into_iter().flatten()));
        let mut term = |[name, table]: [&str; 2], option: &OptionSpec, elements| {
            let (array, table) = (request.named(name), request.named(table));
            array.map_or(Ok(()), |array| array.require_element(elements))?;
            let array = array.map(|array| array.broadcast(&pairs)).transpose()?.map(without_repeats);
            let formula = match request.options.get(option) {
                Some(Setting::Name(text)) => Some(Formula::parse(option.name, text, table.as_ref())?),
                _ => None,
            };
            require!(table.is_none() || formula.is_some(), "`{name}_table` needs a `{}`", option.name);
            views.extend(array.into_iter().chain(table));
            Ok((Term { array: array.as_ref().map(View::ty), formula, table: table.as_ref().map(View::ty) }, array))
        };
        let (mask, mask_array) = term(["mask", "mask_table"], &MASK_FORMULA, &[I1])?;
        let (bias, _) = term(["bias", "bias_table"], &BIAS_FORMULA, &[F16, BF16, F32][..])?;
        let mask_varies = [(0, "batch"), (1, "head")].map(|(dim, variable)| {
            mask_array.is_some_and(|it| it.dim(dim).1 != 0) || mask.formula.iter().any(|it| it.uses(variable))
        });

        let (scale, cap) = (scale_of(request, arrays.q.dim(3).0)?, request.float(&SOFT_CAP));
        let inner = cap.map_or(scale, |cap| scale / cap);
        let is_sound = |cap: f64| (cap as f32).is_normal() && (inner as f32).is_finite();
        require!(cap.is_none_or(is_sound), "`soft_cap` is {:e}; expected a positive f32", cap.unwrap_or(0.0));
        let (kind, of_softmax) = ScaleKind::new(if bias.is_given() { 1.0 } else { cap.unwrap_or(scale) });
        let mut scalars = of_softmax.to_vec();
        scalars.extend([scale, inner, cap.unwrap_or(1.0)].map(|it| Scalar::from(it as f32)));

        let window = request.integer(&WINDOW).filter(|&window| window < pairs[2].max(pairs[3]));
        scalars.extend(window.map(|window| Scalar::from(window.min(MOST_TOKENS) as i32)));

        let (dropout, position) = (request.float(&DROPOUT).unwrap_or(0.0), request.position("seed"));
        require!((0.0..=1.0).contains(&dropout), "`dropout` is {dropout}; expected a probability");
        let (seed, number) = (request.view(position).filter(|_| dropout > 0.0), request.number(position, I64)?);
        if dropout > 0.0 {
            require!(seed.is_some() || number.is_some(), "`dropout` needs a `seed`");
            seed.map_or(Ok(()), |it| it.require_element(&[I32, I64]).and(it.require_shape(&vec![1; it.rank()])))?;
            let gain = if dropout < 1.0 { 1.0 / (1.0 - dropout) } else { 0.0 };
            scalars.extend([Scalar::from(((dropout * 2f64.powi(32)) as u32).cast_signed()), (gain as f32).into()]);
            scalars.extend(number);
        }
        let seed = seed.map(|seed| seed.with_dims([]));
        views.extend(seed);

        let causal = request.integer(&CAUSAL) == Some(1);
        let has_diagonal = (causal || window.is_some()) && (arrays.starts.is_some() || pairs[2] != pairs[3]);
        let rules = Rules {
            causal,
            aligns_starts: has_diagonal && request.options.get(&ALIGN) == Some(Setting::Name("start")),
            has_window: window.is_some(),
            has_cap: cap.is_some(),
            has_dropout: dropout > 0.0,
            scale: kind,
            mask,
            bias,
            seed: seed.as_ref().map(View::ty),
            starts: arrays.starts.map(|starts| starts.each_ref().map(View::ty)),
        };
        Ok(Self { rules, views, scalars, mask_varies })
    }
}

/// The form of a [`Term::array`]. A stride of 0 along a longer dimension would keep TMA from every array of the launch.
fn without_repeats(array: View) -> View {
    let own = |dim| Some(array.dim(dim)).filter(|&(_, stride)| stride != 0);
    array.with_dims([0, 1].map(|dim| own(dim).unwrap_or(UNIT)).into_iter().chain(own(2)).chain([array.dim(3)]))
}

impl Rules {
    /// Whether the kernels of decoding know all of them.
    pub fn suit_decoding(&self) -> bool {
        !(self.aligns_starts || self.has_dropout || self.mask.is_given() || self.bias.is_given())
    }

    /// Whether they take no registers beside the scores.
    pub fn is_light(&self) -> bool {
        !(self.has_dropout || self.has_cap || self.mask.is_given() || self.bias.is_given())
    }
}
