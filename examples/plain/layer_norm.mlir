// y = (x - mean) / sqrt(variance + 1e-5) * weight + bias, on rows of up to 1024.
// Grid: ceil(rows / 4).
!matrix_bf16 = memref<?x?xbf16, strided<[?, ?], offset: ?>>
!row_bf16 = memref<?xbf16, strided<[?], offset: ?>>
!tile_4x1024xbf16 = memref<4x1024xbf16, strided<[?, ?], offset: ?>>
!tile_1024xbf16 = memref<1024xbf16, strided<[?], offset: ?>>

func.func @layer_norm(%x: !matrix_bf16, %weight: !row_bf16, %bias: !row_bf16, %y: !matrix_bf16)
    attributes {mgpu.semantics = "block"} {
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %c0 = arith.constant 0 : index
  %zero_bf16 = arith.constant 0.0 : bf16
  %zeros_4 = arith.constant dense<0.0> : vector<4xf32>
  %zeros_4x1024 = arith.constant dense<0.0> : vector<4x1024xf32>
  %epsilon = arith.constant dense<1.0e-5> : vector<4xf32>
  %i = gpu.block_id x
  %width = memref.dim %x, %c1 : !matrix_bf16
  %width_i32 = arith.index_cast %width : index to i32
  %count = arith.sitofp %width_i32 : i32 to f32
  %share = arith.divf %one, %count : f32
  %shares = vector.broadcast %share : f32 to vector<4xf32>
  %rows_from = "mgpu.index"(%x, %i, %c0) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_4x1024xbf16
  %rows = "mgpu.load"(%rows_from, %zero_bf16) : (!tile_4x1024xbf16, bf16) -> vector<4x1024xbf16>
  %rows_f32 = arith.extf %rows : vector<4x1024xbf16> to vector<4x1024xf32>
  %sum = vector.multi_reduction <add>, %rows_f32, %zeros_4 [1] : vector<4x1024xf32> to vector<4xf32>
  %mean = arith.mulf %sum, %shares : vector<4xf32>
  %range_index = vector.step : vector<1024xindex>
  %range = arith.index_cast %range_index : vector<1024xindex> to vector<1024xi32>
  %ends = vector.broadcast %width_i32 : i32 to vector<1024xi32>
  %present = arith.cmpi slt, %range, %ends : vector<1024xi32>
  %inside = vector.broadcast %present : vector<1024xi1> to vector<4x1024xi1>
  %mean_column = vector.shape_cast %mean : vector<4xf32> to vector<4x1xf32>
  %means = vector.broadcast %mean_column : vector<4x1xf32> to vector<4x1024xf32>
  %moved = arith.subf %rows_f32, %means : vector<4x1024xf32>
  %centred = arith.select %inside, %moved, %zeros_4x1024 : vector<4x1024xi1>, vector<4x1024xf32>
  %squares = arith.mulf %centred, %centred fastmath<contract> : vector<4x1024xf32>
  %spread = vector.multi_reduction <add>, %squares, %zeros_4 [1] : vector<4x1024xf32> to vector<4xf32>
  %variance = math.fma %spread, %shares, %epsilon : vector<4xf32>
  %scale = math.rsqrt %variance fastmath<afn> : vector<4xf32>
  %scale_column = vector.shape_cast %scale : vector<4xf32> to vector<4x1xf32>
  %scales = vector.broadcast %scale_column : vector<4x1xf32> to vector<4x1024xf32>
  %normal = arith.mulf %centred, %scales : vector<4x1024xf32>
  %gain_from = "mgpu.index"(%weight, %c0) {dims = #mgpu.dims<tile>} : (!row_bf16, index) -> !tile_1024xbf16
  %gain = "mgpu.load"(%gain_from, %zero_bf16) : (!tile_1024xbf16, bf16) -> vector<1024xbf16>
  %gain_f32 = arith.extf %gain : vector<1024xbf16> to vector<1024xf32>
  %gains = vector.broadcast %gain_f32 : vector<1024xf32> to vector<4x1024xf32>
  %offset_from = "mgpu.index"(%bias, %c0) {dims = #mgpu.dims<tile>} : (!row_bf16, index) -> !tile_1024xbf16
  %offset = "mgpu.load"(%offset_from, %zero_bf16) : (!tile_1024xbf16, bf16) -> vector<1024xbf16>
  %offset_f32 = arith.extf %offset : vector<1024xbf16> to vector<1024xf32>
  %offsets = vector.broadcast %offset_f32 : vector<1024xf32> to vector<4x1024xf32>
  %out = math.fma %normal, %gains, %offsets : vector<4x1024xf32>
  %out_bf16 = arith.truncf %out : vector<4x1024xf32> to vector<4x1024xbf16>
  %y_to = "mgpu.index"(%y, %i, %c0) {dims = #mgpu.dims<tile, tile>} : (!matrix_bf16, index, index) -> !tile_4x1024xbf16
  "mgpu.store"(%out_bf16, %y_to) {clip} : (vector<4x1024xbf16>, !tile_4x1024xbf16) -> ()
  return
}
