//! Ops that move and combine the elements of vectors. Transposing and reshaping apply to refs too.

use std::collections::BTreeMap;

use mgpu::Element;

use super::{
    Machine, Script, Tensor, Type, Value, list,
    numbers::{combined, from_real, narrowed, real},
    tensor::coordinates,
};
use crate::random::{SEED, bits};

fn without(all: &[i64], axes: &[usize]) -> Vec<i64> {
    (0..all.len()).filter(|dim| !axes.contains(dim)).map(|dim| all[dim]).collect()
}

fn numbers(m: &Machine, values: &[Value]) -> Vec<i64> {
    values.iter().map(|&value| m[value].scalar()).collect()
}

/// `whole`, with `part` over its last dimensions from `corner`.
fn overlaid(whole: &Tensor, part: &Tensor, corner: &[i64]) -> Tensor {
    let leading = whole.shape.len() - part.shape.len();
    Tensor::from_fn(&whole.shape, |at| {
        let within: Vec<_> = at.iter().enumerate().map(|(d, c)| c - corner.get(d).unwrap_or(&0)).collect();
        part.get(&within[leading..]).filter(|_| within[..leading].iter().all(|&c| c == 0)).unwrap_or(whole.at(at))
    })
}

/// Combines as a reduction does: floats are rounded only at the end.
fn accumulated(kind: &str, element: Element, a: i64, b: i64) -> i64 {
    let exact = combined(kind, element, a, b);
    if element.is_float() { exact } else { narrowed(element, exact) }
}

fn rounded(element: Element, tensor: Tensor) -> Tensor {
    Tensor::new(&tensor.shape, tensor.data.iter().map(|&n| narrowed(element, n)))
}

/// The third operand plus the products of the first two.
pub(super) fn contracted(maps: [&str; 3], element: Element, operands: [&Tensor; 3]) -> Tensor {
    // For each letter: its extent, and its stride in each operand.
    let mut loops = BTreeMap::new();
    for (side, (map, operand)) in maps.iter().zip(operands).enumerate() {
        for (d, letter) in map.chars().enumerate() {
            loops.entry(letter).or_insert((operand.shape[d] as usize, [0; 3])).1[side] =
                operand.shape[d + 1..].iter().product::<i64>() as usize;
        }
    }
    fn add(loops: &[(usize, [usize; 3])], is_float: bool, a: &[i64], b: &[i64], total: &mut [i64]) {
        match loops {
            [] if is_float => total[0] = from_real(real(total[0]) + real(a[0]) * real(b[0])),
            [] => total[0] = total[0].wrapping_add(a[0].wrapping_mul(b[0])),
            [(extent, [i, j, k]), inner @ ..] => {
                (0..*extent).for_each(|n| add(inner, is_float, &a[n * i..], &b[n * j..], &mut total[n * k..]))
            }
        }
    }
    let (mut total, loops) = (operands[2].clone(), loops.into_values().collect::<Vec<_>>());
    add(&loops, element.is_float(), &operands[0].data, &operands[1].data, &mut total.data);
    rounded(element, total)
}

impl Script {
    /// An op in which element `at` of the result is element `source(at)` of `value`.
    fn moved(
        &self,
        value: Value,
        shape: &[i64],
        text: &str,
        source: impl Fn(&Machine, &[i64]) -> Vec<i64> + 'static,
    ) -> Value {
        let ty = self.reshaped_type(value, shape);
        self.op(ty.clone(), &format!("{text} {ty}"), move |m| {
            Tensor::from_fn(&ty.shape, |at| m[value].at(&source(m, at)))
        })
    }

    pub fn pin(&self, value: Value, layout: &str) -> Value {
        let attributes = format!("{{layout = #mgpu.{layout}}}");
        self.generic_op(("mgpu.pin", &attributes), &[value], self.ty(value), move |m| m[value].clone())
    }

    pub fn iota(&self, element: Element, shape: &[i64], dim: usize) -> Value {
        let (ty, tensor) = (Type::data(element, shape), Tensor::from_fn(shape, |at| narrowed(element, at[dim])));
        match (element, shape) {
            (Element::Index, [_]) => self.generic_op(("vector.step", ""), &[], ty, move |_| tensor.clone()),
            _ => self.generic_op(("mgpu.iota", &format!("{{dim = {dim}}}")), &[], ty, move |_| tensor.clone()),
        }
    }

