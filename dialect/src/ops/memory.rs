//! Memory that is neither an argument nor shared.

op! {
    /// The address of `bytes` bytes that the thread has to itself, as an `!llvm.ptr<5>` that is aligned to 16 bytes. They
    /// are undefined at first, and the same each time that the op runs. A `memref.alloca` of lane code becomes a view of them.
    Local = "mgpu.local" {
        operands {}
        attributes { bytes: Required usize }
        results: One,
        regions: 0,
        level: Lane,
        pure: false,
        example: r#"
func.func @own() attributes {mgpu.semantics = "lane"} {
  %c4 = arith.constant 4 : index
  %seven = arith.constant 7 : i32
  %p = "mgpu.local"() {bytes = 32} : () -> !llvm.ptr<5>
  "mgpu.write"(%seven, %p, %c4) : (i32, !llvm.ptr<5>, index) -> ()
  return
}"#,
    }
}

impl Local<'_> {
    /// What a GPU gives one thread.
    pub const MAX_BYTES: usize = 512 << 10;
}

op! {
    /// The address of constant bytes in global memory, as an `!llvm.ptr<1>` that is aligned to 16 bytes. `hex` has two digits
    /// for each. A constant `memref.global` becomes a view of them.
    Table = "mgpu.table" {
        operands {}
        attributes { hex: Required String }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @second(%y: memref<i16>) attributes {mgpu.semantics = "lane"} {
  %c2 = arith.constant 2 : index
  %p = "mgpu.table"() {hex = "03000100"} : () -> !llvm.ptr<1>
  %one = "mgpu.read"(%p, %c2) : (!llvm.ptr<1>, index) -> i16
  "mgpu.store"(%one, %y) : (i16, memref<i16>) -> ()
  return
}"#,
    }
}

impl Table<'_> {
    pub const MAX_BYTES: usize = 16 << 20;

    /// `None` unless `hex` consists of pairs of digits.
    pub fn bytes(self) -> Option<Vec<u8>> {
        let digit = |byte: &u8| char::from(*byte).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(&pair[0])? << 4 | digit(pair.get(1)?)?) as u8);
        self.hex().as_bytes().chunks(2).map(byte).collect()
    }
}
