//! Runs a call in the simulator.

use std::io::Write;
use std::ops::Range;

use mgpu_artifact::{Arg, Call, Element, FaultRecord, Geometry, Grid, Param, RangeBuffer, Signature, TensorMapRecipe};
use mgpu_sim::{Launch, LineCounts, Memory, SimError, TensorDim, TensorElement, TensorMap, Watch};

use crate::{Error, Kernel, Profiler, SimOptions, Specialization, labels};

/// Above any address of the host.
const FAULT_RECORD_ADDRESS: u64 = Memory::ADDRESS_LIMIT / 2;
const RANGES_ADDRESS: u64 = FAULT_RECORD_ADDRESS + (1 << 40);

/// A range of addresses that one array covers, or several that overlap.
pub(crate) struct Region {
    pub addresses: Range<u64>,
    pub written: bool,
}

/// The memory of a [`Region`].
pub(crate) enum Bytes<'a> {
    Written(&'a mut [u8]),
    Read(&'a [u8]),
}

/// The memory that bound arguments cover, in order of address. Nothing else is mapped, so any access beyond is found.
pub(crate) fn regions(signature: &Signature, args: &[Arg<'_>]) -> Vec<Region> {
    let region = |pair: (&Param, &Arg<'_>)| match pair {
        (Param::Array(param), Arg::Array(array)) => Some(Region { addresses: array.bytes()?, written: param.written }),
        _ => None,
    };
    let mut regions: Vec<_> = signature.params.iter().zip(args).filter_map(region).collect();
    regions.retain(|region| !region.addresses.is_empty());
    regions.sort_by_key(|region| region.addresses.start);
    regions.dedup_by(|next, last| {
        let overlaps = next.addresses.start < last.addresses.end;
        if overlaps {
            last.addresses.end = last.addresses.end.max(next.addresses.end);
            last.written |= next.written;
        }
        overlaps
    });
    regions
}

impl Kernel {
    /// Like [`launch`](Self::launch), but runs in the simulator on the host's memory, and returns when it has ended.
    /// The arrays may alias one another. [`run`](Self::run) is the safe way to the same.
    ///
    /// # Safety
    /// Each array, from its lowest to its highest element, must lie in one allocation, which is writable if the kernel
    /// writes the array or one that overlaps it. No other thread may use that memory meanwhile, but to read what the
    /// kernel only reads.
    #[expect(unsafe_code, reason = "bindings hold their arrays as raw pointers")]
    pub unsafe fn simulate(&self, grid: Grid, args: &[Arg<'_>], options: &SimOptions) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.simulate_watched(grid, args, options, None, Watch::default()) }
    }

    /// As [`simulate`](Self::simulate), or with a profiler as [`Profiler::simulate`], for a caller that follows the run
    /// or may stop it.
    ///
    /// # Safety
    /// As for [`simulate`](Self::simulate).
    #[expect(unsafe_code, reason = "bindings hold their arrays as raw pointers")]
    pub unsafe fn simulate_watched(
        &self,
        grid: Grid,
        args: &[Arg<'_>],
        options: &SimOptions,
        profiler: Option<&Profiler>,
        watch: Watch<'_>,
    ) -> Result<(), Error> {
        let kernel = if profiler.is_some() { self.profiled()? } else { self };
        let call = kernel.signature().bind(args)?.on_grid(grid)?;
        kernel.signature().check_mappings(args)?;
        let memory = regions(self.signature(), args).into_iter().map(|Region { addresses, written }| {
            let start = std::ptr::with_exposed_provenance_mut::<u8>(addresses.start as usize);
            let length = (addresses.end - addresses.start) as usize;
            // SAFETY: regions do not overlap, and the caller vouches for their memory.
            let bytes = unsafe {
                match written {
                    true => Bytes::Written(std::slice::from_raw_parts_mut(start, length)),
                    false => Bytes::Read(std::slice::from_raw_parts(start, length)),
                }
            };
            (addresses.start, bytes)
        });
        run(&*kernel.select(&call, None)?, grid, &call, memory.collect(), options, profiler, watch).map(drop)
    }
}

fn tensor_map(recipe: &TensorMapRecipe, call: &Call<'_>) -> Result<TensorMap, Error> {
    // Nothing is mapped there, so a copy that does reach into an empty tensor is found.
    let map = recipe.evaluate(call, 0)?;
    let element = match (recipe.element, recipe.element_bytes) {
        (Element::F16, 2) => TensorElement::F16,
        (Element::BF16, 2) => TensorElement::BF16,
        (Element::F32, 4) => TensorElement::F32,
        (Element::F64, 8) => TensorElement::F64,
        (Element::I32, 4) => TensorElement::S32,
        (Element::I64 | Element::Index, 8) => TensorElement::S64,
        (_, 1) => TensorElement::U8,
        (_, 2) => TensorElement::U16,
        (_, 4) => TensorElement::U32,
        _ => TensorElement::U64,
    };
    let dims = (0..map.rank).map(|axis| TensorDim {
        extent: map.extents[axis],
        stride_bytes: map.strides[axis],
        box_extent: map.box_extents[axis],
    });
    Ok(TensorMap { address: map.address, element, dims: dims.collect(), swizzle_bytes: recipe.swizzle_bytes })
}

/// The compiler writes a file's name into PTX as in a URL.
fn decode_file_name(name: &mut String) {
    *name = percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned();
}

pub(crate) fn run<'w>(
    specialization: &Specialization,
    grid: Grid,
    call: &Call<'_>,
    regions: Vec<(u64, Bytes<'_>)>,
    options: &SimOptions,
    profiler: Option<&Profiler>,
    watch: impl Into<Watch<'w>>,
) -> Result<Vec<LineCounts>, Error> {
    let _span = tracing::info_span!("simulate", kernel = ?call.signature().name).entered();
    let (program, variant) = (specialization.decoded(call.signature())?, specialization.variant());
    let mut record = [0; FaultRecord::BYTES];
    let geometry @ Geometry { threads, cluster, .. } = variant.geometry(call.signature());
    let mut options = *options;
    // Under block semantics, only the compiler knows of clusters.
    options.independent_blocks |= call.signature().threads == 0;
    let blocks = geometry.hardware_grid(grid, options.resident_clusters).blocks();
    let mut records = profiler.map(|profiler| profiler.records(variant, call, grid, blocks)).transpose()?;
    let buffer = records.as_ref().map_or(RangeBuffer::default(), |records| records.at(RANGES_ADDRESS));
    let ranges = variant.ranges.iter().flat_map(|_| buffer.params()).collect::<Vec<_>>();
    let mut memory = Memory::new();
    if let Some(records) = &mut records {
        // They are written from the start, which the checks would take for a race with the previous kernel.
        match variant.starts_early(call.signature()) {
            true => memory.map_unchecked(RANGES_ADDRESS, records.bytes()),
            false => memory.map(RANGES_ADDRESS, records.bytes()),
        }
    }
    let buffers = variant.shared_buffers.iter().map(labels::of_buffer);
    labels::of_arguments(call).into_iter().chain(buffers).for_each(|label| memory.label(label));
    memory.map_unchecked(FAULT_RECORD_ADDRESS, &mut record);
    for (address, bytes) in regions {
        match bytes {
            Bytes::Written(bytes) => memory.map(address, bytes),
            Bytes::Read(bytes) => memory.map_read_only(address, bytes),
        }
    }

    let recipes = variant.tensor_maps.iter().filter(|_| !grid.is_empty());
    let tensor_maps = &recipes.map(|recipe| tensor_map(recipe, call)).collect::<Result<Vec<_>, _>>()?;
    let (mut counts, watch) = (Vec::new(), watch.into());
    let ended = geometry.parts(grid, options.resident_clusters)?.try_for_each(|part| {
        let params = &[call.words(), &part.hidden_params(FAULT_RECORD_ADDRESS), &ranges].concat();
        let (entry, shared_bytes) = (&variant.entry, variant.shared_bytes);
        let launch = Launch { entry, grid: part.blocks, cluster, threads, shared_bytes, params, tensor_maps };
        let run = || program.run_watched(&launch, &mut memory, &options, watch);
        let outcome = specialization.guard(call.signature(), run)??;
        counts.extend(outcome.counts.into_iter().map(|mut line| {
            decode_file_name(&mut line.file);
            line
        }));
        // As on a GPU, what a kernel prints goes to standard output, and is lost if that is closed.
        let _ = std::io::stdout().write_all(outcome.printed.as_bytes());
        let Some(mut finding) = outcome.finding else { return Ok(()) };
        for site in finding.notes.iter_mut().map(|(site, _)| site).chain([&mut finding.site]) {
            decode_file_name(&mut site.location.file);
            site.block[1] += part.origin[0];
            site.block[2] += part.origin[1];
        }
        Err(Error::Finding(Box::new(finding)))
    });
    // A fault came before any finding, and its skipped access may be the cause of it. A stop is the caller's own.
    let is_stopped = matches!(ended, Err(Error::Simulator(SimError::Stopped)));
    if let Some(fault) = FaultRecord::from_bytes(&record).fault(&variant.fault_sites).filter(|_| !is_stopped) {
        return Err(Error::Fault(Box::new(fault)));
    }
    ended?;
    if let Some((profiler, records)) = profiler.zip(records) {
        profiler.keep(&records, None);
    }
    Ok(mgpu_sim::sum_by_line(counts))
}
