// RUN: ferrule-opt %s --ferrule-generalize --ferrule-fuse --ferrule-plan-buffers | FileCheck %s

!t = tensor<32x32xf32>
!rows = tensor<?x32xf32>

// CHECK-LABEL: func.func @reuses_a_dead_temporary
// CHECK-SAME: ferrule.temporaries = {{\[}}["4096"], ["4096"]]
// CHECK-NEXT: ferrule.buffers = ["temporary 0"]
// CHECK-NEXT: ferrule.buffers = ["temporary 1"]
// CHECK-NEXT: ferrule.buffers = ["temporary 0"]
// CHECK-NEXT: ferrule.buffers = ["output 0"]
func.func @reuses_a_dead_temporary(%a: !t, %b: !t, %c: !t) -> !t {
  %0 = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  %1 = linalg.matmul ins(%0, %b : !t, !t) outs(%c : !t) -> !t
  %2 = linalg.matmul ins(%1, %b : !t, !t) outs(%c : !t) -> !t
  %3 = linalg.matmul ins(%2, %b : !t, !t) outs(%c : !t) -> !t
  return %3 : !t
}

// CHECK-LABEL: func.func @keeps_a_live_temporary
// CHECK-NEXT: ferrule.buffers = ["temporary 0"]
// CHECK-NEXT: ferrule.buffers = ["temporary 1"]
// CHECK-NEXT: ferrule.buffers = ["temporary 2"]
// CHECK-NEXT: ferrule.buffers = ["output 0"]
func.func @keeps_a_live_temporary(%a: !t, %b: !t, %c: !t) -> !t {
  %0 = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  %1 = linalg.matmul ins(%0, %b : !t, !t) outs(%c : !t) -> !t
  %2 = linalg.matmul ins(%1, %b : !t, !t) outs(%c : !t) -> !t
  %3 = linalg.matmul ins(%2, %0 : !t, !t) outs(%c : !t) -> !t
  return %3 : !t
}

// The second kernel reads each element of the first only where it writes its own.
// CHECK-LABEL: func.func @overwrites_a_dying_temporary
// CHECK-NEXT: ferrule.buffers = ["temporary 0"]
// CHECK-NEXT: ferrule.buffers = ["temporary 0"]
// CHECK-NEXT: ferrule.buffers = ["output 0"]
func.func @overwrites_a_dying_temporary(%a: !t, %b: !t, %c: !t) -> !t {
  %0 = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  %product = linalg.matmul ins(%b, %b : !t, !t) outs(%c : !t) -> !t
  %1 = arith.addf %product, %0 : !t
  %2 = linalg.matmul ins(%1, %b : !t, !t) outs(%c : !t) -> !t
  return %2 : !t
}

// CHECK-LABEL: func.func @prepares_what_follows_from_weights
// CHECK-SAME: ferrule.prepared = ["4096"]
// CHECK-NEXT: ferrule.buffers = ["prepared 0"]
// CHECK-NEXT: ferrule.buffers = ["output 0"]
func.func @prepares_what_follows_from_weights(%a: !t, %w: !t {ferrule.weight = "w"}) -> !t {
  %0 = linalg.matmul ins(%w, %w : !t, !t) outs(%w : !t) -> !t
  %1 = linalg.matmul ins(%a, %0 : !t, !t) outs(%a : !t) -> !t
  return %1 : !t
}

// CHECK-LABEL: func.func @writes_a_fixed_result_in_every_call
// CHECK-SAME: ferrule.prepared = []
// CHECK-NEXT: ferrule.buffers = ["output 0"]
func.func @writes_a_fixed_result_in_every_call(%w: !t {ferrule.weight = "w"}) -> !t {
  %0 = arith.negf %w : !t
  return %0 : !t
}

// CHECK-LABEL: func.func @sizes_a_temporary_by_name
// CHECK-SAME: ferrule.temporaries = {{\[}}["{{128 ?\* ?n|n ?\* ?128}}"]]
func.func @sizes_a_temporary_by_name(%a: !rows {ferrule.dims = ["n", "32"]}, %b: !t) -> !rows {
  %0 = linalg.matmul ins(%a, %b : !rows, !t) outs(%a : !rows) -> !rows
  %1 = linalg.matmul ins(%0, %b : !rows, !t) outs(%a : !rows) -> !rows
  return %1 : !rows
}
