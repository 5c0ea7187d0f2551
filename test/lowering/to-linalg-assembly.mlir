// RUN: ferrule-opt %s --ferrule-to-linalg --mlir-print-local-scope | FileCheck %s

// CHECK-LABEL: func.func @insert
// CHECK: %[[START:.*]] = tensor.dim %arg2
// CHECK: %[[ROWS:.*]] = tensor.dim %arg1
// CHECK: tensor.insert_slice %arg1 into %arg0[%[[START]], 1] [%[[ROWS]], 3] [1, 2]
func.func @insert(%whole: tensor<?x8xf32>, %piece: tensor<?x3xf32>, %before: tensor<?xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %start = tensor.dim %before, %c0 : tensor<?xf32>
  %0 = "ferrule.insert"(%whole, %piece, %start) {starts = array<i64: -1, 1>, steps = array<i64: 1, 2>} : (tensor<?x8xf32>, tensor<?x3xf32>, index) -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// CHECK-LABEL: func.func @insert_nothing
// CHECK-NEXT: return %arg0
func.func @insert_nothing(%whole: tensor<4xf32>, %piece: tensor<0xf32>) -> tensor<4xf32> {
  %0 = "ferrule.insert"(%whole, %piece) {starts = array<i64: 4>, steps = array<i64: 1>} : (tensor<4xf32>, tensor<0xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// The length is added as an index, which holds it even if i32 does not.
// CHECK-LABEL: func.func @gather_along
// CHECK: indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>
// CHECK: ^bb0(%[[I:.*]]: i32, %{{.*}}: f32)
// CHECK: %[[NEGATIVE:.*]] = arith.cmpi slt, %[[I]]
// CHECK: %[[GIVEN:.*]] = arith.index_cast %[[I]]
// CHECK: %[[WRAPPED:.*]] = arith.addi %[[GIVEN]], %{{.*}} : index
// CHECK: %[[AT:.*]] = arith.select %[[NEGATIVE]], %[[WRAPPED]], %[[GIVEN]]
// CHECK: %[[ROW:.*]] = linalg.index 0
// CHECK: tensor.extract %arg0[%[[ROW]], %[[AT]]]
func.func @gather_along(%x: tensor<3x9xf32>, %i: tensor<3x5xi32>) -> tensor<3x5xf32> {
  %0 = "ferrule.gather_along"(%x, %i) {axis = 1} : (tensor<3x9xf32>, tensor<3x5xi32>) -> tensor<3x5xf32>
  return %0 : tensor<3x5xf32>
}

// CHECK-LABEL: func.func @size_as_a_float
// CHECK: %[[HIGH:.*]] = arith.floordivsi
// CHECK: %[[LOW:.*]] = arith.subi
// CHECK: arith.index_cast %[[HIGH]] : index to i32
// CHECK: arith.index_cast %[[LOW]] : index to i32
// CHECK-NOT: i64
// CHECK: arith.addf
func.func @size_as_a_float(%x: tensor<?xf32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %0 = "ferrule.size"(%n) : (index) -> tensor<f32>
  return %0 : tensor<f32>
}
