use mgpu_artifact::{FaultKind, FaultRecord, FaultSite, Geometry, Grid, GridError, GridPart};

use crate::location;

#[test]
fn a_grid_splits_at_the_hardware_limit() {
    let grid = Grid::new(&[100_000, 70_000, 2]).unwrap();
    let parts: Vec<_> = grid.parts([1; 3]).unwrap().map(|part| (part.blocks, part.origin)).collect();
    let expected = [
        ([100_000, 65_535, 1], [0, 0]),
        ([100_000, 4_465, 1], [65_535, 0]),
        ([100_000, 65_535, 1], [0, 1]),
        ([100_000, 4_465, 1], [65_535, 1]),
    ];
    assert_eq!(parts, expected);
    assert_eq!(grid.parts([1; 3]).unwrap().nth(1).unwrap().hidden_params(9), [9, 100_000, 70_000, 2, 65_535, 0]);
    assert_eq!(Grid::new(&[1, 65_535, 65_536]).unwrap().parts([1; 3]).unwrap().count(), 2);
    assert_eq!(Grid::new(&[1, 65_535]).unwrap().parts([1; 3]).unwrap().count(), 1);
    assert_eq!(Grid::new(&[5, 0]).unwrap().parts([1; 3]).unwrap().count(), 0);
    assert_eq!(Grid::new(&[1 << 31]), Err(GridError::Extent(1 << 31)));
    assert_eq!(Grid::new(&[1; 4]), Err(GridError::Axes(4)));
}

#[test]
fn the_parts_of_a_grid_keep_the_order_of_its_clusters() {
    let extents = [4, 65_532, 65_535, 65_536, 131_072];
    for cluster @ [_, tall, deep] in [[1, 1, 1], [2, 4, 1], [1, 2, 2], [1, 1, 4]] {
        for (y, z) in extents.into_iter().flat_map(|y| extents.map(|z| (y, z))) {
            let Ok(parts) = Grid::new(&[2, y, z]).unwrap().parts(cluster) else { continue };
            let number = |[at_y, at_z]: [u32; 2]| u64::from(at_z / deep) * y / u64::from(tall) + u64::from(at_y / tall);
            let mut next = 0;
            for GridPart { blocks: [_, rows, planes], origin: origin @ [from_y, from_z], .. } in parts {
                assert!(rows <= 65_535 && planes <= 65_535 && number(origin) == next);
                next += u64::from(rows / tall) * u64::from(planes / deep);
                assert_eq!(number([from_y + rows - 1, from_z + planes - 1]), next - 1, "{y} by {z} in {cluster:?}");
            }
            assert_eq!(next * u64::from(tall * deep), y * z);
        }
    }
}

#[test]
fn a_grid_splits_into_whole_clusters() {
    let grid = Grid::new(&[2, 70_000]).unwrap();
    let parts: Vec<_> = grid.parts([2, 4, 1]).unwrap().map(|part| (part.blocks[1], part.origin[0])).collect();
    assert_eq!(parts, [(65_532, 0), (4_468, 65_532)]);
    assert!([[4, 1, 1], [1, 3, 1], [0, 1, 1]].into_iter().all(|cluster| grid.parts(cluster).is_err()));
}

#[test]
fn a_persistent_launch_has_the_clusters_that_both_the_gpu_and_the_grid_can_fill() {
    let launches = |extents: &[u64], cluster, resident| -> Vec<_> {
        let parts = Geometry::new(128, [cluster, 1, 1], true).parts(Grid::new(extents).unwrap(), resident).unwrap();
        parts.map(|part| (part.blocks, part.hidden_params(9))).collect()
    };
    assert_eq!(launches(&[3, 70_000, 5], 2, 66), [([132, 1, 1], [9, 3, 70_000, 5, 0, 0])]);
    assert_eq!(launches(&[3, 3], 2, 66), [([10, 1, 1], [9, 3, 3, 1, 0, 0])]);
    assert_eq!(launches(&[7], 1, 0)[0].0, [1, 1, 1]);
    assert_eq!(launches(&[i32::MAX as u64; 3], 2, u32::MAX)[0].0, [i32::MAX as u32 - 1, 1, 1]);
    assert_eq!(launches(&[7, 0], 2, 66), []);
}

#[test]
fn a_fault_gives_line_block_index_and_extent() {
    let sites = [FaultKind::LoopStep, FaultKind::Element].map(|kind| FaultSite::new(location(), kind));
    let bytes = [[1u32, 2, 3, 4, 5, 6].map(u32::to_le_bytes).concat(), [-7i64, 8, 0].map(i64::to_le_bytes).concat()];
    let record = FaultRecord::from_bytes(&bytes.concat().try_into().unwrap());
    assert_eq!(
        record.fault(&sites).unwrap().to_string(),
        "k.mlir:3:7: error: out of bounds: index -7 is outside a dimension of extent 8, in block (3, 4, 5), thread 6"
    );
    assert_eq!(FaultRecord::default().fault(&sites), None);
    assert!(record.fault(&[]).unwrap().to_string().contains("which the kernel lacks"));
}
