//! Records the ranges of a profiled kernel in a [`RangeBuffer`].
//!
//! The state is two PTX registers that LLVM never sees, so no loop has to carry it: the word of the buffer that the
//! next event takes, and the word at which the events end. That is 0 in each lane that does not write. An event is a
//! few predicated instructions: a branch between two `wgmma` could make ptxas serialise them.

use mgpu_artifact::{RangeBuffer, RangeSite};
use mgpu_dialect::{
    Element, WARPGROUP_LANES,
    ir::{Op, Value},
    ops::BeginRange,
};
use rustc_hash::FxHashMap;

use super::{
    NvvmLowering,
    entry::{read_location, write_location},
};

/// A list of names with their locations, on the `llvm.func`. The PTX knows a range only by its position there.
const SITES: &str = "mgpu.ranges";

pub(super) struct Recorder<'m> {
    /// As [`RangeBuffer::params`].
    params: [Value<'m>; 3],
    sites: Vec<RangeSite>,
    positions: FxHashMap<RangeSite, usize>,
}

impl<'m> Recorder<'m> {
    pub(super) fn new(params: [Value<'m>; 3]) -> Self {
        Self { params, sites: Vec::new(), positions: FxHashMap::default() }
    }
}

pub(super) fn read_sites(function: Op<'_>) -> Option<Vec<RangeSite>> {
    let sites = function.attribute(SITES)?.as_array()?.into_iter().map(|site| {
        let [name, file, line, column] = site.as_array()?[..] else { return None };
        Some(RangeSite { name: name.as_string()?.into_owned(), location: read_location([file, line, column])? })
    });
    sites.collect()
}

/// Writes both clocks and the 32 bits of `word` at the address `at`, in the lane that writes.
const STAMP: &str = ".reg .b64 cycle, time, wide; @writes mov.u64 time, %globaltimer; @writes mov.u64 cycle, %clock64; \
                     cvt.u64.u32 wide, word; @writes st.global.b64 [at], cycle; @writes st.global.b64 [at+8], time; \
                     @writes st.global.b64 [at+16], wide;";

/// Writes the word that `compute` leaves in `low` and `high` to the buffer `$0`. Past the end it only counts, and the
/// count stops before it would wrap into the buffer again.
fn append(compute: &str) -> String {
    let most = u32::MAX - 1;
    format!(
        "{{ .reg .pred fits; .reg .b32 low, high; .reg .b64 word, at;\n\t\
         {compute}\n\t\
         setp.lt.u32 fits, %range_next, %range_end; mad.wide.u32 at, %range_next, 8, $0;\n\t\
         @fits st.global.v2.b32 [at], {{low, high}};\n\t\
         add.u32 %range_next, %range_next, 1; min.u32 %range_next, %range_next, {most}; }}"
    )
}

impl<'m> NvvmLowering<'_, 'm> {
    pub(super) fn start_recording(&self) {
        let Some(Recorder { params: [buffer, blocks, events], .. }) = self.recorder else { return };
        let ([x, y, _], [origin_y, origin_z]) = (self.parameters.grid, self.parameters.origin);
        let (head, frame) = (RangeBuffer::HEAD, RangeBuffer::HEAD + RangeBuffer::TAIL);
        let warpgroups = (self.kernel.threads() + WARPGROUP_LANES - 1) / WARPGROUP_LANES;
        let text = format!(
            ".reg .b32 %range_next, %range_end;\n\t\
             {{ .reg .pred writes; .reg .b32 word, group, events, size; .reg .b64 block, part, at;\n\t\
             mov.u32 word, %ctaid.z; cvt.u64.u32 part, word; add.u64 block, part, $6;\n\t\
             mov.u32 word, %ctaid.y; cvt.u64.u32 part, word; add.u64 part, part, $5;\n\t\
             mad.lo.u64 block, block, $4, part;\n\t\
             mov.u32 word, %ctaid.x; cvt.u64.u32 part, word; mad.lo.u64 block, block, $3, part;\n\t\
             rem.u32 word, $7, {WARPGROUP_LANES}; setp.eq.u32 writes, word, 0;\n\t\
             setp.lt.and.u64 writes, block, $1, writes;\n\t\
             cvt.u32.u64 word, block; div.u32 group, $7, {WARPGROUP_LANES}; mad.lo.u32 word, word, {warpgroups}, group;\n\t\
             cvt.u32.u64 events, $2; add.u32 size, events, {frame}; mul.lo.u32 word, word, size;\n\t\
             mad.wide.u32 at, word, 8, $0; add.u32 %range_next, word, {head};\n\t\
             add.u32 word, %range_next, events; selp.b32 %range_end, word, 0, writes;\n\t\
             mov.u32 word, %smid; {STAMP} }}"
        );
        // As for a fault, a second read of `%tid.x` could make ptxas take the loops to diverge.
        let operands = [buffer, blocks, events, x, y, origin_y, origin_z, self.thread()];
        self.ptx(&text, &["l", "l", "l", "l", "l", "l", "l", "r"], &operands).build();
    }

    pub(super) fn begin_range(&mut self, range: BeginRange<'m>) {
        let Some(Recorder { sites, positions, .. }) = &mut self.recorder else { return };
        let site = RangeSite { name: range.name(), location: range.0.source_location() };
        let position = *positions.entry(site).or_insert_with_key(|site| {
            sites.push(site.clone());
            sites.len() - 1
        });
        self.record(RangeBuffer::FIRST_NAME + position as u32);
    }

    pub(super) fn record(&self, code: u32) {
        let Some(Recorder { params: [buffer, ..], .. }) = self.recorder else { return };
        let above_code = 1u32 << RangeBuffer::CODE_BITS;
        let event = format!(
            "mov.u64 word, %clock64; mov.b64 {{low, high}}, word; mad.lo.u32 high, high, {above_code}, {code};"
        );
        self.ptx(&append(&event), &["l"], &[buffer]).build();
    }

    pub(super) fn record_entry(&self, block: [Value<'m>; 3]) {
        let Some(Recorder { params: [buffer, ..], .. }) = self.recorder else { return };
        self.record(RangeBuffer::ENTER);
        let ([x, y, z], [width, height, _]) = (block.map(|at| self.resize(at, Element::I64)), self.parameters.grid);
        let number = "mad.lo.u64 word, $3, $5, $2; mad.lo.u64 word, word, $4, $1; mov.b64 {low, high}, word;";
        self.ptx(&append(number), &["l"; 6], &[buffer, x, y, z, width, height]).build();
    }

    pub(super) fn finish_recording(&self) {
        let Some(Recorder { params: [buffer, ..], sites, .. }) = &self.recorder else { return };
        let text = format!(
            "{{ .reg .pred writes; .reg .b32 word; .reg .b64 at; setp.ne.u32 writes, %range_end, 0;\n\t\
             mad.wide.u32 at, %range_end, 8, $0; mov.b32 word, %range_next; {STAMP} }}"
        );
        self.ptx(&text, &["l"], &[*buffer]).build();
        let cx = self.e.cx();
        let write = |RangeSite { name, location }: &RangeSite| {
            let [file, line, column] = write_location(cx, location);
            cx.array(&[cx.string(name), file, line, column])
        };
        self.function.set_attribute(SITES, cx.array(&sites.iter().map(write).collect::<Vec<_>>()));
    }
}
