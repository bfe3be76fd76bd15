//! Calls under contexts other than the primary one.

use mgpu_runtime::artifact::Geometry;
use mgpu_runtime::{Gpu, Stream};

use crate::{assert_says, in_context, launch, load, load_changed, mock, modules_loaded, variant, with_driver};

pub const GREEN: isize = 3;
pub const SEPARATE: isize = 5;

#[test]
fn a_launch_runs_in_the_current_context_if_that_is_on_its_gpu() {
    with_driver(Some(&[]), || {
        let function = load(&variant(1)).unwrap();
        let here = [(GREEN, 30_001, 1), (SEPARATE, 50_001, 2), (7, 70_001, 3), (SEPARATE, 50_001, 3), (1, 1, 3)];
        let on_another_gpu = [(2, 1, 3), (4, 1, 3), (6, 1, 3)];
        for (context, counted, loaded) in here.into_iter().chain(on_another_gpu) {
            assert_eq!((in_context(context, || launch(function, &[1], 0)), modules_loaded()), (Ok(counted), loaded));
        }
    });
}

#[test]
fn a_variant_first_loaded_in_a_separate_context_runs_in_the_primary_one() {
    with_driver(Some(&[]), || {
        let gpu = Gpu::open(0).unwrap();
        let function = in_context(SEPARATE, || load(&variant(1))).unwrap();
        function.load().unwrap();
        assert_eq!(modules_loaded(), 2);
        assert_eq!((launch(function, &[1], 0), modules_loaded()), (Ok(1), 2));
        assert_eq!(in_context(SEPARATE, || gpu.record_lasting(Stream::DEFAULT)).unwrap().is_reached(), Ok(true));
    });
}

#[test]
fn a_green_context_has_its_share_of_the_gpu() {
    with_driver(Some(&[]), || {
        let function = load(&variant(1)).unwrap();
        let room = || (function.gpu().multiprocessors(), function.resident_clusters().unwrap());
        assert_eq!([GREEN, SEPARATE, 4].map(|context| in_context(context, room)), [(16, 32), (132, 264), (132, 264)]);
    });
}

#[test]
fn a_persistent_launch_fills_its_share_and_asks_the_driver_once_for_each() {
    with_driver(Some(&[]), || {
        // The mock counts blocks, 100 for each in a cluster, and 10,000 times any context but the primary one.
        for (cluster, extra) in [(1, 0), (2, 200)] {
            let function = load_changed(|it| it.geometry = Some(Geometry::new(128, [cluster, 1, 1], true))).unwrap();
            for _ in 0..3 {
                assert_eq!(launch(function, &[5, 70_001], 0), Ok(264 + extra));
                assert_eq!(launch(function, &[3, 2], 0), Ok(6 + extra));
                assert_eq!(in_context(GREEN, || launch(function, &[5, 70_001], 0)), Ok(30_032 + extra));
            }
            // SAFETY: no other thread launches meanwhile.
            assert_eq!(unsafe { *mock::<*const u32>("occupancy_queries") }, 2 * cluster);
        }
    });
}

#[test]
fn a_wait_for_all_covers_launches_in_every_context() {
    with_driver(Some(&["-DSLOW"]), || {
        let function = load(&variant(5)).unwrap();
        for (launched_in, awaited_in) in [(GREEN, 1), (SEPARATE, 1), (1, GREEN), (1, SEPARATE), (SEPARATE, 7)] {
            in_context(launched_in, || launch(function, &[1], 9)).unwrap();
            assert!(!function.gpu().has_fault());
            assert_says(in_context(awaited_in, || function.gpu().wait_for_all()), "k.mlir:5:1");
        }
    });
}