    pub fn broadcast(&self, value: Value, shape: &[i64]) -> Value {
        let from = self.ty(value);
        self.moved(value, shape, &format!("vector.broadcast {value} : {from} to"), move |_, at| {
            at[at.len() - from.shape.len()..].iter().zip(&from.shape).map(|(c, extent)| c % extent).collect()
        })
    }

    pub fn transpose(&self, value: Value, order: &[usize]) -> Value {
        let (from, order) = (self.ty(value), order.to_vec());
        let (value, text) = if from.suffix.is_some() {
            let (value, dims) =
                (self.loosened(value), |order: &mut dyn Iterator<Item = usize>| list(order.map(|d| format!("d{d}"))));
            (
                value,
                format!(
                    "memref.transpose {value} ({}) -> ({})",
                    dims(&mut (0..order.len())),
                    dims(&mut order.iter().copied())
                ),
            )
        } else {
            (value, format!("vector.transpose {value}, {order:?}"))
        };
        let ty = self.reshaped_type(value, &order.iter().map(|&d| from.shape[d]).collect::<Vec<_>>());
        self.op(ty.clone(), &format!("{text} : {} to {ty}", self.ty(value)), move |m| {
            let shape: Vec<_> = order.iter().map(|&d| m[value].shape[d]).collect();
            let source = |at: &[i64]| -> Vec<i64> {
                (0..at.len()).map(|dim| at[order.iter().position(|&d| d == dim).unwrap()]).collect()
            };
            Tensor { misplaced: m[value].misplaced, ..Tensor::from_fn(&shape, |at| m[value].at(&source(at))) }
        })
    }

    pub fn reshape(&self, value: Value, shape: &[i64]) -> Value {
        let name = if self.ty(value).suffix.is_some() { "mgpu.reshape" } else { "vector.shape_cast" };
        let (ty, shape) = (self.reshaped_type(value, shape), shape.to_vec());
        self.generic_op((name, ""), &[value], ty, move |m| Tensor { shape: shape.clone(), ..m[value].clone() })
    }

    /// Constants as literals, and the rest as operands.
    fn position(&self, position: &[Value]) -> String {
        let constants = self.constants.borrow();
        let spelt =
            |p: &Value| constants.iter().find(|(value, _)| value == p).map_or(p.to_string(), |(_, n)| n.to_string());
        list(position.iter().map(spelt))
    }

    pub fn extract(&self, value: Value, position: &[Value]) -> Value {
        let (from, position) = (self.ty(value), position.to_vec());
        let ty = Type::data(from.element, &from.shape[position.len()..]);
        let text = format!("vector.extract {value}[{}] : {ty} from {from}", self.position(&position));
        self.op(ty.clone(), &text, move |m| {
            Tensor::from_fn(&ty.shape, |at| m[value].at(&[&numbers(m, &position), at].concat()))
        })
    }

    pub fn insert(&self, part: Value, whole: Value, position: &[Value]) -> Value {
        let (ty, position) = (self.ty(whole), position.to_vec());
        let text = format!("vector.insert {part}, {whole}[{}] : {} into {ty}", self.position(&position), self.ty(part));
        self.op(ty, &text, move |m| overlaid(&m[whole], &m[part], &numbers(m, &position)))
    }

    pub fn slice(&self, value: Value, corner: &[i64], shape: &[i64]) -> Value {
        let attributes = format!("offsets = {corner:?}, sizes = {shape:?}, strides = {:?}", vec![1; shape.len()]);
        let (text, corner) =
            (format!("vector.extract_strided_slice {value} {{{attributes}}} : {} to", self.ty(value)), corner.to_vec());
        self.moved(value, shape, &text, move |_, at| at.iter().zip(&corner).map(|(c, corner)| c + corner).collect())
    }

    pub fn insert_slice(&self, part: Value, whole: Value, corner: &[i64]) -> Value {
        let (ty, corner) = (self.ty(whole), corner.to_vec());
        let attributes = format!("offsets = {corner:?}, strides = {:?}", vec![1; self.shape(part).len()]);
        let text =
            format!("vector.insert_strided_slice {part}, {whole} {{{attributes}}} : {} into {ty}", self.ty(part));
        self.op(ty, &text, move |m| overlaid(&m[whole], &m[part], &corner))
    }

