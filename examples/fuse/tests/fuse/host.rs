//! A plain evaluator that shares nothing with the compiler. It builds an expression's text and its value side by side.

use mgpu::{Array, Element, Scalar};

#[derive(Clone)]
pub struct Host {
    pub text: String,
    pub shape: Vec<i64>,
    pub values: Vec<f64>,
}

/// In row-major order.
fn positions(shape: &[i64]) -> Vec<Vec<i64>> {
    shape.iter().fold(vec![Vec::new()], |outer, &extent| {
        outer.iter().flat_map(|outer| (0..extent).map(move |last| [outer.as_slice(), &[last]].concat())).collect()
    })
}

/// An array of small integers, so that most results are exact.
pub fn random_array(random: &mut fastrand::Rng, element: Element, shape: &[i64]) -> Array {
    let array = Array::zeros(element, shape).unwrap();
    let range = if element == Element::I1 { 0..=1 } else { -9..=9 };
    array.fill(|_| Scalar::from_int(element, random.i128(range.clone())).unwrap()).unwrap();
    array
}

impl Host {
    fn new(text: String, shape: Vec<i64>, value: impl Fn(&[i64]) -> f64) -> Self {
        Self { text, values: positions(&shape).iter().map(|position| value(position)).collect(), shape }
    }

    pub fn of(name: &str, array: &Array) -> Self {
        Self::new(name.into(), array.extents().to_vec(), |position| array.get(position).unwrap().to_f64())
    }

    /// Broadcasts to the rank of `position`.
    fn get(&self, position: &[i64]) -> f64 {
        let own = position[position.len() - self.shape.len()..].iter().zip(&self.shape);
        self.values[own.fold(0, |offset, (index, extent)| offset * extent + index % extent) as usize]
    }

    /// `template` has a `{}` for each operand.
    pub fn map(template: &str, operands: &[&Self], function: impl Fn(&[f64]) -> f64) -> Self {
        let mut shape = vec![1; operands.iter().map(|operand| operand.shape.len()).max().unwrap()];
        for operand in operands {
            for (extent, &own) in shape.iter_mut().rev().zip(operand.shape.iter().rev()).filter(|pair| *pair.1 != 1) {
                *extent = own;
            }
        }
        let text = operands.iter().fold(template.to_owned(), |text, operand| text.replacen("{}", &operand.text, 1));
        Self::new(text, shape, |at| function(&operands.iter().map(|operand| operand.get(at)).collect::<Vec<_>>()))
    }

    fn subscript(&self, dim: usize, subscript: &str) -> String {
        format!("{}[{}{subscript}]", self.text, ":, ".repeat(dim))
    }

    /// Walks from the start, and keeps what it meets inside before the stop.
    pub fn slice(&self, dim: usize, start: Option<i64>, stop: Option<i64>, step: i64) -> Self {
        let extent = self.shape[dim];
        let wrap = |bound: i64| if bound < 0 { bound + extent } else { bound };
        let mut met: Vec<_> = (0..extent).collect();
        if step < 0 {
            met.reverse();
        }
        met.retain(|i| start.is_none_or(|start| (i - wrap(start)) * step >= 0));
        met.retain(|i| stop.is_none_or(|stop| (i - wrap(stop)) * step < 0));
        let chosen: Vec<_> = met.into_iter().step_by(step.unsigned_abs() as usize).collect();

        let [start, stop] = [start, stop].map(|bound| bound.map_or(String::new(), |bound| bound.to_string()));
        let shape = [&self.shape[..dim], &[chosen.len() as i64], &self.shape[dim + 1..]].concat();
        Self::new(self.subscript(dim, &format!("{start}:{stop}:{step}")), shape, |at| {
            self.get(&[&at[..dim], &[chosen[at[dim] as usize]], &at[dim + 1..]].concat())
        })
    }

    pub fn pick(&self, dim: usize, index: i64) -> Self {
        let shape = [&self.shape[..dim], &self.shape[dim + 1..]].concat();
        Self::new(self.subscript(dim, &index.to_string()), shape, |at| {
            self.get(&[&at[..dim], &[index.rem_euclid(self.shape[dim])], &at[dim..]].concat())
        })
    }

    pub fn new_axis(&self, dim: usize) -> Self {
        let shape = [&self.shape[..dim], &[1], &self.shape[dim..]].concat();
        Self { text: self.subscript(dim, "None"), shape, values: self.values.clone() }
    }

    pub fn transpose(&self, order: &[usize]) -> Self {
        let shape = order.iter().map(|&dim| self.shape[dim]).collect();
        Self::new(format!("transpose({}, {})", self.text, tuple(order)), shape, |at| {
            let mut pairs: Vec<_> = order.iter().zip(at).collect();
            pairs.sort();
            self.get(&pairs.into_iter().map(|(_, &index)| index).collect::<Vec<_>>())
        })
    }

    pub fn reduce(&self, name: &str, dims: &[usize], keep: bool) -> Self {
        let only = |reduced: bool| -> Vec<i64> {
            (0..self.shape.len()).map(|dim| if dims.contains(&dim) == reduced { self.shape[dim] } else { 1 }).collect()
        };
        let text = format!("{name}({}, axis={}{})", self.text, tuple(dims), if keep { ", keepdims=True" } else { "" });
        let offsets = positions(&only(true));
        let kept = Self::new(text, only(false), |at| {
            let moved = |offset: &Vec<i64>| at.iter().zip(offset).map(|(a, b)| a + b).collect::<Vec<_>>();
            let values = offsets.iter().map(|offset| self.get(&moved(offset)));
            match name {
                "sum" => values.sum(),
                "mean" => values.sum::<f64>() / offsets.len() as f64,
                "max" => values.fold(f64::NEG_INFINITY, f64::max),
                _ => values.fold(f64::INFINITY, f64::min),
            }
        });
        let shape = (0..self.shape.len()).filter(|dim| keep || !dims.contains(dim)).map(|dim| kept.shape[dim]);
        Self { shape: shape.collect(), ..kept }
    }

    #[track_caller]
    pub fn assert_matches(&self, found: &Array, tolerance: f64) {
        let found = Self::of("", found);
        assert_eq!(found.shape, self.shape, "{}", self.text);
        for (place, (found, expected)) in found.values.iter().zip(&self.values).enumerate() {
            let close = (found - expected).abs() <= tolerance * expected.abs() || found.is_nan() && expected.is_nan();
            assert!(close, "element {place} of {} is {found}; expected {expected}", self.text);
        }
    }
}

fn tuple(dims: &[usize]) -> String {
    format!("({})", dims.iter().map(|dim| format!("{dim},")).collect::<Vec<_>>().join(" "))
}
