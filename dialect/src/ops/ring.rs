//! Pipelines: rings of shared buffers, and the roles of the warpgroups that fill and take them.

use crate::ir::{Op, Value};

op! {
    /// The stages of a [pipeline](pipelines.md), of type `!mgpu.ring`. Each of `buffers` is an `mgpu.alloc` whose first
    /// dimension counts the stages, 1 to 32. A step uses the stage `step % stages`, with the step read as unsigned.
    ///
    /// `consumers` warpgroups of each block release each step. Without `consumers`, one warpgroup fills and takes, and
    /// its program order says when a stage is free. A fill is complete after `arrivals` arrivals, by default one for each
    /// buffer. `multicast` has a list for each buffer, which is empty or names an axis of the cluster: the blocks along
    /// it fill that buffer together. With `turns`, this many groups of `consumers` take turns, and each fill and take says
    /// whose turn it is; stages times turns are at most 32.
    ///
    /// The ring may be passed to helpers, but not through `scf` ops or selects.
    Ring = "mgpu.ring" {
        operands { buffers: Many Ref }
        attributes {
            consumers: Optional usize, arrivals: Optional usize, multicast: Optional Vec<Vec<usize>>, turns: Optional usize,
        }
        results: One,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!stages = memref<4x256xf32, #gpu.address_space<workgroup>>
func.func @four_stages(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !stages
  %ring = "mgpu.ring"(%buffer) {consumers = 1} : (!stages) -> !mgpu.ring
  return
}"#,
    }
}

op! {
    /// Waits until the stage of `step` is free, and starts an `mgpu.async_load` into each of its buffers. `sources` are
    /// the turn, if the ring has turns, and then a view of global memory for each buffer. A scalar after a view is what
    /// its elements outside read as.
    RingFill = "mgpu.ring_fill" {
        operands { ring: One Ring, step: One Offset, sources: Many Any => READS }
        attributes {}
        sync { Starts(Load), Releases }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!stages = memref<2x256xf32, #gpu.address_space<workgroup>>
!stage = memref<256xf32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
func.func @fetch(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %buffer = "mgpu.alloc"() : () -> !stages
  %ring = "mgpu.ring"(%buffer) : (!stages) -> !mgpu.ring
  "mgpu.ring_fill"(%ring, %c0, %x) : (!mgpu.ring, index, memref<256xf32>) -> ()
  %stage = "mgpu.ring_take"(%ring, %c0) : (!mgpu.ring, index) -> !stage
  return
}"#,
    }
}

op! {
    /// Waits until the stage of `step` is free, and leaves the fill to the author. It gives a view of each buffer, and
    /// then the barriers and the index on which the ring's `arrivals` are due: from `mgpu.async_load`, or from
    /// `mgpu.arrive` after stores.
    RingAcquire = "mgpu.ring_acquire" {
        operands { ring: One Ring, step: One Offset, turn: Optional Offset }
        attributes {}
        results: Many,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!stages = memref<2x256xf32, #gpu.address_space<workgroup>>
!stage = memref<256xf32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
func.func @ones() attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %ones = arith.constant dense<1.0> : vector<256xf32>
  %buffer = "mgpu.alloc"() : () -> !stages
  %ring = "mgpu.ring"(%buffer) : (!stages) -> !mgpu.ring
  %free, %full, %i = "mgpu.ring_acquire"(%ring, %c0) : (!mgpu.ring, index) -> (!stage, !mgpu.barriers<2>, index)
  "mgpu.store"(%ones, %free) : (vector<256xf32>, !stage) -> ()
  "mgpu.arrive"(%full, %i) : (!mgpu.barriers<2>, index) -> ()
  %stage = "mgpu.ring_take"(%ring, %c0) : (!mgpu.ring, index) -> !stage
  return
}"#,
    }
}

