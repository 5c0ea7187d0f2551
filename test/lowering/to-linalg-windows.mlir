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

// Four images are too few to fill a device, so each is also cut into bands of 1024 positions.
// CHECK-LABEL: func.func @filter_gradient
// CHECK: linalg.generic
// CHECK-SAME: outs(%{{.*}} : tensor<4x8x1x5x3x2xf32>)
// CHECK: linalg.generic
// CHECK-SAME: ["reduction", "reduction", "parallel",
func.func @filter_gradient(%x: tensor<4x1x3x8193xf32>, %y: tensor<4x1x5x8192xf32>) -> tensor<1x5x3x2xf32> {
  %0 = "ferrule.filter_gradient"(%x, %y) {window = array<i64: 2>, strides = array<i64: 1>, dilations = array<i64: 1>}
    : (tensor<4x1x3x8193xf32>, tensor<4x1x5x8192xf32>) -> tensor<1x5x3x2xf32>
  return %0 : tensor<1x5x3x2xf32>
}

// An element reads only the two windows that can hold it.
// CHECK-LABEL: func.func @spread_window
// CHECK: %[[OVERLAP:.*]] = tensor.empty() : tensor<2xf32>
// CHECK: linalg.generic
// CHECK-SAME: d0 floordiv 2
// CHECK-SAME: ins(%{{.*}}, %[[OVERLAP]]
func.func @spread_window(%y: tensor<4xf32>) -> tensor<9xf32> {
  %0 = "ferrule.spread_window"(%y) {window = array<i64: 3>, strides = array<i64: 2>, dilations = array<i64: 1>, operandSegmentSizes = array<i32: 1, 0, 0>}
    : (tensor<4xf32>) -> tensor<9xf32>
  return %0 : tensor<9xf32>
}
