// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --ferrule-to-tiles

#schedule = {rows = 1, columns = 8, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 1, features = 1, stages = 1, band = 1, tensor_cores = false}
func.func private @f(%a: tensor<8xf32>, %b: tensor<2xf32>)
    -> (tensor<8xf32> {ferrule.placement = affine_map<(b, r, c) -> (c)>})
    attributes {ferrule.kernel = "scan", ferrule.schedule = #schedule} {
  // expected-error @below {{needs a schedule whose columns divide its span}}
  %0 = "ferrule.scan"(%a, %b) {kind = "sum", span = 4} : (tensor<8xf32>, tensor<2xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

#schedule = {rows = 1, columns = 8, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 32, features = 1, stages = 1, band = 1, tensor_cores = false}
func.func private @f(%a: tensor<40xf32>)
    -> (tensor<40xi32> {ferrule.placement = affine_map<(b, r, c) -> (c)>})
    attributes {ferrule.kernel = "sort", ferrule.schedule = #schedule} {
  // expected-error @below {{needs a schedule whose depth holds one run}}
  %0 = "ferrule.sort_runs"(%a) {indices_only = true} : (tensor<40xf32>) -> tensor<40xi32>
  return %0 : tensor<40xi32>
}

// -----

#schedule = {rows = 1, columns = 24, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 64, features = 1, stages = 1, band = 1, tensor_cores = false}
func.func private @f(%a: tensor<40xf32>)
    -> (tensor<40xi32> {ferrule.placement = affine_map<(b, r, c) -> (c)>})
    attributes {ferrule.kernel = "sort", ferrule.schedule = #schedule} {
  // expected-error @below {{needs a schedule whose depth is a power of two, from 16, that its columns divide}}
  %0 = "ferrule.sort_runs"(%a) {indices_only = true} : (tensor<40xf32>) -> tensor<40xi32>
  return %0 : tensor<40xi32>
}

// -----

#schedule = {rows = 1, columns = 8, threads = 1, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 4096, features = 1, stages = 1, band = 1, tensor_cores = false}
func.func private @f(%a: tensor<2x9000xi32>)
    -> (tensor<2x9000xi32> {ferrule.placement = affine_map<(b, r, c) -> (b, c)>})
    attributes {ferrule.kernel = "merge", ferrule.schedule = #schedule} {
  // expected-error @below {{needs a schedule of one row, whose depth divides two runs}}
  %0 = "ferrule.merge_runs"(%a) {run = 1024} : (tensor<2x9000xi32>) -> tensor<2x9000xi32>
  return %0 : tensor<2x9000xi32>
}

// -----

#schedule = {rows = 1, columns = 64, threads = 32, column_threads = 32, row_run = 1, column_run = 2,
  rows_first = false, depth = 1024, features = 1, stages = 1, band = 1, tensor_cores = false}
func.func private @f(%a: tensor<40xf32>)
    -> (tensor<1x256xi32> {ferrule.placement = affine_map<(b, r, c) -> (r, c)>})
    attributes {ferrule.kernel = "count", ferrule.schedule = #schedule} {
  // expected-error @below {{needs a schedule of at most 256 threads, side by side on one row each, with no runs}}
  %0 = "ferrule.count_digits"(%a) : (tensor<40xf32>) -> tensor<1x256xi32>
  return %0 : tensor<1x256xi32>
}

// -----

#schedule = {rows = 1, columns = 64, threads = 32, column_threads = 32, row_run = 1, column_run = 1,
  rows_first = false, depth = 192, features = 1, stages = 1, band = 1, tensor_cores = false}
func.func private @f(%a: tensor<40xf32>)
    -> (tensor<1x256xi32> {ferrule.placement = affine_map<(b, r, c) -> (r, c)>})
    attributes {ferrule.kernel = "count", ferrule.schedule = #schedule} {
  // expected-error @below {{needs a schedule whose tiles divide its depth, and that divides 4096}}
  %0 = "ferrule.count_digits"(%a) : (tensor<40xf32>) -> tensor<1x256xi32>
  return %0 : tensor<1x256xi32>
}

// -----

#schedule = {rows = 1, columns = 64, threads = 64, column_threads = 64, row_run = 1, column_run = 1,
  rows_first = false, depth = 1024, features = 1, stages = 1, band = 1, tensor_cores = false}
func.func private @f(%a: tensor<40xf32>, %b: tensor<1x256xi32>)
    -> (tensor<2x40xi32> {ferrule.placement = affine_map<(b, r, c) -> (b, c)>})
    attributes {ferrule.kernel = "move", ferrule.schedule = #schedule} {
  // expected-error @below {{needs a schedule of at most 32 column threads}}
  %0 = "ferrule.sort_by_digit"(%a, %b) : (tensor<40xf32>, tensor<1x256xi32>) -> tensor<2x40xi32>
  return %0 : tensor<2x40xi32>
}
