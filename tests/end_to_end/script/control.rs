//! Loops, branches, roles, helpers and inline regions.

use mgpu::Element;

use super::{Code, Machine, Script, Tensor, Type, Value, list, tensor::coordinates};

pub(super) struct Region {
    arguments: Vec<Value>,
    code: Code,
    yielded: Vec<Value>,
}

impl Region {
    pub fn run(&self, m: &mut Machine, arguments: Vec<Tensor>) -> Vec<Tensor> {
        self.arguments.iter().zip(arguments).for_each(|(argument, tensor)| m.values[argument.0] = tensor);
        self.code.steps.iter().for_each(|step| step(m));
        tensors(m, &self.yielded)
    }
}

fn tensors(m: &Machine, values: &[Value]) -> Vec<Tensor> {
    values.iter().map(|&value| m[value].clone()).collect()
}

/// A layout of the dialect.
#[derive(Clone, Copy, Debug)]
pub enum Held {
    Strided(i64),
    Wgmma,
}

impl Held {
    pub fn name(self) -> String {
        match self {
            Self::Strided(run) => format!("strided<{run}>"),
            Self::Wgmma => "wgmma".into(),
        }
    }

    /// The lane and register of each element, in row-major order.
    fn slots(self, shape: &[i64]) -> Vec<(i64, usize)> {
        let slot = |(e, at): (i64, Vec<i64>)| match (self, &at[..]) {
            (Self::Strided(v), _) => (e / v % 128, e / (128 * v) * v + e % v),
            (Self::Wgmma, &[r, c]) => {
                (r % 64 / 16 * 32 + r % 8 * 4 + c % 8 / 2, r / 64 * (shape[1] / 2) + c / 8 * 4 + r / 8 % 2 * 2 + c % 2)
            }
            _ => panic!("wgmma has rank 2"),
        };
        (0..).zip(coordinates(shape)).map(slot).map(|(lane, register)| (lane, register as usize)).collect()
    }
}

impl Script {
    pub(super) fn region(&self, types: Vec<Type>, write: impl FnOnce(&[Value]) -> Vec<Value>) -> Region {
        let (arguments, outer): (Vec<_>, _) = (types.into_iter().map(|ty| self.fresh(ty)).collect(), self.code.take());
        let yielded = write(&arguments);
        Region { arguments, code: self.code.replace(outer), yielded }
    }

