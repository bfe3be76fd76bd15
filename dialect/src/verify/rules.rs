//! Each op's own rules, given that it has the operands, attributes and blocks that it declares.

use super::{Verdict, access, grid, hopper, index, ring, tile, upstream};
use crate::{
    Element,
    attributes::FaultName,
    ir::{Op, Space, Type, Value},
    ops::{Fault, FormatPiece, Kind, Print, Yield},
};

pub(super) fn check<'m>(op: Op<'m>, kind: Kind<'m>) -> Verdict {
    match kind {
        Kind::Index(view) => index::index(view),
        Kind::Reshape(view) => index::reshape(view),
        Kind::Reinterpret(view) => index::reinterpret(view),
        Kind::Local(local) => access::local(local),
        Kind::Table(table) => access::table(table),
        Kind::IsAligned(test) => index::is_aligned(test),
        Kind::View(view) => index::view(view),
        Kind::Stride(stride) => index::stride(stride),
        Kind::Address(address) => index::address(address),
        Kind::Load(load) => access::load(load),
        Kind::Store(store) => access::store(store),
        Kind::Atomic(atomic) => access::atomic(atomic),
        Kind::Alloc(alloc) => access::alloc(alloc).and_then(|()| hopper::tiling(alloc)),
        Kind::Copy(copy) => access::copy(copy),
        Kind::Read(read) => access::read(read),
        Kind::Write(write) => access::write(write),
        Kind::Update(update) => access::update(update),
        Kind::Redux(redux) => tile::redux(redux),
        Kind::Reduce(reduce) => tile::reduce(reduce),
        Kind::Scan(scan) => tile::scan(scan),
        Kind::Sort(sort) => tile::sort(sort),
        Kind::BitonicSort(sort) => tile::bitonic_sort(sort),
        Kind::ElementwisePtx(ptx) => tile::elementwise_ptx(ptx),
        Kind::Random(random) => tile::random(random),
        Kind::Iota(iota) => tile::iota(iota),
        Kind::Concat(concat) => tile::concat(concat),
        Kind::Take(take) => tile::take(take),
        Kind::Pin(pin) => tile::pin(pin),
        Kind::Convert(convert) => result_is(op, convert.value().ty()),
        Kind::Saturate(saturate) => tile::saturate(saturate),
        Kind::Yield(end) => terminator(end),
        Kind::WarpgroupId(_) => result_is(op, op.cx().scalar(Element::Index)),
        Kind::TestPhase(_) => result_is(op, op.cx().scalar(Element::I1)),
        Kind::Print(line) => print(line),
        Kind::Fault(record) => fault(record),
        Kind::AsyncLoad(load) => hopper::async_load(load),
        Kind::AsyncStore(store) => hopper::async_store(store),
        Kind::WaitStores(wait) => hopper::pending(op, wait.pending()),
        Kind::Prefetch(_) => hopper::prefetch(op),
        Kind::TensorMap(map) => hopper::tensor_map(map),
        Kind::TmaLoad(load) => hopper::directed(op, Space::Global).and(hopper::placement(
            op,
            load.map(),
            &load.coordinates(),
            &load.axes(),
        )),
        Kind::TmaStore(store) => hopper::directed(op, Space::Shared)
            .and(hopper::tma_reduction(op, store.reduce()))
            .and(hopper::placement(op, store.map(), &store.coordinates(), &store.axes())),
        Kind::TmaPrefetch(hint) => {
            hopper::prefetch(op).and(hopper::placement(op, hint.map(), &hint.coordinates(), &hint.axes()))
        }
        Kind::LaneCopy(copy) => {
            hopper::directed(op, Space::Global).and(access::check_fill(op, copy.fill(), copy.from()))
        }
        Kind::EndCopies(end) => hopper::end_copies(end),
        Kind::Wgmma(wgmma) => hopper::wgmma(wgmma),
        Kind::WgmmaWait(wait) => hopper::wgmma_wait(wait),
        Kind::Barriers(barriers) => hopper::barriers(barriers),
        Kind::SetRegisters(set) => hopper::register_count(op, set.count()),
        Kind::ConsumerBarrier(barrier) => hopper::consumer_barrier(barrier),
        Kind::Ring(stages) => ring::ring(stages),
        Kind::RingFill(fill) => ring::fill(fill),
        Kind::Roles(roles) => ring::roles(roles),
        Kind::EachWarp(_) => each_warp(op),
        Kind::RingAcquire(_) | Kind::RingTake(_) | Kind::RingRelease(_) | Kind::EnterBlock(_) => Ok(()),
        Kind::LogicalGrid(extent) => grid::logical_grid(extent),
        Kind::Peer(peer) => hopper::peer(peer),
        Kind::Signal(_) | Kind::Await(_) => hopper::semaphore(op),
        Kind::Inline(_)
        | Kind::UseScratch(_)
        | Kind::KeepFactor(_)
        | Kind::WarpgroupBarrier(_)
        | Kind::Arrive(_)
        | Kind::Wait(_)
        | Kind::ProxyFence(_)
        | Kind::CommitStores(_)
        | Kind::BeginFallback(_)
        | Kind::EndFallback(_)
        | Kind::ClusterBarrier(_)
        | Kind::AwaitPreviousKernel(_)
        | Kind::AdmitNextKernel(_)
        | Kind::BeginRange(_)
        | Kind::EndRange(_) => Ok(()),
        Kind::Upstream(kind) => upstream::check(op, kind),
    }
}

