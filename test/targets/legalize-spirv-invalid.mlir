// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --ferrule-legalize-spirv

gpu.module @kernels {
  gpu.func @f(%a: i32, %parameters: memref<?xi32>) kernel {
    // expected-error @below {{gives i8, which the wgpu target does not have}}
    %0 = arith.trunci %a : i32 to i8
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f(%a: f64, %parameters: memref<?xi32>) kernel {
    // expected-error @below {{on f64 is not available on the wgpu target}}
    %0 = math.exp %a : f64
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @f(%a: f32, %parameters: memref<?xi32>) kernel {
    // expected-error @below {{on f32 is not available on the wgpu target}}
    %0 = math.powf %a, %a : f32
    gpu.return
  }
}