    fn types_of(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    fn body_text(&self, region: &Region, terminator: &str) -> String {
        let lines = format!("{}{}", region.code.text, self.generic(terminator, &region.yielded, "", &[]));
        lines.lines().map(|line| format!("  {line}\n")).collect()
    }

    /// Of an `mgpu` op.
    pub(super) fn block_text(&self, region: &Region) -> String {
        format!("^bb0({}):\n{}", self.declare(&region.arguments), self.body_text(region, "mgpu.yield"))
    }

    pub(super) fn results(
        &self,
        types: Vec<Type>,
        text: &str,
        compute: impl Fn(&mut Machine) -> Vec<Tensor> + 'static,
    ) -> Vec<Value> {
        let results: Vec<_> = types.into_iter().map(|ty| self.fresh(ty)).collect();
        let owned = results.clone();
        self.statement(&results, text, move |m| {
            compute(m).into_iter().zip(&owned).for_each(|(tensor, result)| m.values[result.0] = tensor);
        });
        results
    }

    /// An `scf` op whose regions all end in `scf.yield`, but for the first of an `scf.while`.
    fn scf(
        &self,
        (name, attributes): (&str, &str),
        operands: &[Value],
        regions: &[&Region],
        results: &[Type],
    ) -> String {
        let text = |(i, region): (usize, &&Region)| {
            let terminator = if name == "scf.while" && i == 0 { "scf.condition" } else { "scf.yield" };
            format!("{{\n^bb0({}):\n{}}}", self.declare(&region.arguments), self.body_text(region, terminator))
        };
        let rest = format!("({}) {attributes}", list(regions.iter().enumerate().map(text)));
        self.generic(name, operands, &rest, &results.iter().collect::<Vec<_>>())
    }

    /// `scf.for` over a start, an end and a step.
    pub fn repeat(
        &self,
        range: [Value; 3],
        initial: &[Value],
        write: impl FnOnce(Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (types, initial) = (self.types_of(initial), initial.to_vec());
        let body = self.region([&[self.ty(range[0])], &types[..]].concat(), |all| write(all[0], &all[1..]));
        let text = self.scf(("scf.for", ""), &[&range[..], &initial].concat(), &[&body], &types);
        self.results(types, &text, move |m| {
            let [start, end, step] = range.map(|bound| m[bound].scalar());
            (start..end).step_by(step as usize).fold(tensors(m, &initial), |carried, counter| {
                body.run(m, [vec![Tensor::new(&[], [counter])], carried].concat())
            })
        })
    }

    /// `scf.while`. `test` gives the condition, and then what goes on to `body` or out.
    pub fn repeat_while(
        &self,
        initial: &[Value],
        test: impl FnOnce(&[Value]) -> Vec<Value>,
        body: impl FnOnce(&[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let (test, initial) = (self.region(self.types_of(initial), test), initial.to_vec());
        let types = self.types_of(&test.yielded[1..]);
        let body = self.region(types.clone(), body);
        self.results(types.clone(), &self.scf(("scf.while", ""), &initial, &[&test, &body], &types), move |m| {
            let mut tested = test.run(m, tensors(m, &initial));
            while tested.remove(0).scalar() != 0 {
                let next = body.run(m, tested);
                tested = test.run(m, next);
            }
            tested
        })
    }

    /// `scf.if` on an `i1`, or `scf.index_switch` with the one case 1. `write` is told which arm it writes.
    pub fn branch(&self, condition: Value, mut write: impl FnMut(bool) -> Vec<Value>) -> Vec<Value> {
        let [yes, no] = [true, false].map(|arm| self.region(Vec::new(), |_| write(arm)));
        let (types, is_switch) = (self.types_of(&yes.yielded), self.element(condition) == Element::Index);
        let text = match is_switch {
            true => self.scf(("scf.index_switch", "{cases = array<i64: 1>}"), &[condition], &[&no, &yes], &types),
            false => self.scf(("scf.if", ""), &[condition], &[&yes, &no], &types),
        };
        self.results(types, &text, move |m| {
            let holds = m[condition].scalar() == if is_switch { 1 } else { -1 };
            if holds { &yes } else { &no }.run(m, Vec::new())
        })
    }

    /// The first or the last warpgroup produces. The others consume, and each is given its number among them. At the
    /// outermost level only: there the evaluator can run all producers to their ends first.
    pub fn roles(&self, by_hand: bool, producer_is_first: bool, produce: impl FnOnce(), consume: impl FnOnce(Value)) {
        let (consumers, first_consumer) = (self.actors() - 1, i64::from(producer_is_first));
        let producer = if producer_is_first { 0 } else { consumers };
        let produces = self.region(Vec::new(), |_| {
            produce();
            Vec::new()
        });
        let consumes = self.region(vec![Type::data(Element::Index, &[])], |number| {
            consume(number[0]);
            Vec::new()
        });
        let text = if by_hand {
            let (actor, number) = (self.actor(), consumes.arguments[0]);
            let (holds, first) = (self.compare("eq", actor, self.index(producer)), self.index(first_consumer));
            let [yes, no] = [&produces, &consumes].map(|region| self.body_text(region, "scf.yield"));
            format!("{number} = arith.subi {actor}, {first} : index\nscf.if {holds} {{\n{yes}}} else {{\n{no}}}")
        } else {
            let mut roles = [(&consumes, consumers), (&produces, 1)];
            roles.rotate_left(first_consumer as usize);
            let regions = list(roles.map(|(region, _)| format!("{{\n{}}}", self.block_text(region))));
            let rest = format!("({regions}) {{warpgroups = {:?}}}", roles.map(|(_, count)| count));
            self.generic("mgpu.roles", &[], &rest, &[])
        };
        self.evaluate_only(move |m| {
            if m.thread / 128 == producer {
                produces.run(m, Vec::new());
            }
        });
        self.append(&text, move |m| {
            if m.thread / 128 != producer {
                consumes.run(m, vec![Tensor::new(&[], [m.thread / 128 - first_consumer])]);
            }
        });
    }

    pub fn assert(&self, holds: Value) {
        self.statement(&[], &format!("cf.assert {holds}, \"{holds}\""), move |m| m.faulted |= m[holds].scalar() == 0);
    }

    /// Calls a helper, which must use nothing but its arguments.
    pub fn call(&self, operands: &[Value], write: impl FnOnce(&[Value]) -> Vec<Value>) -> Vec<Value> {
        let (body, owned) = (self.region(self.types_of(operands), write), operands.to_vec());
        let (name, results) = (format!("@helper{}", body.arguments[0].0), self.types(&body.yielded));
        let (params, code) = (self.declare(&body.arguments), self.body_text(&body, "func.return"));
        if self.next_cut().is_none() {
            *self.helpers.borrow_mut() += &format!("func.func private {name}({params}) -> ({results}) {{\n{code}}}\n");
        }
        let text = format!("func.call {name}({}) : ({}) -> ({results})", list(operands), self.types(operands));
        self.results(self.types_of(&body.yielded), &text, move |m| body.run(m, tensors(m, &owned)))
    }

    /// `mgpu.inline` of a tile and some refs. `write` gets the registers and the refs, and gives new registers.
    pub fn inline(
        &self,
        tile: Value,
        [from, to]: [Held; 2],
        refs: &[Value],
        write: impl FnOnce(Value, &[Value]) -> Value,
    ) -> Value {
        let (shape, refs) = (self.shape(tile), refs.to_vec());
        let registers = Type::data(self.element(tile), &[shape.iter().product::<i64>() / 128]);
        let body =
            self.region([vec![registers.clone()], self.types_of(&refs)].concat(), |all| vec![write(all[0], &all[1..])]);
        let layouts =
            [from.name()].into_iter().chain(refs.iter().map(|_| "ref".into())).map(|name| format!("#mgpu.{name}"));
        let attributes = format!("arg_layouts = [{}], result_layouts = [#mgpu.{}]", list(layouts), to.name());
        let (rest, ty) =
            (format!("({{\n{}}}) {{{attributes}}}", self.block_text(&body)), self.element(body.yielded[0]));
        self.generic_op(("mgpu.inline", &rest), &[&[tile], &refs[..]].concat(), Type::data(ty, &shape), move |m| {
            let mut lanes = vec![Tensor::from_fn(&registers.shape, |_| 0); 128];
            for ((lane, register), &n) in from.slots(&shape).into_iter().zip(&m[tile].data) {
                lanes[lane as usize].data[register] = n;
            }
            let first = m.thread;
            for (thread, own) in (first..).zip(&mut lanes) {
                m.thread = thread;
                *own = body.run(m, [vec![own.clone()], tensors(m, &refs)].concat()).remove(0);
            }
            m.thread = first;
            Tensor::new(
                &shape,
                to.slots(&shape).into_iter().map(|(lane, register)| lanes[lane as usize].data[register]),
            )
        })
    }

    /// Assembly that takes the address of `cell`, an `i32`, and exchanges its contents with `value`.
    pub fn exchange_by_assembly(&self, cell: Value, value: Value) -> Value {
        let (pointer, space, constraint) =
            if self.is_shared(cell) { ("!llvm.ptr<3>", "shared", "r") } else { ("!llvm.ptr<1>", "global", "l") };
        let result = self.fresh(self.ty(value));
        let text = format!(
            "{result}_at = \"mgpu.address\"({cell}) : ({}) -> {pointer}\n\
             {result} = llvm.inline_asm \"{{ .reg .b32 t; ld.{space}.b32 t, [$1]; st.{space}.b32 [$1], $2; mov.b32 $0, t; }}\", \
             \"=r,{constraint},r\" {result}_at, {value} : ({pointer}, i32) -> i32",
            self.ty(cell)
        );
        self.compound(&[result], &text, move |m| {
            let (address, new) = (m[cell].scalar() as usize, m[value].scalar());
            m.values[result.0] = Tensor::new(&[], [std::mem::replace(&mut m.memory[address], new)]);
        });
        result
    }
}
