// RUN: ferrule-opt %s | ferrule-opt | FileCheck %s

// CHECK-LABEL: func.func @named_sizes
// CHECK-SAME: {ferrule.dims = ["n", "4"]}
// CHECK-SAME: {ferrule.dims = ["2 * n"]}
// CHECK-SAME: {ferrule.weight = "w"}
// CHECK: "ferrule.reshape"
// CHECK: "ferrule.dot_general"
// CHECK-SAME: -> tensor<?x3xf32>
func.func @named_sizes(%x: tensor<?x4xbf16> {ferrule.dims = ["n", "4"]}, %y: tensor<?xbf16> {ferrule.dims = ["2 * n"]},
                       %w: tensor<2x3xbf16> {ferrule.weight = "w"}) -> tensor<?x3xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xbf16>
  %0 = "ferrule.reshape"(%y, %n) : (tensor<?xbf16>, index) -> tensor<?x2xbf16>
  %1 = "ferrule.dot_general"(%0, %w) {lhs_contracting = array<i64: 1>, rhs_contracting = array<i64: 0>}
      : (tensor<?x2xbf16>, tensor<2x3xbf16>) -> tensor<?x3xf32>
  return %1 : tensor<?x3xf32>
}

// CHECK-LABEL: func.func @grouped_heads
// CHECK: "ferrule.attention"({{.*}}) {causal = true, {{.*}}, scale = 2.000000e-01 : f64}
func.func @grouped_heads(%q: tensor<?x4x?x25xf16>, %k: tensor<?x2x9x25xf16>, %v: tensor<?x2x9x8xf16>,
                         %mask: tensor<?x4x?x9xi1>) -> tensor<?x4x?x8xf16> {
  %0 = "ferrule.attention"(%q, %k, %v, %mask) {operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>, scale = 0.2, causal = true}
      : (tensor<?x4x?x25xf16>, tensor<?x2x9x25xf16>, tensor<?x2x9x8xf16>, tensor<?x4x?x9xi1>) -> tensor<?x4x?x8xf16>
  return %0 : tensor<?x4x?x8xf16>
}
