// RUN: ferrule-opt %s --ferrule-to-linalg --mlir-print-local-scope | FileCheck %s
// RUN: ferrule-opt %s --ferrule-to-linalg --mlir-print-local-scope --mlir-print-debuginfo | FileCheck %s --check-prefix=LOC

// CHECK-LABEL: func.func @one_generic_per_op
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK: tensor.empty(%[[N]]) : tensor<?xf32>
// CHECK: linalg.generic
// CHECK: arith.maximumf
// CHECK: linalg.generic
// CHECK: math.erf
// LOC: arith.maximumf {{.*}} loc("model.py":3:5)
// LOC: } -> tensor<?xf32> loc("model.py":3:5)
// LOC: } -> tensor<?xf32> loc("model.py":4:9)
func.func @one_generic_per_op(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = "ferrule.maximum"(%x, %y) : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32> loc("model.py":3:5)
  %1 = "ferrule.erf"(%0) : (tensor<?xf32>) -> tensor<?xf32> loc("model.py":4:9)
  return %1 : tensor<?xf32>
}

// A NaN differs from everything, and true is above false.
// CHECK-LABEL: func.func @compare
// CHECK: arith.cmpf une
// CHECK: arith.cmpi slt
// CHECK: arith.cmpi ugt
func.func @compare(%x: tensor<f32>, %n: tensor<i32>) -> tensor<i1> {
  %0 = "ferrule.compare"(%x, %x) {predicate = "ne"} : (tensor<f32>, tensor<f32>) -> tensor<i1>
  %1 = "ferrule.compare"(%n, %n) {predicate = "lt"} : (tensor<i32>, tensor<i32>) -> tensor<i1>
  %2 = "ferrule.compare"(%0, %1) {predicate = "gt"} : (tensor<i1>, tensor<i1>) -> tensor<i1>
  return %2 : tensor<i1>
}

// CHECK-LABEL: func.func @convert
// CHECK: arith.uitofp {{.*}} i1 to f16
// CHECK: arith.extf {{.*}} f16 to f32
// CHECK-NEXT: arith.truncf {{.*}} f32 to bf16
// CHECK: arith.fptosi {{.*}} bf16 to i32
// CHECK: arith.cmpi ne
func.func @convert(%x: tensor<i1>) -> tensor<i1> {
  %0 = "ferrule.convert"(%x) : (tensor<i1>) -> tensor<f16>
  %1 = "ferrule.convert"(%0) : (tensor<f16>) -> tensor<bf16>
  %2 = "ferrule.convert"(%1) : (tensor<bf16>) -> tensor<i32>
  %3 = "ferrule.convert"(%2) : (tensor<i32>) -> tensor<i1>
  return %3 : tensor<i1>
}

// CHECK-LABEL: func.func @copies
// CHECK: indexing_maps = [affine_map<(d0, d1, d2) -> (0, d2)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>]
// CHECK: indexing_maps = [affine_map<(d0, d1, d2) -> (d1, d2, d0)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>]
func.func @copies(%x: tensor<1x4xf32>) -> tensor<4x2x3xf32> {
  %0 = "ferrule.broadcast"(%x) {axes = array<i64: 1, 2>} : (tensor<1x4xf32>) -> tensor<2x3x4xf32>
  %1 = "ferrule.transpose"(%0) {permutation = array<i64: 2, 0, 1>} : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  return %1 : tensor<4x2x3xf32>
}

// CHECK-LABEL: func.func @views
// CHECK: %[[N:.*]] = tensor.dim
// CHECK: %[[LAST:.*]] = arith.subi
// CHECK: %[[SLICE:.*]] = tensor.extract_slice %arg0[%[[LAST]], 1] [%[[N]], 2] [-1, 2]
// CHECK: %[[SHAPE:.*]] = tensor.from_elements %{{.*}}, %[[N]]
// CHECK: tensor.reshape %[[SLICE]](%[[SHAPE]])
func.func @views(%x: tensor<?x4xf32>) -> tensor<2x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %last = arith.subi %n, %c1 : index
  %0 = "ferrule.slice"(%x, %last, %n) {starts = array<i64: -1, 1>, steps = array<i64: -1, 2>}
      : (tensor<?x4xf32>, index, index) -> tensor<?x2xf32>
  %1 = "ferrule.reshape"(%0, %n) : (tensor<?x2xf32>, index) -> tensor<2x?xf32>
  return %1 : tensor<2x?xf32>
}

// By way of a row, which upstream does not fold.
// CHECK-LABEL: func.func @vector_to_vector
// CHECK: tensor.reshape {{.*}} -> tensor<1x?xf32>
// CHECK-NEXT: tensor.collapse_shape
func.func @vector_to_vector(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %y, %c0 : tensor<?xf32>
  %0 = "ferrule.reshape"(%x, %n) : (tensor<?xf32>, index) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: func.func @empty_slice
// CHECK-NEXT: tensor.empty() : tensor<0xf32>
func.func @empty_slice(%x: tensor<4xf32>) -> tensor<0xf32> {
  %0 = "ferrule.slice"(%x) {starts = array<i64: 4>, steps = array<i64: 1>} : (tensor<4xf32>) -> tensor<0xf32>
  return %0 : tensor<0xf32>
}

// CHECK-LABEL: func.func @indices
// CHECK: %[[N:.*]] = tensor.dim
// CHECK: %[[COLUMN:.*]] = linalg.index 1
// CHECK-NEXT: arith.index_cast %[[COLUMN]] : index to i64
// CHECK: arith.index_cast %[[N]] : index to i32
func.func @indices(%x: tensor<?xf32>) -> (tensor<2x?xi64>, tensor<i32>) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %0 = "ferrule.iota"(%n) {axis = 1} : (index) -> tensor<2x?xi64>
  %1 = "ferrule.size"(%n) : (index) -> tensor<i32>
  return %0, %1 : tensor<2x?xi64>, tensor<i32>
}

