use mgpu_artifact::{FaultKind, FaultRecord, FaultSite, Grid, GridError};

use crate::location;

#[test]
fn a_grid_splits_at_the_hardware_limit() {
    let grid = Grid::new(&[100_000, 70_000, 65_536]).unwrap();
    let parts: Vec<_> = grid.parts([1; 3]).unwrap().map(|part| (part.blocks, part.origin)).collect();
    let expected = [
        ([100_000, 65_535, 65_535], [0, 0]),
        ([100_000, 4_465, 65_535], [65_535, 0]),
        ([100_000, 65_535, 1], [0, 65_535]),
        ([100_000, 4_465, 1], [65_535, 65_535]),
    ];
    assert_eq!(parts, expected);
    assert_eq!(grid.parts([1; 3]).unwrap().nth(1).unwrap().hidden_params(9), [9, 100_000, 70_000, 65_536, 65_535, 0]);
    assert_eq!(Grid::new(&[1, 65_535]).unwrap().parts([1; 3]).unwrap().count(), 1);
    assert_eq!(Grid::new(&[5, 0]).unwrap().parts([1; 3]).unwrap().count(), 0);
    assert_eq!(Grid::new(&[1 << 31]), Err(GridError::Extent(1 << 31)));
    assert_eq!(Grid::new(&[1; 4]), Err(GridError::Axes(4)));
}

#[test]
fn a_grid_splits_into_whole_clusters() {
    let grid = Grid::new(&[2, 70_000]).unwrap();
    let parts: Vec<_> = grid.parts([2, 4, 1]).unwrap().map(|part| (part.blocks[1], part.origin[0])).collect();
    assert_eq!(parts, [(65_532, 0), (4_468, 65_532)]);
    assert!([[4, 1, 1], [1, 3, 1], [0, 1, 1]].into_iter().all(|cluster| grid.parts(cluster).is_err()));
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
