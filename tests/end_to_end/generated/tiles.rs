//! Random ops on values. Floats stay multiples of 1/8 from -4 to 4, so that no order of summing can change a result.
//! Those of 8 bits stay whole, since the tensor cores keep only about 14 bits of their sums.

use mgpu::Element;

use super::Generator;
use crate::script::Value;

const INTEGER_KINDS: [&str; 10] = ["add", "add", "mul", "minsi", "minui", "maxsi", "maxui", "and", "or", "xor"];
const FLOAT_KINDS: [&str; 5] = ["minimumf", "maximumf", "minnumf", "maxnumf", "add"];

impl Generator<'_> {
    /// Any vector, now and then in a pinned layout.
    pub(super) fn tile(&self) -> Value {
        let known = self.reuse(|value| !self.s.shape(value).is_empty()).filter(|_| !self.one_in(6));
        self.maybe_pinned(known.unwrap_or_else(|| self.s.input(self.element(), &self.shape())))
    }

    pub(super) fn maybe_pinned(&self, value: Value) -> Value {
        let shape = self.s.shape(value);
        if self.s.per_lane
            || shape.is_empty()
            || !self.one_in(if self.s.is_plain { 30 } else { 3 })
            || self.s.is_plain && !self.fits_in_shared(&shape)
        {
            return value;
        }
        let count: i64 = shape.iter().product();
        let (mut next, mut copies) = (vec![1; shape.len()], 0);
        let mut bit = |_| {
            let open: Vec<_> = (0..shape.len()).filter(|&d| next[d] < shape[d]).collect();
            if open.is_empty() || copies < 2 && self.one_in(8) {
                copies += 1;
                return "same".to_string();
            }
            let d = self.among(&open);
            let weight =
                next[d] * if count >> copies <= 256 || next[d] == 1 { self.among(&[1, 1, 1, 2, 3, 4]) } else { 1 };
            next[d] = 2 * weight;
            format!("d{d}<{weight}>")
        };
        let mut bits: Vec<_> = (0..7).map(&mut bit).collect();
        if self.one_in(2) {
            bits = self.shuffled(7).into_iter().map(|i| bits[i].clone()).collect();
        }
        let layout = match shape[..] {
            [rows, columns] if rows % 64 == 0 && columns % 8 == 0 && self.one_in(2) => "wgmma".into(),
            _ if count % 128 == 0 && self.one_in(2) => format!("strided<{}>", self.among(&[1, count / 128])),
            _ => format!("lanes<{}>", bits.join(", ")),
        };
        self.s.pin(value, &layout)
    }

    /// A float without its fraction.
    pub(super) fn whole(&self, value: Value) -> Value {
        let (s, element) = (self.s, self.s.element(value));
        if s.fractions && element.bits() > 8 { s.cast(s.cast(value, Element::I32, true), element, true) } else { value }
    }

    fn converted(&self, value: Value, to: Element) -> Value {
        let s = self.s;
        if to.is_float() && to.bits() == 8 && s.element(value).is_float() {
            return s.cast(self.whole(value), to, true);
        }
        if !to.is_float() || s.element(value).is_float() {
            return s.cast(value, to, self.one_in(2));
        }
        let wide = s.cast(value, Element::I32, true);
        s.cast(s.arith("remsi", wide, s.like(wide, 5)), to, true)
    }

    /// A value of this type: an earlier one, cut or repeated to fit, or else a fresh one.
    pub(super) fn fitted(&self, element: Element, shape: &[i64]) -> Value {
        let (s, count) = (self.s, shape.iter().product::<i64>());
        let alike = self.reuse(|value| s.shape(value) == shape).filter(|_| !self.one_in(4));
        let value = match (alike, self.below(6)) {
            (Some(value), _) => value,
            (None, 0) if shape.is_empty() => self.computed(),
            (None, 0) => s.arith(
                "addi",
                s.iota(Element::Index, shape, self.below(shape.len())),
                s.broadcast(self.computed(), shape),
            ),
            (None, 1 | 2) if !shape.is_empty() => {
                let tile = self.tile();
                let have = s.shape(tile).iter().product::<i64>();
                let flat = s.reshape(tile, &[have]);
                let enough = if have >= count {
                    flat
                } else {
                    s.reshape(s.broadcast(flat, &[count / have + 1, have]), &[(count / have + 1) * have])
                };
                s.reshape(s.slice(enough, &[self.between(0..=s.shape(enough)[0] - count)], &[count]), shape)
            }
            (None, 3) if self.one_in(4) => s.splat(element, shape, self.between(-4..=4)),
            _ => s.input(element, shape),
        };
        self.maybe_pinned(self.converted(value, element))
    }

    /// A value of the type of `value` that depends on it.
    pub(super) fn mixed(&self, value: Value) -> Value {
        let (s, element, shape) = (self.s, self.s.element(value), self.s.shape(value));
        let other = self.fitted(element, &shape);
        match self.below(5) {
            0 => s.select(self.fitted(Element::I1, &shape), value, other),
            1 => {
                let predicates =
                    if element.is_float() { ["oeq", "une", "olt", "oge"] } else { ["eq", "ule", "slt", "sge"] };
                s.select(s.compare(self.among(&predicates), value, other), other, value)
            }
            _ if element.is_float() => {
                let name = self.among(&["addf", "subf", "mulf"]);
                let result = s.arith(name, value, if name == "mulf" { self.whole(other) } else { other });
                s.arith("minimumf", s.arith("maxnumf", result, s.like(value, -4)), s.like(value, 4))
            }
            _ => s.arith(self.among(&["addi", "subi", "xori", "muli"]), value, other),
        }
    }

    pub(super) fn kind(&self, element: Element) -> &'static str {
        match element {
            Element::F8E4M3 | Element::F8E5M2 => self.among(&FLOAT_KINDS[..4]),
            _ if element.is_float() => self.among(&[self.among(&FLOAT_KINDS), "add"]),
            _ => self.among(&INTEGER_KINDS),
        }
    }

    /// A sum of floats may be large, so it goes on as an integer: in 64ths, the unit of a product of two floats.
    pub(super) fn keep_sum(&self, sum: Value) {
        let (s, element) = (self.s, self.s.element(sum));
        if !element.is_float() {
            return self.keep(sum);
        }
        let has_fraction = s.fractions && element.bits() > 8;
        self.note_if(has_fraction, "floats: sum of fractions");
        let sum = if has_fraction && element.bits() < 32 { s.cast(sum, Element::F32, true) } else { sum };
        self.keep(s.cast(if has_fraction { s.arith("mulf", sum, s.like(sum, 64)) } else { sum }, Element::I32, true));
    }

    /// A chain of ops that each round once, on floats of any size. Only the output sees its result. A product and a sum
    /// may be neighbours, since nothing may fuse them without `fastmath`.
    pub(super) fn rounding(&self) {
        let (s, shape) = (self.s, self.shape());
        let floats: Vec<_> =
            crate::harness::ordinary_elements().into_iter().filter(|element| element.is_float()).collect();
        let step = |value: Value, _| {
            let element = s.element(value);
            if self.one_in(3) {
                let to =
                    self.among(&floats.iter().copied().filter(|to| to.bits() != element.bits()).collect::<Vec<_>>());
                self.note_if(to.bits() < element.bits(), "floats: narrowing that rounds");
                return s.cast(value, to, true);
            }
            let name = self.among(&["addf", "subf", "mulf", "mulf", "divf"]);
            self.note_if(true, "floats: arithmetic that rounds");
            s.arith(name, value, self.maybe_pinned(s.arbitrary(element, &shape)))
        };
        s.output((0..self.between(1..=3)).fold(s.arbitrary(self.among(&floats), &shape), step));
    }

    pub(super) fn compute(&self) {
        let (s, tile) = (self.s, self.tile());
        let (element, shape) = (s.element(tile), s.shape(tile));
        let (rank, count, axis) = (shape.len(), shape.iter().product::<i64>(), self.below(shape.len()));
        let part: Vec<_> =
            shape.iter().map(|&extent| self.among(&[extent, self.between(1..=extent), (extent + 1) / 2])).collect();
        let corner: Vec<_> =
            (0..rank).map(|d| self.among(&[shape[d] - part[d], self.between(0..=shape[d] - part[d])])).collect();
        let position = || shape[..=axis].iter().map(|&extent| self.position(extent)).collect::<Vec<_>>();
        let result = match self.below(22) {
            0 => s.transpose(tile, &self.shuffled(rank)),
            1 => {
                let factor = self.among(&(1..=count).filter(|n| count % n == 0).collect::<Vec<_>>());
                s.reshape(
                    tile,
                    &self.among(&[vec![count], vec![factor, count / factor], vec![factor, 1, count / factor]]),
                )
            }
            2 => s.extract(tile, &position()),
            3 => s.insert(self.fitted(element, &shape[axis + 1..]), tile, &position()),
            4 => s.slice(tile, &corner, &part),
            5 => s.insert_slice(self.fitted(element, &part[axis..]), tile, &corner),
            6 if 2 * count <= self.room => {
                let other = [&shape[..axis], &part[axis..=axis], &shape[axis + 1..]].concat();
                s.concat(&[self.fitted(element, &other), tile], axis)
            }
            7 => {
                let thin: Vec<_> = shape[axis..].iter().map(|&extent| self.among(&[1, extent])).collect();
                self.keep(s.broadcast(self.fitted(element, &thin), &shape));
                self.mixed(tile)
            }
            8 => {
                let noise = self.fitted(Element::Index, &part[..1]);
                s.take(s.reshape(tile, &[count]), s.arith("remui", noise, s.like(noise, count)))
            }
            9 if !element.is_float() && element != Element::Index => {
                let fits = |to: &Element| {
                    let [from, to] = [element, *to].map(|element| i64::from(element.bits()));
                    shape[rank - 1] * from % to == 0 && count * from / to <= count.max(2 * self.room)
                };
                let widths = [Element::I1, Element::I4, Element::I8, Element::I16, Element::I32, Element::I64];
                s.bitcast(tile, self.among(&widths.into_iter().filter(fits).collect::<Vec<_>>()))
            }
            10..=12 => {
                let axes: Vec<_> = (0..rank).filter(|&d| d == axis || self.one_in(3)).collect();
                let tile = if element == Element::I8 { s.cast(tile, self.integer(), self.one_in(2)) } else { tile };
                let start = self.fitted(s.element(tile), &s.kept(tile, &axes));
                return self.keep_sum(s.reduce(self.kind(s.element(tile)), tile, start, &axes));
            }
            13 | 14 => {
                let results = s.scan(self.kind(element), tile, self.between(-2..=2), axis, self.one_in(2));
                return results.into_iter().for_each(|result| self.keep_sum(result));
            }
            15 => {
                return s
                    .argmax(self.converted(tile, self.integer()), axis)
                    .into_iter()
                    .for_each(|result| self.keep(result));
            }
            16 if rank == 2 && element.bits() >= 8 && shape[1] <= 128 => {
                let columns = self.between(1..=(self.room / shape[0].max(shape[1])).clamp(1, 9));
                let total = if element.is_float() { Element::F32 } else { self.among(&[element, Element::I64]) };
                let total = if matches!(element, Element::Index | Element::F64) { element } else { total };
                let (other, start) =
                    (self.fitted(element, &[columns, shape[1]]), self.fitted(total, &[shape[0], columns]));
                return self.keep_sum(s.contract(["ac", "bc", "ab"], tile, other, start));
            }
            17 if count <= 24 => {
                let elements = s.disassemble(tile);
                s.assemble(&self.shuffled(elements.len()).into_iter().map(|i| elements[i]).collect::<Vec<_>>(), &shape)
            }
            18 if count <= if s.per_lane { 32 } else { 512 } => {
                let (keys, first) = (self.converted(tile, self.integer()), part[axis]);
                return s.sort([keys, tile], axis, self.one_in(2), first).into_iter().for_each(|it| self.keep(it));
            }
            19 => {
                let (step, start) = (self.among(&[1, 2, count - 1]), self.between(0..=count));
                let steps = s.iota(Element::Index, &[count], 0);
                let positions = s.arith("addi", s.arith("muli", steps, s.like(steps, step)), s.like(steps, start));
                s.take(s.reshape(tile, &[count]), s.arith("remui", positions, s.like(steps, count)))
            }
            20 => {
                let terms = self.converted(tile, self.integer());
                let results = s.recurrence([self.fitted(s.element(terms), &shape), terms], axis, self.one_in(2));
                return results.into_iter().for_each(|result| self.keep(result));
            }
            21 if count <= 1024 => {
                let steps = s.iota(Element::I64, &shape, self.among(&[axis, rank - 1]));
                let start = if self.one_in(3) {
                    self.fitted(Element::I64, &shape)
                } else {
                    s.like(steps, self.among(&[0, -8, 2]))
                };
                s.random(self.fitted(Element::I64, &[]), self.maybe_pinned(s.arith("addi", steps, start)))
            }
            _ => self.mixed(tile),
        };
        self.keep(result);
    }
}
