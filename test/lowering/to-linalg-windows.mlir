// RUN: ferrule-opt %s --ferrule-to-linalg --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func.func @convolution
// CHECK: affine.apply affine_map<()[s0] -> (s0 floordiv 2 - 1)>
// CHECK: linalg.generic
// CHECK-SAME: -> (d0, d1, d4, d3 * 2 + d5 * 3)>
// CHECK-SAME: -> (d1, d2, d4, d5)>
// CHECK-SAME: -> (d0, d1, d2, d3)>
// CHECK-SAME: "parallel", "reduction", "reduction"]
// CHECK: arith.mulf {{.*}} : f32
// CHECK: arith.truncf
func.func @convolution(%x: tensor<2x4x3x?xbf16>, %w: tensor<4x5x3x2xbf16>) -> tensor<2x4x5x?xbf16> {
  %0 = "ferrule.convolution"(%x, %w) {strides = array<i64: 2>, dilations = array<i64: 3>}
    : (tensor<2x4x3x?xbf16>, tensor<4x5x3x2xbf16>) -> tensor<2x4x5x?xbf16>
  return %0 : tensor<2x4x5x?xbf16>
}

// CHECK-LABEL: func.func @reduce_window
// CHECK: %[[WINDOW:.*]] = tensor.empty() : tensor<3xi32>
// CHECK: linalg.generic
// CHECK-SAME: -> (d0, d1 * 2 + d2)>
// CHECK-SAME: ins(%{{.*}}, %[[WINDOW]]
// CHECK: arith.maxui
func.func @reduce_window(%x: tensor<2x9xui32>) -> tensor<2x4xui32> {
  %0 = "ferrule.reduce_window"(%x) {kind = "max", window = array<i64: 3>, strides = array<i64: 2>, dilations = array<i64: 1>}
    : (tensor<2x9xui32>) -> tensor<2x4xui32>
  return %0 : tensor<2x4xui32>
}
