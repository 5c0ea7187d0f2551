// RUN: ferrule-opt %s --ferrule-slice-products | FileCheck %s

// The slices move through the bias to the right operand.
// CHECK-LABEL: func.func @gated
// CHECK: %[[UP:.*]] = "ferrule.slice"(%arg1) {starts = array<i64: 0, 0>
// CHECK: "ferrule.dot_general"(%arg0, %[[UP]])
// CHECK: %[[GATE:.*]] = "ferrule.slice"(%arg1) {starts = array<i64: 0, 4>
// CHECK: "ferrule.dot_general"(%arg0, %[[GATE]])
// CHECK-NOT: ferrule.dot_general
func.func @gated(%x: tensor<2x3xf32>, %w: tensor<3x8xf32>, %b: tensor<2x8xf32>) -> tensor<2x4xf32> {
  %0 = "ferrule.dot_general"(%x, %w) {lhs_contracting = array<i64: 1>, rhs_contracting = array<i64: 0>}
    : (tensor<2x3xf32>, tensor<3x8xf32>) -> tensor<2x8xf32>
  %1 = "ferrule.add"(%0, %b) : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = "ferrule.slice"(%1) {starts = array<i64: 0, 0>, steps = array<i64: 1, 1>} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  %3 = "ferrule.slice"(%1) {starts = array<i64: 0, 4>, steps = array<i64: 1, 1>} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  %4 = "ferrule.multiply"(%2, %3) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %4 : tensor<2x4xf32>
}

// Slices that never meet gain nothing.
// CHECK-LABEL: func.func @apart
// CHECK: "ferrule.dot_general"(%arg0, %arg1)
// CHECK-NOT: ferrule.dot_general
func.func @apart(%x: tensor<2x3xf32>, %w: tensor<3x8xf32>, %b: tensor<2x8xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>) {
  %0 = "ferrule.dot_general"(%x, %w) {lhs_contracting = array<i64: 1>, rhs_contracting = array<i64: 0>}
    : (tensor<2x3xf32>, tensor<3x8xf32>) -> tensor<2x8xf32>
  %1 = "ferrule.add"(%0, %b) : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = "ferrule.slice"(%1) {starts = array<i64: 0, 0>, steps = array<i64: 1, 1>} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  %3 = "ferrule.slice"(%1) {starts = array<i64: 0, 4>, steps = array<i64: 1, 1>} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  return %2, %3 : tensor<2x4xf32>, tensor<2x4xf32>
}

// Shared columns would be computed twice.
// CHECK-LABEL: func.func @overlapping
// CHECK: "ferrule.dot_general"(%arg0, %arg1)
// CHECK-NOT: ferrule.dot_general
func.func @overlapping(%x: tensor<2x3xf32>, %w: tensor<3x8xf32>, %b: tensor<2x8xf32>) -> tensor<2x4xf32> {
  %0 = "ferrule.dot_general"(%x, %w) {lhs_contracting = array<i64: 1>, rhs_contracting = array<i64: 0>}
    : (tensor<2x3xf32>, tensor<3x8xf32>) -> tensor<2x8xf32>
  %1 = "ferrule.add"(%0, %b) : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = "ferrule.slice"(%1) {starts = array<i64: 0, 0>, steps = array<i64: 1, 1>} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  %3 = "ferrule.slice"(%1) {starts = array<i64: 0, 3>, steps = array<i64: 1, 1>} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  %4 = "ferrule.multiply"(%2, %3) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %4 : tensor<2x4xf32>
}

// So would all of them.
// CHECK-LABEL: func.func @needed_whole
// CHECK: "ferrule.dot_general"(%arg0, %arg1)
// CHECK-NOT: ferrule.dot_general
func.func @needed_whole(%x: tensor<2x3xf32>, %w: tensor<3x8xf32>, %b: tensor<2x8xf32>) -> (tensor<2x4xf32>, tensor<2x8xf32>) {
  %0 = "ferrule.dot_general"(%x, %w) {lhs_contracting = array<i64: 1>, rhs_contracting = array<i64: 0>}
    : (tensor<2x3xf32>, tensor<3x8xf32>) -> tensor<2x8xf32>
  %1 = "ferrule.add"(%0, %b) : (tensor<2x8xf32>, tensor<2x8xf32>) -> tensor<2x8xf32>
  %2 = "ferrule.slice"(%1) {starts = array<i64: 0, 0>, steps = array<i64: 1, 1>} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  %3 = "ferrule.slice"(%1) {starts = array<i64: 0, 4>, steps = array<i64: 1, 1>} : (tensor<2x8xf32>) -> tensor<2x4xf32>
  %4 = "ferrule.multiply"(%2, %3) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %4, %0 : tensor<2x4xf32>, tensor<2x8xf32>
}
