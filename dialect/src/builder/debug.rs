//! Printing, assertions and the profiler's ranges.

use super::{Builder, Carried, Combine, Value, carried::flatten, site::Built};
use crate::ops::{BeginRange, EndRange, Print};

impl Builder {
    /// Prints a line, with the next of `values` in place of each `{}`; `{{` and `}}` stand for braces.
    ///
    /// Vectors have one shape, and give a line for each element, with its coordinates in place of `{#}`, or else in
    /// brackets at the start. A warpgroup prints once; in lane code each lane prints.
    #[track_caller]
    pub fn print<'b>(&'b self, format: &str, values: impl Carried<'b>) {
        self.act(|site| {
            let values = flatten(&values).into_iter().map(|value| site.data(value).map(|_| value));
            site.op(Print::NAME, values.collect::<Built<Vec<_>>>()?).syntax("format", format.to_string()).effect();
            Ok(())
        });
    }

    /// Builds `body` as a range that the profiler times for each warpgroup, and gives what it returns. Ranges nest, and
    /// cost nothing unless the kernel is profiled.
    #[track_caller]
    pub fn range<R>(&self, name: &str, body: impl FnOnce() -> R) -> R {
        self.begin_range(name);
        let result = body();
        self.end_range();
        result
    }

    /// Opens a [range](Self::range), which [`Self::end_range`] must close in the same region.
    #[track_caller]
    pub fn begin_range(&self, name: &str) {
        self.site().op(BeginRange::NAME, []).syntax("name", name.to_string()).effect();
    }

    /// Closes the latest range that is open.
    #[track_caller]
    pub fn end_range(&self) {
        self.site().op(EndRange::NAME, []).effect();
    }

    /// Faults with `message` and this location unless every element of `condition` is true. The kernel carries on.
    #[track_caller]
    pub fn assert<'b>(&'b self, condition: Value<'b>, message: &str) {
        let checked = self.make(condition.ty(), |site| site.condition(condition).map(|_| condition));
        let all = checked.reduce(Combine::And, ..);
        self.act(|site| {
            site.check(all).map(|_| site.op("cf.assert", [all]).syntax("msg", message.to_string()).effect())
        });
    }
}
