// RUN: mgpu-opt %s --verify-diagnostics

func.func private @random(%n: i64, %narrow: i32, %at: vector<8xi64>, %few: vector<4xi64>, %short: vector<8xi32>) {
  // expected-error @+1 {{the seed of `mgpu.random` must be `i64`, found `i32`}}
  "mgpu.random"(%narrow, %n, %at) : (i32, i64, vector<8xi64>) -> vector<8xi32>
  // expected-error @+1 {{the subsequence of `mgpu.random` must be `vector<8xi64>`, found `vector<4xi64>`}}
  "mgpu.random"(%n, %few, %at) : (i64, vector<4xi64>, vector<8xi64>) -> vector<8xi32>
  // expected-error @+1 {{the positions of `mgpu.random` must be `vector<8xi64>`, found `vector<8xi32>`}}
  "mgpu.random"(%n, %n, %short) : (i64, i64, vector<8xi32>) -> vector<8xi32>
  // expected-error @+1 {{the result of `mgpu.random` must be `vector<8xi32>`, found `vector<8xf32>`}}
  "mgpu.random"(%n, %n, %at) : (i64, i64, vector<8xi64>) -> vector<8xf32>
  return
}
