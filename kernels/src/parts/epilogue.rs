//! Stores a tile of results through shared memory and TMA. A direct store from an accumulator would need scratch space
//! of its own to change the layout.

use mgpu::builder::*;

/// Starts to store `tile` at row `first` of `matrix`, clipped to the matrix and, for a varlen sequence, to row `end`.
///
/// Call `wait_store_sources` before `staging` is written again.
pub fn store_rows<'b>(staging: Ref<'b>, tile: Value<'b>, matrix: Ref<'b>, first: Value<'b>, end: Option<Value<'b>>) {
    let (rows, columns) = (tile.shape()[0], tile.shape()[1]);
    let matrix = end.map_or(matrix, |end| matrix.view([slice(0, 1, end)]));
    staging.store(tile.cast(matrix.element()));
    staging.store_async(matrix.view([slice(first, 1, rows), slice(0, 1, columns)]).clipped());
}