op! {
    /// Waits for the first fill of the stage of `step` that this warpgroup has not yet taken, and gives a view of each
    /// buffer. A warpgroup may hold several stages at once.
    RingTake = "mgpu.ring_take" {
        operands { ring: One Ring, step: One Offset, turn: Optional Offset }
        attributes {}
        sync { Completes(Load) }
        results: Many,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!stages = memref<2x256xf32, #gpu.address_space<workgroup>>
!stage = memref<256xf32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
func.func @copy(%x: memref<256xf32>, %y: memref<256xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %buffer = "mgpu.alloc"() : () -> !stages
  %ring = "mgpu.ring"(%buffer) : (!stages) -> !mgpu.ring
  "mgpu.ring_fill"(%ring, %c0, %x) : (!mgpu.ring, index, memref<256xf32>) -> ()
  %stage = "mgpu.ring_take"(%ring, %c0) : (!mgpu.ring, index) -> !stage
  "mgpu.copy"(%stage, %y) : (!stage, memref<256xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// Says that this warpgroup has finished with the stage of `step`, to every block that fills it. Products and
    /// asynchronous stores that read the stage must have been waited for. In a ring without `consumers` it does nothing.
    RingRelease = "mgpu.ring_release" {
        operands { ring: One Ring, step: One Offset }
        attributes {}
        sync { Releases }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!stages = memref<2x256xf32, #gpu.address_space<workgroup>>
!stage = memref<256xf32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
func.func @discard(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %buffer = "mgpu.alloc"() : () -> !stages
  %ring = "mgpu.ring"(%buffer) {consumers = 1} : (!stages) -> !mgpu.ring
  "mgpu.ring_fill"(%ring, %c0, %x) : (!mgpu.ring, index, memref<256xf32>) -> ()
  %stage = "mgpu.ring_take"(%ring, %c0) : (!mgpu.ring, index) -> !stage
  "mgpu.ring_release"(%ring, %c0) : (!mgpu.ring, index) -> ()
  return
}"#,
    }
}

op! {
    /// Warp specialisation: a region for each of two or more roles. `warpgroups` says how many run each, in the order of
    /// their numbers, and adds up to those of the block. A region may take one `index`, the warpgroup's number within its
    /// role, and ends in an empty `mgpu.yield`. It may use the values around it, and call helpers. Nothing waits for the
    /// other roles, at the start or at the end.
    ///
    /// `registers` gives each role's registers for each lane, as `mgpu.set_registers` does.
    Roles = "mgpu.roles" {
        operands {}
        attributes { warpgroups: Required Vec<usize>, registers: Optional Vec<usize> }
        results: Zero,
        regions: 2,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @three() attributes {mgpu.semantics = "warpgroup", mgpu.threads = 384} {
  "mgpu.roles"() ({
  ^bb0(%number: index):
    "mgpu.print"(%number) {format = "consumer {}"} : (index) -> ()
    "mgpu.yield"() : () -> ()
  }, {
    "mgpu.print"() {format = "producer"} : () -> ()
    "mgpu.yield"() : () -> ()
  }) {warpgroups = [2, 1], registers = [232, 40]} : () -> ()
  return
}"#,
    }
}

impl<'m> Ring<'m> {
    /// The ring that `user` fills, takes or releases, unless it comes through a helper that is not yet inlined.
    pub fn used_by(user: Op<'m>) -> Option<Self> {
        user.operand(0).defining_op().and_then(Self::of)
    }

    pub fn stages(self) -> i64 {
        self.0.operand(0).ty().as_ref().and_then(|buffer| buffer.extents[0]).expect("a verified buffer")
    }

    /// A warpgroup must see every phase of a barrier that it waits on, so each turn has its own for each stage.
    pub fn full_barriers(self) -> i64 {
        self.stages() * self.turns().unwrap_or(1) as i64
    }
}

impl<'m> RingFill<'m> {
    pub fn turn(self) -> Option<Value<'m>> {
        self.0.get_operand(2).filter(|first| !first.ty().is_memref())
    }

    /// Each view, with what its elements outside read as.
    pub fn views(self) -> Vec<(Value<'m>, Option<Value<'m>>)> {
        let sources = self.sources();
        let fill = |position: usize| sources.get(position + 1).copied().filter(|next| !next.ty().is_memref());
        let views = sources.iter().enumerate().filter(|(_, source)| source.ty().is_memref());
        views.map(|(position, &view)| (view, fill(position))).collect()
    }
}
