// RUN: ferrule-opt %s --ferrule-legalize-spirv \
// RUN:   | FileCheck %s --implicit-check-not="{{arith.(divsi|remsi|maxsi|minsi|shrsi|sitofp|fptosi|extsi|cmpi s)}}"

// wgpu treats every integer as unsigned, so no signed op may remain.
gpu.module @kernels {
  // CHECK-LABEL: gpu.func @divide
  // CHECK: %[[SIZE:[-a-z0-9_]+]] = arith.divui
  // CHECK: %[[NEGATED:[-a-z0-9_]+]] = arith.subi %{{[-a-z0-9_]+}}, %[[SIZE]]
  // CHECK: arith.select %{{[-a-z0-9_]+}}, %[[NEGATED]], %[[SIZE]]
  gpu.func @divide(%a: i32, %b: i32, %out: memref<i32>, %parameters: memref<?xi32>) kernel {
    %0 = arith.divsi %a, %b : i32
    memref.store %0, %out[] : memref<i32>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @remainder
  // CHECK-SAME: (%[[A:[-a-z0-9_]+]]: i32, %[[B:[-a-z0-9_]+]]: i32
  // CHECK: arith.divui
  // CHECK: %[[WHOLE:[-a-z0-9_]+]] = arith.muli %{{[-a-z0-9_]+}}, %[[B]]
  // CHECK: arith.subi %[[A]], %[[WHOLE]]
  gpu.func @remainder(%a: i32, %b: i32, %out: memref<i32>, %parameters: memref<?xi32>) kernel {
    %0 = arith.remsi %a, %b : i32
    memref.store %0, %out[] : memref<i32>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @less
  // CHECK-SAME: (%[[A:[-a-z0-9_]+]]: i32, %[[B:[-a-z0-9_]+]]: i32
  // CHECK: %[[SIGN:[-a-z0-9_]+]] = arith.constant -2147483648
  // CHECK: %[[X:[-a-z0-9_]+]] = arith.xori %[[A]], %[[SIGN]]
  // CHECK: %[[Y:[-a-z0-9_]+]] = arith.xori %[[B]], %[[SIGN]]
  // CHECK: arith.cmpi ult, %[[X]], %[[Y]]
  gpu.func @less(%a: i32, %b: i32, %out: memref<i1>, %parameters: memref<?xi32>) kernel {
    %0 = arith.cmpi slt, %a, %b : i32
    memref.store %0, %out[] : memref<i1>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @maximum
  // CHECK-SAME: (%[[A:[-a-z0-9_]+]]: i32, %[[B:[-a-z0-9_]+]]: i32
  // CHECK: %[[GREATER:[-a-z0-9_]+]] = arith.cmpi ugt
  // CHECK: arith.select %[[GREATER]], %[[A]], %[[B]]
  gpu.func @maximum(%a: i32, %b: i32, %out: memref<i32>, %parameters: memref<?xi32>) kernel {
    %0 = arith.maxsi %a, %b : i32
    memref.store %0, %out[] : memref<i32>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @shift
  // CHECK-COUNT-2: arith.shrui
  // CHECK: arith.select
  gpu.func @shift(%a: i32, %b: i32, %out: memref<i32>, %parameters: memref<?xi32>) kernel {
    %0 = arith.shrsi %a, %b : i32
    memref.store %0, %out[] : memref<i32>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @widen
  // CHECK: %[[WIDE:[-a-z0-9_]+]] = arith.extui
  // CHECK: arith.subi %[[WIDE]],
  gpu.func @widen(%a: i32, %out: memref<i64>, %parameters: memref<?xi32>) kernel {
    %0 = arith.extsi %a : i32 to i64
    memref.store %0, %out[] : memref<i64>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @to_float
  // CHECK: %[[SIZE:[-a-z0-9_]+]] = arith.uitofp
  // CHECK: arith.negf %[[SIZE]]
  gpu.func @to_float(%a: i32, %out: memref<f32>, %parameters: memref<?xi32>) kernel {
    %0 = arith.sitofp %a : i32 to f32
    memref.store %0, %out[] : memref<f32>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @to_integer
  // CHECK: %[[SIZE:[-a-z0-9_]+]] = math.absf
  // CHECK: arith.fptoui %[[SIZE]]
  gpu.func @to_integer(%a: f32, %out: memref<i32>, %parameters: memref<?xi32>) kernel {
    %0 = arith.fptosi %a : f32 to i32
    memref.store %0, %out[] : memref<i32>
    gpu.return
  }

  // A driver may assume that no NaN occurs, so the bits are tested.
  // CHECK-LABEL: gpu.func @is_nan
  // CHECK: %[[INFINITY:[-a-z0-9_]+]] = arith.constant 2139095040
  // CHECK: arith.cmpi ugt, %{{[-a-z0-9_]+}}, %[[INFINITY]]
  // CHECK: %[[DIFFERS:[-a-z0-9_]+]] = arith.cmpf one
  // CHECK: arith.ori %[[DIFFERS]],
  gpu.func @is_nan(%a: f32, %out: memref<i1>, %parameters: memref<?xi32>) kernel {
    %0 = arith.cmpf une, %a, %a : f32
    memref.store %0, %out[] : memref<i1>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @infinity
  // CHECK: %[[ZERO:[-a-z0-9_]+]] = memref.load
  // CHECK-NOT: arith.constant {{.*}} : f32
  // CHECK: %[[PATTERN:[-a-z0-9_]+]] = arith.constant 2139095040 : i32
  // CHECK: %[[BITS:[-a-z0-9_]+]] = arith.xori %[[PATTERN]], %[[ZERO]]
  // CHECK: arith.bitcast %[[BITS]] : i32 to f32
  gpu.func @infinity(%out: memref<f32>, %parameters: memref<?xi32>) kernel {
    %0 = arith.constant 0x7F800000 : f32
    memref.store %0, %out[] : memref<f32>
    gpu.return
  }

  // A product passes through its bits, so that no driver can fuse it into a sum.
  // CHECK-LABEL: gpu.func @product
  // CHECK: %[[ZERO:[-a-z0-9_]+]] = memref.load
  // CHECK: %[[PRODUCT:[-a-z0-9_]+]] = arith.mulf
  // CHECK: %[[BITS:[-a-z0-9_]+]] = arith.bitcast %[[PRODUCT]]
  // CHECK: arith.xori %[[BITS]], %[[ZERO]]
  gpu.func @product(%a: f32, %b: f32, %out: memref<f32>, %parameters: memref<?xi32>) kernel {
    %0 = arith.mulf %a, %b : f32
    memref.store %0, %out[] : memref<f32>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @quotient_is_corrected
  // CHECK: arith.divf
  // CHECK: %[[RESIDUAL:[-a-z0-9_]+]] = math.fma
  // CHECK: arith.divf %[[RESIDUAL]],
  gpu.func @quotient_is_corrected(%a: f32, %b: f32, %out: memref<f32>, %parameters: memref<?xi32>) kernel {
    %0 = arith.divf %a, %b : f32
    memref.store %0, %out[] : memref<f32>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @power_of_two
  // CHECK: spirv.GL.Exp2
  gpu.func @power_of_two(%a: f32, %out: memref<f32>, %parameters: memref<?xi32>) kernel {
    %0 = math.exp2 %a : f32
    memref.store %0, %out[] : memref<f32>
    gpu.return
  }

  // CHECK-LABEL: gpu.func @loop_that_may_not_run
  // CHECK-SAME: (%[[START:[-a-z0-9_]+]]: index, %[[STOP:[-a-z0-9_]+]]: index, %[[FIRST:[-a-z0-9_]+]]: f32
  // CHECK: %[[LAST:[-a-z0-9_]+]] = scf.for
  // CHECK: %[[ENTERED:[-a-z0-9_]+]] = arith.cmpi ult, %[[START]], %[[STOP]]
  // CHECK: %[[CHOSEN:[-a-z0-9_]+]] = arith.select %[[ENTERED]], %[[LAST]], %[[FIRST]]
  // CHECK: memref.store %[[CHOSEN]]
  gpu.func @loop_that_may_not_run(%start: index, %stop: index, %first: f32, %out: memref<f32>,
      %parameters: memref<?xi32>) kernel {
    %one = arith.constant 1 : index
    %0 = scf.for %i = %start to %stop step %one iter_args(%x = %first) -> f32 {
      %next = arith.addf %x, %x : f32
      scf.yield %next : f32
    }
    memref.store %0, %out[] : memref<f32>
    gpu.return
  }
}
