// RUN: ferrule-opt %s --ferrule-generalize --ferrule-fuse --ferrule-plan-buffers | FileCheck %s

!t = tensor<32x32xf32>
!i = tensor<32xi32>

// CHECK-LABEL: func.func @overwrites_a_donated_argument
// CHECK-SAME: ferrule.reuses = 0
// CHECK-NEXT: call @scatter{{.*}}ferrule.buffers = ["output 0"]
// CHECK-NEXT: return
func.func @overwrites_a_donated_argument(%x: !t {ferrule.donate}, %i: !i, %u: !t) -> !t {
  %0 = "ferrule.scatter"(%x, %i, %u) : (!t, !i, !t) -> !t
  return %0 : !t
}

// CHECK-LABEL: func.func @copies_any_other_argument
// CHECK-NEXT: %[[COPY:[a-z0-9]+]] = call @copy{{.*}}ferrule.buffers = ["output 0"]
// CHECK-NEXT: call @scatter_{{[0-9]+}}(%[[COPY]], {{.*}}ferrule.buffers = ["output 0"]
func.func @copies_any_other_argument(%x: !t, %i: !i, %u: !t) -> !t {
  %0 = "ferrule.scatter"(%x, %i, %u) : (!t, !i, !t) -> !t
  return %0 : !t
}

// CHECK-LABEL: func.func @copies_what_is_still_needed
// CHECK-NEXT: call @copy{{.*}}ferrule.buffers = ["temporary 0"]
// CHECK-NEXT: call @scatter{{.*}}ferrule.buffers = ["temporary 0"]
// CHECK-NEXT: call @map{{.*}}ferrule.buffers = ["output 0"]
func.func @copies_what_is_still_needed(%x: !t {ferrule.donate}, %i: !i, %u: !t) -> !t {
  %0 = "ferrule.scatter"(%x, %i, %u) : (!t, !i, !t) -> !t
  %1 = arith.addf %0, %x : !t
  return %1 : !t
}

// CHECK-LABEL: func.func @never_prepares_what_is_overwritten
// CHECK-SAME: ferrule.prepared = []
// CHECK-NEXT: call @map{{.*}}ferrule.buffers = ["output 0"]
// CHECK-NEXT: call @scatter{{.*}}ferrule.buffers = ["output 0"]
func.func @never_prepares_what_is_overwritten(%i: !i, %u: !t) -> !t {
  %zeros = arith.constant dense<0.0> : !t
  %0 = "ferrule.scatter"(%zeros, %i, %u) : (!t, !i, !t) -> !t
  return %0 : !t
}

// CHECK-LABEL: func.func @uses_a_donated_argument_as_scratch
// CHECK-NEXT: call @scatter{{.*}}ferrule.buffers = ["input 0"]
func.func @uses_a_donated_argument_as_scratch(%w: !t {ferrule.weight = "w"}, %x: !t {ferrule.donate}, %i: !i) -> !t {
  %0 = "ferrule.scatter"(%x, %i, %w) : (!t, !i, !t) -> !t
  %1 = arith.negf %0 : !t
  return %1 : !t
}

// CHECK-LABEL: func.func @transposes_through_a_temporary
// CHECK-SAME: ferrule.reuses = 0
// CHECK-NEXT: ferrule.buffers = ["temporary 0"]
// CHECK-NEXT: call @copy{{.*}}ferrule.buffers = ["output 0"]
func.func @transposes_through_a_temporary(%x: !t {ferrule.donate}) -> !t {
  %empty = tensor.empty() : !t
  %0 = linalg.transpose ins(%x : !t) outs(%empty : !t) permutation = [1, 0]
  return %0 : !t
}

// CHECK-LABEL: func.func @swaps_with_no_launch
// CHECK-SAME: ferrule.reuses = 1{{.*}}ferrule.reuses = 0
// CHECK-NEXT: ferrule.free
// CHECK-NEXT: ferrule.free
func.func @swaps_with_no_launch(%a: !t {ferrule.donate}, %b: !t {ferrule.donate}) -> (!t, !t) {
  return %b, %a : !t, !t
}