    pub fn concat(&self, parts: &[Value], axis: usize) -> Value {
        let (mut ty, owned) = (self.ty(parts[0]), parts.to_vec());
        ty.shape[axis] = parts.iter().map(|&part| self.shape(part)[axis]).sum();
        self.generic_op(("mgpu.concat", &format!("{{axis = {axis}}}")), parts, ty.clone(), move |m| {
            let mut corner = vec![0; ty.shape.len()];
            owned.iter().fold(Tensor::from_fn(&ty.shape, |_| 0), |whole, &part| {
                let whole = overlaid(&whole, &m[part], &corner);
                corner[axis] += m[part].shape[axis];
                whole
            })
        })
    }

    pub fn take(&self, source: Value, positions: Value) -> Value {
        let ty = Type::data(self.element(source), &self.shape(positions));
        self.generic_op(("mgpu.take", ""), &[source, positions], ty, move |m| {
            Tensor::new(&m[positions].shape, m[positions].data.iter().map(|&position| m[source].at(&[position])))
        })
    }

    /// The first `count` of the integers `keys` in each line along `axis`, and of `carried` with them.
    pub fn sort(&self, [keys, carried]: [Value; 2], axis: usize, descending: bool, count: i64) -> [Value; 2] {
        let (mut shape, is_truth) = (self.shape(keys), self.element(keys) == Element::I1);
        let extent = std::mem::replace(&mut shape[axis], count);
        let results = [keys, carried].map(|value| self.fresh(Type::data(self.element(value), &shape)));
        let [from, to] = [[keys, carried], results].map(|values| list(values.map(|value| self.ty(value))));
        let flag = if descending { ", descending" } else { "" };
        let text = format!("\"mgpu.sort\"({keys}, {carried}) {{axis = {axis}{flag}}} : ({from}) -> ({to})");
        self.statement(&results, &text, move |m| {
            let moved = |at: &[i64], position| [&at[..axis], &[position], &at[axis + 1..]].concat();
            let mut orders = BTreeMap::new();
            let positions = Tensor::from_fn(&shape, |at| {
                let key = |&position: &i64| {
                    let key = m[keys].at(&moved(at, position)) & if is_truth { 1 } else { -1 };
                    if descending { !key } else { key }
                };
                orders.entry(moved(at, 0)).or_insert_with(|| {
                    let mut order = Vec::from_iter(0..extent);
                    order.sort_by_cached_key(key);
                    order
                })[at[axis] as usize]
            });
            for (result, source) in results.into_iter().zip([keys, carried]) {
                m.values[result.0] = Tensor::from_fn(&shape, |at| m[source].at(&moved(at, positions.at(at))));
            }
        });
        results
    }

    /// Between integers.
    pub fn bitcast(&self, value: Value, to: Element) -> Value {
        let Type { element: from, mut shape, .. } = self.ty(value);
        let last = shape.len() - 1;
        shape[last] = shape[last] * i64::from(from.bits()) / i64::from(to.bits());
        self.generic_op(("vector.bitcast", ""), &[value], Type::data(to, &shape), move |m| {
            let bits: Vec<_> =
                m[value].data.iter().flat_map(|n| (0..from.bits()).map(move |bit| n >> bit & 1)).collect();
            let number = |bits: &[i64]| narrowed(to, bits.iter().rev().fold(0, |n, bit| n << 1 | bit));
            Tensor::new(&shape, bits.chunks(to.bits() as usize).map(number))
        })
    }

    pub fn assemble(&self, elements: &[Value], shape: &[i64]) -> Value {
        let (ty, owned) = (Type::data(self.element(elements[0]), shape), elements.to_vec());
        self.generic_op(("vector.from_elements", ""), elements, ty.clone(), move |m| {
            Tensor::new(&ty.shape, numbers(m, &owned))
        })
    }

    pub fn disassemble(&self, value: Value) -> Vec<Value> {
        let ty = self.ty(value);
        let results: Vec<_> = coordinates(&ty.shape).map(|_| self.fresh(Type::data(ty.element, &[]))).collect();
        let owned = results.clone();
        self.statement(&results, &format!("vector.to_elements {value} : {ty}"), move |m| {
            owned.iter().enumerate().for_each(|(i, result)| m.values[result.0] = Tensor::new(&[], [m[value].data[i]]));
        });
        results
    }

