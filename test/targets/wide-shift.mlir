// RUN: ferrule-compile %s --target cuda --emit ptx | FileCheck %s

// PTX takes a 32-bit count, so the whole 64-bit one has to be compared first.
// CHECK: setp.{{.*}}64
// CHECK: shl.b64
func.func @shift(%a: tensor<i64>, %count: tensor<i64>) -> tensor<i64> {
  %0 = arith.shli %a, %count : tensor<i64>
  return %0 : tensor<i64>
}
