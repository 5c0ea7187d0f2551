// out[n, b, m] = tanh(bias[n] - the sum over k of a[k, b, m] * w[b, n, k]).
!a = tensor<136x3x200xbf16>
!w = tensor<3x72x136xbf16>
!out = tensor<72x3x200xf32>
#each = affine_map<(n, b, m) -> (n, b, m)>

func.func @contract(%a: !a, %w: !w, %bias: tensor<72xf32>) -> !out {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !out
  %start = linalg.fill ins(%zero : f32) outs(%empty : !out) -> !out
  %sum = linalg.generic {
      indexing_maps = [affine_map<(m, k, n, b) -> (k, b, m)>, affine_map<(m, k, n, b) -> (b, n, k)>,
                       affine_map<(m, k, n, b) -> (n, b, m)>],
      iterator_types = ["parallel", "reduction", "parallel", "parallel"]}
      ins(%a, %w : !a, !w) outs(%start : !out) {
  ^bb0(%x: bf16, %y: bf16, %total: f32):
    %wide_x = arith.extf %x : bf16 to f32
    %wide_y = arith.extf %y : bf16 to f32
    %product = arith.mulf %wide_x, %wide_y : f32
    %next = arith.addf %total, %product : f32
    linalg.yield %next : f32
  } -> !out
  %out = linalg.generic {
      indexing_maps = [#each, affine_map<(n, b, m) -> (n)>, #each],
      iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%sum, %bias : !out, tensor<72xf32>) outs(%empty : !out) {
  ^bb0(%total: f32, %offset: f32, %unused: f32):
    %difference = arith.subf %offset, %total : f32
    %squashed = math.tanh %difference : f32
    linalg.yield %squashed : f32
  } -> !out
  return %out : !out
}