    /// The shape that is left of `value` without `axes`.
    pub fn kept(&self, value: Value, axes: &[usize]) -> Vec<i64> {
        without(&self.shape(value), axes)
    }

    pub fn reduce(&self, kind: &'static str, value: Value, start: Value, axes: &[usize]) -> Value {
        let (from, to, axes) = (self.ty(value), self.ty(start), axes.to_vec());
        let text = match from.shape.len() {
            1 if axes == [0] => format!("vector.reduction <{kind}>, {value}, {start} : {from} into {to}"),
            _ => format!("vector.multi_reduction <{kind}>, {value}, {start} {axes:?} : {from} to {to}"),
        };
        self.op(to, &text, move |m| {
            let mut total = m[start].clone();
            for at in coordinates(&from.shape) {
                let slot = total.position(&without(&at, &axes)).unwrap();
                total.data[slot] = accumulated(kind, from.element, total.data[slot], m[value].at(&at));
            }
            rounded(from.element, total)
        })
    }

    /// The scan, and its last slice. Only an exclusive scan starts from `start`.
    pub fn scan(&self, kind: &'static str, value: Value, start: i64, axis: usize, inclusive: bool) -> [Value; 2] {
        let (ty, kept) = (self.ty(value), Type::data(self.element(value), &self.kept(value, &[axis])));
        // Upstream gives a vector of rank 0 where other ops give a scalar.
        let kept_text = if kept.shape.is_empty() { format!("vector<{}>", ty.element) } else { kept.to_string() };
        let (first, results) = (self.splat(ty.element, &[], start), [self.fresh(ty.clone()), self.fresh(kept.clone())]);
        let [scanned, last] = results;
        let attributes = format!("{{inclusive = {inclusive}, reduction_dim = {axis}}}");
        let text = format!(
            "{first}_all = vector.broadcast {first} : {} to {kept_text}\n\
             {scanned}, {last}_all = vector.scan <{kind}>, {value}, {first}_all {attributes} : {ty}, {kept_text}\n\
             {last} = vector.extract {last}_all[] : {kept} from {kept_text}",
            ty.element
        );
        self.compound(&results, &text, move |m| {
            let (mut all, mut totals) = (m[value].clone(), Tensor::from_fn(&kept.shape, |_| m[first].scalar()));
            let mut ends = totals.clone();
            for (i, at) in coordinates(&ty.shape).enumerate() {
                let slot = totals.position(&without(&at, &[axis])).unwrap();
                let (before, own) = (totals.data[slot], m[value].data[i]);
                totals.data[slot] =
                    if inclusive && at[axis] == 0 { own } else { accumulated(kind, ty.element, before, own) };
                all.data[i] = if inclusive { totals.data[slot] } else { before };
                ends.data[slot] = all.data[i];
            }
            (m.values[scanned.0], m.values[last.0]) = (rounded(ty.element, all), rounded(ty.element, ends));
        });
        results
    }