pub(super) fn has_type<'m>(op: Op<'m>, what: &str, value: Value<'m>, expected: Type<'m>) -> Verdict {
    require!(op, value.ty() == expected, "{what} of `{}` must be `{expected}`, found `{}`", op.name(), value.ty());
    Ok(())
}

pub(super) fn result_is<'m>(op: Op<'m>, expected: Type<'m>) -> Verdict {
    has_type(op, "the result", op.result(0), expected)
}

fn terminator(Yield(op): Yield<'_>) -> Verdict {
    // A block that ends in the wrong terminator is reported with its op.
    require!(op, op.next().is_none(), "`mgpu.yield` must be the last op in the region of an `mgpu` op");
    Ok(())
}

fn each_warp(op: Op<'_>) -> Verdict {
    let (arguments, end) = (op.body().arguments(), op.body().last_op().expect("the blocks were checked"));
    require!(op, arguments.len() == 1,
        "the body of `mgpu.each_warp` takes the warp's number alone, found {} arguments", arguments.len();
        "use the values around it directly");
    require!(end, end.operand_count() == 0, "the `mgpu.yield` of `mgpu.each_warp` takes no values";
        "pass results through memory");
    has_type(op, "the argument", arguments[0], op.cx().scalar(Element::Index))
}

fn print(line: Print<'_>) -> Verdict {
    let (op, values) = (line.0, line.values());
    let pieces = line.pieces().ok_or_else(|| {
        op.error("the format of `mgpu.print` has a lone brace")
            .help("`{}` takes a value, and `{#}` its coordinates; `{{` and `}}` stand for braces")
    })?;
    let number_of = |kind| pieces.iter().filter(|&&piece| piece == kind).count();
    require!(
        op,
        number_of(FormatPiece::Value) == values.len(),
        "the format of `mgpu.print` has {} placeholders for {} values",
        number_of(FormatPiece::Value),
        values.len()
    );
    let count = values.len() + number_of(FormatPiece::Coordinates) * line.rank();
    require!(op, count <= Print::MAX_VALUES,
        "`mgpu.print` takes at most {} values and coordinates, found {count}", Print::MAX_VALUES; "print several lines");
    let vectors: Vec<_> = values.into_iter().map(Value::ty).filter(|ty| !ty.shape().is_empty()).collect();
    for pair in vectors.windows(2) {
        require!(
            op,
            pair[0].shape() == pair[1].shape(),
            "the vectors of `mgpu.print` must have one shape, found `{}` and `{}`",
            pair[0],
            pair[1]
        );
    }
    Ok(())
}

fn fault(record: Fault<'_>) -> Verdict {
    require!(
        record.0,
        record.message().is_none() || record.kind() == FaultName::Assertion,
        "`message` belongs to the kind `assertion`, found `{}`",
        record.kind().name()
    );
    Ok(())
}
