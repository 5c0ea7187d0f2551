// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --ferrule-to-tiles

#schedule = {rows = 1, columns = 64, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 1, features = 1, stages = 1, band = 1, tensor_cores = false}
#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
// expected-error @below {{argument 1 must be a ranked tensor}}
func.func private @f(%a: tensor<4xf32>, %scalar: f32)
    -> (tensor<4xf32> {ferrule.placement = affine_map<(b, r, c) -> (c)>})
    attributes {ferrule.kernel = "map", ferrule.schedule = #schedule} {
  %0 = linalg.generic #each ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) {
  ^bb0(%x: f32, %unused: f32):
    %y = arith.negf %x : f32
    linalg.yield %y : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#schedule = {rows = 1, columns = 0, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 1, features = 1, stages = 1, band = 1, tensor_cores = false}
#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
// expected-error @below {{needs a schedule whose sizes are positive}}
func.func private @f(%a: tensor<4xf32>)
    -> (tensor<4xf32> {ferrule.placement = affine_map<(b, r, c) -> (c)>})
    attributes {ferrule.kernel = "map", ferrule.schedule = #schedule} {
  %0 = linalg.generic #each ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) {
  ^bb0(%x: f32, %unused: f32):
    %y = arith.negf %x : f32
    linalg.yield %y : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#schedule = {rows = 1, columns = 64, threads = 3, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 1, features = 1, stages = 1, band = 1, tensor_cores = false}
#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
// expected-error @below {{needs a schedule whose threads are a power of two}}
func.func private @f(%a: tensor<4xf32>)
    -> (tensor<4xf32> {ferrule.placement = affine_map<(b, r, c) -> (c)>})
    attributes {ferrule.kernel = "map", ferrule.schedule = #schedule} {
  %0 = linalg.generic #each ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) {
  ^bb0(%x: f32, %unused: f32):
    %y = arith.negf %x : f32
    linalg.yield %y : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
// expected-error @below {{needs the attribute 'ferrule.schedule'}}
func.func private @f(%a: tensor<4xf32>)
    -> (tensor<4xf32> {ferrule.placement = affine_map<(b, r, c) -> (c)>})
    attributes {ferrule.kernel = "map"} {
  %0 = linalg.generic #each ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) {
  ^bb0(%x: f32, %unused: f32):
    %y = arith.negf %x : f32
    linalg.yield %y : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#schedule = {rows = 1, columns = 64, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 1, features = 1, stages = 1, band = 1, tensor_cores = false}
#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
// expected-error @below {{needs 'ferrule.placement' to map (batch, row, column)[sizes] to an index}}
func.func private @f(%a: tensor<4xf32>)
    -> (tensor<4xf32> {ferrule.placement = affine_map<(c) -> (c)>})
    attributes {ferrule.kernel = "map", ferrule.schedule = #schedule} {
  %0 = linalg.generic #each ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) {
  ^bb0(%x: f32, %unused: f32):
    %y = arith.negf %x : f32
    linalg.yield %y : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#schedule = {rows = 1, columns = 64, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 1, features = 1, stages = 1, band = 1, tensor_cores = false}
#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
// expected-error @below {{needs ops with one common domain to be a reduce kernel}}
func.func private @f(%a: tensor<4xf32>)
    -> (tensor<4xf32> {ferrule.placement = affine_map<(b, r, c) -> (c)>})
    attributes {ferrule.kernel = "reduce", ferrule.schedule = #schedule} {
  %0 = linalg.generic #each ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) {
  ^bb0(%x: f32, %unused: f32):
    %y = arith.negf %x : f32
    linalg.yield %y : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#schedule = {rows = 1, columns = 64, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 1, features = 1, stages = 1, band = 1, tensor_cores = false}
#along_rows = {
  indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
func.func private @f(%a: tensor<8x64xf32>, %start: tensor<8xf32>)
    -> (tensor<8xf32> {ferrule.placement = affine_map<(b, r, c) -> (r)>})
    attributes {ferrule.kernel = "map", ferrule.schedule = #schedule} {
  // expected-error @below {{cannot run in a map kernel}}
  %0 = linalg.generic #along_rows ins(%a : tensor<8x64xf32>) outs(%start : tensor<8xf32>) {
  ^bb0(%x: f32, %total: f32):
    %next = arith.addf %total, %x : f32
    linalg.yield %next : f32
  } -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

#schedule = {rows = 1, columns = 64, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 1, features = 1, stages = 1, band = 1, tensor_cores = false}
func.func private @f()
    -> (tensor<4xf32> {ferrule.placement = affine_map<(b, r, c) -> (c)>})
    attributes {ferrule.kernel = "map", ferrule.schedule = #schedule} {
  // expected-error @below {{must be passed to the dispatch as an argument}}
  %0 = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#schedule = {rows = 1, columns = 64, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 1, features = 1, stages = 1, band = 1, tensor_cores = false}
#along_rows = {
  indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}
func.func private @f(%a: tensor<8x64xf32>, %start: tensor<8xf32>)
    -> (tensor<8xf32> {ferrule.placement = affine_map<(b, r, c) -> (r)>})
    attributes {ferrule.kernel = "reduce", ferrule.schedule = #schedule} {
  // expected-error @below {{is read where another workgroup computes it, so it needs its own dispatch}}
  %0 = linalg.generic #along_rows ins(%a : tensor<8x64xf32>) outs(%start : tensor<8xf32>) {
  ^bb0(%x: f32, %total: f32):
    %next = arith.addf %total, %x : f32
    linalg.yield %next : f32
  } -> tensor<8xf32>
  %reversed = tensor.extract_slice %0[7] [8] [-1] : tensor<8xf32> to tensor<8xf32>
  return %reversed : tensor<8xf32>
}

// -----

#schedule = {rows = 1, columns = 64, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 1, features = 1, stages = 1, band = 1, tensor_cores = false}
#each = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
func.func private @f(%a: tensor<4xf32>)
    -> (tensor<4xf32> {ferrule.placement = affine_map<(b, r, c) -> (c)>})
    attributes {ferrule.kernel = "map", ferrule.schedule = #schedule} {
  %0 = linalg.generic #each ins(%a : tensor<4xf32>) outs(%a : tensor<4xf32>) {
  ^bb0(%x: f32, %unused: f32):
    // expected-error @below {{cannot be compiled inside a linalg body}}
    %y = llvm.fneg %x : f32
    linalg.yield %y : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// With one stage, a product would wait for the slot that it has yet to release.
#schedule = {rows = 64, columns = 64, threads = 128, depth = 16, stages = 1, tensor_cores = true}
// expected-error @below {{needs a schedule for tensor cores to have 128 or 256 threads, two or more stages}}
func.func private @f(%a: tensor<4xf32>)
    -> (tensor<4xf32> {ferrule.placement = affine_map<(b, r, c) -> (c)>})
    attributes {ferrule.kernel = "map", ferrule.schedule = #schedule} {
  return %a : tensor<4xf32>
}