// A negative index wraps once and nothing clamps it, so one out of range reaches tensor.extract.
// CHECK-LABEL: func.func @gather
// CHECK: indexing_maps = [affine_map<(d0, d1, d2) -> (d1, d2)>
// CHECK: ^bb0(%[[I:.*]]: i32, %{{.*}}: f32)
// CHECK: %[[NEGATIVE:.*]] = arith.cmpi slt, %[[I]]
// CHECK: %[[GIVEN:.*]] = arith.index_cast %[[I]]
// CHECK: %[[WRAPPED:.*]] = arith.addi %[[GIVEN]]
// CHECK: %[[AT:.*]] = arith.select %[[NEGATIVE]], %[[WRAPPED]], %[[GIVEN]]
// CHECK: %[[ROW:.*]] = linalg.index 0
// CHECK: tensor.extract %arg0[%[[ROW]], %[[AT]]]
func.func @gather(%x: tensor<3x9xf32>, %i: tensor<4x5xi32>) -> tensor<3x4x5xf32> {
  %0 = "ferrule.gather"(%x, %i) {axis = 1} : (tensor<3x9xf32>, tensor<4x5xi32>) -> tensor<3x4x5xf32>
  return %0 : tensor<3x4x5xf32>
}

// CHECK-LABEL: func.func @sum_in_f32
// CHECK: linalg.fill {{.*}} -> tensor<3xf32>
// CHECK: iterator_types = ["reduction", "parallel", "reduction"]
// CHECK: arith.extf
// CHECK-NEXT: arith.addf {{.*}} : f32
// CHECK: linalg.generic
// CHECK: arith.truncf {{.*}} f32 to bf16
func.func @sum_in_f32(%x: tensor<2x3x4xbf16>) -> tensor<3xbf16> {
  %0 = "ferrule.reduce"(%x) {kind = "sum", axes = array<i64: 0, 2>} : (tensor<2x3x4xbf16>) -> tensor<3xbf16>
  return %0 : tensor<3xbf16>
}

// CHECK-LABEL: func.func @identities
// CHECK: arith.constant 0xFF800000 : f32
// CHECK: arith.maximumf
// CHECK: arith.constant 9223372036854775807 : i64
// CHECK: arith.minsi
// CHECK: arith.constant true
// CHECK: arith.andi
func.func @identities(%x: tensor<4xf32>, %n: tensor<4xi64>, %b: tensor<4xi1>) -> (tensor<f32>, tensor<i64>, tensor<i1>) {
  %0 = "ferrule.reduce"(%x) {kind = "max", axes = array<i64: 0>} : (tensor<4xf32>) -> tensor<f32>
  %1 = "ferrule.reduce"(%n) {kind = "min", axes = array<i64: 0>} : (tensor<4xi64>) -> tensor<i64>
  %2 = "ferrule.reduce"(%b) {kind = "all", axes = array<i64: 0>} : (tensor<4xi1>) -> tensor<i1>
  return %0, %1, %2 : tensor<f32>, tensor<i64>, tensor<i1>
}

// CHECK-LABEL: func.func @product_in_f32
// CHECK: indexing_maps = [affine_map<(d0, d1, d2, d3) -> (d3, d0, d1)>, affine_map<(d0, d1, d2, d3) -> (d2, d3, d0)>,
// CHECK-SAME: iterator_types = ["parallel", "parallel", "parallel", "reduction"]
// CHECK-COUNT-2: arith.extf
// CHECK-NEXT: arith.mulf {{.*}} : f32
// CHECK-NEXT: arith.addf
// CHECK: linalg.generic
// CHECK: arith.truncf {{.*}} f32 to f16
func.func @product_in_f32(%a: tensor<8x2x3xf16>, %b: tensor<5x8x2xf16>) -> tensor<2x3x5xf16> {
  %0 = "ferrule.dot_general"(%a, %b) {lhs_contracting = array<i64: 0>, rhs_contracting = array<i64: 1>,
                                      lhs_batch = array<i64: 1>, rhs_batch = array<i64: 2>}
      : (tensor<8x2x3xf16>, tensor<5x8x2xf16>) -> tensor<2x3x5xf16>
  return %0 : tensor<2x3x5xf16>
}

// CHECK-LABEL: func.func @attention_stays_whole
// CHECK-NEXT: "ferrule.attention"
!heads = tensor<1x2x8x4xf32>
func.func @attention_stays_whole(%x: !heads) -> !heads {
  %0 = "ferrule.attention"(%x, %x, %x) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.5} : (!heads, !heads, !heads) -> !heads
  return %0 : !heads
}
