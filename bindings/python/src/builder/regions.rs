//! The builder's calls that take closures, whose bodies are Python functions here.

use std::cell::Cell;
use std::rc::Rc;

use mgpu::Element;
use mgpu::builder::{Consumer, Handle, Layout, Operand, Origin, Ref, Role, Roles, Run, Stages, Value};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arguments::{Argument, Outcome};
use super::session::Call;

pub type Body<'py> = Bound<'py, PyAny>;
pub type Handles<'b> = Vec<Handle<'b>>;

impl<'b, 'py> Call<'_, 'b, 'py> {
    /// Calls `body` with the tuple `args`. After an error it gives `None`, and the call then raises that error.
    pub fn enter<T: Argument<'b, 'py>>(&self, body: &Body<'py>, args: impl Outcome<'b>) -> Option<T> {
        self.attempt(|| self.read(&body.call1(args.write(self)?.cast_into::<PyTuple>()?)?))
    }

    pub fn run(&self, body: &Body<'py>, args: impl Outcome<'b>) {
        self.enter::<Body<'py>>(body, args);
    }

    /// For a body that gives handles.
    pub fn handles(&self, body: &Body<'py>, args: impl Outcome<'b>) -> Handles<'b> {
        self.enter(body, args).unwrap_or_default()
    }

    pub fn while_loop(&self, initial: Handles<'b>, condition: &Body<'py>, body: &Body<'py>) -> Handles<'b> {
        let holds = |carried| self.enter(condition, (carried,)).unwrap_or_else(|| self.b.constant(Element::I1, false));
        self.b.while_loop(initial, holds, |carried| self.handles(body, (carried,)))
    }

    pub fn inline(
        &self,
        operands: Handles<'b>,
        layouts: &[Layout],
        results: &[(Layout, Vec<i64>)],
        body: &Body<'py>,
    ) -> Handles<'b> {
        let results: Vec<_> = results.iter().map(|(layout, shape)| (*layout, &shape[..])).collect();
        self.b.inline(operands, layouts, &results, |shares| self.handles(body, (shares,)))
    }

    /// Each is its warpgroups, its registers and its body.
    pub fn roles(&self, roles: &[(usize, Option<usize>, Body<'py>)]) {
        let roles = roles.iter().map(|(warpgroups, registers, body)| {
            Role::new(*warpgroups, |number| self.run(body, (number,))).registers(*registers)
        });
        self.b.roles(roles);
    }

    /// The views that `sources` gives for a step of a pipeline.
    pub fn sources(&self, sources: &Body<'py>, step: Value<'b>) -> Vec<Origin<'b>> {
        self.enter(sources, (step,)).unwrap_or_default()
    }

    /// The body of a pipeline's loop.
    pub fn step(&self, body: &Body<'py>) -> impl FnOnce(Value<'b>, &[Ref<'b>], Handles<'b>) -> Handles<'b> {
        move |step, buffers, carried| self.handles(body, (step, buffers.to_vec(), carried))
    }

    pub fn specialized_pipeline(
        &self,
        stages: &Stages,
        registers: Option<(usize, usize)>,
        turns: bool,
        [produce, consume]: [&Body<'py>; 2],
    ) {
        let roles = registers
            .map_or_else(Roles::default, |(producer, consumer)| Roles::default().registers(producer, consumer));
        // The builder reads neither side again, so each role gives back the side that it began with.
        let within = |body, side: Handle<'b>| self.run(body, (side,));
        self.b.specialized_pipeline(
            stages,
            if turns { roles.taking_turns() } else { roles },
            |producer| {
                let side = Handle::Producer(producer);
                within(produce, side.clone());
                let Handle::Producer(producer) = side else { unreachable!("it was made as one") };
                producer
            },
            |consumer| {
                let side = Handle::Consumer(consumer);
                within(consume, side.clone());
                let Handle::Consumer(consumer) = side else { unreachable!("it was made as one") };
                consumer
            },
        );
    }

    pub fn in_turn(&self, mut consumer: Consumer<'b>, count: Operand<'b>, work: &Body<'py>) -> Consumer<'b> {
        consumer.in_turn(count, |run| self.run(work, (Rc::new(Cell::new(Some(run))),)));
        consumer
    }

    pub fn fold_run(
        &self,
        run: &Cell<Option<Run<'b>>>,
        initial: Handles<'b>,
        body: &Body<'py>,
    ) -> PyResult<Handles<'b>> {
        let run = run.take().ok_or_else(|| self.refuse("a run is worked through twice", "call its `fold` once"))?;
        Ok(run.fold(initial, self.step(body)))
    }
}
