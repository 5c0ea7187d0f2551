// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --ferrule-generalize --ferrule-outline-stretches | FileCheck %s

// The caller's array is copied before the loop, and the body then works in place.
// CHECK: func.func private @[[BODY:.*]](%{{.*}}: tensor<?xf32> {ferrule.dims = ["n"], ferrule.donate}) {{.*}}ferrule.stretch
// CHECK:   math.exp
// CHECK: func.func private @[[COPY:.*]](%{{.*}}: tensor<?xf32> {ferrule.dims = ["n"]})
// CHECK:   tensor.cast
// CHECK: func.func @repeat(%[[X:.*]]: tensor<?xf32> {{.*}}ferrule.skeleton
// CHECK:   %[[OWN:.*]] = call @[[COPY]](%[[X]])
// CHECK:   scf.for {{.*}} iter_args(%[[STATE:.*]] = %[[OWN]])
// CHECK-NEXT: %[[NEXT:.*]] = func.call @[[BODY]](%[[STATE]])
// CHECK-NEXT: scf.yield %[[NEXT]]
func.func @repeat(%x: tensor<?xf32> {ferrule.dims = ["n"]}) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> tensor<?xf32> {
    %1 = math.exp %y : tensor<?xf32>
    scf.yield %1 : tensor<?xf32>
  }
  return %0 : tensor<?xf32>
}

// -----

// A branch hands on a donated array as it is, and a weight is bound by the stretch that reads it.
// CHECK: func.func private @{{.*}}ferrule.weight = "w"
// CHECK: func.func @choose(%[[P:.*]]: tensor<i1> {{.*}}, %[[X:.*]]: tensor<4xf32> {ferrule.dims = ["4"], ferrule.donate}
// CHECK-NEXT: %[[FLAG:.*]] = tensor.extract %[[P]][]
// CHECK-NEXT: scf.if %[[FLAG]]
// CHECK-NEXT: scf.yield %[[X]]
func.func @choose(%p: tensor<i1>, %x: tensor<4xf32> {ferrule.donate}, %w: tensor<4xf32> {ferrule.weight = "w"}) -> tensor<4xf32> {
  %flag = tensor.extract %p[] : tensor<i1>
  %0 = scf.if %flag -> tensor<4xf32> {
    scf.yield %x : tensor<4xf32>
  } else {
    %1 = arith.addf %x, %w : tensor<4xf32>
    scf.yield %1 : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// -----

// Sizes that may differ are checked at the call, and a branch whose results are not used is dropped.
// CHECK-LABEL: func.func @sizes
// CHECK-SAME: left = "m", reason = "{{.*}}needs branches whose sizes agree", relation = "==", right = "n"
// CHECK-COUNT-1: scf.if
// CHECK-NOT: scf.if
func.func @sizes(%p: tensor<i1>, %x: tensor<?xf32> {ferrule.dims = ["m"]}, %y: tensor<?xf32> {ferrule.dims = ["n"]}) -> tensor<?xf32> {
  %flag = tensor.extract %p[] : tensor<i1>
  %0 = scf.if %flag -> tensor<?xf32> {
    scf.yield %x : tensor<?xf32>
  } else {
    scf.yield %y : tensor<?xf32>
  }
  %unused = scf.if %flag -> tensor<?xf32> {
    scf.yield %0 : tensor<?xf32>
  } else {
    scf.yield %x : tensor<?xf32>
  }
  return %0 : tensor<?xf32>
}

// -----

func.func @bound_from_data(%x: tensor<4xf32>, %count: tensor<i32>) -> tensor<4xf32> {
  %c1 = arith.constant 1 : i32
  %n = tensor.extract %count[] : tensor<i32>
  // expected-error @below {{needs `index` bounds that follow from the arguments' shapes; use scf.while}}
  %0 = scf.for %i = %c1 to %n step %c1 iter_args(%y = %x) -> tensor<4xf32> : i32 {
    scf.yield %y : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// -----

func.func @too_long(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c1 = arith.constant 1 : index
  %n = arith.constant 4294967296 : index
  // expected-error @below {{needs fewer than 2^31 steps}}
  %0 = scf.for %i = %c1 to %n step %c1 iter_args(%y = %x) -> tensor<4xf32> {
    scf.yield %y : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// -----

func.func @backwards(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c1 = arith.constant 1 : index
  %step = arith.constant -1 : index
  // expected-error @below {{needs a positive step}}
  %0 = scf.for %i = %c1 to %c1 step %step iter_args(%y = %x) -> tensor<4xf32> {
    scf.yield %y : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// -----

func.func @shrinks(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  // expected-error @below {{needs a state that keeps its sizes}}
  %0 = scf.for %i = %c0 to %c1 step %c1 iter_args(%y = %x) -> tensor<?xf32> {
    %n = tensor.dim %y, %c0 : tensor<?xf32>
    %fewer = arith.subi %n, %c1 : index
    %1 = tensor.extract_slice %y[1] [%fewer] [1] : tensor<?xf32> to tensor<?xf32>
    scf.yield %1 : tensor<?xf32>
  }
  return %0 : tensor<?xf32>
}

// -----

func.func @size_list(%x: tensor<2x?xf32>) -> tensor<?xf32> {
  %c4 = arith.constant 4 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c1 : tensor<2x?xf32>
  %sizes = tensor.from_elements %n : tensor<1xindex>
  // expected-error @below {{passes on a list of sizes}}
  %0 = scf.for %i = %c1 to %c4 step %c1 iter_args(%y = %sizes) -> tensor<1xindex> {
    %next = tensor.from_elements %c4 : tensor<1xindex>
    scf.yield %next : tensor<1xindex>
  }
  %1 = tensor.reshape %x(%0) : (tensor<2x?xf32>, tensor<1xindex>) -> tensor<?xf32>
  return %1 : tensor<?xf32>
}
