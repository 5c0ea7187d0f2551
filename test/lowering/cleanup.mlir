// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --ferrule-cleanup | FileCheck %s

!t = tensor<4xf32>

// Equal constants make equal broadcasts, which make equal sums.
// CHECK-LABEL: func.func @merges
// CHECK: %[[SUM:.*]] = "ferrule.add"
// CHECK-NEXT: return %[[SUM]], %[[SUM]]
func.func @merges(%x: !t) -> (!t, !t) {
  %one = arith.constant dense<1.0> : tensor<f32>
  %same = arith.constant dense<1.0> : tensor<f32>
  %0 = "ferrule.broadcast"(%one) : (tensor<f32>) -> !t
  %1 = "ferrule.broadcast"(%same) : (tensor<f32>) -> !t
  %2 = "ferrule.add"(%x, %0) : (!t, !t) -> !t
  %3 = "ferrule.add"(%x, %1) : (!t, !t) -> !t
  return %2, %3 : !t, !t
}

// CHECK-LABEL: func.func @keeps_other_types
// CHECK-COUNT-2: "ferrule.convert"
func.func @keeps_other_types(%x: !t) -> (tensor<4xf16>, tensor<4xbf16>) {
  %0 = "ferrule.convert"(%x) : (!t) -> tensor<4xf16>
  %1 = "ferrule.convert"(%x) : (!t) -> tensor<4xbf16>
  return %0, %1 : tensor<4xf16>, tensor<4xbf16>
}

// CHECK-LABEL: func.func @removes
// CHECK-NEXT: return
func.func @removes(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %0 = "ferrule.exp"(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %n = tensor.dim %0, %c0 : tensor<?xf32>
  %1 = "ferrule.iota"(%n) : (index) -> tensor<?xi32>
  return %x : tensor<?xf32>
}

// -----

!t = tensor<1x2x8x4xf32>

// CHECK-LABEL: func.func @attention
// CHECK-NEXT: %[[PLAIN:.*]] = "ferrule.attention"({{.*}}) {operandSegmentSizes
// CHECK-NEXT: %[[CAUSAL:.*]] = "ferrule.attention"({{.*}}) {causal = true
// CHECK-NEXT: return %[[PLAIN]], %[[PLAIN]], %[[CAUSAL]]
func.func @attention(%x: !t) -> (!t, !t, !t) {
  %0 = "ferrule.attention"(%x, %x, %x) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.5} : (!t, !t, !t) -> !t
  %1 = "ferrule.attention"(%x, %x, %x) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.5} : (!t, !t, !t) -> !t
  %2 = "ferrule.attention"(%x, %x, %x) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.5, causal = true} : (!t, !t, !t) -> !t
  %unused = "ferrule.attention"(%x, %x, %x) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 1.0} : (!t, !t, !t) -> !t
  return %0, %1, %2 : !t, !t, !t
}

// -----

!t = tensor<4xf32>

// CHECK-NOT: func.func private
func.func private @inner(%x: !t) -> !t {
  %c0 = arith.constant 0 : index
  %0 = linalg.map ins(%x : !t) outs(%x : !t) (%a: f32, %out: f32) {
    %first = tensor.extract %x[%c0] : !t
    %sum = arith.addf %a, %first : f32
    linalg.yield %sum : f32
  }
  return %0 : !t
}
func.func private @outer(%x: !t) -> (!t, !t) {
  %0 = "ferrule.exp"(%x) : (!t) -> !t
  %1 = call @inner(%0) : (!t) -> !t
  return %1, %x : !t, !t
}

// CHECK-LABEL: func.func @inlines
// CHECK-SAME: (%[[X:.*]]: tensor
// CHECK: %[[EXP:.*]] = "ferrule.exp"(%[[X]])
// CHECK: %[[MAP:.*]] = linalg.map ins(%[[EXP]]
// CHECK: tensor.extract %[[EXP]]
// CHECK: return %[[MAP]], %[[X]]
func.func @inlines(%x: !t) -> (!t, !t) {
  %0:2 = call @outer(%x) : (!t) -> (!t, !t)
  return %0#0, %0#1 : !t, !t
}

// -----

// CHECK: func.func private @dispatch
// CHECK-LABEL: func.func @later_stage
// CHECK-NEXT: call @dispatch
func.func private @dispatch() {
  return
}
func.func @later_stage() attributes {ferrule.host} {
  call @dispatch() : () -> ()
  return
}

// -----

func.func private @again() {
  // expected-error @below {{calls @recursive recursively, which cannot be compiled}}
  call @recursive() : () -> ()
  return
}
func.func @recursive() {
  call @again() : () -> ()
  return
}

// -----

func.func private @elsewhere()
func.func @external() {
  // expected-error @below {{calls @elsewhere, which needs a body of one block to be compiled}}
  call @elsewhere() : () -> ()
  return
}