    /// `maps` names the dimensions of each operand by letters from `a`, as in `["ac", "cb", "ab"]`.
    pub fn contract(&self, maps: [&'static str; 3], a: Value, b: Value, start: Value) -> Value {
        self.contract_with(None, maps, a, b, start)
    }

    /// `flag` must not change the result.
    pub fn contract_with(
        &self,
        flag: Option<&str>,
        maps: [&'static str; 3],
        a: Value,
        b: Value,
        start: Value,
    ) -> Value {
        let (ty, letters) = (self.ty(start), || 'a'..=maps.concat().chars().max().unwrap());
        let spelt = maps.map(|map| format!("affine_map<({}) -> ({})>", list(letters()), list(map.chars())));
        let kinds = letters().map(|letter| if maps[2].contains(letter) { "\"parallel\"" } else { "\"reduction\"" });
        let attributes = format!("indexing_maps = [{}], iterator_types = [{}]", list(spelt), list(kinds));
        let (flag, types) = (flag.map_or(String::new(), |flag| format!(" {{{flag}}}")), self.types(&[a, b]));
        let text = format!("vector.contract {{{attributes}}} {a}, {b}, {start}{flag} : {types} into {ty}");
        self.op(ty.clone(), &text, move |m| contracted(maps, ty.element, [&m[a], &m[b], &m[start]]))
    }

    /// `mgpu.reduce`, whose combiner `write` writes.
    pub fn reduce_with(
        &self,
        values: &[Value],
        axis: usize,
        write: impl FnOnce(&[Value], &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (shape, kept, owned) = (self.shape(values[0]), self.kept(values[0], &[axis]), values.to_vec());
        let types = |shape: &[i64]| values.iter().map(|&v| Type::data(self.element(v), shape)).collect::<Vec<_>>();
        let body =
            self.region([types(&[]), types(&[])].concat(), |both| write(&both[..values.len()], &both[values.len()..]));
        let rest = format!("({{\n{}}}) {{axis = {axis}}}", self.block_text(&body));
        let text = self.generic("mgpu.reduce", values, &rest, &types(&kept).iter().collect::<Vec<_>>());
        self.results(types(&kept), &text, move |m| {
            let mut totals = vec![Tensor::from_fn(&kept, |_| 0); owned.len()];
            for at in coordinates(&shape) {
                let slot = totals[0].position(&without(&at, &[axis])).unwrap();
                let own = owned.iter().map(|&value| m[value].at(&at));
                let both: Vec<_> =
                    totals.iter().map(|total| total.data[slot]).chain(own).map(|n| Tensor::new(&[], [n])).collect();
                let next = if at[axis] == 0 { both[owned.len()..].to_vec() } else { body.run(m, both) };
                totals.iter_mut().zip(next).for_each(|(total, next)| total.data[slot] = next.scalar());
            }
            totals
        })
    }

    /// `mgpu.scan` of the maps `h -> factors * h + terms`, whose composition is not commutative.
    pub fn recurrence(&self, [factors, terms]: [Value; 2], axis: usize, reverse: bool) -> Vec<Value> {
        let (shape, element) = (self.shape(terms), self.element(terms));
        let body = self.region(vec![Type::data(element, &[]); 4], |it| {
            vec![self.arith("muli", it[0], it[2]), self.arith("addi", self.arith("muli", it[1], it[2]), it[3])]
        });
        let (ty, flag) = (self.ty(terms), if reverse { ", reverse" } else { "" });
        let rest = format!("({{\n{}}}) {{axis = {axis}{flag}}}", self.block_text(&body));
        let text = self.generic("mgpu.scan", &[factors, terms], &rest, &[&ty, &ty]);
        self.results(vec![ty; 2], &text, move |m| {
            let (mut a, mut h) = (m[factors].clone(), m[terms].clone());
            let (count, inner) = (a.data.len(), shape[axis + 1..].iter().product::<i64>() as usize);
            for step in (0..count).filter(|step| step / inner % shape[axis] as usize > 0) {
                let [i, before] = [step, step - inner].map(|i| if reverse { count - 1 - i } else { i });
                h.data[i] = narrowed(element, h.data[before].wrapping_mul(a.data[i]).wrapping_add(h.data[i]));
                a.data[i] = narrowed(element, a.data[before].wrapping_mul(a.data[i]));
            }
            vec![a, h]
        })
    }

    /// `mgpu.random`, in a subsequence that is a scalar.
    pub fn random(&self, subsequence: Value, positions: Value) -> Value {
        let (seed, shape) = (self.splat(Element::I64, &[], SEED), self.shape(positions));
        let ty = Type::data(Element::I32, &shape);
        self.generic_op(("mgpu.random", ""), &[seed, subsequence, positions], ty, move |m| {
            Tensor::from_fn(&shape, |at| (bits(m[subsequence].scalar(), m[positions].at(at)) as i32).into())
        })
    }

    /// The largest integer along `axis`, and its first position.
    pub fn argmax(&self, value: Value, axis: usize) -> Vec<Value> {
        self.reduce_with(&[value, self.iota(Element::I32, &self.shape(value), axis)], axis, |a, b| {
            let ties = self.arith("andi", self.compare("eq", a[0], b[0]), self.compare("slt", a[1], b[1]));
            let wins = self.arith("ori", self.compare("sgt", a[0], b[0]), ties);
            vec![self.select(wins, a[0], b[0]), self.select(wins, a[1], b[1])]
        })
    }
}
