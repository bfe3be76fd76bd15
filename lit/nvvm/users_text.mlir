// Names, formats, messages and file names stay text: none of them can add an instruction to the PTX.
// RUN: mgpu compile %s --emit ptx | FileCheck %s --check-prefix=PTX --implicit-check-not='{{^[[:space:]]*trap}}'
// RUN: mgpu run %s --device sim --kernel ret --arg 1 | FileCheck %s --check-prefix=PRINTED
// RUN: not mgpu run %s --device sim --kernel ret --arg 0 2>&1 | FileCheck %s --check-prefix=FAULT

// PTX: .entry mgpu_ret(
// PTX: .file {{.*}}a%22%0Atrap;%0A*/ %5C %C3%B6.py"
// PRINTED: "; %s %n */ größe $0 \ 1
// PRINTED-NEXT: trap;
// FAULT: error: {{.*}}"; %s größe
func.func @ret(%n: i32) attributes {mgpu.semantics = "lane", mgpu.threads = 32} {
  %zero = arith.constant 0 : i32
  %positive = arith.cmpi sgt, %n, %zero : i32
  cf.assert %positive, "\22; %s größe\0Atrap;"
  "mgpu.print"(%n) {format = "\22; %s %n */ größe $0 \\ {}\0Atrap;"} : (i32) -> () loc("a\22\0Atrap;\0A*/ \\ ö.py":3:4)
  return
}

// PTX: .entry mgpu_$22$29$0Atrap$3B$00$E5$A4$A7(
func.func @"\22)\0Atrap;\00大"() attributes {mgpu.semantics = "lane"} {
  return loc("x/\0Atrap;\0A":4294967295:4294967295)
} loc("\0Atrap;\0A/":0:0)

// PTX: .entry mgpu_string_0(
func.func @string_0() attributes {mgpu.semantics = "lane"} {
  "mgpu.print"() {format = ""} : () -> () loc("":1:1)
  return
}
